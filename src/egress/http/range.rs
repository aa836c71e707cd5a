//! `Range` on a request with a secret. Asked for in small pieces, an echo would slip past the
//! scrubber. So the host is asked for a margin on both sides, which is scrubbed and then cut off.

use std::ops::Range;

use hyper::StatusCode;
use hyper::header::{CONTENT_LENGTH, CONTENT_RANGE, HeaderMap, HeaderValue, RANGE};
use hyper::http::response::Parts;

/// What the program has asked for.
#[derive(Debug, Clone, Copy)]
pub(super) enum Wanted {
    /// The first byte, and the last.
    From(u64, Option<u64>),
    Last(u64),
    /// Not bytes, but such things as the rows of a table.
    Items,
}

/// Several ranges of bytes are dropped, since a host may always answer with the whole.
pub(super) fn widen(headers: &mut HeaderMap, margin: u64) -> Option<Wanted> {
    let asked = headers.remove(RANGE)?;
    let text = asked.to_str().ok()?.to_ascii_lowercase();
    if !text.contains("bytes") {
        headers.insert(RANGE, asked);
        return Some(Wanted::Items);
    }
    let wanted = match text.strip_prefix("bytes=")?.trim().split_once('-')? {
        ("", count) => Wanted::Last(count.parse().ok()?),
        (first, "") => Wanted::From(first.parse().ok()?, None),
        (first, last) => Wanted::From(first.parse().ok()?, Some(last.parse().ok()?)),
    };
    let wider = match wanted {
        Wanted::From(first, Some(last)) if last < first => return None,
        Wanted::From(first, last) => {
            let last = last.map(|last| last.saturating_add(margin).to_string());
            format!(
                "{}-{}",
                first.saturating_sub(margin),
                last.unwrap_or_default()
            )
        }
        Wanted::Last(count) => format!("-{}", count.saturating_add(margin)),
        Wanted::Items => return None,
    };
    headers.insert(RANGE, format!("bytes={wider}").try_into().ok()?);
    Some(wanted)
}

impl Wanted {
    /// Makes the head of a 206 that of the program's own range, and gives the bytes of the body to
    /// keep. `None` if the reply is not what was asked for.
    pub(super) fn narrow(self, head: &mut Parts) -> Option<Range<u64>> {
        let given = head.headers.get(CONTENT_RANGE).map(HeaderValue::to_str);
        let given = given.and_then(Result::ok).unwrap_or_default();
        let given = given.to_ascii_lowercase();
        let (first, last) = match self {
            Self::Items => {
                return (!given.is_empty() && !given.contains("bytes")).then_some(0..u64::MAX);
            }
            Self::From(first, last) => (Some(first), last),
            Self::Last(_) => (None, None),
        };
        let (span, total) = given.strip_prefix("bytes ")?.split_once('/')?;
        let (start, end) = span.split_once('-')?;
        let start: u64 = start.parse().ok()?;
        let end = end.parse::<u64>().ok()?.checked_add(1)?;
        let first = match self {
            Self::Last(count) => end.saturating_sub(count).max(start),
            _ => first?,
        };
        let end = last.map_or(end, |last| end.min(last.saturating_add(1)));
        let length = end.saturating_sub(first);
        let skipped = first.checked_sub(start)?;
        let mut span = format!("{first}-{}", end - 1);
        if length == 0 {
            head.status = StatusCode::RANGE_NOT_SATISFIABLE;
            span = "*".into();
        }
        let range = format!("bytes {span}/{total}").try_into().ok()?;
        head.headers.insert(CONTENT_RANGE, range);
        head.headers.insert(CONTENT_LENGTH, length.into());
        Some(skipped..skipped + length)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const TOTAL: u64 = 100;

    /// The bytes that a host gives for a `Range`.
    fn served(range: &str) -> Range<u64> {
        let (first, last) = range["bytes=".len()..].split_once('-').unwrap();
        match (first.parse(), last.parse::<u64>()) {
            (Ok(first), last) => first..last.map_or(TOTAL, |last| TOTAL.min(last + 1)),
            (Err(_), count) => TOTAL.saturating_sub(count.unwrap())..TOTAL,
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(13), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn the_program_gets_its_range_and_the_scrubber_a_margin(first in 0..109u64, count in 0..120u64, form in 0..3usize) {
            let asked = &[format!("bytes={first}-{}", first + count), format!("bytes={first}-"), format!("bytes=-{count}")][form];
            let mut headers = HeaderMap::from_iter([(RANGE, asked.parse().unwrap())]);
            let wanted = widen(&mut headers, 10).unwrap();
            let (direct, wide) = (served(asked), served(headers[RANGE].to_str().unwrap()));
            let given = format!("bytes {}-{}/{TOTAL}", wide.start, wide.end - 1);
            let reply = hyper::Response::builder().status(206).header(CONTENT_RANGE, given);
            let (mut head, ()) = reply.body(()).unwrap().into_parts();
            let kept = wanted.narrow(&mut head).unwrap();
            prop_assert_eq!((head.status == 416, kept.is_empty()), (direct.is_empty(), direct.is_empty()));
            if !direct.is_empty() {
                prop_assert_eq!(wide.start + kept.start..wide.start + kept.end, direct.clone());
                prop_assert_eq!(wide, direct.start.saturating_sub(10)..TOTAL.min(direct.end + 10));
            }
        }
    }
}
