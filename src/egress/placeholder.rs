//! A stand-in for a token, which passes a program's check of its form.

use ring::error::Unspecified;
use ring::rand::{self, SystemRandom};

use crate::catalog::tokens;

/// A secret may be a whole `Authorization` header.
const SCHEMES: [&str; 3] = ["Basic ", "Bearer ", "Token "];
/// A password's placeholder has this form, and so says nothing of the password.
pub(crate) const PASSWORD_FORM: &str = "Xy0Xy0Xy0Xy0Xy0Xy0Xy0Xy0";
/// With fewer random characters, a placeholder could turn up in a header by chance.
const FEWEST_RANDOM: usize = 8;

/// Has the token's length and kinds of characters, and those parts that are not secret and that a
/// client may read. The rest is random.
pub(crate) fn like(token: &str) -> Result<String, Unspecified> {
    let (prefix, rest) = token.split_at(payload(token).unwrap_or_else(|| prefix(token)));
    let (rest, suffix) = rest.split_at(rest.len() - suffix(rest));
    let alphabet = alphabet(rest);
    let separators = match prefix {
        _ if uuid::Uuid::try_parse(rest).is_ok() || prefix.starts_with(['x']) => "-:",
        "eyJ" | "SG." => ".",
        _ => ":",
    };
    let random = SystemRandom::new();
    let pick = || {
        let number = u32::from_ne_bytes(rand::generate(&random)?.expose());
        Ok::<_, Unspecified>(char::from(alphabet[number as usize % alphabet.len()]))
    };
    let (mut made, mut picked) = (prefix.to_owned(), 0);
    for old in rest.bytes().map(char::from) {
        let is_kept = separators.contains(old);
        made.push(if is_kept { old } else { pick()? });
        picked += usize::from(!is_kept);
    }
    for _ in picked..FEWEST_RANDOM {
        made.push(pick()?);
    }
    Ok(made + suffix)
}

/// The token without a long start that its placeholder has too, and that must not be scrubbed.
pub(super) fn without_payload(token: &str) -> &str {
    &token[payload(token).unwrap_or(0)..]
}

/// The length of `sntrys_PAYLOAD_`, which tells Sentry's clients the organisation and its region.
fn payload(token: &str) -> Option<usize> {
    let (_, secret) = token.strip_prefix("sntrys_")?.rsplit_once('_')?;
    (secret.len() >= 32).then(|| token.len() - secret.len())
}

/// The length of an end that says where a key is valid: Mailchimp's `-us6`, or DeepL's `:fx`.
fn suffix(token: &str) -> usize {
    let Some(at) = token.rfind(['-', ':']).filter(|&at| at >= 32) else {
        return 0;
    };
    let end = &token[at..];
    let number = end.strip_prefix("-us").map(str::parse::<u8>);
    match end == ":fx" || number.is_some_and(|number| number.is_ok()) {
        true => end.len(),
        false => 0,
    }
}

/// The length of a known prefix, or of a first word such as `ghp_` before a long random run. A
/// passphrase has no such run, and a word of hexadecimal digits may itself be random.
fn prefix(token: &str) -> usize {
    let scheme = SCHEMES.into_iter().find(|it| token.starts_with(it));
    if let Some(known) = scheme.or(tokens::prefix(token)) {
        return known.len();
    }
    let Some((word, rest)) = token.split_once(['_', '-']) else {
        return 0;
    };
    let is_word = (2..=8).contains(&word.len())
        && word.bytes().all(|byte| byte.is_ascii_lowercase())
        && !word.bytes().all(|byte| byte.is_ascii_hexdigit());
    let mut runs = rest.split(|c: char| !c.is_ascii_alphanumeric());
    match is_word && runs.any(|run| run.len() >= 16) {
        true => word.len() + 1,
        false => 0,
    }
}

fn alphabet(text: &str) -> Vec<u8> {
    let letters = || text.bytes().filter(u8::is_ascii_alphabetic);
    let classes = match letters().all(|letter| letter.is_ascii_hexdigit()) {
        true => [b'0'..=b'9', b'a'..=b'f', b'A'..=b'F'],
        false => [b'0'..=b'9', b'a'..=b'z', b'A'..=b'Z'],
    };
    let used = classes.into_iter();
    let used = used.filter(|class| text.bytes().any(|byte| class.contains(&byte)));
    match Vec::from_iter(used.flatten()) {
        none if none.is_empty() => Vec::from_iter(b'a'..=b'z'),
        some => some,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn it_has_the_form_of_the_token() {
        let run = "A1b2C3d4E5f6G7h8I9j0K1l2M3n4O5p6Q7r8";
        for prefix in [
            "ghp_",
            "github_pat_",
            "ntn_",
            "sk-ant-api03-",
            "ATATT3x",
            "",
        ] {
            let made = like(&format!("{prefix}{run}")).unwrap();
            let rest = made.strip_prefix(prefix).unwrap();
            assert!(rest.len() == run.len() && rest.bytes().all(|b| b.is_ascii_alphanumeric()));
            assert!(!made.contains(&run[..6]), "{made}");
        }
        let uuid = like("abcdefab-1234-4abc-8def-0123456789ab").unwrap();
        assert!(uuid::Uuid::try_parse(&uuid).is_ok() && !uuid.starts_with("abcdefab"));
        assert!(
            !like("correct-horse-battery-staple")
                .unwrap()
                .contains("correct")
        );
        assert_eq!(like("x").unwrap().len(), FEWEST_RANDOM);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(13), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn any_value_gets_one_that_fits_a_header(token in "\\PC{0,80}") {
            let made = like(&token).unwrap();
            prop_assert!(made.len() >= token.len().max(FEWEST_RANDOM));
            prop_assert!(made.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' '));
            prop_assert_ne!(made, token);
        }

        #[test]
        fn no_stretch_of_the_secret_part_is_kept(rest in "[0-9A-Z][a-zA-Z0-9]{35}") {
            let made = like(&format!("ghp_{rest}")).unwrap();
            prop_assert!(made.starts_with("ghp_") && made.len() == 40);
            prop_assert!((0..28).all(|at| !made.contains(&rest[at..at + 8])));
        }
    }
}
