//! The credentials in the entries of MCP servers, in a CLI's or an editor's config. With one, the
//! agent could call a service past the gate. The rest of a config is left alone, since the CLI needs
//! its model's key and its hooks as they are.

use std::ops::Range;
use std::path::Path;

use url::Url;

use crate::catalog::sensitive::{
    holds_secret, is_identifier_name, is_placeholder, is_secret_name, is_token, listed, runs,
};
use crate::config::is_loopback;
use crate::config::scalars::{Scalars, scalars};
use crate::isolation::credentials;

/// The top-level keys under which the clients list their servers.
const SERVER_TABLES: &str = "mcpServers servers mcp_servers mcp.servers mcp context_servers";
/// An entry's keys for its address, for its command line, and for tables of named values.
const ADDRESSES: &str = "url httpUrl serverUrl";
const COMMAND_LINES: &str = "args command";
const NAMED_VALUES: &str = "env environment headers http_headers auth oauth";
/// How a value begins that the client fills in, or that `init` has moved.
const REFERENCES: [&str; 4] = ["${", "{env:", "{file:", "<mcp-valet:"];

/// Where each value with a credential stands in `text`, with its quotes.
pub(super) fn find(file: &Path, text: &str) -> Vec<Range<usize>> {
    // A snippet from a server's README often has no table around it.
    let is_all_servers = file.as_os_str().as_encoded_bytes().ends_with(b"mcp.json");
    let all = scalars(text);
    let of_servers = all.iter().filter(|(at, _)| {
        is_all_servers || at.first().is_some_and(|top| listed(SERVER_TABLES, top))
    });
    of_servers
        .filter(|(at, scalar)| is_credential(at, &scalar.value, &all))
        .map(|(_, scalar)| scalar.range.clone())
        .collect()
}

fn is_credential(at: &[String], value: &str, all: &Scalars) -> bool {
    let (entry, is_secret) = match at {
        [entry @ .., key] if listed(ADDRESSES, key) => (entry, holds_secret(value)),
        [entry @ .., key] if key == "bearer_token" => (entry, is_named_secret(key, value)),
        [entry @ .., key] if key == "command" => (entry, credentials::is_in_variable("", value)),
        [entry @ .., table, name] if listed(NAMED_VALUES, table) => {
            (entry, is_named_secret(name, value))
        }
        [entry @ .., list, index] if listed(COMMAND_LINES, list) => {
            let before = index.parse::<usize>().ok().and_then(|it| it.checked_sub(1));
            let before = before.and_then(|it| value_at(all, entry, &[list, &it.to_string()]));
            let flag = before.filter(|it| it.starts_with('-') && !it.contains('='));
            let name = flag.filter(|_| !value.starts_with('-')).unwrap_or_default();
            (entry, credentials::is_in_variable(name, value))
        }
        _ => return false,
    };
    let is_written_out = !is_reference(value) || runs(value).any(is_token);
    is_secret && is_written_out && !is_placeholder(value) && !is_on_this_machine(entry, all)
}

fn is_named_secret(name: &str, value: &str) -> bool {
    credentials::is_in_dotenv(name, value)
        && !is_identifier_name(name)
        && (is_secret_name(name) || holds_secret(value))
}

fn is_reference(value: &str) -> bool {
    let is_bare = |word: &str| {
        let name = word.strip_prefix('$');
        name.is_some_and(|name| !name.contains(char::is_lowercase))
    };
    REFERENCES.iter().any(|start| value.contains(start)) || value.split([' ', '=']).any(is_bare)
}

/// A runner may write the attempt's own endpoints and bearer into such an entry for its agent.
fn is_on_this_machine(entry: &[String], all: &Scalars) -> bool {
    let mut addresses = ADDRESSES.split(' ');
    let url = addresses.find_map(|key| Url::parse(value_at(all, entry, &[key])?).ok());
    url.is_some_and(|url| url.host_str().is_some_and(is_loopback))
}

fn value_at<'a>(all: &'a Scalars, entry: &[String], below: &[&str]) -> Option<&'a str> {
    let below = below.iter().map(|step| step.to_string());
    let at = Vec::from_iter(entry.iter().cloned().chain(below));
    Some(&all.get(&at)?.value)
}
