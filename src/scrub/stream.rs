//! Scrubs bytes that come in pieces, and keeps their number, so that lengths and framing stay true.

use bytes::{Bytes, BytesMut};

use super::scrubber::Scrubber;

/// One stream. It holds back only an end that could be the start of a secret.
pub(crate) struct Masker {
    scrubber: Scrubber,
    held: Bytes,
    /// How many of the held bytes belong to a secret whose start has gone out, masked.
    owed: usize,
}

impl Masker {
    pub(crate) fn new(scrubber: Scrubber) -> Self {
        Self {
            scrubber,
            held: Bytes::new(),
            owed: 0,
        }
    }

    /// What can go out now, which after the `last` piece is all the rest. A secret becomes its
    /// marker, filled up with `*`, or only `*` where the marker does not fit.
    pub(crate) fn push(&mut self, piece: Bytes, last: bool) -> Bytes {
        let mut text = match self.held.is_empty() {
            true => piece,
            false => [&self.held[..], &piece].concat().into(),
        };
        let index = self.scrubber.index();
        let cut = if last {
            text.len()
        } else {
            index.unfinished(&text)
        };
        let owed = (self.owed > 0).then_some((0, self.owed, ""));
        let spans = index
            .find(&text)
            .map(|span| (span.start, span.end, span.marker));
        let mut masked: Option<BytesMut> = None;
        self.owed = 0;
        for (start, end, marker) in owed.into_iter().chain(spans) {
            if start > cut || start == cut && !marker.is_empty() {
                break;
            }
            self.owed = self.owed.max(end.saturating_sub(cut));
            let place = &mut masked.get_or_insert_with(|| text[..cut].into())[start..end.min(cut)];
            place.fill(b'*');
            if let Some(front) = place.get_mut(..marker.len()) {
                front.copy_from_slice(marker.as_bytes());
            }
        }
        self.held = Bytes::copy_from_slice(&text[cut..]);
        text.truncate(cut);
        masked.map_or(text, BytesMut::freeze)
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::prelude::BASE64_STANDARD;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::secret::Secret;

    const KEY: &str = "key/S3cr3t+V4lu3-0123456789";

    fn masker() -> Masker {
        let scrubber = Scrubber::default();
        scrubber.add("k", &Secret::new(KEY.into())).unwrap();
        Masker::new(scrubber)
    }

    #[test]
    fn only_what_could_begin_a_secret_is_held_back() {
        for (piece, out) in [
            ("one!", "one!"),
            ("a: key/S3", "a: "),
            ("x!%6", "x!"),
            ("k\n\n", "k\n\n"),
        ] {
            assert_eq!(masker().push(piece.into(), false), out);
        }
    }

    #[test]
    fn a_line_end_is_not_taken_for_the_start_of_a_token() {
        let (scrubber, token) = (Scrubber::default(), Secret::new("ntn_S3cr3tV4lu3".into()));
        scrubber.add("k", &token).unwrap();
        assert_eq!(Masker::new(scrubber).push("{}\n".into(), false), "{}\n");
    }

    #[test]
    fn a_cut_inside_an_escape_of_an_escape_lets_nothing_out() {
        // Too short to be found in pieces.
        let key = "S3cr3tV4lu3+k3y";
        let scrubber = Scrubber::default();
        scrubber.add("k", &Secret::new(key.into())).unwrap();
        let each = |spell: fn(u8) -> String| String::from_iter(key.bytes().map(spell));
        for spelled in [
            each(|byte| format!("\\\\u{byte:04x}")),
            each(|byte| format!("%5Cu{byte:04x}")),
            key.replace('+', "&amp;#43;"),
        ] {
            let text = Bytes::from(format!("!{spelled}!"));
            let masked = format!("!{:*<1$}!", "[redacted:k]", spelled.len());
            for cut in 0..text.len() {
                let mut masker = Masker::new(scrubber.clone());
                let mut out = masker.push(text.slice(..cut), false).to_vec();
                out.extend(masker.push(text.slice(cut..), true));
                assert_eq!(String::from_utf8_lossy(&out), masked, "{spelled} at {cut}");
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(13), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn however_it_is_cut_the_secret_is_masked_and_the_rest_is_kept(
            spelling in 0..6usize,
            around in prop::collection::vec(128..=255u8, 0..20),
            sizes in prop::collection::vec(1..30usize, 1..8),
        ) {
            let each = |spell: fn(u8) -> String| String::from_iter(KEY.bytes().map(spell));
            let wrapped = BASE64_STANDARD.encode(KEY);
            let spelled = [
                KEY.into(),
                KEY.replace('/', "\\/"),
                each(|byte| format!("%{byte:02X}")),
                each(|byte| format!("&#{byte};")),
                each(|byte| format!("\\u{byte:04x}")),
                format!("{}\r\n{}", &wrapped[..20], &wrapped[20..]),
            ];
            let secret = spelled[spelling].as_bytes();
            let text = [&around, secret, &around].concat();
            let (mut masker, mut rest, mut out) = (masker(), Bytes::from(text.clone()), Vec::new());
            for size in sizes.iter().cycle().take(text.len()) {
                out.extend(masker.push(rest.split_to(rest.len().min(*size)), false));
            }
            out.extend(masker.push(rest, true));
            let mut masked = b"[redacted:k]".to_vec();
            masked.resize(secret.len(), b'*');
            prop_assert_eq!(out, [&around[..], &masked, &around].concat());
        }
    }
}
