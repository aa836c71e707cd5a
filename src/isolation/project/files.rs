//! One repository's files: whose each is, and what an agent has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::mask::{self, Secrets};
use super::notes::{Notes, Store, key};
use super::scan::{Found, Scan};
use super::{autorun, index};
use crate::isolation::homes::Homes;
use crate::isolation::places::{real, start_of};
use crate::isolation::repository::Repository;
use crate::process::{Access, Policy, wildcard};
use crate::text::{decode_lossy, sha256};
use crate::vault::MOST_BYTES;

/// A folder that is no repository may be the home, or hold many projects.
const DEPTH_OUTSIDE_A_REPOSITORY: usize = 3;

/// What a project adds to a program's policy.
#[derive(Default)]
pub(crate) struct Rules {
    pub root: PathBuf,
    /// What stands in place of each `.env` file with a secret, and of each folder that is locked.
    pub masks: BTreeMap<PathBuf, Access>,
    /// The files that a pattern of `agent.hide` matches, but that git tracks or an agent wrote.
    pub spared: Vec<PathBuf>,
    pub read_only: Vec<PathBuf>,
}

pub(super) struct Project {
    repository: Repository,
    patterns: Vec<PathBuf>,
    store: Store,
    scan: Scan,
    found: Found,
    notes: Notes,
    /// The `.env` files, the patterns' matches and the tools' files that git tracks.
    tracked: BTreeSet<PathBuf>,
    /// The untracked hooks, tasks and server lists of the CLIs and editors.
    tools: Vec<PathBuf>,
}

impl Project {
    /// `patterns` are those of `agent.hide`.
    pub(super) fn open(workspace: &Path, patterns: &[PathBuf], homes: &Homes) -> Self {
        let repository = Repository::around(workspace);
        let store = Store::of(&repository.root, homes);
        let mut project = Self {
            patterns: patterns.to_vec(),
            scan: store.scan(),
            found: Found::default(),
            notes: store.notes(),
            tracked: BTreeSet::new(),
            tools: Vec::new(),
            repository,
            store,
        };
        project.look();
        let folders = workspace.ancestors();
        let folders = folders.take_while(|it| it.starts_with(&project.repository.root));
        // In the home these names are the CLIs' own folders.
        let home = std::env::home_dir().map(|home| real(&home));
        let folders = folders.filter(|it| Some(*it) != home.as_deref());
        let tools: Vec<_> = folders.flat_map(autorun::of_tools).collect();
        let private = project.private_files();
        let blobs = index::tracked(private.iter().chain(&tools));
        // An agent can add a file to the index, but not with contents that it has never seen.
        let is_tracked = |path: &PathBuf| {
            let was_covered = project.notes.covered.contains(&key(path));
            let is_as_tracked = |blob: &index::Blob| blob.holds(&contents(path));
            blobs
                .get(path)
                .is_some_and(|blob| !was_covered || is_as_tracked(blob))
        };
        let (tracked, tools): (Vec<_>, _) = tools.into_iter().partition(is_tracked);
        let private = private.into_iter().filter(is_tracked);
        project.tracked = private.chain(tracked).collect();
        project.tools = tools;
        project
    }

    fn look(&mut self) {
        let root = &self.repository.root;
        let depth = match self.repository.git_dir {
            Some(_) => usize::MAX,
            None if root.parent().is_none() => 0,
            None => DEPTH_OUTSIDE_A_REPOSITORY,
        };
        let is_notable = |name: &[u8]| mask::is_dotenv(name) || autorun::is_notable(name);
        self.found = self.scan.refresh(root, depth, is_notable);
        if self.found.is_new {
            self.store.save_scan(&self.scan);
        }
    }

    /// A link counts as its target, unless an agent could mask any file that way.
    fn dotenv_files(&self) -> BTreeSet<PathBuf> {
        let is_dotenv = |path: &Path| {
            let name = path.file_name().unwrap_or_default();
            mask::is_dotenv(name.as_encoded_bytes())
        };
        let named = self.found.notable.iter().filter(|path| is_dotenv(path));
        let files = named
            .map(|it| real(it))
            .filter(|it| it.exists() && !it.is_dir());
        files
            .filter(|it| it.starts_with(&self.repository.root) || is_dotenv(it))
            .collect()
    }

    fn pattern_matches(&self) -> impl Iterator<Item = PathBuf> {
        let matches = self
            .patterns
            .iter()
            .flat_map(|it| wildcard::matches(it, |_| ()));
        matches.filter(|path| path.starts_with(&self.repository.root) && path.is_file())
    }

    fn private_files(&self) -> BTreeSet<PathBuf> {
        self.pattern_matches().chain(self.dotenv_files()).collect()
    }

    /// Also notes which files are kept from programs, before any of them runs.
    pub(super) fn rules(&self, secrets: Secrets, masks: bool) -> Rules {
        let matches: BTreeSet<_> = self.pattern_matches().collect();
        let dotenv = self.dotenv_files().into_iter().filter(|_| masks);
        let mut rules = Rules {
            root: self.repository.root.clone(),
            read_only: self.tools.clone(),
            ..Rules::default()
        };
        let mut covered = Vec::new();
        for path in dotenv.chain(matches.iter().cloned()) {
            let bytes = contents(&path);
            let text = decode_lossy(&bytes).ok();
            // The owner may have filled in a file that the agent began.
            let is_agents = self.notes.written.get(&key(&path)) == Some(&sha256(&bytes))
                && text.as_ref().is_some_and(|it| !secrets.are_plainly_in(it));
            if self.tracked.contains(&path) || is_agents {
                rules.spared.push(path);
                continue;
            }
            // Password managers serve a `.env` through a named pipe.
            let is_whole = start_of(&path, 0).is_some() && bytes.len() <= MOST_BYTES;
            let access = match text.filter(|_| is_whole).map(|it| secrets.mask(&path, &it)) {
                _ if matches.contains(&path) => None,
                Some(None) => continue,
                Some(Some(masked)) => Some(Access::Text(masked.into_bytes())),
                None => Some(Access::Hidden),
            };
            covered.push(key(&path));
            rules.masks.extend(access.map(|access| (path, access)));
        }
        for path in self
            .tools
            .iter()
            .filter(|it| masks && !matches.contains(*it))
        {
            let bytes = contents(path);
            let text = decode_lossy(&bytes).unwrap_or_default();
            if let Some(masked) = secrets.mask_config(path, &text) {
                let access = match bytes.len() <= MOST_BYTES {
                    true => Access::Text(masked.into_bytes()),
                    false => Access::Hidden,
                };
                covered.push(key(path));
                rules.masks.insert(real(path), access);
            }
        }
        let locked = self.found.locked.iter().filter(|_| masks);
        rules
            .masks
            .extend(locked.map(|it| (it.clone(), Access::Hidden)));
        self.store.update(|notes| {
            let is_gone = |path: &Path| path.try_exists().is_ok_and(|exists| !exists);
            let is_open = |path: &Path| is_gone(path) || self.tracked.contains(path);
            notes.covered.retain(|path| !is_open(path.as_ref()));
            notes.covered.extend(covered);
        });
        rules
    }

    fn digests(&self) -> BTreeMap<String, String> {
        let digests = autorun::digests(&self.repository, &self.found.notable);
        digests
            .into_iter()
            .map(|(path, it)| (key(&path), it))
            .collect()
    }

    /// The files that run by themselves and that an agent may have written since the owner last
    /// accepted them.
    pub(super) fn unreviewed(&self) -> Vec<PathBuf> {
        let mut notes = self.store.notes();
        let now = self.digests();
        notes.note_changes(&now);
        notes.changed.into_keys().map(PathBuf::from).collect()
    }
}

/// The time in which one agent works in a project.
pub(crate) struct Visit {
    project: Project,
    policy: Policy,
    names_changes: bool,
    /// A digest of each file that runs by itself, and of each `.env` file, at the start.
    autorun: BTreeMap<String, String>,
    private: BTreeMap<PathBuf, String>,
}

impl Visit {
    pub(super) fn begin(project: Project, policy: Policy, names_changes: bool) -> Self {
        let autorun = project.digests();
        project.store.update(|notes| {
            notes.note_changes(&autorun);
            notes.at_start = Some(autorun.clone());
        });
        let digest = |path: PathBuf| (path.clone(), sha256(&contents(&path)));
        Self {
            private: project.private_files().into_iter().map(digest).collect(),
            autorun,
            project,
            policy,
            names_changes,
        }
    }

    /// Returns the files that run by themselves and that the agent may have made or changed.
    pub(crate) fn end(mut self) -> Vec<PathBuf> {
        self.project.look();
        let now = self.project.digests();
        // What the agent could not write has been changed by the owner.
        for (path, digest) in &now {
            if !self.policy.lets_write(&real(path.as_ref())) && !Path::new(path).is_symlink() {
                self.autorun.insert(path.clone(), digest.clone());
            }
        }
        let changed = now
            .iter()
            .filter(|(path, it)| self.autorun.get(*path) != Some(it));
        let changed = changed.filter(|_| self.names_changes);
        let changed = changed.map(|(path, _)| path.into()).collect();
        let written = self.written();
        self.project.store.update(|notes| {
            notes.at_start = Some(self.autorun);
            notes.note_changes(&now);
            notes.at_start = None;
            notes.written.retain(|path, _| Path::new(path).exists());
            let written = written
                .into_iter()
                .filter(|(it, _)| !notes.covered.contains(it));
            notes.written.extend(written);
        });
        changed
    }

    /// Contents that some file had at the start are not the agent's, wherever they are now.
    fn written(&self) -> Vec<(String, String)> {
        let files = self.project.private_files().into_iter();
        let files = files.filter(|path| self.policy.lets_write(path));
        let is_old = |digest: &String| {
            let mut old = self.private.iter();
            old.any(|(path, old)| old == digest && !self.policy.lets_write(path))
        };
        let is_written = |(path, digest): &(PathBuf, String)| {
            self.private.get(path) != Some(digest) && !is_old(digest)
        };
        let digests = files.map(|path| (path.clone(), sha256(&contents(&path))));
        digests
            .filter(is_written)
            .map(|(path, it)| (key(&path), it))
            .collect()
    }
}

/// Takes the files that run by themselves in this workspace to be the owner's, as they are now.
pub(crate) fn accept(workspace: &Path, state_dir: &Path) {
    let project = Project::open(workspace, &[], &Homes::open(state_dir));
    let now = project.digests();
    project.store.update(|notes| {
        notes.changed.clear();
        notes.at_start = notes.at_start.take().map(|_| now);
    });
}

/// One byte more than a `.env` file may have.
fn contents(path: &Path) -> zeroize::Zeroizing<Vec<u8>> {
    start_of(path, MOST_BYTES as u64 + 1).unwrap_or_default()
}
