//! Decides each call, asks the owner where the grant says so, and records what happened.

use std::borrow::Cow;
use std::collections::VecDeque;

use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::caller::Caller;
use super::catalog::Catalog;
use super::failure::code;
use super::owner::{Answer, Question};
use super::reply::Reply;
use super::site::Site;
use crate::audit::{Call, Outcome, Sent};
use crate::config::Decision;
use crate::plan::{Hints, Policy, Verdict};
use crate::text::sha256;
use crate::wire::{Field, Json, Message};

/// What a request is about, as the grant names it.
pub(super) enum Subject<'a> {
    Tool(Cow<'a, str>),
    Resource(Cow<'a, str>),
    Prompt(Cow<'a, str>),
    Method(Cow<'a, str>),
}

impl<'a> Subject<'a> {
    /// The error names the parameter that is missing.
    pub(super) fn of(request: &'a Message) -> Result<Self, &'static str> {
        let params = request.params();
        let name = || request.field(Field::Name).string().ok_or("name");
        match &*request.method() {
            "tools/call" => name().map(Self::Tool),
            "prompts/get" => name().map(Self::Prompt),
            "resources/read" | "resources/subscribe" | "resources/unsubscribe" => {
                params.get("uri").string().map(Self::Resource).ok_or("uri")
            }
            "completion/complete" => {
                let target = params.get("ref");
                match (
                    target.get("type").string().as_deref(),
                    target.get("name"),
                    target.get("uri"),
                ) {
                    (Some("ref/prompt"), name, uri) if !uri.exists() => {
                        name.string().map(Self::Prompt)
                    }
                    (Some("ref/resource"), _, uri) => uri.string().map(Self::Resource),
                    _ => None,
                }
                .ok_or("ref")
            }
            _ => Ok(Self::Method(request.method())),
        }
    }

    pub(super) fn verdict(&self, site: &Site, catalog: Option<&Catalog>) -> Verdict {
        let policy = site.policy.borrow();
        match (self, catalog) {
            (Self::Tool(name), Some(catalog)) => tool_verdict(site, &policy, catalog, name),
            (Self::Tool(name), None) => policy.tool(name, Hints::default()),
            (Self::Resource(uri), _) => policy.resource(uri),
            (Self::Prompt(name), _) => policy.prompt(name),
            (Self::Method(_), _) => policy.other_method(),
        }
    }

    /// Whether the verdict is a denial that nothing the server says could change.
    pub(super) fn is_denied_outright(&self, site: &Site) -> bool {
        let (hints_matter, usable) = {
            let policy = site.policy.borrow();
            (policy.uses_hints(), policy.usable())
        };
        !(matches!(self, Self::Tool(_)) && hints_matter && usable)
            && self.verdict(site, None).decision == Decision::Deny
    }

    fn label(&self) -> Cow<'_, str> {
        match self {
            Self::Tool(name) | Self::Method(name) => Cow::Borrowed(name),
            Self::Resource(uri) => format!("resource:{uri}").into(),
            Self::Prompt(name) => format!("prompt:{name}").into(),
        }
    }
}

/// The one decision behind both a tool's place in the list and its call.
pub(super) fn tool_verdict(site: &Site, policy: &Policy, catalog: &Catalog, name: &str) -> Verdict {
    let entry = catalog.get(name);
    let verdict = policy.tool(name, entry.map(|entry| entry.hints).unwrap_or_default());
    let rule = match (entry, site.pins.as_ref().map(|pins| pins.get(name))) {
        _ if verdict.decision == Decision::Deny => return verdict,
        (None, _) if catalog.lookalike(name).is_some() || name.contains(char::is_control) => {
            "the name could be mistaken for another tool's"
        }
        (_, None) => return verdict,
        (Some(entry), Some(Some(pinned))) if entry.digest() == pinned => return verdict,
        (_, Some(Some(_))) => "valet.lock: the tool has changed since it was pinned",
        (_, Some(None)) => "valet.lock: the tool is not pinned",
    };
    Verdict {
        decision: Decision::Deny,
        rule: rule.into(),
        ..verdict
    }
}

/// One call's way through the gate. It is recorded when this is dropped, however that comes.
pub(super) struct Passage<'a> {
    site: &'a Site,
    caller: &'a Caller,
    pub subject: Subject<'a>,
    id: u64,
    recorded: bool,
    began: Instant,
    verdict: Option<Verdict>,
    approver: Option<&'static str>,
    outcome: Outcome,
    reply_bytes: usize,
}

pub(super) enum Step {
    Go,
    /// Time has passed, so decide again.
    Again,
    Stop(Reply),
}

impl<'a> Passage<'a> {
    pub(super) fn new(site: &'a Site, caller: &'a Caller, subject: Subject<'a>) -> Self {
        let (began, outcome) = (Instant::now(), Outcome::Cancelled);
        Self {
            site,
            caller,
            subject,
            id: site.host.next_call(),
            recorded: false,
            began,
            verdict: None,
            approver: None,
            outcome,
            reply_bytes: 0,
        }
    }

    /// `Go` comes without waiting, so that the decision still holds when the call is sent.
    pub(super) async fn decide(&mut self, catalog: Option<&Catalog>) -> Step {
        let verdict = self
            .verdict
            .insert(self.subject.verdict(self.site, catalog));
        match verdict.decision {
            Decision::Allow => self.record_sent().await,
            Decision::Confirm if self.approver.is_some() => self.record_sent().await,
            Decision::Confirm => Box::pin(self.confirm(catalog)).await,
            Decision::Deny => {
                let why = format!("is not granted ({})", verdict.rule);
                self.refuse(
                    Outcome::Refused,
                    &why,
                    "Do not try it again; go on without it.",
                )
            }
        }
    }

    /// A call that someone approved is in the log before its server has it.
    async fn record_sent(&mut self) -> Step {
        if std::mem::replace(&mut self.recorded, true) {
            return Step::Go;
        }
        self.site.host.owner.sent(self.record());
        if self.approver.is_none() {
            return Step::Go;
        }
        self.site.host.owner.flushed().await;
        Step::Again
    }

    fn record(&self) -> Sent {
        let Self { site, caller, .. } = *self;
        let verdict = (self.verdict.clone()).unwrap_or_else(|| self.subject.verdict(site, None));
        Sent {
            call: self.id,
            server: site.slug.clone(),
            method: match self.subject {
                Subject::Tool(_) => "tools/call".into(),
                _ => caller.request.method().into_owned().into(),
            },
            tool: self.subject.label().into_owned(),
            decision: verdict.decision.as_str(),
            rule: verdict.rule,
            approver: self.approver.map(String::from),
        }
    }

    async fn confirm(&mut self, catalog: Option<&Catalog>) -> Step {
        let Self { site, caller, .. } = *self;
        if let Some(by) = site.continuations.take(&caller.request) {
            self.approver = Some(by);
            return Step::Again;
        }
        let mut policy = site.policy.subscribe();
        let Verdict { rule, risk, .. } = self.subject.verdict(site, catalog);
        let shown = match self.subject {
            Subject::Tool(_) => caller.request.field(Field::Arguments),
            _ => caller.request.params(),
        };
        let shown = if shown.exists() { shown.raw() } else { b"{}" };
        let shown = site
            .host
            .scrubber
            .json(bytes::Bytes::copy_from_slice(shown));
        let Ok(arguments) = RawValue::from_string(String::from_utf8_lossy(&shown).into()) else {
            return self.refuse(
                Outcome::Refused,
                "has arguments that cannot be shown to the owner",
                "",
            );
        };
        let tool = site.scrub(&self.subject.label());
        let question = Question {
            call: self.id,
            server: site.slug.to_string(),
            tool,
            arguments,
            rule: rule.clone(),
            risk,
        };
        let regranted = async {
            while policy.changed().await.is_ok()
                && self.subject.verdict(site, catalog).decision == Decision::Confirm
            {}
        };
        let answer = tokio::select! {
            biased;
            // Nobody would see the result, so the owner is not kept waiting.
            () = caller.left.wait() => return Step::Stop(Reply::new(bytes::Bytes::new())),
            () = regranted => return Step::Again,
            answer = site.host.owner.ask(question) => answer,
        };
        match answer {
            Answer::Yes { by } => {
                self.approver = Some(by);
                Step::Again
            }
            Answer::No { by } => {
                self.approver = Some(by);
                self.refuse(
                    Outcome::Declined,
                    "was declined by the owner",
                    "Do not try it again; go on without it.",
                )
            }
            Answer::TimedOut => self.refuse(
                Outcome::Declined,
                "needs the owner's approval, and no answer came in time (confirm_timeout_seconds)",
                "Go on without it, and say that it is waiting for approval.",
            ),
            Answer::NobodyToAsk => self.refuse(
                Outcome::Refused,
                &format!("needs the owner's approval ({rule}), and there is nobody to ask"),
                "Go on without it. To allow it, the owner can run `mcp-valet approve` in another \
                 terminal, set an `approver`, or add it to the server's `allow` list.",
            ),
        }
    }

    fn refuse(&mut self, outcome: Outcome, why: &str, next: &str) -> Step {
        let Self { site, caller, .. } = *self;
        let (id, label) = (
            caller.request.id(),
            site.excerpt(self.subject.label().as_bytes()),
        );
        let text = format!(
            "Error: \"{label}\" on the MCP server \"{}\" {why}. The call did not run. {next}",
            site.slug
        );
        let reply = match self.subject {
            Subject::Tool(_) => Reply::tool_error(id, &text, caller.era),
            // Clients probe for optional methods, and know what to do with this code.
            Subject::Method(_) if outcome == Outcome::Refused => {
                Reply::error(id, code::NO_SUCH_METHOD, &text, caller.era)
            }
            _ => Reply::error(id, code::REFUSED, &text, caller.era),
        };
        Step::Stop(self.end(outcome, reply))
    }

    /// The server has asked the client for input, so the same call will come again.
    pub(super) fn expect_continuation(&self, response: &Message) {
        if let Some(by) = self.approver {
            self.site.continuations.add(
                &self.caller.request,
                response.result().get("requestState"),
                by,
            );
        }
    }

    pub(super) fn end(&mut self, outcome: Outcome, reply: Reply) -> Reply {
        (self.outcome, self.reply_bytes) = (outcome, reply.len());
        reply
    }
}

impl Drop for Passage<'_> {
    fn drop(&mut self) {
        let Self { site, caller, .. } = *self;
        let sent = self.record();
        site.host.owner.called(Call {
            call: sent.call,
            server: sent.server,
            method: sent.method,
            tool: sent.tool,
            decision: sent.decision,
            rule: sent.rule,
            approver: sent.approver,
            outcome: self.outcome.as_str(),
            request_bytes: caller.request.bytes().len(),
            reply_bytes: self.reply_bytes,
            duration_ms: self.began.elapsed().as_micros() as f64 / 1000.0,
        });
    }
}

/// Approved calls that a 2026 server has interrupted for input. Each may be sent once more, with
/// the same arguments and the server's state, without a second question.
#[derive(Default)]
pub(super) struct Continuations(Mutex<VecDeque<(String, &'static str)>>);

impl Continuations {
    fn add(&self, request: &Message, state: Json<'_>, by: &'static str) {
        let mut open = self.0.lock();
        open.truncate(63);
        open.push_front((Self::digest(request, state), by));
    }

    fn take(&self, request: &Message) -> Option<&'static str> {
        let state = request.params().get("requestState");
        if !state.exists() && !request.field(Field::InputResponses).exists() {
            return None;
        }
        let digest = Self::digest(request, state);
        let mut open = self.0.lock();
        let place = open.iter().position(|(own, _)| *own == digest)?;
        open.remove(place).map(|(_, by)| by)
    }

    fn digest(request: &Message, state: Json<'_>) -> String {
        let params = request.params();
        let state = state.string().unwrap_or_default();
        let call = [
            request.method_json(),
            params.get("name"),
            params.get("uri"),
            params.get("arguments"),
        ];
        sha256(&[&call.map(Json::raw).join(&b'\n')[..], state.as_bytes()].join(&b'\n'))
    }
}
