//! TLS that trusts the platform's store, and a `ca_file` besides.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::WebPkiServerVerifier;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{self, CertificateError, ClientConfig, RootCertStore};

use super::address::Address;
use super::error::{DialError, RootCause};
use super::verifier::{Verifier, is_authority};

/// rustls asks for 4 KiB at a time, which in a download would each be a system call.
const READ_BUFFER: usize = 64 << 10;

/// Reading it takes milliseconds, which an attempt without TLS does not pay.
static PLATFORM: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

/// A connection, with or without TLS.
pub(crate) type Stream = Box<dyn Io>;

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub(crate) struct Tls {
    ca_files: Vec<PathBuf>,
    connector: OnceCell<TlsConnector>,
}

impl Tls {
    /// Reads nothing until the first handshake.
    pub(crate) fn new(ca_files: Vec<PathBuf>) -> Self {
        Self {
            ca_files,
            connector: OnceCell::new(),
        }
    }

    /// Leaves the connection as it is if `peer` does not speak TLS.
    pub(crate) async fn secure(&self, io: Stream, peer: &Address) -> Result<Stream, DialError> {
        if !peer.tls {
            return Ok(io);
        }
        let name = ServerName::try_from(peer.host.clone()).map_err(failed)?;
        let connector = self.connector.get_or_try_init(|| async {
            let ca_files = self.ca_files.clone();
            let made = tokio::task::spawn_blocking(move || config(&ca_files)).await;
            made.map_err(failed)?.map(|config| Arc::new(config).into())
        });
        let io = BufReader::with_capacity(READ_BUFFER, io);
        let stream = connector.await?.connect(name, io).await;
        Ok(Box::new(stream.map_err(explain)?))
    }
}

pub(super) fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    // rustls deprecates ring for lacking post-quantum key exchange. aws-lc has it, at the price
    // of a large C build.
    #[allow(deprecated)]
    Arc::new(rustls::crypto::ring::default_provider())
}

pub(super) fn verifier(trusts_platform: bool, ca_files: &[PathBuf]) -> Result<Verifier, DialError> {
    let mut roots = match trusts_platform {
        true => PLATFORM.clone(),
        false => Arc::new(RootCertStore::empty()),
    };
    let mut named = Vec::new();
    for path in ca_files {
        let added = trust(Arc::make_mut(&mut roots), path);
        let added = added.map_err(|why| DialError::CaFile(path.into(), why))?;
        if added.is_empty() {
            return Err(DialError::CaFileEmpty(path.into()));
        }
        named.extend(added);
    }
    if roots.is_empty() {
        return Err(DialError::NoRoots);
    }
    let usual = WebPkiServerVerifier::builder_with_provider(roots, provider());
    let usual = usual.build().map_err(failed)?;
    Ok(Verifier { usual, named })
}

fn config(ca_files: &[PathBuf]) -> Result<ClientConfig, DialError> {
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(failed)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier(true, ca_files)?))
        .with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(config)
}

/// Gives the certificates that the file added.
fn trust(
    roots: &mut RootCertStore,
    path: &Path,
) -> Result<Vec<CertificateDer<'static>>, RootCause> {
    let all = certificates(path)?;
    for certificate in &all {
        roots.add(certificate.clone())?;
    }
    Ok(all)
}

/// Those of a PEM file. All else is left out, such as a private key.
pub(crate) fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let bytes = std::fs::read(path)?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let all = CertificateDer::pem_slice_iter(text.as_bytes());
    all.collect::<Result<_, _>>().map_err(io::Error::other)
}

fn failed(error: impl Into<RootCause>) -> DialError {
    DialError::Tls(error.into())
}

fn explain(error: io::Error) -> DialError {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            DialError::UnknownIssuer(error.into())
        }
        Some(inner) if is_authority(inner) => DialError::SelfSigned,
        Some(rustls::Error::InvalidMessage(_)) => DialError::NotTls(error.into()),
        _ => failed(error),
    }
}
