//! Whether an entry of a secret's `hosts` covers a request.

use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Uri};
use percent_encoding::{percent_decode, percent_decode_str};

use super::hosts::{Host, SecretHost};

/// Headers by which a request asks to be taken for another method, and for another path.
const METHOD_OVERRIDES: [&str; 3] = [
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
];
const PATH_OVERRIDES: [&str; 2] = ["x-original-url", "x-rewrite-url"];
/// Rounds of percent-decoding after which a text is taken to be hiding something.
const DECODINGS: usize = 4;

/// An HTTPS request, as far as a secret's `hosts` look at it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct HttpsRequest<'a> {
    /// `None` stands for every method.
    method: Option<&'a str>,
    host: &'a Host,
    port: u16,
    /// As it was sent, without the query.
    path: &'a str,
    /// It asks the API to take another method or path in place of these.
    overridden: bool,
}

impl<'a> HttpsRequest<'a> {
    pub(crate) fn new(
        method: &'a Method,
        host: &'a Host,
        port: u16,
        url: &'a Uri,
        headers: &HeaderMap,
    ) -> Self {
        let method = method.as_str();
        let overrides = |(name, value): (&HeaderName, &HeaderValue)| {
            // CGI and its heirs read `_` in a header's name as `-`.
            let name = name.as_str().replace('_', "-");
            PATH_OVERRIDES.contains(&&*name)
                || METHOD_OVERRIDES.contains(&&*name)
                    && !value.as_bytes().eq_ignore_ascii_case(method.as_bytes())
        };
        let url_text = url.path_and_query().map_or("", |url| url.as_str());
        Self {
            method: Some(method),
            host,
            port,
            path: url.path(),
            overridden: headers.iter().any(overrides) || names_another_method(url_text, method),
        }
    }

    pub(crate) fn is_overridden(&self) -> bool {
        self.overridden
    }

    pub(crate) fn is_covered_by(&self, entry: &SecretHost) -> bool {
        let whole_host = entry.method.is_none() && entry.path.is_empty();
        let has_method = |wanted: &String| {
            self.method == Some(wanted) || (self.method, &**wanted) == (Some("HEAD"), "GET")
        };
        entry.host.matches(self.host)
            && entry.port == self.port
            && (whole_host || !self.overridden)
            && entry.method.as_ref().is_none_or(has_method)
            && (entry.path.is_empty() || is_under(self.path, &entry.path))
    }
}

/// Whether mcp-valet itself may send a secret with these `hosts` to `url`, by any method.
pub(crate) fn covers_url(hosts: &[SecretHost], url: &Uri) -> bool {
    let Some(host) = url.host().and_then(|host| host.parse().ok()) else {
        return false;
    };
    let target = HttpsRequest {
        method: None,
        host: &host,
        port: url.port_u16().unwrap_or(443),
        path: url.path(),
        overridden: false,
    };
    url.scheme_str() == Some("https") && hosts.iter().any(|entry| target.is_covered_by(entry))
}

/// Whether the query asks for another method: `_method`, which PHP also reads in `.method`, or a
/// verb in `method` or `$httpMethod`.
fn names_another_method(url: &str, own: &str) -> bool {
    const VERBS: [&str; 6] = ["get", "head", "post", "put", "patch", "delete"];
    let decode = |text: &str| {
        let text = percent_decode_str(text).decode_utf8_lossy();
        text.trim_matches([' ', '+']).to_ascii_lowercase()
    };
    let pairs = url.split(['?', '&', ';']).skip(1);
    pairs
        .filter_map(|pair| pair.split_once('='))
        .any(|(key, value)| {
            let value = decode(value);
            match &*decode(key) {
                _ if value.eq_ignore_ascii_case(own) => false,
                "_method" | ".method" => true,
                "method" | "$httpmethod" => VERBS.contains(&&*value),
                _ => false,
            }
        })
}

/// Compares whole segments, decoded. APIs differ in how they resolve `..`, so a path in which any
/// of them could find one is under nothing.
fn is_under(path: &str, prefix: &str) -> bool {
    let decoded = |segment| Vec::from_iter(percent_decode_str(segment));
    let mut segments = path.split('/');
    let folder = prefix.strip_suffix('/');
    let mut wanted = folder.unwrap_or(prefix).split('/');
    wanted.all(|wanted| segments.next().map(decoded) == Some(decoded(wanted)))
        && (folder.is_none() || segments.next().is_some())
        && !may_climb(path)
}

/// What is left after [`DECODINGS`] rounds.
pub(crate) fn decoded_fully(text: &str) -> Vec<u8> {
    (0..DECODINGS).fold(text.into(), |text, _| percent_decode(&text).collect())
}

/// Whether any server could find the step `..` in a path or URI: also through repeated decoding,
/// a backslash, `;parameters`, padding, control characters, overlong UTF-8, or IIS's `%u002e`.
pub(crate) fn may_climb(text: &str) -> bool {
    let decoded = decoded_fully(text);
    let hides_ascii = |run: &[u8]| {
        matches!(run, [0xc0 | 0xc1, ..] | [0xe0 | 0xf0, 0x80, ..])
            || run.len() >= 4 && run[..4].eq_ignore_ascii_case(b"%u00")
    };
    let has_more_layers = percent_decode(&decoded).count() < decoded.len();
    if has_more_layers || (0..decoded.len()).any(|at| hides_ascii(&decoded[at..])) {
        return true;
    }
    let decoded = String::from_utf8_lossy(&decoded);
    // A URL parser drops tabs and line ends, and a C string ends at NUL.
    let decoded = decoded.replace(|c: char| c.is_control() && c != '\0', "");
    let is_dots = |step: &str| {
        let padding = |c: char| c.is_whitespace() || ".+".contains(c);
        // Three dots are Go's name for all packages, and no server's for a parent.
        step.contains("..") && step.chars().all(padding) && step.trim() != "..."
    };
    (decoded.split(['/', '\\', '?', '#', ';', ':', '\0'])).any(is_dots)
}
