//! One attempt from start to end: its secrets, servers, questions and events.
//!
//! `startup` takes a file to running servers through the `steps` that `check` uses too, and `ready`
//! then tells the agent of them. Whatever leaves goes through `reporter`, which scrubs it.

#![forbid(unsafe_code)]

mod agent;
pub(crate) mod approvals;
pub(crate) mod check;
mod context;
mod error;
mod hooks;
mod lazy;
mod lifecycle;
mod load;
mod logins;
mod network;
mod options;
mod packages;
mod ready;
mod report;
mod servers;
pub(crate) mod sockets;
mod source;
mod startup;
mod steps;

use std::sync::Arc;

use serde_json::{Value, json};

pub use approvals::Answer;
use context::Context;
pub use error::Error;
use lifecycle::{Lifecycle, Phase};
pub use options::Options;
pub(crate) use options::{Mode, RunMode};
pub(crate) use ready::Prepared;
pub use report::event::{Confirm, End, Endpoint, Event, Ready, Remember, Status};
pub(crate) use report::outbox::Timed;

use crate::audit::Ending;
use crate::authority::Regrant;
use crate::config::{Config, ConfigError, Grant, GrantSnapshot};
use crate::hosted::StdioInput;
use crate::scrub::{Scrub, Scrubbed};
use crate::text::sha256;

/// A running attempt. Dropping it begins the tear-down; [`Attempt::stop`] also waits for it.
pub struct Attempt(Arc<Lifecycle>);

impl Attempt {
    /// Begins to plan, ask, fetch secrets and start servers. [`Event::Ready`] or a fatal
    /// [`Event::Error`] tells how that went.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime that has I/O and time enabled.
    pub fn start(mut config: Config, options: Options) -> Self {
        if matches!(options.mode, Mode::Sidecar) {
            startup::drop_agent_env(&mut config);
        }
        let lifecycle = Lifecycle::new(Context::new(config, options));
        tokio::spawn(lifecycle.clone().run());
        Self(lifecycle)
    }

    /// The id that its audit log has.
    pub fn id(&self) -> &str {
        &self.0.context.reporter.id
    }

    /// The next event, or `None` once the attempt has ended. Cancel-safe.
    pub async fn next_event(&self) -> Option<Event> {
        self.next_timed().await.map(|(event, _)| event)
    }

    pub(crate) async fn next_timed(&self) -> Option<Timed> {
        self.0.context.reporter.outbox.next().await
    }

    /// The next event, if one is waiting.
    pub fn try_next_event(&self) -> Option<Event> {
        self.try_next_timed().map(|(event, _)| event)
    }

    pub(crate) fn try_next_timed(&self) -> Option<Timed> {
        self.0.context.reporter.outbox.try_next()
    }

    /// Answers an [`Event::Confirm`].
    pub fn answer(&self, id: u64, allow: bool, remember: Option<Remember>) -> Result<(), Error> {
        let answer = Answer::new(allow);
        self.answer_with(id, Answer { remember, ..answer })
    }

    /// Like [`Attempt::answer`], with a reason for the model or a name for the log.
    pub fn answer_with(&self, id: u64, answer: Answer) -> Result<(), Error> {
        self.0.context.approvals.answer(id, answer)
    }

    /// Replaces the `grant_snapshot` with this JSON text, which decides every later hosted call.
    /// A revoked server may still be ending; [`Attempt::apply_grants`] waits for that.
    pub fn set_grants(&self, grant_snapshot: &str) -> Result<(), Error> {
        self.regrant(Some(grant_snapshot), None)
    }

    /// Replaces the snapshot, the limit or both in one step.
    fn regrant(&self, snapshot: Option<&str>, limit: Option<&str>) -> Result<(), Error> {
        let Context {
            reporter, servers, ..
        } = &self.0.context;
        let (regrant, warnings) = read_regrant(snapshot, limit).map_err(|error| {
            let message = format!("the grants stay as they were: {error}");
            self.scrub(Error::new("bad_op", message)).into_inner()
        })?;
        warnings.iter().for_each(|warning| reporter.notice(warning));
        let [digest, limit_digest] = [snapshot, limit].map(|text| Some(sha256(text?.as_bytes())));
        let direct = servers.set_grants(regrant);
        let fields =
            json!({"digest": digest, "runner_limit_digest": limit_digest, "not_hosted": direct});
        reporter.note("grants", fields);
        Ok(())
    }

    /// Like [`Attempt::set_grants`], and returns once no process of a revoked server is left.
    /// It does not wait for a rotation.
    pub async fn apply_grants(&self, grant_snapshot: &str) -> Result<(), Error> {
        self.apply(Some(grant_snapshot), None).await
    }

    /// Like [`Attempt::apply_grants`], for the JSON text of a new `runner_limit`.
    pub async fn apply_runner_limit(&self, runner_limit: &str) -> Result<(), Error> {
        self.apply(None, Some(runner_limit)).await
    }

    pub(crate) async fn apply(
        &self,
        snapshot: Option<&str>,
        limit: Option<&str>,
    ) -> Result<(), Error> {
        self.regrant(snapshot, limit)?;
        self.0.context.servers.settled().await;
        Ok(())
    }

    /// Lets calls go on for another `lease_seconds`. It fails if the attempt has no lease.
    pub fn renew(&self) -> Result<(), Error> {
        let is_renewed = self.0.context.authority.renew();
        let none = || Error::new("bad_op", "there is no lease to renew; set lease_seconds");
        is_renewed.then_some(()).ok_or_else(none)
    }

    /// Gives a secret a new value, and returns once that holds for every later call.
    pub async fn rotate(&self, name: &str, value: &str) -> Result<(), Error> {
        self.0
            .rotate(name, value)
            .await
            .map_err(|error| self.scrub(error).into_inner())
    }

    /// Ends the attempt, and returns once its processes are gone and its logs are written.
    pub async fn stop(&self) {
        self.0.stopping.send_replace(true);
        self.ended().await;
    }

    /// Like [`Attempt::stop`], with a reason for the audit log. The first one stands.
    pub(crate) async fn stop_because(&self, reason: Ending) {
        let _ = self.0.ending.set(reason);
        self.stop().await;
    }

    pub(crate) async fn ended(&self) {
        let _ = self
            .0
            .phase
            .subscribe()
            .wait_for(|phase| matches!(phase, Phase::Ended))
            .await;
    }

    pub(crate) fn scrub<T: Scrub>(&self, value: T) -> Scrubbed<T> {
        self.0.context.reporter.scrubber.scrub(value)
    }

    /// Serves the hosted servers on stdin and stdout, until stdin ends.
    pub(crate) async fn serve_stdio(
        &self,
        prefixed: bool,
        input: StdioInput,
    ) -> std::io::Result<()> {
        let Context {
            host,
            servers,
            approvals,
            ..
        } = &self.0.context;
        let servers = Vec::from_iter(servers.members().iter().map(|member| member.hosted.clone()));
        host.wait()
            .await
            .serve_stdio(&servers, prefixed, input, approvals.client.clone())
            .await
    }

    /// What the start is still waiting for, in words.
    pub(crate) fn awaited(&self) -> Vec<String> {
        self.0.context.servers.awaited()
    }

    /// `Some` from [`Event::Ready`] until the attempt ends.
    pub(crate) fn prepared(&self) -> Option<Arc<Prepared>> {
        match &*self.0.phase.borrow() {
            Phase::Running(prepared) => Some(prepared.clone()),
            Phase::Starting | Phase::Ending | Phase::Ended => None,
        }
    }

    pub(crate) fn note(&self, event: &str, fields: &Value) {
        self.0.context.reporter.note(event, fields.clone());
    }
}

/// From the JSON texts of a `grant_snapshot` and a `runner_limit`, with their warnings.
fn read_regrant(
    snapshot: Option<&str>,
    limit: Option<&str>,
) -> Result<(Regrant, Vec<String>), ConfigError> {
    let (snapshot, first) = snapshot.map(GrantSnapshot::from_json).transpose()?.unzip();
    let (limit, second) = limit.map(Grant::runner_limit).transpose()?.unzip();
    let regrant = Regrant {
        snapshot: snapshot.map(Arc::new),
        limit: limit.map(Arc::new),
    };
    Ok((regrant, first.into_iter().chain(second).flatten().collect()))
}

impl Drop for Attempt {
    fn drop(&mut self) {
        self.0.stopping.send_replace(true);
    }
}
