//! After a start, finds out whether the lists that clients have are still true.

use std::sync::Arc;

use serde_json::json;
use serde_json::value::RawValue;

use super::connection::Connection;
use super::lazy_cache::LazyCache;
use super::listing;
use crate::hosted::gate::Own;
use crate::wire::rpc::{self, code};
use crate::wire::{Cursors, Era, Json};

const OTHER_LISTS: [(Own, &str); 3] = [
    (Own::ListPrompts, "prompts"),
    (Own::ListResources, "resources"),
    (Own::ListTemplates, "resources"),
];

/// `before` is what was said in a lazy server's place.
pub(super) async fn refresh(
    connection: Arc<Connection>,
    before: Option<Arc<LazyCache>>,
) -> Option<()> {
    let settings = &connection.settings;
    let audience = connection.audience();
    let shown = settings.shown_tools.lock().clone();
    if shown.is_none() && settings.lazy.is_none() {
        return None;
    }
    let catalog = listing::catalog(&connection, None).await.ok()?;
    if shown.is_some_and(|shown| shown != catalog.digest()) {
        settings.observer.list_changed("tools");
    }
    let path = settings.lazy.as_ref()?.path(&audience);
    let handshake = connection.handshake()?;
    let mut cache = LazyCache::new(handshake)?;
    let tools = Json::array(catalog.entries.iter().map(|entry| Json::new(&entry.raw)));
    let empty = match handshake.era {
        Era::Legacy => "{}",
        Era::Modern => r#"{"resultType":"complete","ttlMs":0}"#,
    };
    let tools = Json::new(empty.as_bytes()).with(&["tools"], &tools);
    cache.lists.insert(
        Own::ListTools.method().into(),
        serde_json::from_slice(&tools).ok()?,
    );
    for (list, capability) in OTHER_LISTS {
        let result = match handshake.capabilities().get(capability).exists() {
            true => whole_list(&connection, list).await,
            false => Some(RawValue::NULL.to_owned()),
        };
        let old = before
            .as_ref()
            .and_then(|before| before.lists.get(list.method()));
        if old.is_some_and(|old| Some(old.get()) != result.as_ref().map(|new| new.get())) {
            settings.observer.list_changed(capability);
        }
        cache
            .lists
            .extend(result.map(|result| (list.method().into(), result)));
    }
    // After a rotation in between, the lists may be partly another identity's.
    if connection.audience() != audience {
        return None;
    }
    let context = settings.context.clone();
    let save = move || {
        if let Err(error) = cache.save(&path, &context.scrubber) {
            context.notice(format!(
                "will start early next time too: cannot write {}: {error}",
                path.display()
            ));
        }
    };
    tokio::task::spawn_blocking(save).await.ok()
}

/// `None` if it failed, or has more than one page.
async fn whole_list(connection: &Connection, list: Own) -> Option<Box<RawValue>> {
    let response = connection
        .ask(connection.era(), list, json!({}))
        .await
        .ok()?;
    if rpc::error_code(&response) == code::NO_SUCH_METHOD {
        return Some(RawValue::NULL.to_owned());
    }
    let next = Cursors::default().after(&response);
    next.is_none()
        .then(|| serde_json::from_slice(response.result().raw()).ok())?
}
