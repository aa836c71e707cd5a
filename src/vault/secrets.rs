//! Finds, fetches and refreshes secrets by name, and only those that are asked for.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use ring::rand::{SecureRandom, SystemRandom};
use tokio::task::JoinSet;
use zeroize::Zeroizing;

use super::error::{Cause, InvalidValue, Unavailable};
use super::source::{self, ReadError};
use crate::config::{Config, SecretSource};
use crate::process::Keeper;
use crate::scrub::Scrubber;
use crate::secret::Secret;
use crate::text::hex;

pub(crate) type Values = BTreeMap<String, Secret>;

#[derive(Clone)]
pub(crate) struct Vault {
    pub config: Arc<Config>,
    pub keeper: Keeper,
    pub state_dir: PathBuf,
    pub scrubber: Scrubber,
    pub warn: Arc<dyn Fn(&str) + Send + Sync>,
}

impl Vault {
    /// Where the secret of this name comes from. Reads nothing.
    pub(crate) fn locate(&self, name: &str) -> Result<SecretSource, Unavailable> {
        let config = &self.config;
        if let Some(manifest) = &config.credential_references
            && !manifest.iter().any(|listed| listed == name)
        {
            return Err(Cause::NotInManifest.of(name));
        }
        let one_segment = !matches!(name, "" | "." | "..") && !name.contains(['/', '\\', '\0']);
        match (config.secrets.get(name), &config.credentials_dir) {
            (Some(spec), _) => Ok(spec.source.clone()),
            (None, Some(dir)) if one_segment => Ok(SecretSource::File(dir.join(name))),
            (None, Some(_)) => Err(Cause::NotAFileName.of(name)),
            (None, None) => Err(Cause::NoSource.of(name)),
        }
    }

    /// Reads the sources side by side. The order is kept.
    pub(crate) async fn fetch(
        &self,
        sources: Vec<(String, SecretSource)>,
    ) -> Vec<Result<(String, Secret), Unavailable>> {
        let mut tasks = JoinSet::new();
        for (index, (name, source)) in sources.into_iter().enumerate() {
            let (keeper, state_dir) = (self.keeper.clone(), self.state_dir.clone());
            tasks.spawn(async move {
                (
                    index,
                    name,
                    source::read(&source, &keeper, &state_dir).await,
                )
            });
        }
        let mut results = tasks.join_all().await;
        results.sort_by_key(|(index, ..)| *index);
        // A warning is scrubbed, so one between two secrets would have the scrubber index them anew.
        let warnings = results
            .iter()
            .filter_map(|(_, name, result)| self.scrubber.add(name, result.as_ref().ok()?).err());
        for warning in warnings.collect::<Vec<_>>() {
            (self.warn)(&warning.to_string());
        }
        let explained = results.into_iter().map(|(_, name, result)| match result {
            Ok(value) => Ok((name, value)),
            Err(error) => Err(self.explain(&name, error)),
        });
        explained.collect()
    }

    /// Takes a new value from the runner.
    pub(crate) fn accept(&self, name: &str, value: &str) -> Result<Secret, InvalidValue> {
        source::accept(value.as_bytes()).inspect(|value| self.protect(name, value))
    }

    /// The bearer that the file sets. It is the agent's to know, so it is not scrubbed.
    pub(crate) async fn bearer(&self) -> Result<Option<Secret>, Unavailable> {
        let Some(source) = &self.config.bearer else {
            return Ok(None);
        };
        match source::read(source, &self.keeper, &self.state_dir).await {
            Ok(value) if value.expose().bytes().all(|b| b.is_ascii_graphic()) => Ok(Some(value)),
            Ok(_) => Err(Cause::NotForAHeader.of("bearer")),
            Err(error) => Err(self.explain("bearer", error)),
        }
    }

    /// From now on `value` is scrubbed from everything that leaves.
    pub(super) fn protect(&self, name: &str, value: &Secret) {
        if let Err(too_short) = self.scrubber.add(name, value) {
            (self.warn)(&too_short.to_string());
        }
    }

    pub(super) fn explain(
        &self,
        name: &str,
        ReadError { cause, output }: ReadError,
    ) -> Unavailable {
        let mut unavailable = cause.of(name);
        if let Some(output) = output {
            // A command that fails may have printed the value all the same, and traced it on
            // stderr. As likely it printed "not found", so that is hidden in this message only.
            let scrubber = self.scrubber.fork();
            if let Ok(value) = source::accept_output(&output.stdout) {
                let _ = scrubber.add(name, &value);
            }
            unavailable.stderr = output.stderr.quoted(&scrubber);
        }
        unavailable
    }
}

/// `None` if the system gives no random bytes.
pub(crate) fn random_bearer() -> Option<Secret> {
    let mut bytes = Zeroizing::new([0; 32]);
    SystemRandom::new().fill(&mut *bytes).ok()?;
    Some(Secret::new(hex(&*bytes)))
}
