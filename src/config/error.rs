//! What is wrong with an attempt file, and where. No message holds a value from the file: any of
//! them could be a secret.

use std::fmt;

use crate::text::harmless;

/// Why an attempt file was refused: the place, the cause and the fix.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{}", harmless(.0))]
pub struct ConfigError(pub(super) String);

/// The way from the top of the file to a value.
#[derive(Debug, Clone, Default)]
pub(super) struct Key(pub Vec<Step>);

#[derive(Debug, Clone)]
pub(super) enum Step {
    Name(String),
    Index(usize),
}

impl Key {
    pub(super) fn top(name: &str) -> Self {
        Self::default().child(name)
    }

    pub(super) fn child(&self, name: &str) -> Self {
        self.then(Step::Name(name.to_owned()))
    }

    pub(super) fn item(&self, index: usize) -> Self {
        self.then(Step::Index(index))
    }

    fn then(&self, step: Step) -> Self {
        Self(self.0.iter().cloned().chain([step]).collect())
    }

    pub(super) fn problem(&self, message: impl Into<String>) -> Problem {
        Problem {
            key: self.clone(),
            offset: None,
            message: message.into(),
        }
    }

    pub(super) fn refuse<T>(&self, message: impl Into<String>) -> Result<T, Problem> {
        Err(self.problem(message))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (depth, step) in self.0.iter().enumerate() {
            let dot = if depth == 0 { "" } else { "." };
            match step {
                Step::Index(index) => write!(f, "[{index}]")?,
                Step::Name(name) if super::is_slug(name) => write!(f, "{dot}{name}")?,
                Step::Name(name) => {
                    // A whole `NAME=value` or `Name: value` is easily typed as a key.
                    let name_only = name.split_inclusive('=').next().unwrap_or_default();
                    let name_only = name_only.split_inclusive(": ").next().unwrap_or_default();
                    let shown: String = name_only.chars().take(80).collect();
                    let more = if shown.len() < name.len() { "…" } else { "" };
                    write!(f, "{dot}\"{shown}{more}\"")?;
                }
            }
        }
        Ok(())
    }
}

/// An error or a warning that has yet to be given its file and line.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct Problem {
    pub key: Key,
    /// The byte to point at, when it is not the key's.
    pub offset: Option<usize>,
    pub message: String,
}

impl Problem {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Key::default().problem(message)
    }

    pub(super) fn at(self, offset: usize) -> Self {
        Self {
            offset: Some(offset),
            ..self
        }
    }

    pub(super) fn inside(mut self, step: Step) -> Self {
        self.key.0.insert(0, step);
        self
    }
}

/// The one of `known` that `typed` was probably meant to be.
pub(super) fn nearest<'a>(
    typed: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let fold = |name: &str| -> String {
        let letters = name.chars().filter(|c| !matches!(c, '_' | '-' | ' '));
        letters.take(80).flat_map(char::to_lowercase).collect()
    };
    let typed = fold(typed);
    known
        .into_iter()
        .map(|name| (name, fold(name)))
        .map(|(name, folded)| {
            let shared = typed.len().min(folded.len()) >= 4
                && (folded.contains(&typed) || typed.contains(&folded));
            let bonus = if shared { 0.5 } else { 0.0 };
            (
                strsim::normalized_damerau_levenshtein(&typed, &folded) + bonus,
                name,
            )
        })
        .filter(|&(likeness, _)| likeness >= 0.6)
        .reduce(|best, next| if next.0 > best.0 { next } else { best })
        .map(|(_, name)| name)
}

/// The fix for a name that is not one of `known`.
pub(super) fn suggest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    match nearest(typed, known.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if known.is_empty() => "none is defined".into(),
        None => format!("use one of: {}", known.join(", ")),
    }
}
