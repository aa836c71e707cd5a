//! TLS that trusts the platform's store, and a server's `ca_file` besides.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{self, CertificateError, ClientConfig, RootCertStore};

use super::dial::{Address, Io};

/// Reading it takes milliseconds, which an attempt without TLS does not pay.
static PLATFORM: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

pub(super) struct Tls {
    ca_file: Option<PathBuf>,
    connector: OnceCell<TlsConnector>,
}

impl Tls {
    pub(super) fn new(ca_file: Option<PathBuf>) -> Self {
        Self {
            ca_file,
            connector: OnceCell::new(),
        }
    }

    /// Leaves the connection as it is if `peer` does not speak TLS.
    pub(super) async fn secure(
        &self,
        io: Box<dyn Io>,
        peer: &Address,
    ) -> Result<Box<dyn Io>, String> {
        if !peer.tls {
            return Ok(io);
        }
        let name = ServerName::try_from(peer.host.clone()).map_err(|error| error.to_string())?;
        let connector = self.connector.get_or_try_init(|| async {
            let ca_file = self.ca_file.clone();
            let made = tokio::task::spawn_blocking(move || connector(ca_file.as_deref())).await;
            made.map_err(|error| error.to_string())?
        });
        let stream = connector.await?.connect(name, io).await;
        Ok(Box::new(stream.map_err(|error| explain(&error))?))
    }
}

fn connector(ca_file: Option<&Path>) -> Result<TlsConnector, String> {
    let mut roots = PLATFORM.clone();
    if let Some(path) = ca_file {
        trust(Arc::make_mut(&mut roots), path)
            .map_err(|why| format!("`ca_file` {} cannot be used: {why}", path.display()))?;
    }
    if roots.is_empty() {
        let why =
            "this host trusts no certificate authority. Install ca-certificates or set `ca_file`";
        return Err(why.into());
    }
    // rustls deprecates ring for lacking post-quantum key exchange. aws-lc has it, at the price
    // of a large C build.
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

fn trust(roots: &mut RootCertStore, path: &Path) -> Result<(), Box<dyn std::error::Error>> {
    let pem = std::fs::read(path)?;
    let certificates = CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>()?;
    if certificates.is_empty() {
        return Err("it holds no PEM certificate".into());
    }
    Ok(certificates
        .into_iter()
        .try_for_each(|certificate| roots.add(certificate))?)
}

fn explain(error: &io::Error) -> String {
    let advice = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            ". If a private CA signed it, set `ca_file` to that CA's certificate"
        }
        Some(rustls::Error::InvalidMessage(_)) => ". It may be a port for plain http://",
        _ => "",
    };
    format!("TLS failed ({error}){advice}")
}
