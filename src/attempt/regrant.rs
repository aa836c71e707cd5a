//! What the runner has replaced of the attempt file's grants.

use std::sync::Arc;

use crate::config::{ConfigError, Grant, GrantSnapshot};
use crate::plan::Policy;

/// Each part is `None` while the file's stands.
#[derive(Clone, Default)]
pub(super) struct Regrant {
    pub snapshot: Option<Arc<GrantSnapshot>>,
    limit: Option<Arc<Grant>>,
}

impl Regrant {
    /// From the JSON texts of a `grant_snapshot` and a `runner_limit`, with their warnings.
    pub(super) fn read(
        snapshot: Option<&str>,
        limit: Option<&str>,
    ) -> Result<(Self, Vec<String>), ConfigError> {
        let (snapshot, first) = snapshot.map(GrantSnapshot::from_json).transpose()?.unzip();
        let (limit, second) = limit.map(Grant::runner_limit).transpose()?.unzip();
        let regrant = Self {
            snapshot: snapshot.map(Arc::new),
            limit: limit.map(Arc::new),
        };
        Ok((regrant, first.into_iter().chain(second).flatten().collect()))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.snapshot.is_none() && self.limit.is_none()
    }

    /// What `later` leaves out stays.
    pub(super) fn update(&mut self, later: Self) {
        self.snapshot = later.snapshot.or(self.snapshot.take());
        self.limit = later.limit.or(self.limit.take());
    }

    pub(super) fn over(&self, policy: &Policy) -> Policy {
        let policy = match &self.snapshot {
            Some(snapshot) => policy.with_snapshot(snapshot),
            None => policy.clone(),
        };
        match &self.limit {
            Some(limit) => policy.with_limit(limit),
            None => policy,
        }
    }
}
