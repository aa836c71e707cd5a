//! Who listens on this network's ports, and the ports that a namespace publishes.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crate::process::error::{Context, SpawnError};

/// How many connections a published port carries at a time. Each takes two threads.
const MOST_CONNECTIONS: usize = 256;
const STACK: usize = 128 << 10;
/// After a failed `accept`, as when descriptors run out.
const PAUSE: Duration = Duration::from_millis(100);

/// The port and inode of each TCP socket that listens. The kernel lists those first.
pub(super) fn listeners() -> impl Iterator<Item = (u16, u64)> {
    const LISTEN: &str = "0A";
    let listener = |line: io::Result<String>| {
        let line = line.ok()?;
        let fields = Vec::from_iter(line.split_whitespace());
        let [_, local, _, LISTEN, _, _, _, _, _, inode, ..] = fields[..] else {
            return None;
        };
        let port = u16::from_str_radix(local.rsplit(':').next()?, 16).ok()?;
        Some((port, inode.parse().ok()?))
    };
    let tables = ["/proc/self/net/tcp", "/proc/self/net/tcp6"].map(File::open);
    (tables.into_iter().flatten())
        .flat_map(move |table| BufReader::new(table).lines().skip(1).map_while(listener))
}

/// Whether some process in our network listens at this port.
pub(crate) fn is_listening(port: u16) -> bool {
    listeners().any(|(listening, _)| listening == port)
}

pub(super) fn publish(port: u16) -> Result<TcpListener, SpawnError> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).context(format_args!(
        "listen on port {port}, which is in agent.ports"
    ))
}

/// Passes each connection on to the same port in the keeper's own network.
pub(super) fn forward(listener: TcpListener) {
    let open = Arc::new(());
    for outside in listener.incoming() {
        match outside {
            Ok(outside) if Arc::strong_count(&open) <= MOST_CONNECTIONS => {
                let counted = open.clone();
                let _ = thread::Builder::new().stack_size(STACK).spawn(move || {
                    let _counted = counted;
                    join(&outside)
                });
            }
            Ok(_) => {}
            Err(_) => thread::sleep(PAUSE),
        }
    }
}

fn join(outside: &TcpStream) -> io::Result<()> {
    let port = outside.local_addr()?.port();
    let addresses: [SocketAddr; 2] = [
        (Ipv4Addr::LOCALHOST, port).into(),
        (Ipv6Addr::LOCALHOST, port).into(),
    ];
    let inside = TcpStream::connect(&addresses[..])?;
    let pass = |mut from: &TcpStream, mut to: &TcpStream| {
        let _ = to.set_nodelay(true);
        let _ = match io::copy(&mut from, &mut to) {
            Ok(_) => to.shutdown(Shutdown::Write),
            Err(_) => to.shutdown(Shutdown::Both),
        };
    };
    thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(STACK);
        builder.spawn_scoped(scope, || pass(outside, &inside))?;
        pass(&inside, outside);
        Ok(())
    })
}
