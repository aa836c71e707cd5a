//! Has a program trust the attempt's authority, beside those that it trusts already.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tempfile::TempPath;

use crate::{net, process};

/// Each runtime reads another: OpenSSL and Go, Node, requests, curl, git, the AWS SDKs, Deno,
/// httplib2.
pub(super) const VARIABLES: [&str; 8] = [
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "AWS_CA_BUNDLE",
    "DENO_CERT",
    "HTTPLIB2_CA_CERTS",
];

/// Those of Debian, Fedora up to 43 and from 44, SUSE and Alpine.
const SYSTEM_BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

#[derive(Debug, thiserror::Error)]
pub(crate) enum BundleError {
    #[error("`ca_file` {path} cannot be used: {1}", path = .0.display())]
    CaFile(PathBuf, io::Error),
    #[error("this host has no bundle of certificate authorities; install ca-certificates")]
    NoBundle,
    #[error("cannot write its certificate authorities to a temporary file: {0}")]
    Write(#[from] io::Error),
}

/// Where a program finds its bundle.
pub(super) enum Placed {
    /// This text is mounted over the system's file.
    Mounted(PathBuf, String),
    /// Without mounts, only the variables lead to it.
    Temporary(TempPath),
}

impl Placed {
    pub(super) fn new((path, text): (PathBuf, String)) -> Result<Self, BundleError> {
        if process::support().level.hides_files() {
            return Ok(Self::Mounted(path, text));
        }
        let mut builder = tempfile::Builder::new();
        let mut file = builder.prefix("mcp-valet-").suffix(".pem").tempfile()?;
        file.write_all(text.as_bytes())?;
        // It holds no secret, and the program may run as another user.
        file.as_file()
            .set_permissions(fs::Permissions::from_mode(0o444))?;
        Ok(Self::Temporary(file.into_temp_path()))
    }

    pub(super) fn path(&self) -> &Path {
        match self {
            Self::Mounted(path, _) => path,
            Self::Temporary(path) => path,
        }
    }

    pub(super) fn mounted(&self) -> Option<(PathBuf, String)> {
        match self {
            Self::Mounted(path, text) => Some((path.clone(), text.clone())),
            Self::Temporary(_) => None,
        }
    }
}

/// The file that the program is to see with another text, and that text. `named` are the files
/// that the program's own variables name.
pub(super) fn bundle(
    ca_file: Option<&Path>,
    named: Vec<OsString>,
    authority: &str,
) -> Result<(PathBuf, String), BundleError> {
    let is_file = |path: &PathBuf| path.is_file();
    let system = SYSTEM_BUNDLES.iter().map(PathBuf::from).find(is_file);
    let chosen = env::var_os("SSL_CERT_FILE")
        .map(PathBuf::from)
        .filter(is_file);
    let mut text = String::new();
    let mut sources = Vec::from_iter(chosen.clone().or(system.clone()));
    sources.extend(named.into_iter().map(PathBuf::from).filter(is_file));
    sources.dedup();
    for source in sources {
        text += &certificates(&source).unwrap_or_default();
    }
    if let Some(path) = ca_file {
        text += &certificates(path).map_err(|error| BundleError::CaFile(path.into(), error))?;
    }
    let place = system.or(chosen).or(ca_file.map(Path::to_owned));
    let place = place.and_then(|path| fs::canonicalize(path).ok());
    Ok((place.ok_or(BundleError::NoBundle)?, text + authority))
}

fn certificates(path: &Path) -> io::Result<String> {
    match String::from_iter(net::certificates(path)?.iter().map(|der| pem(der))) {
        none if none.is_empty() => Err(io::Error::other("it holds no PEM certificate")),
        some => Ok(some),
    }
}

fn pem(certificate: &[u8]) -> String {
    let lines = certificate
        .chunks(48)
        .map(|line| BASE64_STANDARD.encode(line) + "\n");
    let lines = String::from_iter(lines);
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}
