//! The `[secrets]` of the file being written: one name for each source.

use std::path::Path;

use crate::secret::Secret;
use crate::vault::Store;

/// The agent's CLI logs in with these, and a secret's source is taken out of its environment.
const LOGINS: [&str; 4] = [
    "ANTHROPIC_API_KEY",
    "OPENAI_API_KEY",
    "GEMINI_API_KEY",
    "GOOGLE_API_KEY",
];

#[derive(Clone)]
pub(crate) struct Wanted {
    pub name: String,
    pub source: Source,
}

#[derive(Clone)]
pub(crate) enum Source {
    /// A variable that a client's config names.
    Variable(String),
    /// A variable that we picked, for the user to put a value in.
    Picked {
        variable: String,
        /// Kept only to tell whether two places stand for one value.
        identity: Secret,
        /// What the client's config had there, if that was the value itself.
        value: Option<Secret>,
    },
    File(String),
    Stored(String),
    Dotenv {
        path: String,
        key: String,
    },
    /// One that the file has already, and that no new server shares.
    Other,
}

impl Source {
    pub(crate) fn variable(&self) -> Option<&str> {
        match self {
            Self::Variable(variable) | Self::Picked { variable, .. } => Some(variable),
            _ => None,
        }
    }
}

/// Each method that adds one returns the reference to write. No variable stands for two values:
/// that would send one service's key to another.
#[derive(Clone, Default)]
pub(crate) struct Secrets(pub Vec<Wanted>);

impl Secrets {
    /// The value of a secret, if it is at hand without running or asking anything.
    pub(crate) fn peek(&self, name: &str, state_dir: Option<&Path>) -> Option<Secret> {
        match &self.0.iter().find(|wanted| wanted.name == name)?.source {
            Source::Variable(variable) => std::env::var(variable).ok().map(Secret::new),
            Source::Picked { value, .. } => value.clone(),
            Source::Stored(name) => Store::new(state_dir?).get(name).ok()?,
            Source::File(_) | Source::Dotenv { .. } | Source::Other => None,
        }
    }

    pub(crate) fn variable(&mut self, name: &str) -> String {
        let spare = unique(name, '_', |name| self.is_taken(name, None));
        for wanted in &mut self.0 {
            match &mut wanted.source {
                Source::Variable(variable) if variable == name => return reference(&wanted.name),
                Source::Picked { variable, .. } if variable == name => variable.clone_from(&spare),
                _ => {}
            }
        }
        self.add(name, Source::Variable(name.to_owned()))
    }

    pub(crate) fn file(&mut self, hint: &str, path: String) -> String {
        self.find(|source| matches!(source, Source::File(known) if *known == path))
            .unwrap_or_else(|| self.add(hint, Source::File(path)))
    }

    pub(crate) fn stored(&mut self, name: &str) -> String {
        self.find(|source| matches!(source, Source::Stored(known) if known == name))
            .unwrap_or_else(|| self.add(name, Source::Stored(name.to_owned())))
    }

    pub(crate) fn dotenv(&mut self, file: &str, name: &str) -> String {
        let (path, key) = (file.to_owned(), name.to_owned());
        self.find(
            |source| matches!(source, Source::Dotenv { path, key } if path == file && key == name),
        )
        .unwrap_or_else(|| self.add(name, Source::Dotenv { path, key }))
    }

    /// Picks a variable: `hint`, unless it means something else. `identity` is the value, or where
    /// that is not known, a text that only the places which share it have.
    pub(crate) fn pick(&mut self, slug: &str, hint: &str, identity: &str) -> String {
        self.pick_for(slug, hint, identity, None)
    }

    /// The same for a literal secret.
    pub(crate) fn pick_for(
        &mut self,
        slug: &str,
        hint: &str,
        identity: &str,
        value: Option<Secret>,
    ) -> String {
        let same = |source: &Source| matches!(source, Source::Picked { identity: known, .. } if known.matches(identity.as_bytes()));
        if let Some(reference) = self.find(same) {
            return reference;
        }
        let taken = |name: &str| self.is_taken(name, Some(identity));
        let mut variable = variable_name(hint);
        if taken(&variable) {
            variable = unique(&variable_name(&format!("{slug}_{hint}")), '_', taken);
        }
        let source = Source::Picked {
            variable: variable.clone(),
            identity: Secret::new(identity.to_owned()),
            value,
        };
        self.add(&variable, source)
    }

    /// Whether the variable is in use, or is set now to anything but `value`.
    fn is_taken(&self, variable: &str, value: Option<&str>) -> bool {
        let now = std::env::var_os(variable).filter(|now| !now.is_empty());
        LOGINS.contains(&variable)
            || now.is_some_and(|now| value.is_none_or(|value| now != value))
            || self
                .0
                .iter()
                .any(|wanted| wanted.source.variable() == Some(variable))
    }

    fn find(&self, is_it: impl Fn(&Source) -> bool) -> Option<String> {
        let found = self.0.iter().find(|wanted| is_it(&wanted.source));
        found.map(|wanted| reference(&wanted.name))
    }

    fn add(&mut self, hint: &str, source: Source) -> String {
        let taken = |name: &str| self.0.iter().any(|wanted| wanted.name == name);
        let name = unique(&variable_name(hint).to_ascii_lowercase(), '_', taken);
        let reference = reference(&name);
        self.0.push(Wanted { name, source });
        reference
    }
}

pub(super) fn reference(name: &str) -> String {
    format!("${{secret:{name}}}")
}

/// A name for the store, with room for a number after it.
pub(crate) fn stored_name(hint: &str) -> String {
    let mut name = variable_name(hint).to_ascii_lowercase();
    name.truncate(56);
    name
}

/// A name that a shell can export.
fn variable_name(hint: &str) -> String {
    let words = hint
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty());
    let name = words.collect::<Vec<_>>().join("_").to_ascii_uppercase();
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        name
    } else {
        format!("MCP_{name}")
    }
}

/// `name`, with a number after it if it is taken.
pub(crate) fn unique(name: &str, separator: char, taken: impl Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|number: usize| format!("{name}{separator}{number}"));
    std::iter::once(name.to_owned())
        .chain(numbered)
        .find(|name| !taken(name))
        .unwrap_or_default()
}
