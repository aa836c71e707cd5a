//! What is worth hiding in a secret: the whole value, and the pieces that are secret alone.

use serde_json::Value;
use zeroize::Zeroizing;

use super::ordinary::{is_common_default, is_wordy};
use super::{settings, token};

/// A value with fewer bytes would also match ordinary text.
pub(super) const SHORTEST: usize = 8;

/// A key's body is also hidden in pieces this long, so that an excerpt of it is caught.
const KEY_PIECE: usize = 32;

pub(super) enum Part {
    Text(Zeroizing<Vec<u8>>),
    /// Base64 or a token, which may be broken into lines.
    Wrapping(Zeroizing<Vec<u8>>),
}

/// What is left out, in words that the secret's name completes, and why.
#[derive(Debug, Clone, Copy)]
pub(super) enum Omission {
    Short(&'static str),
    Ordinary(&'static str),
}

#[derive(Default)]
pub(super) struct Found {
    pub parts: Vec<Part>,
    pub omission: Option<Omission>,
    /// The parts that are left out, since ordinary text has them too.
    pub ordinary: Vec<Part>,
    /// The user names in the secret.
    users: Vec<Zeroizing<Vec<u8>>>,
    /// The parts that have no parts of their own.
    tokens: Vec<Zeroizing<Vec<u8>>>,
}

pub(super) fn of(value: &str) -> Found {
    let mut found = Found::default();
    if !found.secret(value) {
        found.omission = Some(Omission::Short("the secret"));
    }
    found.leave_out_the_ordinary(value);
    let runs = found.tokens.iter().flat_map(|token| token::runs(token));
    let runs = runs.map(|run| Part::Wrapping(run.to_vec().into()));
    found.parts.extend(runs);
    found
}

impl Found {
    fn leave_out_the_ordinary(&mut self, whole: &str) {
        let is_ordinary = |text: &[u8]| {
            let text = text.trim_ascii();
            is_common_default(text)
                || self
                    .users
                    .iter()
                    .any(|user| user.eq_ignore_ascii_case(text))
        };
        let left_out = |part: &mut Part| matches!(part, Part::Text(text) if is_ordinary(text));
        self.ordinary = self.parts.extract_if(.., left_out).collect();
        self.tokens.retain(|token| !is_ordinary(token));
        if !self.ordinary.is_empty() {
            self.omission = Some(Omission::Ordinary(match is_ordinary(whole.as_bytes()) {
                true => "the secret",
                false => "the password in the secret",
            }));
        }
    }

    /// False if the value as a whole is too short.
    fn secret(&mut self, value: &str) -> bool {
        let before = (self.parts.len(), self.tokens.len());
        self.pieces(value.trim());
        // The host and the path of a URL are ordinary text.
        if (self.parts.len(), self.tokens.len()) == before && !value.contains("://") {
            self.tokens.push(value.trim().as_bytes().to_vec().into());
        }
        self.text(value.trim().as_bytes()) | self.text(value.as_bytes())
    }

    /// A part that is a password or a token.
    fn token(&mut self, text: &[u8]) -> bool {
        self.tokens.push(text.to_vec().into());
        self.text(text)
    }

    fn text(&mut self, text: &[u8]) -> bool {
        // The search ignores backslashes, so they do little to tell a secret from other text.
        let telling = text.iter().filter(|&&byte| byte != b'\\').count();
        let long_enough = text.len() >= SHORTEST && telling > SHORTEST / 2;
        if long_enough {
            self.parts.push(Part::Text(text.to_vec().into()));
        }
        long_enough
    }

    fn pieces(&mut self, value: &str) {
        if value.starts_with(['{', '['])
            && let Ok(document) = serde_json::from_str(value)
        {
            return self.json(&document, false);
        }
        if let Some((scheme, token)) = value.split_once(' ')
            && ["bearer", "basic", "token"].contains(&scheme.to_ascii_lowercase().as_str())
        {
            self.token(token.trim().as_bytes());
        }
        value.split_whitespace().for_each(|word| self.url(word));
        self.pem(value);
        self.connection_string(value);
    }

    fn connection_string(&mut self, value: &str) {
        if let Some((user, password, address)) = settings::login(value) {
            self.note_user("user", user);
            // A random password may have a `:` and an `@` too, and deserves no warning.
            if password.len() >= SHORTEST || settings::names_a_network(address) {
                self.password(password);
            }
        }
        for (key, value) in settings::pairs(value) {
            let key = key.to_ascii_lowercase();
            let ends_in = |ends: &[&str]| ends.iter().any(|end| key.ends_with(end));
            self.note_user(&key, value);
            if ends_in(&["password", "passwd", "passphrase", "pass", "pwd"]) {
                self.password(value);
            } else if ends_in(&["secret", "token", "key"]) && key != "sslkey" {
                self.token(value.as_bytes());
            }
        }
    }

    fn password(&mut self, password: &str) {
        if !self.token(password.as_bytes()) && !password.is_empty() {
            self.omission
                .get_or_insert(Omission::Short("the password in the secret"));
        }
    }

    fn note_user(&mut self, key: &str, name: &str) {
        let key = key.to_ascii_lowercase();
        // Of ADO.NET's `User ID`, only the last word is read as the key.
        let is_user =
            ["uid", "id"].contains(&&*key) || key.ends_with("user") || key.ends_with("username");
        // Some services take one long token as both the user and the password.
        if is_user && (name.len() < 2 * SHORTEST || is_wordy(name.as_bytes())) {
            self.users.push(name.as_bytes().to_vec().into());
        }
    }

    fn json(&mut self, value: &Value, is_secret: bool) {
        match value {
            Value::String(text) if is_secret => drop(self.secret(text)),
            Value::String(text) => self.pieces(text),
            Value::Number(number) if is_secret => drop(self.text(number.to_string().as_bytes())),
            Value::Array(items) => items.iter().for_each(|item| self.json(item, is_secret)),
            Value::Object(members) => {
                for (key, member) in members {
                    self.note_user(key, member.as_str().unwrap_or_default());
                    self.json(member, names_a_secret(key));
                }
            }
            _ => {}
        }
    }

    fn url(&mut self, word: &str) {
        let Some((scheme, rest)) = word.split_once("://") else {
            return;
        };
        let (place, query) = rest.split_once(['?', ';']).unwrap_or((rest, ""));
        for (key, value) in query.split(['&', ';']).filter_map(|p| p.split_once('=')) {
            if names_a_secret(key) {
                self.url_text(value);
            }
        }
        // A webhook's token is the end of its path.
        if let Some((_, last)) = place.trim_end_matches('/').rsplit_once('/')
            && scheme.starts_with("http")
            && last.len() >= 3 * SHORTEST
            && !is_wordy(last.as_bytes())
        {
            self.tokens.push(last.as_bytes().to_vec().into());
        }
        // People leave `/` and `?` in passwords unescaped, and many drivers accept that.
        let authority = place.split('/').next().unwrap_or(place);
        let has_port = authority
            .rsplit_once(':')
            .is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        let login = match authority.rsplit_once('@') {
            None if authority.contains(':') && !has_port => rest.rsplit_once('@'),
            login => login,
        };
        let Some((login, _)) = login else { return };
        match login.split_once(':') {
            Some((user, password)) if !password.is_empty() => {
                self.note_user("user", user);
                let hidden = self.url_text(password);
                if !hidden {
                    self.omission = Some(Omission::Short("the URL's password in the secret"));
                }
                // With its user a weak password is no ordinary text, unless as `postgres:postgres`.
                let is_weak = (user == password) != is_common_default(password.as_bytes());
                if !hidden || is_weak {
                    self.text(login.as_bytes());
                    self.text(&percent_decoded(login.as_bytes()));
                }
            }
            // With no password, a long user name is a token, as in `https://TOKEN@host`.
            _ if login.len() >= 2 * SHORTEST => drop(self.url_text(login.trim_end_matches(':'))),
            _ => {}
        }
    }

    fn url_text(&mut self, text: &str) -> bool {
        self.token(text.as_bytes());
        self.token(&percent_decoded(text.as_bytes()))
    }

    fn pem(&mut self, value: &str) {
        for block in value.split("-----BEGIN ").skip(1) {
            let mut fields = block.split("-----");
            let (Some(label), Some(inside)) = (fields.next(), fields.next()) else {
                continue;
            };
            if label.contains("CERTIFICATE") || label.contains("PUBLIC") {
                continue;
            }
            // A key kept in a variable often has `\n` for its line ends.
            let inside = Zeroizing::new(inside.replace("\\n", "\n").replace("\\r", ""));
            let lines = inside.lines().filter(|line| !line.contains(':'));
            let body = lines
                .flat_map(str::bytes)
                .filter(|&byte| byte == b'=' || is_base64(byte));
            let body = Zeroizing::new(body.collect::<Vec<u8>>());
            let pieces = body.chunks_exact(KEY_PIECE);
            for piece in pieces
                .chain(body.rchunks(KEY_PIECE).next())
                .chain([&body[..]])
            {
                if piece.len() >= 2 * SHORTEST {
                    self.parts.push(Part::Wrapping(piece.to_vec().into()));
                }
            }
        }
    }
}

/// A digit of either alphabet.
pub(super) fn is_base64(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+/-_".contains(&byte)
}

/// Whether a member of a JSON credential, or a URL's parameter, holds key material.
fn names_a_secret(key: &str) -> bool {
    const PRIVATE_IN_A_JWK: [&str; 7] = ["d", "p", "q", "dp", "dq", "qi", "k"];
    const SECRET: [&str; 9] = [
        "key",
        "secret",
        "token",
        "pass",
        "pwd",
        "auth",
        "credential",
        "private",
        "signature",
    ];
    const ABOUT_A_SECRET: [&str; 12] = [
        "uri",
        "url",
        "endpoint",
        "type",
        "method",
        "mode",
        "source",
        "mechanism",
        "expiry",
        "_at",
        "_ops",
        "authority",
    ];
    let key = key.to_ascii_lowercase();
    PRIVATE_IN_A_JWK.contains(&key.as_str())
        || key == "sig"
        || SECRET.iter().any(|word| key.contains(word))
            && !ABOUT_A_SECRET.iter().any(|end| key.ends_with(end))
}

fn percent_decoded(text: &[u8]) -> Zeroizing<Vec<u8>> {
    // Sized beforehand, so that growing leaves no copy behind.
    let mut decoded = Zeroizing::new(Vec::with_capacity(text.len()));
    decoded.extend(percent_encoding::percent_decode(text));
    decoded
}
