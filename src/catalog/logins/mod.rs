//! Where the owner's tools keep their logins, and what they need in order to use a placeholder.

pub(crate) mod aws;
pub(crate) mod forge;
pub(crate) mod npmrc;
pub(crate) mod pgpass;

use std::env;
use std::path::{Path, PathBuf};

use zeroize::Zeroizing;

use crate::config::Service;
use crate::text::decode_lossy;

/// The programs that use the login, for people to read.
pub(crate) fn tools(service: Service) -> &'static str {
    match service {
        Service::Github => "gh, and git over HTTPS",
        Service::Gitlab => "glab, and git over HTTPS",
        Service::Npm => "npm and pnpm",
        Service::Aws => "the AWS CLI and SDKs",
        Service::Postgres => "psql and other clients of PostgreSQL",
    }
}

/// A variable of the owner's, if it is set and not empty.
pub(crate) fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// A file that a tool looks for in the home, unless a variable names another.
#[derive(Clone, Copy)]
pub(crate) struct ToolFile {
    pub variable: &'static str,
    pub in_home: &'static str,
}

impl ToolFile {
    pub(crate) fn path(&self) -> PathBuf {
        let named = variable(self.variable).or_else(|| variable(&self.variable.to_lowercase()));
        named.map_or_else(|| in_home(self.in_home), PathBuf::from)
    }

    pub(crate) fn text(&self) -> Zeroizing<String> {
        text_of(&self.path())
    }
}

fn in_home(name: &str) -> PathBuf {
    env::home_dir().unwrap_or_else(|| "/".into()).join(name)
}

/// Empty if there is no such file, which is how each of these tools takes that.
pub(crate) fn text_of(path: &Path) -> Zeroizing<String> {
    let bytes = path.is_file().then(|| std::fs::read(path).ok()).flatten();
    let bytes = Zeroizing::new(bytes.unwrap_or_default());
    decode_lossy(&bytes).unwrap_or_default()
}
