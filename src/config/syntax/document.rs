//! A parsed file, which gives each problem its name, line and column.

use super::problem::{Key, Problem};
use super::tree::Node;
use crate::text::harmless;

/// Why an attempt file was refused: the place, the cause and the fix.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{}", harmless(.0))]
pub struct ConfigError(pub(crate) String);

/// Parsed text, which can say where a problem is.
pub(crate) struct Document<'a> {
    name: &'a str,
    text: &'a str,
    pub root: Node,
}

impl<'a> Document<'a> {
    pub(crate) fn parse(name: &'a str, text: &'a str, is_json: bool) -> Result<Self, ConfigError> {
        let root = if is_json {
            Node::from_json(text)
        } else {
            Node::from_toml(text)
        };
        match root {
            Ok(root) => Ok(Self { name, text, root }),
            Err(problem) => Err(ConfigError(describe(name, text, problem.offset, &problem))),
        }
    }

    pub(crate) fn error(&self, problem: &Problem) -> ConfigError {
        let offset = self.root.nearest(&problem.key).offset;
        ConfigError(describe(self.name, self.text, Some(offset), problem))
    }

    pub(crate) fn warnings(&self, problems: &[Problem]) -> Vec<String> {
        const SHOWN: usize = 20;
        let mut lines: Vec<String> = problems
            .iter()
            .take(SHOWN)
            .map(|p| self.error(p).to_string())
            .collect();
        lines.dedup();
        if problems.len() > SHOWN {
            lines.push(format!(
                "{}: {} more warnings",
                harmless(self.name),
                problems.len() - SHOWN
            ));
        }
        lines
    }
}

/// `file:line:column: key: message`, as compilers write it and editors read it.
fn describe(name: &str, text: &str, offset: Option<usize>, problem: &Problem) -> String {
    let position = offset.and_then(|offset| text.get(..offset)).map(|before| {
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        format!(":{}:{column}", before.matches('\n').count() + 1)
    });
    let position = position.unwrap_or_default();
    match &problem.key {
        Key(steps) if steps.is_empty() => format!("{name}{position}: {problem}"),
        key => format!("{name}{position}: {key}: {problem}"),
    }
}
