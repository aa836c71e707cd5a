//! TLS for a database's URL, which chooses how much of the certificate is checked.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::{
    self, CertificateError, ClientConfig, DigitallySignedStruct, Error, SignatureScheme,
};

use super::tls::{Stream, provider, verifier};
use super::verifier::Verifier;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Verify {
    Nothing,
    Issuer,
    IssuerAndName,
}

/// Returns the server's certificate too. It trusts the authorities of `ca_files`.
pub(crate) async fn handshake(
    stream: Stream,
    host: &str,
    verify: Verify,
    trusts_platform: bool,
    ca_files: &[PathBuf],
) -> io::Result<(Stream, CertificateDer<'static>)> {
    let files = ca_files.to_vec();
    let load = move || (verify != Verify::Nothing).then(|| verifier(trusts_platform, &files));
    let usual = tokio::task::spawn_blocking(load).await?;
    let provider = provider();
    let verifier = Lenient {
        usual: usual.transpose().map_err(io::Error::other)?,
        checks_name: verify == Verify::IssuerAndName,
        algorithms: provider.signature_verification_algorithms,
    };
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    let stream = TlsConnector::from(Arc::new(config))
        .connect(name, stream)
        .await?;
    let certificate = stream
        .get_ref()
        .1
        .peer_certificates()
        .and_then(<[_]>::first);
    let certificate =
        certificate.ok_or_else(|| io::Error::other(Error::NoCertificatesPresented))?;
    let certificate = certificate.clone();
    Ok((Box::new(stream), certificate))
}

#[derive(Debug)]
struct Lenient {
    /// `None` accepts any certificate.
    usual: Option<Verifier>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Lenient {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(usual) = &self.usual else {
            return Ok(ServerCertVerified::assertion());
        };
        match usual.verify_server_cert(certificate, chain, name, ocsp, now) {
            // rustls comes to the name only once the chain is good.
            Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if !self.checks_name => Ok(ServerCertVerified::assertion()),
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
