//! A TCP connection to whichever of a name's addresses answers.

use std::future::{Ready, poll_fn, ready};
use std::net::{IpAddr, SocketAddr};
use std::task::{Context, Poll};
use std::time::Duration;
use std::{io, vec};

use hyper::Uri;
use hyper_util::client::legacy::connect::{HttpConnector, dns::Name};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tower_service::Service;

use super::error::RootCause;

/// Split among a family's addresses, so that a dead one leaves time for the next.
const TCP_TIME: Duration = Duration::from_secs(16);
/// How long the first address's family has before the other is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
/// Keeps a silent stream in the tables of NAT routers, and finds out when it has been dropped.
const KEEP_ALIVE: Duration = Duration::from_secs(45);

/// Begins with the address that answered last, so that a dead one is waited for only once.
#[derive(Default)]
pub(super) struct Dialler(Mutex<Option<IpAddr>>);

impl Dialler {
    pub(super) async fn dial(
        &self,
        mut addresses: Vec<SocketAddr>,
    ) -> Result<TcpStream, RootCause> {
        let last = *self.0.lock();
        addresses.sort_by_key(|address| Some(address.ip()) != last);
        let mut tcp = HttpConnector::new_with_resolver(Resolved(addresses));
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEP_ALIVE));
        tcp.set_connect_timeout(Some(TCP_TIME));
        tcp.set_happy_eyeballs_timeout(Some(HEAD_START));
        poll_fn(|context| tcp.poll_ready(context)).await?;
        // With no port in the URL, each address keeps its own.
        let stream = tcp.call(Uri::from_static("http://resolved")).await?;
        *self.0.lock() = stream.inner().peer_addr().ok().map(|peer| peer.ip());
        Ok(stream.into_inner())
    }
}

#[derive(Clone)]
struct Resolved(Vec<SocketAddr>);

impl Service<Name> for Resolved {
    type Response = vec::IntoIter<SocketAddr>;
    type Error = io::Error;
    type Future = Ready<io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Name) -> Self::Future {
        ready(Ok(self.0.clone().into_iter()))
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpSocket};
    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn a_dead_ipv6_address_is_passed_over_and_not_tried_first_again() {
        let bound = TcpSocket::new_v6().and_then(|socket| {
            socket.bind("[::1]:0".parse().unwrap())?;
            socket.listen(1)
        });
        let Ok(six) = bound else {
            return eprintln!("skipped: this machine has no IPv6 loopback");
        };
        let four = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let addresses = [&six, &four].map(|listener| listener.local_addr().unwrap());
        // A listener whose queue is full drops new connections unanswered.
        let mut queued = Vec::new();
        while let Ok(Ok(stream)) = timeout(HEAD_START, TcpStream::connect(addresses[0])).await {
            queued.push(stream);
            assert!(queued.len() < 99);
        }
        let dialler = Dialler::default();
        let reached = async || dialler.dial(addresses.into()).await.unwrap().peer_addr();
        assert_eq!(reached().await.unwrap(), addresses[1]);
        while timeout(HEAD_START, six.accept()).await.is_ok() {}
        assert_eq!(reached().await.unwrap(), addresses[1]);
        drop(four);
        assert_eq!(reached().await.unwrap(), addresses[0]);
    }
}
