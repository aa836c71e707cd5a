//! What a lazy server said last time, kept in a file, and a link that says it again in its place.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use super::handshake::Handshake;
use super::link::{Inbox, Link, Outgoing, Withdrawn};
use crate::files;
use crate::hosted::failure::Cause;
use crate::hosted::owner::BoxFuture;
use crate::scrub::Scrubber;
use crate::wire::era::SUBSCRIPTION_KEY;
use crate::wire::rpc::{self, code};
use crate::wire::{Era, Json, Message};

const VERSION: u32 = 1;
/// Each change to a server's definition leaves a file behind. Beyond this many the oldest go.
const MOST_FILES: usize = 512;

#[derive(Serialize, Deserialize)]
pub(super) struct Kept {
    version: u32,
    modern: bool,
    protocol_version: String,
    /// The result of `initialize` or `server/discover`.
    handshake: Box<RawValue>,
    /// By method: the result, or `null` if the server has no such list. A list that is missing
    /// could not be kept.
    pub lists: BTreeMap<String, Box<RawValue>>,
}

impl Kept {
    pub(super) fn new(handshake: &Handshake) -> Option<Self> {
        Some(Self {
            version: VERSION,
            modern: handshake.era == Era::Modern,
            protocol_version: handshake.version.clone(),
            handshake: serde_json::from_slice(handshake.response.result().raw()).ok()?,
            lists: BTreeMap::new(),
        })
    }

    /// A file that cannot be used only costs a start.
    pub(super) fn load(path: &Path) -> Option<Self> {
        files::load(path, VERSION).ok()?
    }

    /// Nothing is kept of a server whose words hold a secret. Scrubbed, they would no longer be
    /// what the rules are about.
    pub(super) fn save(&self, path: &Path, scrubber: &Scrubber) -> std::io::Result<()> {
        let text = bytes::Bytes::from(serde_json::to_vec(self)?);
        if *scrubber.json(text.clone()) != text {
            return files::if_found(fs::remove_file(path)).map(drop);
        }
        let folder = path.parent().unwrap_or(path);
        files::private_dir(folder)?;
        files::replace(path, &text)?;
        let mut all = Vec::from_iter(fs::read_dir(folder)?.flatten());
        all.sort_by_cached_key(|file| {
            file.metadata()
                .and_then(|it| it.modified())
                .unwrap_or(SystemTime::UNIX_EPOCH)
        });
        all.iter()
            .rev()
            .skip(MOST_FILES)
            .try_for_each(|old| fs::remove_file(old.path()))
    }

    pub(super) fn handshake(&self) -> Option<Handshake> {
        let response = rpc::result(Json::new(b"0"), self.handshake.get().as_bytes());
        Some(Handshake {
            era: if self.modern {
                Era::Modern
            } else {
                Era::Legacy
            },
            version: self.protocol_version.clone(),
            response: rpc::parse(response).ok()?,
        })
    }

    /// Whether the server can sleep on through this request.
    pub(super) fn answers(&self, request: &Message) -> bool {
        let params = request.params();
        match &*request.method() {
            "initialize" | "server/discover" | "ping" | "logging/setLevel" => true,
            "subscriptions/listen" => {
                let mut wanted = params.get("notifications").members().into_iter();
                wanted.all(|(_, wanted)| wanted.items().is_empty())
            }
            method => self.lists.contains_key(method) && !params.get("cursor").exists(),
        }
    }
}

pub(super) struct Replay(pub Arc<Kept>, pub Arc<dyn Inbox>);

impl Link for Replay {
    fn send(&self, message: Outgoing) -> Result<(), Cause> {
        let Self(kept, inbox) = self;
        let request = rpc::parse(message.bytes).map_err(Cause::Unreadable)?;
        let (id, method) = (request.id(), request.method());
        let reply = match (&*method, kept.lists.get(&*method).map(|list| list.get())) {
            ("subscriptions/listen", _) => {
                let params = json!({"_meta": {SUBSCRIPTION_KEY: message.id}}).to_string();
                let wanted = request.params().get("notifications").retain(|_| true);
                let params = Json::new(params.as_bytes()).with(&["notifications"], &wanted);
                rpc::notification("notifications/subscriptions/acknowledged", &params)
            }
            ("server/discover", _) => rpc::result(id, kept.handshake.get().as_bytes()),
            (_, Some(list)) if list != "null" => rpc::result(id, list.as_bytes()),
            ("ping" | "logging/setLevel", _) if !kept.modern => rpc::result(id, b"{}"),
            _ => rpc::error(id, code::NO_SUCH_METHOD, "Method not found"),
        };
        let inbox = inbox.clone();
        tokio::spawn(async move { inbox.bytes(reply, None) });
        Ok(())
    }

    fn withdraw(&self, _id: u64) -> Withdrawn {
        Withdrawn::Disconnected
    }

    fn close(&self) -> BoxFuture<'_, String> {
        Box::pin(async { String::new() })
    }
}
