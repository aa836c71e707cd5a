//! What the folders in which a program works hold that it must not read, or that later runs by itself.
//!
//! An agent writes these folders, git's index included. So what was learnt before it ran is kept in
//! the state folder, beside the repository's homes, and goes when they do.

mod autorun;
mod files;
mod index;
mod mask;
mod notes;
mod scan;
mod server_keys;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

pub(crate) use self::autorun::has_contents;
use self::files::Project;
pub(super) use self::files::Rules;
pub(crate) use self::files::{Visit, accept};
use self::mask::Secrets;
use super::homes::Homes;
use super::places::real;
use crate::config::{Config, Protect, SecretSource};
use crate::process::Policy;
use crate::scrub::Scrubber;
use crate::vault::Values;

/// The most files that a message names one by one.
const NAMED: usize = 20;

pub(crate) struct Projects {
    patterns: Vec<PathBuf>,
    masks: bool,
    locks: bool,
    /// The file and key of each secret that comes from a `.env` file.
    keys: Vec<(PathBuf, String)>,
    /// These are empty until the secrets have been read.
    values: Values,
    scrubber: Scrubber,
    /// The agent's, by the secrets' names.
    pub placeholders: Values,
    /// Those of its logins, by the variables in which their tools take them.
    pub lent: Values,
    /// By the folder in which a program starts.
    known: Mutex<BTreeMap<PathBuf, Project>>,
}

impl Projects {
    pub(super) fn new(config: &Config) -> Self {
        let keys = config.secret_sources().filter_map(|source| match source {
            SecretSource::Dotenv { path, key } => Some((real(path), key.clone())),
            _ => None,
        });
        Self {
            patterns: config.agent.hide_patterns.clone(),
            masks: config.agent.protect.contains(&Protect::Credentials),
            locks: config.agent.protect.contains(&Protect::Startup),
            keys: keys.collect(),
            values: Values::new(),
            scrubber: Scrubber::default(),
            placeholders: Values::new(),
            lent: Values::new(),
            known: Mutex::default(),
        }
    }

    pub(crate) fn learn_secrets(&mut self, values: &Values, scrubber: &Scrubber) {
        self.values = values.clone();
        self.scrubber = scrubber.clone();
    }

    /// Has every folder looked at anew, as it must be for an agent that starts long after us.
    pub(crate) fn forget(&self) {
        self.known.lock().clear();
    }

    pub(super) fn rules(&self, folder: &Path, homes: &Homes, is_agent: bool) -> Rules {
        if !self.masks && !self.locks && self.patterns.is_empty() {
            return Rules::default();
        }
        let mut known = self.known.lock();
        let open = || Project::open(folder, &self.patterns, homes);
        let project = known.entry(folder.to_owned()).or_insert_with(open);
        let none = Values::new();
        let secrets = Secrets {
            keys: &self.keys,
            values: &self.values,
            scrubber: &self.scrubber,
            placeholders: if is_agent { &self.placeholders } else { &none },
            lent: if is_agent { &self.lent } else { &none },
        };
        let mut rules = project.rules(secrets, self.masks);
        rules.read_only.retain(|_| self.locks);
        rules
    }

    /// Call it just before the agent starts, with its policy.
    pub(crate) fn visits(&self, policy: &Policy) -> Vec<Visit> {
        let projects = std::mem::take(&mut *self.known.lock()).into_values();
        let begin = |project| Visit::begin(project, policy.clone(), self.locks);
        projects.map(begin).collect()
    }

    /// The warning of `check` about what agents have left since the owner last accepted it.
    pub(crate) fn unreviewed(&self) -> Option<String> {
        let known = self.known.lock();
        let paths = known.values().filter(|_| self.locks);
        left_to_run(&Vec::from_iter(paths.flat_map(Project::unreviewed)))
    }
}

pub(crate) fn is_tracked(file: &Path) -> bool {
    !index::tracked([real(file)].iter()).is_empty()
}

pub(crate) fn left_to_run(paths: &[PathBuf]) -> Option<String> {
    let named = paths.iter().take(NAMED).map(|path| format!("{path:?}"));
    let more = paths.len().checked_sub(NAMED).filter(|more| *more > 0);
    let named: Vec<_> = named.chain(more.map(|it| format!("{it} more"))).collect();
    (!paths.is_empty()).then(|| {
        format!(
            "an agent may have written these files, which git, a CLI or an editor runs without \
             asking: {}. Review them before you use those programs here, then run `mcp-valet check \
             --accept`",
            named.join(", ")
        )
    })
}
