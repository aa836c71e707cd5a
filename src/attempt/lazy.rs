//! Where a lazy server's handshake and lists are kept.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::config::Server;
use crate::text::sha256;

/// The name stands for all that could change what the server says, but for its secrets' values.
pub(super) fn kept_at(
    state_dir: &Path,
    server: &Server,
    caller: &BTreeMap<String, String>,
) -> Option<PathBuf> {
    let Server {
        slug,
        transport,
        protocol,
        client_features,
        ..
    } = server;
    let workspace = std::env::current_dir().ok();
    let definition = format!(
        "{:?}",
        (
            slug,
            transport,
            protocol,
            client_features,
            caller,
            workspace
        )
    );
    let name = format!("{}.json", &sha256(definition.as_bytes())[..32]);
    server.lazy.then(|| state_dir.join("lazy").join(name))
}
