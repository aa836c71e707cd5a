//! Takes each use of one placeholder through the gate, and then gives the login.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use chrono::{TimeDelta, Utc};
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::header::{AUTHORIZATION, HeaderValue};
use serde_json::json;
use tokio::sync::Mutex;

use super::class::{self, Api, Classed, Client, NPM_AUDITS, Unnamed};
use super::fetch::{Credential, Fetcher, Source, aws_credential};
use super::refusal;
use crate::audit::Outcome;
use crate::catalog::logins::pgpass::{self, ANY};
use crate::config::{Host, HttpsRequest, Risk, Service};
use crate::egress::{self, AwsClaim, AwsSession, BoxFuture, Connect, Request, Stop};
use crate::hosted::{Named, Pass, RequestGate};
use crate::plan::Hints;
use crate::scrub::Scrubber;
use crate::secret::Secret;
use crate::vault::Live;

/// A login is fetched again this long before it expires.
const MARGIN: TimeDelta = TimeDelta::minutes(2);

/// What all placeholders of one login share.
pub(super) struct Desk {
    pub slug: String,
    pub gate: RequestGate,
    pub fetcher: Fetcher,
    pub scrubber: Scrubber,
    pub notice: Arc<dyn Fn(&str) + Send + Sync>,
    pub largest_body: usize,
}

pub(super) struct Lender {
    desk: Arc<Desk>,
    kind: Kind,
    origin: Origin,
    /// Locked during a fetch, so that requests side by side run the tool once.
    fetched: Mutex<Option<Credential>>,
    /// The service has rejected the login, which the owner may have renewed since.
    is_stale: Arc<AtomicBool>,
}

pub(super) enum Kind {
    /// With the host that serves git.
    Forge(Host),
    /// With the registry's path.
    Npm(String),
    Aws,
    Postgres,
}

pub(super) enum Origin {
    /// A secret of the attempt.
    Secret(Live),
    Tool(Source),
    Pgpass,
}

/// A request or a session that the gate has let pass.
struct Loan {
    pass: Pass,
    is_stale: Arc<AtomicBool>,
    /// The statuses by which the service may have rejected the login.
    rejections: &'static [u16],
}

impl Lender {
    pub(super) fn new(desk: &Arc<Desk>, kind: Kind, origin: Origin) -> Arc<Self> {
        Arc::new(Self {
            desk: desk.clone(),
            kind,
            origin,
            fetched: Mutex::default(),
            is_stale: Arc::default(),
        })
    }

    async fn http(&self, request: &mut Request) -> Result<Secret, Stop> {
        let claim = AwsClaim::of(&request.head);
        let api = match (&self.kind, &claim) {
            (Kind::Forge(host), _) => Api::Forge {
                git: host.is(&request.to.host),
            },
            (Kind::Npm(base), _) => Api::Npm { base },
            (Kind::Aws, Some(claim)) => Api::Aws {
                service: &claim.service,
                is_s3: claim.is_s3(),
            },
            (Kind::Aws | Kind::Postgres, _) => return Err(Stop::Broken),
        };
        let (client, lent) = match self.classify(api, request).await? {
            Ok(Classed { names, client }) => (client, self.lend(names).await),
            Err(why) => (Client::Api, Err(self.refuse_unnamed(request, &why))),
        };
        let (credential, loan) = match lent {
            Ok(lent) => lent,
            Err(text) => {
                // These tools read no reply until they have sent all, and take a closed connection
                // for a reason to try again.
                while let Some(Ok(_)) = request.body.frame().await {}
                let response = refusal::response(api, &client, &request.head.headers, &text);
                return Err(Stop::Answered(response));
            }
        };
        request.loans.push(loan);
        let mut values = credential.values.into_iter();
        let first = values.next().ok_or(Stop::Broken)?;
        let Some(key) = values.next() else {
            as_bearer(request);
            return Ok(first);
        };
        let session = AwsSession {
            key_id: first,
            token: values.next(),
        };
        request.head.extensions.insert(session);
        Ok(key)
    }

    /// Reads no more of the body than the name needs. The inner error says why there is none.
    async fn classify(
        &self,
        api: Api<'_>,
        request: &mut Request,
    ) -> Result<Result<Classed, String>, Stop> {
        let Request { head, to, body, .. } = request;
        let target = HttpsRequest::new(&head.method, &to.host, to.port, &head.uri, &head.headers);
        let host = to.host.to_string();
        let largest = self.desk.largest_body;
        let mut wanted = 0;
        loop {
            let length = body.read_ahead(wanted).await?.len();
            let body_is_whole = body.is_whole();
            let request = class::Request {
                host: &host,
                head,
                overridden: target.is_overridden(),
                body: body.read_ahead(0).await?,
                body_is_whole,
            };
            return Ok(match class::classify(api, request) {
                Ok(classed) => Ok(classed),
                Err(Unnamed::Uncertain(why)) => Err(why.into()),
                Err(Unnamed::NeedsBody) if length > largest || body_is_whole => Err(format!(
                    "its body is over {largest} bytes (limits.request_bytes)"
                )),
                Err(Unnamed::NeedsBody) => {
                    wanted = largest.min(2 * length);
                    continue;
                }
            });
        }
    }

    fn refuse_unnamed(&self, request: &Request, why: &str) -> String {
        let head = &request.head;
        let name = format!("{} {}", head.method, head.uri.path());
        let why = format!("it cannot be classed with certainty, since {why}");
        let named = named(name, false, "{}".into());
        self.desk.gate.refuse("http", &named, &why)
    }

    /// The error is for the tool to print.
    async fn lend(
        &self,
        names: Vec<class::Named>,
    ) -> Result<(Credential, Box<dyn egress::Loan>), String> {
        let names = names.into_iter();
        let names = Vec::from_iter(names.map(|it| named(it.name, it.is_read, it.arguments)));
        let bytes = names.first().map_or(0, |it| it.arguments.len());
        let pass = self.desk.gate.decide("http", &names, bytes).await?;
        let credential = self.credential().await;
        // AWS answers 400 to a session token that has expired, and to much else.
        let expires_unseen = |it: &Credential| it.values.len() > 2 && it.expires.is_none();
        let rejections: &[u16] = match credential.as_ref().is_ok_and(expires_unseen) {
            true => &[400, 401, 403],
            false => &[401, 403],
        };
        self.loan(pass, credential, rejections)
    }

    fn loan<T>(
        &self,
        pass: Pass,
        found: Result<T, String>,
        rejections: &'static [u16],
    ) -> Result<(T, Box<dyn egress::Loan>), String> {
        match found {
            Ok(found) => {
                let loan = Loan {
                    pass,
                    is_stale: self.is_stale.clone(),
                    rejections,
                };
                Ok((found, Box::new(loan)))
            }
            Err(why) => {
                pass.close(Outcome::ServerDown, 0);
                let text = format!("cannot lend {}: {why}", self.desk.slug);
                (self.desk.notice)(&text);
                Err(format!("mcp-valet {text}"))
            }
        }
    }

    async fn credential(&self) -> Result<Credential, String> {
        let credential = match (&self.origin, &self.kind) {
            (Origin::Tool(source), _) => self.fetch(source).await?,
            (Origin::Secret(value), Kind::Aws) => aws_credential(value.get().expose())
                .ok_or("its secret is not what a credential_process prints")?,
            (Origin::Secret(value), _) => return Ok(value.get().into()),
            (Origin::Pgpass, _) => return Err("it is only for PostgreSQL".into()),
        };
        // Of several values the first is a key's ID, which is no secret.
        let secrets = credential.values.iter();
        for value in secrets.skip(usize::from(credential.values.len() > 1)) {
            let _ = self.desk.scrubber.add(&self.desk.slug, value);
        }
        Ok(credential)
    }

    async fn fetch(&self, source: &Source) -> Result<Credential, String> {
        let mut fetched = self.fetched.lock().await;
        let is_stale = self.is_stale.swap(false, Relaxed);
        let expires_soon = |it: &Credential| it.expires.is_some_and(|at| at - Utc::now() < MARGIN);
        fetched.take_if(|it| is_stale || expires_soon(it));
        let credential = match fetched.take() {
            Some(credential) => credential,
            None => self.desk.fetcher.fetch(source).await?,
        };
        Ok(fetched.insert(credential).clone())
    }

    async fn database(
        &self,
        connect: Connect<'_>,
    ) -> Result<(Secret, Box<dyn egress::Loan>), String> {
        let Connect {
            to, user, database, ..
        } = connect;
        let arguments = json!({"host": to.to_string(), "user": user, "database": database});
        let named = named(format!("connect {database}"), false, arguments.to_string());
        if connect.replicates {
            let why = "a connection for replication reads every database";
            return Err(self.desk.gate.refuse("postgres", &named, why));
        }
        let pass = self.desk.gate.decide("postgres", &[named], 0).await?;
        let url = match &self.origin {
            Origin::Secret(value) => Ok(value.get()),
            _ => from_pgpass(connect)
                .ok_or_else(|| format!("~/.pgpass has no line for {user} there")),
        };
        self.loan(pass, url, &[])
    }
}

/// As libpq would log in for the owner.
fn from_pgpass(connect: Connect) -> Option<Secret> {
    let Connect {
        to, user, database, ..
    } = connect;
    let is = |field: &str, value: &str| field == ANY || field == value;
    let text = pgpass::FILE.text();
    let entry = pgpass::entries(&text).find(|entry| {
        (is(&entry.host, &to.host.bare()) || entry.host.parse().is_ok_and(|it| to.host.is(&it)))
            && is(&entry.port, &to.port.to_string())
            && is(&entry.database, database)
            && is(&entry.user, user)
    })?;
    Some(pgpass::url(user, entry.password.expose(), &to.to_string()))
}

/// We cannot tell whether a push is forced or a mutation destroys, so what is not a read is as a tool
/// without annotations.
pub(crate) fn hints_of(is_read: bool) -> Hints {
    match is_read {
        true => Hints::of_class(Risk::Read),
        false => Hints::default(),
    }
}

/// For a name without its request.
pub(crate) fn is_named_as_a_read(service: Service, name: &str) -> bool {
    match (service, name.split_once(' ')) {
        (Service::Aws | Service::Postgres, _) | (_, None) => false,
        (Service::Npm, Some(("POST", path))) => NPM_AUDITS.iter().any(|it| path.ends_with(it)),
        (_, Some((verb, _))) => matches!(verb, "GET" | "HEAD" | "query" | "fetch"),
    }
}

fn named(name: String, is_read: bool, arguments: String) -> Named {
    Named {
        name,
        hints: hints_of(is_read),
        arguments: arguments.into(),
    }
}

/// glab sends a token from its variable in a header in which GitLab takes no OAuth token.
fn as_bearer(request: &mut Request) {
    let headers = &mut request.head.headers;
    let token = headers.remove("private-token");
    let bearer =
        token.map(|token| HeaderValue::from_bytes(&[b"Bearer ", token.as_bytes()].concat()));
    if let Some(Ok(bearer)) = bearer {
        headers.insert(AUTHORIZATION, bearer);
    }
}

impl egress::Lender for Lender {
    fn lend<'a>(&'a self, request: &'a mut Request) -> BoxFuture<'a, Result<Secret, Stop>> {
        Box::pin(self.http(request))
    }

    fn lend_url<'a>(
        &'a self,
        connect: Connect<'a>,
    ) -> BoxFuture<'a, Result<(Secret, Box<dyn egress::Loan>), String>> {
        Box::pin(self.database(connect))
    }

    fn rotate(&self, value: &Secret) {
        if let Origin::Secret(live) = &self.origin {
            live.set(value.clone());
        }
    }
}

impl egress::Loan for Loan {
    fn revoked(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.pass.revoked())
    }

    fn close_request(self: Box<Self>, status: Option<StatusCode>, reply_bytes: usize) {
        let status = status.map(|status| status.as_u16());
        if status.is_some_and(|status| self.rejections.contains(&status)) {
            self.is_stale.store(true, Relaxed);
        }
        let outcome = match status {
            Some(..400) => Outcome::Ok,
            Some(_) => Outcome::Error,
            None => Outcome::ServerDown,
        };
        self.pass.close(outcome, reply_bytes);
    }

    fn close_session(self: Box<Self>, was_accepted: bool) {
        let outcome = if was_accepted {
            Outcome::Ok
        } else {
            Outcome::Error
        };
        self.pass.close(outcome, 0);
    }
}
