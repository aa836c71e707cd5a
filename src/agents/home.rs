//! What each CLI needs of the owner's files. All else that it writes stays in the agent's own home.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::args::Args;
use super::settings;
use super::setup::Client;
use crate::process::wildcard;

/// Each CLI's settings, instructions and extensions, as names or patterns in its folder.
const CLAUDE_SETTINGS: &str = "settings.json settings.local.json keybindings.json agents bin \
    commands hooks local output-styles plugins rules scripts skills themes *.js *.md *.mjs *.py *.sh";
const CODEX_SETTINGS: &str = ".env agents hooks hooks.json prompts rules skills themes *.md";
const GEMINI_SETTINGS: &str = ".env acknowledgments agents commands extension_integrity.json \
    extensions hooks installation_id keybindings.json policies skills trusted_hooks.json *.md";
const OPENCODE_CONFIGS: [&str; 3] = ["config.json", "opencode.json", "opencode.jsonc"];

/// A place in a folder that the agent writes: that folder, and a path inside it.
pub(crate) type Own = (PathBuf, PathBuf);

/// All paths are absolute, and as the owner sees them.
#[derive(Default)]
pub(crate) struct Needs {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// Those of `write` that its arguments add to the workspace.
    pub projects: Vec<PathBuf>,
    /// The CLI's folders. The agent has its own, wherever they lie, with the other paths inside.
    pub private: Vec<PathBuf>,
    /// Read-only settings, as they are without their lists of servers, which may hold tokens.
    pub texts: Vec<(PathBuf, Vec<u8>)>,
}

/// Where an agent starts, and so where its CLI looks for its files.
#[derive(Clone, Copy)]
pub(crate) struct Start<'a> {
    pub workspace: &'a Path,
    pub args: &'a [OsString],
    pub env: &'a [(OsString, OsString)],
}

impl Start<'_> {
    pub(super) fn variable(&self, name: &str) -> Option<PathBuf> {
        let (_, value) = self.env.iter().rev().find(|(own, _)| own == name)?;
        (!value.is_empty()).then(|| self.workspace.join(value))
    }

    pub(super) fn home(&self) -> PathBuf {
        let home = self.variable("HOME").or_else(std::env::home_dir);
        home.unwrap_or_else(|| "/nonexistent".into())
    }

    /// The folder that the variable names, or else its usual place in the home.
    fn folder(&self, variable: &str, usual: &str) -> PathBuf {
        let named = self.variable(variable);
        named.unwrap_or_else(|| self.home().join(usual))
    }

    fn paths<'a>(&self, words: impl IntoIterator<Item = &'a OsStr>) -> Vec<PathBuf> {
        let paths = words.into_iter().map(|word| self.workspace.join(word));
        paths.filter_map(|path| path.canonicalize().ok()).collect()
    }

    /// The workspace, and the root of its repository.
    pub(super) fn projects(&self) -> [&Path; 2] {
        let mut above = self.workspace.ancestors();
        let root = above.find(|folder| folder.join(".git").exists());
        [self.workspace, root.unwrap_or(self.workspace)]
    }
}

impl Client {
    /// The folder with its login and history.
    pub(super) fn folder(self, start: Start) -> PathBuf {
        match self {
            Self::Claude => start.folder("CLAUDE_CONFIG_DIR", ".claude"),
            Self::Codex => start.folder("CODEX_HOME", ".codex"),
            Self::Gemini => start.folder("GEMINI_CLI_HOME", "").join(".gemini"),
            Self::Opencode => start
                .folder("XDG_DATA_HOME", ".local/share")
                .join("opencode"),
        }
    }

    /// Every CLI's folder. A variable may have moved one out of the home.
    pub(crate) fn all_folders(start: Start) -> [PathBuf; 4] {
        Self::ALL.map(|client| client.folder(start))
    }

    /// Makes the folder for this project's history, so that it can be shown.
    pub(crate) fn needs(self, start: Start) -> Needs {
        let folder = self.folder(start);
        let mut needs = match self {
            Self::Claude => claude(&folder, start),
            Self::Codex => codex(&folder, start),
            Self::Gemini => gemini(&folder, start),
            Self::Opencode => opencode(start),
        };
        needs.write.extend(needs.projects.clone());
        needs.read.push(start.home().join(".agents"));
        needs.private.push(folder);
        needs
    }
}

fn claude(folder: &Path, start: Start) -> Needs {
    let args = Args(start.args);
    let named = args.values(&["--settings", "--system-prompt-file"]);
    let mut read = entries(folder, CLAUDE_SETTINGS);
    read.extend(start.paths(named));
    read.extend(start.paths(args.lists(&["--plugin-dir", "--mcp-config"])));
    let mut write = Vec::new();
    // Sessions are kept by the current folder, and the project's memory by the repository's root.
    for project in start.projects() {
        let units = project.to_string_lossy();
        let units = units.encode_utf16().map(u8::try_from);
        let letters = units.map(|unit| unit.ok().filter(u8::is_ascii_alphanumeric));
        let name: String = letters.map(|it| it.map_or('-', char::from)).collect();
        write.extend(made(folder.join("projects").join(name)));
    }
    Needs {
        read,
        write,
        projects: start.paths(args.lists(&["--add-dir"])),
        ..Needs::default()
    }
}

fn codex(folder: &Path, start: Start) -> Needs {
    let args = Args(start.args);
    let mut read = entries(folder, CODEX_SETTINGS);
    read.extend(start.paths(args.lists(&["-i", "--image", "--output-schema"])));
    let profiles = entries(folder, "*.config.toml").into_iter();
    let texts = profiles.filter_map(|path| {
        let text = codex_config(&path)?.to_string();
        Some((path, text.into_bytes()))
    });
    Needs {
        read,
        projects: start.paths(args.values(&["--add-dir", "-C", "--cd"])),
        texts: texts.collect(),
        ..Needs::default()
    }
}

/// One of Codex's configs, without its servers.
pub(super) fn codex_config(path: &Path) -> Option<toml::Table> {
    let mut table: toml::Table = settings::read(path).ok()?.parse().ok()?;
    table.remove("mcp_servers");
    Some(table)
}

/// Its `settings.json` is left out, since it is given a copy that has our servers.
fn gemini(folder: &Path, start: Start) -> Needs {
    let mut read = entries(folder, GEMINI_SETTINGS);
    // This holds an API key that was typed in. With the variable it holds servers' tokens too.
    if start
        .variable("GEMINI_FORCE_ENCRYPTED_FILE_STORAGE")
        .is_none()
    {
        read.push(folder.join("gemini-credentials.json"));
    }
    let added = Args(start.args).lists(&["--include-directories"]);
    let added = added.into_iter().filter_map(OsStr::to_str);
    let mut write = Vec::new();
    let projects = start.paths(
        added
            .flat_map(|list| list.split(','))
            .map(|it| it.trim().as_ref()),
    );
    if let Some(history) = gemini_history(&folder.join("tmp"), start.workspace) {
        // By naming another project in there, the agent would be given that one's sessions.
        read.push(history.join(".project_root"));
        write.push(history);
    }
    Needs {
        read,
        write,
        projects,
        ..Needs::default()
    }
}

/// Gemini CLI finds a project's folder by the path in its `.project_root`, whatever its name.
fn gemini_history(parent: &Path, workspace: &Path) -> Option<PathBuf> {
    let project = workspace.to_str()?;
    let is_ours = |folder: &PathBuf| {
        settings::read(&folder.join(".project_root")).is_ok_and(|it| it.trim() == project)
    };
    entries(parent, "*").into_iter().find(is_ours).or_else(|| {
        let name = &crate::text::sha256(project.as_bytes())[..16];
        let folder = made(parent.join(name))?;
        fs::write(folder.join(".project_root"), project).ok()?;
        Some(folder)
    })
}

/// Its sessions are not shared with the owner's, since one database holds those of all projects.
fn opencode(start: Start) -> Needs {
    let (args, home) = (Args(start.args), start.home());
    let global = start.folder("XDG_CONFIG_HOME", ".config").join("opencode");
    let mut needs = Needs {
        private: vec![global.clone()],
        ..Needs::default()
    };
    // It writes into these folders at each start, so their entries are shown one by one.
    let folders = [global, home.join(".opencode")].into_iter();
    let folders = folders.chain(start.variable("OPENCODE_CONFIG_DIR"));
    let is_config = |path: &PathBuf| OPENCODE_CONFIGS.iter().any(|name| path.ends_with(name));
    let (configs, others): (Vec<_>, _) = folders
        .flat_map(|it| entries(&it, "*"))
        .partition(is_config);
    needs.read = others;
    needs
        .read
        .extend(entries(&home.join(".claude"), "CLAUDE.md skills"));
    needs
        .read
        .extend(start.paths(args.lists(&["-f", "--file"])));
    for path in configs.into_iter().chain(start.variable("OPENCODE_CONFIG")) {
        let parsed = settings::read(&path).and_then(|text| settings::parse_json(&text, &path));
        let Ok(mut config) = parsed else {
            // opencode fills in placeholders before it parses, so it may well read this file.
            needs.read.push(path);
            continue;
        };
        config.remove("mcp");
        let config = Value::from(config);
        let text = format!("{config:#}\n");
        let instructions = config["instructions"].as_array().into_iter().flatten();
        let included = text
            .split("{file:")
            .skip(1)
            .filter_map(|it| it.split('}').next());
        let named = instructions.filter_map(Value::as_str).chain(included);
        let named = named.map(|it| it.strip_prefix("~/").map_or(it.into(), |it| home.join(it)));
        // A config in the workspace is the agent's to write, so what it names is not opened.
        let is_owners = start.projects().iter().all(|it| !path.starts_with(it));
        needs
            .read
            .extend(named.filter(|it: &PathBuf| is_owners && it.is_absolute()));
        needs.texts.push((path, text.into_bytes()));
    }
    let folder = super::opencode::project_folder(start.workspace, args);
    needs
        .projects
        .extend((folder != start.workspace).then_some(folder));
    needs
}

/// What exists in the folder under these names and patterns.
fn entries(folder: &Path, names: &str) -> Vec<PathBuf> {
    let patterns = names.split_whitespace().map(|name| folder.join(name));
    let found = patterns.flat_map(|pattern| wildcard::matches(&pattern, |_| ()));
    found.filter(|path| path.exists()).collect()
}

/// Makes nothing in another user's folder, where that user could not use it.
pub(super) fn made(folder: PathBuf) -> Option<PathBuf> {
    let nearest = folder.ancestors().find_map(|it| it.metadata().ok())?;
    if nearest.uid() == nix::unistd::geteuid().as_raw() {
        let _ = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder);
    }
    folder.is_dir().then_some(folder)
}
