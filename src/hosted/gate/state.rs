//! What the gate's functions share.

use std::sync::Arc;

use super::audited;
use super::confirm::Continuations;
use super::decide::Decider;
use super::era::admit;
use super::grant::Grants;
use super::methods::follow::Follows;
use super::record::Record;
use super::refusal::Refusal;
use super::reply::inbound::Inbound;
use super::reply::request_state::RequestStates;
use super::request::{Request, Subject};
use super::restrict::Progress;
use crate::hosted::context::Context;
use crate::hosted::relayed::scrub_response;
use crate::hosted::reply::Reply;
use crate::hosted::upstream::{Connection, Supervisor};
use crate::wire::Message;

pub(super) struct State {
    pub context: Arc<Context>,
    pub grants: Arc<Grants>,
    pub upstream: Arc<Supervisor>,
    pub follows: Follows,
    pub request_states: RequestStates,
    pub inbound: Arc<Inbound>,
    pub continuations: Continuations,
    pub interrupted: Continuations<Progress>,
    pub decider: Decider,
    pub audit_arguments: Vec<String>,
}

impl State {
    /// The server's connection, if the request is a valid one of the server's era.
    pub(super) async fn connection_for(
        &self,
        request: &Request,
    ) -> Result<Arc<Connection>, Refusal> {
        let connection = self.upstream.ready_for(&request.message).await?;
        admit::validate(request, connection.era())?;
        Ok(connection)
    }

    pub(super) fn record<'a>(&'a self, request: &'a Request, subject: Subject<'a>) -> Record<'a> {
        let mut record = self.decider.open(request.action(subject));
        if let Subject::Tool(_) = record.action.subject {
            let names = &self.audit_arguments;
            let given = record.action.arguments;
            record.arguments = audited::arguments(names, given, &self.context.scrubber);
        }
        record
    }

    pub(super) async fn reply(
        &self,
        request: &Request,
        response: Message,
    ) -> Result<Reply, Refusal> {
        let response = scrub_response(&self.context, response).await?;
        Ok(Reply::relay(&response, request.message.id(), request.era))
    }
}
