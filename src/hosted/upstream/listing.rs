//! Reads all the pages of `tools/list`, for the catalog or for a client.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::catalog::Catalog;
use super::connection::Connection;
use crate::hosted::failure::{Cause, Failure, Fate};
use crate::hosted::gate::{Own, Permit};
use crate::hosted::origin::Origin;
use crate::wire::rpc::{self, code};
use crate::wire::{Cursors, Message};

/// A server that logs an argument lets the agent guess at the id of our listing. It gets no more
/// guesses than this.
const MOST_STRAYS: u64 = 16;

pub(crate) struct Listing {
    /// The first page's response, or the error that ended the listing.
    pub response: Message,
    /// The shortest `ttlMs` of any page.
    pub ttl: Option<u64>,
    pub catalog: Catalog,
}

/// The tools as they are now. `call` is the tool that is about to be called, or the page to be read: if the cached catalog
/// has it, that one will do.
pub(crate) async fn catalog(
    connection: &Connection,
    call: Option<&str>,
) -> Result<Arc<Catalog>, Failure> {
    let cache = &connection.catalog;
    let cached = || {
        cache.get().filter(|catalog| {
            call.is_some_and(|name| {
                catalog
                    .get(name)
                    .or_else(|| catalog.with_page(name).next())
                    .is_some()
            })
        })
    };
    if let Some(catalog) = cached() {
        return Ok(catalog);
    }
    let limit = connection.settings.call_timeout;
    let turn = tokio::time::timeout(limit, cache.fetching.lock()).await;
    let _turn = turn.map_err(|_| Cause::SlowListing(limit).with(Fate::NotRun))?;
    if let Some(catalog) = cached() {
        return Ok(catalog);
    }
    let (age, strays) = (cache.age(), connection.strays.load(Relaxed));
    let page = |cursor: Option<String>| {
        let params = cursor
            .map(|cursor| ("cursor", cursor))
            .into_iter()
            .collect();
        connection.ask(connection.era(), Own::ListTools, params)
    };
    // Boxed, or each call would carry the room for a listing.
    let listing = Box::pin(pages(connection, page)).await;
    let Listing {
        response, catalog, ..
    } = listing.map_err(Failure::in_preparation)?;
    if connection.strays.load(Relaxed) - strays > MOST_STRAYS {
        return Err(Cause::StrayReplies.with(Fate::Retry));
    }
    if response.error().exists() && rpc::error_code(&response) != code::NO_SUCH_METHOD {
        let said = connection
            .settings
            .context
            .scrubber
            .excerpt(response.error().raw());
        return Err(Cause::ListRefused(said).with(Fate::NotRun));
    }
    let catalog = Arc::new(catalog);
    cache.put(age, &catalog);
    Ok(catalog)
}

/// A client chooses its own listing's parameters, so the answer never becomes the catalog. It can
/// only show that the catalog is stale.
pub(crate) async fn list_for_client(
    connection: &Connection,
    permit: impl Fn(Option<String>) -> Result<Permit, Failure>,
    origin: &Arc<Origin>,
) -> Result<Listing, Failure> {
    let page = |cursor| {
        let permit = permit(cursor);
        async move { connection.request(permit?, &[], Some(origin)).await }
    };
    let listing = pages(connection, page).await?;
    let digest = listing.catalog.digest();
    *connection.settings.shown_tools.lock() = Some(digest.clone());
    if let Some(invalid) = listing
        .catalog
        .entries
        .iter()
        .find(|entry| entry.is_invalid)
    {
        let (settings, name) = (&connection.settings, &invalid.name);
        let text = format!(
            "has a tool, {name:?}, with an invalid `x-mcp-header`; such tools are left out"
        );
        settings
            .invalid_tool_notice
            .call_once(|| settings.context.notice(text));
    }
    if (connection.catalog.get()).is_some_and(|cached| cached.digest() != digest) {
        connection.catalog.invalidate();
    }
    Ok(listing)
}

async fn pages<F: Future<Output = Result<Message, Failure>>>(
    connection: &Connection,
    fetch: impl Fn(Option<String>) -> F,
) -> Result<Listing, Failure> {
    let (mut catalog, mut cursors) = (Catalog::default(), Cursors::default());
    let (mut first, mut cursor, mut ttl, mut size) = (None, None, None::<u64>, 0);
    loop {
        let page = fetch(cursor).await?;
        if page.error().exists() {
            return Ok(Listing {
                response: page,
                ttl: None,
                catalog: Catalog::default(),
            });
        }
        let result = page.result();
        let (tools, known) = (result.get("tools").items(), catalog.entries.len());
        for tool in &tools {
            catalog.add(*tool, connection.era());
        }
        let repeats = !tools.is_empty() && catalog.entries.len() == known;
        ttl = ttl.into_iter().chain(result.get("ttlMs").integer()).min();
        size += page.bytes().len();
        cursor = cursors.after(&page).filter(|_| !repeats);
        let response = first.take().unwrap_or(page);
        if cursor.is_none() {
            return Ok(Listing {
                response,
                ttl,
                catalog,
            });
        }
        first = Some(response);
        if size > connection.settings.context.limits.reply_bytes {
            return Err(Cause::LongListing.with(Fate::MayHaveRun));
        }
    }
}
