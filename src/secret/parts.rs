//! What is worth hiding in a secret: the whole value, and the pieces that are secret alone.

use serde_json::Value;
use zeroize::Zeroizing;

/// A value with fewer bytes would also match ordinary text.
pub(super) const SHORTEST: usize = 8;

/// A key's body is also hidden in pieces this long, so that an excerpt of it is caught.
const KEY_PIECE: usize = 32;

#[derive(Clone, PartialEq)]
pub(super) enum Part {
    Text(Zeroizing<Vec<u8>>),
    /// Text that is base64 already, and may be wrapped anew.
    Base64(Zeroizing<Vec<u8>>),
}

#[derive(Default)]
pub(super) struct Found {
    pub parts: Vec<Part>,
    /// What was left out, in words that the secret's name completes.
    pub too_short: Option<&'static str>,
}

pub(super) fn of(value: &str) -> Found {
    let mut found = Found::default();
    if !found.secret(value) {
        found.too_short = Some("the secret");
    }
    found
}

impl Found {
    /// False if the value as a whole is too short.
    fn secret(&mut self, value: &str) -> bool {
        self.pieces(value.trim());
        self.text(value.trim().as_bytes()) | self.text(value.as_bytes())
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
            self.text(token.trim().as_bytes());
        }
        value.split_whitespace().for_each(|word| self.url(word));
        self.pem(value);
    }

    fn json(&mut self, value: &Value, is_secret: bool) {
        match value {
            Value::String(text) if is_secret => drop(self.secret(text)),
            Value::String(text) => self.pieces(text),
            Value::Number(number) if is_secret => drop(self.text(number.to_string().as_bytes())),
            Value::Array(items) => items.iter().for_each(|item| self.json(item, is_secret)),
            Value::Object(members) => {
                for (key, member) in members {
                    self.json(member, names_a_secret(key));
                }
            }
            _ => {}
        }
    }

    fn url(&mut self, word: &str) {
        let Some((_, rest)) = word.split_once("://") else {
            return;
        };
        let (place, query) = rest.split_once(['?', ';']).unwrap_or((rest, ""));
        for (key, value) in query.split(['&', ';']).filter_map(|p| p.split_once('=')) {
            if names_a_secret(key) {
                self.url_text(value);
            }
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
            Some((_, password)) if !password.is_empty() => {
                let hidden = self.url_text(password);
                if !hidden {
                    self.url_text(login);
                    self.too_short = Some("the URL's password in the secret");
                }
            }
            // With no password, a long user name is a token, as in `https://TOKEN@host`.
            _ if login.len() >= 2 * SHORTEST => drop(self.url_text(login.trim_end_matches(':'))),
            _ => {}
        }
    }

    fn url_text(&mut self, text: &str) -> bool {
        self.text(text.as_bytes());
        self.text(&percent_decoded(text.as_bytes()))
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
                    self.parts.push(Part::Base64(piece.to_vec().into()));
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
