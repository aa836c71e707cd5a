//! New values for the secrets of a running attempt, from the runner or from their source.

use std::sync::Arc;
use std::time::Duration;

use super::lifecycle::{Core, Phase};
use super::{Error, secrets};
use crate::config::SecretSource;
use crate::secret::Secret;

impl Core {
    pub(super) async fn rotate(&self, name: &str, value: &str) -> Result<(), Error> {
        let used = |name| {
            self.config
                .servers
                .iter()
                .any(|server| server.secrets().any(|own| own == name))
        };
        if !self.config.secrets.contains_key(name) && !used(name) {
            return Err(Error::new(
                "unknown_secret",
                format!("the attempt has no secret named {name:?}"),
            )
            .of_secret(name));
        }
        let value = secrets::accept(value.as_bytes()).map_err(|why| {
            Error::new(
                "rotation_failed",
                format!("{name:?} keeps its old value, since the new one {why}"),
            )
            .of_secret(name)
        })?;
        self.reporter.protect(name, &value);
        self.move_to(name, &value).await
    }

    async fn move_to(&self, name: &str, value: &Secret) -> Result<(), Error> {
        let ended = || Error::new("attempt_ended", "the attempt has ended");
        let rotation = async {
            let _turn = self.rotating.lock().await;
            let mut phase = self.phase.subscribe();
            let stage = match phase
                .wait_for(|phase| !matches!(phase, Phase::Starting))
                .await
                .as_deref()
            {
                Ok(Phase::Running(stage)) => stage.clone(),
                _ => return Err(ended()),
            };
            self.servers.rotate(name, value, &stage.confiner).await
        };
        let mut stopping = self.stopping.subscribe();
        tokio::select! {
            biased;
            _ = stopping.wait_for(|stop| *stop) => Err(ended()),
            rotated = rotation => rotated,
        }
    }

    /// Acts only when the source's value changes, so that it does not undo the runner's rotation.
    pub(super) async fn refresh(
        self: Arc<Self>,
        name: String,
        source: SecretSource,
        every: Duration,
        mut last: Secret,
    ) {
        loop {
            tokio::time::sleep(every).await;
            let wanted = vec![(name.clone(), source.clone())];
            for (_, fetched) in secrets::fetch(wanted, &self.options.keeper, &self.reporter).await {
                let moved = match fetched {
                    Ok(value) if last.matches(value.expose().as_bytes()) => Ok(()),
                    Ok(value) => self.move_to(&name, &value).await.map(|()| last = value),
                    Err(error) => Err(error),
                };
                if let Err(error) = moved
                    && !*self.stopping.borrow()
                {
                    let message = format!("a refresh failed, so the old value stays: {error}");
                    self.reporter.notice(&message);
                    self.reporter
                        .error(Error::new("refresh_failed", message).of_secret(&name));
                }
            }
        }
    }
}
