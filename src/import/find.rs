//! Reads the clients' configs as people save them.

use std::env;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use zeroize::Zeroizing;

use super::format::Format;
use crate::config::syntax_hint;
use crate::files::Replacement;
use crate::text::{decode, encode_like, line_at};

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
    pub format: Format,
    /// An entry that we made start `mcp-valet stdio` reads here as it did before that.
    pub root: Value,
    /// This user has moved secrets out of it. Else a marker could ask for any stored secret.
    pub trusts_markers: bool,
    /// A secret that was moved also stands elsewhere in it, such as in a comment.
    pub has_remains: bool,
}

/// A server as a client's config has it.
pub(crate) struct Entry<'a> {
    pub name: &'a str,
    /// The keys that lead to it, the last of which is its name.
    pub at: Vec<String>,
    pub keys: &'a Map<String, Value>,
    /// False for one that Claude Code keeps for another project.
    pub applies: bool,
}

impl Entry<'_> {
    /// Its program and arguments, if it has them.
    pub(super) fn words(&self) -> Vec<&str> {
        let values = ["command", "args"]
            .into_iter()
            .filter_map(|key| self.keys.get(key));
        let values = values.flat_map(|value| {
            value
                .as_array()
                .map_or(std::slice::from_ref(value), |all| all)
        });
        values.filter_map(Value::as_str).collect()
    }

    pub(super) fn starts_valet(&self) -> bool {
        matches!(self.words()[..], [program, "stdio", ..] if program.contains("mcp-valet"))
    }

    pub(super) fn is_disabled(&self) -> bool {
        let has = |key, value: bool| self.keys.get(key) == Some(&value.into());
        has("disabled", true) || has("enabled", false)
    }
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
        let name = shown(path);
        let mut bytes = Zeroizing::new(Vec::new());
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| ReadError::Unreadable(name.clone(), error))?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(ReadError::TooLarge(name));
        }
        let text = decode(&bytes)
            .map_err(|why| ReadError::Unreadable(name.clone(), io::Error::other(why)))?;
        let format = Format::of(path, &text);
        let root = format.parse(&text).map_err(|(offset, why)| {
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
            format,
            root,
            path: whole.components().collect(),
            bytes,
            text,
            trusts_markers: false,
            has_remains: false,
        })
    }

    /// Whether the client starts this server in whichever project it is used.
    pub(super) fn is_for_all_projects(&self, entry: &Entry<'_>) -> bool {
        let is_home = env::home_dir().is_some_and(|home| home.starts_with(&self.workspace));
        (is_home || !self.path.starts_with(&self.workspace)) && entry.at[0] != "projects"
    }

    /// Without [`super::moved::recall`]'s changes.
    pub(super) fn as_written(&self) -> Result<Self, String> {
        let root = self.format.parse(&self.text).map_err(|(_, why)| why)?;
        Ok(Self {
            root,
            ..self.clone()
        })
    }

    /// The same file with only this server in it, for work that must not grow with the file.
    pub(super) fn with_only(&self, entry: &Entry<'_>) -> Self {
        let project = entry.at.get(1).filter(|_| !entry.applies);
        Self {
            path: PathBuf::new(),
            bytes: Zeroizing::default(),
            text: Zeroizing::default(),
            name: self.name.clone(),
            workspace: project.map_or(self.workspace.clone(), PathBuf::from),
            root: json!({"mcpServers": {entry.name: entry.keys}}),
            has_remains: false,
            ..*self
        }
    }

    /// Replaces the file with this text, in one step and in the encoding that it has.
    pub(super) fn rewrite(&mut self, text: String) -> io::Result<()> {
        let text = Zeroizing::new(text);
        let bytes = Zeroizing::new(encode_like(&self.bytes, &text));
        Replacement::of(&self.path, &self.bytes)?.finish(&bytes)?;
        (self.text, self.bytes) = (text, bytes);
        Ok(())
    }

    pub(super) fn value_at(&mut self, at: &[String]) -> Option<&mut Value> {
        at.iter()
            .try_fold(&mut self.root, |value, step| match value {
                Value::Array(items) => items.get_mut(step.parse::<usize>().ok()?),
                other => other.get_mut(step),
            })
    }

    pub(crate) fn entries(&self) -> Vec<Entry<'_>> {
        let root = &self.root;
        let projects = root["projects"].as_object().into_iter().flatten();
        let projects = projects.map(|(path, _)| {
            (
                vec!["projects", path, "mcpServers"],
                Path::new(path) == self.workspace,
            )
        });
        let tables: [&[&str]; 7] = [
            &["mcpServers"],
            &["servers"],
            &["mcp_servers"],
            &["mcp.servers"],
            &["mcp", "servers"],
            &["mcp"],
            // A snippet from a server's README often has no table around it.
            &[],
        ];
        let is_server = |keys: &Map<String, Value>| {
            let reach = ["command", "url", "httpUrl", "serverUrl"].map(|key| keys.get(key));
            reach
                .into_iter()
                .flatten()
                .any(|value| value.is_string() || value.is_array())
        };
        let mut entries = Vec::new();
        for (way, applies) in projects.chain(tables.map(|way| (way.to_vec(), true))) {
            let table = way.iter().fold(root, |table, key| &table[*key]);
            let servers = table.as_object().into_iter().flatten();
            let servers = servers.filter_map(|(name, keys)| Some((name, keys.as_object()?)));
            let servers: Vec<_> = servers.filter(|(_, keys)| is_server(keys)).collect();
            // Other settings have a `command` too: the top level counts only if it is all servers.
            if !way.is_empty() || root.as_object().map(Map::len) == Some(servers.len()) {
                entries.extend(servers.into_iter().map(|(name, keys)| {
                    Entry {
                        name,
                        at: way
                            .iter()
                            .chain([&name.as_str()])
                            .map(|key| key.to_string())
                            .collect(),
                        keys,
                        applies,
                    }
                }));
            }
        }
        entries
    }
}

/// A path as people write it.
pub(super) fn shown(path: &Path) -> String {
    let home = env::home_dir().filter(|home| home.parent().is_some());
    match home.and_then(|home| path.strip_prefix(home).ok()) {
        Some(inside) => format!("~/{}", inside.display()),
        None => path.display().to_string(),
    }
}
