//! Serves one client request, by its method.

use std::collections::BTreeMap;
use std::sync::Arc;

use hyper::HeaderMap;

use super::caller::Caller;
use super::connection::{Connection, Patience, Status};
use super::failure::{Cause, Failure, code};
use super::gate::{Passage, Step, Subject};
use super::link::{Connector, Era};
use super::reply::{self, Reply};
use super::session::Session;
use super::site::{Host, Site};
use super::supervisor::Supervisor;
use super::{lists, mirror, modern};
use crate::audit::Outcome;
use crate::plan::Granted;
use crate::wire::{Field, Message, folded};

/// The methods whose names the gate relies on.
const KNOWN: [&str; 15] = [
    "initialize",
    "server/discover",
    "ping",
    "logging/setLevel",
    "tools/list",
    "tools/call",
    "prompts/list",
    "prompts/get",
    "resources/list",
    "resources/templates/list",
    "resources/read",
    "resources/subscribe",
    "resources/unsubscribe",
    "subscriptions/listen",
    "completion/complete",
];

/// How often a request that has not run follows its server to a new link.
const MOVES: u32 = 3;

pub(super) struct Service {
    pub site: Arc<Site>,
    pub supervisor: Supervisor,
}

/// A request and what the endpoint saw around it.
pub(super) struct Call {
    pub caller: Arc<Caller>,
    /// `None` if the request is not held to them.
    pub headers: Option<Box<HeaderMap>>,
}

/// How a request ends when it does not end in the server's response.
pub(super) enum Early {
    Reply(Reply),
    Failure(Failure),
}

impl<T: Into<Failure>> From<T> for Early {
    fn from(failure: T) -> Self {
        Self::Failure(failure.into())
    }
}

impl Service {
    pub(super) fn new(
        host: &Arc<Host>,
        granted: &Granted,
        connector: Box<dyn Connector>,
        pins: Option<BTreeMap<String, String>>,
    ) -> Arc<Self> {
        let site = Site::new(host, granted, pins);
        let supervisor = Supervisor::new(&site, connector, granted.server().protocol);
        Arc::new(Self { site, supervisor })
    }

    /// Always ends, and in exactly one response.
    pub(super) async fn answer(self: Arc<Self>, call: Call) -> Reply {
        let (site, caller) = (&self.site, &call.caller);
        let (id, limit) = (caller.request.id(), site.host.limits.calls_in_flight);
        let Some(_admitted) = site.clients.admit(site.next_id(), caller, limit) else {
            let what = format!("already has {limit} calls in flight (limits.calls_in_flight)");
            return Reply::failure(id, &Failure::before_running(Cause::Limit, what), &site.slug);
        };
        tokio::select! {
            biased;
            () = caller.cancelled() => {
                Reply::error(id, code::CANCELLED, "Error: the call was cancelled. It may have run.", caller.era)
            }
            ended = self.by_method(&call) => match ended {
                Ok(reply) | Err(Early::Reply(reply)) => reply,
                Err(Early::Failure(failure)) => Reply::failure(id, &failure, &site.slug),
            },
        }
    }

    async fn by_method(&self, call: &Call) -> Result<Reply, Early> {
        let caller = &call.caller;
        let (id, era) = (caller.request.id(), caller.era);
        let method = caller.request.method();
        let no_such_method = || Reply::error(id, code::NO_SUCH_METHOD, "Method not found", era);
        if !KNOWN.contains(&&*method) {
            let folded = folded(&method);
            if folded.starts_with("notifications/")
                || KNOWN
                    .iter()
                    .any(|known| known.eq_ignore_ascii_case(&folded))
            {
                return Ok(no_such_method());
            }
        }
        match (&*method, era) {
            ("initialize", Era::Legacy) => Box::pin(self.initialize(call)).await,
            (
                "initialize" | "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe",
                Era::Modern,
            )
            | ("server/discover" | "subscriptions/listen", Era::Legacy) => {
                self.connection_for(call).await?;
                Ok(no_such_method())
            }
            ("subscriptions/listen", _) => Box::pin(self.listen(call)).await,
            ("resources/subscribe", _) => Box::pin(self.subscribe(call)).await,
            ("resources/unsubscribe", _) => Box::pin(self.unsubscribe(call)).await,
            ("logging/setLevel", _) => Box::pin(self.set_level(call)).await,
            ("ping" | "server/discover", _) => Box::pin(self.ungated(call)).await,
            (list, _) if list.ends_with("/list") && KNOWN.contains(&list) => {
                Box::pin(self.ungated(call)).await
            }
            _ => self.gated(call).await.map(|(reply, _)| reply),
        }
    }

    /// The server's connection, if the request is a valid one of the server's era.
    pub(super) async fn connection_for(&self, call: &Call) -> Result<Arc<Connection>, Early> {
        let connection = self.supervisor.ready().await?;
        let request = &call.caller.request;
        if connection.era() != call.caller.era {
            let headers = call.headers.clone().unwrap_or_default();
            return Err(Early::Reply(modern::other_era(
                &self.site,
                request,
                &headers,
                connection.era(),
            )));
        }
        if let (Era::Modern, Some(headers)) = (connection.era(), &call.headers) {
            modern::validate(request, headers).map_err(Early::Reply)?;
        }
        Ok(connection)
    }

    async fn initialize(&self, call: &Call) -> Result<Reply, Early> {
        let connection = self.connection_for(call).await?;
        let request = &call.caller.request;
        let asked = request.params().get("protocolVersion");
        let result = connection
            .handshake
            .get()
            .ok_or_else(Failure::moved)?
            .initialize_result(asked);
        let session = Session::new(request.params().get("capabilities"));
        let limit = self.site.host.limits.sessions;
        if !self.site.clients.add_session(&session, limit) {
            let what = format!("already has {limit} MCP sessions (limits.sessions)");
            return Err(Failure::before_running(Cause::Limit, what).into());
        }
        Ok(Reply {
            session: Some(session.id.clone()),
            ..Reply::new(reply::result(request.id(), &result))
        })
    }

    /// What always passes: a ping, discovery and the lists.
    async fn ungated(&self, call: &Call) -> Result<Reply, Early> {
        let caller = &call.caller;
        let method = caller.request.method();
        let mut moves = 0;
        let response = loop {
            let connection = match self.connection_for(call).await {
                Err(early) => return lists::while_revoked(&self.site, caller).ok_or(early),
                Ok(connection) => connection,
            };
            let response = match &*method {
                "tools/list" => lists::tools(&connection, caller).await,
                _ => forward(&connection, caller, &caller.request).await,
            };
            if !may_move(&response, &mut moves) {
                break lists::filter(&connection, &method, response?)?;
            }
        };
        let response = if method == "server/discover" {
            modern::discovered(response)?
        } else {
            response
        };
        Ok(Reply::relay(&response, caller.request.id(), caller.era))
    }

    /// Sends `request` in place of the client's own.
    pub(super) async fn relay(&self, call: &Call, request: &Message) -> Result<Message, Early> {
        let mut moves = 0;
        loop {
            let response = forward(&*self.connection_for(call).await?, &call.caller, request).await;
            if !may_move(&response, &mut moves) {
                return Ok(response?);
            }
        }
    }

    /// What the grant decides. Also says whether the server gave a result.
    pub(super) async fn gated(&self, call: &Call) -> Result<(Reply, bool), Early> {
        let Call { caller, .. } = call;
        let (site, id) = (&*self.site, caller.request.id());
        let subject = match Subject::of(&caller.request) {
            Ok(subject) => subject,
            Err(key) => {
                self.connection_for(call).await?;
                let text = format!(
                    "Invalid params: \"{key}\" is missing or malformed. The call did not run."
                );
                return Ok((
                    Reply::error(id, code::INVALID_PARAMS, &text, caller.era),
                    false,
                ));
            }
        };
        let mut passage = Passage::new(site, caller, subject);
        let (outcome, reply) = match self.pass(call, &mut passage).await {
            Ok(response) => match modern::forbidden_question(site, id, &response) {
                Some(refusal) => (Outcome::Error, refusal),
                None => {
                    if modern::needs_input(&response) {
                        passage.expect_continuation(&response);
                    }
                    let reply = Reply::relay(&response, id, caller.era);
                    (outcome_of(&response), reply)
                }
            },
            Err(Early::Reply(reply)) => return Ok((reply, false)),
            Err(Early::Failure(failure)) => {
                (failure.outcome(), Reply::failure(id, &failure, &site.slug))
            }
        };
        Ok((passage.end(outcome, reply), matches!(outcome, Outcome::Ok)))
    }

    async fn pass(&self, call: &Call, passage: &mut Passage<'_>) -> Result<Message, Early> {
        let (site, caller) = (&*self.site, &call.caller);
        let (request, id) = (&caller.request, caller.request.id());
        let invalid =
            |passage: &mut Passage<'_>, reply| Early::Reply(passage.end(Outcome::Error, reply));
        let mut moves = 0;
        loop {
            // A server that is down is not started for a call that would be refused anyway.
            if self.supervisor.current().is_none()
                && passage.subject.is_denied_outright(site)
                && let Step::Stop(refusal) = passage.decide(None).await
            {
                return Err(Early::Reply(refusal));
            }
            let connection = match self.connection_for(call).await {
                Err(Early::Reply(reply)) => return Err(invalid(passage, reply)),
                other => other?,
            };
            let catalog = match &passage.subject {
                Subject::Tool(name) => match lists::catalog(&connection, Some(name)).await {
                    listed if may_move(&listed, &mut moves) => continue,
                    Err(_) if passage.subject.is_denied_outright(site) => None,
                    listed => Some(listed?),
                },
                _ => None,
            };
            let mirrored = match (&passage.subject, &catalog) {
                (Subject::Tool(name), Some(catalog)) if caller.era == Era::Modern => {
                    catalog.get(name).map_or(&[][..], |entry| &entry.mirrored)
                }
                _ => &[],
            };
            if caller.era == Era::Modern
                && let Some(Err(text)) = call
                    .headers
                    .as_ref()
                    .map(|headers| mirror::check_custom(request, headers, mirrored))
            {
                return Err(invalid(
                    passage,
                    Reply::bad_request(id, code::HEADER_MISMATCH, &text),
                ));
            }
            // Also in a 2025 request, since a server of both eras might read them there.
            if let Some(feature) = modern::forbidden_answer(site, request) {
                let text = format!(
                    "Error: {feature} is not among this server's client_features. The call did not run."
                );
                return Err(invalid(
                    passage,
                    Reply::error(id, code::REFUSED, &text, caller.era),
                ));
            }
            match passage.decide(catalog.as_deref()).await {
                Step::Go => {}
                Step::Again => continue,
                Step::Stop(refusal) => return Err(Early::Reply(refusal)),
            }
            // A server that died while its tools were being listed has not seen this call.
            if connection.status() != Status::Open && moves < MOVES {
                moves += 1;
                continue;
            }
            let headers = mirror::headers(request, caller.era, mirrored);
            let response = connection
                .request(request, headers, Some(caller), Patience::Call)
                .await;
            if !may_move(&response, &mut moves) {
                return Ok(response?);
            }
        }
    }
}

async fn forward(
    connection: &Connection,
    caller: &Arc<Caller>,
    request: &Message,
) -> Result<Message, Failure> {
    let headers = mirror::headers(request, caller.era, &[]);
    connection
        .request(request, headers, Some(caller), Patience::Call)
        .await
}

fn may_move<T>(result: &Result<T, Failure>, moves: &mut u32) -> bool {
    let moved = matches!(
        result,
        Err(Failure {
            cause: Cause::Moved,
            ..
        })
    ) && *moves < MOVES;
    *moves += u32::from(moved);
    moved
}

fn outcome_of(response: &Message) -> Outcome {
    if response.error().exists() {
        Outcome::Error
    } else if response.field(Field::IsError).is_true() {
        Outcome::ToolError
    } else {
        Outcome::Ok
    }
}
