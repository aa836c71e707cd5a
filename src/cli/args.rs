//! Arguments that several commands share.

use std::env;
use std::path::{self, PathBuf};

use clap::{Args, ValueHint};

use super::Failure;

#[derive(Args)]
pub(super) struct ConfigArg {
    /// The attempt file (.toml or .json), or - for one line of JSON on stdin
    #[arg(short = 'c', long = "config", value_name = "FILE", default_value = "valet.toml", value_hint = ValueHint::FilePath)]
    pub path: PathBuf,
}

#[derive(Args)]
pub(super) struct StateArg {
    /// Where logs and stores are kept [default: $XDG_STATE_HOME/mcp-valet]
    #[arg(long, value_name = "DIR", env = "MCP_VALET_STATE_DIR", hide_env_values = true, value_hint = ValueHint::DirPath)]
    state_dir: Option<std::ffi::OsString>,
}

impl StateArg {
    /// The state folder, as an absolute path. It may not exist yet.
    pub(super) fn dir(&self) -> Result<PathBuf, Failure> {
        let given = self.state_dir.as_ref().filter(|dir| !dir.is_empty());
        let dir = given.map(PathBuf::from).or_else(default_state_dir).ok_or_else(|| {
            Failure::usage("there is no home folder to keep state in: pass --state-dir DIR or set MCP_VALET_STATE_DIR")
        })?;
        path::absolute(&dir)
            .map_err(|error| Failure::usage(format!("state folder {}: {error}", dir.display())))
    }
}

fn default_state_dir() -> Option<PathBuf> {
    // The XDG specification says to ignore a relative path.
    let xdg = env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let home = || env::home_dir().map(|home| home.join(".local/state"));
    let base = xdg.filter(|dir| dir.is_absolute()).or_else(home)?;
    Some(base.join("mcp-valet"))
}
