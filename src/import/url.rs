//! A remote server's URL, in which a segment of the path or a value of the query may be a key.

use super::converter::Converter;
use super::value::Place;
use crate::catalog::sensitive::{holds_secret, is_placeholder, is_secret_name, is_secret_value};

impl Converter<'_> {
    pub(crate) fn url(&mut self, text: &str) -> String {
        let parts = parts(text);
        let has_scheme = parts.get(1) == Some(&"/");
        let (origin, rest) = parts.split_at(parts.len().min(if has_scheme { 3 } else { 1 }));
        let mut url = self.without_secrets(&origin.concat(), "its URL");
        for part in rest {
            let name_end = part.find('=').filter(|_| part.starts_with(['?', '&']));
            let name = name_end.map_or("", |end| &part[1..end]);
            let (before, value) = part.split_at(name_end.unwrap_or(0) + 1);
            let is_secret = |value: &str| match is_secret_name(name) {
                true => is_secret_value(name, value),
                false => holds_secret(value) || is_placeholder(value),
            };
            // A secret is encoded when it is sent, which would encode this one twice.
            if value.contains('%') && is_secret(value) || holds_secret(name) {
                self.refuse("its URL has a percent-encoded key; write the key as it was issued");
                self.without_secrets(part, "its URL");
                continue;
            }
            let label = if name.is_empty() { "its URL" } else { name };
            let variable = format!("{}_{}", self.slug, name_end.map_or("key", |_| name));
            let place = Place {
                label,
                variable: &variable,
                is_secret: &is_secret,
            };
            url += before;
            url += &self.value(value, place);
        }
        url
    }
}

/// Cuts before each `/` of the path and each `?` and `&`, but not inside a `${…}`.
fn parts(url: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut in_braces = false;
    let mut in_query = false;
    for (at, c) in url.char_indices() {
        in_braces = c == '{' || in_braces && c != '}';
        if !in_braces
            && if in_query {
                c == '&'
            } else {
                c == '/' || c == '?'
            }
        {
            parts.push(&url[start..at]);
            start = at;
            in_query |= c == '?';
        }
    }
    parts.push(&url[start..]);
    parts
}
