//! The mounts that this process sees. Off Linux the table is empty.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::{fs, io};

pub(crate) struct Mount {
    /// `major:minor`, which mounts of one file system share.
    pub device: Vec<u8>,
    /// The folder of that file system that it shows.
    pub root: PathBuf,
    pub point: PathBuf,
    pub is_read_only: bool,
}

/// In the order in which they were mounted.
pub(crate) fn read() -> io::Result<Vec<Mount>> {
    let table = fs::read("/proc/self/mountinfo")?;
    let lines = table.split(|byte| *byte == b'\n');
    Ok(lines.filter_map(parse).collect())
}

fn parse(line: &[u8]) -> Option<Mount> {
    let mut fields = line.split(|byte| *byte == b' ').skip(2);
    Some(Mount {
        device: fields.next()?.to_vec(),
        root: unescape(fields.next()?),
        point: unescape(fields.next()?),
        is_read_only: fields.next()?.starts_with(b"ro"),
    })
}

/// The kernel writes a space, a tab, a line feed and a backslash as `\` and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at(part.len().min(3));
        bytes.extend(u8::from_str_radix(&String::from_utf8_lossy(digits), 8));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}
