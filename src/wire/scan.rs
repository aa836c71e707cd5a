//! Validates JSON in one pass, without recursion, and says where its members are.
//!
//! `serde_json` can skip a value, but then neither limits its depth nor sees repeated keys.

use std::borrow::Cow;
use std::ops::Range;

use smallvec::SmallVec;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Problem {
    /// The text ends between two tokens of the value.
    Unfinished,
    Syntax,
    TooDeep,
    RepeatedKey,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Fault {
    pub problem: Problem,
    pub at: usize,
}

/// An object or array that is being read, and the member of it that the scan is in.
pub(super) struct Level<'a> {
    /// With its quotes. Empty in an array.
    pub quoted: &'a [u8],
    /// Without quotes or escapes.
    pub key: Cow<'a, [u8]>,
    start: usize,
    closer: u8,
    first_key: usize,
}

pub(super) struct Scanned {
    /// Where the value is, without the white space around it.
    pub value: Range<usize>,
    pub has_line_breaks: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub nesting: usize,
    pub unique_keys: bool,
}

/// Reads the value at the start of `text`. `visit` gets the path and place of every member and
/// element as it ends. UTF-8 is not checked.
pub(super) fn scan<'a>(
    text: &'a [u8],
    rules: Rules,
    mut visit: impl FnMut(&[Level<'a>], Range<usize>),
) -> Result<Scanned, Fault> {
    let mut cursor = Cursor {
        text,
        at: 0,
        has_line_breaks: false,
    };
    let mut path = SmallVec::<[Level; 8]>::new();
    let mut keys = SmallVec::<[Cow<[u8]>; 16]>::new();
    cursor.token()?;
    cursor.has_line_breaks = false;
    let start = cursor.at;
    loop {
        if let Some(level) = path.last_mut() {
            if level.closer == b'}' {
                (level.quoted, level.key) = cursor.key()?;
                if rules.unique_keys {
                    keys.push(level.key.clone());
                }
            }
            cursor.token()?;
            level.start = cursor.at;
        }
        match cursor.token()? {
            opener @ (b'{' | b'[') => {
                if path.len() >= rules.nesting {
                    return Err(cursor.fault(Problem::TooDeep));
                }
                let closer = if opener == b'{' { b'}' } else { b']' };
                cursor.at += 1;
                if cursor.token()? != closer {
                    path.push(Level {
                        quoted: &[],
                        key: Cow::Borrowed(&[]),
                        start: 0,
                        closer,
                        first_key: keys.len(),
                    });
                    continue;
                }
                cursor.at += 1;
            }
            b'"' => drop(cursor.string()?),
            b't' => cursor.word(b"true")?,
            b'f' => cursor.word(b"false")?,
            b'n' => cursor.word(b"null")?,
            _ => cursor.number()?,
        }
        loop {
            let Some(level) = path.last() else {
                let has_line_breaks = cursor.has_line_breaks;
                return Ok(Scanned {
                    value: start..cursor.at,
                    has_line_breaks,
                });
            };
            visit(&path, level.start..cursor.at);
            let next = cursor.token()?;
            if next == b',' {
                cursor.at += 1;
                break;
            }
            if next != level.closer {
                return Err(cursor.fault(Problem::Syntax));
            }
            let own = &mut keys[level.first_key..];
            own.sort_unstable_by(|a, b| a.len().cmp(&b.len()).then_with(|| a.cmp(b)));
            if own.windows(2).any(|pair| pair[0] == pair[1]) {
                return Err(cursor.fault(Problem::RepeatedKey));
            }
            keys.truncate(level.first_key);
            cursor.at += 1;
            path.pop();
        }
    }
}

struct Cursor<'a> {
    text: &'a [u8],
    at: usize,
    has_line_breaks: bool,
}

impl<'a> Cursor<'a> {
    fn fault(&self, problem: Problem) -> Fault {
        Fault {
            problem,
            at: self.at,
        }
    }

    fn peek(&self) -> Option<u8> {
        self.text.get(self.at).copied()
    }

    /// Skips white space and gives the byte after it.
    fn token(&mut self) -> Result<u8, Fault> {
        loop {
            match self.peek() {
                Some(b' ' | b'\t') => {}
                Some(b'\n' | b'\r') => self.has_line_breaks = true,
                Some(byte) => return Ok(byte),
                None => return Err(self.fault(Problem::Unfinished)),
            }
            self.at += 1;
        }
    }

    fn key(&mut self) -> Result<(&'a [u8], Cow<'a, [u8]>), Fault> {
        if self.token()? != b'"' {
            return Err(self.fault(Problem::Syntax));
        }
        let start = self.at;
        let has_escapes = self.string()?;
        let quoted = &self.text[start..self.at];
        let key = if has_escapes {
            unescape(quoted)
        } else {
            Cow::Borrowed(&quoted[1..quoted.len() - 1])
        };
        if self.token()? != b':' {
            return Err(self.fault(Problem::Syntax));
        }
        self.at += 1;
        Ok((quoted, key))
    }

    fn word(&mut self, word: &[u8]) -> Result<(), Fault> {
        if !self.text[self.at..].starts_with(word) {
            return Err(self.fault(Problem::Syntax));
        }
        self.at += word.len();
        Ok(())
    }

    fn number(&mut self) -> Result<(), Fault> {
        self.take(b"-");
        if !self.take(b"0") {
            self.digits()?;
        }
        if self.take(b".") {
            self.digits()?;
        }
        if self.take(b"eE") {
            self.take(b"+-");
            self.digits()?;
        }
        Ok(())
    }

    fn take(&mut self, any_of: &[u8]) -> bool {
        let found = self.peek().is_some_and(|byte| any_of.contains(&byte));
        self.at += usize::from(found);
        found
    }

    fn digits(&mut self) -> Result<(), Fault> {
        let count = self.text[self.at..]
            .iter()
            .take_while(|b| b.is_ascii_digit())
            .count();
        self.at += count;
        if count == 0 {
            Err(self.fault(Problem::Syntax))
        } else {
            Ok(())
        }
    }

    /// Says whether it has escapes.
    fn string(&mut self) -> Result<bool, Fault> {
        let mut has_escapes = false;
        self.at += 1;
        loop {
            self.at += plain_run(&self.text[self.at..]);
            self.at += match self.text[self.at..] {
                [b'"', ..] => break,
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => {
                    6
                }
                [
                    b'\\',
                    b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't',
                    ..,
                ] => 2,
                _ => return Err(self.fault(Problem::Syntax)),
            };
            has_escapes = true;
        }
        self.at += 1;
        Ok(has_escapes)
    }
}

/// A key that cannot be decoded stays as written.
fn unescape(quoted: &[u8]) -> Cow<'_, [u8]> {
    let decoded = serde_json::from_slice::<String>(quoted);
    decoded.map_or(Cow::Borrowed(&quoted[1..quoted.len() - 1]), |key| {
        key.into_bytes().into()
    })
}

/// How many bytes come before the first quote, backslash or control character.
fn plain_run(text: &[u8]) -> usize {
    // Most strings are keys and names, which end before a vectorised search has been set up.
    let is_special = |byte: &u8| matches!(byte, b'"' | b'\\' | ..b' ');
    if let Some(length) = text.iter().take(16).position(is_special) {
        return length;
    }
    let run = &text[..memchr::memchr2(b'"', b'\\', text).unwrap_or(text.len())];
    match run.iter().copied().min() {
        Some(..b' ') => run.iter().take_while(|&&byte| byte >= b' ').count(),
        _ => run.len(),
    }
}
