//! Requests that leave state in the server, which its clients share and its restarts lose.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::connection::{Patience, Status};
use super::dispatch::{Call, Early, Service};
use super::failure::{Cause, Failure};
use super::gate::{Passage, Step, Subject};
use super::link::Era;
use super::mirror;
use super::modern::SUBSCRIPTION_KEY;
use super::reply::{self, Reply};
use super::session::{Level, Session};
use crate::audit::Outcome;
use crate::wire::{Field, Json, quote};

impl Service {
    /// The server logs for the most verbose session, and each session's level is applied here.
    pub(super) async fn set_level(&self, call: &Call) -> Result<Reply, Early> {
        let caller = &call.caller;
        let mut request = caller.request.clone();
        if let Some(level) = Level::parse(request.params().get("level")) {
            if let Some(session) = &caller.session {
                *session.level.lock() = Some(level);
            }
            let least = self
                .site
                .clients
                .level()
                .map_or(level, |others| others.min(level));
            request = request.with(&["params", "level"], quote(least.name()).as_bytes())?;
        }
        Ok(Reply::relay(
            &self.relay(call, &request).await?,
            request.id(),
            caller.era,
        ))
    }

    pub(super) async fn subscribe(&self, call: &Call) -> Result<Reply, Early> {
        let caller = &call.caller;
        let limit = self.site.host.limits.calls_in_flight;
        let wanted = caller
            .session
            .as_ref()
            .zip(caller.request.params().get("uri").string());
        if wanted
            .as_ref()
            .is_some_and(|(session, _)| session.subscriptions.lock().len() >= limit)
        {
            let what = format!(
                "already has {limit} subscriptions from this session (limits.calls_in_flight)"
            );
            return Err(Failure::before_running(Cause::Limit, what).into());
        }
        let budget = &self.site.host.budget;
        let mut lease = budget.lease();
        if !lease.grow_to(wanted.as_ref().map_or(0, |(_, uri)| uri.len())) {
            let what = format!("has subscriptions that do not fit in {budget}");
            return Err(Failure::before_running(Cause::Limit, what).into());
        }
        let (reply, subscribed) = self.gated(call).await?;
        if let Some((session, uri)) = wanted.filter(|_| subscribed) {
            session.subscriptions.lock().insert(uri.into(), lease);
        }
        Ok(reply)
    }

    pub(super) async fn unsubscribe(&self, call: &Call) -> Result<Reply, Early> {
        let caller = &call.caller;
        let uri = caller
            .request
            .params()
            .get("uri")
            .string()
            .unwrap_or_default();
        let held = caller
            .session
            .as_ref()
            .is_some_and(|session| session.subscriptions.lock().remove(&*uri).is_some());
        if self.site.clients.subscriptions().contains(&*uri) {
            return Ok(Reply::new(reply::result(caller.request.id(), b"{}")));
        }
        if !held {
            return Ok(self.gated(call).await?.0);
        }
        Ok(Reply::relay(
            &self.relay(call, &caller.request).await?,
            caller.request.id(),
            caller.era,
        ))
    }

    pub(super) fn end_session(&self, session: &Arc<Session>) {
        self.site.clients.end_session(session);
        let mut unwanted = std::mem::take(&mut *session.subscriptions.lock());
        let wanted = self.site.clients.subscriptions();
        unwanted.retain(|uri, _| !wanted.contains(uri));
        if let Some(connection) = self.supervisor.current().filter(|_| !unwanted.is_empty()) {
            tokio::spawn(async move {
                for (uri, _lease) in unwanted {
                    let _ = connection
                        .ask(Era::Legacy, "resources/unsubscribe", json!({"uri": uri}))
                        .await;
                }
            });
        }
    }

    /// A 2026 subscription. It leaves out what is not granted, and follows the server through
    /// restarts.
    pub(super) async fn listen(&self, call: &Call) -> Result<Reply, Early> {
        let caller = &call.caller;
        let mut connection = self.connection_for(call).await?;
        let mut request = caller.request.clone();
        let asked = caller
            .request
            .params()
            .get("notifications")
            .get("resourceSubscriptions");
        if asked.exists() {
            let (items, limit) = (asked.items(), self.site.host.limits.calls_in_flight);
            // Each is decided and recorded like a call, and nothing else runs meanwhile.
            if items.len() > limit {
                let what = format!(
                    "takes at most {limit} resources in one subscription (limits.calls_in_flight)"
                );
                return Err(Failure::before_running(Cause::Limit, what).into());
            }
            let mut granted = Vec::new();
            for item in items {
                let Some(uri) = item.string() else { continue };
                let mut passage = Passage::new(&self.site, caller, Subject::Resource(uri));
                let mut step = Step::Again;
                while let Step::Again = step {
                    step = passage.decide(None).await;
                }
                if let Step::Go = step {
                    passage.end(Outcome::Ok, Reply::new(bytes::Bytes::new()));
                    granted.push(item);
                }
            }
            request = request.with(
                &["params", "notifications", "resourceSubscriptions"],
                &Json::array(granted),
            )?;
        }
        loop {
            let headers = mirror::headers(&request, Era::Modern, &[]);
            match connection
                .request(&request, headers, Some(caller), Patience::Unlimited)
                .await
            {
                Ok(end) => {
                    let id = request.id();
                    let own = end.field(Field::Meta).get(SUBSCRIPTION_KEY).exists();
                    let end = if own {
                        end.with(&["result", "_meta", SUBSCRIPTION_KEY], id.raw())?
                    } else {
                        end
                    };
                    return Ok(Reply::relay(&end, id, Era::Modern));
                }
                Err(failure) if connection.status() == Status::Open => return Err(failure.into()),
                Err(Failure {
                    cause: Cause::Moved,
                    ..
                }) => {}
                // A remote server is reopened without a back-off of its own.
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
            connection = self.connection_for(call).await?;
        }
    }
}
