//! Opens a connection to the server: TCP, perhaps through a proxy, perhaps with TLS.

use std::fmt;
use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use hyper::Uri;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use super::proxy::Proxy;
use super::tls::Tls;

const DIAL_TIME: Duration = Duration::from_secs(30);
/// What one of several addresses gets, so that a dead route for IPv6 does not use up the rest.
const ADDRESS_TIME: Duration = Duration::from_secs(4);
/// Keeps a silent stream in the tables of NAT routers, and finds out when it has been dropped.
const KEEP_ALIVE: Duration = Duration::from_secs(45);

pub(super) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Address {
    /// In lower case, and without the brackets of an IPv6 address.
    pub host: String,
    pub port: u16,
    pub tls: bool,
}

impl Address {
    pub(super) fn of(url: &Uri) -> Option<Self> {
        let (tls, usual_port) = match url.scheme_str()? {
            "https" => (true, 443),
            "http" => (false, 80),
            _ => return None,
        };
        let host = url.host().filter(|host| !host.is_empty())?;
        // `Uri::port` would take a port that is not a number for none at all.
        let port = match url
            .authority()?
            .as_str()
            .rsplit('@')
            .next()?
            .strip_prefix(host)?
        {
            "" | ":" => usual_port,
            port => port.strip_prefix(':')?.parse().ok()?,
        };
        let host = host.trim_matches(['[', ']']).to_ascii_lowercase();
        Some(Self { host, port, tls })
    }

    pub(super) fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ip() {
            Some(IpAddr::V6(_)) => write!(f, "[{}]:{}", self.host, self.port),
            _ => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

pub(super) struct Dialer {
    server: Address,
    proxy: Option<Proxy>,
    tls: Tls,
}

impl Dialer {
    pub(super) fn new(server: Address, ca_file: Option<PathBuf>) -> Result<Self, String> {
        let proxy = Proxy::for_server(&server, |name| std::env::var(name).ok())
            .map_err(|why| format!("cannot be reached at {server}: {why}"))?;
        Ok(Self {
            server,
            proxy,
            tls: Tls::new(ca_file),
        })
    }

    /// An error completes the sentence "The server …".
    pub(super) async fn dial(&self) -> Result<Box<dyn Io>, String> {
        let late = |_| Err(format!("no connection within {} s", DIAL_TIME.as_secs()));
        let dialled = timeout(DIAL_TIME, self.connect())
            .await
            .unwrap_or_else(late);
        dialled.map_err(|why| {
            let through = self.proxy.as_ref().map_or_else(String::new, |proxy| {
                format!(" through the proxy {} of HTTPS_PROXY", proxy.address)
            });
            format!("cannot be reached at {}{through}: {why}", self.server)
        })
    }

    async fn connect(&self) -> Result<Box<dyn Io>, String> {
        let first = self
            .proxy
            .as_ref()
            .map_or(&self.server, |proxy| &proxy.address);
        let mut io: Box<dyn Io> = Box::new(tcp(first).await.map_err(|error| error.to_string())?);
        if let Some(proxy) = &self.proxy {
            io = self.tls.secure(io, &proxy.address).await?;
            proxy.tunnel(&mut io, &self.server).await?;
        }
        self.tls.secure(io, &self.server).await
    }
}

async fn tcp(address: &Address) -> io::Result<TcpStream> {
    let mut candidates = lookup_host((address.host.as_str(), address.port))
        .await?
        .peekable();
    let mut failure = io::Error::other("the name has no address");
    while let Some(candidate) = candidates.next() {
        let time = if candidates.peek().is_some() {
            ADDRESS_TIME
        } else {
            DIAL_TIME
        };
        match timeout(time, TcpStream::connect(candidate)).await {
            Ok(Ok(stream)) => {
                stream.set_nodelay(true)?;
                let keep_alive = TcpKeepalive::new().with_time(KEEP_ALIVE);
                SockRef::from(&stream).set_tcp_keepalive(&keep_alive)?;
                return Ok(stream);
            }
            Ok(Err(error)) => failure = error,
            Err(late) => failure = late.into(),
        }
    }
    Err(failure)
}
