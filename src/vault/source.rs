//! Reads one value from one source, bounded in time and size.

use std::env;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::timeout;
use zeroize::Zeroizing;

use super::dotenv::{self, DotenvError};
use super::error::{Cause, InvalidValue};
use super::store::Store;
use crate::config::SecretSource;
use crate::process::Keeper;
use crate::process::helper::{self, Finished};
use crate::secret::Secret;
use crate::text::decode_lossy;

pub(crate) const MOST_BYTES: usize = 1 << 20;
/// Long enough for a password manager to ask for a fingerprint.
const TIMEOUT: Duration = Duration::from_secs(60);

/// A command's output is kept apart until every secret that it could show is known.
pub(super) struct ReadError {
    pub cause: Cause,
    pub output: Option<Box<Finished>>,
}

impl From<Cause> for ReadError {
    fn from(cause: Cause) -> Self {
        let output = None;
        Self { cause, output }
    }
}

pub(super) async fn read(
    source: &SecretSource,
    keeper: &Keeper,
    state_dir: &Path,
) -> Result<Secret, ReadError> {
    let (shown, value) = match source {
        SecretSource::Value(value) => ("its value".to_owned(), accept(value.expose().as_bytes())),
        SecretSource::Env(name) => {
            let value = env::var_os(name).ok_or_else(|| Cause::Unset(name.clone()))?;
            let value = Zeroizing::new(value.into_vec());
            (format!("the variable {name}"), accept(&value))
        }
        SecretSource::File(path) => {
            let (shown, bytes) = load(path).await?;
            (shown, accept_output(&bytes))
        }
        SecretSource::Dotenv { path, key } => read_dotenv(path, key).await?,
        SecretSource::Stored(name) => {
            let shown = format!("the stored secret {name}");
            let (store, wanted) = (Store::new(state_dir), name.clone());
            let read = in_time(&shown, spawn_blocking(move || store.get(&wanted))).await?;
            let read = read.map_err(|error| Cause::Unreadable(shown.clone(), error.into()))?;
            let value = read.map_err(Cause::Store)?;
            let value = value.ok_or_else(|| Cause::NotStored(name.clone()))?;
            (shown, accept(value.expose().as_bytes()))
        }
        SecretSource::Command(words) => return read_command(words, keeper).await,
    };
    Ok(value.map_err(|why| Cause::Invalid(shown, why))?)
}

/// What to call the file, and its bytes. It may be a pipe, or on a disk that hangs.
async fn load(path: &Path) -> Result<(String, Zeroizing<Vec<u8>>), Cause> {
    let (shown, path) = (format!("the file {}", path.display()), path.to_owned());
    let read = in_time(&shown, spawn_blocking(move || read_file(&path))).await?;
    match read.unwrap_or_else(|error| Err(error.into())) {
        Ok(bytes) => Ok((shown, bytes)),
        Err(error) => Err(Cause::Unreadable(shown, error)),
    }
}

async fn read_dotenv(
    path: &Path,
    key: &str,
) -> Result<(String, Result<Secret, InvalidValue>), Cause> {
    let (file, bytes) = load(path).await?;
    let text = match decode_lossy(&bytes) {
        _ if bytes.len() > MOST_BYTES => return Ok((file, Err(InvalidValue::TooLarge))),
        Err(why) => return Err(Cause::Unreadable(file, io::Error::other(why))),
        Ok(text) => text,
    };
    let shown = format!("{key} in {file}");
    match dotenv::parse(&text).remove(key) {
        // A bad byte in a comment does no harm, but one in the value would change it.
        Some(Ok(value)) if value.expose().contains(char::REPLACEMENT_CHARACTER) => {
            Ok((shown, Err(InvalidValue::NotText)))
        }
        Some(Ok(value)) => Ok((shown, accept(value.expose().as_bytes()))),
        Some(Err(why)) => Err(Cause::Dotenv(shown, why)),
        None => Err(Cause::Dotenv(shown, DotenvError::Absent)),
    }
}

async fn read_command(words: &[String], keeper: &Keeper) -> Result<Secret, ReadError> {
    let shown = format!("the command {:?}", words.first().map_or("", String::as_str));
    let env = env::vars_os().collect();
    let run = helper::run(keeper, words, env, b"", Some(MOST_BYTES + 1));
    let output = in_time(&shown, run).await?.map_err(Cause::Spawn)?;
    let cause = match (accept_output(&output.stdout), output.exit.success()) {
        (Ok(value), true) => return Ok(value),
        (Err(why), true) | (Err(why @ InvalidValue::TooLarge), _) => {
            Cause::Invalid(format!("the output of {shown}"), why)
        }
        (_, false) => Cause::Failed(shown, output.exit),
    };
    let output = Some(Box::new(output));
    Err(ReadError { cause, output })
}

async fn in_time<T>(shown: &str, work: impl Future<Output = T>) -> Result<T, Cause> {
    let late = |_| Cause::TimedOut(shown.to_owned(), TIMEOUT.as_secs());
    timeout(TIMEOUT, work).await.map_err(late)
}

fn read_file(path: &Path) -> io::Result<Zeroizing<Vec<u8>>> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(8 << 10));
    let mut file = File::open(path)?.take(MOST_BYTES as u64 + 1);
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// What a file or a command gives, without a byte order mark or surrounding white space.
pub(crate) fn accept_output(bytes: &[u8]) -> Result<Secret, InvalidValue> {
    if bytes.len() > MOST_BYTES {
        return Err(InvalidValue::TooLarge);
    }
    match encoding_rs::UTF_8.decode_with_bom_removal(bytes) {
        (text, false) => accept(text.as_bytes().trim_ascii()),
        (_, true) => Err(InvalidValue::NotText),
    }
}

/// The bytes as a secret, if they could be put into a variable.
pub(super) fn accept(bytes: &[u8]) -> Result<Secret, InvalidValue> {
    match str::from_utf8(bytes) {
        _ if bytes.len() > MOST_BYTES => Err(InvalidValue::TooLarge),
        Ok(text) if text.trim().is_empty() => Err(InvalidValue::Empty),
        Ok(text) if !text.contains('\0') => Ok(Secret::new(text.to_owned())),
        _ => Err(InvalidValue::NotText),
    }
}
