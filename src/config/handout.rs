//! The secrets that a program may hold. A `Spawn` takes a secret only as an [`Unbound`], and only a
//! [`Handout`] makes one, so the value of a secret that is bound to hosts has no way into it.

use std::collections::BTreeMap;

use super::model::{Config, Template};
use crate::secret::Secret;

/// By the names of the bound secrets. A placeholder is plain text, so a value cannot pass for one.
pub(crate) type Placeholders = BTreeMap<String, String>;

/// The values of one program's unbound secrets, and the placeholders of its bound ones.
pub(crate) struct Handout<'a> {
    secrets: BTreeMap<String, Secret>,
    caller: &'a BTreeMap<String, String>,
}

/// Text in which no bound secret's value stands.
#[derive(Clone)]
pub(crate) struct Unbound(Secret);

impl<'a> Handout<'a> {
    /// A bound secret without a placeholder is left out.
    pub(crate) fn new(
        config: &'a Config,
        values: &BTreeMap<String, Secret>,
        placeholders: Option<&Placeholders>,
    ) -> Self {
        let is_bound = |name: &String| config.secrets.get(name).is_some_and(|it| it.is_bound());
        let unbound = values.iter().filter(|(name, _)| !is_bound(name));
        let unbound = unbound.map(|(name, value)| (name.clone(), value.clone()));
        let placeholders = placeholders.into_iter().flatten();
        let placeholders = placeholders.map(|(name, it)| (name.clone(), Secret::new(it.clone())));
        Self {
            secrets: unbound.chain(placeholders).collect(),
            caller: &config.caller,
        }
    }

    pub(crate) fn get(&self, name: &str) -> Option<Unbound> {
        self.secrets.get(name).cloned().map(Unbound)
    }

    /// As [`Template::render`].
    pub(crate) fn render(&self, template: &Template) -> Option<Unbound> {
        template.render(&self.secrets, self.caller).map(Unbound)
    }
}

impl Unbound {
    pub(crate) fn expose(&self) -> &str {
        self.0.expose()
    }
}
