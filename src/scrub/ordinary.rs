//! Tells text that turns up by itself from text that only a leak would show.

/// The passwords of tutorials and container images. Shorter ones are not hidden in any case.
const DEFAULTS: &str = "administrator cassandra changeit changeme clickhouse database development \
    elasticsearch influxdb keycloak localhost localstack minioadmin mysecretpassword opensearch \
    password password1 password123 postgres postgresql rabbitmq rootpassword sqlserver supabase \
    timescale timescaledb wordpress";
const LONGEST_WORD: usize = 14;
const FEWEST_LETTERS: usize = 6;

/// Whether it is a password that everybody knows, and a word in ordinary paths and files.
pub(crate) fn is_common_default(text: &[u8]) -> bool {
    let mut defaults = DEFAULTS.split(' ');
    defaults.any(|known| known.as_bytes().eq_ignore_ascii_case(text))
}

/// Whether it reads as words and numbers with punctuation between them, as hosts and paths do.
pub(super) fn is_wordy(text: &[u8]) -> bool {
    text.split(|byte| !byte.is_ascii_alphanumeric())
        .all(|word| {
            let digits = word
                .iter()
                .rev()
                .take_while(|byte| byte.is_ascii_digit())
                .count();
            let letters = &word[..word.len() - digits];
            let is_one_case = letters.iter().all(u8::is_ascii_uppercase)
                || letters[0].is_ascii_alphabetic()
                    && letters[1..].iter().all(u8::is_ascii_lowercase);
            word.len() <= LONGEST_WORD && is_one_case
        })
}

/// Whether it is padding, such as `AAAA…` or `0000…`.
pub(super) fn is_monotonous(text: &[u8]) -> bool {
    let firsts = (0..text.len()).filter(|&at| !text[..at].contains(&text[at]));
    firsts.take(FEWEST_LETTERS).count() < FEWEST_LETTERS
}
