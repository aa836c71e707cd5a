//! What a lazy server said last time, kept in a file, and a link that says it again in its place.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use super::audience::Audience;
use super::handshake::Handshake;
use super::link::{Inbox, Link, Outgoing, Withdrawn};
use crate::files;
use crate::hosted::failure::Cause;
use crate::hosted::owner::BoxFuture;
use crate::scrub::Scrubber;
use crate::text::sha256;
use crate::wire::era::SUBSCRIPTION_KEY;
use crate::wire::rpc::{self, code};
use crate::wire::{Era, Json, Message, Method};

const VERSION: u32 = 1;
/// Each change to a server's definition leaves a file behind. Beyond this many the oldest go.
const MOST_FILES: usize = 512;
/// Only a call wakes a server, so a list without the tool that is wanted would last for ever.
const LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// Where one lazy server's caches are, one for each audience.
pub(crate) struct LazyFiles {
    pub folder: PathBuf,
    /// A digest of all else that could change what the server says.
    pub definition: String,
}

impl LazyFiles {
    pub(super) fn path(&self, audience: &Audience) -> PathBuf {
        let Audience {
            identity,
            extensions,
        } = audience;
        let name = json!([self.definition, identity.digest(), extensions]);
        let digest = sha256(name.to_string().as_bytes());
        self.folder.join(format!("{}.json", &digest[..32]))
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct LazyCache {
    version: u32,
    modern: bool,
    protocol_version: String,
    /// The result of `initialize` or `server/discover`.
    handshake: Box<RawValue>,
    /// By method: the result, or `null` if the server has no such list. A list that is missing
    /// could not be kept.
    pub lists: BTreeMap<String, Box<RawValue>>,
}

impl LazyCache {
    pub(super) fn new(handshake: &Handshake) -> Option<Self> {
        Some(Self {
            version: VERSION,
            modern: handshake.era == Era::Modern,
            protocol_version: handshake.version.clone(),
            handshake: serde_json::from_slice(handshake.response.result().raw()).ok()?,
            lists: BTreeMap::new(),
        })
    }

    /// A file that cannot be used only costs a start. So does one without tools, since no call
    /// would ever show that the server has some again.
    pub(super) fn load(path: &Path) -> Option<Self> {
        let age = fs::metadata(path).ok()?.modified().ok()?.elapsed();
        let cache: Self = files::load(path, VERSION).ok()??;
        let tools =
            Json::new(cache.lists.get(Method::ListTools.name())?.get().as_bytes()).get("tools");
        (age.unwrap_or_default() < LIFETIME && !tools.items().is_empty()).then_some(cache)
    }

    /// Nothing is kept of a server whose words hold a secret. Scrubbed, they would no longer be
    /// what the rules are about.
    pub(super) fn save(&self, path: &Path, scrubber: &Scrubber) -> std::io::Result<()> {
        let text = bytes::Bytes::from(serde_json::to_vec(self)?);
        if *scrubber.for_pins().json(text.clone()) != text {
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
        match request.known() {
            Method::Initialize | Method::Discover | Method::Ping | Method::SetLevel => true,
            Method::Listen => {
                let mut wanted = params.get("notifications").members().into_iter();
                wanted.all(|(_, wanted)| wanted.items().is_empty())
            }
            method => self.lists.contains_key(method.name()) && !params.get("cursor").exists(),
        }
    }
}

pub(super) struct Replay(pub Arc<LazyCache>, pub Arc<dyn Inbox>);

impl Link for Replay {
    fn send(&self, message: Outgoing) -> Result<(), Cause> {
        let Self(cache, inbox) = self;
        let request = rpc::parse(message.bytes).map_err(Cause::Unreadable)?;
        let id = request.id();
        let method = request.known();
        let reply = match (
            method,
            cache.lists.get(method.name()).map(|list| list.get()),
        ) {
            (Method::Listen, _) => {
                let params = json!({"_meta": {SUBSCRIPTION_KEY: message.id}}).to_string();
                let wanted = request.params().get("notifications").retain(|_| true);
                let params = Json::new(params.as_bytes()).with(&["notifications"], &wanted);
                rpc::notification(Method::Acknowledged.name(), &params)
            }
            (Method::Discover, _) => rpc::result(id, cache.handshake.get().as_bytes()),
            (_, Some(list)) if list != "null" => rpc::result(id, list.as_bytes()),
            (Method::Ping | Method::SetLevel, _) if !cache.modern => rpc::result(id, b"{}"),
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
