//! S3's streamed payload, in which each chunk has a signature that covers the one before.
//!
//! A chunk is `SIZE;chunk-signature=HEX\r\nDATA\r\n`. The last is empty, and may have trailers in
//! place of its data. Signatures have one length, so the body keeps its `Content-Length`.

use aws_sigv4::sign::v4::{calculate_signature, generate_signing_key};
use bytes::{Bytes, BytesMut};
use memchr::memmem;
use zeroize::Zeroizing;

use super::signature::{ALGORITHM, Claim, EMPTY};
use crate::text::sha256;

const CHUNK_SIGNATURE: &str = ";chunk-signature=";
const TRAILER_SIGNATURE: &[u8] = b"x-amz-trailer-signature:";
const SIGNATURE_LENGTH: usize = 64;
const LONGEST_HEAD: usize = 128;
const LONGEST_TRAILERS: usize = 4 << 10;

#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub(crate) enum ChunkError {
    #[error("its signed chunks are malformed")]
    Malformed,
    #[error("one of its chunks is not signed with the placeholder")]
    Signature,
    #[error("one of its signed chunks is over {0} bytes (limits.request_bytes)")]
    TooLarge(usize),
}

/// The signatures of one body under one key.
pub(super) struct Chain {
    key: Zeroizing<Vec<u8>>,
    /// The time and the scope, a line each.
    context: String,
    previous: String,
}

impl Chain {
    /// `claim` has the signature of the request's head.
    pub(super) fn new(claim: &Claim, key: &str) -> Self {
        let Claim {
            region, service, ..
        } = claim;
        let stamp = claim.stamp();
        let key = generate_signing_key(key, claim.time, region, service);
        Self {
            key: key.as_ref().to_vec().into(),
            context: format!("{stamp}\n{}/{region}/{service}/aws4_request", &stamp[..8]),
            previous: claim.signature.clone(),
        }
    }

    fn next(&mut self, kind: &str, hashes: &str) -> &[u8] {
        let Self {
            context, previous, ..
        } = self;
        let text = format!("{ALGORITHM}-{kind}\n{context}\n{previous}\n{hashes}");
        self.previous = calculate_signature(&self.key, text.as_bytes());
        self.previous.as_bytes()
    }
}

#[derive(PartialEq)]
enum Expecting {
    Chunk,
    Trailers,
    End,
}

/// Holds one chunk at a time.
pub(super) struct Resigner {
    theirs: Chain,
    ours: Chain,
    has_trailers: bool,
    largest: usize,
    expecting: Expecting,
    held: BytesMut,
}

impl Resigner {
    pub(super) fn new(theirs: Chain, ours: Chain, has_trailers: bool, largest: usize) -> Self {
        Self {
            theirs,
            ours,
            has_trailers,
            largest,
            expecting: Expecting::Chunk,
            held: BytesMut::new(),
        }
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.held.extend_from_slice(bytes);
    }

    /// The next piece to send, or `None` if more must be pushed first. `ended` says that no more
    /// will come.
    pub(super) fn pop(&mut self, ended: bool) -> Result<Option<Bytes>, ChunkError> {
        let piece = match self.expecting {
            Expecting::Chunk => self.chunk()?,
            Expecting::Trailers if self.held.len() > LONGEST_TRAILERS => {
                return Err(ChunkError::Malformed);
            }
            Expecting::Trailers if ended => Some(self.trailers()?),
            Expecting::Trailers => None,
            Expecting::End => return Ok(None),
        };
        match piece {
            None if ended => Err(ChunkError::Malformed),
            piece => Ok(piece),
        }
    }

    fn chunk(&mut self) -> Result<Option<Bytes>, ChunkError> {
        let start = &self.held[..self.held.len().min(LONGEST_HEAD)];
        let Some(head_length) = memmem::find(start, b"\r\n") else {
            let may_come = start.len() < LONGEST_HEAD;
            return may_come.then_some(None).ok_or(ChunkError::Malformed);
        };
        let size = str::from_utf8(&start[..head_length])
            .ok()
            .and_then(|head| head.split_once(CHUNK_SIGNATURE))
            .filter(|(_, signature)| signature.len() == SIGNATURE_LENGTH)
            .and_then(|(size, _)| usize::from_str_radix(size, 16).ok())
            .ok_or(ChunkError::Malformed)?;
        if size > self.largest {
            return Err(ChunkError::TooLarge(self.largest));
        }
        let data = head_length + 2..head_length + 2 + size;
        let length = if size == 0 { data.end } else { data.end + 2 };
        if self.held.len() < length {
            return Ok(None);
        }
        let mut chunk = self.held.split_to(length);
        if !chunk.ends_with(b"\r\n") {
            return Err(ChunkError::Malformed);
        }
        let hashes = format!("{EMPTY}\n{}", sha256(&chunk[data]));
        let signature = &mut chunk[head_length - SIGNATURE_LENGTH..head_length];
        self.replace(signature, "PAYLOAD", &hashes)?;
        if size == 0 {
            self.expecting = Expecting::Trailers;
        }
        Ok(Some(chunk.freeze()))
    }

    /// All that follows the empty chunk's head. SDKs differ in the line ends that they put there.
    fn trailers(&mut self) -> Result<Bytes, ChunkError> {
        let mut rest = self.held.split();
        let mut signed = 0;
        if self.has_trailers {
            let at = memmem::find(&rest, TRAILER_SIGNATURE).ok_or(ChunkError::Malformed)?;
            let lines = rest[..at].split(|byte| b"\r\n".contains(byte));
            let lines = lines.filter(|line| !line.is_empty());
            let canonical = Vec::from_iter(lines.flat_map(|line| [line, b"\n"])).concat();
            let start = at + TRAILER_SIGNATURE.len();
            signed = start + SIGNATURE_LENGTH;
            let signature = rest.get_mut(start..signed).ok_or(ChunkError::Malformed)?;
            self.replace(signature, "TRAILER", &sha256(&canonical))?;
        }
        if !rest[signed..].trim_ascii().is_empty() {
            return Err(ChunkError::Malformed);
        }
        self.expecting = Expecting::End;
        Ok(rest.freeze())
    }

    fn replace(
        &mut self,
        signature: &mut [u8],
        kind: &str,
        hashes: &str,
    ) -> Result<(), ChunkError> {
        if self.theirs.next(kind, hashes) != signature {
            return Err(ChunkError::Signature);
        }
        signature.copy_from_slice(self.ours.next(kind, hashes));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn chain(key: &str) -> Chain {
        let claim = Claim {
            key_id: "ID".into(),
            region: "eu-west-1".into(),
            service: "s3".into(),
            time: SystemTime::UNIX_EPOCH,
            headers: Vec::new(),
            signature: "seed".into(),
        };
        Chain::new(&claim, key)
    }

    fn body(key: &str, chunks: &[Vec<u8>], has_trailers: bool) -> Vec<u8> {
        let mut chain = chain(key);
        let mut body = Vec::new();
        for data in chunks.iter().chain([&Vec::new()]) {
            let signature = chain.next("PAYLOAD", &format!("{EMPTY}\n{}", sha256(data)));
            body.extend(format!("{:x}{CHUNK_SIGNATURE}", data.len()).bytes());
            body.extend([signature, b"\r\n", data].concat());
            if data.is_empty() && has_trailers {
                let signature = chain.next("TRAILER", &sha256(b"x-sum:1\n"));
                body.extend([b"x-sum:1\r\n", TRAILER_SIGNATURE, signature, b"\r\n"].concat());
            }
            body.extend(b"\r\n");
        }
        body
    }

    fn resign(body: &[u8], step: usize, has_trailers: bool) -> Result<Vec<u8>, ChunkError> {
        let mut resigner = Resigner::new(chain("theirs"), chain("ours"), has_trailers, 40);
        let mut sent = Vec::new();
        for piece in body.chunks(step).chain([&[][..]]) {
            resigner.push(piece);
            while let Some(piece) = resigner.pop(piece.is_empty())? {
                sent.extend(piece);
            }
        }
        Ok(sent)
    }

    #[test]
    fn a_chunk_has_a_limit() {
        let large = body("theirs", &[vec![0; 41]], false);
        assert_eq!(resign(&large, 7, false), Err(ChunkError::TooLarge(40)));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(22), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn a_body_is_signed_anew_however_it_is_cut_and_not_if_it_was_changed(
            chunks in vec(vec(any::<u8>(), 1..40), 0..4),
            step in 1..200usize,
            has_trailers: bool,
            place: prop::sample::Index,
        ) {
            let mut theirs = body("theirs", &chunks, has_trailers);
            let ours = body("ours", &chunks, has_trailers);
            prop_assert_eq!(resign(&theirs, step, has_trailers), Ok(ours));
            let place = place.index(theirs.len());
            theirs[place] ^= 0x80;
            prop_assert!(resign(&theirs, step, has_trailers).is_err());
        }
    }
}
