//! The keeper's side of a program's network.
//!
//! Where there is no namespace, the kernel does all the refusing. `filter` leaves the
//! program no way to make an Internet socket or to connect one. The `supervisor` makes each for it,
//! and connects its own copy to an address that it has chosen itself. So nothing is gained by
//! changing an argument after the supervisor has read it.

mod call;
mod filter;
mod ports;
mod sockets;
mod supervisor;
mod support;

use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::thread;

use nix::sys::socket::{AddressFamily, SockFlag, SockType, socketpair};

pub(crate) use self::ports::is_listening;
use self::supervisor::Supervisor;
pub(crate) use self::support::{landlock_network_lack, listener_lack};
use super::network;
use crate::process::error::{Context, SpawnError};
use crate::process::network::{Network, NetworkLimit};
use crate::process::protocol::{self, Setup};

#[derive(Default)]
pub(in crate::process) struct Capture {
    network: Option<Network>,
    /// This machine's ends of the ports that are published.
    published: Vec<TcpListener>,
    listener: Option<Links>,
}

struct Links {
    to_relay: OwnedFd,
    /// The program's process sends the seccomp listener into one, and the keeper reads the other.
    handoff: (OwnedFd, OwnedFd),
}

fn socket_pair() -> nix::Result<(OwnedFd, OwnedFd)> {
    let kind = SockType::SeqPacket;
    socketpair(AddressFamily::Unix, kind, None, SockFlag::SOCK_CLOEXEC)
}

impl Capture {
    /// In the guard, which is still in this machine's network.
    pub(in crate::process) fn prepare(setup: &Setup) -> Result<Self, SpawnError> {
        let mut capture = Self {
            network: setup.confinement.network.clone(),
            ..Self::default()
        };
        let limit = capture.network.as_ref().map(|network| &network.limit);
        if let Some(NetworkLimit::Namespace { published, .. }) = limit {
            let listeners = published.iter().copied().map(ports::publish);
            capture.published = listeners.collect::<Result<_, _>>()?;
        }
        Ok(capture)
    }

    /// In the keeper, once it is in its namespaces. Gives the sockets that `Relay::serve` takes.
    pub(in crate::process) fn open(&mut self) -> Result<Vec<OwnedFd>, SpawnError> {
        let Some(network) = &self.network else {
            return Ok(Vec::new());
        };
        let mut sockets = match &network.limit {
            NetworkLimit::Namespace {
                address, listen, ..
            } => network::open(*address, listen)?,
            NetworkLimit::None | NetworkLimit::Landlock => Vec::new(),
        };
        if matches!(network.limit, NetworkLimit::Landlock) || !network.diverted.is_empty() {
            let (to_relay, relays_end) = socket_pair().context("make a socket pair")?;
            let handoff = socket_pair().context("make a socket pair")?;
            self.listener = Some(Links { to_relay, handoff });
            sockets.push(relays_end);
        }
        Ok(sockets)
    }

    /// In the process that becomes the program, once it can gain no privileges.
    pub(in crate::process) fn enter(&self) -> Result<(), SpawnError> {
        let (Some(network), Some(links)) = (&self.network, &self.listener) else {
            return Ok(());
        };
        let is_limit = matches!(network.limit, NetworkLimit::Landlock);
        if is_limit {
            filter::forbid_connecting().context("limit the program's network with Landlock")?;
        }
        let listener = filter::install(is_limit).context("start a seccomp listener")?;
        protocol::send_descriptor(&links.handoff.0, listener.as_fd())
            .context("hand the seccomp listener over")
    }

    /// In the keeper, after its last fork and while it blocks signals, which its threads inherit.
    pub(in crate::process) fn serve(self) -> std::io::Result<()> {
        for listener in self.published {
            thread::Builder::new().spawn(move || ports::forward(listener))?;
        }
        if let (Some(network), Some(links)) = (self.network, self.listener) {
            drop(links.handoff.0);
            let listener = protocol::receive_descriptor(&links.handoff.1)?;
            let supervisor = Supervisor::new(network, links.to_relay)?;
            thread::Builder::new().spawn(move || supervisor.run(listener))?;
        }
        Ok(())
    }
}
