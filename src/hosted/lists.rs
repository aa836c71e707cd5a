//! The lists of tools, prompts and resources, with what is denied left out.

use std::collections::HashSet;
use std::sync::Arc;

use super::caller::Caller;
use super::catalog::Catalog;
use super::connection::{Connection, Patience};
use super::failure::{Cause, Failure, code};
use super::link::Era;
use super::reply::{self, Reply};
use super::site::Site;
use super::{gate, mirror};
use crate::config::Decision;
use crate::wire::{Json, Message};

const MOST_PAGES: usize = 10_000;

enum Listing {
    /// The first page's response, the shortest `ttlMs` of any page, and the tools of them all.
    Whole(Message, Option<u64>, Arc<Catalog>),
    Refused(Message),
}

/// The tools as they are now. `call` is the name that is about to be called: if the cached catalog
/// has it, that one will do.
pub(super) async fn catalog(
    connection: &Arc<Connection>,
    call: Option<&str>,
) -> Result<Arc<Catalog>, Failure> {
    let cached = || {
        connection
            .catalog
            .get()
            .filter(|catalog| call.is_some_and(|name| catalog.get(name).is_some()))
    };
    if let Some(catalog) = cached() {
        return Ok(catalog);
    }
    // Boxed, so that the future of every call need not have room for a listing.
    Box::pin(async {
        let limit = connection.site.call_timeout;
        let turn = tokio::time::timeout(limit, connection.catalog.fetching.lock());
        let _turn = turn.await.map_err(|_| {
            let seconds = limit.as_secs_f64();
            let what = format!("did not list its tools within {seconds} s (call_timeout_seconds)");
            Failure::before_running(Cause::Timeout, what)
        })?;
        if let Some(catalog) = cached() {
            return Ok(catalog);
        }
        match fetch(connection, None)
            .await
            .map_err(Failure::in_preparation)?
        {
            Listing::Whole(.., catalog) => Ok(catalog),
            Listing::Refused(response) => {
                let error = response.error();
                if error.get("code").raw() == code::NO_SUCH_METHOD.to_string().as_bytes() {
                    return Ok(Arc::default());
                }
                let what = format!(
                    "would not list its tools: {}",
                    connection.site.excerpt(error.raw())
                );
                Err(Failure::before_running(Cause::BadReply, what))
            }
        }
    })
    .await
}

/// Answers a client's `tools/list` with all pages in one, since not every client follows a cursor.
pub(super) async fn tools(
    connection: &Arc<Connection>,
    caller: &Arc<Caller>,
) -> Result<Message, Failure> {
    let (first, ttl, catalog) = match fetch(connection, Some(caller)).await? {
        Listing::Whole(first, ttl, catalog) => (first, ttl, catalog),
        Listing::Refused(response) => return Ok(response),
    };
    let site = &connection.site;
    let policy = site.policy.borrow().clone();
    let shown = catalog.entries.iter().filter(|entry| {
        gate::tool_verdict(site, &policy, &catalog, &entry.name).decision != Decision::Deny
    });
    let mut result = first.result().retain(|key| key != b"nextCursor");
    if let Some(ttl) = ttl {
        result = Json::new(&result).with(&["ttlMs"], ttl.to_string().as_bytes());
    }
    let shown = Json::array(shown.map(|entry| Json::new(&entry.raw)));
    filtered(connection, &first, Json::new(&result), "tools", &shown)
}

/// A server of which nothing is granted is stopped. Its clients must still drop its tools, and
/// stay for the next grant.
pub(super) fn while_revoked(site: &Site, caller: &Caller) -> Option<Reply> {
    let result = match (&*caller.request.method(), caller.era) {
        _ if site.policy.borrow().usable() => return None,
        ("ping", Era::Legacy) => "{}",
        ("tools/list", Era::Legacy) => r#"{"tools":[]}"#,
        ("tools/list", Era::Modern) => {
            r#"{"resultType":"complete","tools":[],"ttlMs":0,"cacheScope":"private"}"#
        }
        _ => return None,
    };
    Some(Reply::new(reply::result(
        caller.request.id(),
        result.as_bytes(),
    )))
}

async fn fetch(
    connection: &Arc<Connection>,
    caller: Option<&Arc<Caller>>,
) -> Result<Listing, Failure> {
    let age = connection.catalog.age();
    let mut catalog = Catalog::default();
    let mut cursors = HashSet::new();
    let (mut first, mut ttl, mut size) = (None, None::<u64>, 0);
    let mut cursor = None;
    loop {
        let page = page(connection, caller, cursor.as_deref()).await?;
        if page.error().exists() {
            return Ok(Listing::Refused(page));
        }
        let result = page.result();
        for tool in result.get("tools").items() {
            catalog.add(tool);
        }
        ttl = ttl.into_iter().chain(result.get("ttlMs").integer()).min();
        size += page.bytes().len();
        // Servers written in Go end with an empty cursor.
        cursor = result
            .get("nextCursor")
            .string()
            .filter(|next| !next.is_empty())
            .map(String::from);
        let first = first.get_or_insert(page);
        let Some(next) = &cursor else {
            let catalog = Arc::new(catalog);
            connection.catalog.put(age, &catalog);
            return Ok(Listing::Whole(first.clone(), ttl, catalog));
        };
        if size > connection.site.host.limits.reply_bytes {
            return Err(Failure::after_sending(
                Cause::Limit,
                "lists more tools than fit in limits.reply_bytes",
            ));
        }
        if !cursors.insert(next.clone()) || cursors.len() > MOST_PAGES {
            return Err(Failure::after_sending(
                Cause::BadReply,
                "lists its tools in pages that never end",
            ));
        }
    }
}

async fn page(
    connection: &Connection,
    caller: Option<&Arc<Caller>>,
    cursor: Option<&str>,
) -> Result<Message, Failure> {
    let era = connection.era();
    let Some(caller) = caller else {
        let params = cursor
            .map(|cursor| ("cursor", cursor))
            .into_iter()
            .collect();
        return connection.ask(era, "tools/list", params).await;
    };
    let request = match cursor {
        Some(cursor) => &caller
            .request
            .with(&["params", "cursor"], crate::wire::quote(cursor).as_bytes())?,
        None => &caller.request,
    };
    connection
        .request(
            request,
            mirror::headers(request, era, &[]),
            Some(caller),
            Patience::Call,
        )
        .await
}

/// Filters one page of `prompts/list`, `resources/list` or `resources/templates/list`.
pub(super) fn filter(
    connection: &Connection,
    method: &str,
    page: Message,
) -> Result<Message, Failure> {
    let (list, key) = match method {
        _ if !page.result().is_object() => return Ok(page),
        "prompts/list" => ("prompts", "name"),
        "resources/list" => ("resources", "uri"),
        "resources/templates/list" => ("resourceTemplates", "uriTemplate"),
        _ => return Ok(page),
    };
    let policy = connection.site.policy.borrow().clone();
    let shown = page.result().get(list).items().into_iter().filter(|item| {
        item.get(key).string().is_some_and(|name| {
            let verdict = if list == "prompts" {
                policy.prompt(&name)
            } else {
                policy.resource(&name)
            };
            verdict.decision != Decision::Deny
        })
    });
    filtered(connection, &page, page.result(), list, &Json::array(shown))
}

fn filtered(
    connection: &Connection,
    response: &Message,
    result: Json<'_>,
    list: &str,
    shown: &[u8],
) -> Result<Message, Failure> {
    let mut result = result.with(&[list], shown);
    if connection.era() == Era::Modern {
        // The list is this attempt's alone, and a new grant can change it. Where the server has
        // no notifications that could say so, the client must not keep it.
        result = Json::new(&result).with(&["cacheScope"], br#""private""#);
        let capability = if list == "resourceTemplates" {
            "resources"
        } else {
            list
        };
        let capabilities = connection
            .handshake
            .get()
            .map(|handshake| handshake.capabilities());
        if !capabilities
            .unwrap_or_default()
            .get(capability)
            .get("listChanged")
            .is_true()
        {
            result = Json::new(&result).with(&["ttlMs"], b"0");
        }
    }
    Ok(response.with(&["result"], &result)?)
}
