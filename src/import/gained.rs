//! Notices the servers that a client's config has gained, since `run` gives the agent none of them.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::choices::{Choices, client_of};
use super::find::ClientFile;
use crate::agents::{Client, usual_places};
use crate::config::Config;
use crate::files;
use crate::text::sha256;

const VERSION: u32 = 1;

/// The names that an attempt file's owner has been told of, and may have left out on purpose.
#[derive(Serialize, Deserialize)]
struct Seen {
    version: u32,
    servers: BTreeSet<String>,
}

/// Each server of this client that the attempt file lacks, with its config. It names one only once.
pub(crate) fn gained(config: &Config, client: Client, state_dir: &Path) -> Vec<(String, String)> {
    let here = env::current_dir().unwrap_or_default();
    let places = usual_places().into_iter().map(|path| here.join(path));
    let places = places.filter(|path| client_of(path) == Some(client.name()) && path.is_file());
    let files = Vec::from_iter(places.filter_map(|path| ClientFile::read(&path, &here).ok()));
    note(config, &files, state_dir)
}

/// Takes the servers of these configs as seen, and returns those that were not.
pub(crate) fn note(
    config: &Config,
    files: &[ClientFile],
    state_dir: &Path,
) -> Vec<(String, String)> {
    let Some(record) = record(config, state_dir) else {
        return Vec::new();
    };
    let Ok(seen) = files::load::<Seen>(&record, VERSION) else {
        return Vec::new();
    };
    let mut servers = seen.map(|seen| seen.servers).unwrap_or_default();
    let (known, mut new) = (servers.len(), Vec::new());
    for file in files {
        let mut entries = file.entries();
        entries
            .retain(|entry| entry.applies && !entry.is_disabled() && !servers.contains(entry.name));
        if entries.is_empty() {
            continue;
        }
        let choices = Choices::of(file);
        for entry in entries
            .iter()
            .filter(|entry| choices.objection(entry.name).is_none())
        {
            servers.insert(entry.name.to_owned());
            if !config
                .servers
                .iter()
                .any(|it| it.slug.eq_ignore_ascii_case(entry.name))
            {
                new.push((entry.name.to_owned(), file.name.clone()));
            }
        }
    }
    if servers.len() > known {
        // If this fails, they are only named again.
        let _ = write(&record, servers);
    }
    new
}

fn write(record: &Path, servers: BTreeSet<String>) -> std::io::Result<()> {
    record.parent().map_or(Ok(()), files::private_dir)?;
    files::replace(
        record,
        &serde_json::to_vec(&Seen {
            version: VERSION,
            servers,
        })?,
    )
}

/// A runner's servers do not come from a client's config.
fn record(config: &Config, state_dir: &Path) -> Option<PathBuf> {
    let path = config
        .origin
        .path
        .as_ref()
        .filter(|_| !config.origin.registry)?;
    let name = sha256(path.canonicalize().ok()?.as_os_str().as_encoded_bytes());
    Some(state_dir.join(format!("seen/{name}.json")))
}
