//! The name under which a CLI gets each server.

use std::collections::BTreeSet;

use super::setup::{Client, Offer};

/// Gemini CLI's limit on `mcp_<server>_<tool>`.
const GEMINI_LONGEST_NAME: usize = 64;

/// Each offer with its name in this CLI: the slug, unless the CLI would drop a server of that name
/// or blend it with one of the `taken` ones from its own settings.
pub(super) fn assign<'a>(
    client: Client,
    offers: &'a [Offer],
    taken: &BTreeSet<String>,
) -> Vec<(String, &'a Offer)> {
    let mut in_use: BTreeSet<String> = offers.iter().map(|offer| offer.slug.clone()).collect();
    let name = |offer: &'a Offer| {
        if accepts(client, &offer.slug) && !taken.contains(&offer.slug) {
            return (offer.slug.clone(), offer);
        }
        let mut name = alias(&offer.slug, 1);
        let mut count = 1;
        while taken.contains(&name) || !in_use.insert(name.clone()) {
            count += 1;
            name = alias(&offer.slug, count);
        }
        (name, offer)
    };
    offers.iter().map(name).collect()
}

pub(crate) fn suits_every_client(slug: &str) -> bool {
    Client::ALL.into_iter().all(|client| accepts(client, slug))
}

fn accepts(client: Client, slug: &str) -> bool {
    match client {
        // `__` ends the server's name in `mcp__<server>__<tool>`.
        Client::Claude => {
            !["workspace", "computer-use", "claude-in-chrome"].contains(&slug)
                && !slug.contains("__")
                && !slug.ends_with('_')
        }
        Client::Codex => slug != "codex_apps",
        // The setting `mcp.serverCommand` replaces the server `mcp`.
        Client::Gemini => slug != "mcp",
        Client::Opencode => true,
    }
}

fn alias(slug: &str, count: usize) -> String {
    let stem = slug.replace("__", "--");
    match count {
        1 => format!("{stem}_valet").replace("__", "_"),
        _ => format!("{stem}_valet{count}").replace("__", "_"),
    }
}

/// What `check` says about the names of a server and its tools.
pub(crate) fn dropped_names(slug: &str, tools: &[String]) -> Vec<String> {
    let renamed = Client::ALL
        .into_iter()
        .filter(|client| !accepts(*client, slug))
        .map(|client| {
            format!(
                "{} would drop a server named `{slug}`, so it gets this one as `{}`",
                client.name(),
                alias(slug, 1)
            )
        });
    let too_long = tools.iter().filter_map(|tool| {
        let length = format!("mcp_{slug}_{tool}").chars().count();
        (length > GEMINI_LONGEST_NAME).then(|| {
            format!(
                "gemini drops the tool `{tool}`: `mcp_{slug}_{tool}` has {length} characters and may have \
                 {GEMINI_LONGEST_NAME}. Give the server a shorter name"
            )
        })
    });
    renamed.chain(too_long).collect()
}
