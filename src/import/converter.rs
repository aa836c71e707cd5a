//! One server while it is converted: the client's keys to read, and ours to write.

use std::path::Path;

use serde_json::{Map, Value};

use super::choices::Tools;
use super::find::ClientFile;
use super::secrets::Secrets;
use crate::catalog::launcher::PORTABLE;
use crate::secret::Secret;

pub(crate) struct Converter<'a> {
    pub file: &'a ClientFile,
    pub slug: &'a str,
    pub from: &'a Map<String, Value>,
    /// The folder of the attempt file, where its relative paths start.
    pub base: &'a Path,
    pub secrets: &'a mut Secrets,
    pub tools: Tools,
    pub found: Found,
}

#[derive(Default)]
pub(crate) struct Found {
    pub keys: toml::Table,
    /// Comments for the reader of the new file.
    pub notes: Vec<String>,
    pub literals: Vec<Literal>,
    /// How many secrets were moved out of it.
    pub markers: usize,
    /// The files of credentials that it names.
    pub hide: Vec<String>,
    /// It gives credentials to code in the project.
    pub runs_project: bool,
    /// Why the server cannot be carried over. The rest is still searched for secrets.
    pub obstacle: Option<String>,
}

/// A secret that stands in the client's file.
pub(crate) struct Literal {
    pub slug: String,
    /// What to call its place for people.
    pub label: String,
    /// What to name it after.
    pub variable: String,
    pub text: Secret,
    /// `text` as the client would fill it in, if that is known.
    pub value: Option<Secret>,
}

impl<'a> Converter<'a> {
    pub(crate) fn note(&mut self, text: &str) {
        self.found.notes.push(text.to_owned());
    }

    pub(crate) fn refuse(&mut self, why: &str) {
        self.found.obstacle.get_or_insert_with(|| why.to_owned());
    }

    pub(crate) fn set(&mut self, key: &str, value: impl Into<toml::Value>) {
        self.found.keys.insert(key.to_owned(), value.into());
    }

    /// The first of the clients' names for one key.
    pub(crate) fn get(&self, names: &[&str]) -> Option<&'a Value> {
        names
            .iter()
            .find_map(|name| self.from.get(*name).filter(|value| !value.is_null()))
    }

    /// A number or a switch, in quotes or not.
    pub(crate) fn parsed<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        scalar(self.from.get(name)?)?
            .trim()
            .to_ascii_lowercase()
            .parse()
            .ok()
    }

    pub(crate) fn text(&self, names: &[&str]) -> Option<&'a str> {
        self.get(names)?.as_str()
    }

    pub(crate) fn list(&self, names: &[&str]) -> Vec<String> {
        match self.get(names) {
            Some(Value::Array(items)) => items.iter().filter_map(scalar).collect(),
            Some(Value::String(line)) => split(line),
            _ => Vec::new(),
        }
    }

    /// Its program and arguments, and whether a `cmd /c` was taken off. A config that was written
    /// on Windows often wraps a command that runs anywhere.
    pub(crate) fn words(&self) -> (Vec<String>, bool) {
        let args = self.list(&["args"]);
        let mut words = match self.text(&["command"]) {
            Some(line) if args.is_empty() && !self.file.workspace.join(line).exists() => {
                split(line)
            }
            Some(program) => vec![program.to_owned()],
            None => self.list(&["command"]),
        };
        words.extend(args);
        let is_wrapped = matches!(&words[..], [shell, flag, _, ..]
            if matches!(&*windows_name(shell), "cmd" | "cmd.exe") && flag.eq_ignore_ascii_case("/c"));
        if is_wrapped {
            words.drain(..2);
            if let [line] = &words[..] {
                words = split(line);
            }
        }
        if let Some(program) = words.first_mut()
            && let Some((bare, "cmd" | "exe")) = program.split_once('.')
            && PORTABLE.contains(&bare)
        {
            program.truncate(bare.len());
        }
        (words, is_wrapped)
    }

    pub(crate) fn pairs(&self, names: &[&str]) -> Vec<(String, String)> {
        let pairs = self
            .get(names)
            .and_then(Value::as_object)
            .into_iter()
            .flatten();
        pairs
            .filter_map(|(name, value)| Some((name.clone(), scalar(value)?)))
            .collect()
    }
}

pub(crate) fn windows_name(program: &str) -> String {
    let name = program.rsplit(['/', '\\']).next();
    name.unwrap_or(program).to_ascii_lowercase()
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}

/// Splits a command line at spaces outside quotes, as Cursor does for a `command` with no `args`.
fn split(line: &str) -> Vec<String> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    for c in line.chars() {
        match (quote, c) {
            (None, '"' | '\'') => (quote, word) = (Some(c), word.or(Some(String::new()))),
            (Some(open), _) if open == c => quote = None,
            (None, ' ' | '\t') => words.extend(word.take()),
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    words
}
