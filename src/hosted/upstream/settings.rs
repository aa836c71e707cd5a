//! What all the connections to one server share.

use std::sync::{Arc, Once};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::audience::Extensions;
use super::ids::Ids;
use super::lazy_cache::LazyFiles;
use super::observer::Observer;
use crate::config::{ClientFeatures, Server};
use crate::hosted::context::Context;
use crate::vault::Identity;

#[derive(Default)]
pub(crate) struct StartOptions {
    pub identity: Identity,
    pub lazy: Option<LazyFiles>,
    /// What the server is told of. With `None`, the first client that declares any decides.
    pub extensions: Option<Extensions>,
    /// What the agent's CLI can do, if that is known.
    pub client: Option<ClientFeatures>,
}

pub(super) struct Settings {
    pub context: Arc<Context>,
    pub observer: Arc<dyn Observer>,
    pub startup_timeout: Duration,
    pub call_timeout: Duration,
    /// Declared before any client is there, so it is all that `client_features` permits and the
    /// agent's CLI is not known to lack.
    pub features: Value,
    pub ids: Ids,
    pub lazy: Option<LazyFiles>,
    /// The digest of the tools in the latest listing for a client.
    pub shown_tools: Mutex<Option<String>>,
    pub invalid_tool_notice: Once,
}

impl Settings {
    pub(super) fn new(
        context: Arc<Context>,
        server: &Server,
        observer: Arc<dyn Observer>,
        options: StartOptions,
    ) -> Self {
        let on = server.client_features;
        let able = options.client.unwrap_or(on);
        let features = [
            (on.elicitation && able.elicitation)
                .then(|| ("elicitation", json!({"form": {}, "url": {}}))),
            (on.sampling && able.sampling).then(|| ("sampling", json!({}))),
            (on.roots && able.roots).then(|| ("roots", json!({"listChanged": true}))),
        ];
        Self {
            context,
            observer,
            startup_timeout: server.startup_timeout,
            call_timeout: server.call_timeout,
            features: features.into_iter().flatten().collect(),
            ids: Ids::default(),
            lazy: options.lazy,
            shown_tools: Mutex::default(),
            invalid_tool_notice: Once::new(),
        }
    }
}
