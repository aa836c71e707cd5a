//! A scripted server and owner, which note all that reaches them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

use crate::audit;
use crate::hosted::context::Context;
use crate::hosted::failure::Cause;
use crate::hosted::owner::BoxFuture;
use crate::hosted::upstream::link::{Connector, Inbox, Link, Outgoing, Transport, Withdrawn};
use crate::hosted::{Answer, Owner, Question};
use crate::secret::Secret;
use crate::vault::Identity;

pub(super) const TOOLS: [&str; 2] = ["a", "b"];

#[derive(Default)]
pub(super) struct Seen {
    pub processes: Vec<Arc<dyn Inbox>>,
    pub running: usize,
    /// While it is, calls wait in `queued`, from where they can be taken back.
    pub deaf: bool,
    pub queued: Vec<(Arc<dyn Inbox>, Value)>,
    pub calls: Vec<(Arc<dyn Inbox>, Value)>,
    ids: BTreeSet<u64>,
    /// The decision for each of `TOOLS`.
    pub grant: [&'static str; 2],
    /// `None` without a lease.
    pub leased_until: Option<Instant>,
    /// By the mark of their call, as is `approved`.
    pub questions: Vec<(usize, oneshot::Sender<Answer>)>,
    pub approved: BTreeSet<usize>,
    /// The calls that arrived when no verdict let them.
    pub ungranted: Vec<Value>,
    pub records: usize,
}

pub(super) fn mark(call: &Value) -> usize {
    call["params"]["arguments"]["mark"].as_u64().unwrap() as usize
}

impl Seen {
    /// Whether any secret may be sent. A timer ends what is open, and it rounds up to a millisecond.
    pub(super) fn is_authorized(&self) -> bool {
        let is_leased = |until| Instant::now() <= until + Duration::from_millis(1);
        self.grant != ["deny"; 2] && self.leased_until.is_none_or(is_leased)
    }

    pub(super) fn permits(&self, tool: &str, mark: usize) -> bool {
        let decision = self.grant[TOOLS.iter().position(|own| *own == tool).unwrap()];
        let is_approved = decision == "confirm" && self.approved.contains(&mark);
        self.is_authorized() && (decision == "allow" || is_approved)
    }

    pub(super) fn read_queue(&mut self) {
        for (inbox, call) in std::mem::take(&mut self.queued) {
            if !self.permits(call["params"]["name"].as_str().unwrap(), mark(&call)) {
                self.ungranted.push(call.clone());
            }
            self.calls.push((inbox, call));
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct World(pub Arc<Mutex<Seen>>);

/// The server with one value of its secret, which its tools' descriptions give away.
#[derive(Clone)]
pub(super) struct Account {
    pub world: World,
    pub number: u8,
    pub is_valid: bool,
}

impl Account {
    pub(super) fn identity(&self) -> Identity {
        let value = Secret::new(format!("{} {}", self.number, self.is_valid));
        Identity::of(&[("key".to_owned(), value)].into())
    }
}

struct Process(Account, Arc<dyn Inbox>);

pub(super) fn say(inbox: &dyn Inbox, mut message: Value) {
    message["jsonrpc"] = "2.0".into();
    inbox.bytes(message.to_string().into(), None);
}

impl Connector for Account {
    fn connect<'a>(
        &'a self,
        _: &'a Context,
        inbox: Arc<dyn Inbox>,
    ) -> BoxFuture<'a, Result<Box<dyn Link>, Cause>> {
        if !self.is_valid {
            return Box::pin(async { Err(Cause::NoResponse) });
        }
        let mut seen = self.world.0.lock();
        seen.processes.push(inbox.clone());
        seen.running += 1;
        Box::pin(async { Ok(Box::new(Process(self.clone(), inbox)) as _) })
    }

    fn transport(&self) -> Transport {
        Transport::Stdio
    }
}

impl Link for Process {
    fn send(&self, message: Outgoing) -> Result<(), Cause> {
        let Some(id) = message.id else { return Ok(()) };
        let (mut seen, inbox) = (self.0.world.0.lock(), self.1.clone());
        assert!(seen.ids.insert(id), "an id was used twice");
        let request: Value = serde_json::from_slice(&message.bytes).unwrap();
        if request["method"] == "tools/call" {
            seen.queued.push((inbox, request));
        } else {
            let tools = TOOLS.map(|name| json!({"name": name, "description": self.0.number}));
            let result = json!({ "tools": tools });
            tokio::spawn(async move { say(&*inbox, json!({"id": id, "result": result})) });
        }
        if !seen.deaf {
            seen.read_queue();
        }
        Ok(())
    }

    fn withdraw(&self, id: u64) -> Withdrawn {
        if self.recall(id) {
            Withdrawn::Unsent
        } else {
            Withdrawn::Sent
        }
    }

    fn recall(&self, id: u64) -> bool {
        let queued = &mut self.0.world.0.lock().queued;
        queued.extract_if(.., |(_, call)| call["id"] == id).count() > 0
    }

    fn close(&self) -> BoxFuture<'_, String> {
        self.0.world.0.lock().running -= 1;
        Box::pin(async { String::new() })
    }
}

impl Owner for World {
    fn started(&self, _: &str, _: bool) {}

    fn sent(&self, _: audit::Sent) {}

    fn flushed(&self) -> BoxFuture<'static, ()> {
        Box::pin(sleep(Duration::from_millis(3)))
    }

    fn called(&self, _: audit::Call) {
        self.0.lock().records += 1;
    }

    fn notice(&self, _: &str, _: &str) {}

    fn ask(&self, question: Question) -> BoxFuture<'static, Answer> {
        let arguments: Value = serde_json::from_str(question.arguments.get()).unwrap();
        let mark = mark(&json!({"params": {"arguments": arguments}}));
        let (reply, answer) = oneshot::channel();
        self.0.lock().questions.push((mark, reply));
        Box::pin(async {
            timeout(Duration::from_secs(20), answer)
                .await
                .map_or(Answer::TimedOut, Result::unwrap)
        })
    }
}
