//! The attempt file that `init` is putting together.

use std::path::{Path, PathBuf};

use toml::Value;

use super::bindings::Bindings;
use super::choices::{Choices, Tools, is_needed};
use super::converter::{Converter, Found};
use super::find::{ClientFile, Entry, shown};
use super::secrets::{Secrets, Source, Wanted, unique};
use super::value::tidy;
use crate::agents::suits_every_client;
use crate::config::{Config, is_slug};
use crate::isolation::project::is_tracked;
use crate::isolation::repository::Repository;
use crate::text::{harmless, is_invisible};

const HEAD: &str = "\
# Which MCP servers an agent gets, and what it may call.
# Tools that a server marks read-only (\"risk:read\") are allowed; the rest need your yes.
# Add names or patterns to `allow` and `deny`. `mcp-valet check` lists every tool.

# Under `mcp-valet run`, questions appear over the agent's screen.
ask_on_terminal = true
";

const BOUND: &str = "\
# A server gets a placeholder for a secret with `hosts`, and the value goes only to those hosts.
# With \"ask\", you are asked about each host the first time. `network` is all else that the server may
# reach: [] is nothing, and without the key it is any public web address.
";

/// The secrets and markers in all of a file's servers, whether or not they are carried over.
pub(crate) fn survey(file: &ClientFile) -> Found {
    let mut all = Found::default();
    for entry in file.entries() {
        let converter = Converter {
            file,
            slug: &slug(entry.name),
            from: entry.keys,
            base: Path::new("/"),
            secrets: &mut Secrets::default(),
            tools: Tools::default(),
            found: Found::default(),
        };
        let found = converter.convert();
        all.literals.extend(found.literals);
        all.markers += found.markers;
    }
    all
}

pub(crate) struct Draft {
    base: PathBuf,
    pub secrets: Secrets,
    pub servers: Vec<Server>,
    /// Each server that could not be carried over, and why.
    pub left_out: Vec<String>,
    pub holders: Vec<Holder>,
    hide: Vec<String>,
    /// Where stored secrets are. A database's URL says which host it is for.
    pub state_dir: Option<PathBuf>,
    is_isolated: bool,
}

/// A client's config with literal secrets.
pub(crate) struct Holder {
    pub file: String,
    pub places: String,
    /// The agent can see it, and it cannot be hidden.
    pub is_exposed: bool,
}

pub(crate) struct Server {
    pub slug: String,
    pub from: String,
    /// Its name in that file.
    name: String,
    pub found: Found,
}

impl Draft {
    pub(crate) fn new(base: PathBuf, secrets: Secrets) -> Self {
        Self {
            base,
            secrets,
            hide: Vec::new(),
            servers: Vec::new(),
            left_out: Vec::new(),
            holders: Vec::new(),
            state_dir: None,
            is_isolated: true,
        }
    }

    pub(crate) fn add(&mut self, file: &ClientFile) {
        let (mut literals, choices) = (Vec::new(), Choices::of(file));
        for entry in file.entries() {
            let places = self.add_server(file, &entry, &choices);
            literals.extend(
                places
                    .iter()
                    .map(|place| format!("{}: {place}", entry.name)),
            );
        }
        if file.has_remains && literals.is_empty() {
            literals.push("outside its servers".into());
        }
        if literals.is_empty() {
            return;
        }
        let is_at_home = std::env::home_dir().is_some_and(|home| file.path.starts_with(home));
        let root = Repository::around(&file.workspace).root;
        let is_in_sight = !is_at_home || file.path.starts_with(root);
        // git would take a hidden file for emptied, and the agent's next commit would say so.
        let is_exposed = is_in_sight && (is_needed(file) || is_tracked(&file.path));
        if is_in_sight && !is_exposed {
            self.hide_file(&file.path);
        }
        self.holders.push(Holder {
            file: file.name.clone(),
            places: literals.join(", "),
            is_exposed,
        });
    }

    fn hide_file(&mut self, path: &Path) {
        let inside = path
            .strip_prefix(&self.base)
            .map(|inside| Path::new(".").join(inside));
        self.hide
            .push(tidy(&inside.unwrap_or_else(|_| shown(path).into())));
    }

    /// Returns where it has literal secrets, whether or not it is carried over.
    fn add_server(
        &mut self,
        file: &ClientFile,
        entry: &Entry<'_>,
        choices: &Choices,
    ) -> Vec<String> {
        let slug = slug(entry.name);
        let mut secrets = self.secrets.clone();
        let converter = Converter {
            file,
            slug: &slug,
            from: entry.keys,
            base: &self.base,
            secrets: &mut secrets,
            tools: choices.tools(entry.name),
            found: Found::default(),
        };
        let mut found = converter.convert();
        let literals = found
            .literals
            .drain(..)
            .map(|literal| literal.label)
            .collect();
        let is_ours = entry
            .starts_valet()
            .then(|| "it starts mcp-valet itself".into());
        found.obstacle = is_ours.or(choices.objection(entry.name)).or(found.obstacle);
        // People give each of their clients the same server.
        let is_copy = |known: &Server| {
            known.name.eq_ignore_ascii_case(entry.name)
                && ["command", "args", "url"]
                    .iter()
                    .all(|key| known.found.keys.get(*key) == found.keys.get(*key))
        };
        if !entry.applies || self.servers.iter().any(is_copy) {
            return literals;
        }
        let server = Server {
            slug: unique(&slug, '-', |slug| {
                self.servers.iter().any(|known| known.slug == slug)
            }),
            from: file.name.clone(),
            name: entry.name.to_owned(),
            found,
        };
        match server
            .found
            .obstacle
            .clone()
            .or_else(|| fault(&secrets, &server))
        {
            Some(why) => self
                .left_out
                .push(format!("{:?} in {}: {why}", entry.name, file.name)),
            None => {
                self.secrets = secrets;
                self.hide.extend(server.found.hide.clone());
                self.servers.push(server);
            }
        }
        literals
    }

    /// Nothing is bound where no placeholder can be given, since the attempt would not start.
    fn bindings(&self) -> Bindings {
        let servers = self.servers.iter();
        let servers = servers.map(|server| (server.slug.as_str(), &server.found.keys));
        let peek = |name: &str| self.secrets.peek(name, self.state_dir.as_deref());
        Bindings::new(servers, &self.secrets, &peek, || match self.is_isolated {
            true => crate::egress::lack(),
            false => Some("agent.isolation is \"none\"".into()),
        })
    }

    /// A sentence for each secret whose value a server gets, which says why.
    pub(crate) fn unbound(&self) -> Vec<String> {
        self.bindings().unbound()
    }

    pub(crate) fn text(&self) -> String {
        let bindings = self.bindings();
        let mut text = format!(
            "{HEAD}{}{}{}",
            self.agent_text(),
            defaults_text(),
            secrets_text(&self.secrets, &bindings)
        );
        text.extend(self.servers.iter().map(|server| server.text(&bindings)));
        if !self.left_out.is_empty() {
            text.push('\n');
            text.extend(
                self.left_out
                    .iter()
                    .map(|why| comment(&format!("Left out {why}."))),
            );
        }
        text
    }

    fn agent_text(&self) -> String {
        let mut seen = std::collections::HashSet::new();
        let hide = Vec::from_iter(self.hide.iter().filter(|it| seen.insert(*it)).cloned());
        match hide.is_empty() {
            true => String::new(),
            false => format!(
                "\n# These files hold secrets.\n[agent]\nhide = {}\n",
                inline(&hide.into())
            ),
        }
    }

    /// The same for the end of a file, which may have a `[secrets]` already.
    pub(crate) fn additions(&mut self, is_isolated: bool) -> String {
        self.is_isolated = is_isolated;
        let bindings = self.bindings();
        let secrets = self.secrets.0.iter().filter_map(|wanted| {
            let name = &wanted.name;
            Some(format!(
                "\n{}{}[secrets.{name}]\n{}\n",
                bindings.route(name).map_or("", |_| BOUND),
                why_unbound(name, &bindings),
                secret_keys(wanted, &bindings)?.join("\n")
            ))
        });
        let servers = self.servers.iter().map(|server| server.text(&bindings));
        secrets.chain(servers).collect()
    }
}

impl Server {
    pub(crate) fn keys(&self) -> serde_json::Value {
        serde_json::to_value(&self.found.keys).unwrap_or_default()
    }

    fn text(&self, bindings: &Bindings) -> String {
        let keys = bindings.server_keys(&self.slug, &self.found.keys);
        let renamed = if self.name == self.slug {
            String::new()
        } else {
            format!(", where it is {:?}", self.name)
        };
        let mut text = format!("\n{}", comment(&format!("From {}{renamed}.", self.from)));
        text.extend(self.found.notes.iter().map(|note| comment(note)));
        if keys.contains_key("secret_args") {
            text +=
                "# `ps` shows a secret in `args`. Move it to `env` if the server reads it there.\n";
        }
        text += &format!("[servers.{}]\n", self.slug);
        for (key, value) in &keys {
            match value.as_table().filter(|table| table.len() > 1) {
                Some(table) => {
                    text.extend(table.iter().map(|entry| format!("{key}.{}\n", pair(entry))))
                }
                None => text += &(pair((key, value)) + "\n"),
            }
        }
        text
    }
}

pub(super) fn defaults_text() -> String {
    let lines = String::from_iter(super::defaults::keys().iter().map(|key| pair(key) + "\n"));
    match lines.is_empty() {
        true => lines,
        false => format!("\n# What every server needs on this machine.\n[defaults]\n{lines}"),
    }
}

fn secrets_text(secrets: &Secrets, bindings: &Bindings) -> String {
    if secrets.0.is_empty() {
        return String::new();
    }
    let mut text = "\n# A source can be { stored = \"NAME\" }, { env = \"NAME\" }, { file = \"PATH\" } or { command = [\"gh\", \"auth\", \"token\"] }.\n".to_owned();
    if (secrets.0.iter()).any(|wanted| bindings.route(&wanted.name).is_some()) {
        text += BOUND;
    }
    text += "[secrets]\n";
    for wanted in &secrets.0 {
        if let Some(keys) = secret_keys(wanted, bindings) {
            let name = toml_key(&wanted.name);
            text += &why_unbound(&wanted.name, bindings);
            text += &format!("{name} = {{ {} }}\n", keys.join(", "));
        }
    }
    text
}

fn why_unbound(name: &str, bindings: &Bindings) -> String {
    let why = bindings.why_not(name);
    why.map_or_else(String::new, |why| {
        comment(&format!("Not bound, since {why}."))
    })
}

fn secret_keys(wanted: &Wanted, bindings: &Bindings) -> Option<Vec<String>> {
    let keys = match &wanted.source {
        Source::Variable(variable) | Source::Picked { variable, .. } => vec![("env", variable)],
        Source::File(path) => vec![("file", path)],
        Source::Stored(name) => vec![("stored", name)],
        Source::Dotenv { path, key } => vec![("dotenv", path), ("key", key)],
        Source::Other => return None,
    };
    Some(
        keys.iter()
            .map(|(key, value)| format!("{key} = {}", quoted(value)))
            .chain(bindings.secret_keys(&wanted.name).iter().map(pair))
            .collect(),
    )
}

/// What the attempt file's own checks say of a server, so that `init` never writes a file that fails them.
fn fault(secrets: &Secrets, server: &Server) -> Option<String> {
    let unbound = Bindings::default();
    let text = secrets_text(secrets, &unbound) + &server.text(&unbound);
    let error = Config::parse("", text.as_bytes(), None).err()?.to_string();
    Some(
        error
            .split_once(": ")
            .map_or(error.as_str(), |(_position, why)| why)
            .to_owned(),
    )
}

/// One line, whatever the value holds. The file is read by a person before it is trusted, and
/// `toml` would write line breaks and direction marks as they are.
fn pair((name, value): (&String, &Value)) -> String {
    format!("{} = {}", toml_key(name), inline(value))
}

fn toml_key(name: &str) -> String {
    match is_slug(name) {
        true => name.to_owned(),
        false => quoted(name),
    }
}

fn inline(value: &Value) -> String {
    let list = |items: Vec<String>| items.join(", ");
    match value {
        Value::String(text) => quoted(text),
        Value::Array(items) => format!("[{}]", list(items.iter().map(inline).collect())),
        Value::Table(table) => format!("{{ {} }}", list(table.iter().map(pair).collect())),
        other => other.to_string(),
    }
}

fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' | '\n' | '\t' => c.escape_default().to_string(),
        _ if is_invisible(c) => format!("\\U{:08X}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// A line break in a name must not end the comment.
fn comment(text: &str) -> String {
    format!("# {}\n", harmless(text))
}

/// A slug that every agent CLI accepts, with room for a number after it.
fn slug(name: &str) -> String {
    let words = name
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .flat_map(|word| word.split("__"));
    let mut slug = words
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join("-");
    slug.truncate(56);
    match slug.as_str() {
        "" => "server".into(),
        name if !suits_every_client(name) => format!("{name}-mcp"),
        _ => slug,
    }
}
