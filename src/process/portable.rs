//! The seam on systems other than Linux: no confinement, and no way to adopt orphans.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use nix::sys::resource::{Resource, setrlimit};
use nix::unistd::{self, ForkResult, Pid};

use super::error::{Context, PeerError, SpawnError};
use super::protocol::Setup;
use super::spec::{IsolationLevel, Support};
use super::user::User;

pub(super) const OWN_DESCRIPTORS: &str = "/dev/fd";

pub(super) fn own_binary() -> PathBuf {
    std::env::current_exe().unwrap_or_else(|_| "mcp-valet".into())
}

/// Keeps this process's memory out of core files.
pub(crate) fn protect_self() {
    let _ = forbid_core_dumps();
}

pub(crate) fn limit_name_lookups() {}

pub(super) fn forbid_core_dumps() -> Result<(), SpawnError> {
    setrlimit(Resource::RLIMIT_CORE, 0, 0).context("turn core dumps off")
}

pub(super) fn become_keeper() -> Result<(), SpawnError> {
    Ok(())
}

pub(super) fn children() -> Vec<Pid> {
    Vec::new()
}

pub(crate) fn support() -> &'static Support {
    static SUPPORT: LazyLock<Support> = LazyLock::new(|| Support {
        level: IsolationLevel::Nothing,
        lack: format!("{} has no namespaces or Landlock", std::env::consts::OS),
        ..Support::default()
    });
    &SUPPORT
}

pub(super) fn secret_files(_: &[&str], _: &Setup) -> std::io::Result<Vec<PathBuf>> {
    let why = "${secret_file:NAME} needs Linux; give the server the path of a file of your own";
    Err(std::io::Error::other(why))
}

pub(crate) fn namespace_network_lack() -> Option<String> {
    Some(support().lack.clone())
}

pub(crate) fn landlock_network_lack() -> Option<String> {
    listener_lack()
}

pub(crate) fn listener_lack() -> Option<String> {
    Some("there is no seccomp listener".into())
}

pub(crate) fn is_listening(_port: u16) -> bool {
    false
}

pub(super) struct Capture;

impl Capture {
    pub(super) fn prepare(setup: &Setup) -> Result<Self, SpawnError> {
        match setup.confinement.network {
            Some(_) => Err(nix::Error::ENOSYS).context("limit a program's network"),
            None => Ok(Self),
        }
    }

    pub(super) fn open(&mut self) -> Result<Vec<std::os::fd::OwnedFd>, SpawnError> {
        Ok(Vec::new())
    }

    pub(super) fn enter(&self) -> Result<(), SpawnError> {
        Ok(())
    }

    pub(super) fn serve(self) -> std::io::Result<()> {
        Ok(())
    }
}

pub(super) fn restrict(setup: &Setup) -> Result<(), SpawnError> {
    setup.user.as_ref().map_or(Ok(()), User::assume)
}

pub(super) struct Sandbox;

impl Sandbox {
    pub(super) fn prepare(_: &mut Setup) -> Self {
        Self
    }

    pub(super) fn fork(&self) -> Result<Option<Pid>, SpawnError> {
        // SAFETY: the guard has one thread.
        Ok(match unsafe { unistd::fork() }.context("fork")? {
            ForkResult::Parent { child } => Some(child),
            ForkResult::Child => None,
        })
    }

    pub(super) fn enter(&self, setup: &Setup) -> Result<View, SpawnError> {
        match setup.confinement.level {
            IsolationLevel::Nothing => Ok(View),
            _ => Err(nix::Error::ENOSYS).context("confine a program"),
        }
    }
}

pub(super) struct View;

impl View {
    pub(super) fn poll_interval(&self) -> Option<Duration> {
        None
    }

    pub(super) fn keep_up(&mut self, _: bool) -> Result<(), SpawnError> {
        Ok(())
    }
}

/// A process of our own user. No agent is confined here, so none can be told apart.
pub(crate) struct TrustedPeer;

impl TrustedPeer {
    pub(crate) fn behind(stream: &tokio::net::UnixStream) -> Result<Self, PeerError> {
        let peer = stream.peer_cred()?;
        let ours = peer.uid() == unistd::geteuid().as_raw();
        ours.then_some(Self).ok_or(PeerError::OtherUser)
    }

    /// One short message.
    pub(crate) async fn receive(
        &self,
        stream: &tokio::net::UnixStream,
    ) -> std::io::Result<Vec<u8>> {
        let mut message = Vec::with_capacity(16 << 10);
        let read = || stream.try_read_buf(&mut message);
        stream.async_io(tokio::io::Interest::READABLE, read).await?;
        Ok(message)
    }
}
