//! What the parts of a file share while they are resolved. Each part adds its methods in its own file.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use super::values;
use crate::config::Group;
use crate::config::syntax::{Argv, Key, Problem};

/// What one part of the file needs to know of the rest.
pub(super) struct Scope {
    /// Where relative paths start.
    pub base: PathBuf,
    /// `servers` is a runner's list, whose commands and references are taken as they come.
    pub registry: bool,
    /// The secrets' names, unless one that is not among them may yet resolve.
    pub defined: Option<HashSet<String>>,
    /// The names of the secrets that have `hosts`.
    pub bound: HashSet<String>,
    pub caller: BTreeMap<String, String>,
    pub groups: BTreeMap<String, Group>,
    pub ports: HashSet<u16>,
    pub has_snapshot: bool,
    /// The rows that have a stand-in, by slug.
    pub malformed: Vec<(String, Problem)>,
    pub warnings: Vec<Problem>,
}

impl Scope {
    pub(super) fn warn(&mut self, key: &Key, message: impl Into<String>) {
        self.warnings.push(key.problem(message));
    }

    pub(super) fn optional_path(
        &self,
        text: Option<String>,
        key: &Key,
    ) -> Result<Option<PathBuf>, Problem> {
        text.map(|text| values::path(&text, &self.base, key))
            .transpose()
    }

    pub(super) fn paths(&self, list: &[String], key: &Key) -> Result<Vec<PathBuf>, Problem> {
        let list = list.iter().enumerate();
        list.map(|(index, text)| values::path(text, &self.base, &key.item(index)))
            .collect()
    }

    /// A bare name is left for PATH. Any other starts from the attempt file, not from wherever
    /// the program is run, which the agent may be able to write to.
    pub(super) fn program(&mut self, text: &str, key: &Key) -> Result<String, Problem> {
        values::plain(text, key)?;
        if let Some((first, _)) = text.split_once(' ')
            && (!first.contains('/') || text.contains(" -"))
            && !self.base.join(text).exists()
        {
            self.warn(key, "no shell splits this: it is all taken as the program's name; list the arguments apart");
        }
        if !text.contains('/') {
            return Ok(text.to_owned());
        }
        let path = values::path(text, &self.base, key)?.into_os_string();
        path.into_string()
            .or_else(|_| key.refuse("the attempt file's folder is not UTF-8; write the whole path"))
    }

    pub(super) fn argv(&mut self, argv: Argv, key: &Key) -> Result<Vec<String>, Problem> {
        let Some((program, args)) = argv.0.split_first() else {
            return key.refuse("the list is empty; write [\"program\", \"argument\"]");
        };
        let mut words = vec![self.program(program, &key.item(0))?];
        for (index, arg) in args.iter().enumerate() {
            let key = key.item(index + 1);
            values::no_nul(arg, &key)?;
            words.push(match arg.starts_with("${workspace}/") {
                true => self.program(arg, &key)?,
                false => values::expand_home(arg, &key)?,
            });
        }
        Ok(words)
    }
}
