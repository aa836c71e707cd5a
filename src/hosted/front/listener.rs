//! Accepts connections, and keeps those without the bearer from crowding out the agent.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use nix::libc::{EMFILE, ENFILE};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::admission::{self, Admission};
use super::endpoint;
use super::peer::Peer;
use super::timeout_stream::{RequestPhase, TimeoutStream};
use crate::hosted::proxy::Proxy;

/// Closing with input unread resets the connection, and the client may lose our refusal.
const LINGER: Duration = Duration::from_secs(2);
/// The same while descriptors are short, when the next connection waits for this one's.
const SHORT_LINGER: Duration = Duration::from_millis(10);
const ACCEPT_RETRY: Duration = Duration::from_millis(5);

/// Given up when the process has no other descriptor, so that a connection can still be accepted
/// and told so. Otherwise it would hang in the backlog.
static SPARE_DESCRIPTOR: Mutex<Option<TcpSocket>> = Mutex::new(None);

pub(crate) struct Listener {
    address: SocketAddr,
    stop: CancellationToken,
    task: Mutex<Option<JoinHandle<()>>>,
}

impl Listener {
    pub(crate) fn bind(
        port: u16,
        admission: Arc<Admission>,
        proxy: Arc<Proxy>,
    ) -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
        let socket = socket.listen(1024)?;
        let stop = CancellationToken::new();
        let address = socket.local_addr()?;
        let task = Mutex::new(Some(tokio::spawn(accept(
            socket,
            admission,
            proxy,
            stop.clone(),
        ))));
        Ok(Self {
            address,
            stop,
            task,
        })
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}{}", self.address, admission::PATH)
    }

    pub(crate) async fn close(&self) {
        self.stop.cancel();
        let task = self.task.lock().take();
        if let Some(task) = task {
            let _ = task.await;
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

async fn accept(
    socket: TcpListener,
    admission: Arc<Admission>,
    proxy: Arc<Proxy>,
    stop: CancellationToken,
) {
    let slots = Arc::new(Semaphore::new(
        admission.limits.connections.min(Semaphore::MAX_PERMITS),
    ));
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            biased;
            () = stop.cancelled() => break,
            Some(_) = connections.join_next() => continue,
            accepted = poll_fn(|cx| poll_accept(&socket, cx)) => accepted,
        };
        match accepted {
            Ok(Accepted { stream, took_spare }) => {
                if took_spare && !admission.unauthenticated.evict_one() {
                    refuse(stream).await;
                    continue;
                }
                let peer = Peer::new(&admission.unauthenticated, &slots);
                connections.spawn(serve_connection(
                    stream,
                    admission.clone(),
                    proxy.clone(),
                    peer,
                ));
                // The agent's request is read before a flood behind it can push it out.
                tokio::task::yield_now().await;
            }
            Err(_) => sleep(ACCEPT_RETRY).await,
        }
    }
    drop(socket);
    connections.shutdown().await;
}

struct Accepted {
    stream: TcpStream,
    took_spare: bool,
}

fn poll_accept(socket: &TcpListener, cx: &mut Context<'_>) -> Poll<io::Result<Accepted>> {
    let mut spare = SPARE_DESCRIPTOR.lock();
    if spare.is_none() {
        *spare = TcpSocket::new_v4().ok();
    }
    let mut accepted = socket.poll_accept(cx);
    let took_spare = matches!(&accepted, Poll::Ready(Err(error))
        if matches!(error.raw_os_error(), Some(EMFILE | ENFILE)));
    if took_spare {
        *spare = None;
        accepted = socket.poll_accept(cx);
        // Linux gives EMFILE even when no connection waits, and then the spare is free again.
        *spare = TcpSocket::new_v4().ok();
    }
    accepted.map_ok(|(stream, _)| Accepted { stream, took_spare })
}

/// Answers 503 without parsing the request, and frees the descriptor.
async fn refuse(mut stream: TcpStream) {
    let refusing = async {
        // A client may drop a response that comes before its request.
        let _ = timeout(SHORT_LINGER, stream.read(&mut vec![0; 64 << 10])).await;
        stream.write_all(&admission::out_of_descriptors()).await?;
        stream.shutdown().await
    };
    let _ = timeout(LINGER, refusing).await;
}

async fn serve_connection(
    stream: TcpStream,
    admission: Arc<Admission>,
    proxy: Arc<Proxy>,
    peer: Peer,
) {
    let mut too_slow = std::pin::pin!(sleep(admission.slow_sender()));
    // `readable` can return before any byte has come.
    let mut first_byte = [0];
    tokio::select! {
        biased;
        () = peer.evicted() => return refuse(stream).await,
        _ = stream.peek(&mut first_byte) => {}
        () = &mut too_slow => return,
    }
    peer.mark_sending();
    let mut serving = std::pin::pin!(serve_http(stream, &admission, &proxy, &peer));
    tokio::select! {
        biased;
        () = &mut serving => return,
        () = peer.evicted() => {}
        () = too_slow => {}
    }
    // A peer that has shown the bearer may idle for as long as it likes.
    if peer.is_admitted() {
        serving.await;
    }
}

async fn serve_http(stream: TcpStream, admission: &Admission, proxy: &Arc<Proxy>, peer: &Peer) {
    let _ = stream.set_nodelay(true);
    let phase = RequestPhase::default();
    let mut stream = TimeoutStream::new(stream, admission.slow_sender(), &phase);
    let handler = service_fn(|request| {
        phase.advance();
        async {
            let response = endpoint::handle(admission, proxy, peer, request).await;
            phase.advance();
            Ok::<_, Infallible>(response.unwrap_or_else(|rejection| rejection.response(peer)))
        }
    });
    // Roomier than our own limit on headers, so that the refusal is ours and names it.
    let buffer = admission
        .limits
        .header_bytes
        .saturating_mul(2)
        .max(400 << 10);
    let mut builder = http1::Builder::new();
    builder.max_buf_size(buffer).auto_date_header(false);
    let _ = builder
        .serve_connection(TokioIo::new(&mut stream), handler)
        .await;
    let _ = stream.shutdown().await;
    let _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
}
