//! TLS to the database, as the URL's `sslmode` asks.

use std::io;
use std::path::PathBuf;

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use ring::digest::{self, Algorithm, SHA256, SHA384, SHA512};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::messages::invalid;
use crate::egress::database_url::{Security, SslMode};
use crate::net::{Stream, Verify, handshake};

pub(super) struct Link {
    pub stream: Stream,
    /// The hash of the database's certificate, for SCRAM's channel binding.
    pub end_point: Option<Vec<u8>>,
}

/// Whether the database agrees.
pub(super) async fn ask_for_tls(stream: &mut Stream) -> io::Result<bool> {
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    stream.write_all(&request).await?;
    Ok(stream.read_u8().await? == b'S')
}

/// `insists` makes `prefer` into `require`. `ca_files` are the program's, and count where the URL
/// has no `sslrootcert`.
pub(super) async fn secure(
    mut stream: Stream,
    host: &str,
    security: &Security,
    insists: bool,
    ca_files: &[PathBuf],
) -> io::Result<Link> {
    if security.mode == SslMode::Disable || !ask_for_tls(&mut stream).await? {
        if security.mode >= SslMode::Require || insists && security.mode == SslMode::Prefer {
            return Err(invalid("it offers no TLS, which sslmode requires"));
        }
        let end_point = None;
        return Ok(Link { stream, end_point });
    }
    let named = security.root_certificate.as_slice();
    let files = if named.is_empty() { ca_files } else { named };
    let (verify, trusts_platform) = match security.mode {
        SslMode::VerifyCa if !files.is_empty() => (Verify::Issuer, false),
        // Anyone can get a certificate from a public authority, so there the name must count.
        SslMode::VerifyCa | SslMode::VerifyFull => (Verify::IssuerAndName, named.is_empty()),
        _ => (Verify::Nothing, false),
    };
    let (stream, certificate) = handshake(stream, host, verify, trusts_platform, files).await?;
    let hash = hash_of(&certificate).map(|hash| digest::digest(hash, &certificate));
    Ok(Link {
        stream,
        end_point: hash.map(|hash| hash.as_ref().to_vec()),
    })
}

/// The hash that the certificate is signed with (RFC 5929), if that is RSA's or ECDSA's with SHA-2.
/// Its identifier is the last one in the certificate, just before the signature.
fn hash_of(certificate: &[u8]) -> Option<&'static Algorithm> {
    const RSA: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01";
    const ECDSA: &[u8] = b"\x06\x08\x2a\x86\x48\xce\x3d\x04\x03";
    (0..certificate.len()).rev().find_map(|at| {
        let rest = &certificate[at..];
        match (rest.strip_prefix(RSA), rest.strip_prefix(ECDSA)) {
            (Some([11, ..]), _) | (_, Some([2, ..])) => Some(&SHA256),
            (Some([12, ..]), _) | (_, Some([3, ..])) => Some(&SHA384),
            (Some([13, ..]), _) | (_, Some([4, ..])) => Some(&SHA512),
            _ => None,
        }
    })
}
