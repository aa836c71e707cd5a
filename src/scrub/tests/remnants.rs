//! Secrets that come back cut, wrapped, escaped or in part, and text that only looks so.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use super::{MARKER, TOKEN, hiding, json, text, wrap};
use crate::scrub::Scrubber;
use crate::secret::Secret;

const LONG: &str = "tok_9fQ2xLm7Rb4ZpW1cV8nK3sD6hJ0gT5yE2uA7i";

#[test]
fn a_cut_or_wrapped_token_is_found_wherever_it_is_in_the_secret() {
    for value in [
        LONG.to_owned(),
        format!("Bearer {LONG}"),
        format!("postgres://app:{LONG}@db/x"),
        format!("https://api.example/v1?api_key={LONG}"),
        format!("https://hooks.example/services/{LONG}"),
        format!("host=db password={LONG}"),
        json!({"token": LONG}).to_string(),
    ] {
        let scrubber = hiding(&value);
        for shown in [
            &LONG[..32],
            &LONG[..24],
            &LONG[17..],
            &wrap(LONG, 30, "\r\n    "),
        ] {
            let message = |inside: &str| json!([format!("bad '{inside}...'")]).to_string();
            assert_eq!(json(&scrubber, &message(shown)), message(MARKER), "{value}");
        }
    }
    let words = "made-up-words-that-serve-as-a-long-token";
    assert_eq!(text(&hiding(words), &words[..32]), MARKER);
    assert_eq!(text(&hiding(TOKEN), &wrap(TOKEN, 12, "\n")), MARKER);
}

#[test]
fn what_a_secret_shares_with_ordinary_text_is_untouched() {
    let claims = "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.eyJpc3MiOiJtYWRlLXVwIiwicm9sZSI6ImFub24ifQ";
    let host = "ep-cool-dark-a1b2c3d4e5.us-east-2.db.example";
    for (value, ordinary) in [
        (format!("{claims}.{LONG}"), format!("{claims}.other")),
        (
            format!("postgres://app:{LONG}@{host}/shop"),
            format!("{host}/shop"),
        ),
        (format!("app:{LONG}@tcp({host})/shop"), host.into()),
        (
            format!("Server={host};Pwd={LONG};Authentication=SqlPassword"),
            format!("{host} SqlPassword"),
        ),
        (
            format!("password={LONG} sslkey=/etc/client.key"),
            "/etc/client.key".into(),
        ),
        (
            "/home/someone/.config/service/accounts/key.json".into(),
            "/home/someone/.config/service/accounts/".into(),
        ),
        (
            "my-production-database-cluster-pw".into(),
            "my-production-database-cluster".into(),
        ),
        (format!("{}{TOKEN}", "A".repeat(40)), "A".repeat(99)),
        (
            "sk_made_51Hq7Zx9Lm2Vb8Nc4Rt6Yw1Pd3Kf".into(),
            "pk_made_51Hq7Zx9Lm2Vb8Nc0Ga5Js7Ue9Oi".into(),
        ),
    ] {
        assert_eq!(text(&hiding(&value), &ordinary), ordinary);
    }
}

#[test]
fn html_and_backslash_escapes_are_read() {
    for (value, shown) in [
        ("a&b<c>d\"e'f/g", "a&amp;b&lt;c&gt;d&quot;e&#39;f&#x2F;g"),
        ("ab+cd=ef+gh", "ab&#43;cd&#061;ef&#X2b;gh"),
        ("ab+cd=ef+gh", "ab&amp;#43;cd=ef+gh"),
        ("ab+cd=ef+gh", r"ab\u0026#43;cd=ef+gh"),
        ("it's'a'pw", r"it\'s\'a\'pw"),
        ("it's'a'pw", r"it\\'s\x27a&apos;pw"),
        ("pä€wörd-x", r"p\xc3\xa4\xe2\x82\xacw\xc3\xb6rd-x"),
        ("pä€wörd-x", r"p\xe4\u20acw\xf6rd-x"),
        ("pä€wörd-x", "p&#228;&#x20ac;w&#246;rd-x"),
        ("abcdefgh", r"\x61\x62\x63\x64\x65\x66\x67\x68"),
    ] {
        let message = |inside: &str| json!([format!("&lt; {inside} &x;")]).to_string();
        assert_eq!(json(&hiding(value), &message(shown)), message(MARKER));
    }
}

#[test]
fn the_password_of_a_connection_string_is_hidden_alone() {
    for (value, password) in [
        (
            "host=db user=app password=s3;cr3t-pw dbname=shop",
            "s3;cr3t-pw",
        ),
        (
            r"host=db password = 'it\'s a s3cret' dbname=shop",
            "it's a s3cret",
        ),
        ("Server=db;Password=s3 cr3t pw;User Id=app;", "s3 cr3t pw"),
        ("Driver={X};Uid=app;Pwd={s3;cr=3t-pw}", "s3;cr=3t-pw"),
        (
            "AccountName=shop;AccountKey=c2VjcmV0IGtleQ==;Suffix=x",
            "c2VjcmV0IGtleQ==",
        ),
        (
            "DB_USER=app\nDB_PASSWORD=s3cr3t-pw\nDB_NAME=shop",
            "s3cr3t-pw",
        ),
        ("app:s3:cr@3t/pw@tcp(db:3306)/shop?tls=true", "s3:cr@3t/pw"),
        ("app:s3cr3t-pw@/shop", "s3cr3t-pw"),
    ] {
        let shown = format!("app at db/shop: {password}.");
        assert_eq!(
            text(&hiding(value), &shown),
            format!("app at db/shop: {MARKER}.")
        );
    }
}

#[test]
fn a_default_password_or_the_users_name_warns_and_is_not_hidden_alone() {
    let ordinary = "/usr/lib/postgresql/15/bin chown postgres:postgres shopadmin";
    for value in [
        "postgresql://postgres:postgres@localhost/shop",
        "postgresql://app:postgres@localhost/shop",
        "postgresql://localhost/shop?password=postgres",
        "mysql://shopadmin:shopadmin@db",
        "shopadmin:shopadmin@tcp(db)/shop",
        "password=shopadmin user=shopadmin",
        r#"{"password":"shopadmin","username":"shopadmin"}"#,
        "postgres",
    ] {
        let scrubber = Scrubber::default();
        let warning = scrubber.add("s", &Secret::new(value.into())).unwrap_err();
        assert!(warning.to_string().contains("common default"), "{warning}");
        assert_eq!(text(&scrubber, ordinary), ordinary);
        assert_eq!(text(&scrubber, value) == MARKER, value != "postgres");
    }
    assert_eq!(
        text(&hiding(&format!("https://{LONG}:{LONG}@db")), LONG),
        MARKER
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_blob_stays_base64_and_loses_only_the_secret(
        secret in "[A-Za-z0-9_~?-]{8,40}",
        before in prop::collection::vec(any::<u8>(), 0..99),
        after in prop::collection::vec(any::<u8>(), 0..9),
        key in "blob|data",
        escaped: bool,
    ) {
        let bytes = [&before, secret.as_bytes(), &after, secret.as_bytes()].concat();
        let mut digits = STANDARD.encode(&bytes);
        if escaped {
            digits = wrap(&digits, 76, "\\n").replace('/', "\\/").replace('+', "\\u002B");
        }
        let message = format!(r#"{{"{key}" : "{digits}", "mimeType": "a/b", "text": "{secret}"}}"#);
        let scrubbed: Value = serde_json::from_str(&json(&hiding(&secret), &message)).unwrap();
        prop_assert_eq!(&scrubbed["text"], MARKER);
        let decoded = STANDARD.decode(scrubbed[&key].as_str().unwrap().replace('\n', "")).unwrap();
        prop_assert!(decoded.len() == bytes.len() && decoded.starts_with(&before));
        prop_assert!(!decoded.windows(6).any(|part| part == &secret.as_bytes()[1..7]));
        if !escaped && after.len() > 1 {
            let marker = if secret.len() < MARKER.len() { "" } else { MARKER };
            let filler = format!("{marker:*<0$}", secret.len());
            prop_assert_eq!(decoded, [&before, filler.as_bytes(), &after, filler.as_bytes()].concat());
        }
    }

    #[test]
    fn any_31_characters_of_a_token_are_caught(secret in "[A-Za-z0-9]{31,90}", start in 0..60usize) {
        let start = start.min(secret.len() - 31);
        let left = text(&hiding(&secret), &secret[start..start + 31]).replace(MARKER, "");
        prop_assert!(left.len() <= 7, "{left}");
    }

    #[test]
    fn no_connection_string_panics(value in "([a=;: @&{}'\"\\\\é\n]|pwd=){0,24}") {
        let _ = Scrubber::default().add("s", &Secret::new(value));
    }
}
