//! Accepts connections, and keeps those without the bearer from crowding out the agent.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::caller::Latch;
use super::dispatch::Service;
use super::endpoint;
use super::impatient::{Impatient, Turns};
use super::site::Host;

/// Connections that have not shown the bearer, over all servers. A new one ends the oldest.
const MOST_STRANGERS: usize = 128;
/// Closing with input unread resets the connection, and the client may lose our refusal.
const LINGER: Duration = Duration::from_secs(2);

pub(super) struct Listener {
    pub address: SocketAddr,
    stop: Arc<Latch>,
    task: Mutex<Option<JoinHandle<()>>>,
}

impl Listener {
    pub(super) fn bind(port: u16, service: Arc<Service>) -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
        let socket = socket.listen(1024)?;
        let stop = Arc::<Latch>::default();
        let address = socket.local_addr()?;
        let task = Mutex::new(Some(tokio::spawn(accept(socket, service, stop.clone()))));
        Ok(Self {
            address,
            stop,
            task,
        })
    }

    pub(super) async fn close(&self) {
        self.stop.set();
        let task = self.task.lock().take();
        if let Some(task) = task {
            let _ = task.await;
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.stop.set();
    }
}

async fn accept(socket: TcpListener, service: Arc<Service>, stop: Arc<Latch>) {
    let host = &service.site.host;
    let seats = Arc::new(Semaphore::new(
        host.limits.connections.min(Semaphore::MAX_PERMITS),
    ));
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            biased;
            () = stop.wait() => break,
            Some(_) = connections.join_next() => continue,
            accepted = socket.accept() => accepted,
        };
        if let Ok((stream, _)) = accepted {
            connections.spawn(converse(
                stream,
                service.clone(),
                Visitor::new(host, &seats),
            ));
            // The agent's request is read before a flood behind it can push it out.
            tokio::task::yield_now().await;
        } else {
            // Out of descriptors, most likely.
            host.strangers.evict_oldest();
            sleep(Duration::from_millis(2)).await;
        }
    }
    drop(socket);
    connections.shutdown().await;
}

async fn converse(stream: TcpStream, service: Arc<Service>, visitor: Visitor) {
    let host = &service.site.host;
    let _ = stream.set_nodelay(true);
    let turns = Turns::default();
    let mut stream = Impatient::new(stream, host.slow_sender(), &turns);
    let talk = async {
        let handler = service_fn(|request| {
            turns.next();
            async {
                let response = endpoint::handle(&service, &visitor, request).await;
                turns.next();
                Ok::<_, Infallible>(response)
            }
        });
        // Roomier than our own limit on headers, so that the refusal is ours and names it.
        let buffer = host.limits.header_bytes.saturating_mul(2).max(400 << 10);
        let mut builder = http1::Builder::new();
        builder.max_buf_size(buffer).auto_date_header(false);
        let _ = builder
            .serve_connection(TokioIo::new(&mut stream), handler)
            .await;
        let _ = stream.shutdown().await;
        let _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
    };
    let mut talk = std::pin::pin!(talk);
    // One that has shown the bearer may idle for as long as it likes.
    tokio::select! {
        biased;
        () = &mut talk => return,
        _ = timeout(host.slow_sender(), visitor.settled.wait()) => {}
    }
    if visitor.is_known() {
        talk.await;
    }
}

#[derive(Default)]
pub(super) struct Strangers(Mutex<(u64, BTreeMap<u64, Arc<Latch>>)>);

impl Strangers {
    fn evict_oldest(&self) {
        if let Some((_, oldest)) = self.0.lock().1.pop_first() {
            oldest.set();
        }
    }
}

/// One connection's standing.
pub(super) struct Visitor {
    host: Arc<Host>,
    number: u64,
    /// Set when it is recognised or evicted.
    settled: Arc<Latch>,
    seats: Arc<Semaphore>,
    seat: OnceLock<OwnedSemaphorePermit>,
}

impl Visitor {
    fn new(host: &Arc<Host>, seats: &Arc<Semaphore>) -> Self {
        let settled = Arc::<Latch>::default();
        let (number, waiting) = {
            let (count, strangers) = &mut *host.strangers.0.lock();
            *count += 1;
            strangers.insert(*count, settled.clone());
            (*count, strangers.len())
        };
        if waiting > MOST_STRANGERS {
            host.strangers.evict_oldest();
        }
        Self {
            host: host.clone(),
            number,
            settled,
            seats: seats.clone(),
            seat: OnceLock::new(),
        }
    }

    pub(super) fn is_known(&self) -> bool {
        self.seat.get().is_some()
    }

    /// It has shown the bearer. `false` if `limits.connections` others already have.
    pub(super) fn recognise(&self) -> bool {
        if !self.is_known()
            && let Ok(seat) = self.seats.clone().try_acquire_owned()
        {
            let _ = self.seat.set(seat);
            self.host.strangers.0.lock().1.remove(&self.number);
            self.settled.set();
        }
        self.is_known()
    }
}

impl Drop for Visitor {
    fn drop(&mut self) {
        self.host.strangers.0.lock().1.remove(&self.number);
    }
}
