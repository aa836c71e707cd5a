//! Opens a connection to a server: TCP, perhaps through a proxy, perhaps with TLS.

use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::Uri;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::TokioIo;
use tokio::net::lookup_host;
use tokio::time::timeout;
use tower_service::Service;

use super::address::Address;
use super::error::{DialError, Error};
use super::proxy::Proxy;
use super::tcp::Dialler;
use super::tls::{Stream, Tls};

const DIAL_TIME: Duration = Duration::from_secs(30);
/// Behind a proxy, this host may be unable to resolve an outside name at all.
const LOOKUP_BESIDE_PROXY: Duration = Duration::from_secs(1);

type Admits<'a> = dyn Fn(IpAddr) -> bool + Sync + 'a;

#[derive(Clone)]
pub(crate) struct Connector {
    tls: Arc<Tls>,
    dialler: Arc<Dialler>,
}

impl Connector {
    pub(crate) fn new(tls: Tls) -> Self {
        Self {
            tls: Arc::new(tls),
            dialler: Arc::default(),
        }
    }

    pub(crate) async fn connect(&self, server: Address) -> Result<Stream, Error> {
        self.reach(&server, None, true).await
    }

    /// A connection on which nothing is sent yet, through `HTTPS_PROXY` if it is for TLS. With
    /// `handshake`, we speak that TLS. With `admits`, only an address that it accepts is dialled.
    pub(crate) async fn reach(
        &self,
        server: &Address,
        admits: Option<&Admits<'_>>,
        handshake: bool,
    ) -> Result<Stream, Error> {
        let proxy = Proxy::for_server(server, |name| std::env::var(name).ok())
            .map_err(|why| Error::Unreachable(server.clone(), why))?;
        let dialling = async {
            let io = match &proxy {
                Some(proxy) => self.tunnel(proxy, server, admits).await?,
                None => self.tcp(server, admits).await?,
            };
            match handshake {
                true => self.tls.secure(io, server).await,
                false => Ok(io),
            }
        };
        let dialled = timeout(DIAL_TIME, dialling).await;
        let dialled = dialled.unwrap_or(Err(DialError::Late(DIAL_TIME)));
        dialled.map_err(|why| match proxy {
            Some(proxy) => Error::UnreachableByProxy(server.clone(), proxy.address, why),
            None => Error::Unreachable(server.clone(), why),
        })
    }

    async fn tunnel(
        &self,
        proxy: &Proxy,
        server: &Address,
        admits: Option<&Admits<'_>>,
    ) -> Result<Stream, DialError> {
        if let Some(admits) = admits
            && let Ok(Ok(found)) = timeout(LOOKUP_BESIDE_PROXY, resolve(server)).await
            && !found.iter().all(|address| admits(address.ip()))
        {
            return Err(DialError::Unadmitted);
        }
        let io = self.tcp(&proxy.address, None).await?;
        let io = self.tls.secure(io, &proxy.address).await?;
        proxy.tunnel(io, server).await
    }

    async fn tcp(&self, peer: &Address, admits: Option<&Admits<'_>>) -> Result<Stream, DialError> {
        let mut found = resolve(peer).await?;
        found.retain(|address| admits.is_none_or(|admits| admits(address.ip())));
        if found.is_empty() {
            return Err(DialError::Unadmitted);
        }
        let stream = self.dialler.dial(found).await;
        Ok(Box::new(stream.map_err(DialError::Tcp)?))
    }
}

async fn resolve(peer: &Address) -> Result<Vec<SocketAddr>, DialError> {
    let found = lookup_host((peer.host.as_str(), peer.port)).await;
    let found = found.map_err(|error| DialError::Tcp(error.into()))?;
    Ok(found.collect())
}

impl Service<Uri> for Connector {
    type Response = TokioIo<Stream>;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Error>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, url: Uri) -> Self::Future {
        let connector = self.clone();
        Box::pin(async move {
            let server = Address::of(&url).ok_or(Error::Url)?;
            connector.connect(server).await.map(TokioIo::new)
        })
    }
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}
