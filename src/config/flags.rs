//! Our usual folders, and the flags that a command which we suggest needs for any other.

use std::env;
use std::path::{self, Path, PathBuf};

pub(crate) const STATE_VARIABLE: &str = "MCP_VALET_STATE_DIR";

pub(crate) fn default_state_dir() -> Option<PathBuf> {
    own_folder("XDG_STATE_HOME", ".local/state")
}

pub(crate) fn own_folder(variable: &str, usual: &str) -> Option<PathBuf> {
    // The XDG specification says to ignore a relative path.
    let xdg = env::var_os(variable).map(PathBuf::from);
    let home = || env::home_dir().map(|home| home.join(usual));
    let base = xdg.filter(|dir| dir.is_absolute()).or_else(home)?;
    Some(base.join("mcp-valet"))
}

/// Empty for the state folder that is used anyway.
pub(crate) fn state_flag(dir: &Path) -> String {
    let set = env::var_os(STATE_VARIABLE).filter(|dir| !dir.is_empty());
    flag(
        "--state-dir",
        dir,
        set.map(PathBuf::from).or_else(default_state_dir),
    )
}

pub(crate) fn flag(name: &str, path: &Path, usual: Option<PathBuf>) -> String {
    if usual.is_some_and(|usual| path::absolute(usual).ok() == path::absolute(path).ok()) {
        String::new()
    } else {
        format!(" {name} {}", quoted(&path.to_string_lossy()))
    }
}

/// As one word for a shell, since people paste it into one.
pub(crate) fn quoted(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "/._-=:@,+".contains(c);
    match !text.is_empty() && text.chars().all(is_plain) {
        true => text.to_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
