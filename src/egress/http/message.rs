//! Reads the requests that a program sends (RFC 9112).
//!
//! hyper's server would do, but it refuses URLs that real hosts take, such as `?q=stars:>5`, and
//! cannot say why. What is read here is written anew for the host, so the two cannot disagree on
//! where a request ends. The fuzz target includes this file by path, so it imports nothing from
//! the crate.

use std::io;

use bytes::Bytes;
use hyper::header::{CONTENT_LENGTH, HeaderName, HeaderValue, TRANSFER_ENCODING};
use hyper::http::request::Parts;
use hyper::{Request, Version};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

pub(super) const MOST_HEADERS: usize = 1000;
/// Of the line before a chunk, and of all trailers.
const LONGEST_LINE: usize = 8 << 10;
/// What `Uri` does not take in a path or a query. A host reads it the same when it is encoded.
const ENCODED: &AsciiSet = &CONTROLS.add(b'"').add(b'<').add(b'>').add(b'`').add(b'#');

#[derive(Debug, PartialEq)]
pub(super) enum Fault {
    /// The connection broke, or ended in the middle.
    Ended,
    TooLarge,
    /// It completes "The request is malformed: …".
    Malformed(&'static str),
}

/// How much of a body is still to come.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Framing {
    Length(u64),
    /// A chunk's size comes next.
    Chunks,
    /// These bytes come next, and then the end of their chunk.
    InChunk(u64),
}

impl From<io::Error> for Fault {
    fn from(_: io::Error) -> Self {
        Self::Ended
    }
}

/// Reads a head of at most `most` bytes.
pub(super) async fn read_head(
    from: &mut (impl AsyncBufRead + Unpin),
    most: usize,
) -> Result<(Parts, Framing), Fault> {
    let mut room = most;
    let mut first = Vec::new();
    while first.is_empty() {
        first = line(from, &mut room).await?;
    }
    let mut head = request_line(&first).ok_or(Fault::Malformed(
        "it does not start as METHOD /PATH HTTP/1.1 does, with a URL of at most 64 KiB",
    ))?;
    let mut lines: Vec<Vec<u8>> = Vec::new();
    loop {
        let line = line(from, &mut room).await?;
        match (line.first(), lines.last_mut()) {
            (None, _) => break,
            (Some(b' ' | b'\t'), Some(folded)) => folded.extend([b" ", line.trim_ascii()].concat()),
            _ => lines.push(line),
        }
    }
    if lines.len() > MOST_HEADERS {
        return Err(Fault::Malformed("it has more than 1000 headers"));
    }
    for line in lines {
        let (name, value) = header(&line).ok_or(Fault::Malformed("a header is not NAME: VALUE"))?;
        head.headers.append(name, value);
    }
    let framing = framing(&head).ok_or(Fault::Malformed(
        "it needs one Content-Length, or else Transfer-Encoding: chunked",
    ))?;
    Ok((head, framing))
}

/// The next line, without its end. It is taken from `room`.
async fn line(from: &mut (impl AsyncBufRead + Unpin), room: &mut usize) -> Result<Vec<u8>, Fault> {
    let mut line = Vec::new();
    *room -= from.take(*room as u64).read_until(b'\n', &mut line).await?;
    if line.pop() != Some(b'\n') {
        return Err(if *room == 0 {
            Fault::TooLarge
        } else {
            Fault::Ended
        });
    }
    line.pop_if(|last| *last == b'\r');
    Ok(line)
}

fn request_line(line: &[u8]) -> Option<Parts> {
    let [method, url, version] = Vec::from_iter(line.split(|&byte| byte == b' '))[..] else {
        return None;
    };
    let version = match version {
        b"HTTP/1.1" => Version::HTTP_11,
        b"HTTP/1.0" => Version::HTTP_10,
        _ => return None,
    };
    let url = percent_encode(url, ENCODED).to_string();
    let request = Request::builder().method(method).uri(url).version(version);
    Some(request.body(()).ok()?.into_parts().0)
}

fn header(line: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let (name, rest) = line.split_at(line.iter().position(|&byte| byte == b':')?);
    let value = HeaderValue::from_bytes(rest[1..].trim_ascii()).ok()?;
    Some((HeaderName::from_bytes(name).ok()?, value))
}

/// `None` if there is any doubt where the body ends.
fn framing(head: &Parts) -> Option<Framing> {
    let all = |name| Vec::from_iter(head.headers.get_all(name).iter().map(HeaderValue::as_bytes));
    match (&all(CONTENT_LENGTH)[..], &all(TRANSFER_ENCODING)[..]) {
        ([], []) => Some(Framing::Length(0)),
        ([length], []) => number(length, 10).map(Framing::Length),
        ([], [coding]) if head.version == Version::HTTP_11 => {
            (coding.eq_ignore_ascii_case(b"chunked")).then_some(Framing::Chunks)
        }
        _ => None,
    }
}

fn number(digits: &[u8], radix: u32) -> Option<u64> {
    let digits = str::from_utf8(digits).ok()?;
    let number = u64::from_str_radix(digits, radix).ok();
    // hyper gives the two largest lengths meanings of its own.
    number.filter(|&number| !digits.starts_with('+') && number <= i64::MAX as u64)
}

impl Framing {
    /// The next piece of the body, or `None` at its end. Trailers are dropped.
    pub(super) async fn next(
        &mut self,
        from: &mut (impl AsyncBufRead + Unpin),
    ) -> Result<Option<Bytes>, Fault> {
        const BAD_CHUNK: Fault = Fault::Malformed("a chunk of its body is not as its size says");
        let too_long = |fault| match fault {
            Fault::TooLarge => Fault::Malformed("a chunk's size or trailers are over 8 KiB"),
            other => other,
        };
        let mut room = LONGEST_LINE;
        loop {
            match self {
                Self::Length(0) => return Ok(None),
                Self::InChunk(0) => {
                    let rest = line(from, &mut room).await.map_err(too_long)?;
                    *self = rest.is_empty().then_some(Self::Chunks).ok_or(BAD_CHUNK)?;
                }
                Self::Length(left) | Self::InChunk(left) => {
                    let there = from.fill_buf().await?;
                    let length = (*left).min(there.len() as u64) as usize;
                    let piece = Bytes::copy_from_slice(&there[..length]);
                    from.consume(length);
                    *left -= length as u64;
                    return (length > 0).then_some(Some(piece)).ok_or(Fault::Ended);
                }
                Self::Chunks => {
                    let size = line(from, &mut room).await.map_err(too_long)?;
                    let size = size.split(|&byte| byte == b';').next().unwrap_or_default();
                    let size = number(size.trim_ascii_end(), 16).ok_or(BAD_CHUNK)?;
                    *self = Self::InChunk(size);
                    if size == 0 {
                        while !line(from, &mut room).await.map_err(too_long)?.is_empty() {}
                        *self = Self::Length(0);
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use percent_encoding::percent_decode;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use tokio::io::BufReader;

    use super::*;

    /// The head, the body and what follows, when the bytes come `step` at a time.
    fn read(text: &[u8], step: usize, most: usize) -> Result<(Parts, Vec<u8>, Vec<u8>), Fault> {
        let runtime = tokio::runtime::Builder::new_current_thread().build();
        runtime.unwrap().block_on(async {
            let mut from = BufReader::with_capacity(step, text);
            let (head, mut framing) = read_head(&mut from, most).await?;
            let (mut body, mut after) = (Vec::new(), Vec::new());
            while let Some(piece) = framing.next(&mut from).await? {
                body.extend(piece);
            }
            from.read_to_end(&mut after).await?;
            Ok((head, body, after))
        })
    }

    #[test]
    fn a_body_whose_end_is_in_doubt_is_refused() {
        for rest in [
            "Content-Length: 1\r\nContent-Length: 1\r\n\r\nx",
            "Content-Length: +1\r\n\r\nx",
            "Content-Length: 18446744073709551615\r\n\r\nx",
            "Content-Length : 1\r\n\r\nx",
            "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
            "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
            "Transfer-Encoding: chunked\r\n\r\n1\r\nxx\r\n0\r\n\r\n",
            "Transfer-Encoding: chunked\r\n\r\n\r\n",
            "A: b\rContent-Length: 1\r\n\r\nx",
        ] {
            let read = read(format!("PUT / HTTP/1.1\r\n{rest}").as_bytes(), 64, 999);
            assert!(matches!(read, Err(Fault::Malformed(_))), "{rest}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(13), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn a_request_is_read_whole_and_no_further(
            url in "/[!-$&-~é]{0,20}",
            chunks in prop::collection::vec("[0a\r\n]{1,20}", 0..4),
            is_chunked: bool,
            step in 1..40usize,
            cut: prop::sample::Index,
        ) {
            let whole = chunks.concat();
            let chunk = |chunk: &String| format!("{:x};a=b\r\n{chunk}\r\n", chunk.len());
            let (framing, body) = match is_chunked {
                true => ("Transfer-Encoding: chunked".into(), String::from_iter(chunks.iter().map(chunk)) + "0\r\nT: 1\r\n\r\n"),
                false => (format!("Content-Length: {}", whole.len()), whole.clone()),
            };
            let start = format!("PUT {url} HTTP/1.1\r\nA: one\r\n\ttwo\r\n{framing}\r\n\r\n");
            let text = format!("{start}{body}NEXT").into_bytes();
            let (head, body, after) = read(&text, step, start.len()).unwrap();
            prop_assert_eq!(Vec::from_iter(percent_decode(head.uri.to_string().as_bytes())), url.as_bytes());
            prop_assert_eq!(&head.headers["a"], "one two");
            prop_assert_eq!((body, after), (whole.into_bytes(), b"NEXT".to_vec()));
            prop_assert_eq!(read(&text, step, start.len() - 1).err(), Some(Fault::TooLarge));
            let short = &text[..cut.index(text.len() - "NEXT".len())];
            prop_assert_eq!(read(short, step, 999).err(), Some(Fault::Ended));
        }
    }
}
