//! Claude Code. Flags are enough: `--strict-mcp-config` shuts out every other server.

use std::collections::BTreeSet;
use std::path::Path;

use nix::unistd::{AccessFlags, access};
use serde_json::{Map, Value, json};

use super::args::Args;
use super::draft::{ADDS_SERVERS, Draft, RUNS_ELSEWHERE, after, unexpanded};
use super::error::LaunchError;
use super::setup::{Client, Offer, Reach, Setup};
use super::{names, settings};

pub(super) const HOUSEKEEPING: &[&str] = &[
    "auth",
    "doctor",
    "install",
    "mcp",
    "plugin",
    "plugins",
    "setup-token",
    "update",
    "upgrade",
];

const UNLOCKING: &[(&str, &str)] = &[
    ("--mcp-config", ADDS_SERVERS),
    ("--chrome", ADDS_SERVERS),
    ("--cloud", RUNS_ELSEWHERE),
    ("--desktop", RUNS_ELSEWHERE),
    ("--environment", RUNS_ELSEWHERE),
    ("--bg", OUTLIVES),
    ("--background", OUTLIVES),
    (
        "--safe-mode",
        "Claude Code loads no MCP servers, not even the granted ones",
    ),
];
const OUTLIVES: &str = "Claude Code returns at once, which ends the attempt and its servers";

const MANAGED_SERVERS: &str = if cfg!(target_os = "macos") {
    "/Library/Application Support/ClaudeCode/managed-mcp.json"
} else {
    "/etc/claude-code/managed-mcp.json"
};

const APPEND_TEXT: &str = "--append-system-prompt";
const APPEND_FILE: &str = "--append-system-prompt-file";

pub(super) fn draft(setup: &Setup, user: Args) -> Result<Draft, LaunchError> {
    let mut draft = Draft::default();
    let named = names::assign(Client::Claude, setup.offers, &BTreeSet::new());
    let servers: Map<_, _> = named
        .iter()
        .map(|(name, offer)| (name.clone(), server(setup, offer)))
        .collect();
    draft.push([
        "--mcp-config".to_owned(),
        json!({ "mcpServers": servers }).to_string(),
    ]);
    if !named.is_empty() {
        let allowed: Vec<_> = named
            .iter()
            .map(|(name, _)| format!("mcp__{name}"))
            .collect();
        draft.push(["--allowedTools".to_owned(), allowed.join(",")]);
    }
    // Last, because the two flags above take lists and would swallow the user's prompt.
    draft.push(["--strict-mcp-config"]);

    // Hosted servers are up already. The others Claude Code starts itself, all under one limit.
    let direct = setup
        .offers
        .iter()
        .filter(|offer| !matches!(offer.reach, Reach::Hosted { .. }));
    if let (Some(limit), None) = (
        direct.map(Offer::startup_limit).max(),
        setup.var("MCP_TIMEOUT"),
    ) {
        draft.set("MCP_TIMEOUT", limit.as_millis().to_string());
    }

    if setup.prompt.is_empty() {
        draft.push(user.0);
    } else {
        // Only one addition to the system prompt counts, so the user's goes into our file.
        let file = draft.files.file(
            "prompt.md",
            after(&own_addition(setup, user)?, setup.prompt),
        );
        draft.push([APPEND_FILE.into(), file.into_os_string()]);
        draft.push(user.without(&[APPEND_TEXT, APPEND_FILE], |_| true));
    }
    draft.warn_of(user, UNLOCKING);
    draft.warnings.extend(managed(Path::new(MANAGED_SERVERS)));
    Ok(draft)
}

/// A warning and no error, since a wrapper may start Claude Code where that file is not.
fn managed(file: &Path) -> Option<String> {
    file.is_file().then(|| {
        format!(
            "Claude Code will refuse to start: {} lets it use only your organisation's MCP \
             servers. Ask its administrator to add `mcp-valet stdio` there, or use another CLI",
            file.display()
        )
    })
}

fn server(setup: &Setup, offer: &Offer) -> Value {
    let timeout = offer.call_limit().as_millis();
    match &offer.reach {
        Reach::Hosted { url } => {
            let headers = json!({ "Authorization": format!("Bearer ${{{}}}", setup.bearer_env) });
            json!({ "type": "http", "url": url, "headers": headers, "timeout": timeout })
        }
        Reach::Url { url } => json!({ "type": "http", "url": unexpanded(url), "timeout": timeout }),
        Reach::Command { command, args } => {
            let args: Vec<_> = args.iter().map(|arg| unexpanded(arg)).collect();
            json!({ "type": "stdio", "command": unexpanded(command), "args": args, "timeout": timeout })
        }
    }
}

fn own_addition(setup: &Setup, user: Args) -> Result<String, LaunchError> {
    let text = user
        .values(&[APPEND_TEXT])
        .pop()
        .unwrap_or_default()
        .to_string_lossy();
    let Some(file) = user.values(&[APPEND_FILE]).pop() else {
        return Ok(text.into_owned());
    };
    let path = setup.workspace.join(file);
    // A settings file that cannot be read counts as empty, but the user asked for this one.
    access(&path, AccessFlags::R_OK)
        .map_err(|error| LaunchError::FlagFile(APPEND_FILE, path.clone(), error.into()))?;
    Ok(after(&text, &settings::read_for_agent(setup, &path)?))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_managed_list_of_servers_is_named() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("managed-mcp.json");
        assert_eq!(super::managed(&file), None);
        std::fs::write(&file, "{}").unwrap();
        assert!(
            super::managed(&file)
                .unwrap()
                .contains(file.to_str().unwrap())
        );
    }
}
