//! Reads the clients' configs as people save them.

use std::env;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use zeroize::Zeroizing;

use crate::config::syntax_hint;
use crate::text::{decode, line_at};

/// Claude Code's file also holds its history, which can be large.
const MAX_BYTES: u64 = 128 << 20;

/// One client's config.
#[derive(Clone)]
pub(crate) struct ClientFile {
    pub path: PathBuf,
    pub bytes: Zeroizing<Vec<u8>>,
    pub text: Zeroizing<String>,
    /// Its path as people write it.
    pub name: String,
    /// The folder that the client would start its servers in.
    pub workspace: PathBuf,
    /// Gemini CLI also expands `$NAME`, without braces.
    pub expands_bare: bool,
    pub root: Value,
    /// This user has moved secrets out of it. Else a marker could ask for any stored secret.
    pub trusts_markers: bool,
    /// A secret that was moved also stands elsewhere in it, such as in a comment.
    pub has_remains: bool,
}

/// A server as a client's config has it.
pub(crate) struct Entry<'a> {
    pub name: &'a str,
    pub keys: &'a Map<String, Value>,
    /// False for one that Claude Code keeps for another project.
    pub applies: bool,
}

/// Each names the file. A line is given by its number and never quoted.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error("{0}: {1}")]
    Unreadable(String, io::Error),
    #[error("{0}: it is over {MAX_BYTES} bytes; copy its servers to a file of their own")]
    TooLarge(String),
    #[error("{0}:{1}: {2}")]
    Syntax(String, usize, String),
}

impl ClientFile {
    pub(crate) fn read(path: &Path, here: &Path) -> Result<Self, ReadError> {
        let home = env::home_dir().unwrap_or_default();
        let name = match path.strip_prefix(&home) {
            Ok(rest) if path.is_absolute() && home.parent().is_some() => {
                format!("~/{}", rest.display())
            }
            _ => path.display().to_string(),
        };
        let mut bytes = Zeroizing::new(Vec::new());
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| ReadError::Unreadable(name.clone(), error))?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(ReadError::TooLarge(name));
        }
        let text = decode(&bytes)
            .map_err(|why| ReadError::Unreadable(name.clone(), io::Error::other(why)))?;
        let is_json = text.trim_start().starts_with(['{', '/'])
            || path
                .extension()
                .is_some_and(|extension| extension == "json" || extension == "jsonc");
        let root = if is_json { json(&text) } else { toml(&text) };
        let root = root.map_err(|(offset, why)| {
            let line = line_at(text.as_bytes(), offset);
            ReadError::Syntax(name.clone(), line, why + syntax_hint(&text, offset))
        })?;

        let whole = here.join(path);
        let mut folder = whole.parent().unwrap_or(here);
        let expands_bare = folder.ends_with(".gemini");
        let dot_folders = [".cursor", ".vscode", ".codex", ".gemini", ".opencode"];
        let in_dot_folder = dot_folders.iter().any(|name| folder.ends_with(name));
        if in_dot_folder {
            folder = folder.parent().unwrap_or(here);
        }
        let of_project = folder != home && (in_dot_folder || whole.ends_with(".mcp.json"));
        Ok(Self {
            name,
            workspace: if of_project { folder } else { here }
                .components()
                .collect(),
            expands_bare,
            root,
            path: whole.components().collect(),
            bytes,
            text,
            trusts_markers: false,
            has_remains: false,
        })
    }

    pub(crate) fn entries(&self) -> Vec<Entry<'_>> {
        let root = &self.root;
        let projects = root["projects"].as_object().into_iter().flatten();
        let projects = projects
            .map(|(path, project)| (&project["mcpServers"], Path::new(path) == self.workspace));
        let tables = [
            &root["mcpServers"],
            &root["servers"],
            &root["mcp_servers"],
            &root["mcp.servers"],
            &root["mcp"]["servers"],
            &root["mcp"],
            // A snippet from a server's README often has no table around it.
            root,
        ];
        let is_server = |keys: &Map<String, Value>| {
            let reach = ["command", "url", "httpUrl", "serverUrl"].map(|key| keys.get(key));
            reach
                .into_iter()
                .flatten()
                .any(|value| value.is_string() || value.is_array())
        };
        let mut entries = Vec::new();
        for (table, applies) in projects.chain(tables.map(|table| (table, true))) {
            let servers = table.as_object().into_iter().flatten();
            let servers = servers.filter_map(|(name, keys)| Some((name, keys.as_object()?)));
            let servers: Vec<_> = servers.filter(|(_, keys)| is_server(keys)).collect();
            // Other settings have a `command` too: the top level counts only if it is all servers.
            if !std::ptr::eq(table, root) || root.as_object().map(Map::len) == Some(servers.len()) {
                entries.extend(servers.into_iter().map(|(name, keys)| Entry {
                    name,
                    keys,
                    applies,
                }));
            }
        }
        entries
    }
}

/// Each error is a byte offset and a cause.
fn json(text: &str) -> Result<Value, (usize, String)> {
    jsonc_parser::parse_to_serde_value(text, &Default::default()).map_err(|error| {
        let cause = error.kind().to_string().to_lowercase();
        (error.range().start, format!("not valid JSON: {cause}"))
    })
}

fn toml(text: &str) -> Result<Value, (usize, String)> {
    toml::from_str(text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        (offset, format!("not valid TOML: {}", error.message()))
    })
}
