//! The words that `--help` cannot do without. Each page of help ends with those that it uses.

/// The stem to look for, the term, and what it means.
#[rustfmt::skip]
const TERMS: &[(&str, &str, &str)] = &[
    ("attempt", "attempt", "One run of one agent, with its servers"),
    ("attempt file", "attempt file", "valet.toml: the servers, their secrets, and what the agent may call"),
    ("audit", "audit log", "The record of what an agent was given and what it called"),
    ("bearer", "bearer", "The token with which one agent reaches its servers"),
    ("channel", "channel", "One thread of the messages between agents"),
    ("confine", "confined", "Kept from your files and processes, apart from the project"),
    ("contract", "contract", "A runner's id for a group of agents that work together"),
    ("cursors", "cursors", "How far an agent has read each thread of messages"),
    ("evidence", "evidence", "Which servers the agent gets or does not get, and why"),
    ("grant", "granted", "Given to the agent by the rules in valet.toml"),
    ("hash chain", "hash chain", "Each record's checksum covers the one before it, so edits show"),
    ("heartbeat", "heartbeat", "A runner's regular report that it is alive"),
    ("label", "label", "A NAME=VALUE under `labels` in valet.toml, by which a log is found"),
    ("profile", "profile", "A named, stricter set of rules in valet.toml"),
    ("runner", "runner", "A program that starts agents, such as a job queue's worker"),
    ("scrub", "scrubbed", "With every secret replaced by its name"),
    ("seal", "seal", "To close a store of messages for good, and keep it"),
    ("sidecar", "sidecar", "A container that runs beside the agent's"),
    ("state folder", "state folder", "Where mcp-valet keeps logs and secrets; see --state-dir"),
    ("valet.lock", "valet.lock", "The tools' definitions as you have reviewed them"),
    ("work record", "work record", "A runner's id for one piece of work that agents share"),
];

/// The lines that explain this help's terms, and the terms in those lines. Empty if it has none.
pub(super) fn for_help(help: &str) -> String {
    let mut text = Vec::from_iter(help.split_whitespace())
        .join(" ")
        .to_lowercase();
    let used = |text: &str| Vec::from_iter(TERMS.iter().filter(|(stem, ..)| text.contains(stem)));
    text.extend(used(&text).into_iter().map(|(_, _, meaning)| *meaning));
    let lines = used(&text)
        .into_iter()
        .map(|(_, term, meaning)| format!("  {term:<12}  {meaning}\n"));
    match String::from_iter(lines) {
        lines if lines.is_empty() => lines,
        lines => format!("\nTerms:\n{lines}"),
    }
}
