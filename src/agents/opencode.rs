//! opencode. It takes a config from the environment and merges it over its files, so we leave out
//! the project's files and switch off the servers in the others.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::args::Args;
use super::draft::{Draft, RUNS_ELSEWHERE};
use super::error::LaunchError;
use super::names;
use super::settings::{self, Object};
use super::setup::{Client, Offer, Reach, Setup};

pub(super) const HOUSEKEEPING: &[&str] = &[
    "auth",
    "completion",
    "mcp",
    "plug",
    "plugin",
    "providers",
    "uninstall",
    "upgrade",
];

const CONTENT: &str = "OPENCODE_CONFIG_CONTENT";
const FILE_NAMES: [&str; 2] = ["opencode.json", "opencode.jsonc"];
/// The first of these that a project has holds its instructions.
const INSTRUCTION_FILES: [&str; 3] = ["AGENTS.md", "CLAUDE.md", "CONTEXT.md"];

/// Stands for the `{` of a text that opencode would expand, until the config has been serialised.
const BRACE: &str = "\u{0}mcp-valet-brace\u{0}";

pub(super) fn draft(setup: &Setup, user: Args) -> Result<Draft, LaunchError> {
    let mut draft = Draft::default();
    let given = setup.var(CONTENT).unwrap_or_default().to_string_lossy();
    let mut config = settings::parse_json(&given, Path::new(CONTENT))?;
    config.remove("mcp");

    let mut taken = BTreeSet::new();
    for path in own_files(setup) {
        match settings::read(&path).and_then(|text| settings::parse_json(&text, &path)) {
            Ok(own) => taken.extend(settings::keys(&own, "mcp")),
            // opencode fills in placeholders before it parses, so it may well read this file.
            Err(error) => draft
                .warnings
                .push(format!("{error}: opencode may start the servers in it")),
        }
    }
    let mut servers: Object = taken
        .iter()
        .map(|name| (name.clone(), json!({ "enabled": false })))
        .collect();
    for (name, offer) in names::assign(Client::Opencode, setup.offers, &taken) {
        servers.insert(name, server(setup, offer));
    }
    config.insert("mcp".into(), servers.into());

    let folder = project_folder(setup.workspace, user);
    let folders = settings::up_to_repository(&folder);
    let mut added = Vec::new();
    if setup.var("OPENCODE_DISABLE_PROJECT_CONFIG").is_none() {
        added = project_instructions(setup, &folders);
        if let Some(file) = project_config(setup, &folders) {
            draft.warnings.push(format!(
                "opencode cannot load {} without the MCP servers that it may name, so it is left out, \
                 with its permissions and other settings",
                file.display()
            ));
        }
    }
    if !setup.prompt.is_empty() {
        added.push(draft.files.file("prompt.md", setup.prompt.to_owned()));
    }
    if !added.is_empty() {
        let mut all = config
            .get("instructions")
            .and_then(Value::as_array)
            .cloned()
            .unwrap_or_default();
        all.extend(added.iter().map(|path| unexpanded(&path.to_string_lossy())));
        config.insert("instructions".into(), all.into());
    }

    let brace = Value::from(BRACE).to_string();
    draft.set(
        CONTENT,
        Value::from(config)
            .to_string()
            .replace(brace.trim_matches('"'), "\\u007b"),
    );
    draft.set("OPENCODE_DISABLE_PROJECT_CONFIG", "1");
    draft.push(user.0);
    draft.warn_of(user, &[("--attach", RUNS_ELSEWHERE)]);
    if user.0.first().is_some_and(|first| first == "attach") {
        draft
            .warnings
            .push(format!("with attach, {RUNS_ELSEWHERE}"));
    }
    Ok(draft)
}

fn server(setup: &Setup, offer: &Offer) -> Value {
    let mut server = match &offer.reach {
        Reach::Hosted { url } => {
            let headers =
                json!({ "Authorization": format!("Bearer {{env:{}}}", setup.bearer_env) });
            json!({ "type": "remote", "url": url, "oauth": false, "headers": headers })
        }
        Reach::Url { url } => json!({ "type": "remote", "url": unexpanded(url) }),
        Reach::Command { command, args } => {
            let words: Vec<_> = [command]
                .into_iter()
                .chain(args)
                .map(|word| unexpanded(word))
                .collect();
            json!({ "type": "local", "command": words })
        }
    };
    server["timeout"] = json!(offer.call_limit().max(offer.startup_limit()).as_millis());
    server
}

/// opencode expands `{env:NAME}` and `{file:PATH}` before it parses, so a JSON escape protects them.
fn unexpanded(text: &str) -> Value {
    text.replace('{', BRACE).into()
}

/// The config files that opencode loads whatever the project.
fn own_files(setup: &Setup) -> Vec<PathBuf> {
    let home = setup.home();
    let xdg = setup
        .path_var("XDG_CONFIG_HOME")
        .or_else(|| Some(home.as_ref()?.join(".config")));
    let global = xdg.map(|folder| folder.join("opencode"));
    let legacy = global.as_ref().map(|folder| folder.join("config.json"));
    let folders = [
        global,
        home.map(|home| home.join(".opencode")),
        setup.path_var("OPENCODE_CONFIG_DIR"),
        Some("/etc/opencode".into()),
    ];
    let files = folders
        .into_iter()
        .flatten()
        .flat_map(|folder| FILE_NAMES.map(|name| folder.join(name)));
    files
        .chain(legacy)
        .chain(setup.path_var("OPENCODE_CONFIG"))
        .collect()
}

/// The folder of `opencode run --dir FOLDER` or `opencode FOLDER`, else the workspace.
pub(super) fn project_folder(workspace: &Path, user: Args) -> PathBuf {
    let first = user
        .0
        .first()
        .filter(|first| *first != "run")
        .map(|first| first.as_os_str());
    let named = user
        .values(&["--dir"])
        .pop()
        .or(first)
        .and_then(|name| workspace.join(name).canonicalize().ok());
    named
        .filter(|path| path.is_dir())
        .unwrap_or_else(|| workspace.to_owned())
}

/// Without the project's config opencode also skips these, so we name them.
fn project_instructions(setup: &Setup, folders: &[&Path]) -> Vec<PathBuf> {
    let no_claude = [
        "OPENCODE_DISABLE_CLAUDE_CODE",
        "OPENCODE_DISABLE_CLAUDE_CODE_PROMPT",
    ];
    let skips_claude = no_claude.iter().any(|name| setup.var(name).is_some());
    let names = INSTRUCTION_FILES
        .into_iter()
        .filter(|name| !(skips_claude && *name == "CLAUDE.md"));
    let found = |name| {
        folders
            .iter()
            .map(|folder| folder.join(name))
            .filter(|path| path.is_file())
            .collect::<Vec<_>>()
    };
    names
        .map(found)
        .find(|files| !files.is_empty())
        .unwrap_or_default()
}

/// The first of the project's config files and folders that opencode will now miss.
fn project_config(setup: &Setup, folders: &[&Path]) -> Option<PathBuf> {
    let still_loaded = [
        setup.home().map(|home| home.join(".opencode")),
        setup.path_var("OPENCODE_CONFIG"),
    ];
    let names = || FILE_NAMES.iter().chain(&[".opencode"]);
    let mut paths = folders
        .iter()
        .flat_map(|folder| names().map(|name| folder.join(name)));
    paths.find(|path| path.exists() && !still_loaded.iter().flatten().any(|loaded| loaded == path))
}
