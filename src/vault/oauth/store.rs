//! One server's login, in a private file that several processes share.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize, Serializer};
use zeroize::Zeroizing;

use super::error::Error;
use crate::files::{self, LoadError};
use crate::scrub::Scrubber;
use crate::secret::Secret;

const VERSION: u32 = 1;
/// A token is renewed this long before it expires, or half-way through a shorter life.
const MARGIN: TimeDelta = TimeDelta::seconds(60);

/// A secret that is written out: into the store, or to the process that refreshes.
#[derive(Clone, Deserialize)]
pub(super) struct Exposed(pub Secret);

impl Serialize for Exposed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.expose())
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Record {
    version: u32,
    /// False in a file that was written when servers whose URLs differ only in the query shared one.
    #[serde(default)]
    named_by_query: bool,
    /// The authorization server that the rest belongs to.
    pub issuer: Option<String>,
    /// What the last login asked for.
    pub scopes: Vec<String>,
    /// What requests were refused for.
    pub wanted: Vec<String>,
    pub session: Option<Session>,
}

/// Tells one login from the next, which may be another account's. A refresh keeps it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LoginId(uuid::Uuid);

impl LoginId {
    pub(super) fn new() -> Self {
        Self(uuid::Uuid::new_v4())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Session {
    #[serde(default)]
    pub id: LoginId,
    pub token_endpoint: String,
    pub resource: Option<String>,
    pub client: Client,
    pub tokens: Tokens,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Client {
    pub id: String,
    /// From dynamic registration. A configured secret is never stored.
    pub secret: Option<Exposed>,
    pub method: Method,
}

/// How a client proves itself to the token endpoint.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Method {
    None,
    ClientSecretBasic,
    ClientSecretPost,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Tokens {
    pub access: Exposed,
    pub refresh: Option<Exposed>,
    pub issued_at: DateTime<Utc>,
    pub expires_at: Option<DateTime<Utc>>,
}

impl Tokens {
    pub(super) fn are_due(&self) -> bool {
        (self.expires_at)
            .is_some_and(|end| end - Utc::now() <= MARGIN.min((end - self.issued_at) / 2))
    }

    pub(super) fn have_expired(&self) -> bool {
        self.expires_at.is_some_and(|end| end <= Utc::now())
    }

    /// The time counts too, since a refresh may give the same access token a longer life.
    pub(super) fn are(&self, other: &Self) -> bool {
        self.issued_at == other.issued_at
            && self.access.0.matches(other.access.0.expose().as_bytes())
    }
}

impl Session {
    /// From now on its secrets are scrubbed. Gives the warnings about those that are too short.
    pub(super) fn protect(&self, slug: &str, scrubber: &Scrubber) -> Vec<String> {
        let Tokens {
            access, refresh, ..
        } = &self.tokens;
        let all = [Some(access), refresh.as_ref(), self.client.secret.as_ref()];
        let added = (all.into_iter().flatten())
            .map(|value| scrubber.add(&format!("oauth:{slug}"), &value.0));
        added
            .filter_map(|added| Some(added.err()?.to_string()))
            .collect()
    }
}

#[derive(Clone)]
pub(super) struct Store {
    path: PathBuf,
    /// For a URL with a query: the file of the same URL without it.
    without_query: Option<PathBuf>,
}

/// Whoever changes the record holds this from reading to writing.
pub(super) struct Locked<'a> {
    store: &'a Store,
    _lock: File,
}

impl Store {
    pub(super) fn at(path: PathBuf, without_query: Option<PathBuf>) -> Self {
        Self {
            path,
            without_query,
        }
    }

    fn failed(&self, error: impl Into<LoadError>) -> Error {
        Error::Store(self.path.clone(), Arc::new(error.into()))
    }

    fn draft(&self) -> PathBuf {
        files::with_suffix(&self.path, ".tmp")
    }

    /// Needs no lock, since the file is replaced in one step. A damaged file is no login.
    pub(super) fn read(&self) -> Result<Record, Error> {
        match self.load()? {
            Some(record) => Ok(record),
            None => Ok(self.migrate()?.unwrap_or_default()),
        }
    }

    fn load(&self) -> Result<Option<Record>, Error> {
        match files::load(&self.path, VERSION) {
            Err(LoadError::Damaged) => Ok(Some(Record::default())),
            loaded => loaded.map_err(|error| self.failed(error)),
        }
    }

    /// A file that was shared does not say which query it is for, so the first to use it gets it.
    /// It is moved and not copied, since a refresh token may be good for only one use.
    fn migrate(&self) -> Result<Option<Record>, Error> {
        let Some(path) = &self.without_query else {
            return Ok(None);
        };
        let shared = Self::at(path.clone(), None);
        let is_unclaimed = || Ok::<_, Error>(shared.load()?.is_some_and(|it| !it.named_by_query));
        if is_unclaimed()? {
            let _locked = shared.lock()?;
            if is_unclaimed()? && !self.path.exists() {
                fs::rename(path, &self.path).map_err(|error| self.failed(error))?;
            }
        }
        self.load()
    }

    /// Blocks until no other process refreshes this login, or for `limit`. This lock is apart from
    /// the record's, so that a token endpoint that hangs holds up neither `login` nor `logout`.
    pub(super) fn refresh_lock(&self, limit: Duration) -> Result<File, Error> {
        let began = Instant::now();
        loop {
            match files::lock(&self.path.with_extension("lock")) {
                Err(error)
                    if error.kind() == io::ErrorKind::TimedOut && began.elapsed() < limit => {}
                locked => return locked.map_err(|error| self.failed(error)),
            }
        }
    }

    /// Blocks.
    pub(super) fn lock(&self) -> Result<Locked<'_>, Error> {
        let lock = || {
            files::private_dir(self.path.parent().unwrap_or(Path::new("")))?;
            let lock = files::lock(&self.path.with_extension("write-lock"))?;
            // A whole draft is from a writer that was killed, and has the only good refresh token.
            if let Ok(Some(_)) = files::load::<Record>(&self.draft(), VERSION) {
                fs::rename(self.draft(), &self.path)?;
            }
            io::Result::Ok(lock)
        };
        let _lock = lock().map_err(|error| self.failed(error))?;
        Ok(Locked { store: self, _lock })
    }

    /// Blocks. Writes nothing if `change` fails.
    pub(super) fn update(
        &self,
        change: impl FnOnce(&mut Record) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let locked = self.lock()?;
        let mut record = self.read()?;
        change(&mut record)?;
        locked.write(&mut record)
    }

    /// Does `work` on another thread, so that a slow disk or a held lock stalls no other server.
    pub(super) async fn aside<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let store = self.clone();
        let done = tokio::task::spawn_blocking(move || work(&store)).await;
        done.map_err(|error| self.failed(io::Error::from(error)))?
    }
}

impl Locked<'_> {
    pub(super) fn write(&self, record: &mut Record) -> Result<(), Error> {
        record.version = VERSION;
        record.named_by_query = true;
        let mut bytes = Zeroizing::new(Vec::with_capacity(16 << 10));
        (serde_json::to_writer_pretty(&mut *bytes, record).map_err(io::Error::from))
            .and_then(|()| files::replace_durably(&self.store.path, &bytes))
            .map_err(|error| self.store.failed(error))
    }

    pub(super) fn remove(&self) -> Result<(), Error> {
        let paths = [self.store.draft(), self.store.path.clone()];
        (paths
            .iter()
            .try_for_each(|path| files::if_found(fs::remove_file(path)).map(drop)))
        .map_err(|error| self.store.failed(error))
    }
}
