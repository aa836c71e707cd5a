//! Whether one value passes one test. A text that parsers are known to read differently does not.

use std::io;
use std::path::{Path, PathBuf};

use crate::config::{Decimal, Scalar, Test, UrlHost, UrlPorts, may_climb};
use crate::plan::pattern::Pattern;
use crate::text::is_invisible;
use crate::wire::Json;

/// Gives where an absolute path leads. The caller brings it, since a plan does no I/O.
pub(crate) type Links<'a> = &'a dyn Fn(&Path) -> io::Result<PathBuf>;

/// The system takes no longer path.
const PATH_BYTES: usize = 4096;

/// A test, with its patterns compiled.
#[derive(Debug)]
pub(super) struct Tester {
    test: Test,
    patterns: Vec<Pattern>,
}

impl Tester {
    pub(super) fn new(test: &Test) -> Self {
        let patterns = match test {
            Test::Pattern(list) => list.iter().map(|text| Pattern::new(text)).collect(),
            _ => Vec::new(),
        };
        Self {
            test: test.clone(),
            patterns,
        }
    }

    /// A list passes if it has items and each of them does.
    pub(super) fn passes(&self, value: Json<'_>, links: Links<'_>) -> bool {
        match value.items().as_slice() {
            [] => self.passes_alone(value, links),
            items => items.iter().all(|item| self.passes_alone(*item, links)),
        }
    }

    fn passes_alone(&self, value: Json<'_>, links: Links<'_>) -> bool {
        let text = value.string();
        let number = str::from_utf8(value.raw()).ok();
        let number = number.filter(|_| value.is_number()).map(Decimal::new);
        match (&self.test, text.as_deref(), number) {
            (Test::OneOf(allowed), text, number) => allowed.iter().any(|allowed| match allowed {
                Scalar::Text(allowed) => text == Some(allowed.as_str()),
                Scalar::Number(allowed) => number.as_ref() == Some(allowed),
                Scalar::Bool(allowed) => value.raw() == allowed.to_string().as_bytes(),
            }),
            (Test::Range { min, max }, _, Some(number)) => {
                min.as_ref().is_none_or(|min| number >= *min)
                    && max.as_ref().is_none_or(|max| number <= *max)
            }
            (Test::Pattern(written), Some(text), _) => {
                // Servers put such a value into paths and URLs, where `api-x/../../other` leaves `api-*`.
                let climbs = may_climb(text);
                let mut patterns = self.patterns.iter().zip(written);
                !text.contains('\0')
                    && patterns.any(|(pattern, written)| {
                        pattern.matches(text) && (!climbs || written.contains(".."))
                    })
            }
            (Test::Host(hosts), Some(text), _) => host_and_port(text)
                .is_some_and(|(name, port)| hosts.iter().any(|host| is_host(host, &name, port))),
            (Test::Under(folders), Some(text), _) => {
                let is_under = |real: PathBuf| folders.iter().any(|at| real.starts_with(at));
                is_plain_path(text) && links(Path::new(text)).is_ok_and(is_under)
            }
            _ => false,
        }
    }
}

/// Servers tidy a path before they open it: they fold `..` without looking at links, take `\` for
/// `/`, and trim spaces and quotes.
fn is_plain_path(text: &str) -> bool {
    text.starts_with('/')
        && text.len() <= PATH_BYTES
        && !may_climb(text)
        && !text.contains(|c: char| c == '\\' || c.is_control())
        && !text.ends_with(|c: char| c.is_whitespace() || is_invisible(c) || "\"'".contains(c))
}

/// Only for a URL whose host is written just as the standard parser gives it back, since other
/// parsers repair other spellings in other ways.
fn host_and_port(text: &str) -> Option<(String, u16)> {
    if text.contains(|c: char| c.is_whitespace() || c.is_control()) {
        return None;
    }
    let url = url::Url::parse(text).ok()?;
    let (scheme, rest) = text.split_once("://")?;
    let (host, port) = (url.host_str()?, url.port_or_known_default()?);
    let before_path = rest.split('/').next()?;
    let authority = before_path.split(['?', '#']).next()?.to_ascii_lowercase();
    let is_plain = matches!(&*scheme.to_ascii_lowercase(), "http" | "https")
        && !before_path.contains(['@', '\\'])
        && host
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || ".-_[:]".contains(c))
        && (authority == host || authority == format!("{host}:{port}"));
    is_plain.then(|| (host.to_owned(), port))
}

fn is_host(allowed: &UrlHost, name: &str, port: u16) -> bool {
    let name_fits = match allowed.name.strip_prefix('*') {
        Some(end) => name.len() > end.len() && name.ends_with(end),
        None => name == allowed.name,
    };
    name_fits
        && match allowed.ports {
            UrlPorts::Usual => matches!(port, 80 | 443),
            UrlPorts::Only(only) => port == only,
            UrlPorts::Any => true,
        }
}
