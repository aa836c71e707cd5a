//! Text with `${secret:NAME}`, `${secret_file:NAME}` and `${caller:NAME}` in it.

use std::collections::BTreeMap;

use crate::secret::Secret;

#[derive(Debug, Clone)]
pub(crate) struct Template(pub Vec<Part>);

#[derive(Debug, Clone)]
pub(crate) enum Part {
    Text(String),
    Secret(String),
    /// The name between NULs, which no value can have. The keeper puts the file's path there.
    SecretFile(String),
    Caller(String),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum TemplateError {
    #[error("a `${{` is never closed; add the `}}`")]
    Unclosed,
    #[error("a reference has no name; write ${{secret:NAME}} or ${{caller:NAME}}")]
    Unnamed,
}

impl Template {
    pub(crate) fn callers(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| match part {
            Part::Caller(name) => Some(name.as_str()),
            _ => None,
        })
    }

    /// Any other `${…}` is plain text, and so is one of these after a second `$`.
    pub(crate) fn parse(text: &str) -> Result<Self, TemplateError> {
        let mut parts = Vec::new();
        let mut plain = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            plain.push_str(before);
            rest = after;
            let (part, body): (fn(String) -> Part, _) =
                match (after.strip_prefix("secret:"), after.strip_prefix("caller:")) {
                    (Some(body), _) => (Part::Secret, body),
                    (_, Some(body)) => (Part::Caller, body),
                    _ if let Some(body) = after.strip_prefix("secret_file:") => {
                        (|name| Part::SecretFile(format!("\0{name}\0")), body)
                    }
                    _ => {
                        plain.push_str("${");
                        continue;
                    }
                };
            if before.ends_with('$') {
                plain.push('{');
                continue;
            }
            let (name, after) = body.split_once('}').ok_or(TemplateError::Unclosed)?;
            if name.trim().is_empty() {
                return Err(TemplateError::Unnamed);
            }
            parts.extend([
                Part::Text(std::mem::take(&mut plain)),
                part(name.trim().to_owned()),
            ]);
            rest = after;
        }
        parts.push(Part::Text(plain + rest));
        parts.retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
        Ok(Self(parts))
    }

    /// Its text, if it has no reference.
    pub(crate) fn plain(&self) -> Option<String> {
        let texts = self.0.iter().map(|part| match part {
            Part::Text(text) => Some(text.as_str()),
            _ => None,
        });
        texts.collect()
    }

    /// The names of the secrets in it.
    pub(crate) fn secrets(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| match part {
            Part::Secret(name) => Some(name.as_str()),
            Part::SecretFile(mark) => Some(mark.trim_matches('\0')),
            Part::Text(_) | Part::Caller(_) => None,
        })
    }

    /// The names of the secrets that it wants as files.
    pub(crate) fn files(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| match part {
            Part::SecretFile(mark) => Some(mark.trim_matches('\0')),
            _ => None,
        })
    }

    /// Fills it in, once: a value that looks like a reference stays text. `None` when a value is
    /// absent or a caller's is empty, and the entry is then left out.
    pub(crate) fn render(
        &self,
        secrets: &BTreeMap<String, Secret>,
        caller: &BTreeMap<String, String>,
    ) -> Option<Secret> {
        let pieces = self.0.iter().map(|part| match part {
            Part::Text(text) | Part::SecretFile(text) => Some(text.as_str()),
            Part::Secret(name) => secrets.get(name).map(Secret::expose),
            Part::Caller(name) => caller
                .get(name)
                .map(String::as_str)
                .filter(|v| !v.is_empty()),
        });
        // One allocation of the right size, so that no copy is left behind unzeroed.
        Some(Secret::new(pieces.collect::<Option<Vec<_>>>()?.concat()))
    }
}
