//! What the user turned off outside a server's own entry: whole servers, and single tools.

use std::path::Path;

use serde_json::Value;

use super::find::ClientFile;
use crate::agents::usual_places;
use crate::plan::Pattern;

#[derive(Default)]
pub(crate) struct Choices {
    /// The settings of the file's own client, the user's before the project's.
    settings: Vec<Value>,
    /// Claude Code asks about the servers of this one file, and notes each refusal.
    is_mcp_json: bool,
    is_opencode: bool,
}

/// Patterns of one server's tools.
#[derive(Default)]
pub(crate) struct Tools {
    pub deny: Vec<String>,
    pub confirm: Vec<String>,
    /// If all were turned off, those that were turned on again.
    pub only: Option<Vec<String>>,
}

impl Choices {
    pub(crate) fn of(file: &ClientFile) -> Self {
        let client = client_of(&file.path);
        let workspace = &file.workspace;
        let mut places = usual_places();
        places.reverse();
        if let Some(home) = std::env::home_dir() {
            let claude = std::env::var_os("CLAUDE_CONFIG_DIR").filter(|dir| !dir.is_empty());
            places.push(
                claude
                    .map_or(home.join(".claude"), Into::into)
                    .join("settings.json"),
            );
            places.push(home.join(".gemini/mcp-server-enablement.json"));
        }
        places.extend([".claude/settings.json", ".claude/settings.local.json"].map(Into::into));
        let places = places.iter().map(|path| workspace.join(path));
        let places =
            places.filter(|path| client.is_some() && client_of(path) == client && path.is_file());
        let (mut settings, mut has_own) = (Vec::new(), false);
        for other in places.filter_map(|path| ClientFile::read(&path, workspace).ok()) {
            has_own |= other.text == file.text;
            let project = other.root["projects"][&*workspace.to_string_lossy()].clone();
            settings.extend([other.root, project]);
        }
        settings.extend((!has_own).then(|| file.root.clone()));
        Self {
            settings,
            is_mcp_json: file.path.ends_with(".mcp.json"),
            is_opencode: client == Some("opencode")
                || file.root["mcp"]
                    .as_object()
                    .is_some_and(|all| all.values().any(|entry| entry["type"].is_string())),
        }
    }

    fn lists<'a>(&'a self, pointer: &'a str) -> impl Iterator<Item = &'a Vec<Value>> {
        self.settings
            .iter()
            .filter_map(move |root| root.pointer(pointer)?.as_array())
    }

    /// Why the user does not want this server, if so.
    pub(crate) fn objection(&self, server: &str) -> Option<String> {
        let names = |list: &Vec<Value>| list.iter().any(|name| name == server);
        let key = |pointer: &str| pointer[1..].replace('/', ".");
        let rejected = Some("/disabledMcpjsonServers").filter(|_| self.is_mcp_json);
        let mut off = ["/disabledMcpServers", "/mcp/excluded", "/excludeMCPServers"]
            .into_iter()
            .chain(rejected);
        if let Some(pointer) = off.find(|pointer| self.lists(pointer).any(names)) {
            return Some(format!("it is listed in {}", key(pointer)));
        }
        let lacks = |pointer: &&str| {
            self.lists(pointer)
                .last()
                .is_some_and(|list| !list.is_empty() && !names(list))
        };
        if let Some(pointer) = ["/mcp/allowed", "/allowMCPServers"].into_iter().find(lacks) {
            return Some(format!("it is not listed in {}", key(pointer)));
        }
        let switch = |root: &Value| {
            let entries = [
                &root["mcp"][server],
                &root["mcp_servers"][server],
                &root[server.to_lowercase()],
            ];
            entries.iter().find_map(|entry| entry["enabled"].as_bool())
        };
        if self.settings.iter().rev().find_map(switch) == Some(false) {
            return Some("it is disabled".into());
        }
        let tools = self.tools(server);
        tools
            .only
            .is_some_and(|only| only.is_empty())
            .then(|| "all its tools are denied".into())
    }

    pub(crate) fn tools(&self, server: &str) -> Tools {
        let mut tools = Tools::default();
        for (pattern, verdict) in self
            .opencode_rules(server)
            .into_iter()
            .chain(self.claude_rules(server))
        {
            // The last rule wins, and here `deny` always does: only a rule's own pattern is lifted.
            let is_all = pattern == "*";
            for list in [&mut tools.deny, &mut tools.confirm] {
                list.retain(|earlier| !is_all && *earlier != pattern);
            }
            match (verdict, &mut tools.only) {
                ("deny", _) if is_all => tools.only = Some(Vec::new()),
                ("deny", _) => tools.deny.push(pattern),
                (_, Some(only)) if !is_all => only.push(pattern),
                (_, only) => {
                    *only = None;
                    tools.confirm.extend((verdict == "ask").then_some(pattern));
                }
            }
        }
        tools
    }

    /// opencode matches its patterns against `SERVER_TOOL`.
    fn opencode_rules(&self, server: &str) -> Vec<(String, &str)> {
        let prefix = format!("{}_", plain(server));
        let roots = self.settings.iter().filter(|_| self.is_opencode);
        let tables = roots.flat_map(|root| [&root["tools"], &root["permission"]]);
        let rules = tables
            .filter_map(Value::as_object)
            .flatten()
            .flat_map(|(pattern, verdict)| {
                let verdict = match verdict.get("*").unwrap_or(verdict) {
                    Value::Bool(false) => "deny",
                    Value::String(word) => word,
                    _ => "allow",
                };
                rests(pattern, &prefix)
                    .into_iter()
                    .map(move |rest| (rest, verdict))
            });
        rules.collect()
    }

    /// Claude Code's are `mcp__SERVER` or `mcp__SERVER__TOOL`, and a denial always wins.
    fn claude_rules(&self, server: &str) -> Vec<(String, &str)> {
        let whole = format!("mcp__{}", plain(server));
        let mut rules = Vec::new();
        for (pointer, verdict) in [("/permissions/ask", "ask"), ("/permissions/deny", "deny")] {
            for rule in self.lists(pointer).flatten().filter_map(Value::as_str) {
                let rule = if rule == whole { "*" } else { rule };
                rules.extend(
                    rests(rule, &format!("{whole}__"))
                        .into_iter()
                        .map(|rest| (rest, verdict)),
                );
            }
        }
        rules
    }
}

/// What must follow `prefix` for a name to match `pattern`.
fn rests(pattern: &str, prefix: &str) -> Vec<String> {
    let cuts = (1..=pattern.len()).filter_map(|at| pattern.split_at_checked(at));
    let fitting = cuts.filter(|(start, _)| Pattern::new(start).matches(prefix));
    // A `*` that ends the first part may also take the start of the tool's name.
    let rests = fitting
        .map(|(start, rest)| format!("{}{rest}", if start.ends_with('*') { "*" } else { "" }));
    rests.filter(|rest| !rest.is_empty()).collect()
}

/// A server's name as it stands in the names of its tools.
fn plain(server: &str) -> String {
    server.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

/// Whether an agent CLI would lose its login, model or other settings if this file were hidden.
pub(crate) fn is_needed(file: &ClientFile) -> bool {
    let mut keys = file
        .root
        .as_object()
        .into_iter()
        .flat_map(|root| root.keys());
    let is_setting =
        |key: &String| !["mcpServers", "mcp_servers", "mcp", "$schema"].contains(&key.as_str());
    match client_of(&file.path) {
        Some("claude") => file.path.ends_with(".claude.json"),
        // It does not start with an empty one.
        Some("gemini") => true,
        Some(_) => keys.any(is_setting),
        None => false,
    }
}

pub(super) fn client_of(path: &Path) -> Option<&'static str> {
    let (name, folder) = (path.file_name()?.to_str()?, path.parent()?);
    let in_own = std::env::var_os("CLAUDE_CONFIG_DIR").is_some_and(|own| folder == own);
    match name {
        ".mcp.json" | ".claude.json" => Some("claude"),
        _ if folder.ends_with(".claude") || in_own => Some("claude"),
        _ if folder.ends_with(".gemini") => Some("gemini"),
        "opencode.json" | "opencode.jsonc" => Some("opencode"),
        "config.toml" => Some("codex"),
        _ => None,
    }
}
