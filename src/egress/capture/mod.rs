//! How a program's connections come to us. Each is handed to `decide::connection`.
//!
//! The `mechanism` is the best that the host has. Sockets come from a `namespace` or from a seccomp
//! `listener`, and `limited` or `unlimited` finds out which host each connection is for.

mod limited;
mod listener;
mod mechanism;
mod namespace;
mod peek;
mod scope;
mod unlimited;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::sys::socket::{SockType, getsockopt, sockopt};
use tokio::net::{TcpListener, UdpSocket};
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

pub(crate) use self::mechanism::{Mechanism, Reach};
pub(super) use self::scope::{Scope, Settings};
use crate::process::{Channel, Relay};

impl Relay for Scope {
    fn prepare(&self) -> io::Result<()> {
        let mut bundle = self.program.bundle.iter();
        bundle.try_for_each(|bundle| bundle.write(&self.bundle_place))
    }

    fn serve(self: Arc<Self>, sockets: Vec<OwnedFd>) -> io::Result<DropGuard> {
        let gate = Handle::current();
        let _on_traffic_threads = self.program.traffic.enter();
        let mut tasks = JoinSet::new();
        for socket in sockets {
            rustix::io::ioctl_fionbio(&socket, true)?;
            let scope = self.clone();
            match getsockopt(&socket, sockopt::SockType)? {
                SockType::Stream => {
                    let listener = TcpListener::from_std(socket.into())?;
                    tasks.spawn(namespace::accept(scope, listener))
                }
                SockType::SeqPacket => tasks.spawn(listener::serve(scope, Channel::new(socket)?)),
                SockType::Raw => {
                    // On the gate's thread a refusal is seen before the failed call that follows it.
                    let _on_gate_thread = gate.enter();
                    let socket = UdpSocket::from_std(socket.into())?;
                    tasks.spawn(namespace::closed_ports(scope, socket))
                }
                _ => {
                    let socket = UdpSocket::from_std(socket.into())?;
                    tasks.spawn(namespace::resolve(scope, socket))
                }
            };
        }
        let ended = CancellationToken::new();
        tokio::spawn(ended.clone().run_until_cancelled_owned(tasks.join_all()));
        Ok(ended.drop_guard())
    }
}
