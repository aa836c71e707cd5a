//! The files as a program with a mount namespace sees them, and their upkeep while it runs.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::mount::MsFlags;

use super::mounts::{Handle, bind, make_read_only};
use super::pins::Pins;
use super::routes::Routes;
use super::stage::Stage;
use super::{disks, tree};
use crate::process::error::{Context, SpawnError};
use crate::process::hidden_file::{cover_target, unfollowed};
use crate::process::policy::Access;
use crate::process::protocol::Setup;
use crate::process::spec::{Confinement, Cwd, Io};
use crate::process::wildcard;

/// While new names keep coming, as in a build, the view is looked over once in this time.
const PACE: Duration = Duration::from_millis(100);
/// After a quiet spell this many looks are made at once, so that an editor's save is covered at once.
const BURST: u32 = 4;
/// How often to look if some folder cannot be watched.
const POLL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(in crate::process) struct View {
    stage: Option<(Stage, Pins)>,
    confinement: Confinement,
    /// The latest look, whose watches send us SIGIO, once each.
    routes: Routes,
    /// When the next look is due, if one is.
    due: Option<Instant>,
    /// Each look moves this on by [`PACE`].
    spent_until: Option<Instant>,
}

impl View {
    /// `copies` are files of the system to show with another text.
    pub(super) fn build(setup: &Setup, copies: &[(PathBuf, Vec<u8>)]) -> Result<Self, SpawnError> {
        let mut confinement = setup.confinement.clone();
        let cwd = std::env::current_dir();
        let mut policy = confinement.policy.clone();
        let copies = copies.iter();
        let copies = copies.filter_map(|(path, text)| Some((fs::canonicalize(path).ok()?, text)));
        let copies: Vec<_> = copies.filter(|(path, _)| !path.is_dir()).collect();
        for (path, text) in &copies {
            policy.set(path, Access::Text(text.to_vec()));
        }
        for disk in disks::readable(setup) {
            policy.set(disk, Access::Hidden);
        }
        let (stage, shelf) = Stage::new(confinement.level, &policy)?;
        tree::build(&policy, &stage, &setup.anchors)?;
        for (path, _) in copies.iter().filter(|(path, _)| !stage.covers(path)) {
            // Without it ssh complains, or a name is not found, but nothing is exposed.
            let _ = show_item(&stage, path);
        }
        reenter(cwd, setup)?;
        // The system's bundle is mounted again if an update replaces it. The stage has its text.
        for (path, _) in confinement.network.iter().flat_map(|it| &it.files) {
            confinement.policy.set(path, Access::Text(Vec::new()));
        }
        confinement
            .policy
            .retain(|path, _| !path.starts_with("/proc"));
        let mut view = Self {
            stage: Some((stage, Pins::on(shelf))),
            confinement,
            ..Self::default()
        };
        view.refresh()?;
        Ok(view)
    }

    /// How soon [`Self::keep_up`] is due even without a SIGIO.
    pub(in crate::process) fn poll_interval(&self) -> Option<Duration> {
        // `poll` counts whole milliseconds, and must not return early.
        let left = self.due?.saturating_duration_since(Instant::now());
        Some(left + Duration::from_millis(1))
    }

    /// `has_news` says that a watched folder has a new name.
    pub(in crate::process) fn keep_up(&mut self, has_news: bool) -> Result<(), SpawnError> {
        let now = Instant::now();
        let spent_until = self.spent_until.map_or(now, |until| until.max(now));
        if has_news {
            let wait = (spent_until - now).saturating_sub(PACE * BURST);
            self.due = Some(now + wait);
        }
        if self.due.is_some_and(|due| due <= now) {
            self.spent_until = Some(spent_until + PACE);
            self.refresh()?;
        }
        Ok(())
    }

    /// Protects what has appeared since. The kernel drops a mount when its path, or a folder on the
    /// way, is replaced from outside, as editors and secret managers do.
    fn refresh(&mut self) -> Result<(), SpawnError> {
        let Some((stage, pins)) = &mut self.stage else {
            return Ok(());
        };
        let Confinement {
            policy,
            hide,
            patterns,
            spared,
            ..
        } = &self.confinement;
        let mut routes = Routes::default();
        let mut hidden = hide.clone();
        for (path, access) in policy.rules() {
            let around = policy.enclosing(path).1;
            let is_needed = match access {
                Access::Write | Access::Link(_) => false,
                Access::Read => *around == Access::Write && path.parent().is_some(),
                _ => around.shows(),
            };
            if is_needed && routes.follow(path) {
                match access {
                    Access::Hidden | Access::Socket => hidden.push(path.to_owned()),
                    _ => renew(stage, path, access).context(format_args!("protect {path:?}"))?,
                }
            }
        }
        for pattern in patterns {
            let matched = wildcard::matches(pattern, |it| routes.watch_inside(it));
            let is_spared = |path: &PathBuf| {
                let path = unfollowed(path);
                spared.iter().any(|spared| path.starts_with(spared))
            };
            hidden.extend(matched.into_iter().filter(|path| !is_spared(path)));
        }
        for path in &hidden {
            if routes.follow(path)
                && !stage.covers(path)
                && let Some(target) = cover_target(path)
                && policy.own(&target).is_none()
                // Everybody needs `/dev/null`.
                && !fs::metadata(&target).is_ok_and(|it| it.file_type().is_char_device())
            {
                // A program that stands in a folder stays beneath its cover.
                let is_entered = std::env::current_dir().is_ok_and(|it| it.starts_with(&target));
                if is_entered || target.starts_with("/proc") {
                    let (path, target) = (path.into(), target.into());
                    return Err(SpawnError::CannotHideAgain { path, target });
                }
                (stage.cover(&target)).context(format_args!("hide {target:?}"))?;
            }
        }
        routes.passed.retain(|_, found| found.dev() != stage.device);
        pins.hold(&routes.passed, &stage.root.path())?;
        self.due = routes.is_incomplete().then(|| Instant::now() + POLL);
        self.routes = routes;
        Ok(())
    }
}

/// Applies a rule that replaces a file or keeps a path from being written, unless it is in force.
fn renew(stage: &Stage, path: &Path, access: &Access) -> nix::Result<()> {
    let is_replaced = |found: fs::Metadata| found.dev() == stage.device;
    let renewed = match access {
        _ if path.symlink_metadata().is_ok_and(is_replaced) => Ok(()),
        Access::Text(_) if path.is_file() && !path.is_symlink() => show_item(stage, path),
        Access::Text(_) => stage.cover(path),
        Access::Redirect(_) => show_item(stage, path).or_else(|_| make_read_only(path)),
        Access::Read => make_read_only(path),
        _ => Ok(()),
    };
    match renewed {
        // What we cannot reach, the program cannot either.
        Err(Errno::ENOENT | Errno::ENOTDIR | Errno::EACCES) => Ok(()),
        renewed => renewed,
    }
}

fn show_item(stage: &Stage, path: &Path) -> nix::Result<()> {
    let item = stage.item(path, false)?;
    let target = Handle::open(path, OFlag::O_NOFOLLOW)?;
    bind(&item.path(), &target.path(), MsFlags::empty())
}

/// Our working directory is still the folder beneath the new mounts.
fn reenter(cwd: std::io::Result<PathBuf>, setup: &Setup) -> Result<(), SpawnError> {
    let policy = &setup.confinement.policy;
    if matches!(&setup.cwd, Cwd::At(folder) if folder.is_absolute()) {
        return (cwd.and_then(std::env::set_current_dir))
            .or_else(|_| std::env::set_current_dir("/"))
            .context("leave the current folder");
    }
    let cwd = cwd.context("find the current folder")?;
    if setup.io == Io::Inherit && !policy.shows(&cwd) {
        return Err(SpawnError::WorkspaceHidden(cwd.into()));
    }
    let is_untouched =
        cwd.ancestors().all(|it| policy.lets_write(it)) && policy.below(&cwd).next().is_none();
    match std::env::set_current_dir(&cwd) {
        // After `su`, a folder above ours may be closed to us.
        Err(_) if is_untouched => Ok(()),
        entered => entered.context(format_args!("start in the folder {cwd:?}")),
    }
}
