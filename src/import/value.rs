//! One value of a client's config: copied, or replaced by a reference to a secret.

use std::path::Path;

use super::converter::{Converter, Literal};
use super::reference::{Piece, filled, marked, pieces};
use super::secrets::Secrets;
use crate::catalog::sensitive::{
    holds_secret, is_placeholder, is_secret_name, is_secret_value, is_setting_name, may_inherit,
};
use crate::secret::Secret;

/// How a value came to be looked at.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    /// What to call it for people.
    pub label: &'a str,
    /// The variable to suggest for a literal.
    pub variable: &'a str,
    /// Whether the place says that a literal there is a secret.
    pub is_secret: &'a dyn Fn(&str) -> bool,
}

impl Converter<'_> {
    /// A value as a template. One with a literal secret anywhere in it becomes a secret as a whole.
    pub(crate) fn value(&mut self, text: &str, place: Place<'_>) -> String {
        if marked(text).is_some() {
            return self.literal(text, place);
        }
        let pieces = match pieces(text, self.file) {
            Ok(pieces) => pieces,
            Err(why) => {
                self.refuse(&why.to_string());
                return String::new();
            }
        };
        let literal = match pieces.as_slice() {
            [] => false,
            // A `${workspaceFolder}` is known to be a path, however random its name.
            [Piece::Text(whole)] if whole != text && text.starts_with('$') => (place.is_secret)(
                &format!("/{}", text.split_once(['}', '/']).unwrap_or_default().1),
            ),
            [Piece::Text(_)] => (place.is_secret)(text),
            mixed => {
                // `0` stands for each reference, as no check takes it for a secret.
                let around: String = mixed
                    .iter()
                    .map(|piece| {
                        if let Piece::Text(text) = piece {
                            text
                        } else {
                            "0"
                        }
                    })
                    .collect();
                let is_glue =
                    !around.contains(char::is_alphabetic) && around.len() <= 2 * mixed.len();
                let around = around.replace(":0@", "@").replace("Bearer 0", "0");
                !is_glue && (holds_secret(&around) || is_secret_name(place.label) && around != "0")
            }
        };
        if literal {
            return self.literal(text, place);
        }
        let mut template = String::new();
        for piece in pieces {
            if template.ends_with('$') {
                self.refuse("it has a $ before a reference, which would be read as an escape");
            }
            template += &match piece {
                Piece::Text(text) => text,
                Piece::Input(id) => {
                    let identity = format!("{}: input {id}", self.file.name);
                    self.secrets.pick(self.slug, &id, &identity)
                }
                Piece::File(path) => {
                    let path = self.path(&self.file.workspace, &path);
                    self.secrets.file(place.variable, path)
                }
                Piece::Variable {
                    name,
                    default: Some(default),
                } if self.file.trusts_markers && marked(&default).is_some() => {
                    let stored = self.literal(&default, place);
                    match std::env::var_os(&name) {
                        Some(_) => self.secrets.variable(&name),
                        None => stored,
                    }
                }
                Piece::Variable { name, default } => {
                    match self.setting(&name, default.as_deref()) {
                        Some(value) if !is_secret_name(place.label) => value,
                        _ => self.secrets.variable(&name),
                    }
                }
            };
        }
        template
    }

    pub(crate) fn header(&mut self, name: &str, value: &str) -> String {
        let schemes = ["bearer", "basic", "token", "apikey"];
        let scheme = value.split_once(' ').map(|(scheme, _)| scheme);
        let scheme = scheme.filter(|scheme| {
            schemes
                .iter()
                .any(|known| known.eq_ignore_ascii_case(scheme))
        });
        let (scheme, value) = value.split_at(scheme.map_or(0, |scheme| scheme.len() + 1));
        let short = name.to_ascii_lowercase().replace("authorization", "token");
        let variable = format!("{}_{}", self.slug, short.trim_start_matches("x-"));
        let is_secret = |value: &str| !scheme.is_empty() || is_secret_value(name, value);
        let place = Place {
            label: name,
            variable: &variable,
            is_secret: &is_secret,
        };
        format!("{scheme}{}", self.value(value, place))
    }

    fn literal(&mut self, text: &str, place: Place<'_>) -> String {
        if let Some(name) = marked(text).filter(|_| self.file.trusts_markers) {
            self.found.markers += 1;
            return self.secrets.stored(name);
        }
        if is_placeholder(text) {
            // Two entries of one file can have one slug, and even one name.
            let (file, entry) = (&self.file.name, serde_json::json!(self.from));
            let identity = format!("{file}: {}: {entry}: {} {text}", self.slug, place.variable);
            return self.secrets.pick(self.slug, place.variable, &identity);
        }
        self.found_literal(place.label, place.variable, text);
        let value = filled(text, self.file).map(Secret::new);
        self.secrets
            .pick_for(self.slug, place.variable, text, value)
    }

    /// A secret in a place that the attempt file has no key for.
    pub(crate) fn unused_secret(&mut self, label: &str, text: &str) {
        if marked(text).is_some() {
            self.found.markers += 1;
        } else if !text.is_empty() && !is_placeholder(text) {
            self.found_literal(label, &format!("{}_{label}", self.slug), text);
        }
    }

    fn found_literal(&mut self, label: &str, variable: &str, text: &str) {
        let value = filled(text, self.file);
        self.found.literals.push(Literal {
            slug: self.slug.to_owned(),
            label: label.to_owned(),
            variable: variable.to_owned(),
            text: Secret::new(text.to_owned()),
            value: value.map(Secret::new),
        });
    }

    /// What a variable stands for, if that is an ordinary setting: its value now, or else its default.
    fn setting(&mut self, name: &str, default: Option<&str>) -> Option<String> {
        if let Some(default) = default.filter(|default| {
            marked(default).is_some() || is_secret_value(name, default) && !is_placeholder(default)
        }) {
            if marked(default).is_none() {
                self.found_literal(&format!("the default of {name}"), name, default);
            }
            return None;
        }
        let is_setting = is_setting_name(name)
            || may_inherit(name)
            || default.is_some() && !is_secret_name(name);
        let now = std::env::var(name).ok().filter(|now| !now.is_empty());
        now.or(default.map(str::to_owned))
            .filter(|value| is_setting && !is_secret_value(name, value) && !value.contains("${"))
    }

    /// A value in a place that takes no secret.
    pub(crate) fn without_secrets(&mut self, text: &str, label: &str) -> String {
        let mut unused = Secrets::default();
        std::mem::swap(self.secrets, &mut unused);
        let value = self.value(
            text,
            Place {
                label,
                variable: &format!("{}_{}", self.slug, label.trim_start_matches("its ")),
                is_secret: &holds_secret,
            },
        );
        std::mem::swap(self.secrets, &mut unused);
        if !unused.0.is_empty() {
            self.refuse(&format!(
                "{label} has a secret or an unset variable in it; add the server by hand, with the secret in `headers` or `env`"
            ));
        }
        value
    }

    /// A path as the attempt file should have it: relative if it is in that file's folder.
    pub(crate) fn path(&self, start: &Path, path: &str) -> String {
        let whole = start.join(path);
        match whole.strip_prefix(self.base) {
            _ if path.starts_with('~') => path.to_owned(),
            Ok(inside) => tidy(&Path::new(".").join(inside)),
            Err(_) => tidy(&whole),
        }
    }
}

pub(crate) fn tidy(path: &Path) -> String {
    path.components()
        .collect::<std::path::PathBuf>()
        .to_string_lossy()
        .into_owned()
}
