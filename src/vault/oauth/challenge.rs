//! What a server asks for in `WWW-Authenticate` (RFC 9110, 11.6.1).

use hyper::header::{HeaderMap, WWW_AUTHENTICATE};

/// The parameters of the `Bearer` scheme.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Challenge {
    pub resource_metadata: Option<String>,
    pub(super) scopes: Vec<String>,
    pub(super) insufficient_scope: bool,
}

impl Challenge {
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        let mut challenge = Self::default();
        for value in headers.get_all(WWW_AUTHENTICATE) {
            for (name, value) in bearer_parameters(&String::from_utf8_lossy(value.as_bytes())) {
                match name.as_str() {
                    "resource_metadata" => challenge.resource_metadata = Some(value),
                    "scope" => {
                        challenge.scopes = value.split_whitespace().map(Into::into).collect()
                    }
                    "error" => challenge.insufficient_scope = value == "insufficient_scope",
                    _ => {}
                }
            }
        }
        challenge
    }
}

/// Names are in lower case.
fn bearer_parameters(mut rest: &str) -> Vec<(String, String)> {
    let (mut all, mut in_bearer) = (Vec::new(), false);
    loop {
        rest = rest.trim_start_matches([' ', '\t', ',']);
        if rest.is_empty() {
            return all;
        }
        let (word, after) = rest.split_at(rest.find([' ', '\t', ',', '=']).unwrap_or(rest.len()));
        let Some(after) = after.trim_start().strip_prefix('=') else {
            (in_bearer, rest) = (word.eq_ignore_ascii_case("bearer"), after);
            continue;
        };
        let (value, after) = value(after.trim_start());
        all.extend(in_bearer.then(|| (word.to_ascii_lowercase(), value)));
        rest = after;
    }
}

/// A value, quoted or not, and what follows it.
fn value(text: &str) -> (String, &str) {
    let Some(quoted) = text.strip_prefix('"') else {
        let (value, rest) = text.split_at(text.find([' ', ',']).unwrap_or(text.len()));
        return (value.into(), rest);
    };
    let (mut value, mut chars) = (String::new(), quoted.chars());
    while let Some(c) = chars.next().filter(|&c| c != '"') {
        value.extend(if c == '\\' { chars.next() } else { Some(c) });
    }
    (value, chars.as_str())
}

#[cfg(test)]
mod tests {
    use proptest::test_runner::TestRunner;

    use super::*;

    #[test]
    fn only_the_bearer_scheme_counts_however_it_is_written() {
        for header in [
            r#"Bearer scope="a b", resource_metadata="https://h/m?x=1""#,
            r#"bearer  SCOPE = "a  b",resource_metadata=https://h/m?x=1"#,
            r#"Bearer realm="x, scope=\"c\"" scope="a \b" resource_metadata="https://h/m?x=1"#,
            r#"Negotiate abc==, Bearer scope="a b", resource_metadata="https://h/m?x=1", DPoP scope="c""#,
        ] {
            let headers = HeaderMap::from_iter([(WWW_AUTHENTICATE, header.parse().unwrap())]);
            let challenge = Challenge::of(&headers);
            assert_eq!(challenge.scopes, ["a", "b"], "{header}");
            assert_eq!(challenge.resource_metadata.unwrap(), "https://h/m?x=1");
        }
    }

    #[test]
    fn any_header_is_read_to_its_end() {
        let read = |text: String| {
            assert!(bearer_parameters(&text).len() <= text.matches('=').count());
            Ok(())
        };
        let headers = r#"(Bearer |[a=",\\ é\t]){0,20}"#;
        TestRunner::deterministic().run(&headers, read).unwrap();
    }
}
