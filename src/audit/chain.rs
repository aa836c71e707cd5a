//! The hash chain. Each line ends in a `hash` of itself and of the line before it.

use std::io;

use ring::digest::{Context, SHA256};
use serde_json::Value;

use super::folder::AttemptLog;
use super::reader::LogReader;
use crate::text::hex;

const KEY: &[u8] = br#","hash":""#;
/// 128 bits, in hex.
const DIGITS: usize = 32;

fn link(previous: &str, record: &[u8]) -> String {
    let mut hash = Context::new(&SHA256);
    hash.update(previous.as_bytes());
    hash.update(record);
    hex(&hash.finish().as_ref()[..DIGITS / 2])
}

/// Adds a line to `out` with its hash, which becomes the `head`.
pub(super) fn seal(head: &mut String, line: &[u8], out: &mut Vec<u8>) {
    let open = line.strip_suffix(b"}\n").unwrap_or(line);
    *head = link(head, open);
    for part in [open, KEY, head.as_bytes(), b"\"}\n"] {
        out.extend_from_slice(part);
    }
}

/// A stored line's record and its hash.
fn unseal(line: &[u8]) -> Option<(&[u8], &str)> {
    let (rest, hash) = line.strip_suffix(b"\"}\n")?.split_last_chunk::<DIGITS>()?;
    Some((rest.strip_suffix(KEY)?, str::from_utf8(hash).ok()?))
}

/// Why a log is not known to be whole.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Broken {
    #[error("has no hash chain: an older mcp-valet wrote it, or the hashes were removed")]
    NoChain,
    #[error("was altered at line {0}: a record was changed, removed or reordered")]
    Altered(u64),
    #[error("is another attempt's")]
    Foreign,
    #[error("lacks its first {0} files, which were dropped or removed; the rest is intact")]
    NoStart(u32),
    #[error(
        "has no `end` record, so the attempt was killed or its last records were removed; the rest is intact"
    )]
    NoEnd,
    #[error("cannot be read: {0}")]
    Io(#[from] io::Error),
}

/// The number of records, and the last one's hash.
pub(crate) fn verify(attempt: &AttemptLog) -> Result<(u64, String), Broken> {
    let mut reader = LogReader::new(attempt);
    let is_live = reader.is_live()?;
    let (mut head, mut count, mut first_part, mut has_ended) = (String::new(), 0, 1, false);
    while let Some(line) = reader.next_line()? {
        count += 1;
        let record: Value = serde_json::from_slice(line).map_err(|_| Broken::Altered(count))?;
        let Some((open, hash)) = unseal(line) else {
            return Err(if count == 1 {
                Broken::NoChain
            } else {
                Broken::Altered(count)
            });
        };
        if count == 1 && record["event"] == "log" {
            if record["attempt"] != *attempt.id {
                return Err(Broken::Foreign);
            }
            head = record["previous"].as_str().unwrap_or_default().into();
            first_part = record["part"].as_u64().unwrap_or(1) as u32;
        }
        if link(&head, open) != hash {
            return Err(Broken::Altered(count));
        }
        (head, has_ended) = (hash.into(), record["event"] == "end");
    }
    match first_part {
        2.. => Err(Broken::NoStart(first_part - 1)),
        _ if has_ended || is_live => Ok((count, head)),
        _ => Err(Broken::NoEnd),
    }
}
