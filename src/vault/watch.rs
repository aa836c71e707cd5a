//! Notices when a secret's source has a new value.

use std::time::Duration;

use super::error::Unavailable;
use super::secrets::Vault;
use super::source;
use crate::config::SecretSource;
use crate::secret::Secret;

/// How soon `secret set` reaches a running attempt.
const STORE_PERIOD: Duration = Duration::from_secs(1);

pub(crate) struct Watch<'a> {
    vault: &'a Vault,
    name: &'a str,
    source: &'a SecretSource,
    /// `refresh_seconds`. With it, a failure is tried again and reported at each period. Without it
    /// the source is the store, and each change there is acted on once.
    refresh: Option<Duration>,
    /// The value that needs no action. `None` if the store has none.
    known: Option<Secret>,
}

impl<'a> Watch<'a> {
    /// `None` for a secret that is read only once.
    pub(crate) fn new(vault: &'a Vault, name: &'a str, value: Secret) -> Option<Self> {
        let spec = vault.config.secrets.get(name)?;
        let is_stored = matches!(spec.source, SecretSource::Stored(_));
        (is_stored || spec.refresh.is_some()).then_some(Self {
            vault,
            name,
            source: &spec.source,
            refresh: spec.refresh,
            known: Some(value),
        })
    }

    /// Reads the source again and again, until it fails or gives a new value.
    pub(crate) async fn next(&mut self) -> Result<Secret, Unavailable> {
        let vault = self.vault;
        loop {
            tokio::time::sleep(self.refresh.unwrap_or(STORE_PERIOD)).await;
            let read = source::read(self.source, &vault.keeper, &vault.state_dir).await;
            let is_known = match (&read, &self.known) {
                (Ok(value), Some(known)) => known.matches(value.expose().as_bytes()),
                (Err(_), None) => true,
                _ => false,
            };
            if is_known {
                continue;
            }
            if self.refresh.is_none() {
                self.known = read.as_ref().ok().cloned();
            }
            let value = read.map_err(|error| vault.explain(self.name, error))?;
            vault.protect(self.name, &value);
            return Ok(value);
        }
    }

    /// Every server has taken this value.
    pub(crate) fn applied(&mut self, value: Secret) {
        self.known = Some(value);
    }
}
