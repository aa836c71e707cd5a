//! Opens a connection to a server: TCP, perhaps through a proxy, perhaps with TLS.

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
use super::error::{DialError, Error, RootCause};
use super::proxy::Proxy;
use super::tcp::Dialler;
use super::tls::{Stream, Tls};

const DIAL_TIME: Duration = Duration::from_secs(30);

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
        let proxy = Proxy::for_server(&server, |name| std::env::var(name).ok())
            .map_err(|why| Error::Unreachable(server.clone(), why))?;
        let dialled = timeout(DIAL_TIME, self.dial(&server, proxy.as_ref())).await;
        let dialled = dialled.unwrap_or(Err(DialError::Late(DIAL_TIME)));
        dialled.map_err(|why| match proxy {
            Some(proxy) => Error::UnreachableByProxy(server, proxy.address, why),
            None => Error::Unreachable(server, why),
        })
    }

    async fn dial(&self, server: &Address, proxy: Option<&Proxy>) -> Result<Stream, DialError> {
        let first = proxy.map_or(server, |proxy| &proxy.address);
        let mut io = self.tcp(first).await.map_err(DialError::Tcp)?;
        if let Some(proxy) = proxy {
            io = self.tls.secure(io, first).await?;
            io = proxy.tunnel(io, server).await?;
        }
        self.tls.secure(io, server).await
    }

    async fn tcp(&self, address: &Address) -> Result<Stream, RootCause> {
        let found = lookup_host((&*address.host, address.port)).await?.collect();
        Ok(Box::new(self.dialler.dial(found).await?))
    }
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
