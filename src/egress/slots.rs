//! Keeps a program to `limits.connections`, and frees the connections that it has given up.
//!
//! A program that has closed its socket looks just like one that has only finished sending and
//! still waits for its reply. So such a connection stays until the limit needs its place, or the
//! kernel finds that nobody is there.

use std::io;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

/// How long a new connection waits for those that were given up to end.
const FREEING_TIME: Duration = Duration::from_millis(250);
/// Linux forgets a closed socket after a minute, and then answers the next probe with a reset.
const PROBE_TIME: Duration = Duration::from_secs(10);
/// For this long a program that has finished sending is taken to be waiting for its reply.
const HALF_CLOSE_TIME: Duration = Duration::from_secs(1);

pub(super) struct Slots {
    free: Semaphore,
    crowded: Notify,
}

/// One connection's place.
pub(super) struct Slot<'a> {
    _permit: SemaphorePermit<'a>,
    crowded: &'a Notify,
    /// A second handle, which sees the program close while nobody reads the first.
    socket: TcpStream,
    /// Cancelled once the program has most likely left, so that nothing should wait on its behalf.
    pub left: CancellationToken,
}

impl Slots {
    pub(super) fn new(most: usize) -> Self {
        Self {
            free: Semaphore::new(most),
            crowded: Notify::new(),
        }
    }

    /// `None` if all places are in use.
    pub(super) async fn take(&self, client: &TcpStream) -> io::Result<Option<Slot<'_>>> {
        if self.free.available_permits() == 0 {
            self.crowded.notify_waiters();
        }
        let Ok(Ok(permit)) = timeout(FREEING_TIME, self.free.acquire()).await else {
            return Ok(None);
        };
        Ok(Some(Slot {
            _permit: permit,
            crowded: &self.crowded,
            socket: TcpStream::from_std(SockRef::from(client).try_clone()?.into())?,
            left: CancellationToken::new(),
        }))
    }
}

impl Slot<'_> {
    /// Ready when the connection is to be dropped, whatever it waits for.
    pub(super) async fn abandoned(&self) {
        let socket = &self.socket;
        let readable = || socket.ready(Interest::READABLE);
        while readable().await.is_ok_and(|it| !it.is_read_closed()) {
            // This forgets that there is something to read, which is the other handle's business.
            let _ =
                socket.try_io::<()>(Interest::READABLE, || Err(io::ErrorKind::WouldBlock.into()));
        }
        let probes = TcpKeepalive::new().with_time(PROBE_TIME);
        let _ = SockRef::from(socket).set_tcp_keepalive(&probes.with_interval(PROBE_TIME));
        let gone = async {
            sleep(HALF_CLOSE_TIME).await;
            self.left.cancel();
            socket.ready(Interest::ERROR).await
        };
        tokio::select! {
            () = self.crowded.notified() => {}
            _ = gone => {}
        }
    }

    /// Makes the connection end with a reset, which no program takes for the end of a reply.
    pub(super) fn reset(&self) {
        let _ = SockRef::from(&self.socket).set_linger(Some(Duration::ZERO));
    }
}
