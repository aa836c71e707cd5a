//! The files in a repository that git, a CLI or an editor later runs without being asked to.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::isolation::git_config;
use crate::isolation::places::{entries, real, start_of, text_of};
use crate::isolation::repository::Repository;
use crate::text::sha256;

/// The CLIs' and editors' hooks, tasks and lists of servers.
const OF_TOOLS: [&str; 31] = [
    ".claude/hooks",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".codex/config.toml",
    ".codex/hooks",
    ".codex/hooks.json",
    ".cursor/hooks",
    ".cursor/hooks.json",
    ".cursor/mcp.json",
    ".devcontainer.json",
    ".devcontainer/devcontainer.json",
    ".gemini/hooks",
    ".gemini/settings.json",
    ".github/hooks",
    ".mcp.json",
    ".opencode/opencode.json",
    ".opencode/opencode.jsonc",
    ".opencode/plugin",
    ".opencode/plugins",
    ".opencode/tool",
    ".opencode/tools",
    ".vscode/mcp.json",
    ".vscode/settings.json",
    ".vscode/tasks.json",
    ".windsurf/hooks.json",
    ".zed/settings.json",
    ".zed/tasks.json",
    "opencode.json",
    "opencode.jsonc",
    ".pre-commit-config.yaml",
    "lefthook-local.yml",
];
/// Hook managers write these at each install of packages, so they are never made read-only.
const OF_HOOK_MANAGERS: [&str; 4] = [".husky", ".githooks", ".lefthook.yml", "lefthook.yml"];
const IN_GIT_FOLDER: [&str; 4] = ["config", "config.worktree", "commondir", "hooks"];
const MOST_BYTES: u64 = 16 << 20;
const DEEPEST: u8 = 4;

/// `HEAD` marks a git folder by any name, which git uses as soon as someone enters it.
pub(super) fn is_notable(name: &[u8]) -> bool {
    let is_first_part = |path: &&str| {
        let rest = path.as_bytes().strip_prefix(name);
        matches!(rest, Some([] | [b'/', ..]))
    };
    // Most names are ruled out by their first letter.
    matches!(name, [b'.' | b'o' | b'l', ..])
        && OF_TOOLS.iter().chain(&OF_HOOK_MANAGERS).any(is_first_part)
        || name == b".git"
        || name == b"HEAD"
}

/// The existing files of the CLIs and editors for a project in this folder.
pub(super) fn of_tools(folder: &Path) -> Vec<PathBuf> {
    let paths = OF_TOOLS.iter().map(|name| folder.join(name));
    paths.flat_map(|path| files(path, DEEPEST)).collect()
}

/// Every such file, with a digest of what it holds. `notable` is what a scan found.
pub(super) fn digests(repository: &Repository, notable: &[PathBuf]) -> BTreeMap<PathBuf, String> {
    let mut paths = repository.git_settings();
    if let Some(git_dir) = &repository.common_dir {
        let config = git_config::parse(&text_of(&git_dir.join("config")));
        let hooks = config.iter().filter(|it| it.is("core", "hookspath"));
        paths.extend(hooks.map(|it| repository.root.join(&it.value)));
        paths.extend(included(&git_dir.join("config"), DEEPEST));
    }
    for path in notable {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
            continue;
        };
        if name == "HEAD" {
            paths.extend(IN_GIT_FOLDER.map(|it| folder.join(it)));
        } else if name == ".git" && path.is_dir() {
            // The config of the repository itself is looked after where it is lent to the agent.
            let is_own = Some(path) == repository.git_dir.as_ref();
            let names = IN_GIT_FOLDER
                .iter()
                .filter(|it| !is_own || **it != "config");
            paths.extend(names.map(|it| path.join(it)));
        } else if name == ".git" {
            paths.push(path.clone());
        } else {
            let listed = OF_TOOLS.iter().chain(&OF_HOOK_MANAGERS).map(Path::new);
            paths.extend(
                listed
                    .filter(|it| it.starts_with(name))
                    .map(|it| folder.join(it)),
            );
        }
    }
    let all = paths.into_iter().flat_map(|path| files(path, DEEPEST));
    let digest = |path: PathBuf| {
        let digest = sha256(&start_of(&path, MOST_BYTES).unwrap_or_default());
        (path, digest)
    };
    all.filter(|path| has_contents(path)).map(digest).collect()
}

/// An empty file runs nothing, and Claude Code's sandbox leaves some behind.
pub(crate) fn has_contents(path: &Path) -> bool {
    let found = path.symlink_metadata();
    found.is_ok_and(|found| !found.is_file() || found.len() > 0)
}

/// The further configs that git reads with this one. A team's is often a tracked file.
fn included(config: &Path, depth: u8) -> Vec<PathBuf> {
    let settings = git_config::parse(&text_of(config));
    let named = settings.iter();
    let named = named.filter(|it| it.is("include", "path") || it.is("includeif", "path"));
    let mut paths = Vec::new();
    for path in named.map(|it| real(&config.with_file_name(&it.value))) {
        paths.extend(
            depth
                .checked_sub(1)
                .into_iter()
                .flat_map(|it| included(&path, it)),
        );
        paths.push(path);
    }
    paths
}

fn files(path: PathBuf, depth: u8) -> Vec<PathBuf> {
    if !path.is_dir() {
        let is_sample = path.extension().is_some_and(|it| it == "sample");
        return Vec::from_iter((path.symlink_metadata().is_ok() && !is_sample).then_some(path));
    }
    let inside = entries(&path).filter(|it| depth > 0 && !it.ends_with("node_modules"));
    inside.flat_map(|it| files(it, depth - 1)).collect()
}
