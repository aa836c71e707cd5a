//! Where a lazy server's handshake and lists are kept.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::config::{Server, Template};
use crate::text::sha256;
use crate::vault::Values;

/// The name stands for all that could change what the server says. Its secrets are part
/// of that, since another attempt may use the same definition with another person's key.
pub(super) fn kept_at(
    state_dir: &Path,
    server: &Server,
    caller: &BTreeMap<String, String>,
    secrets: &Values,
) -> Option<PathBuf> {
    let Server {
        slug,
        transport,
        protocol,
        client_features,
        ..
    } = Some(server).filter(|server| server.lazy)?;
    let caller = Vec::from_iter(
        server
            .templates()
            .flat_map(Template::callers)
            .map(|name| caller.get(name)),
    );
    let secrets = Vec::from_iter(
        secrets
            .values()
            .map(|value| sha256(value.expose().as_bytes())),
    );
    let workspace = std::env::current_dir().ok();
    let definition = format!(
        "{:?}",
        (
            slug,
            transport,
            protocol,
            client_features,
            caller,
            secrets,
            workspace
        )
    );
    Some(state_dir.join(format!(
        "lazy/{}.json",
        &sha256(definition.as_bytes())[..32]
    )))
}
