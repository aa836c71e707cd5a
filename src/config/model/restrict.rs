//! Conditions on a call's arguments, and on the number of calls.

use std::fmt;
use std::path::PathBuf;

use super::decimal::Decimal;
use super::grants::{Decision, Rules};
use crate::wire::quote;

/// What a profile says about one server.
#[derive(Debug, Clone)]
pub(crate) struct Profile {
    pub rules: Rules,
    pub restrict: Vec<Restriction>,
}

/// One `restrict` block.
#[derive(Debug, Clone)]
pub(crate) struct Restriction {
    /// Names, patterns, groups and risks.
    pub tools: Vec<String>,
    pub args: Vec<Condition>,
    pub max_calls: Option<u64>,
    /// Never `Allow`.
    pub otherwise: Decision,
}

#[derive(Debug, Clone)]
pub(crate) struct Condition {
    /// The argument's name. Dots in it reach into objects.
    pub name: String,
    pub test: Test,
    pub optional: bool,
}

#[derive(Debug, Clone)]
pub(crate) enum Test {
    OneOf(Vec<Scalar>),
    Pattern(Vec<String>),
    Range {
        min: Option<Decimal>,
        max: Option<Decimal>,
    },
    Host(Vec<UrlHost>),
    /// With links resolved when the file was read, so that the agent cannot move a folder.
    Under(Vec<PathBuf>),
    Absent,
}

#[derive(Debug, Clone)]
pub(crate) enum Scalar {
    Text(String),
    Number(Decimal),
    Bool(bool),
}

/// An entry of `host`.
#[derive(Debug, Clone)]
pub(crate) struct UrlHost {
    /// A name or address as URLs spell it, `*.domain`, or `*`.
    pub name: String,
    pub ports: UrlPorts,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum UrlPorts {
    /// 80 and 443.
    Usual,
    Only(u16),
    Any,
}

impl Condition {
    /// Completes "The argument must be …".
    pub(crate) fn wanted(&self) -> String {
        match self.optional {
            true => format!("{}, or left out", self.test),
            false => self.test.to_string(),
        }
    }
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn any(words: impl Iterator<Item = impl ToString>) -> String {
            Vec::from_iter(words.map(|word| word.to_string())).join(" or ")
        }
        match self {
            Self::OneOf(values) => f.write_str(&any(values.iter())),
            Self::Pattern(patterns) => {
                let patterns = any(patterns.iter().map(|pattern| quote(pattern)));
                write!(f, "a string that matches {patterns}")
            }
            Self::Range { min, max } => match (min, max) {
                (Some(min), Some(max)) => write!(f, "a number from {min} to {max}"),
                (Some(min), None) => write!(f, "a number of at least {min}"),
                (None, Some(max)) => write!(f, "a number of at most {max}"),
                (None, None) => f.write_str("a number"),
            },
            Self::Host(hosts) => write!(f, "an http or https URL on {}", any(hosts.iter())),
            Self::Under(folders) => {
                let folders = any(folders.iter().map(|path| quote(&path.to_string_lossy())));
                write!(f, "an absolute path under {folders}")
            }
            Self::Absent => f.write_str("left out"),
        }
    }
}

/// As JSON, which is also how TOML writes it.
impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(&quote(text)),
            Self::Number(number) => number.fmt(f),
            Self::Bool(value) => value.fmt(f),
        }
    }
}

impl fmt::Display for UrlHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ports {
            UrlPorts::Usual => f.write_str(&self.name),
            UrlPorts::Only(port) => write!(f, "{}:{port}", self.name),
            UrlPorts::Any => write!(f, "{}:*", self.name),
        }
    }
}
