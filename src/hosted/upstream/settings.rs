//! What all the connections to one server share.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::ids::Ids;
use super::observer::Observer;
use crate::config::Server;
use crate::hosted::context::Context;

pub(super) struct Settings {
    pub context: Arc<Context>,
    pub observer: Arc<dyn Observer>,
    pub startup_timeout: Duration,
    pub call_timeout: Duration,
    /// Declared before any client is there, so it is all that `client_features` permits.
    pub capabilities: Value,
    pub ids: Ids,
}

impl Settings {
    pub(super) fn new(context: Arc<Context>, server: &Server, observer: Arc<dyn Observer>) -> Self {
        let on = server.client_features;
        let features = [
            on.elicitation
                .then(|| ("elicitation", json!({"form": {}, "url": {}}))),
            on.sampling.then(|| ("sampling", json!({}))),
            on.roots.then(|| ("roots", json!({"listChanged": true}))),
        ];
        Self {
            context,
            observer,
            startup_timeout: server.startup_timeout,
            call_timeout: server.call_timeout,
            capabilities: features.into_iter().flatten().collect(),
            ids: Ids::default(),
        }
    }
}
