//! The attempt's certificate authority. Its key is never written anywhere.

use std::collections::HashMap;
use std::sync::Arc;

use chrono::{Datelike, Utc};
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use tokio_rustls::rustls::{self, ServerConfig};

use crate::config::Host;

/// A wildcard lets a program choose names without end.
const KEPT_LEAVES: usize = 256;

#[derive(Debug, thiserror::Error)]
#[error("cannot make a certificate: {0}")]
pub(crate) enum CertificateError {
    Make(#[from] rcgen::Error),
    Use(#[from] rustls::Error),
}

pub(super) struct Ca {
    issuer: CertifiedIssuer<'static, KeyPair>,
    leaves: Mutex<HashMap<Host, Arc<ServerConfig>>>,
}

impl Ca {
    pub(super) fn new() -> Result<Self, CertificateError> {
        // A name of its own, since an attempt may run inside another's network.
        let name = format!("mcp-valet attempt {}", uuid::Uuid::new_v4().simple());
        let mut params = params(&name, Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self {
            issuer: CertifiedIssuer::self_signed(params, KeyPair::generate()?)?,
            leaves: Mutex::default(),
        })
    }

    pub(super) fn certificate(&self) -> &CertificateDer<'static> {
        self.issuer.der()
    }

    /// What we show a program that has dialled `host`.
    pub(super) fn server_config(&self, host: &Host) -> Result<Arc<ServerConfig>, CertificateError> {
        let mut leaves = self.leaves.lock();
        if let Some(config) = leaves.get(host) {
            return Ok(config.clone());
        }
        let names = match host.is_localhost() {
            true => vec!["localhost".into(), "127.0.0.1".into()],
            false => vec![host.bare()],
        };
        let mut params = params("mcp-valet", names)?;
        // Python 3.13 rejects a leaf without it.
        params.use_authority_key_identifier_extension = true;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate()?;
        let chain = vec![params.signed_by(&key, &self.issuer)?.der().clone()];
        #[allow(deprecated, reason = "ring is the provider of `net` too")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        config.alpn_protocols = vec![b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        if leaves.len() == KEPT_LEAVES {
            leaves.clear();
        }
        Ok(leaves.entry(host.clone()).or_insert(config.into()).clone())
    }
}

fn params(subject: &str, names: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, subject);
    let year = Utc::now().year();
    params.not_before = rcgen::date_time_ymd(year - 1, 12, 1);
    params.not_after = rcgen::date_time_ymd(year + 2, 1, 1);
    Ok(params)
}
