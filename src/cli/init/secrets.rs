//! The `[secrets]` of the file being written: one name for each source.

use crate::secret::Secret;

/// The agent's CLI logs in with these, and a secret's source is taken out of its environment.
const LOGINS: [&str; 4] = [
    "ANTHROPIC_API_KEY",
    "OPENAI_API_KEY",
    "GEMINI_API_KEY",
    "GOOGLE_API_KEY",
];

#[derive(Clone)]
pub(super) struct Wanted {
    pub name: String,
    /// `env` or `file`, and its value.
    pub source: (&'static str, String),
    /// The literal that it stands for, kept only to tell whether two servers share one.
    literal: Option<Secret>,
}

#[derive(Clone, Default)]
pub(super) struct Secrets(pub Vec<Wanted>);

impl Secrets {
    /// Each of these returns the reference to write.
    pub(super) fn variable(&mut self, variable: &str) -> String {
        self.add(variable, ("env", variable.to_owned()), None)
    }

    pub(super) fn file(&mut self, hint: &str, path: String) -> String {
        self.add(hint, ("file", path), None)
    }

    /// Picks a variable for the user to move the value to: `hint`, unless it means something else.
    pub(super) fn literal(&mut self, slug: &str, hint: &str, value: &str) -> String {
        let same = |wanted: &&Wanted| {
            wanted
                .literal
                .as_ref()
                .is_some_and(|known| known.matches(value.as_bytes()))
        };
        if let Some(wanted) = self.0.iter().find(same) {
            return reference(&wanted.name);
        }
        let taken = |name: &str| {
            LOGINS.contains(&name) || self.0.iter().any(|wanted| wanted.source.1 == name)
        };
        let mut variable = variable_name(hint);
        if taken(&variable) {
            variable = unique(&variable_name(&format!("{slug}_{hint}")), '_', taken);
        }
        self.add(
            &variable,
            ("env", variable.clone()),
            Some(Secret::new(value.to_owned())),
        )
    }

    fn add(
        &mut self,
        hint: &str,
        source: (&'static str, String),
        literal: Option<Secret>,
    ) -> String {
        if let Some(wanted) = self.0.iter().find(|wanted| wanted.source == source) {
            return reference(&wanted.name);
        }
        let taken = |name: &str| self.0.iter().any(|wanted| wanted.name == name);
        let name = unique(&variable_name(hint).to_ascii_lowercase(), '_', taken);
        let reference = reference(&name);
        self.0.push(Wanted {
            name,
            source,
            literal,
        });
        reference
    }
}

fn reference(name: &str) -> String {
    format!("${{secret:{name}}}")
}

/// A name that a shell can export.
pub(super) fn variable_name(hint: &str) -> String {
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
pub(super) fn unique(name: &str, separator: char, taken: impl Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|number: usize| format!("{name}{separator}{number}"));
    std::iter::once(name.to_owned())
        .chain(numbered)
        .find(|name| !taken(name))
        .unwrap_or_default()
}
