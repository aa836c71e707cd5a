//! The `[defaults]` for this machine. A client passes its whole environment to each server, and we
//! pass only what is named.

use std::env;
use std::path::PathBuf;

use toml::Table;

use super::find::shown;
use crate::catalog::variables::{AUTHORITIES, CA_FILES, KINDS, Kind};
use crate::net::certificates;

pub(super) fn keys() -> Table {
    let path_in =
        |name: &str| Some(PathBuf::from(env::var_os(name)?)).filter(|it| it.is_absolute());
    let mut keys = Table::new();
    let passed = Vec::from_iter(KINDS.iter().flat_map(Kind::present));
    if !passed.is_empty() {
        keys.insert("pass_env".into(), passed.into());
    }
    // mcp-valet itself connects to remote servers and bound hosts, and reads only `SSL_CERT_FILE`.
    let added = CA_FILES.into_iter().filter(|name| *name != "SSL_CERT_FILE");
    let is_usable = |path: &PathBuf| certificates(path).is_ok_and(|all| !all.is_empty());
    if let Some(path) = added.filter_map(path_in).find(is_usable) {
        keys.insert("ca_file".into(), shown(&path).into());
    }
    let paths = AUTHORITIES.present().filter_map(path_in);
    let mut at_home = Vec::from_iter(paths.filter(|it| it.exists()).map(|it| shown(&it)));
    at_home.retain(|path| path.starts_with("~/") && path != "~/");
    at_home.sort();
    at_home.dedup();
    if !at_home.is_empty() {
        keys.insert("read".into(), at_home.into());
    }
    keys
}
