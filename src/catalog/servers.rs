//! Well-known servers. The facts are in `servers.toml`, which explains its keys.

use std::sync::LazyLock;

use serde::Deserialize;

use super::launcher::{Invocation, name_of};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Catalog {
    server: Vec<KnownServer>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct KnownServer {
    package: String,
    #[serde(default)]
    programs: Vec<String>,
    #[serde(default)]
    pub secrets: Vec<KnownSecret>,
    #[serde(default)]
    pub network: Vec<String>,
    #[serde(default)]
    pub reveal: Vec<String>,
    #[serde(default)]
    pub risk: toml::Table,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct KnownSecret {
    pub variable: Option<String>,
    pub flag: Option<String>,
    #[serde(default)]
    pub hosts: Vec<String>,
    #[serde(default)]
    pub address: Vec<String>,
    #[serde(default)]
    pub subdomain: String,
    pub field: Option<String>,
    pub sign: Option<String>,
    pub cannot: Option<String>,
}

static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
    toml::from_str(include_str!("servers.toml")).expect("every test of init reads the catalog")
});

impl KnownServer {
    /// The secret that it takes in this variable or flag.
    pub(crate) fn secret(&self, name: &str) -> Option<&KnownSecret> {
        let is_it = |it: &&KnownSecret| it.variable.iter().chain(&it.flag).any(|it| it == name);
        self.secrets.iter().find(is_it)
    }
}

/// The server that this command line runs, if it is well known, and the arguments that are the
/// server's own and not its launcher's.
pub(crate) fn recognise<'a>(line: &'a [&'a str]) -> (Option<&'static KnownServer>, &'a [&'a str]) {
    let find = |is_it: &dyn Fn(&KnownServer) -> bool| CATALOG.server.iter().find(|it| is_it(it));
    if let Some(invocation) = Invocation::parse(line) {
        let package = invocation.package().map(|(name, _)| name);
        return (find(&|it| package == Some(&it.package)), invocation.args);
    }
    match line {
        [node, script, args @ ..] if name_of(node) == "node" => {
            let is_its =
                |it: &KnownServer| script.contains(&format!("node_modules/{}/", it.package));
            (find(&is_its), args)
        }
        [program, args @ ..] => {
            let is_its = |it: &KnownServer| it.programs.iter().any(|it| it == name_of(program));
            (find(&is_its), args)
        }
        [] => (None, line),
    }
}
