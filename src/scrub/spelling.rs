//! Reads one character through any stack of JSON, percent, `\xNN` and HTML escapes.
//!
//! Each level of JSON only adds backslashes before a character, so backslashes are skipped and
//! depth costs nothing. That leaves `\n` reading as `n`, which [`fold`] makes up for. Whether
//! `%41` is one character or three cannot be known, so every reading is offered.

/// How many times over the digits of an escape may themselves be escaped.
const DIGIT_DEPTH: u8 = 4;
const LONGEST_ENTITY: usize = "#x0010FFFF;".len();

/// The value of each hexadecimal digit, and more than 15 for other bytes.
pub(super) static HEX: [u8; 256] = {
    let (mut values, mut value) = ([u8::MAX; 256], 0);
    while value < 16 {
        let digit = b"0123456789abcdef"[value as usize];
        values[digit as usize] = value;
        values[digit.to_ascii_uppercase() as usize] = value;
        value += 1;
    }
    values
};

/// Whether the byte can only be itself: it opens no escape and no gap between lines.
pub(super) fn is_plain(byte: u8) -> bool {
    byte > b' ' && byte != b'\\' && byte != b'%' && byte != b'&'
}

/// Maps the bytes that may stand for each other to one of them.
pub(super) fn fold(byte: u8) -> u8 {
    match byte {
        b'\n' => b'n',
        b'\r' => b'r',
        b'\t' => b't',
        0x08 => b'b',
        0x0c => b'f',
        b'+' => b' ',
        other => other,
    }
}

/// One way to read the text at some place.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    /// Past any backslashes that this reading has no need of.
    pub start: usize,
    pub end: usize,
    value: u32,
    /// `value` came from `\u`, so it is a code point and not a byte.
    unicode: bool,
    /// `value` came from `\x`, which is a byte in some languages and a code point in others.
    either: bool,
    after_backslash: bool,
}

impl Reading {
    /// Its bytes in UTF-8; none for half a surrogate pair.
    pub(super) fn bytes<'a>(&self, buffer: &'a mut [u8; 4]) -> &'a [u8] {
        if !self.unicode {
            buffer[0] = self.value as u8;
            return &buffer[..1];
        }
        char::from_u32(self.value).map_or(&[], |c| c.encode_utf8(buffer).as_bytes())
    }

    pub(super) fn is_line_end(&self) -> bool {
        self.is(b'\n') || self.is(b'\r') || self.after_backslash && (self.is(b'n') || self.is(b'r'))
    }

    pub(super) fn is_blank(&self) -> bool {
        self.is(b' ') || self.is(b'\t') || self.after_backslash && self.is(b't')
    }

    /// In `\\u006e` the backslashes may all belong to the escape, which leaves a plain `n`.
    pub(super) fn may_be_letter(&self) -> bool {
        self.end - self.start > 1 && self.value > u32::from(b' ')
    }

    fn is(&self, byte: u8) -> bool {
        self.value == u32::from(byte)
    }
}

/// Offers each reading of the character at `at`, the most literal first. Returns the next place
/// from which reading could give something new.
pub(super) fn read(text: &[u8], at: usize, offer: impl FnMut(Reading)) -> usize {
    read_to_depth(text, at, DIGIT_DEPTH, offer)
}

fn read_to_depth(text: &[u8], at: usize, depth: u8, mut offer: impl FnMut(Reading)) -> usize {
    let (mut start, mut next) = (at, at + 1);
    while let Some(&byte) = text.get(start) {
        let mut reading = Reading {
            start,
            end: start + 1,
            value: byte.into(),
            unicode: false,
            either: false,
            after_backslash: start > at,
        };
        while !reading.is(b'\\') {
            offer(reading);
            match unescape(text, at, reading, depth) {
                Some(deeper) => reading = deeper,
                None => return next,
            }
        }
        (start, next) = (reading.end, start + 1);
    }
    next
}

/// What `opener` and the digits after it stand for, if they are an escape.
fn unescape(text: &[u8], at: usize, opener: Reading, depth: u8) -> Option<Reading> {
    let depth = depth.checked_sub(1)?;
    if opener.is(b'%') {
        let (value, end) = digits(text, opener.end, 2, depth)?;
        return Some(Reading {
            end,
            value,
            unicode: false,
            ..opener
        });
    }
    if opener.either {
        return Some(Reading {
            unicode: true,
            either: false,
            ..opener
        });
    }
    if opener.is(b'x') && opener.after_backslash {
        let (value, end) = digits(text, opener.end, 2, depth)?;
        return Some(Reading {
            start: at,
            end,
            value,
            unicode: false,
            either: value > 0x7f,
            ..opener
        });
    }
    if opener.is(b'&') {
        let (value, length) = entity(&text[opener.end..])?;
        return Some(Reading {
            end: opener.end + length,
            value,
            unicode: true,
            ..opener
        });
    }
    if !(opener.is(b'u') && opener.after_backslash) {
        return None;
    }
    let (mut value, mut end) = digits(text, opener.end, 4, depth)?;
    if (0xd800..0xdc00).contains(&value)
        && let Some(low) = deepest(text, end, depth)
        && (0xdc00..0xe000).contains(&low.value)
    {
        value = 0x10000 + ((value - 0xd800) << 10) + (low.value - 0xdc00);
        end = low.end;
    }
    Some(Reading {
        start: at,
        end,
        value,
        unicode: true,
        ..opener
    })
}

/// The code point and the length of the HTML entity whose `&` is just before `text`.
pub(super) fn entity(text: &[u8]) -> Option<(u32, usize)> {
    let end = text
        .iter()
        .take(LONGEST_ENTITY)
        .position(|&byte| byte == b';')?;
    let number = |digits, radix| u32::from_str_radix(str::from_utf8(digits).ok()?, radix).ok();
    let value = match &text[..end] {
        [b'#', b'x' | b'X', digits @ ..] => number(digits, 16)?,
        [b'#', digits @ ..] => number(digits, 10)?,
        b"amp" => '&'.into(),
        b"lt" => '<'.into(),
        b"gt" => '>'.into(),
        b"quot" => '"'.into(),
        b"apos" => '\''.into(),
        _ => return None,
    };
    Some((value, end + 1))
}

fn digits(text: &[u8], mut at: usize, count: usize, depth: u8) -> Option<(u32, usize)> {
    let mut number = 0;
    for _ in 0..count {
        let (value, end) = match *text.get(at)? {
            b'\\' | b'%' => deepest(text, at, depth).map(|digit| (digit.value, digit.end))?,
            byte => (byte.into(), at + 1),
        };
        number = number * 16 + u32::from(*HEX.get(value as usize).filter(|&&digit| digit < 16)?);
        at = end;
    }
    Some((number, at))
}

fn deepest(text: &[u8], at: usize, depth: u8) -> Option<Reading> {
    let mut last = None;
    read_to_depth(text, at, depth, |reading| last = Some(reading));
    last
}
