//! Has `npx` or `uvx` fetch a server's package in a step of its own, so that the server needs no
//! registry, to which it could send data.
//!
//! The fetch has the whole network and runs install scripts, and a server can write its packages.
//! So each fetch fills a new folder, which no server has had. `NAME.ready` beside the folder says
//! when it was filled, and each attempt that uses it holds a shared lock on it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tokio::sync::OnceCell;
use tokio::time::timeout;

use crate::catalog::launcher::Fetch;
use crate::files;
use crate::hosted::context::Context;
use crate::process::{Access, Keeper, Spawn, User, Value, helper};

/// How long a package without an exact version is used before it is fetched again.
const LIFETIME: Duration = Duration::from_secs(24 * 3600);
const READY: &str = ".ready";

pub(crate) struct Packages {
    /// The package, as the command line names it.
    pub name: String,
    pub fetch: Fetch,
    /// The launcher without arguments, secrets or placeholders.
    pub launcher: Spawn,
    pub store: PathBuf,
    pub user: Option<User>,
    pub is_pinned: bool,
    /// The server's own network leads to no registry.
    pub is_only_way: bool,
    pub startup_timeout: Duration,
    /// A restart keeps the version that the attempt began with.
    pub in_use: OnceCell<Folder>,
}

/// Its words complete the sentence "The server …".
#[derive(Debug, thiserror::Error)]
#[error("could not have its package {name} fetched: {why}")]
pub(super) struct FetchError {
    name: String,
    why: String,
}

pub(crate) struct Folder {
    path: PathBuf,
    _lock: File,
}

impl Folder {
    fn hold(path: PathBuf) -> io::Result<Self> {
        let lock = File::open(&path)?;
        lock.try_lock_shared()?;
        Ok(Self { path, _lock: lock })
    }
}

impl Packages {
    /// The server's `spawn`, made to take its package from a folder that has it.
    pub(super) async fn supply(
        &self,
        spawn: &Spawn,
        keeper: &Keeper,
        context: &Context,
    ) -> Result<Spawn, FetchError> {
        let mut spawn = spawn.clone();
        let folder = self.in_use.get_or_try_init(|| self.choose(keeper, context));
        match folder.await {
            Ok(folder) => {
                self.lend(&folder.path, &mut spawn);
                let (name, value) = self.fetch.offline;
                let variables = &mut spawn.confinement.variables;
                variables.push((name.into(), value.into()));
            }
            Err(error) if self.is_only_way => return Err(error),
            Err(error) => context.notice(format!("starts without packages of its own. It {error}")),
        }
        Ok(spawn)
    }

    /// Gives up a folder in which the launcher has not found the package, as happens once its
    /// settings name another registry. Returns whether `stderr` shows that.
    pub(super) fn drop_if_missed(&self, stderr: &str) -> bool {
        let missed = self
            .in_use
            .get()
            .filter(|_| stderr.contains(self.fetch.miss));
        missed
            .inspect(|folder| drop(fs::remove_file(mark(&folder.path))))
            .is_some()
    }

    async fn choose(&self, keeper: &Keeper, context: &Context) -> Result<Folder, FetchError> {
        let fill = async |limit: Duration| {
            let filled = timeout(limit, self.fill(keeper, context)).await;
            let slow = || format!("it took more than {limit:.0?} (see startup_timeout_seconds)");
            let filled = filled.unwrap_or_else(|_| Err(slow()));
            filled.map_err(|why| FetchError {
                name: self.name.clone(),
                why,
            })
        };
        let Some((old, filled)) = self.latest() else {
            // It gives up before the start does, so that the message names the fetch.
            return fill(self.startup_timeout.mul_f32(0.9)).await;
        };
        if self.is_pinned || filled.elapsed().is_ok_and(|age| age < LIFETIME) {
            return Ok(old);
        }
        let renewed = fill(self.startup_timeout / 2).await;
        Ok(renewed.unwrap_or_else(|error| {
            context.notice(format!("starts with the version that it had. It {error}"));
            old
        }))
    }

    /// Also removes the other folders that no attempt uses.
    fn latest(&self) -> Option<(Folder, SystemTime)> {
        let _turn = files::lock(&self.store.join("lock")).ok()?;
        let entries = fs::read_dir(&self.store).ok()?.flatten();
        let mut folders: Vec<_> = entries
            .map(|it| it.path())
            .filter(|it| it.is_dir())
            .collect();
        let filled = |folder: &PathBuf| mark(folder).metadata().ok()?.modified().ok();
        folders.sort_by_cached_key(filled);
        let latest = folders.pop_if(|folder| filled(folder).is_some());
        for folder in folders {
            if let Some(lock) = File::open(&folder).ok().filter(|it| it.try_lock().is_ok()) {
                let _ = fs::remove_file(mark(&folder));
                // Many thousands of files take a while. A later start finishes what is cut off.
                std::thread::spawn(move || (fs::remove_dir_all(folder), lock));
            }
        }
        let filled = filled(latest.as_ref()?)?;
        Some((Folder::hold(latest?).ok()?, filled))
    }

    async fn fill(&self, keeper: &Keeper, context: &Context) -> Result<Folder, String> {
        let unusable = |error: io::Error| format!("cannot use {:?}: {error}", self.store);
        let folder = self.new_folder().map_err(unusable)?;
        let mut launcher = self.launcher.clone();
        self.lend(&folder.path, &mut launcher);
        let mut why = String::new();
        for args in &self.fetch.attempts {
            launcher.args = Value::plain_args(args);
            let ran = helper::complete(keeper, &launcher, b"", None).await;
            let ran = ran.map_err(|error| error.to_string())?;
            if ran.exit.success() {
                files::replace(&mark(&folder.path), b"").map_err(unusable)?;
                return Ok(folder);
            }
            let said = ran.stderr.quoted(&context.scrubber);
            why = format!("its launcher ended with {}{said}", ran.exit);
        }
        Err(why)
    }

    fn new_folder(&self) -> io::Result<Folder> {
        let _turn = files::lock(&self.store.join("lock"))?;
        // A script's first line holds this path, and has a limit on its length.
        let name = &uuid::Uuid::new_v4().simple().to_string()[..8];
        let path = self.store.join(name);
        files::private_dir(&path)?;
        if let Some(user) = self.user.as_ref().filter(|user| user.is_other()) {
            chown(&path, Some(user.uid), Some(user.gid))?;
        }
        Folder::hold(path)
    }

    fn lend(&self, folder: &Path, spawn: &mut Spawn) {
        let confinement = &mut spawn.confinement;
        confinement.policy.set(folder, Access::Write);
        for (variable, name) in self.fetch.folders {
            let value = folder.join(name).into();
            confinement.variables.push((variable.into(), value));
        }
    }
}

fn mark(folder: &Path) -> PathBuf {
    files::with_suffix(folder, READY)
}
