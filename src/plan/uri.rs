//! One resource has many spellings. A rule about one of them must hold for the others.

use crate::config::{decoded_fully, may_climb};

/// The spellings that a server might take `uri` for, folded as by [`fold`]. `None` if it could
/// lead anywhere: it has dot segments, control characters or layer upon layer of encoding.
pub(super) fn readings(uri: &str) -> Option<Vec<String>> {
    let decoded = decode(uri);
    let mut segments = decoded.split(['/', '\\', ':', '?', '#', ';']);
    if may_climb(uri) || segments.any(|it| it.trim() == ".") || decoded.contains(char::is_control) {
        return None;
    }
    let mut readings = Vec::new();
    for ends in [&[][..], &['#'], &['#', '?'], &['#', '?', ';']] {
        let folded = fold(uri.split(ends).next().unwrap_or_default());
        readings.push(folded.trim_end_matches('/').to_owned());
        readings.push(folded);
    }
    Some(readings)
}

/// The patterns that between them match the [`readings`] of whatever a rule is about.
pub(super) fn patterns(rule: &str) -> Vec<String> {
    // A `[` may be part of a name, and one that was percent-encoded always is.
    let encoded = rule.replace("%5B", "[[]").replace("%5b", "[[]");
    let mut patterns = Vec::new();
    for text in [fold(rule), fold(&encoded), fold(rule).replace('[', "[[]")] {
        // `a/` and `a/*` both match `a/`, which is also spelled `a`. But `*/*` is not about every `*`.
        if !text.ends_with("*/*") {
            patterns.extend(
                text.trim_end_matches('*')
                    .strip_suffix('/')
                    .map(String::from),
            );
        }
        patterns.push(text);
    }
    patterns.sort();
    patterns.dedup();
    patterns
}

/// Removes the differences that some server ignores: encoding, case, the kind and number of
/// slashes, a user name, a default port, `localhost` in a file URI. It also takes patterns.
fn fold(uri: &str) -> String {
    let text = decode(uri).trim().to_lowercase().replace('\\', "/");
    let text = match text.split_once("://") {
        Some((scheme, rest)) => {
            let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            let host = authority.rsplit('@').next().unwrap_or_default();
            let port = host.rsplit_once(':');
            let default =
                port.filter(|(_, port)| matches!(port.trim_start_matches('0'), "" | "80" | "443"));
            let host = default.map_or(host, |(host, _)| host).trim_end_matches('.');
            let local = scheme.ends_with("file") && host == "localhost";
            format!("{scheme}:/{}{path}", if local { "" } else { host })
        }
        None => text,
    };
    let mut folded = String::with_capacity(text.len());
    for c in text.chars() {
        if c != '/' || !folded.ends_with(['/', ':']) {
            folded.push(c);
        }
    }
    folded
}

fn decode(uri: &str) -> String {
    String::from_utf8_lossy(&decoded_fully(uri)).into()
}
