//! Opens a server once, in the era that it speaks, and answers clients' handshakes from that.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::connection::{Connection, Patience};
use super::failure::{Cause, Failure};
use super::link::Era;
use super::site::Site;
use super::{mirror, modern, reply};
use crate::wire::{Json, Message, quote};

/// Oldest first.
pub(super) const LEGACY_VERSIONS: [&str; 4] =
    ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"];

const LISTEN_AGAIN: Duration = Duration::from_secs(5);

pub(super) struct Handshake {
    pub era: Era,
    version: String,
    /// The result of `initialize` or `server/discover`.
    result: Vec<u8>,
}

impl Handshake {
    pub(super) fn capabilities(&self) -> Json<'_> {
        Json::new(&self.result).get("capabilities")
    }

    /// The result for a client's `initialize`.
    pub(super) fn initialize_result(&self, asked: Json<'_>) -> Vec<u8> {
        let asked = asked
            .string()
            .filter(|version| LEGACY_VERSIONS.contains(&&**version));
        let version = asked
            .as_deref()
            .map_or(&*self.version, |asked| asked.min(&self.version));
        let mut result =
            Json::new(&self.result).with(&["protocolVersion"], quote(version).as_bytes());
        // A grant can change the lists even where the server never would.
        for list in ["tools", "prompts", "resources"] {
            if self.capabilities().get(list).is_object() {
                result = Json::new(&result).with(&["capabilities", list, "listChanged"], b"true");
            }
        }
        result
    }
}

impl Connection {
    pub(super) fn era(&self) -> Era {
        self.handshake
            .get()
            .map_or(Era::Legacy, |handshake| handshake.era)
    }

    /// Sends a request of our own, with what the server's era asks of one.
    pub(super) async fn ask(
        &self,
        era: Era,
        method: &str,
        mut params: Value,
    ) -> Result<Message, Failure> {
        if era == Era::Modern {
            params["_meta"] = modern::meta(capabilities(&self.site));
        }
        let request = reply::request(method, &params)?;
        let headers = mirror::headers(&request, era, &[]);
        let opening = self.handshake.get().is_none();
        self.request(
            &request,
            headers,
            None,
            if opening {
                Patience::Unlimited
            } else {
                Patience::Call
            },
        )
        .await
    }
}

/// The caller bounds the time. `initialize` goes first, since some older servers exit on
/// `server/discover`.
pub(super) async fn open(connection: &Arc<Connection>, era: Option<Era>) -> Result<(), Failure> {
    let handshake = match era {
        Some(Era::Legacy) => initialize(connection).await?,
        Some(Era::Modern) => discover(connection).await?,
        None => match initialize(connection).await {
            // A dual-era server that was merely unavailable for a moment must not end up modern.
            Err(refusal) if refusal.cause == Cause::BadReply => {
                discover(connection).await.map_err(|_| refusal)?
            }
            other => other?,
        },
    };
    if let Some(link) = connection.link.get() {
        link.opened(handshake.era, &handshake.version);
    }
    let announces_tools = handshake
        .capabilities()
        .get("tools")
        .get("listChanged")
        .is_true();
    let era = connection.handshake.get_or_init(|| handshake).era;
    if era == Era::Legacy {
        connection.tell(reply::notification("notifications/initialized", b"{}"));
        restore(connection).await;
    } else if announces_tools {
        let connection = connection.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = connection.ended() => {}
                _ = watch_tools(&connection) => {}
            }
        });
    }
    Ok(())
}

/// A 2026 server reports changes only to a listener, and the gate needs them though no client
/// listens. `route` acts on the notifications.
async fn watch_tools(connection: &Connection) -> Result<(), Failure> {
    let meta = modern::meta(capabilities(&connection.site));
    let params = json!({"notifications": {"toolsListChanged": true}, "_meta": meta});
    let request = reply::request("subscriptions/listen", &params)?;
    loop {
        let headers = mirror::headers(&request, Era::Modern, &[]);
        let end = connection
            .request(&request, headers, None, Patience::Unlimited)
            .await;
        if end.is_ok_and(|response| response.error().exists()) {
            return Ok(());
        }
        tokio::time::sleep(LISTEN_AGAIN).await;
        connection.catalog.invalidate();
    }
}

async fn initialize(connection: &Connection) -> Result<Handshake, Failure> {
    let newest = LEGACY_VERSIONS[LEGACY_VERSIONS.len() - 1];
    let params = json!({
        "protocolVersion": newest,
        "capabilities": capabilities(&connection.site),
        "clientInfo": identity(),
    });
    let result = opening(connection, Era::Legacy, "initialize", params).await?;
    let version = Json::new(&result)
        .get("protocolVersion")
        .string()
        .unwrap_or(newest.into())
        .into();
    Ok(Handshake {
        era: Era::Legacy,
        version,
        result,
    })
}

async fn discover(connection: &Connection) -> Result<Handshake, Failure> {
    let result = opening(connection, Era::Modern, "server/discover", json!({})).await?;
    Ok(Handshake {
        era: Era::Modern,
        version: modern::VERSION.into(),
        result,
    })
}

async fn opening(
    connection: &Connection,
    era: Era,
    method: &str,
    params: Value,
) -> Result<Vec<u8>, Failure> {
    let response = connection.ask(era, method, params).await?;
    if response.result().is_object() {
        return Ok(response.result().raw().to_vec());
    }
    let said = if response.error().exists() {
        response.error()
    } else {
        response.result()
    };
    let what = format!(
        "refused `{method}`: {}",
        connection.site.excerpt(said.raw())
    );
    Err(Failure::before_running(Cause::BadReply, what))
}

/// Tells a new process what the sessions had told the one before it.
async fn restore(connection: &Connection) {
    let clients = &connection.site.clients;
    let level = clients
        .level()
        .map(|level| ("logging/setLevel", json!({"level": level.name()})));
    let subscriptions = clients.subscriptions().into_iter();
    let subscriptions = subscriptions.map(|uri| ("resources/subscribe", json!({"uri": uri})));
    for (method, params) in level.into_iter().chain(subscriptions) {
        let again = connection.ask(Era::Legacy, method, params.clone()).await;
        if again.is_ok_and(|response| response.error().exists()) {
            connection.site.notice(&format!(
                "refused `{method}` {params} after it was reopened"
            ));
        }
    }
}

pub(super) fn identity() -> Value {
    json!({"name": env!("CARGO_PKG_NAME"), "version": env!("CARGO_PKG_VERSION")})
}

/// Declared before any client is there, so it is all that `client_features` permits.
fn capabilities(site: &Site) -> Value {
    let features = [
        (
            site.features.elicitation,
            "elicitation",
            json!({"form": {}, "url": {}}),
        ),
        (site.features.sampling, "sampling", json!({})),
        (site.features.roots, "roots", json!({"listChanged": true})),
    ];
    features
        .into_iter()
        .filter(|(on, ..)| *on)
        .map(|(_, name, value)| (name, value))
        .collect()
}
