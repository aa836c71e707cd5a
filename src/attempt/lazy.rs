//! Where a lazy server's handshake and lists are cached.

use std::collections::BTreeMap;
use std::path::Path;

use crate::config::{Server, Template, Transport};
use crate::host_env::HostEnv;
use crate::hosted::LazyFiles;
use crate::text::sha256;

/// `None` for a server that is not lazy.
pub(super) fn files(
    state_dir: &Path,
    server: &Server,
    caller: &BTreeMap<String, String>,
    env: &HostEnv,
) -> Option<LazyFiles> {
    let Server {
        slug,
        transport,
        protocol,
        client_features,
        oauth,
        ..
    } = Some(server).filter(|server| server.lazy)?;
    let callers = server.templates().flat_map(Template::callers);
    let caller = Vec::from_iter(callers.map(|name| caller.get(name)));
    // A variable such as `AWS_PROFILE` can choose the account, or the tools.
    let passed = match transport {
        Transport::Stdio { pass_env, .. } => Vec::from_iter(pass_env.iter().map(|it| env.var(it))),
        _ => Vec::new(),
    };
    let definition = (
        slug,
        transport,
        protocol,
        client_features,
        oauth,
        caller,
        passed,
        &env.workspace,
    );
    Some(LazyFiles {
        folder: state_dir.join("lazy"),
        definition: sha256(format!("{definition:?}").as_bytes()),
    })
}
