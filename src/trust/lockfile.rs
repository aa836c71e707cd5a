//! `valet.lock`: the tool definitions that the owner has reviewed.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::Config;
use crate::files::{self, Replacement};
use crate::hosted::{Digests, Pinned, Tool};
use crate::scrub::Scrubber;
use crate::text::{DecodeError, decode};

const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Lock {
    version: u64,
    servers: BTreeMap<String, Pins>,
}

type Pins = BTreeMap<String, Pin>;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Pin {
    /// Of the definition, as the release that wrote the lock scrubbed it.
    digest: String,
    /// What a reviewer reads, and what `check` shows a change against.
    definition: Value,
}

impl Pin {
    /// The definition as we would scrub it now, which is how it is compared with the live one.
    fn rescrubbed(&self, name: &str, scrubber: &Scrubber) -> Pinned {
        Pinned::new(name, self.definition.to_string().into(), scrubber)
    }
}

#[derive(Debug, thiserror::Error)]
enum LockError {
    #[error(transparent)]
    Unreadable(#[from] std::io::Error),
    #[error(transparent)]
    NotText(#[from] DecodeError),
    #[error("{0}; restore the file, or delete it and run `mcp-valet check --pin`")]
    Damaged(#[from] serde_json::Error),
    #[error("it has version {0} and this mcp-valet reads version {VERSION}; upgrade mcp-valet")]
    Version(u64),
}

impl Default for Lock {
    fn default() -> Self {
        Self {
            version: VERSION,
            servers: BTreeMap::new(),
        }
    }
}

/// `None` when the attempt file came over a pipe.
pub(crate) fn path(config: &Config) -> Option<PathBuf> {
    Some(config.origin.path.as_ref()?.with_file_name("valet.lock"))
}

impl Lock {
    /// An absent lock pins nothing. One that cannot be understood is an error, never "no pins".
    pub(crate) fn read(config: &Config) -> Result<Self, String> {
        let Some(path) = path(config) else {
            return Ok(Self::default());
        };
        // Reading a pipe or a device would never end.
        let bytes = fs::metadata(&path).and_then(|found| match found.is_file() {
            true => fs::read(&path),
            false => Err(std::io::Error::other("it is not a regular file")),
        });
        let lock = match bytes {
            Ok(bytes) => Self::parse(&bytes),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            Err(error) => Err(error.into()),
        };
        lock.map_err(|why| format!("{}: {why}", path.display()))
    }

    fn parse(bytes: &[u8]) -> Result<Self, LockError> {
        let text = &decode(bytes)?;
        match serde_json::from_str::<Value>(text)?["version"].as_u64() {
            Some(version) if version != VERSION => Err(LockError::Version(version)),
            _ => Ok(serde_json::from_str(text)?),
        }
    }

    /// One server's pinned definitions, by name.
    pub(crate) fn definitions(&self, slug: &str, scrubber: &Scrubber) -> BTreeMap<String, Value> {
        let pins = self.servers.get(slug).into_iter().flatten();
        let pins = pins.map(|(name, pin)| pin.rescrubbed(name, scrubber));
        pins.map(|pin| (pin.name, pin.definition)).collect()
    }

    /// `None` if the server is not pinned.
    pub(crate) fn digests(&self, slug: &str, scrubber: &Scrubber) -> Option<Digests> {
        let digests = self.servers.get(slug)?.iter().map(|(name, pin)| {
            let now = pin.rescrubbed(name, scrubber);
            (now.name, [pin.digest.clone(), now.digest])
        });
        Some(digests.collect())
    }

    /// The attempt with every pinned server hosted, since only the gate can hold one to its pins.
    pub(crate) fn enforceable<'a>(&self, config: &'a Config) -> Cow<'a, Config> {
        let mut config = Cow::Borrowed(config);
        if !self.servers.is_empty() {
            for server in &mut config.to_mut().servers {
                server.needs_hosting |= self.servers.contains_key(&server.slug);
            }
        }
        config
    }

    /// Replaces one server's pins. The others stay: they may belong to another profile or file.
    pub(crate) fn pin(&mut self, slug: &str, tools: &[Tool]) {
        let pins = tools.iter().map(|tool| {
            let pin = Pin {
                digest: tool.digest.clone(),
                definition: tool.definition.clone(),
            };
            (tool.name.clone(), pin)
        });
        self.servers.insert(slug.to_owned(), pins.collect());
    }

    /// Atomic, and with ordinary permissions, since the file is meant to be committed.
    pub(crate) fn write(&self, path: &Path) -> std::io::Result<()> {
        let text = serde_json::to_string_pretty(self)? + "\n";
        let old = files::if_found(fs::read(path))?;
        let replacement = match &old {
            Some(old) => Replacement::of(path, old)?,
            None => Replacement::of_nothing(path)?,
        };
        replacement.finish(text.as_bytes())
    }
}

/// One place where a definition differs from its pin. An absent side is null.
#[derive(Serialize)]
pub(crate) struct Change {
    /// Such as `inputSchema.properties.path`.
    pub at: String,
    pub pinned: Value,
    pub now: Value,
}

pub(crate) fn changes(pinned: &Value, now: &Value) -> Vec<Change> {
    let mut found = Vec::new();
    let nothing = Value::Object(Default::default());
    compare(
        "",
        if pinned.is_null() { &nothing } else { pinned },
        now,
        &mut found,
    );
    found
}

fn compare(at: &str, pinned: &Value, now: &Value, found: &mut Vec<Change>) {
    if let (Value::Object(before), Value::Object(after)) = (pinned, now) {
        for key in before
            .keys()
            .chain(after.keys().filter(|key| !before.contains_key(*key)))
        {
            let at = if at.is_empty() {
                key.clone()
            } else {
                format!("{at}.{key}")
            };
            compare(&at, &pinned[key], &now[key], found);
        }
    } else if pinned != now {
        found.push(Change {
            at: at.to_owned(),
            pinned: pinned.clone(),
            now: now.clone(),
        });
    }
}
