mod remnants;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::{Scrubbed, Scrubber};
use crate::secret::Secret;

const TOKEN: &str = "tok_9fQ2xLm7Rb4ZpW1c";
const MARKER: &str = "[redacted:s]";
const KEY_LINES: [&str; 3] = [
    "bWFkZS11cCBrZXkgbWF0ZXJpYWwsIGZpcnN0IGxpbmUgb2YgdGhyZWUgbGluZXMu",
    "Tm9ib2R5IGNhbiBzaWduIGFueXRoaW5nIHdpdGggdGhpcyB0ZXh0LCBhdCBhbGwh",
    "QW5kIHRoZSBlbmQgb2YgaXQu",
];

fn hiding(value: &str) -> Scrubber {
    let scrubber = Scrubber::default();
    scrubber.add("s", &Secret::new(value.into())).unwrap();
    scrubber
}

fn json(scrubber: &Scrubber, message: &str) -> String {
    let scrubbed = scrubber.json(Bytes::from(message.to_owned()));
    String::from_utf8(scrubbed.to_vec()).unwrap()
}

fn text(scrubber: &Scrubber, text: &str) -> String {
    scrubber.text(text.as_bytes())
}

fn pem() -> String {
    let body = KEY_LINES.join("\n");
    format!("-----BEGIN MADE-UP KEY-----\n{body}\n-----END MADE-UP KEY-----\n")
}

#[test]
fn all_but_the_secret_stays_byte_for_byte() {
    let message = |x: &str| {
        format!(r#"{{ "b":1.10, "{x}" :["\u00e9\/C:\\{x}\n", 18446744073709551617,"%{x}%41"] }}"#)
    };
    assert_eq!(json(&hiding(TOKEN), &message(TOKEN)), message(MARKER));
}

#[test]
fn a_message_without_secrets_is_not_copied() {
    let near_misses = [&TOKEN[1..], &TOKEN[..19], &TOKEN.to_uppercase(), "a\n\"%41"];
    let message = Bytes::from(json!(near_misses).to_string());
    let scrubbed = hiding(TOKEN).json(message.clone()).into_inner();
    assert_eq!(
        (scrubbed.as_ptr(), scrubbed.len()),
        (message.as_ptr(), message.len())
    );
}

#[test]
fn a_limit_applies_to_the_scrubbed_length_of_a_message_with_secrets() {
    let scrubber = hiding("hunter42");
    let within = |text: &str, most| {
        let scrubbed = scrubber.json_within(format!("\"{text}\"").into(), most);
        scrubbed.map(Scrubbed::into_inner)
    };
    let (many, expected) = (
        "hunter42".repeat(1000),
        format!("\"{}\"", MARKER.repeat(1000)),
    );
    assert_eq!(within(&many, expected.len()).unwrap(), expected);
    assert_eq!(within(&many, expected.len() - 1), None);
    assert_eq!(within("no secret", 1).unwrap(), "\"no secret\"");
    assert_eq!(scrubber.excerpt(many.as_bytes()), MARKER.repeat(25) + "…");
}

#[test]
fn json_within_json_stays_json_at_every_depth() {
    let secret = "\"pa\\ss/\nwörd😀";
    let (mut message, mut expected) = (json!([secret]), json!([MARKER]));
    for _ in 0..12 {
        assert_eq!(
            json(&hiding(secret), &message.to_string()),
            expected.to_string()
        );
        (message, expected) = (json!([message.to_string()]), json!([expected.to_string()]));
    }
}

#[test]
fn a_number_becomes_a_string() {
    assert_eq!(
        json(
            &hiding("48151623"),
            r#"[48151623,-1.48151623e5, 4815162,"\u4815162342"]"#
        ),
        format!(r#"["{MARKER}","{MARKER}", 4815162,"{MARKER}42"]"#)
    );
}

#[test]
fn a_secret_that_looks_like_structure_breaks_none() {
    for (secret, message, expected) in [
        (r#"abcd","efgh"#, r#"["xabcd","efghx"]"#, r#"["x@","@x"]"#),
        (
            r#"{"a":[1,true]}"#,
            r#"[{"a":[1,true]},2]"#,
            r#"[{"@":["@",true]},2]"#,
        ),
        ("de00abcdef", r#""\ud83d\ude00abcdef!""#, r#""@!""#),
        (r#"abcdefgh"""#, r#"["abcdefgh\"\"",""]"#, r#"["@",""]"#),
    ] {
        assert_eq!(
            json(&hiding(secret), message),
            expected.replace('@', MARKER)
        );
    }
}

#[test]
fn overlapping_secrets_leave_nothing_of_either() {
    let scrubber = Scrubber::default();
    for (name, value) in [
        ("a", "0123456789"),
        ("b", "6789abcdef"),
        ("c\"", "12345678"),
    ] {
        scrubber.add(name, &Secret::new(value.into())).unwrap();
    }
    assert_eq!(
        text(&scrubber, "<0123456789abcdef> 12345678"),
        "<[redacted:a][redacted:b]> [redacted:c_]"
    );
    assert_eq!(
        text(&hiding("abababab"), "xababababababx"),
        format!("x{MARKER}x")
    );
}

#[test]
fn a_clone_learns_a_new_value_and_keeps_the_old() {
    let scrubber = hiding(TOKEN);
    let clone = scrubber.clone();
    assert_eq!(text(&clone, "the-next-value"), "the-next-value");
    scrubber
        .add("s", &Secret::new("the-next-value\n".into()))
        .unwrap();
    let both = format!("the-next-value {TOKEN}");
    assert_eq!(text(&clone, &both), format!("{MARKER} {MARKER}"));
}

#[test]
fn a_short_secret_warns_and_changes_nothing() {
    let scrubber = Scrubber::default();
    let warning = scrubber
        .add("pin", &Secret::new("1234567".into()))
        .unwrap_err();
    assert!(
        warning
            .to_string()
            .starts_with("the secret `pin` is too short")
    );
    assert_eq!(text(&scrubber, "1234567"), "1234567");

    let url = Secret::new("redis://admin:abc@db".into());
    let warning = scrubber.add("s", &url).unwrap_err();
    assert!(
        warning
            .to_string()
            .starts_with("the URL's password in the secret `s`")
    );
    assert_eq!(text(&scrubber, "abc admin:abc"), format!("abc {MARKER}"));
}

#[test]
fn the_secret_pieces_of_a_value_are_hidden_alone() {
    for (value, piece) in [
        ("postgres://app:p%40ss%20word!@db:5432/main", "p@ss word!"),
        (
            "postgres://app:p%40ss%20word!@db:5432/main",
            "p%40ss%20word!",
        ),
        ("postgres://app:un/es?cap@ed@db/main", "un/es?cap@ed"),
        (
            "https://db:8443/x?user=me@home&api_key=k3y-k3y-k3y",
            "k3y-k3y-k3y",
        ),
        ("https://a-token-as-the-user@db/", "a-token-as-the-user"),
        ("Bearer abcd.efgh.ijkl", "abcd.efgh.ijkl"),
        (
            r#"{"keys":[{"kty":"oct","k":"c2VjcmV0IGtleQ"}]}"#,
            "c2VjcmV0IGtleQ",
        ),
        (r#"{"db":"mysql://app:in-the-json@db"}"#, "in-the-json"),
    ] {
        assert_eq!(
            text(&hiding(value), &format!("db {piece}.")),
            format!("db {MARKER}.")
        );
    }
    let basic = format!("Basic {}", STANDARD.encode("app:p@ss word!"));
    let scrubber = hiding("https://app:p%40ss%20word!@db");
    assert_eq!(text(&scrubber, &basic), format!("Basic YXBwO{MARKER}="));
}

#[test]
fn key_material_is_hidden_and_what_describes_it_is_not() {
    let public = "service_account https://example.com/token robot@example.com";
    let credential = json!({
        "type": "service_account",
        "token_uri": "https://example.com/token",
        "client_email": "robot@example.com",
        "client_secret": TOKEN,
        "private_key": pem(),
    });
    for value in [pem(), pem().replace('\n', "\\n"), credential.to_string()] {
        let scrubber = hiding(&value);
        let body = KEY_LINES.concat();
        for shown in [
            &value,
            &body,
            &wrap(&body, 40, "\r\n  "),
            &KEY_LINES.join(" "),
        ] {
            assert_eq!(text(&scrubber, shown), MARKER, "{shown}");
        }
        assert_eq!(text(&scrubber, KEY_LINES[1]).replace(MARKER, ""), "");
        assert_eq!(text(&scrubber, public), public);
    }
    assert_eq!(text(&hiding(&credential.to_string()), TOKEN), MARKER);
}

#[test]
fn a_pem_block_need_not_hold_base64() {
    let value = format!("-----BEGIN KEY-----{}", "\\".repeat(64));
    assert!(text(&hiding(&value), &value).starts_with(MARKER));
}

#[test]
fn base64_of_json_that_holds_the_secret() {
    let encoded = STANDARD.encode(json!({ "pw": "quo\"te\\and\nline" }).to_string());
    assert!(text(&hiding("quo\"te\\and\nline"), &encoded).contains(MARKER));
}

#[test]
fn no_cut_shows_the_end_of_a_secret() {
    let scrubber = hiding(TOKEN);
    let log = format!("{} é", TOKEN).repeat(40) + "the end";
    for cut in 0..100 {
        let shown = scrubber.tail(&log.as_bytes()[cut..]).replace(MARKER, "");
        assert_eq!(shown.trim_start_matches([' ', 'é']), "the end");
    }
    assert_eq!(scrubber.tail(&TOKEN.as_bytes()[1..]), "");
}

/// Any of these would outlast the test run if it took quadratic time.
#[test]
fn long_runs_of_escapes_are_searched_to_the_end() {
    let scrubber = hiding(TOKEN);
    // With no anchor the prefilter rules nothing out.
    scrubber
        .add("s", &Secret::new("n n n \"n\" %".into()))
        .unwrap();
    for unit in [
        "\\", "\\u005c", "%5C", "%", "%25", "25", "\\n", "\\ud83d", "\\u", " ",
    ] {
        let run = format!("%{}", unit.repeat(100_000 / unit.len()));
        let scrubbed = text(&scrubber, &format!("{run}!{TOKEN}"));
        assert!(scrubbed == format!("{run}!{MARKER}"), "{unit}");
    }
}

fn wrap(text: &str, width: usize, line_end: &str) -> String {
    let lines = text
        .as_bytes()
        .chunks(width)
        .map(|line| str::from_utf8(line).unwrap());
    lines.collect::<Vec<_>>().join(line_end)
}

/// One layer of escaping. `choices` decides, character by character, among the valid spellings.
#[derive(Debug, Clone)]
struct Layer {
    percent: bool,
    choices: Vec<u8>,
}

impl Layer {
    fn apply(&self, text: &str) -> String {
        let spell = |(c, choice): (char, &u8)| {
            let upper = |hex: String| {
                if choice % 2 == 0 {
                    hex
                } else {
                    hex.to_uppercase()
                }
            };
            let plain = c.to_string();
            match (self.percent, c, choice) {
                (true, ' ', 2..) => "+".into(),
                (true, 'a'..='z' | 'A'..='Z' | '0'..='9', 2..) => plain,
                (true, _, 6..) if c != '%' => plain,
                (true, ..) => plain.bytes().map(|b| upper(format!("%{b:02x}"))).collect(),
                (false, _, ..2) => (plain.encode_utf16())
                    .map(|unit| format!("\\u{}", upper(format!("{unit:04x}"))))
                    .collect(),
                (false, '/', ..5) => "\\/".into(),
                (false, ..) => {
                    let quoted = json!(plain).to_string();
                    quoted[1..quoted.len() - 1].to_owned()
                }
            }
        };
        text.chars()
            .zip(self.choices.iter().cycle())
            .map(spell)
            .collect()
    }
}

fn layer(percent: impl Strategy<Value = bool>) -> impl Strategy<Value = Layer> {
    let choices = prop_oneof![
        prop::collection::vec(0..10u8, 1..30),
        prop::collection::vec(2..10u8, 1..4)
    ];
    (percent, choices).prop_map(|(percent, choices)| Layer { percent, choices })
}

fn any_secret() -> impl Strategy<Value = String> {
    let awkward = "[a-fnu0-9%\\\\\"/+ \n\té😀]{7,30}[a-z%]";
    prop_oneof![
        "[A-Za-z0-9_-]{8,60}",
        "[!-~]{7,20}[!-Z]",
        "\\PC{7,20}[a-z]",
        awkward
    ]
    .prop_filter("long enough", |s| s.trim().replace('\\', "").len() >= 8)
}

/// Text around a secret, which may end or begin like an escape.
fn context() -> impl Strategy<Value = String> {
    ("[ -~]{0,300}", "(%|%4|\\\\|\\\\u|\\\\u00|41|\n|é)?").prop_map(|(a, b)| format!("{b}{a}{b}"))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_secret_in_any_escaping_at_any_position(
        secret in any_secret(),
        before in context(),
        after in context(),
        inner in prop::collection::vec(layer(any::<bool>()), 0..3),
        outer in layer(Just(false)),
    ) {
        let encode = |text: &str| inner.iter().fold(text.to_owned(), |text, l| l.apply(&text));
        let (before, after) = (format!("<<<<{before}"), format!("{after}>>>>"));
        let inside = [&*before, &encode(&secret), &after].map(|text| outer.apply(text)).concat();
        let scrubbed = json(&hiding(&secret), &format!("[\"{inside}\"]"));
        let [scrubbed]: [String; 1] = serde_json::from_str(&scrubbed).unwrap();
        // What is left is the context, less an escape's worth where it runs into the secret.
        let (left, _) = scrubbed.split_once(MARKER).expect("found");
        let (_, right) = scrubbed.rsplit_once(MARKER).unwrap();
        prop_assert!(before.starts_with(left) && before.len() - left.len() <= 8, "{scrubbed}");
        prop_assert!(after.ends_with(right) && after.len() - right.len() <= 8, "{scrubbed}");
    }

    #[test]
    fn any_secret_at_any_offset_in_base64(
        secret in any_secret(),
        before in prop::collection::vec(any::<u8>(), 0..200),
        after in prop::collection::vec(any::<u8>(), 0..8),
        url_safe: bool,
        width in prop::sample::select(vec![24, 60, 64, 76, 1000]),
        line_end in "\r?\n {0,8}",
        layers in prop::collection::vec(layer(Just(false)), 0..3),
        percent: bool,
    ) {
        let alphabet = if url_safe { URL_SAFE } else { STANDARD };
        let encoded = alphabet.encode([&before, secret.as_bytes(), &after].concat());
        let mut shown = wrap(&encoded, width, &line_end);
        if percent {
            shown = Layer { percent, choices: vec![1, 0] }.apply(&shown);
        }
        let shown = layers.iter().fold(shown, |text, layer| layer.apply(&text));
        prop_assert!(text(&hiding(&secret), &shown).contains(MARKER), "{shown}");

        let left = text(&hiding(&secret), &encoded).replace(MARKER, "");
        prop_assert!(left.len() <= encoded.len() - (secret.len() * 8).div_ceil(6), "{left}");
    }

    #[test]
    fn text_without_the_secret_is_untouched(secret in any_secret(), other in context(), layer in layer(any::<bool>())) {
        let shown = layer.apply(&other);
        prop_assert_eq!(text(&hiding(&secret), &shown), shown);
    }

    #[test]
    fn any_stretch_of_a_message_can_be_a_secret(
        strings in prop::collection::vec("[a\"\\\\é😀\n]{0,6}", 3),
        layer in layer(Just(false)),
        start in 0..40usize,
        length in 8..40usize,
    ) {
        let [a, b, c] = [0, 1, 2].map(|i| layer.apply(&strings[i]));
        let message = format!(r#"{{"{a}": [-12.5e3, "{b}", null], "k":{{"n":7,"s":"{c}"}}}}"#);
        let secret: String = message.chars().skip(start).take(length).collect();
        let scrubber = Scrubber::default();
        prop_assume!(scrubber.add("s", &Secret::new(secret)).is_ok());
        let scrubbed = json(&scrubber, &message);
        prop_assert!(serde_json::from_str::<Value>(&scrubbed).is_ok(), "{scrubbed}");
    }
}
