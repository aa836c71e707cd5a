//! Has each entry whose secrets were moved start `mcp-valet stdio`, so that it works outside `run` too.

use std::collections::{BTreeSet, HashMap};
use std::env;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::draft::{Draft, defaults_text, survey};
use super::find::{ClientFile, Entry};
use super::format::{Change, Format};
use super::moved::{Moved, Original, is_about_reach};
use super::secrets::{Secrets, Source};
use crate::config::{Config, Part, SecretSource, Server, Transport};
use crate::text::sha256;

/// The text of an attempt file for the one server of this config, if it would work as the entry does.
pub(super) fn alone(only: &ClientFile) -> Option<String> {
    let mut only = only.clone();
    let entry = only.root["mcpServers"]
        .as_object_mut()?
        .values_mut()
        .next()?;
    // The client still heeds the other keys itself.
    entry
        .as_object_mut()?
        .retain(|key, _| is_about_reach(key) || key.contains("timeout"));
    // No path is inside this folder, so each is written whole.
    let mut draft = Draft::new("/dev/null".into(), Secrets::default());
    draft.add(&only);
    let waits = draft
        .secrets
        .0
        .iter()
        .any(|it| matches!(it.source, Source::Picked { .. }));
    (!draft.servers.is_empty() && !waits).then(|| defaults_text() + &draft.additions(true))
}

/// Returns the names of the entries that it changed. `config` is the attempt file that `init` wrote.
pub(crate) fn redirect(
    file: &mut ClientFile,
    config: &Config,
    state_dir: &Path,
) -> Result<Vec<String>, String> {
    if !file.trusts_markers {
        return Ok(Vec::new());
    }
    let mut moved = Moved::of(file, state_dir)?;
    let as_written = file.as_written()?;
    let is_projects = (config.origin.path.iter()).any(|path| path.starts_with(&file.workspace))
        && env::home_dir().is_none_or(|home| !home.starts_with(&file.workspace));
    let mut edits = Vec::new();
    for (entry, written) in file.entries().iter().zip(as_written.entries()) {
        let only = file.with_only(entry);
        let found = survey(&only);
        if found.markers == 0 || !found.literals.is_empty() || has_own_file(&written, &moved) {
            continue;
        }
        // One project's file must not be what a server of all projects depends on.
        let applies = entry.applies && !(is_projects && file.is_for_all_projects(entry));
        let Some(start) = Start::of(&only, applies, config, &moved, state_dir)? else {
            continue;
        };
        if start.words != written.words() {
            let known = moved
                .original(&written)
                .map(|original| original.text.clone());
            let changes = start.changes(&written, file);
            edits.push((written.at, start.words, known, changes));
        }
    }
    if edits.is_empty() {
        return Ok(Vec::new());
    }
    let mut originals: HashMap<_, _> = moved
        .originals
        .drain(..)
        .map(|it| (it.at.clone(), it))
        .collect();
    let places = Vec::from_iter(edits.iter().map(|(at, ..)| &at[..]));
    let text = file
        .format
        .replace_entries(&file.text, &places, |index, entry| {
            let (at, words, known, changes) = &edits[index];
            let text = known.as_deref().unwrap_or(entry).to_owned();
            originals.insert(
                at.clone(),
                Original {
                    at: at.clone(),
                    words: words.clone(),
                    text,
                },
            );
            file.format.edit_entry(entry, changes)
        })?;
    moved.originals = originals.into_values().collect();
    moved.keep_originals(file)?;
    file.rewrite(text).map_err(|error| error.to_string())?;
    Ok(places.iter().filter_map(|at| at.last().cloned()).collect())
}

/// Whether it starts `stdio` with an attempt file that the user keeps, perhaps in another project.
fn has_own_file(entry: &Entry<'_>, moved: &Moved) -> bool {
    let words = entry.words();
    let file = words
        .iter()
        .skip_while(|word| **word != "-c")
        .nth(1)
        .map(Path::new);
    entry.starts_valet()
        && file.is_some_and(|file| file.is_file() && !file.starts_with(&moved.folder))
}

/// How a client is to start one server through us.
struct Start {
    words: Vec<String>,
    /// The client's variables that the server takes its other secrets and settings from.
    variables: BTreeSet<String>,
}

impl Start {
    /// With the user's attempt file if that has the server, and else with one that is made for it.
    fn of(
        only: &ClientFile,
        applies: bool,
        config: &Config,
        moved: &Moved,
        state_dir: &Path,
    ) -> Result<Option<Self>, String> {
        let Some(text) = alone(only) else {
            return Ok(None);
        };
        let made = Config::parse("the server's keys", text.as_bytes(), None)
            .map_err(|why| why.to_string())?;
        let Some(wanted) = made.servers.first() else {
            return Ok(None);
        };
        let reach = Reach::of(wanted, &made);
        let candidates = config
            .servers
            .iter()
            .map(|server| (server, Reach::of(server, config)));
        let candidates = candidates
            .filter(|(_, its)| applies && its.stored == reach.stored && its.place == reach.place);
        let likeness = candidates
            .map(|(server, its)| ((its.args == reach.args, server.slug == wanted.slug), server));
        let best = likeness
            .filter(|(alike, _)| *alike != (false, false))
            .max_by_key(|(alike, _)| *alike);
        let (path, config, server) = match (best, &config.origin.path) {
            (Some((_, server)), Some(path)) => (path.clone(), config, server),
            _ => {
                let name = format!("{}-{}.toml", wanted.slug, &sha256(text.as_bytes())[..12]);
                let path = moved.folder.join(&name);
                if !path.exists() {
                    moved.keep(&name, text.as_bytes())?;
                }
                (path, &made, wanted)
            }
        };
        let [program, path, state_dir] =
            [&program(), &path, state_dir].map(|path| path.to_string_lossy().into_owned());
        let words = [
            &program,
            "stdio",
            "-c",
            &path,
            "--state-dir",
            &state_dir,
            &server.slug,
        ];
        Ok(Some(Self {
            words: words.map(String::from).into(),
            variables: Reach::of(server, config).variables,
        }))
    }

    /// In the dialect that the entry is written in.
    fn changes(&self, entry: &Entry<'_>, file: &ClientFile) -> Vec<Change> {
        let mut keys = Map::new();
        match entry.keys.get("type").and_then(Value::as_str) {
            Some("local" | "remote") => {
                keys.insert("type".into(), "local".into());
                keys.insert("command".into(), self.words.clone().into());
            }
            kind => {
                keys.extend(kind.map(|_| ("type".into(), "stdio".into())));
                keys.insert("command".into(), self.words[0].clone().into());
                keys.insert("args".into(), self.words[1..].into());
            }
        }
        // Codex and Gemini CLI pass on only the variables that an entry names.
        let names = self.variables.iter().cloned();
        if file.format == Format::Toml && names.len() > 0 {
            keys.insert("env_vars".into(), names.collect());
        } else if file.expands_bare && names.len() > 0 {
            keys.insert(
                "env".into(),
                names
                    .map(|name| (name.clone(), format!("${name}")))
                    .collect(),
            );
        }
        let gone = entry
            .keys
            .keys()
            .filter(|key| is_about_reach(key) && !keys.contains_key(*key));
        let gone = Vec::from_iter(gone.map(|key| (key.clone(), None)));
        keys.into_iter()
            .map(|(key, value)| (key, Some(value)))
            .chain(gone)
            .collect()
    }
}

/// What tells one server from another, whatever an attempt file calls it and its secrets.
#[derive(Default)]
struct Reach {
    place: String,
    args: Vec<String>,
    stored: BTreeSet<String>,
    variables: BTreeSet<String>,
}

impl Reach {
    fn of(server: &Server, config: &Config) -> Self {
        let mut reach = Self::default();
        match &server.transport {
            Transport::Stdio {
                command,
                args,
                pass_env,
                ..
            } => {
                reach.place.clone_from(command);
                let parts = args.iter().flat_map(|arg| &arg.0);
                reach.args.extend(parts.filter_map(|part| match part {
                    Part::Text(text) => Some(text.clone()),
                    _ => None,
                }));
                reach.variables.extend(pass_env.iter().cloned());
            }
            Transport::Remote { url, .. } => reach.place.clone_from(url),
            Transport::Messages(_) | Transport::Memory(_) => {}
        }
        for spec in server.secrets().filter_map(|name| config.secrets.get(name)) {
            match &spec.source {
                SecretSource::Stored(name) => drop(reach.stored.insert(name.clone())),
                SecretSource::Env(name) => drop(reach.variables.insert(name.clone())),
                _ => {}
            }
        }
        reach
    }
}

/// This program by its whole path, since an editor's `PATH` is often not the shell's. A link in
/// `PATH` is preferred, as it outlasts an upgrade.
fn program() -> PathBuf {
    let real = env::current_exe().unwrap_or_else(|_| "mcp-valet".into());
    let path = env::var_os("PATH").unwrap_or_default();
    let mut links = env::split_paths(&path).map(|folder| folder.join("mcp-valet"));
    let is_this =
        |link: &PathBuf| link.is_absolute() && link.canonicalize().is_ok_and(|it| it == real);
    links.find(is_this).unwrap_or(real)
}
