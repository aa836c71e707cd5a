//! A socket that times out when the peer stops reading, or stalls in its headers (slowloris).
//!
//! hyper's own time-out for headers would also close a connection that is merely idle.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};

/// Counts the starts and ends of a connection's requests, so it is even between two of them.
#[derive(Default)]
pub(super) struct RequestPhase(AtomicU64);

impl RequestPhase {
    pub(super) fn advance(&self) {
        self.0.fetch_add(1, Relaxed);
    }
}

pub(super) struct TimeoutStream<'a> {
    stream: TcpStream,
    limit: Duration,
    phase: &'a RequestPhase,
    /// The phase in which bytes last came.
    last_read: Option<u64>,
    slow_headers: Timer,
    stalled_write: Timer,
}

#[derive(Default)]
struct Timer(Option<Pin<Box<Sleep>>>);

impl Timer {
    /// Starts at the first poll.
    fn poll<T>(&mut self, limit: Duration, cx: &mut Context<'_>) -> Poll<io::Result<T>> {
        ready!(
            self.0
                .get_or_insert_with(|| Box::pin(sleep(limit)))
                .as_mut()
                .poll(cx)
        );
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl<'a> TimeoutStream<'a> {
    pub(super) fn new(stream: TcpStream, limit: Duration, phase: &'a RequestPhase) -> Self {
        Self {
            stream,
            limit,
            phase,
            last_read: None,
            slow_headers: Timer::default(),
            stalled_write: Timer::default(),
        }
    }
}

impl AsyncRead for TimeoutStream<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (phase, limit) = (self.phase.0.load(Relaxed), self.limit);
        let read = Pin::new(&mut self.stream).poll_read(cx, buffer);
        if self.last_read != Some(phase) {
            self.slow_headers = Timer::default();
        } else if read.is_pending() && phase.is_multiple_of(2) {
            return self.slow_headers.poll(limit, cx);
        }
        if read.is_ready() {
            self.last_read = Some(phase);
        }
        read
    }
}

impl AsyncWrite for TimeoutStream<'_> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let Poll::Ready(written) = Pin::new(&mut self.stream).poll_write_vectored(cx, slices) {
            self.stalled_write = Timer::default();
            return Poll::Ready(written);
        }
        let limit = self.limit;
        self.stalled_write.poll(limit, cx)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
