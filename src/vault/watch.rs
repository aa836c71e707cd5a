//! Notices when a secret's source has a new value.

use std::time::Duration;

use tokio::time::{Instant, sleep};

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
    /// The time between two readings.
    period: Duration,
    /// `refresh_seconds`. A reading that did not help is acted on again after this long, and
    /// without it only once.
    retry: Option<Duration>,
    /// The value that every server has. After a rotation that failed, only some may have it.
    applied: Option<Secret>,
    /// The last reading that was acted on in vain, with `None` for a failure to read.
    tried: Option<(Option<Secret>, Instant)>,
}

impl<'a> Watch<'a> {
    /// `None` for a secret that is read only once.
    pub(crate) fn new(vault: &'a Vault, name: &'a str, value: Secret) -> Option<Self> {
        let spec = vault.config.secrets.get(name)?;
        let of_store = matches!(spec.source, SecretSource::Stored(_)).then_some(STORE_PERIOD);
        Some(Self {
            vault,
            name,
            source: &spec.source,
            period: spec.refresh.into_iter().chain(of_store).min()?,
            retry: spec.refresh,
            applied: Some(value),
            tried: None,
        })
    }

    /// Reads the source again and again, until it fails or gives a new value.
    pub(crate) async fn next(&mut self) -> Result<Secret, Unavailable> {
        let vault = self.vault;
        loop {
            sleep(self.period).await;
            let read = source::read(self.source, &vault.keeper, &vault.state_dir).await;
            let reading = read.as_ref().ok();
            if reading.is_some() && same(reading, self.applied.as_ref()) {
                self.tried = None;
                continue;
            }
            if let Some((tried, at)) = &self.tried
                && same(reading, tried.as_ref())
                && self.retry.is_none_or(|retry| at.elapsed() < retry)
            {
                continue;
            }
            self.tried = Some((reading.cloned(), Instant::now()));
            let value = read.map_err(|error| vault.explain(self.name, error))?;
            vault.protect(self.name, &value);
            self.applied = None;
            return Ok(value);
        }
    }

    /// Every server has taken this value.
    pub(crate) fn applied(&mut self, value: Secret) {
        self.applied = Some(value);
    }
}

fn same(one: Option<&Secret>, other: Option<&Secret>) -> bool {
    match (one, other) {
        (Some(one), Some(other)) => one.matches(other.expose().as_bytes()),
        _ => one.is_none() && other.is_none(),
    }
}
