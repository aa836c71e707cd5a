//! The binary on each kind of host, and the processes below it.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::Uid;

use super::{BINARY, Scratch, cannot_run, fixture};

/// Who a plain user is when the tests run as root. It needs no account.
pub const PLAIN: u32 = 61234;

/// With this line an agent starts under an older Landlock, whatever sockets the machine has.
pub const ANY_SOCKETS: &str = "agent.protect = ['credentials', 'startup']\n";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Host {
    /// The real root if we are, or else that of a user namespace.
    Root,
    User,
    /// A plain user in a container that allows user namespaces but no new `/proc`.
    MaskedProc,
    /// A plain user, with namespaces refused.
    Refusing,
    /// Root, with namespaces refused, as in a default container.
    RefusingRoot,
}

/// A scratch folder that belongs to the host's user, with binaries that any user can run.
pub struct Site {
    pub scratch: Scratch,
    pub host: Host,
    pub valet: String,
    pub fixture: String,
}

pub fn is_root() -> bool {
    Uid::effective().is_root()
}

impl Site {
    /// `None`, having said so, if the machine cannot play this host.
    pub fn new(host: Host) -> Option<Self> {
        let scratch = Scratch::new();
        let bring = |from: &str, name: &str| {
            let to = scratch.root().join(name);
            // Copying in this process could leave the file open in another test's fork.
            let copy = || Command::new("cp").arg(from).arg(&to).status().unwrap();
            assert!(fs::hard_link(from, &to).is_ok() || copy().success());
            to.to_str().unwrap().to_owned()
        };
        let (valet, fixture) = (bring(BINARY, "mcp-valet"), bring(&fixture(), "fixture"));
        let site = Self {
            scratch,
            host,
            valet,
            fixture,
        };
        let mut trial = site.as_user(&site.fixture);
        if !trial
            .args(["host", "root", "true"])
            .status()
            .unwrap()
            .success()
        {
            cannot_run("this machine refuses user namespaces");
            return None;
        }
        Some(site)
    }

    /// For tests that need a second user.
    pub fn of_real_root() -> Option<Self> {
        if !is_root() {
            // CI runs the tests as root, and then again as a plain user.
            if std::env::var_os("ROOT_TESTS_HAVE_RUN").is_none() {
                cannot_run("it needs root");
            }
            return None;
        }
        let site = Self::new(Host::Root)?;
        let open = std::os::unix::fs::PermissionsExt::from_mode;
        fs::set_permissions(site.scratch.root(), open(0o755)).unwrap();
        fs::set_permissions(site.scratch.work(), open(0o777)).unwrap();
        Some(site)
    }

    /// Replaces `$VALET`, `$FIXTURE`, `$ROOT` and `$WORK`.
    pub fn expand(&self, text: &str) -> String {
        let text = text
            .replace("$VALET", &self.valet)
            .replace("$FIXTURE", &self.fixture);
        self.scratch
            .expand(&text.replace("$ROOT", self.scratch.root().to_str().unwrap()))
    }

    pub fn attempt(&self, toml: &str) {
        self.scratch.write("valet.toml", self.expand(toml));
    }

    /// A shell on this host, running the [expanded](Self::expand) script.
    pub fn shell(&self, script: &str) -> Command {
        let kind = match self.host {
            Host::Root if !is_root() => Some("root"),
            Host::Root | Host::User => None,
            Host::MaskedProc => Some("masked-proc"),
            Host::Refusing => Some("refusing"),
            Host::RefusingRoot => Some("refusing-root"),
        };
        let mut command = self.as_user(kind.map_or("/bin/sh", |_| &self.fixture));
        command.args(kind.iter().flat_map(|kind| ["host", kind, "/bin/sh"]));
        command.arg("-c").arg(self.expand(script));
        command
    }

    /// Like [`Self::shell`], on a host that also has `source`, a folder or `tmpfs`, mounted at `at`.
    pub fn shell_with_mount(&self, source: &str, at: &str, script: &str) -> Command {
        let shell = self.shell(script);
        let mut command = self.as_user(&self.fixture);
        command.args(["host", "mount", &self.expand(source), at]);
        command.arg(shell.get_program()).args(shell.get_args());
        command
    }

    /// `mcp-valet run` with this script as the agent. The process is mcp-valet itself.
    pub fn agent(&self, script: &str) -> Command {
        let mut command = self.shell("exec $VALET run -- /bin/sh -c \"$0\"");
        command.arg(self.expand(script));
        command
    }

    /// A program with the scratch environment, run by the host's user, who is given the files.
    pub fn as_user(&self, program: &str) -> Command {
        let model = self.scratch.command(&[]);
        let mut command = Command::new(program);
        command.current_dir(self.scratch.work()).env_clear();
        command.envs(model.get_envs().map(|(name, value)| (name, value.unwrap())));
        if is_root() && self.host != Host::Root {
            give(self.scratch.root(), &[&self.valet, &self.fixture]);
            command.uid(PLAIN).gid(PLAIN);
        }
        command
    }
}

fn give(path: &Path, but: &[&str]) {
    if !but.iter().any(|it| path == Path::new(it)) {
        // A running attempt may remove a file meanwhile.
        let _ = std::os::unix::fs::lchown(path, Some(PLAIN), Some(PLAIN));
        let inside = fs::read_dir(path)
            .into_iter()
            .filter(|_| !path.is_symlink());
        inside
            .flatten()
            .flatten()
            .for_each(|entry| give(&entry.path(), but));
    }
}

/// The process and all below it, parents first.
pub fn family(pid: u32) -> Vec<u32> {
    let all = fs::read_dir("/proc").unwrap().flatten();
    let all = all.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    let parents: Vec<_> = all
        .filter_map(|pid| Some((pid, status(pid, "PPid")?)))
        .collect();
    let mut family = vec![pid];
    let mut next = 0;
    while let Some(parent) = family.get(next).map(u32::to_string) {
        family.extend(
            parents
                .iter()
                .filter(|(_, of)| *of == parent)
                .map(|(pid, _)| pid),
        );
        next += 1;
    }
    family
}

/// A field of `/proc/PID/status`.
pub fn status(pid: u32, field: &str) -> Option<String> {
    let status = fs::read(PathBuf::from(format!("/proc/{pid}/status"))).ok()?;
    let status = String::from_utf8_lossy(&status);
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value.map(|value| value.trim().to_owned())
}

pub fn is_alive(pid: u32) -> bool {
    status(pid, "State").is_some_and(|state| !state.starts_with(['Z', 'X']))
}

/// Makes a test for each named host from a function that takes a [`Site`].
macro_rules! on_hosts {
    ($test:ident: $($name:ident = $host:ident),+) => {
        mod $test {
            use crate::support::hosts::{Host, Site};
            $(#[test]
            fn $name() {
                if let Some(site) = Site::new(Host::$host) {
                    super::$test(site);
                }
            })+
        }
    };
    ($test:ident: hiding) => {
        on_hosts!($test: as_root = Root, as_a_user = User, with_proc_masked = MaskedProc);
    };
    ($test:ident: refusing) => {
        on_hosts!($test: as_root = RefusingRoot, as_a_user = Refusing);
    };
    ($test:ident: all) => {
        on_hosts!($test: as_root = Root, as_a_user = User, with_proc_masked = MaskedProc,
            with_namespaces_refused = Refusing, as_root_with_namespaces_refused = RefusingRoot);
    };
}
pub(crate) use on_hosts;
