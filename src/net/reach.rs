//! Opens a connection for a confined program, to an address that was checked first.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::net::{TcpStream, lookup_host};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::address::Address;
use super::error::{DialError, Error};
use super::proxy::Proxy;
use super::tls::{Stream, Tls};

const DIAL_TIME: Duration = Duration::from_secs(30);
/// How long an address gets before the next is tried too (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);
/// Behind a proxy, this host may be unable to resolve an outside name at all.
const LOOKUP_BESIDE_PROXY: Duration = Duration::from_secs(1);

/// A connection on which nothing is sent yet, through `HTTPS_PROXY` if it is for TLS. With
/// `handshake`, we speak that TLS. `None` if the name has no address that `admits` accepts.
pub(crate) async fn reach(
    server: &Address,
    admits: impl Fn(IpAddr) -> bool,
    tls: &Tls,
    handshake: bool,
) -> Result<Option<Stream>, Error> {
    let proxy = Proxy::for_server(server, |name| std::env::var(name).ok())
        .map_err(|why| Error::Unreachable(server.clone(), why))?;
    let dial = async {
        let io = match &proxy {
            None => {
                let mut addresses = resolve(server).await?;
                addresses.retain(|address| admits(address.ip()));
                if addresses.is_empty() {
                    return Ok(None);
                }
                connect(addresses).await?
            }
            Some(proxy) => {
                if let Ok(Ok(addresses)) = timeout(LOOKUP_BESIDE_PROXY, resolve(server)).await
                    && !addresses.iter().all(|address| admits(address.ip()))
                {
                    return Ok(None);
                }
                let io = connect(resolve(&proxy.address).await?).await?;
                proxy
                    .tunnel(tls.secure(io, &proxy.address).await?, server)
                    .await?
            }
        };
        match handshake {
            true => tls.secure(io, server).await.map(Some),
            false => Ok(Some(io)),
        }
    };
    let dialled = timeout(DIAL_TIME, dial).await;
    let dialled = dialled.unwrap_or(Err(DialError::Late(DIAL_TIME)));
    dialled.map_err(|why| match proxy {
        Some(proxy) => Error::UnreachableByProxy(server.clone(), proxy.address, why),
        None => Error::Unreachable(server.clone(), why),
    })
}

async fn resolve(server: &Address) -> Result<Vec<SocketAddr>, DialError> {
    let found = lookup_host((server.host.as_str(), server.port)).await;
    found
        .map(Vec::from_iter)
        .map_err(|error| DialError::Tcp(error.into()))
}

async fn connect(addresses: Vec<SocketAddr>) -> Result<Stream, DialError> {
    let (mut addresses, mut tries) = (addresses.into_iter(), JoinSet::new());
    let mut failure = std::io::Error::from(std::io::ErrorKind::AddrNotAvailable);
    loop {
        if let Some(address) = addresses.next() {
            tries.spawn(TcpStream::connect(address));
        }
        let ended = tokio::select! {
            ended = tries.join_next() => ended,
            () = sleep(HEAD_START), if addresses.len() > 0 => continue,
        };
        match ended {
            Some(Ok(Ok(stream))) => {
                let _ = stream.set_nodelay(true);
                return Ok(Box::new(stream));
            }
            Some(Ok(Err(error))) => failure = error,
            Some(Err(_)) | None => return Err(DialError::Tcp(failure.into())),
        }
    }
}
