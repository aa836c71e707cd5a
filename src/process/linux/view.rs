//! The files as a confined program sees them: the host's, with empty ones over the hidden.
//!
//! The empty files live on a small tmpfs, the stage, which ends up out of reach beneath `/proc`.
//! The program has no capability over these mounts, and in a namespace of its own making the kernel
//! locks them together, so it cannot lift one.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::mount::{MsFlags, mount};
use nix::sys::stat::{Mode, umask};

use super::mounts::{Handle, NO_SUID_DEV_EXEC, NONE, bind, make_read_only};
use super::paths;
use super::pins::Pins;
use super::routes::Routes;
use crate::process::error::{Context, SpawnError};
use crate::process::hidden_file::{Anchor, cover_target};
use crate::process::protocol::Setup;
use crate::process::spec::{Confinement, Cwd, Io, IsolationLevel};
use crate::process::wildcard;

/// Where there is no new `/proc` to cover the stage, it takes a corner of the old one.
fn stage_path(level: IsolationLevel) -> &'static str {
    match level {
        IsolationLevel::Namespaces => "/proc",
        _ => "/proc/tty",
    }
}

/// Stops our mounts from reaching the host, and mounts the stage.
pub(super) fn open_stage(level: IsolationLevel) -> nix::Result<()> {
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)?;
    mount_new("tmpfs", stage_path(level), NO_SUID_DEV_EXEC, "mode=755")
}

pub(super) fn mount_proc() -> nix::Result<()> {
    mount_new("proc", "/proc", NO_SUID_DEV_EXEC, "")
}

pub(super) fn mount_new(kind: &str, at: &str, flags: MsFlags, options: &str) -> nix::Result<()> {
    mount(Some(kind), at, Some(kind), flags, Some(options))
}

struct Stage {
    root: Handle,
    device: u64,
}

/// A path to show inside a hidden folder.
struct Kept {
    place: PathBuf,
    source: Handle,
    is_dir: bool,
}

#[derive(Default)]
pub(in crate::process) struct View {
    stage: Option<(Stage, Pins)>,
    confinement: Confinement,
    /// As they were named, and as they resolved at the start.
    hidden: BTreeSet<PathBuf>,
    /// The latest look, whose watches send us SIGIO.
    routes: Routes,
}

impl View {
    pub(super) fn build(setup: &Setup, copies: &[(PathBuf, Vec<u8>)]) -> Result<Self, SpawnError> {
        let confinement = &setup.confinement;
        let level = confinement.level;
        let targets = confinement
            .hide
            .iter()
            .filter_map(|path| cover_target(path));
        let anchored = setup.anchors.iter().map(find_anchored);
        let anchored = anchored.collect::<Result<BTreeMap<_, _>, _>>()?;
        let targets: BTreeSet<_> = targets.chain(anchored.keys().cloned()).collect();
        let hidden: BTreeSet<_> = confinement.hide.iter().chain(&targets).cloned().collect();
        let kept = kept(&confinement.keep, &targets);
        let cwd = covered_cwd(setup, &targets)?;
        let edited = confinement.copies.iter();
        let edited =
            edited.filter_map(|(path, text)| Some((cover_target(path.as_ref())?, text.clone())));
        let copies = &copies.iter().cloned().chain(edited).collect::<Vec<_>>();

        open_stage(level).context("mount in a new namespace")?;
        let path = Path::new(stage_path(level));
        let stage = Stage::populate(path, &kept, copies).context("prepare the empty files")?;
        let shelf = format!("{}/shelf", stage_path(level));
        let shelf = mount_new("tmpfs", &shelf, NO_SUID_DEV_EXEC, "mode=700")
            .and_then(|()| Handle::open(shelf.as_ref(), OFlag::empty()))
            .context("prepare to hold folders in place")?;
        match level {
            IsolationLevel::Namespaces => mount_proc(),
            _ => bind(&stage.item("folder"), path, MsFlags::empty()),
        }
        .context("mount /proc")?;

        for (index, (original, _)) in copies.iter().enumerate() {
            // Without it ssh complains, or the file is empty, but nothing is exposed.
            let _ = bind(
                &stage.item(&format!("copy-{index}")),
                original,
                MsFlags::empty(),
            );
        }
        // The deepest first, so that a kept folder takes along the covers that are in it.
        for target in targets.iter().rev() {
            if copies.iter().any(|(path, _)| path == target) && stage.covers(target) {
                continue;
            }
            // By its handle, since it could be renamed at this very moment.
            let at = anchored.get(target).map_or(target.clone(), Handle::path);
            match kept
                .iter()
                .enumerate()
                .find(|(_, (folder, _))| *folder == target)
            {
                Some((index, (_, inside))) => stage.cover_except(&at, index, inside),
                None => stage.cover(&at),
            }
            .context(format_args!("hide {target:?}"))?;
        }
        if setup.user.as_ref().is_none_or(|user| !user.is_other()) {
            for disk in paths::disks() {
                stage.cover(&disk).context(format_args!("hide {disk:?}"))?;
            }
        }
        if let Some(cwd) = cwd {
            // Our working directory is still the folder beneath the cover.
            std::env::set_current_dir(&cwd).context(format_args!("start in the folder {cwd:?}"))?;
        }
        for path in &confinement.spared {
            if confinement.read_only.iter().any(|it| path.starts_with(it)) {
                // As a mount of its own it stays writable. A failure leaves it read-only.
                let _ = bind(path, path, MsFlags::MS_REC);
            }
        }
        let mut view = Self {
            stage: Some((stage, Pins::on(shelf))),
            confinement: confinement.clone(),
            hidden,
            ..Self::default()
        };
        view.refresh()?;
        Ok(view)
    }

    /// How soon [`Self::refresh`] is due even without a SIGIO.
    pub(in crate::process) fn poll_interval(&self) -> Option<Duration> {
        self.routes
            .is_incomplete()
            .then_some(Duration::from_millis(250))
    }

    /// Protects what has appeared since. The kernel drops a mount when its path, or a folder on the
    /// way, is replaced from outside, as editors and secret managers do.
    pub(in crate::process) fn refresh(&mut self) -> Result<(), SpawnError> {
        let Some((stage, pins)) = &mut self.stage else {
            return Ok(());
        };
        let (mut routes, mut matched) = (Routes::default(), Vec::new());
        for pattern in &self.confinement.patterns {
            matched.extend(wildcard::matches(pattern, |it| routes.watch_inside(it)));
        }
        let spared = self.confinement.spared.iter();
        let spared: Vec<_> = spared.filter_map(|it| paths::unfollowed(it)).collect();
        matched.retain(|path| {
            let path = paths::unfollowed(path).unwrap_or_default();
            !spared.iter().any(|spared| path.starts_with(spared))
        });
        for path in self.hidden.iter().chain(&matched) {
            if routes.follow(path)
                && !stage.covers(path)
                && let Some(target) = cover_target(path)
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
        for path in self
            .confinement
            .read_only
            .iter()
            .filter(|it| routes.follow(it))
        {
            match make_read_only(path) {
                // What we cannot reach, the program cannot write.
                Ok(()) | Err(Errno::ENOENT | Errno::ENOTDIR | Errno::EACCES) => {}
                failed => failed.context(format_args!("make {path:?} read-only"))?,
            }
        }
        routes.passed.retain(|_, found| found.dev() != stage.device);
        pins.hold(&routes.passed, &stage.root.path())?;
        self.routes = routes;
        Ok(())
    }
}

fn find_anchored(Anchor { path, identity }: &Anchor) -> Result<(PathBuf, Handle), SpawnError> {
    let is_it = |handle: &Handle| {
        fs::metadata(handle.path()).is_ok_and(|found| (found.dev(), found.ino()) == *identity)
    };
    match Handle::open(path, OFlag::empty()) {
        Ok(handle) if is_it(&handle) => Ok((path.clone(), handle)),
        Err(error) if error != Errno::ENOENT => Err(error).context(format_args!("hide {path:?}")),
        _ => Err(SpawnError::HiddenPathMoved(path.into())),
    }
}

/// For each hidden folder, the kept paths inside it.
fn kept(keep: &[PathBuf], targets: &BTreeSet<PathBuf>) -> BTreeMap<PathBuf, Vec<Kept>> {
    let mut kept = BTreeMap::<_, Vec<_>>::new();
    for path in keep {
        for place in paths::places(path) {
            let above = place.ancestors().skip(1);
            for folder in above.filter(|folder| targets.contains(*folder)) {
                if let Ok(source) = Handle::open(path, OFlag::empty()) {
                    kept.entry(folder.to_owned()).or_default().push(Kept {
                        place: place.clone(),
                        source,
                        is_dir: path.is_dir(),
                    });
                }
            }
        }
    }
    kept
}

/// Our own folder, if it is about to be covered and the program will start from it.
fn covered_cwd(setup: &Setup, targets: &BTreeSet<PathBuf>) -> Result<Option<PathBuf>, SpawnError> {
    if matches!(&setup.cwd, Cwd::At(folder) if folder.is_absolute()) {
        return Ok(None);
    }
    let cwd = std::env::current_dir().context("find the current folder")?;
    if setup.io == Io::Inherit && targets.contains(&cwd) {
        return Err(SpawnError::WorkspaceHidden(cwd.into()));
    }
    let covered = cwd.ancestors().any(|above| targets.contains(above));
    Ok(covered.then_some(cwd))
}

impl Stage {
    /// Makes everything that will be mounted from the stage, and then makes it read-only.
    fn populate(
        path: &Path,
        kept: &BTreeMap<PathBuf, Vec<Kept>>,
        copies: &[(PathBuf, Vec<u8>)],
    ) -> io::Result<Self> {
        let mask = umask(Mode::from_bits_truncate(0o022));
        File::create(path.join("file"))?;
        fs::create_dir(path.join("folder"))?;
        fs::create_dir(path.join("shelf"))?;
        for (index, (_, text)) in copies.iter().enumerate() {
            fs::write(path.join(format!("copy-{index}")), text)?;
        }
        for (index, (folder, inside)) in kept.iter().enumerate() {
            for kept in inside {
                let within = kept.place.strip_prefix(folder).map_err(io::Error::other)?;
                let point = path.join(format!("skeleton-{index}")).join(within);
                if kept.is_dir {
                    fs::create_dir_all(point)?;
                } else {
                    fs::create_dir_all(point.parent().unwrap_or(path))?;
                    File::create(point)?;
                }
            }
        }
        umask(mask);
        mount(
            NONE,
            path,
            NONE,
            MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY | NO_SUID_DEV_EXEC,
            NONE,
        )?;
        Ok(Self {
            root: Handle::open(path, OFlag::empty())?,
            device: fs::metadata(path)?.dev(),
        })
    }

    fn item(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn covers(&self, path: &Path) -> bool {
        fs::metadata(path).is_ok_and(|found| found.dev() == self.device)
    }

    fn cover(&self, target: &Path) -> nix::Result<()> {
        if self.covers(target) {
            return Ok(());
        }
        let empty = self.item(if target.is_dir() { "folder" } else { "file" });
        match bind(&empty, target, MsFlags::empty()) {
            // It is inside a folder that is covered, or has just changed and will be seen again.
            Err(Errno::ENOENT | Errno::ENOTDIR) if self.covers(&empty) => Ok(()),
            done => done,
        }
    }

    /// Covers a folder with a skeleton that holds only what is kept.
    fn cover_except(&self, folder: &Path, index: usize, inside: &[Kept]) -> nix::Result<()> {
        bind(
            &self.item(&format!("skeleton-{index}")),
            folder,
            MsFlags::empty(),
        )?;
        for kept in inside {
            bind(&kept.source.path(), &kept.place, MsFlags::MS_REC)?;
        }
        Ok(())
    }
}
