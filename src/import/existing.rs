//! `--add`: the attempt file that is there already, whose text is kept.

use std::fs;
use std::path::Path;

use serde_json::Value;

use super::draft::{Draft, Server, defaults_text};
use super::secrets::{Secrets, Source, Wanted, reference, unique};
use super::settings::references;
use crate::config::scalars::{scalars, splice};
use crate::config::{Config, Isolation, SecretSource, Template};
use crate::text::decode;

pub(crate) struct Existing {
    pub bytes: Vec<u8>,
    pub config: Config,
    text: String,
    root: Value,
}

impl Existing {
    pub(crate) fn read(path: &Path) -> Result<Self, String> {
        let config = Config::load(path).map_err(|why| why.to_string())?;
        let refuse =
            |why: &dyn std::fmt::Display| format!("cannot add to {}: {why}", path.display());
        let bytes = fs::read(path).map_err(|error| refuse(&error))?;
        let text = decode(&bytes).map_err(|why| refuse(&why))?.to_string();
        let root = toml::from_str(&text).map_err(|_| refuse(&"it is not TOML"))?;
        Ok(Self {
            bytes,
            config,
            text,
            root,
        })
    }

    /// Its secrets, so that a new one takes neither their names nor their variables.
    pub(crate) fn secrets(&self) -> Secrets {
        let wanted = self.config.secrets.iter().map(|(name, spec)| Wanted {
            name: name.clone(),
            source: match &spec.source {
                SecretSource::Env(variable) => Source::Variable(variable.clone()),
                SecretSource::Stored(name) => Source::Stored(name.clone()),
                _ => Source::Other,
            },
        });
        Secrets(wanted.collect())
    }

    /// Drops from the draft what the file has, and returns the file's text with the rest after it.
    pub(crate) fn extend(&self, draft: &mut Draft) -> String {
        let mut moved = Vec::new();
        for server in std::mem::take(&mut draft.servers) {
            match self.counterpart(&server) {
                Some(own) => {
                    moved.extend(self.now_stored(own, &server, &draft.secrets));
                    draft
                        .left_out
                        .extend(self.clash(&server, &draft.secrets, &moved));
                }
                None => draft.servers.push(server),
            }
        }
        self.copy_bound_secrets(draft);
        let used: Vec<_> = draft
            .servers
            .iter()
            .map(|server| server.keys().to_string())
            .collect();
        draft.secrets.0.retain(|wanted| {
            let reference = reference(&wanted.name);
            !self.config.secrets.contains_key(&wanted.name)
                && used.iter().any(|keys| keys.contains(&reference))
        });

        moved.sort();
        moved.dedup_by(|a, b| a.0 == b.0);
        let places = scalars(&self.text);
        let edits = moved.into_iter().filter_map(|(name, stored)| {
            let at = places.get(&["secrets".into(), name, "env".into()][..])?;
            Some((at.key..at.range.end, format!("stored = \"{stored}\"")))
        });
        let text = splice(&self.text, edits.collect());
        let mut more = draft.additions(!matches!(self.config.agent.isolation, Isolation::None));
        if !more.is_empty() && self.root["defaults"].is_null() {
            more.insert_str(0, &defaults_text());
        }
        let gap = if more.is_empty() || text.is_empty() || text.ends_with('\n') {
            ""
        } else {
            "\n"
        };
        let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
        text + &format!("{gap}{more}").replace('\n', line_end)
    }

    /// A new server may use a secret at other hosts than those that the file binds it to, so it
    /// gets the same source under a new name.
    fn copy_bound_secrets(&self, draft: &mut Draft) {
        for Wanted { name, source } in draft.secrets.0.clone() {
            if self
                .config
                .secrets
                .get(&name)
                .is_none_or(|spec| !spec.is_bound())
            {
                continue;
            }
            let copy = unique(&name, '_', |name| {
                draft.secrets.0.iter().any(|it| it.name == name)
            });
            let [old, new] = [&name, &copy].map(|name| reference(name));
            for server in &mut draft.servers {
                server
                    .found
                    .keys
                    .iter_mut()
                    .for_each(|(_, value)| replace(value, &old, &new));
            }
            draft.secrets.0.push(Wanted { name: copy, source });
        }
    }

    /// The file's server of that slug, or else one that is reached in the same way.
    fn counterpart(&self, server: &Server) -> Option<&Value> {
        let (servers, keys) = (self.root["servers"].as_object()?, server.keys());
        servers
            .get(&server.slug)
            .or_else(|| servers.values().find(|own| is_same(own, &keys)))
    }

    /// Says so if the client's server of a known name has a stored secret that the file does not use.
    fn clash(
        &self,
        server: &Server,
        secrets: &Secrets,
        moved: &[(String, String)],
    ) -> Option<String> {
        let keys = server.keys().to_string();
        let is_used = |stored: &String| {
            let mut sources = self.config.secret_sources();
            sources.any(|source| matches!(source, SecretSource::Stored(name) if name == stored))
                || moved.iter().any(|(_, name)| name == stored)
        };
        let stored = secrets.0.iter().find_map(|wanted| match &wanted.source {
            Source::Stored(stored) if references(&keys).any(|name| name == wanted.name) => {
                Some(stored).filter(|stored| !is_used(stored))
            }
            _ => None,
        })?;
        Some(format!(
            "{:?} in {}: the attempt file has a server of that name with another secret. To use the \
             client's value there too, give that secret the source stored = {stored:?}",
            server.slug, server.from
        ))
    }

    /// The secrets that wait for an unset variable, where this server's value is stored by now.
    fn now_stored(&self, own: &Value, server: &Server, secrets: &Secrets) -> Vec<(String, String)> {
        let (keys, mut pairs) = (server.keys(), Vec::new());
        for table in ["env", "headers"] {
            let entries = keys[table].as_object().into_iter().flatten();
            pairs.extend(entries.map(|(name, new)| (&own[table][name], new)));
        }
        let args = keys["args"].as_array().into_iter().flatten();
        pairs.extend(
            args.enumerate()
                .map(|(index, new)| (&own["args"][index], new)),
        );
        let switch = |(old, new): (&Value, &Value)| {
            let name = |value: &Value| {
                Some(
                    Template::parse(value.as_str()?)
                        .ok()?
                        .secrets()
                        .next()?
                        .to_owned(),
                )
            };
            let (old, new) = name(old)
                .zip(name(new))
                .filter(|_| shape(old) == shape(new))?;
            let wanted = secrets.0.iter().find(|wanted| wanted.name == new)?;
            match (&self.config.secrets.get(&old)?.source, &wanted.source) {
                (SecretSource::Env(variable), Source::Stored(stored))
                    if std::env::var_os(variable).is_none() =>
                {
                    Some((old, stored.clone()))
                }
                _ => None,
            }
        };
        let is_same = ["command", "url"].iter().all(|key| own[key] == keys[key])
            && shape(&own["args"]) == shape(&keys["args"]);
        pairs
            .into_iter()
            .filter(|_| is_same)
            .filter_map(switch)
            .collect()
    }
}

fn replace(value: &mut toml::Value, old: &str, new: &str) {
    match value {
        toml::Value::String(text) => *text = text.replace(old, new),
        toml::Value::Array(items) => items.iter_mut().for_each(|item| replace(item, old, new)),
        toml::Value::Table(table) => table
            .iter_mut()
            .for_each(|(_, item)| replace(item, old, new)),
        _ => {}
    }
}

/// Two servers that differ only in a token may be two accounts, so those are not the same.
fn is_same(a: &Value, b: &Value) -> bool {
    ["command", "args", "url", "env", "headers"]
        .iter()
        .all(|key| a[key] == b[key])
}

/// The value without the names of its secrets.
fn shape(value: &Value) -> Vec<String> {
    let text = value.to_string();
    let mut pieces = text.split("${secret:");
    let first = pieces.next().map(str::to_owned);
    let rest = pieces.map(|piece| {
        piece
            .split_once('}')
            .map_or(piece, |(_, after)| after)
            .to_owned()
    });
    first.into_iter().chain(rest).collect()
}
