//! Has a program trust the attempt's authority, beside those that it trusts already.
//!
//! The certificates are written into a folder in the program's own home, where no other program
//! can change them, and variables name the files there.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::OsString;
use std::fs::{File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use tokio_rustls::rustls::pki_types::CertificateDer;

use super::stores;
use crate::net;
use crate::process::{Home, Spawn, Value, own_folder};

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
/// Java reads its options from both. The second is for a server whose `env` sets the first.
const JAVA_VARIABLES: [&str; 2] = ["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS"];

/// Those of Debian, Fedora up to 43 and from 44, SUSE and Alpine.
const SYSTEM_BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

const FOLDER_PREFIX: &str = ".mcp-valet-trust-";
const PEM: &str = "ca.pem";
const JAVA_STORE: &str = "cacerts";
const NSS_STORE: &str = "cert9.db";
/// In a home, the list of the stores that Chromium opens.
const NSS_MODULES: &str = ".pki/nssdb/pkcs11.txt";

#[derive(Debug, thiserror::Error)]
pub(crate) enum BundleError {
    #[error("`ca_file` {path} cannot be used: {1}", path = .0.display())]
    CaFile(PathBuf, io::Error),
    #[error("this host has no bundle of certificate authorities; install ca-certificates")]
    NoBundle,
}

pub(super) struct Bundle {
    pem: String,
    java: Vec<u8>,
    nss: Option<Vec<u8>>,
    /// Of its folder. Attempts that run side by side share a home.
    name: String,
    /// The folders that it was written to, each locked to show that it is in use.
    written: Mutex<BTreeMap<PathBuf, File>>,
}

/// Where one start of the program finds its bundle.
pub(super) struct Place {
    /// Without a home of its own, the program gets a temporary folder.
    home: Option<Home>,
    /// Whether [`NSS_MODULES`] is in that home, and not the owner's file.
    has_own_modules: bool,
}

/// The system's bundle, for the programs that read no variable.
pub(super) fn system_file() -> Option<PathBuf> {
    SYSTEM_BUNDLES.iter().flat_map(fs::canonicalize).next()
}

/// The file with the authorities that mcp-valet itself trusts.
pub(super) fn platform_file() -> Result<PathBuf, BundleError> {
    let chosen = env::var_os("SSL_CERT_FILE").map(PathBuf::from);
    let chosen = chosen.filter(|path| path.is_file());
    chosen.or_else(system_file).ok_or(BundleError::NoBundle)
}

impl Place {
    pub(super) fn of(spawn: &Spawn) -> Self {
        let confinement = &spawn.confinement;
        let home = confinement.homes.first().cloned();
        let modules = home.as_ref().map(|home| home.outside.join(NSS_MODULES));
        Self {
            has_own_modules: modules.is_some_and(|path| confinement.own(&path).is_some()),
            home,
        }
    }
}

impl Bundle {
    /// `named` are the files that the program's own variables name.
    pub(super) fn new(
        ca_files: &[PathBuf],
        named: Vec<OsString>,
        authority: Option<&CertificateDer<'static>>,
    ) -> Result<Self, BundleError> {
        let mut sources = match platform_file() {
            Err(error) if ca_files.is_empty() => return Err(error),
            platform => Vec::from_iter(platform),
        };
        sources.extend(named.into_iter().map(PathBuf::from));
        sources.retain(|path| path.is_file());
        sources.dedup();
        let mut all = Vec::from_iter(sources.iter().flat_map(|it| certificates(it)).flatten());
        for path in ca_files {
            let found = certificates(path);
            all.extend(found.map_err(|error| BundleError::CaFile(path.into(), error))?);
        }
        all.extend(authority.cloned());
        Ok(Self {
            pem: all.iter().map(|der| pem(der)).collect(),
            java: stores::java(&all),
            nss: authority.and_then(stores::nss),
            name: format!("{FOLDER_PREFIX}{}", uuid::Uuid::new_v4().simple()),
            written: Mutex::default(),
        })
    }

    /// What a mount puts in place of the system's bundle.
    pub(super) fn for_system(&self) -> Option<(PathBuf, String)> {
        Some((system_file()?, self.pem.clone()))
    }

    pub(super) fn variables(&self, place: &Place, spawn: &Spawn) -> Vec<(OsString, OsString)> {
        let home = place.home.as_ref().map(|home| home.path().to_owned());
        let folder = home.unwrap_or_else(env::temp_dir).join(&self.name);
        let mut all = Vec::from(VARIABLES.map(|name| (name.into(), folder.join(PEM).into())));
        let store = folder.join(JAVA_STORE);
        let store = store.to_string_lossy().replace('"', r#""'"'""#);
        let with_store = |name: &str| {
            let mut options = OsString::from(format!(r#"-Djavax.net.ssl.trustStore="{store}""#));
            match spawn.env.iter().rfind(|(own, _)| own == name) {
                Some((_, Value::Secret(_))) => return None,
                // The program's own options come last, and so win.
                Some((_, Value::Plain(own))) => options.extend([" ".as_ref(), own.as_os_str()]),
                None => {}
            }
            Some((name.into(), options))
        };
        all.extend(JAVA_VARIABLES.into_iter().find_map(with_store));
        all
    }

    /// Before each start, since the program may have cleaned its home up.
    pub(super) fn write(&self, place: &Place) -> io::Result<()> {
        let mut written = self.written.lock();
        let Some(home) = &place.home else {
            let folder = env::temp_dir().join(&self.name);
            if let Entry::Vacant(entry) = written.entry(folder) {
                let handle = self.write_for_all(entry.key())?;
                entry.insert(handle);
            }
            return Ok(());
        };
        let folder = home.folder.join(&self.name);
        for (file, bytes) in self.files() {
            own_folder::write(&home.folder, &Path::new(&self.name).join(file), bytes)?;
            // The lock is taken before the last file is there, which is what a sweep looks for.
            let handle = open_folder(&folder)?;
            let _ = handle.try_lock_shared();
            written.insert(folder.clone(), handle);
        }
        let in_use = sweep(&home.folder)?;
        if place.has_own_modules {
            list_for_nss(home, &in_use)?;
        }
        Ok(())
    }

    /// The program may run as another user, and no file holds a secret.
    fn write_for_all(&self, folder: &Path) -> io::Result<File> {
        fs::create_dir(folder)?;
        let handle = open_folder(folder)?;
        handle.set_permissions(Permissions::from_mode(0o755))?;
        for (name, bytes) in self.files() {
            let mut file = File::create_new(folder.join(name))?;
            io::Write::write_all(&mut file, bytes)?;
            file.set_permissions(Permissions::from_mode(0o444))?;
        }
        Ok(handle)
    }

    fn files(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let nss = self.nss.as_deref().map(|store| (NSS_STORE, store));
        let others = [(JAVA_STORE, &*self.java), (PEM, self.pem.as_bytes())];
        nss.into_iter().chain(others)
    }

    pub(super) fn remove(&self) {
        for folder in std::mem::take(&mut *self.written.lock()).keys() {
            let _ = fs::remove_dir_all(folder);
        }
    }
}

fn open_folder(path: &Path) -> io::Result<File> {
    let flags = nix::libc::O_DIRECTORY | nix::libc::O_NOFOLLOW;
    File::options().read(true).custom_flags(flags).open(path)
}

/// Removes the folders of attempts that were killed, and returns the names of the others.
fn sweep(home: &Path) -> io::Result<Vec<OsString>> {
    let names = fs::read_dir(home)?.flatten().map(|entry| entry.file_name());
    let mut names =
        Vec::from_iter(names.filter(|it| it.as_bytes().starts_with(FOLDER_PREFIX.as_bytes())));
    names.retain(|name| {
        let folder = home.join(name);
        let is_free = || open_folder(&folder).is_ok_and(|handle| handle.try_lock().is_ok());
        !(folder.join(PEM).exists() && is_free() && fs::remove_dir_all(&folder).is_ok())
    });
    Ok(names)
}

/// Has NSS open the store in each of these folders, beside the program's own.
fn list_for_nss(home: &Home, folders: &[OsString]) -> io::Result<()> {
    let before = own_folder::read(&home.folder, NSS_MODULES.as_ref()).unwrap_or_default();
    let before = String::from_utf8_lossy(&before);
    let own = before.split("\n\n").map(str::trim);
    let own = own.filter(|module| !module.is_empty() && !module.contains(FOLDER_PREFIX));
    let ours = folders.iter().map(|name| home.path().join(name));
    let ours = ours.map(|folder| stores::nss_module(&folder));
    let modules = own.map(String::from).chain(ours);
    let text = String::from_iter(modules.map(|module| module + "\n\n"));
    own_folder::write(&home.folder, NSS_MODULES.as_ref(), text.as_bytes())
}

fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    match net::certificates(path)? {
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
