//! What is wrong with an attempt file, and where. No message holds a value from the file: any of
//! them could be a secret.

use std::fmt;

use crate::config::names::is_slug;

/// The way from the top of the file to a value.
#[derive(Debug, Clone, Default)]
pub(crate) struct Key(pub Vec<Segment>);

#[derive(Debug, Clone)]
pub(crate) enum Segment {
    Name(String),
    Index(usize),
}

impl Key {
    pub(crate) fn top(name: &str) -> Self {
        Self::default().child(name)
    }

    pub(crate) fn child(&self, name: &str) -> Self {
        self.then(Segment::Name(name.to_owned()))
    }

    pub(crate) fn item(&self, index: usize) -> Self {
        self.then(Segment::Index(index))
    }

    fn then(&self, step: Segment) -> Self {
        Self(self.0.iter().cloned().chain([step]).collect())
    }

    pub(crate) fn problem(&self, message: impl Into<String>) -> Problem {
        Problem {
            key: self.clone(),
            offset: None,
            message: message.into(),
        }
    }

    pub(crate) fn refuse<T>(&self, message: impl Into<String>) -> Result<T, Problem> {
        Err(self.problem(message))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (depth, step) in self.0.iter().enumerate() {
            let dot = if depth == 0 { "" } else { "." };
            match step {
                Segment::Index(index) => write!(f, "[{index}]")?,
                Segment::Name(name) if is_slug(name) => write!(f, "{dot}{name}")?,
                Segment::Name(name) => {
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
pub(crate) struct Problem {
    pub key: Key,
    /// The byte to point at, when it is not the key's.
    pub offset: Option<usize>,
    pub message: String,
}

impl Problem {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Key::default().problem(message)
    }

    pub(crate) fn at(self, offset: usize) -> Self {
        Self {
            offset: Some(offset),
            ..self
        }
    }

    pub(crate) fn inside(mut self, step: Segment) -> Self {
        self.key.0.insert(0, step);
        self
    }
}

/// The one of `known` that `typed` was probably meant to be.
pub(crate) fn nearest<'a>(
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
pub(crate) fn suggest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    match nearest(typed, known.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if known.is_empty() => "none is defined".into(),
        None => format!("use one of: {}", known.join(", ")),
    }
}
