//! How to have `npx` or `uvx` fetch a package without running it, and run it without a registry.

use super::package::{Invocation, Registry};

/// With these flags the launcher fetches nothing, keeps its packages where the user says, or reads
/// a file by which an agent could steer the fetch.
const OWN_WAYS: &str = "--no --no-install --offline --cache --prefix -c --call --cache-dir -n \
    --no-cache --refresh --refresh-package --reinstall --userconfig --config-file --env-file \
    --directory --project --with-requirements --with-editable --constraints --overrides";

pub(crate) struct Fetch {
    /// The launcher's arguments for each way to get the package. One of them must succeed.
    pub attempts: Vec<Vec<String>>,
    /// The variables that say where packages are kept, each with the name of a folder for it.
    pub folders: &'static [(&'static str, &'static str)],
    /// The variable and value that keep the launcher from asking the registry.
    pub offline: (&'static str, &'static str),
    /// What the launcher then says if the package is not there.
    pub miss: &'static str,
    /// The registry's usual host.
    pub host: &'static str,
}

impl Invocation<'_> {
    /// Whether the server itself must reach a registry.
    pub(crate) fn needs_registry(&self) -> bool {
        let is_local = |flag: &&str| matches!(*flag, "--no" | "--no-install" | "--offline");
        self.fetch().is_none() && !self.flags.iter().any(is_local)
    }

    /// `None` unless mcp-valet can fetch the package apart, so that the server needs no registry.
    pub(crate) fn fetch(&self) -> Option<Fetch> {
        let is_own_way = |flag: &&str| {
            let name = flag.split('=').next();
            OWN_WAYS.split(' ').any(|own| name == Some(own))
        };
        self.package()?;
        if !matches!(self.launcher[0], "npx" | "npm" | "uvx" | "uv")
            || self.flags.iter().any(is_own_way)
        {
            return None;
        }
        let line = |more: &[&[&str]]| {
            let words = [&self.launcher[1..], self.flags, &more.concat()].concat();
            Vec::from_iter(words.into_iter().map(str::to_owned))
        };
        let from = [self.registry.package_flags()[0], self.command];
        let from = if self.named.is_empty() {
            &from[..]
        } else {
            &[]
        };
        Some(match self.registry {
            Registry::Npm => Fetch {
                attempts: vec![
                    // npx prefers what is installed globally, and that name may be a stranger's
                    // in the registry. With `true` for a shell it finds the program and runs nothing.
                    line(&[&[
                        "--offline",
                        "--yes=false",
                        "--script-shell=true",
                        "--",
                        self.command,
                    ]]),
                    line(&[&["--yes"], from, &["--call", "true"]]),
                ],
                folders: &[("npm_config_cache", "npm")],
                offline: ("npm_config_offline", "true"),
                miss: "ENOTCACHED",
                host: "registry.npmjs.org",
            },
            Registry::PyPi => Fetch {
                attempts: vec![line(&[from, &["python", "-c", ""]])],
                folders: &[("UV_CACHE_DIR", "uv"), ("UV_PYTHON_INSTALL_DIR", "python")],
                offline: ("UV_OFFLINE", "1"),
                miss: "the network was disabled",
                host: "pypi.org",
            },
        })
    }
}
