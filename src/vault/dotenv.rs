//! `.env` files. Libraries for them fill in `$word` from the process's environment, which would
//! silently change a password with a `$` in it, and they quote the line in their errors.

use std::collections::BTreeMap;

use zeroize::Zeroizing;

use crate::secret::Secret;

const MOST_BYTES: usize = 1 << 20;

/// The words follow the key and the file.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub(crate) enum DotenvError {
    #[error("is not set; add a line KEY=VALUE")]
    Absent,
    #[error("opens a quote that is never closed")]
    Unclosed,
    #[error("has more after its closing quote; quote the whole value")]
    Trailing,
    #[error("has a ${{…}} that no line above it sets; if that is text, use single quotes")]
    Undefined,
    #[error("is larger than 1 MiB")]
    TooLarge,
}

pub(crate) type Entries<'a> = BTreeMap<&'a str, Result<Secret, DotenvError>>;

/// A line, or the lines of one quoted value.
pub(crate) struct Statement<'a> {
    /// With its line ending.
    pub text: &'a str,
    pub entry: Option<(&'a str, &'a Result<Secret, DotenvError>)>,
}

/// Each key with its last value. A line that sets nothing is skipped, and a bad value spoils only
/// its own key.
pub(crate) fn parse(text: &str) -> Entries<'_> {
    each_statement(text, |_| ())
}

pub(crate) fn each_statement(text: &str, mut visit: impl FnMut(Statement)) -> Entries<'_> {
    let (mut entries, mut rest, mut room) = (Entries::new(), text, 8 * MOST_BYTES);
    while !rest.is_empty() {
        let (line, mut after) = first_line(rest);
        let mut set = None;
        if let Some((name, _)) = line.split_once('=')
            && let [key] | ["export", key] = name.split_whitespace().collect::<Vec<_>>()[..]
            && !key.starts_with('#')
        {
            let value = value(&rest[name.len() + 1..], &mut after, &entries);
            // References multiply, so the whole is bounded too.
            let size = value.as_ref().map_or(0, |value| value.expose().len());
            let fits = size <= room;
            room = room.saturating_sub(size);
            entries.insert(
                key,
                if fits {
                    value
                } else {
                    Err(DotenvError::TooLarge)
                },
            );
            set = Some(key);
        }
        visit(Statement {
            text: &rest[..rest.len() - after.len()],
            entry: set.and_then(|key| Some((key, entries.get(key)?))),
        });
        rest = after;
    }
    entries
}

fn first_line(text: &str) -> (&str, &str) {
    text.split_once(['\n', '\r']).unwrap_or((text, ""))
}

/// The value that `text` starts with. Moves `after` on if it spans lines.
fn value<'a>(text: &'a str, after: &mut &'a str, above: &Entries) -> Result<Secret, DotenvError> {
    let start = text.trim_start_matches([' ', '\t']);
    let Some(quote) = start.chars().next().filter(|c| "\"'`".contains(*c)) else {
        let line = first_line(text).0;
        let comment = [" #", "\t#"].into_iter().filter_map(|mark| line.find(mark));
        return expand(
            line[..comment.min().unwrap_or(line.len())].trim(),
            false,
            above,
        );
    };
    let mut escaped = false;
    let closes = |c: char| {
        let closes = c == quote && !escaped;
        escaped = quote == '"' && c == '\\' && !escaped;
        closes
    };
    let (body, tail) = start[1..].split_once(closes).ok_or(DotenvError::Unclosed)?;
    let (tail, next) = first_line(tail);
    if !matches!(tail.trim_start().chars().next(), None | Some('#')) {
        return Err(DotenvError::Trailing);
    }
    *after = next;
    let body = Secret::new(body.replace("\r\n", "\n"));
    match quote {
        '"' => expand(body.expose(), true, above),
        _ => Ok(body),
    }
}

/// Fills in `${KEY}` from the lines above, and in double quotes the backslash escapes.
fn expand(mut text: &str, escapes: bool, above: &Entries) -> Result<Secret, DotenvError> {
    let mut value = Zeroizing::new(String::with_capacity(text.len()));
    while let Some(c) = text.chars().next() {
        text = &text[c.len_utf8()..];
        match (c, text.chars().next()) {
            ('$', Some('{')) => {
                let (key, after) = text[1..].split_once('}').ok_or(DotenvError::Undefined)?;
                let found = above.get(key).ok_or(DotenvError::Undefined)?;
                value.push_str(found.as_ref().map_err(Clone::clone)?.expose());
                text = after;
            }
            ('\\', Some(next @ ('n' | 'r' | 't' | '"' | '\\' | '$'))) if escapes => {
                value.push(match next {
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    other => other,
                });
                text = &text[1..];
            }
            _ => value.push(c),
        }
        if value.len() > MOST_BYTES {
            return Err(DotenvError::TooLarge);
        }
    }
    Ok(Secret::new(std::mem::take(&mut value)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_write_them() {
        let doubling = format!("K=x\n{}", "K=${K}${K}\n".repeat(40));
        for (text, expected) in [
            ("K=v", Ok("v")),
            ("export K = two words # note\r\n", Ok("two words")),
            ("K=a#b=c", Ok("a#b=c")),
            ("K= # nothing", Ok("")),
            ("K=pa$HOME\\n", Ok("pa$HOME\\n")),
            ("K='${A} # \\'", Ok("${A} # \\")),
            ("K=\"a\\\"\\n\\$\\d\" # note", Ok("a\"\n$\\d")),
            ("K=\"one\r\nK=two\"\r\n", Ok("one\nK=two")),
            ("A=it's\nnonsense\nB='open\nK=é", Ok("é")),
            ("K=old\nK=new\n#K=off\n# K=off", Ok("new")),
            ("A=1\rK=x${A}y\r", Ok("x1y")),
            ("K=${HOME}", Err(DotenvError::Undefined)),
            ("K=\"open", Err(DotenvError::Unclosed)),
            ("K='a'b", Err(DotenvError::Trailing)),
            (&doubling, Err(DotenvError::TooLarge)),
        ] {
            let found = &parse(text)["K"];
            let found = found.as_ref().map(Secret::expose).map_err(Clone::clone);
            assert_eq!(found, expected, "{text:?}");
        }
    }
}
