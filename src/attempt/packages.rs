//! Decides whether the package of a server with a limited network is fetched before it starts.

use std::env;
use std::path::Path;

use crate::catalog::launcher::{Invocation, Registry, local_package};
use crate::config::{Host, HostPattern, Server, Transport};
use crate::hosted::Packages;
use crate::isolation::code::words_of;
use crate::isolation::confinement::Confiner;
use crate::isolation::environment;
use crate::process::{Cwd, Spawn, Value};

/// `spawn` starts the server, and has not been given its network yet.
pub(super) fn of(server: &Server, spawn: &Spawn, confiner: &Confiner) -> Option<Packages> {
    let Transport::Stdio { env, .. } = &server.transport else {
        return None;
    };
    let words = words_of(server);
    let line = Vec::from_iter(words.iter().map(String::as_str));
    let invocation = Invocation::parse(&line)?;
    // An argument with a secret in it is an empty word here.
    let fetch = invocation
        .fetch()
        .filter(|_| !invocation.flags.contains(&""))?;
    let registry = HostPattern::Exact(Host::Name(fetch.host.into()));
    let mut listed = server.network.iter().flatten();
    let folder = match &spawn.cwd {
        Cwd::At(folder) => Some(folder.clone()),
        Cwd::Inherit => env::current_dir().ok(),
        Cwd::PrivateEmpty => None,
    };
    let is_steered = |folder: &Path| local_package(&line, folder).is_some() || has_npmrc(folder);
    if listed.any(|entry| entry.host == registry)
        || invocation.registry == Registry::Npm && folder.is_some_and(|it| is_steered(&it))
    {
        return None;
    }
    let fetcher = confiner.fetcher(server)?;
    let mut launcher = Spawn {
        args: Vec::new(),
        files: Default::default(),
        cwd: Cwd::PrivateEmpty,
        confinement: fetcher.confinement,
        ..spawn.clone()
    };
    for (name, _) in env.iter().filter(|(_, value)| value.plain().is_none()) {
        launcher.env.retain(|(own, _)| own != name.as_str());
    }
    launcher.env.retain(|(name, value)| match value {
        Value::Plain(inherited) => environment::is_for_a_fetch(name, inherited),
        Value::Secret(_) => true,
    });
    Some(Packages {
        name: invocation.specs().join(" "),
        is_pinned: invocation.is_pinned(),
        is_only_way: server.network.as_ref().is_some_and(Vec::is_empty),
        startup_timeout: server.startup_timeout,
        store: fetcher.store,
        user: fetcher.user,
        in_use: Default::default(),
        launcher,
        fetch,
    })
}

/// A project's `.npmrc` may name its registry. The fetch must not read it, since the agent writes it.
fn has_npmrc(folder: &Path) -> bool {
    let home = env::home_dir().unwrap_or_default();
    let mut above = folder.ancestors().take_while(|it| !home.starts_with(it));
    above.any(|it| it.join(".npmrc").exists())
}
