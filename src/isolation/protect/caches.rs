//! A package cache of its own for each server with a secret.
//!
//! Making the user's cache read-only would stop the agent's `npx`, and would not be enough: uv and
//! pnpm fill a project's folders with hard links into their caches.

use std::path::{Path, PathBuf};

use crate::text;

/// Each launcher's variables, and where it otherwise keeps what it fetches.
const LAUNCHERS: [(&[&str], &[&str], &str); 8] = [
    (&["npx", "npm"], &["npm_config_cache"], "~/.npm"),
    (
        &["uvx", "uv"],
        &["UV_CACHE_DIR", "UV_TOOL_DIR", "UV_PYTHON_INSTALL_DIR"],
        "~/.cache/uv",
    ),
    (&["pipx"], &["PIPX_HOME", "PIP_CACHE_DIR"], "~/.cache/pipx"),
    (
        &["pnpm", "pnpx"],
        &["XDG_CACHE_HOME", "XDG_DATA_HOME", "PNPM_HOME"],
        "~/.cache/pnpm",
    ),
    (
        &["yarn"],
        &["YARN_CACHE_FOLDER", "YARN_GLOBAL_FOLDER", "COREPACK_HOME"],
        "~/.yarn",
    ),
    // `bunx` runs a package from the temporary folder.
    (
        &["bunx", "bun"],
        &["BUN_INSTALL_CACHE_DIR", "TMPDIR"],
        "~/.bun",
    ),
    (&["deno"], &["DENO_DIR"], "~/.cache/deno"),
    (&["go"], &["GOMODCACHE", "GOCACHE"], "~/go/pkg/mod"),
];

/// The variables to set for a program. A wrapper may run any launcher, so each program gets all of
/// those that mean nothing to others.
pub(super) fn variables(program: &str) -> impl Iterator<Item = &'static str> {
    LAUNCHERS.iter().flat_map(move |(names, variables, _)| {
        let is_general = |name: &str| name.starts_with("XDG_") || name == "TMPDIR";
        let variables = variables.iter().copied();
        variables.filter(move |name| names.contains(&program) || !is_general(name))
    })
}

/// The usual cache, as an entry of a set, if the program is a launcher.
pub(crate) fn usual(program: &str) -> Option<&'static str> {
    let launcher = LAUNCHERS
        .iter()
        .find(|(names, ..)| names.contains(&program));
    launcher.map(|(.., usual)| *usual)
}

/// By its command line too: another file's server of the same slug must not write it.
pub(super) fn folder(state_dir: &Path, slug: &str, words: &[String]) -> PathBuf {
    let digest = text::sha256(words.join("\0").as_bytes());
    state_dir.join(format!("packages/{slug}-{}", &digest[..16]))
}
