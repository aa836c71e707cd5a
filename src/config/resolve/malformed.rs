//! Registry rows that are not valid. One registry serves many agents, so a bad row should cost only
//! those that are granted it. `plan` knows which they are, and withholds the row from all.

use serde::Deserialize;

use super::scope::Scope;
use crate::config::server_keys::{Row, ServerKeys};
use crate::config::syntax::{self, Key, Node, Open, Problem};
use crate::config::{Server, Transport};
use crate::text::harmless;

/// A row as it is written, which `syntax` could not read or the rest of `resolve` refused.
pub(super) struct Malformed<'a> {
    pub node: &'a Node,
    pub key: &'a Key,
}

#[derive(Deserialize)]
struct Named {
    slug: String,
}

#[derive(Deserialize)]
struct Registered {
    tools: Vec<String>,
}

impl Malformed<'_> {
    /// Why `syntax` could not read it.
    pub(super) fn problem(&self) -> Problem {
        let problem = syntax::read::<Row>(self.node).err();
        let mut problem = problem.unwrap_or_else(|| Problem::new("this is not a valid row"));
        problem.key.0.splice(..0, self.key.0.iter().cloned());
        problem
    }

    pub(super) fn slug(&self) -> Option<String> {
        let named = syntax::read::<Open<Named>>(self.node).ok()?;
        Some(named.0.slug)
    }
}

impl Scope {
    /// Has what a snapshot decides a server by, and no way to reach one.
    pub(super) fn stand_in(
        &mut self,
        slug: &str,
        row: &Malformed,
        problem: Problem,
    ) -> Result<Server, Problem> {
        // Without a snapshot, only the row's own rules could say whether it is granted.
        if !self.has_snapshot {
            return Err(problem);
        }
        let slug = harmless(slug).into_owned();
        self.malformed.push((slug.clone(), problem));
        let registered = syntax::read::<Open<Registered>>(row.node);
        let keys = ServerKeys {
            tools: registered.map(|row| row.0.tools).unwrap_or_default(),
            ..ServerKeys::default()
        };
        let nowhere = Transport::Remote {
            url: String::new(),
            query: Default::default(),
            headers: Vec::new(),
            ca_files: Vec::new(),
        };
        self.server(slug, nowhere, keys, row.key)
    }
}
