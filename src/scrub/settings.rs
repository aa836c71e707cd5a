//! Reads connection strings that are not URLs.

const LONGEST_KEY: usize = 64;
const LONGEST_VALUE: usize = 4096;

/// The `key=value` pairs of libpq, ODBC, ADO.NET, Azure and `.env` texts. A value keeps its escapes.
pub(super) fn pairs(text: &str) -> Vec<(&str, &str)> {
    let mut found = Vec::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('=') {
        let key = before.trim_end_matches(' ');
        let key = &key[key.trim_end_matches(in_key).len()..];
        let value = after.trim_start_matches(' ');
        if let Some((quoted, next)) = quoted(value) {
            found.push((key, quoted));
            rest = next;
            continue;
        }
        // In `a=1;b=2 3` a blank belongs to the value, and in `a=1 b=2;3` a semicolon does.
        let word = until_next_pair(value, &[' ', '\t', '&']);
        let field = until_next_pair(value, &[';']);
        let value = match before.as_bytes() {
            [b';', ..] => field,
            [b' ' | b'\t' | b'&', ..] => word,
            _ => std::cmp::min_by_key(word, field, |value| value.len()),
        };
        found.push((key, value.trim_end_matches([';', ' ', '\t'])));
        rest = &after[after.len() - after.trim_start_matches(' ').len() + value.len()..];
    }
    found
}

fn in_key(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-.".contains(c)
}

/// Up to the end of the line, or a separator that `key=` follows.
fn until_next_pair<'a>(text: &'a str, separators: &[char]) -> &'a str {
    let opens_pair = |next: &str| {
        let key = &next[..next.floor_char_boundary(LONGEST_KEY)];
        key.split_once('=').is_some_and(|(key, _)| {
            let key = if separators == [';'] {
                key.replace(' ', "")
            } else {
                key.trim().into()
            };
            !key.is_empty() && key.chars().all(in_key)
        })
    };
    let text = &text[..text.floor_char_boundary(LONGEST_VALUE)];
    let end = text.char_indices().find(|&(at, c)| {
        "\r\n".contains(c) || separators.contains(&c) && opens_pair(&text[at + 1..])
    });
    &text[..end.map_or(text.len(), |(at, _)| at)]
}

/// The inside of quotes or braces, and what follows them.
fn quoted(text: &str) -> Option<(&str, &str)> {
    let close = match text.chars().next()? {
        quote @ ('\'' | '"') => quote,
        '{' => '}',
        _ => return None,
    };
    let mut escaped = false;
    let end = text[1..].find(|c| {
        let is_end = c == close && !escaped;
        escaped = c == '\\' && !escaped;
        is_end
    })?;
    Some((&text[1..=end], &text[end + 2..]))
}

/// The three parts of `user:password@tcp(host)/db`, `user:password@/db` and the like.
pub(super) fn login(text: &str) -> Option<(&str, &str, &str)> {
    let mut signs = text.rmatch_indices('@').map(|(at, _)| at);
    let is_one_word = || !text.contains(char::is_whitespace) && !text.contains("://");
    let named = signs.clone().find(|at| names_a_network(&text[at + 1..]));
    let at = named.or_else(|| signs.next().filter(|_| is_one_word()))?;
    let (user, password) = text[..at].split_once(':')?;
    (!user.contains(['=', ' ', '\n'])).then_some((user, password, &text[at + 1..]))
}

pub(super) fn names_a_network(address: &str) -> bool {
    ["tcp(", "tcp4(", "tcp6(", "unix("]
        .iter()
        .any(|network| address.starts_with(network))
}
