//! Small conversions of text and bytes.

use std::borrow::Cow;

use bytes::Bytes;
use zeroize::Zeroizing;

/// Why a file's bytes are not text.
#[derive(Debug, Clone, Copy, thiserror::Error)]
pub(crate) enum DecodeError {
    #[error("line {0} is not {1}; save the file as UTF-8")]
    Malformed(usize, &'static str),
    #[error("line {0} has a NUL, as UTF-16 without a byte order mark does; save the file as UTF-8")]
    Nul(usize),
}

/// The text of a user's file: UTF-8, or what its byte order mark says.
pub(crate) fn decode(bytes: &[u8]) -> Result<Zeroizing<String>, DecodeError> {
    decode_as(bytes, true)
}

/// Like [`decode`], for another program's file, in which that program may overlook a bad byte.
pub(crate) fn decode_lossy(bytes: &[u8]) -> Result<Zeroizing<String>, DecodeError> {
    decode_as(bytes, false)
}

fn decode_as(bytes: &[u8], strict: bool) -> Result<Zeroizing<String>, DecodeError> {
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = Zeroizing::new(text.into_owned());
    let line_of = |c: char| text.find(c).map(|at| line_at(text.as_bytes(), at));
    match (line_of('\0'), line_of(char::REPLACEMENT_CHARACTER)) {
        (Some(line), _) => Err(DecodeError::Nul(line)),
        (_, Some(line)) if malformed && strict => {
            Err(DecodeError::Malformed(line, encoding.name()))
        }
        _ => Ok(text),
    }
}

/// `text` in the encoding of `old`, with its byte order mark.
pub(crate) fn encode_like(old: &[u8], text: &str) -> Vec<u8> {
    let marked = format!("\u{feff}{text}");
    match old {
        [0xff, 0xfe, ..] => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        [0xfe, 0xff, ..] => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        [0xef, 0xbb, 0xbf, ..] => marked.into_bytes(),
        _ => text.into(),
    }
}

/// Shows control, direction and invisible characters as escapes, so that others' text cannot
/// redraw a terminal or pass for something else on it.
pub(crate) fn harmless(text: &str) -> Cow<'_, str> {
    if !text.contains(is_invisible) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len() + 16);
    let mut joinable = false;
    for c in text.chars() {
        if is_unsafe(c) || is_joiner(c) && !joinable {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
        joinable = !c.is_ascii() && !is_invisible(c);
    }
    Cow::Owned(shown)
}

/// Like [`harmless`], with JSON's own escapes, so that valid JSON keeps its meaning.
pub(crate) fn harmless_json(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            // Unescaped, these three can only be space between values.
            '\r' => {}
            '\n' | '\t' => shown.push(c),
            _ if is_invisible(c) => {
                for unit in c.encode_utf16(&mut [0; 2]) {
                    shown += &format!("\\u{unit:04x}");
                }
            }
            _ => shown.push(c),
        }
    }
    shown
}

/// Besides CR and LF, what a reader may take for a line end, as Node's `readline` and Python's
/// `splitlines` do. In JSON these can stand only in strings.
const LINE_ENDS: [(&str, &str); 3] = [
    ("\u{85}", r"\u0085"),
    ("\u{2028}", r"\u2028"),
    ("\u{2029}", r"\u2029"),
];

/// The same JSON on what every reader takes for one line. A raw CR or LF can only be space between values.
pub(crate) fn one_line(json: &str) -> String {
    // Every call's records and event come this way, and nearly all are plain.
    if json.is_ascii() && memchr::memchr2(b'\n', b'\r', json.as_bytes()).is_none() {
        return json.into();
    }
    let line = json.replace(['\n', '\r'], " ");
    LINE_ENDS
        .iter()
        .fold(line, |line, (raw, escape)| line.replace(raw, escape))
}

/// [`one_line`] for a message, or a piece of one, that has no CR or LF of its own.
pub(crate) fn escape_line_ends(json: Bytes) -> Bytes {
    let has = |(raw, _): &(&str, &str)| memchr::memmem::find(&json, raw.as_bytes()).is_some();
    match !json.is_ascii() && LINE_ENDS.iter().any(has) {
        true => one_line(&String::from_utf8_lossy(&json)).into(),
        false => json,
    }
}

/// A value on one line that is harmless on a terminal, with its line end.
pub(crate) fn json_line(value: &impl serde::Serialize) -> serde_json::Result<String> {
    let json = serde_json::to_string(value)?;
    let is_plain = json
        .bytes()
        .fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~'));
    Ok(if is_plain {
        json
    } else {
        harmless_json(&one_line(&json))
    } + "\n")
}

/// Whether it can act on a display, or be there, without showing.
pub(crate) fn is_invisible(c: char) -> bool {
    is_unsafe(c) || is_joiner(c)
}

/// Emoji and some scripts need one of these after a letter. A run of them can spell a message.
fn is_joiner(c: char) -> bool {
    matches!(c, '\u{200c}' | '\u{200d}' | '\u{fe0f}')
}

fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(
            c,
            '\u{ad}'
                | '\u{34f}'
                | '\u{61c}'
                | '\u{115f}'..='\u{1160}'
                | '\u{17b4}'..='\u{17b5}'
                | '\u{180b}'..='\u{180f}'
                | '\u{200b}'
                | '\u{200e}'..='\u{200f}'
                | '\u{2028}'..='\u{202e}'
                | '\u{2060}'..='\u{206f}'
                | '\u{3164}'
                | '\u{fe00}'..='\u{fe0e}'
                | '\u{feff}'
                | '\u{ffa0}'
                | '\u{fff0}'..='\u{fffb}'
                | '\u{1bca0}'..='\u{1bca3}'
                | '\u{1d173}'..='\u{1d17a}'
                | '\u{e0000}'..='\u{e0fff}'
        )
}

/// The number of the line that has this byte, counted from 1.
pub(crate) fn line_at(text: &[u8], offset: usize) -> usize {
    text.iter()
        .take(offset)
        .filter(|&&byte| byte == b'\n')
        .count()
        + 1
}

/// Lower-case hexadecimal.
pub(crate) fn hex(bytes: &[u8]) -> String {
    let digit = |value: u8| char::from(b"0123456789abcdef"[usize::from(value)]);
    let mut text = String::with_capacity(2 * bytes.len());
    for byte in bytes {
        text.push(digit(byte >> 4));
        text.push(digit(byte & 15));
    }
    text
}

/// The SHA-256 digest, in hexadecimal.
pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex(ring::digest::digest(&ring::digest::SHA256, bytes).as_ref())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_could_mislead_a_terminal_is_escaped() {
        assert_eq!(harmless("naïve \"日本\" \\"), "naïve \"日本\" \\");
        assert_eq!(
            harmless("a\x1b[2J\r\n\u{9b}\u{202e}b"),
            r"a\u{1b}[2J\r\n\u{9b}\u{202e}b"
        );
    }

    #[test]
    fn invisible_characters_cannot_carry_a_message() {
        assert_eq!(
            harmless("a\u{e0141}\u{fe01}\u{ad}"),
            r"a\u{e0141}\u{fe01}\u{ad}"
        );
        assert_eq!(
            harmless("a\u{200d}é\u{200c}\u{200d}"),
            "a\\u{200d}é\u{200c}\\u{200d}"
        );
        assert_eq!(harmless("❤\u{fe0f} 👩\u{200d}💻"), "❤\u{fe0f} 👩\u{200d}💻");
    }

    #[test]
    fn json_keeps_no_line_end_of_any_kind() {
        for (json, line) in [
            (r#"["a\n"]"#, r#"["a\n"]"#),
            ("[1,\n2]", "[1, 2]"),
            ("[1,\r2]", "[1, 2]"),
            ("\"é\u{85}\u{2028}\u{2029}\"", r#""é\u0085\u2028\u2029""#),
        ] {
            assert_eq!(one_line(json), line);
        }
    }

    #[test]
    fn the_digest_is_the_standard_one() {
        assert_eq!(
            sha256(b"abc"),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
        );
    }
}
