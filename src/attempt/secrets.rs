//! Fetches secrets: side by side, bounded in time and size, and only those that are asked for.

use std::collections::BTreeMap;
use std::env;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ring::rand::{SecureRandom, SystemRandom};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;
use zeroize::Zeroizing;

use super::Error;
use super::command::{self, Finished};
use super::reporter::Reporter;
use crate::config::{Config, SecretSource};
use crate::process::Keeper;
use crate::secret::Secret;
use crate::text::hex;

pub(super) type Values = BTreeMap<String, Secret>;

const MOST_BYTES: usize = 1 << 20;
const TOO_LARGE: &str = "is larger than 1 MiB";
/// Long enough for a password manager to ask for a fingerprint.
const PATIENCE: Duration = Duration::from_secs(60);

/// Why a source gave no value. A command's output is kept apart until it can be scrubbed.
struct Unresolved {
    why: String,
    output: Option<Finished>,
}

impl From<String> for Unresolved {
    fn from(why: String) -> Self {
        Self { why, output: None }
    }
}

/// Where the secret of this name comes from. Reads nothing.
pub(super) fn locate(config: &Config, name: &str) -> Result<SecretSource, Error> {
    if let Some(manifest) = &config.credential_references
        && !manifest.iter().any(|listed| listed == name)
    {
        let why = "it is not listed in credential_references";
        return Err(Error {
            reason: Some("not_in_manifest"),
            ..unresolved(name, why)
        });
    }
    if let Some(spec) = config.secrets.get(name) {
        return Ok(spec.source.clone());
    }
    let one_segment = !matches!(name, "" | "." | "..") && !name.contains(['/', '\\', '\0']);
    match &config.credentials_dir {
        Some(dir) if one_segment => Ok(SecretSource::File(dir.join(name))),
        Some(_) => Err(unresolved(
            name,
            "a reference into credentials_dir must be a plain file name",
        )),
        None => Err(unresolved(
            name,
            "add it under [secrets], or set credentials_dir",
        )),
    }
}

fn unresolved(name: &str, why: &str) -> Error {
    let error = Error::new(
        "secret_unresolved",
        format!("the secret {name:?} is not available: {why}"),
    );
    Error {
        reason: Some("not_installed"),
        ..error.of_secret(name)
    }
}

/// Fetches from each source, and gives every value to the scrubber. The order is kept.
pub(super) async fn fetch(
    sources: Vec<(String, SecretSource)>,
    keeper: &Keeper,
    reporter: &Arc<Reporter>,
) -> Vec<(String, Result<Secret, Error>)> {
    let mut tasks = JoinSet::new();
    for (index, (name, source)) in sources.into_iter().enumerate() {
        let keeper = keeper.clone();
        tasks.spawn(async move { (index, name, read(&source, &keeper).await) });
    }
    let mut results = tasks.join_all().await;
    results.sort_by_key(|(index, ..)| *index);
    for (_, name, result) in &results {
        if let Ok(value) = result {
            reporter.protect(name, value);
        }
    }
    let explained = results.into_iter().map(|(_, name, result)| {
        let result = result.map_err(|failure| explain(&name, failure, reporter));
        (name, result)
    });
    explained.collect()
}

/// The bearer is the agent's to know, so it is not scrubbed.
pub(super) async fn bearer(
    source: Option<&SecretSource>,
    keeper: &Keeper,
    reporter: &Reporter,
) -> Result<Secret, Error> {
    let Some(source) = source else {
        let mut bytes = Zeroizing::new([0; 32]);
        SystemRandom::new()
            .fill(&mut *bytes)
            .map_err(|_| Error::new("internal", "the system gave no random bytes"))?;
        return Ok(Secret::new(hex(&*bytes)));
    };
    let bearer = read(source, keeper)
        .await
        .map_err(|failure| explain("bearer", failure, reporter))?;
    if !bearer.expose().bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(unresolved(
            "bearer",
            "it goes into a header, so it must be printable ASCII without spaces",
        ));
    }
    Ok(bearer)
}

fn explain(name: &str, Unresolved { mut why, output }: Unresolved, reporter: &Reporter) -> Error {
    if let Some(output) = output {
        // A command that fails may have printed the value all the same, and traced it on stderr.
        if let Ok(value) = accept_output(&output.stdout) {
            let _ = reporter.scrubber.add(name, &value);
        }
        why += &output.stderr.quoted(&reporter.scrubber);
    }
    unresolved(name, &why)
}

/// One value from one source. An error is a clause that names the source and the fix.
async fn read(source: &SecretSource, keeper: &Keeper) -> Result<Secret, Unresolved> {
    let late = |what: String| format!("{what} gave no value within {} s", PATIENCE.as_secs());
    match source {
        SecretSource::Value(value) => {
            Ok(accept(value.expose().as_bytes()).map_err(|why| format!("its value {why}"))?)
        }
        SecretSource::Env(variable) => {
            let value = env::var_os(variable)
                .ok_or_else(|| format!("the variable {variable} is not set; export it first"))?;
            let value = Zeroizing::new(value.into_vec());
            Ok(accept(&value).map_err(|why| format!("the variable {variable} {why}"))?)
        }
        SecretSource::File(path) => {
            let (shown, path) = (format!("the file {}", path.display()), path.clone());
            // It may be a pipe, or on a disk that hangs.
            let read = timeout(PATIENCE, spawn_blocking(move || read_file(path))).await;
            let read = read
                .map_err(|_| late(shown.clone()))?
                .unwrap_or_else(|error| Err(error.into()));
            let bytes = read.map_err(|error| format!("{shown} cannot be read: {error}"))?;
            Ok(accept_output(&bytes).map_err(|why| format!("{shown} {why}"))?)
        }
        SecretSource::Command(words) => {
            let shown = format!("the command {:?}", words.first().map_or("", String::as_str));
            let run = command::run(
                keeper,
                words,
                env::vars_os().collect(),
                b"",
                Some(MOST_BYTES + 1),
            );
            let output = timeout(PATIENCE, run)
                .await
                .map_err(|_| late(shown.clone()))??;
            let why = match accept_output(&output.stdout) {
                Err(TOO_LARGE) => format!("the output of {shown} {TOO_LARGE}"),
                _ if !output.exit.success() => format!("{shown} ended with {}", output.exit),
                Ok(value) => return Ok(value),
                Err(why) => format!("the output of {shown} {why}"),
            };
            Err(Unresolved {
                why,
                output: Some(output),
            })
        }
    }
}

fn read_file(path: PathBuf) -> std::io::Result<Zeroizing<Vec<u8>>> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(8 << 10));
    File::open(path)?
        .take(MOST_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// What a file or a command gives, without a BOM or surrounding white space.
fn accept_output(bytes: &[u8]) -> Result<Secret, &'static str> {
    if bytes.len() > MOST_BYTES {
        return Err(TOO_LARGE);
    }
    accept(
        bytes
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(bytes)
            .trim_ascii(),
    )
}

/// The bytes as a secret, if they could be put into a variable.
pub(super) fn accept(bytes: &[u8]) -> Result<Secret, &'static str> {
    match str::from_utf8(bytes) {
        _ if bytes.len() > MOST_BYTES => Err(TOO_LARGE),
        Ok(text) if text.trim().is_empty() => Err("is empty"),
        Ok(text) if !text.contains('\0') => Ok(Secret::new(text.to_owned())),
        _ => Err("is not UTF-8 text without NUL bytes; store it as UTF-8, or in base64"),
    }
}
