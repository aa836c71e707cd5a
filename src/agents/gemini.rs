//! Gemini CLI. It takes servers only from settings files, and skips a system-wide one that root does
//! not own. So it gets a home of its own: the user's settings with our servers in place of theirs,
//! and links to everything else in `~/.gemini`, such as the login and past sessions.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::args::Args;
use super::draft::{ADDS_SERVERS, Draft, unexpanded};
use super::error::LaunchError;
use super::names;
use super::scratch::Scratch;
use super::settings::{self, Object};
use super::setup::{Client, Offer, Reach, Setup};

pub(super) const HOUSEKEEPING: &[&str] = &[
    "extension",
    "extensions",
    "gemma",
    "hook",
    "hooks",
    "mcp",
    "models",
    "skill",
    "skills",
];

const ALLOWED: &str = "--allowed-mcp-server-names";
const UNLOCKING: &[(&str, &str)] = &[
    (ALLOWED, ADDS_SERVERS),
    ("--worktree", ADDS_SERVERS),
    ("-w", ADDS_SERVERS),
    ("--sandbox", IN_A_CONTAINER),
    ("-s", IN_A_CONTAINER),
];
const IN_A_CONTAINER: &str =
    "Gemini CLI may run in a container, from where it cannot reach the hosted servers";

/// Linked even while they do not exist, so that a login made during the attempt is kept.
const LOGIN_FILES: [&str; 4] = [
    "oauth_creds.json",
    "google_accounts.json",
    "gemini-credentials.json",
    "installation_id",
];
const ENABLEMENT_FILE: &str = "mcp-server-enablement.json";
const PROMPT_FILE: &str = "MCP_VALET.md";

pub(super) fn draft(setup: &Setup, user: Args) -> Result<Draft, LaunchError> {
    let (mut draft, servers, project) = begin(setup)?;
    furnish_home(setup, &mut draft, servers, &project)?;
    draft.push(user.0);
    draft.warn_of(user, UNLOCKING);
    Ok(draft)
}

/// `settings` is for a runner whose Gemini CLI cannot use a home that we make: it may be on another
/// file system or run as another user. Where there is no Gemini CLI, none is made.
pub(super) fn describe(setup: &Setup) -> Result<(Value, Option<Scratch>), LaunchError> {
    let (mut draft, servers, project) = begin(setup)?;
    if setup.on_path(Client::Gemini.name()) {
        furnish_home(setup, &mut draft, servers.clone(), &project)?;
    }
    let mut entry = draft.to_json();
    entry["settings"] = json!({ "mcpServers": servers });
    Ok((entry, draft.files.create(setup.user)?))
}

/// The arguments, the entries of `mcpServers`, and the workspace's own settings.
fn begin(setup: &Setup) -> Result<(Draft, Object, Object), LaunchError> {
    let path = setup.workspace.join(".gemini/settings.json");
    let project = settings::parse_json(&settings::read(&path)?, &path)?;
    // A workspace's server would replace ours of the same name.
    let taken = settings::keys(&project, "mcpServers").collect();
    let named = names::assign(Client::Gemini, setup.offers, &taken);

    let mut allowed: Vec<_> = named.iter().map(|(name, _)| name.clone()).collect();
    if allowed.is_empty() {
        // An empty list allows every server.
        allowed.push(format!("none-{}", uuid::Uuid::new_v4().simple()));
    }
    let mut draft = Draft::default();
    draft.push([format!("{ALLOWED}={}", allowed.join(","))]);
    let servers: Map<_, _> = named
        .into_iter()
        .map(|(name, offer)| (name, server(setup, offer)))
        .collect();
    Ok((draft, servers, project))
}

fn server(setup: &Setup, offer: &Offer) -> Value {
    let mut server = match &offer.reach {
        Reach::Hosted { url } => {
            json!({ "httpUrl": url, "headers": { "Authorization": format!("Bearer ${{{}}}", setup.bearer_env) } })
        }
        Reach::Url { url } => json!({ "httpUrl": unexpanded(url) }),
        Reach::Command { command, args } => {
            let args: Vec<_> = args.iter().map(|arg| unexpanded(arg)).collect();
            json!({ "command": unexpanded(command), "args": args })
        }
    };
    server["trust"] = true.into();
    server["timeout"] = json!(offer.call_limit().max(offer.startup_limit()).as_millis());
    server
}

fn furnish_home(
    setup: &Setup,
    draft: &mut Draft,
    servers: Object,
    project: &Object,
) -> Result<(), LaunchError> {
    let home = setup.path_var("GEMINI_CLI_HOME").or_else(|| setup.home());
    let home = home.ok_or(LaunchError::NoHome)?;
    let real = home.join(".gemini");
    let path = real.join("settings.json");
    let mut own = settings::parse_json(&settings::read_for_agent(setup, &path)?, &path)?;
    own.insert("mcpServers".into(), servers.into());

    let copy = Path::new(".gemini");
    draft.files.folder(copy);
    if !setup.prompt.is_empty() {
        let prompt = fenced(setup.prompt);
        if project
            .get("context")
            .is_some_and(|context| context.get("fileName").is_some())
        {
            // The workspace's list of context files outranks ours, but this one is always read.
            let memory = settings::read_for_agent(setup, &real.join("GEMINI.md"))?;
            draft
                .files
                .file(copy.join("GEMINI.md"), format!("{prompt}\n{memory}"));
        } else {
            add_context_file(&mut own);
            draft.files.file(copy.join(PROMPT_FILE), prompt);
        }
    }
    draft.files.file(
        copy.join("settings.json"),
        format!("{:#}\n", Value::from(own)),
    );
    // Only granted servers are allowed at all. The user may well have switched off their own entry
    // of the same name.
    draft.files.file(copy.join(ENABLEMENT_FILE), "{}\n".into());
    for name in entries(setup, &real) {
        draft
            .files
            .link(copy.join(&name), setup.seen_at(real.join(&name)));
    }
    for name in [".agents", ".env"] {
        draft.files.link(name, setup.seen_at(home.join(name)));
    }

    draft.set("GEMINI_CLI_HOME", PathBuf::from(draft.files.root()));
    if setup.var("GEMINI_CLI_TRUSTED_FOLDERS_PATH").is_none() {
        // This file is replaced when it changes, which would cut a link.
        draft.set(
            "GEMINI_CLI_TRUSTED_FOLDERS_PATH",
            setup.seen_at(real.join("trustedFolders.json")),
        );
    }
    Ok(())
}

/// The names in `~/.gemini` to link to.
fn entries(setup: &Setup, real: &Path) -> Vec<OsString> {
    if setup.user.is_none() {
        // Gemini CLI keeps its sessions here. Left to make the folder itself, it would make it in ours.
        let _ = fs::create_dir_all(real.join("tmp"));
    }
    let visible = real
        .canonicalize()
        .ok()
        .filter(|folder| settings::agent_can_read(setup, folder));
    let Some(listing) = visible.and_then(|folder| fs::read_dir(folder).ok()) else {
        return Vec::new();
    };
    listing
        .flatten()
        .map(|entry| entry.file_name())
        .chain(LOGIN_FILES.map(OsString::from))
        .collect()
}

fn add_context_file(own: &mut Object) {
    let mut context = own
        .get("context")
        .and_then(Value::as_object)
        .cloned()
        .unwrap_or_default();
    // The first name is where Gemini CLI saves what it is asked to remember.
    let mut names = match context.get("fileName") {
        Some(Value::Array(names)) if !names.is_empty() => names.clone(),
        Some(Value::String(name)) => vec![name.as_str().into()],
        _ => vec!["GEMINI.md".into()],
    };
    names.push(PROMPT_FILE.into());
    context.insert("fileName".into(), names.into());
    own.insert("context".into(), context.into());
}

/// Outside a code fence, `@name` in a context file pulls in the file of that name.
fn fenced(text: &str) -> String {
    let longest_run = text
        .split(|c| c != '`')
        .map(str::len)
        .max()
        .unwrap_or_default();
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}\n{text}\n{fence}\n")
}
