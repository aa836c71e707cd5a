//! Tells what may be a secret. A wrong yes costs the user an edit and a wrong no copies a secret,
//! so a named value counts as one unless something shows that it is not.

use std::path::Path;

use super::tokens;

/// Parts of a name that mark a secret wherever they stand.
const SECRET_PARTS: &str = "token secret password passwd passphrase credential apikey accesskey \
    privatekey authorization cookie signature webhook bearer";
/// The same, but only as whole words.
const SECRET_WORDS: &str = "key keys pass pwd pw pat auth dsn pin sig jwt otp salt creds session";
/// Last words of the names of ordinary settings.
const SETTING_WORDS: &str = "account agent browser bucket channel cluster command context database \
    db debug dir directory directories domain email encoding endpoint env environment features file \
    filter folder format home host hostname id ids lang language level limit locale location log \
    method mode model name namespace options org organization owner path paths port profile project \
    projects provider proxy region repo repository role root schema scope scopes size team tenant \
    theme timeout timezone tools toolsets transport type tz uri url user username version warehouse \
    workspace zone pythonpath display partition sslmode use stage style kubeconfig edition currency \
    country unit units engine backend driver dialect charset table index collection branch \
    bundle certs site";
/// Settings that also stand at the end of a longer word, as in `PGDATABASE`.
const SETTING_ENDS: &str = "database host port user name mode timeout encoding region";

pub(crate) fn listed(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|known| known == word)
}

/// A name's words in lower case, whether it is `API_KEY`, `--api-key` or `apiKey`.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut after_lower = false;
    for c in name.chars() {
        if c.is_ascii_uppercase() && after_lower {
            spaced.push(' ');
        }
        after_lower = c.is_ascii_lowercase();
        spaced.push(if c.is_ascii_alphanumeric() {
            c.to_ascii_lowercase()
        } else {
            ' '
        });
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

pub(crate) fn is_secret_name(name: &str) -> bool {
    words(name).iter().any(|word| {
        listed(SECRET_WORDS, word)
            || ["key", "pass", "pwd"].iter().any(|end| word.ends_with(end))
            || SECRET_PARTS
                .split_whitespace()
                .any(|part| word.contains(part))
    })
}

pub(crate) fn last_word(name: &str) -> String {
    words(name).pop().unwrap_or_default()
}

/// Whether it names what an API takes in a header, and not what a program signs or logs in with.
pub(crate) fn is_api_key_name(name: &str) -> bool {
    let used_inside = "aws secret private signing encryption refresh session license ssh master";
    listed("token key apikey pat authorization", &last_word(name))
        && !words(name).iter().any(|word| listed(used_inside, word))
}

pub(crate) fn is_address_name(name: &str) -> bool {
    let ends = "url uri host hostname endpoint subdomain dsn";
    listed(ends, &last_word(name)) || words(name).iter().any(|word| word == "connection")
}

/// Such as `AWS_ACCESS_KEY_ID`, which may look random but opens nothing.
pub(crate) fn is_identifier_name(name: &str) -> bool {
    last_word(name) == "id" && !words(name).iter().any(|word| word == "session")
}

pub(crate) fn is_setting_name(name: &str) -> bool {
    !is_secret_name(name)
        && words(name).last().is_some_and(|word| {
            listed(SETTING_WORDS, word) || SETTING_ENDS.split(' ').any(|end| word.ends_with(end))
        })
}

/// Whether a server may inherit this variable, which leaves it in the agent's environment too.
pub(crate) fn may_inherit(name: &str) -> bool {
    let last = last_word(name);
    let now = std::env::var(name).unwrap_or_default();
    if is_path(&now) && !is_secret_value(name, &now) {
        return true;
    }
    let is_harmless = match std::env::var(name) {
        // The agent's CLI needs it as well, whatever is in it.
        _ if last == "proxy" || name == "PATH" => true,
        Ok(value) if !value.is_empty() => !holds_secret(&value),
        // An address such as `DATABASE_URL` often has a password in it.
        _ => !listed("url uri", &last),
    };
    let is_plain_now = || std::env::var(name).is_ok_and(|value| is_word(&value));
    (is_setting_name(name) || !is_secret_name(name) && is_plain_now()) && is_harmless
}

/// Whether the value of a variable or header may be a secret.
pub(crate) fn is_secret_value(name: &str, value: &str) -> bool {
    if is_switch(value) {
        return false;
    }
    if is_secret_name(name) {
        let last = last_word(name);
        let names_a_file = is_path(value)
            && (listed("credentials file path dir sock", &last) || Path::new(value).is_file());
        let is_a_setting = listed("mode type method tokens", &last) && value.len() < 16;
        return !(names_a_file || is_a_setting) || holds_secret(value);
    }
    if matches!(&words(name)[..], [.., kind, id] if id == "id" && listed("tenant client subscription", kind))
        && uuid::Uuid::parse_str(value).is_ok()
    {
        return false;
    }
    let is_number = value.len() <= 5 && value.parse::<f64>().is_ok();
    let is_address = value.contains("://") && !value.contains(' ');
    holds_secret(value)
        || !(is_setting_name(name) || is_number || is_word(value) || is_path(value) || is_address)
}

/// Whether a text, whatever it is called, shows signs of a secret in it.
pub(crate) fn holds_secret(text: &str) -> bool {
    // Store paths and temporary folders look random too, alone or in a search path.
    let mut paths = text.split(':').filter(|path| !path.is_empty());
    let exists = |path: &str| is_path(path) && Path::new(path).exists();
    if exists(text) || paths.clone().all(is_path) && paths.any(exists) {
        return false;
    }
    text.contains("PRIVATE KEY")
        || text.to_ascii_lowercase().contains("bearer ")
        || has_user_info(text)
        || has_secret_pair(text)
        || runs(text).any(is_token)
}

pub(crate) fn runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '_' | '-' | '+'))
}

/// Such as `aws`, `en-US` or `read_only`: too short to protect anything, and to be scrubbed.
fn is_word(value: &str) -> bool {
    let is_short = |part: &str| part.len() <= 7 && part.bytes().all(|c| c.is_ascii_lowercase());
    let is_code = |part: &str| part.len() <= 2 && part.bytes().all(|c| c.is_ascii_alphanumeric());
    let mut parts = value.split(['-', '_', ',', '.']);
    value.len() <= 12 && parts.all(|part| is_short(part) || is_code(part))
}

/// Whether all that stands where a secret belongs is text that a README left there, such as
/// `<token>`, `YOUR_API_KEY` or `xoxb-your-bot-token`.
pub(crate) fn is_placeholder(value: &str) -> bool {
    let is_left = |run: &str| {
        let run = &run[tokens::prefix(run).map_or(0, str::len)..];
        let words = words(run);
        let invites = |word: &String| word.starts_with("your") || listed("here replace", word);
        let is_written = !run.contains(|c: char| c.is_ascii_digit()) && !is_token(run);
        is_written && words.iter().any(invites) && is_secret_name(run)
    };
    let left = Vec::from_iter(runs(value).filter(|run| is_left(run)));
    let rest = (left.iter()).fold(value.to_owned(), |rest, run| rest.replace(run, "0"));
    let rest = rest.replace(":0@", "@").replace("Bearer 0", "0");
    value.starts_with('<') && value.ends_with('>') || !left.is_empty() && !holds_secret(&rest)
}

fn is_switch(value: &str) -> bool {
    value.is_empty() || listed("true false yes no on off 0 1", &value.to_ascii_lowercase())
}

fn is_path(value: &str) -> bool {
    ["/", "~/", "./", "../"]
        .iter()
        .any(|start| value.starts_with(start))
}

/// `user:password@host` in a URL or a DSN, or anything at all before the `@` of a web URL.
fn has_user_info(text: &str) -> bool {
    text.split_whitespace().any(|word| {
        let (scheme, rest) = word.split_once("://").unwrap_or(("", word));
        let Some((before, after)) = rest.split_once('@') else {
            return false;
        };
        let is_package = before.is_empty()
            || after.starts_with("sha256:")
            || ["npm:", "jsr:", "github:"]
                .iter()
                .any(|registry| word.starts_with(registry));
        let user = before.split('/').next().unwrap_or_default();
        let has_password = user
            .split_once(':')
            .is_some_and(|(_, password)| password.parse::<u16>().is_err());
        let in_authority = user == before;
        !is_package
            && (has_password || in_authority && (user.contains(':') || scheme.starts_with("http")))
    })
}

/// `password=x`, `"apiKey": "x"` or `--token x`, as in queries, JSON and shell commands.
fn has_secret_pair(text: &str) -> bool {
    let is_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    let mut rest = text;
    while let Some(start) = rest.find(is_name) {
        let tail = rest.split_at(start).1;
        let (name, after) = tail.split_at(tail.find(|c| !is_name(c)).unwrap_or(tail.len()));
        rest = after;
        if !is_secret_name(name) {
            continue;
        }
        let value = match after
            .trim_start_matches(['"', '\'', '\\', ' '])
            .strip_prefix(['=', ':'])
        {
            Some(value) => value,
            None if name.starts_with('-') && after.starts_with(' ') => after,
            None => continue,
        };
        let value = value.trim_start_matches(['"', '\'', '\\', ' ']);
        let value = value
            .split(['&', ';', ',', '"', '}', ' '])
            .next()
            .unwrap_or_default();
        if !is_switch(value) && !value.starts_with("//") {
            return true;
        }
    }
    false
}

/// A run of letters and digits that looks issued rather than written.
pub(crate) fn is_token(run: &str) -> bool {
    let has_prefix = tokens::prefix(run).is_some();
    let is_mixed = run.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase());
    let kind = |c: &u8| (c.is_ascii_digit(), c.is_ascii_uppercase());
    let changes = |part: &str| {
        let letters: Vec<_> = part
            .bytes()
            .filter(u8::is_ascii_alphanumeric)
            .map(|c| kind(&c))
            .collect();
        letters
            .windows(2)
            .filter(|pair| pair.first() != pair.last())
            .count()
    };
    let is_random = |part: &str| {
        let digits = part.contains(|c: char| c.is_ascii_digit());
        part.len() >= 16 && changes(part) * if digits { 4 } else { 2 } >= part.len()
            || part.len() >= 24 && part.bytes().all(|c| c.is_ascii_hexdigit())
    };
    has_prefix && is_mixed && run.len() >= 12
        || uuid::Uuid::parse_str(run).is_ok()
        || is_random(run)
        || run.split(['-', '_']).any(is_random)
}
