//! The password in a `postgres://` URL. The program logs in with us, by its placeholder, and we log
//! in at the database. After that the two speak to each other unread.

mod login;
mod messages;
mod tls;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use subtle::ConstantTimeEq;
use tokio::io::{AsyncWriteExt, copy_bidirectional_with_sizes};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use self::login::{Password, ask_for_password, log_in};
use self::messages::{AUTHENTICATION, Opening, Startup, invalid};
use self::tls::Link;
use crate::egress::account::Account;
use crate::egress::binding::{Binding, Connect, Source};
use crate::egress::database_url::{DatabaseUrl, Security};
use crate::egress::program::{BUFFER, Carries, Program, Unreached};
use crate::egress::refusal::{Destination, Refusal};
use crate::egress::request::Loan;
use crate::egress::slots::Slot;
use crate::net::Stream;
use crate::plan::Route;

/// One connection of a program to a database that it has a placeholder for.
pub(in crate::egress) struct Session<'a> {
    program: &'a Program,
    to: &'a Destination,
    route: Route,
    /// Not empty.
    bindings: Vec<Arc<Binding>>,
    /// The program uses TLS, so it would notice nothing if we did not.
    has_tls: bool,
}

enum Failure {
    Refused(Refusal),
    /// The owner knows of it already.
    Told(String),
    Broken(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Broken(error)
    }
}

impl From<Refusal> for Failure {
    fn from(why: Refusal) -> Self {
        Self::Refused(why)
    }
}

impl<'a> Session<'a> {
    /// `None` if no database of the program's is there.
    pub(in crate::egress) fn at(
        program: &'a Program,
        to: &'a Destination,
        route: Route,
    ) -> Option<Self> {
        let mut bindings = program.own_bindings();
        bindings.retain(|it| it.account.is_some() && it.names(&to.host, to.port));
        (!bindings.is_empty()).then_some(Self {
            program,
            to,
            route,
            bindings,
            has_tls: false,
        })
    }

    pub(in crate::egress) async fn serve(mut self, client: TcpStream, slot: &Slot<'_>) {
        let mut client: Stream = Box::new(client);
        let Err(failure) = self.run(&mut client, slot).await else {
            return;
        };
        let (ledger, to) = (&self.program.ledger, self.to);
        let text = match failure {
            Failure::Told(text) => text,
            Failure::Refused(why) => {
                ledger.refused(to, &why);
                format!("mcp-valet refused this connection to {to}: {why}")
            }
            Failure::Broken(error) => {
                // psql hangs up when it must first ask for a password, and so does a health check.
                if error.kind() != io::ErrorKind::UnexpectedEof {
                    ledger.failed(to, format_args!("could not log in at {to}: {error}"));
                }
                format!("mcp-valet could not log in at {to}: {error}")
            }
        };
        let _ = client.write_all(&messages::error(&text)).await;
        let _ = client.shutdown().await;
    }

    async fn run(&mut self, client: &mut Stream, slot: &Slot<'_>) -> Result<(), Failure> {
        let limit = self.time_limit();
        let Some(startup) = in_time(limit, self.open(client)).await? else {
            return Ok(());
        };
        client.write_all(&startup.negotiation).await?;
        let knows_user = |account: &Account| account.is_for(&startup.user);
        let mut candidates = self.bindings.clone();
        candidates.retain(|it| it.account.as_ref().is_some_and(knows_user));
        if candidates.is_empty() {
            return self.own_login(client, &startup, Password::Unasked).await;
        }
        let password = in_time(limit, async { Ok(ask_for_password(client).await?) }).await?;
        let is_it = |it: &Arc<Binding>| it.placeholder.as_bytes().ct_eq(&password).into();
        let Some(binding) = candidates.into_iter().find(is_it) else {
            let password = Password::Known(&password);
            return self.own_login(client, &startup, password).await;
        };

        self.program.may_send(&binding)?;
        let release = slot
            .left
            .run_until_cancelled(self.release(&binding, &startup));
        let (url, loan) = release.await.ok_or(Refusal::Left)??;
        let session = async {
            let password = Password::Known(url.password.expose().as_bytes());
            self.program.ledger.allowed(self.to, Some(&binding.name));
            self.relay(client, &startup, &url.user, password, &url.security)
                .await
        };
        let session = self.program.until_withdrawn(&binding, session);
        let Some(loan) = loan else {
            return session.await?.map(drop);
        };
        let ended = tokio::select! {
            biased;
            () = loan.revoked() => return Err(Refusal::Revoked.into()),
            ended = session => ended?,
        };
        loan.close_session(matches!(ended, Ok(true)));
        ended.map(drop)
    }

    fn time_limit(&self) -> u64 {
        self.program.limits.slow_sender_seconds
    }

    fn account(&self) -> Option<&Account> {
        self.bindings.first()?.account.as_ref()
    }

    fn security(&self) -> Security {
        let account = self.account();
        account.map(|it| it.security.clone()).unwrap_or_default()
    }

    /// Agrees on TLS. `None` if the program only came to cancel a query.
    async fn open(&mut self, client: &mut Stream) -> Result<Option<Startup>, Failure> {
        loop {
            match Opening::read(client).await? {
                Opening::Startup(startup) => return Ok(Some(startup)),
                Opening::Cancel(packet) => {
                    let mut link = self.link(&self.security()).await?;
                    link.stream.write_all(&packet).await?;
                    link.stream.shutdown().await?;
                    return Ok(None);
                }
                Opening::Ssl if !self.has_tls && self.offers_tls().await? => {
                    let ca = self.program.ca.as_ref().ok_or(invalid("there is no CA"))?;
                    let config = ca.server_config(&self.to.host).map_err(io::Error::other)?;
                    let mut config = Arc::unwrap_or_clone(config);
                    config.alpn_protocols = vec![b"postgresql".to_vec()];
                    client.write_all(b"S").await?;
                    let plain = std::mem::replace(client, Box::new(tokio::io::empty()));
                    *client = Box::new(TlsAcceptor::from(Arc::new(config)).accept(plain).await?);
                    self.has_tls = true;
                }
                Opening::Ssl | Opening::Gss => client.write_all(b"N").await?,
            }
        }
    }

    /// We offer TLS if the database does, so that the program's own `sslmode` keeps its meaning.
    async fn offers_tls(&self) -> Result<bool, Failure> {
        let Some(Account { offers_tls, .. }) = self.account() else {
            return Ok(false);
        };
        if !offers_tls.load(Relaxed) {
            let agrees = tls::ask_for_tls(&mut self.dial().await?).await?;
            offers_tls.fetch_or(agrees, Relaxed);
        }
        Ok(offers_tls.load(Relaxed))
    }

    async fn release(
        &self,
        binding: &Binding,
        startup: &Startup,
    ) -> Result<(DatabaseUrl, Option<Box<dyn Loan>>), Failure> {
        let (url, loan) = match &binding.source {
            Source::Live(value) => (value.get(), None),
            Source::Lent(lender) => {
                let connect = Connect {
                    to: self.to,
                    user: &startup.user,
                    database: &startup.database,
                    replicates: startup.replicates(),
                };
                let (url, loan) = lender.lend_url(connect).await.map_err(Failure::Told)?;
                (url, Some(loan))
            }
        };
        let name = &binding.name;
        let url = DatabaseUrl::parse(url.expose())
            .map_err(|why| invalid(format!("the URL in the secret {name:?} {why}")))?;
        if !url.host.is(&self.to.host) || url.port != self.to.port {
            let why = format!("the secret {name:?} now names another host, so start again");
            return Err(invalid(why).into());
        }
        Ok((url, loan))
    }

    /// A login that the program has by itself works if it may reach the database anyway.
    async fn own_login(
        &self,
        client: &mut Stream,
        startup: &Startup,
        password: Password<'_>,
    ) -> Result<(), Failure> {
        if !self.route.any_tcp {
            return Err(Refusal::NotThePlaceholder(self.bindings[0].name.clone()).into());
        }
        self.program.ledger.allowed(self.to, None);
        let security = self.security();
        let relayed = self.relay(client, startup, &startup.user, password, &security);
        relayed.await.map(drop)
    }

    /// Returns whether the database accepted the login.
    async fn relay(
        &self,
        client: &mut Stream,
        startup: &Startup,
        user: &str,
        password: Password<'_>,
        security: &Security,
    ) -> Result<bool, Failure> {
        let login = async {
            let mut link = self.link(security).await?;
            let host = &self.to.host;
            let answer = log_in(&mut link, host, security, startup, user, password, client).await?;
            Ok((link.stream, answer))
        };
        let (mut database, answer) = in_time(self.time_limit(), login).await?;
        client.write_all(&answer).await?;
        client.flush().await?;
        let is_accepted = answer.starts_with(&[AUTHENTICATION]);
        if is_accepted {
            let _ = copy_bidirectional_with_sizes(client, &mut database, BUFFER, BUFFER).await;
        }
        Ok(is_accepted)
    }

    async fn link(&self, security: &Security) -> Result<Link, Failure> {
        let stream = self.dial().await?;
        let host = self.to.host.bare();
        let ca_files = &self.program.ca_files;
        Ok(tls::secure(stream, &host, security, self.has_tls, ca_files).await?)
    }

    async fn dial(&self) -> Result<Stream, Failure> {
        let dialled = self.program.dial(self.to, self.route, Carries::Plain).await;
        dialled.map_err(|unreached| match unreached {
            Unreached::Refused(why) => Failure::Told(format!("mcp-valet refused: {why}")),
            Unreached::Failed(error) => {
                Failure::Told(format!("mcp-valet found that the host {error}"))
            }
        })
    }
}

async fn in_time<T>(
    seconds: u64,
    step: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let late = format!("the login took over {seconds} s (limits.slow_sender_seconds)");
    let ended = timeout(Duration::from_secs(seconds), step).await;
    ended.map_err(|_| invalid(late))?
}
