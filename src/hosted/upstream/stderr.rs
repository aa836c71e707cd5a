//! A child's stderr: its lines for the log, and its end for the report of a crash.

use bytes::BytesMut;
use tokio::io::AsyncReadExt;
use tokio::process::ChildStderr;

use crate::hosted::context::Context;
use crate::scrub::Masker;

/// How much of the end is shown.
const SHOWN: usize = 2 << 10;
/// A line is logged in pieces if it is longer.
const LONGEST_LINE: usize = 8 << 10;

/// Gives the scrubbed end.
pub(super) async fn drain(mut stderr: ChildStderr, context: Context) -> String {
    let Context {
        scrubber,
        owner,
        slug,
        ..
    } = context;
    let (mut kept, mut cut) = (Vec::new(), false);
    let (mut masker, mut unlogged) = (Masker::new(scrubber.clone()), Vec::new());
    let mut is_last = false;
    while !is_last {
        let mut piece = BytesMut::with_capacity(kept.len().clamp(256, 16 << 10));
        is_last = !matches!(stderr.read_buf(&mut piece).await, Ok(1..));
        kept.extend_from_slice(&piece);
        // A secret that ends in the part shown must be there whole, to be found.
        let needed = SHOWN + scrubber.longest();
        if kept.len() > 2 * needed {
            kept.drain(..kept.len() - needed);
            cut = true;
        }
        unlogged.extend_from_slice(&masker.push(piece.freeze(), is_last));
        let whole = match memchr::memrchr(b'\n', &unlogged) {
            _ if is_last => unlogged.len(),
            Some(end) => end + 1,
            None if unlogged.len() > LONGEST_LINE => unlogged.len(),
            None => 0,
        };
        if whole > 0 {
            owner.stderr(
                &slug,
                String::from_utf8_lossy(unlogged.drain(..whole).as_slice()).into(),
            );
        }
        tokio::task::yield_now().await;
    }
    let text = if cut {
        scrubber.tail(&kept)
    } else {
        scrubber.text(&kept)
    };
    text[text.ceil_char_boundary(text.len().saturating_sub(SHOWN))..].into()
}
