//! Scrubs the messages that a WebSocket server sends (RFC 6455, section 5.2).
//!
//! The fuzz target includes this file by path, so it imports nothing from the crate.

use std::io;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// A message is scrubbed whole, since a secret may span its fragments.
pub(super) const LONGEST_MESSAGE: u64 = 16 << 20;

const FIN: u8 = 0x80;
/// An extension, such as compression, would hide an echo.
const RESERVED: u8 = 0x70;
const CONTROL: u8 = 0x08;
const MASKED: u8 = 0x80;

/// Passes each message on as one frame, until `from` ends. A frame that breaks the protocol is an
/// `InvalidData` error, and nothing of its message is passed on. Each message gets a `room`, which
/// says whether it may grow to a size; if not, that is an `OutOfMemory` error.
pub(super) async fn pass_messages<Room: FnMut(usize) -> bool>(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    scrub: impl Fn(Bytes) -> Bytes,
    room: impl Fn() -> Room,
) -> io::Result<()> {
    let mut begun: Option<(u8, Vec<u8>, Room)> = None;
    while let Ok(first) = from.read_u8().await {
        let second = from.read_u8().await?;
        let length = match second & !MASKED {
            126 => from.read_u16().await?.into(),
            127 => from.read_u64().await?,
            short => short.into(),
        };
        let (is_last, is_control) = (first & FIN != 0, first & CONTROL != 0);
        let (opcode, mut payload, mut fits) = match (first & 0x0f, begun.take_if(|_| !is_control)) {
            _ if first & RESERVED != 0 || second & MASKED != 0 => return Err(invalid()),
            _ if is_control && (!is_last || length > 125) => return Err(invalid()),
            (0, Some(begun)) => begun,
            (opcode @ 1.., None) => (opcode, Vec::new(), room()),
            _ => return Err(invalid()),
        };
        if length > LONGEST_MESSAGE - payload.len() as u64 {
            return Err(invalid());
        }
        if !fits(payload.len() + length as usize) {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        payload.reserve(length as usize);
        if (&mut from).take(length).read_to_end(&mut payload).await? as u64 != length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if !is_last {
            begun = Some((opcode, payload, fits));
            continue;
        }
        let payload = scrub(payload.into());
        let mut frame = vec![FIN | opcode];
        match (payload.len() as u64).to_be_bytes() {
            [0, 0, 0, 0, 0, 0, 0, short @ ..126] => frame.push(short),
            [0, 0, 0, 0, 0, 0, high, low] => frame.extend([126, high, low]),
            long => frame.extend([127].into_iter().chain(long)),
        }
        to.write_all_buf(&mut bytes::Buf::chain(&frame[..], payload))
            .await?;
        to.flush().await?;
    }
    to.shutdown().await
}

fn invalid() -> io::Error {
    io::ErrorKind::InvalidData.into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn frame(first: u8, payload: &[u8]) -> Vec<u8> {
        let length = match payload.len() {
            short @ ..126 => vec![short as u8],
            middle @ ..65536 => [&[126][..], &(middle as u16).to_be_bytes()].concat(),
            long => [&[127][..], &(long as u64).to_be_bytes()].concat(),
        };
        [&[first][..], &length, payload].concat()
    }

    /// The stand-in for scrubbing reverses, which shows that it had a message whole.
    fn pass(input: &[u8]) -> (bool, Vec<u8>) {
        let (mut out, reverse) = (Vec::new(), |whole: Bytes| {
            whole.iter().copied().rev().collect()
        });
        let runtime = tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap();
        (
            runtime
                .block_on(pass_messages(input, &mut out, reverse, || |_| true))
                .is_ok(),
            out,
        )
    }

    #[test]
    fn nothing_passes_of_a_frame_that_cannot_be_scrubbed() {
        let huge = [&[0x82, 127][..], &u64::MAX.to_be_bytes()].concat();
        let (compressed, masked) = (frame(0xc1, b"x"), b"\x81\x81maskx".to_vec());
        let interleaved = [frame(0x01, b"a"), frame(0x81, b"b")].concat();
        for input in [
            huge,
            compressed,
            masked,
            interleaved,
            frame(0x80, b"x"),
            frame(0x09, b"x"),
        ] {
            assert_eq!(pass(&input), (false, Vec::new()), "{input:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64, rng_seed: RngSeed::Fixed(13), failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn fragments_come_out_as_one_message_after_the_pings_between_them(
            length in prop_oneof![0..300usize, 65_530..65_540usize],
            cut: prop::sample::Index,
        ) {
            let mut message = Vec::from_iter((0..length).map(|at| at as u8));
            let (front, back) = message.split_at(cut.index(length + 1));
            let input = [frame(0x02, front), frame(0x89, b"ab"), frame(0x80, back)].concat();
            message.reverse();
            prop_assert_eq!(pass(&input), (true, [frame(0x89, b"ba"), frame(0x82, &message)].concat()));
        }
    }
}
