//! The async runtime of the commands that need one, and the signals that end them.

use std::future::poll_fn;
use std::task::Poll;

use tokio::signal::unix::{self, SignalKind};

use super::Failure;
use crate::process::{self, Signal};

pub(super) fn block_on<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let runtime = runtime.map_err(|error| Failure::failed(format!("cannot start: {error}")))?;
    let result = runtime.block_on(work);
    // A thread may be stuck on a pipe that nobody reads or writes.
    runtime.shutdown_background();
    result
}

pub(super) struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// A signal that our parent ignores for us, as `nohup` does, stays ignored.
    pub(super) fn catch() -> Result<Self, Failure> {
        let all = [
            Signal::SIGINT,
            Signal::SIGQUIT,
            Signal::SIGTERM,
            Signal::SIGHUP,
        ];
        let caught = all
            .into_iter()
            .filter(|&signal| !(signal == Signal::SIGHUP && process::is_ignored(signal)));
        let streams =
            caught.map(|signal| Ok((signal, unix::signal(SignalKind::from_raw(signal as i32))?)));
        let streams: std::io::Result<_> = streams.collect();
        streams
            .map(Self)
            .map_err(|error| Failure::failed(format!("cannot catch signals: {error}")))
    }

    pub(super) async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let mut streams = self.0.iter_mut();
            let caught = streams.find_map(|(signal, stream)| {
                stream.poll_recv(context).is_ready().then_some(*signal)
            });
            caught.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

/// The status by which a shell reports this signal.
pub(super) fn status_of(signal: Signal) -> u8 {
    128 + signal as u8
}
