//! Accepts a server that shows the very certificate in `ca_file`.
//!
//! `openssl req -x509` marks its certificate as an authority and names the host only in the common
//! name. OpenSSL, and so Node and Python, accept both. webpki accepts neither.

use std::sync::Arc;

use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::client::{WebPkiServerVerifier, verify_server_name};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};

/// The object identifier 2.5.4.3, in DER.
const COMMON_NAME: &[u8] = &[6, 3, 0x55, 4, 3];

#[derive(Debug)]
pub(super) struct Verifier {
    pub usual: Arc<WebPkiServerVerifier>,
    pub named: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self
            .usual
            .verify_server_cert(certificate, chain, name, ocsp, now)
        {
            // webpki has checked the dates before it comes to either of these.
            Err(error)
                if self.named.iter().any(|named| named == certificate)
                    && (is_authority(&error) || has_no_names(&error)) => {}
            verdict => return verdict,
        }
        match verify_server_name(&ParsedCertificate::try_from(certificate)?, name) {
            Err(error) if !(has_no_names(&error) && has_common_name(certificate, name)) => {
                Err(error)
            }
            _ => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual
            .verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual
            .verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

/// Whether the server showed an authority's certificate as its own.
pub(super) fn is_authority(error: &Error) -> bool {
    matches!(error, Error::InvalidCertificate(CertificateError::Other(other))
        if matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)))
}

fn has_no_names(error: &Error) -> bool {
    matches!(error, Error::InvalidCertificate(CertificateError::NotValidForNameContext { presented, .. })
        if presented.is_empty())
}

fn has_common_name(certificate: &CertificateDer<'_>, name: &ServerName<'_>) -> bool {
    let (name, parsed) = (name.to_str(), webpki::EndEntityCert::try_from(certificate));
    parsed.is_ok_and(|parsed| {
        let mut fields = parsed.subject().windows(COMMON_NAME.len() + 2 + name.len());
        fields.any(|field| {
            matches!(field.strip_prefix(COMMON_NAME), Some([_tag, length, text @ ..])
                if usize::from(*length) == text.len() && text.eq_ignore_ascii_case(name.as_bytes()))
        })
    })
}
