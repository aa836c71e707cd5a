//! Codex keeps all projects' sessions in one tree, by date. This project's are copied between the
//! owner's tree and the agent's own, so that either side can resume them.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::home::{Own, Start, made};
use super::setup::Client;
use crate::files;
use crate::process::{own_folder, wildcard};

const PATTERN: &str = "*/*/*/rollout-*.jsonl";
/// A long session takes many megabytes, so only the latest are brought in.
const MOST_SESSIONS: usize = 50;
/// A session's folder is named within this many bytes of its start.
const HEAD_BYTES: u64 = 8 << 10;

pub(super) struct Sessions {
    outside: PathBuf,
    own: Own,
    project: PathBuf,
}

impl Sessions {
    pub(super) fn of(
        client: Client,
        start: Start,
        own: impl Fn(&Path) -> Option<Own>,
    ) -> Option<Self> {
        let outside = client.folder(start).join("sessions");
        let [_, root] = start.projects();
        Some(Self {
            own: own(&outside).filter(|_| client == Client::Codex)?,
            project: root.to_owned(),
            outside,
        })
    }

    /// A session only grows, so the longer copy is the newer. One that cannot be copied stays where
    /// it is, and is tried again next time.
    pub(super) fn exchange(&self) {
        let (folder, tree) = &self.own;
        let inside = folder.join(tree);
        let length = |path: PathBuf| path.symlink_metadata().map_or(0, |it| it.len());
        let surplus = |name: &Path| length(inside.join(name)).cmp(&length(self.outside.join(name)));
        for name in names(&inside).iter().filter(|name| surplus(name).is_gt()) {
            self.carry_out(name);
        }
        let mut latest = names(&self.outside);
        latest.reverse();
        let ours = latest
            .iter()
            .filter(|name| self.owns(&head(&self.outside.join(name))));
        let ours: Vec<_> = ours.take(MOST_SESSIONS).collect();
        // The oldest first, since Codex takes the file that was written last for the last session.
        for name in ours.into_iter().rev().filter(|name| surplus(name).is_lt()) {
            let session = fs::read(self.outside.join(name));
            let _ = session.and_then(|it| own_folder::write(folder, &tree.join(name), &it));
        }
    }

    /// The agent can neither overwrite a session nor add one to another project.
    fn carry_out(&self, name: &Path) -> Option<()> {
        let (folder, tree) = &self.own;
        let session = own_folder::read(folder, &tree.join(name)).ok()?;
        let path = self.outside.join(name);
        let before = files::if_found(fs::read(&path)).ok()?.unwrap_or_default();
        if self.owns(&session) && session.starts_with(&before) {
            made(path.parent()?.into())?;
            files::replace(&path, &session).ok()?;
        }
        Some(())
    }

    fn owns(&self, session: &[u8]) -> bool {
        const KEY: &[u8] = b"\"cwd\":";
        let folder = memchr::memmem::find(session, KEY).and_then(|at| {
            let values = serde_json::Deserializer::from_slice(&session[at + KEY.len()..]);
            values.into_iter::<PathBuf>().next()?.ok()
        });
        folder.is_some_and(|it| it.starts_with(&self.project) && !it.iter().any(|it| it == ".."))
    }
}

/// The sessions' paths inside the tree, the oldest first.
fn names(tree: &Path) -> Vec<PathBuf> {
    let paths = wildcard::matches(&tree.join(PATTERN), |_| ());
    let names = paths.iter().filter_map(|path| path.strip_prefix(tree).ok());
    names.map(Path::to_owned).collect()
}

fn head(path: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut bytes));
    bytes
}
