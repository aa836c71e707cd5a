//! Drives the real service with a scripted server and a paused clock, through seeded runs of
//! calls, cancels, time-outs, disconnects, crashes and rotations.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use parking_lot::Mutex;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config as Cases, RngSeed};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use super::caller::Caller;
use super::dispatch::{Call, Service};
use super::exchange::Exchange;
use super::inbox::Inbox;
use super::link::{BoxFuture, Connector, Era, Link, Outgoing, Withdrawn};
use super::session::Session;
use super::{Answer, Host, Owner, Question};
use crate::audit;
use crate::config::Config;
use crate::process::Keeper;
use crate::secret::{Scrubber, Secret};
use crate::wire::{Json, Message};

#[derive(Debug, Clone)]
enum Event {
    /// Session 2 is a caller without one. Few ids, so that they collide.
    Call {
        session: usize,
        id: u8,
    },
    Cancel(Index),
    Disconnect(Index),
    /// The server may answer a request twice, or after it was given up.
    Reply(Index),
    Progress(Index),
    Elicit(Index),
    Wait(u64),
    Crash,
    Rotate,
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        8 => (0..3_usize, 0..2_u8).prop_map(|(session, id)| Event::Call { session, id }),
        2 => any::<Index>().prop_map(Event::Cancel),
        2 => any::<Index>().prop_map(Event::Disconnect),
        5 => any::<Index>().prop_map(Event::Reply),
        3 => any::<Index>().prop_map(Event::Progress),
        2 => any::<Index>().prop_map(Event::Elicit),
        2 => (0..8_000_u64).prop_map(Event::Wait),
        1 => Just(Event::Crash),
        1 => Just(Event::Rotate),
    ]
}

/// Everything that the server's processes and the owner have seen.
#[derive(Default)]
struct Seen {
    processes: Vec<Inbox>,
    calls: Vec<(Inbox, Value)>,
    ids: BTreeSet<u64>,
    records: usize,
}

#[derive(Clone, Default)]
struct World(Arc<Mutex<Seen>>);

struct Process(World, Inbox);

fn say(inbox: &Inbox, mut message: Value) {
    message["jsonrpc"] = "2.0".into();
    inbox.bytes(message.to_string().into(), None);
}

impl Connector for World {
    fn connect<'a>(
        &'a self,
        _: &'a Host,
        inbox: Inbox,
    ) -> BoxFuture<'a, Result<Box<dyn Link>, String>> {
        self.0.lock().processes.push(inbox.clone());
        Box::pin(async { Ok(Box::new(Process(self.clone(), inbox)) as Box<dyn Link>) })
    }
}

impl Link for Process {
    fn send(&self, message: Outgoing) {
        let Some(id) = message.id else { return };
        assert!(self.0.0.lock().ids.insert(id), "an id was used twice");
        let request: Value = serde_json::from_slice(&message.bytes).unwrap();
        match request["method"].as_str().unwrap() {
            "tools/call" => self.0.0.lock().calls.push((self.1.clone(), request)),
            _ => say(
                &self.1,
                json!({"id": id, "result": {"tools": [{"name": "t"}]}}),
            ),
        }
    }

    fn withdraw(&self, _: u64) -> Withdrawn {
        Withdrawn::Sent
    }

    fn close(&self) -> BoxFuture<'_, String> {
        Box::pin(async { String::new() })
    }
}

impl Owner for World {
    fn started(&self, _: &str, _: bool) {}

    fn sent(&self, _: audit::Sent) {}

    fn flushed(&self) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }

    fn called(&self, _: audit::Call) {
        self.0.lock().records += 1;
    }

    fn notice(&self, _: &str, _: &str) {}

    fn ask(&self, _: Question) -> BoxFuture<'static, Answer> {
        Box::pin(async { Answer::NobodyToAsk })
    }
}

fn service(world: &World) -> Arc<Service> {
    let server = json!({"command": "unused", "allow": ["*"], "call_timeout_seconds": 10});
    let config = Config::from_json(&json!({"servers": {"s": server}}).to_string()).unwrap();
    let (bearer, keeper) = (Secret::new("bearer".into()), Keeper::at("unused".into()));
    let host = Host::new(
        bearer,
        Scrubber::default(),
        config.limits,
        keeper,
        Arc::new(world.clone()),
    );
    Service::new(
        &host,
        &crate::plan::plan(&config).granted()[0],
        Box::new(world.clone()),
        None,
    )
}

fn message(value: &Value) -> Message {
    Message::from_client(value.to_string().into(), 16).unwrap()
}

struct Client {
    id: u8,
    session: Option<Arc<Session>>,
    /// Gives every message of the HTTP response.
    received: JoinHandle<Vec<Value>>,
}

/// `mark` is the call's own: it is in the arguments, and the server repeats it.
fn call(service: &Arc<Service>, session: Option<Arc<Session>>, id: u8, mark: usize) -> Client {
    let params = json!({"name": "t", "arguments": {"mark": mark}, "_meta": {"progressToken": "p"}});
    let request =
        message(&json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}));
    let caller = Caller::new(request, Era::Legacy, session.clone(), true);
    let exchange = Exchange::call(
        service,
        Call {
            caller,
            headers: None,
        },
    );
    let received = tokio::spawn(async {
        let body = exchange
            .respond(true, hyper::HeaderMap::new())
            .await
            .into_body()
            .collect()
            .await
            .unwrap()
            .to_bytes();
        let lines = std::str::from_utf8(&body).unwrap().lines();
        let lines = lines.map(|line| line.strip_prefix("data: ").unwrap_or(line));
        lines
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect()
    });
    Client {
        id,
        session,
        received,
    }
}

fn server_does(event: &Event, inbox: &Inbox, call: &Value, step: usize) {
    let (params, mark) = (&call["params"], &call["params"]["arguments"]["mark"]);
    let progress = json!({"progressToken": params["_meta"]["progressToken"], "mark": mark});
    let message = match event {
        Event::Reply(_) => json!({"id": call["id"], "result": {"mark": mark}}),
        Event::Progress(_) => json!({"method": "notifications/progress", "params": progress}),
        _ => json!({"id": step, "method": "elicitation/create", "params": {}}),
    };
    say(inbox, message);
}

async fn run(events: Vec<Event>) {
    let world = World::default();
    let service = service(&world);
    let clients_of = &service.site.clients;
    let sessions = [(); 2].map(|()| Session::new(Json::new(br#"{"elicitation":{}}"#)));
    assert!(
        sessions
            .iter()
            .all(|session| clients_of.add_session(session, 2))
    );
    let mut clients: Vec<Client> = Vec::new();
    let mut connections = Vec::new();
    // Calls that the server answered while they were open, which must get that answer.
    let mut answered = BTreeSet::new();
    for (step, event) in events.iter().enumerate() {
        match event {
            Event::Call { session, id } => {
                clients.push(call(
                    &service,
                    sessions.get(*session).cloned(),
                    *id,
                    clients.len(),
                ));
            }
            Event::Cancel(which) | Event::Disconnect(which) if !clients.is_empty() => {
                let client = which.get(&clients);
                let params = json!({"requestId": client.id});
                let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params});
                match event {
                    Event::Cancel(_) => {
                        clients_of.cancel(client.session.as_ref(), &message(&cancel))
                    }
                    _ => client.received.abort(),
                }
            }
            Event::Reply(which) | Event::Progress(which) | Event::Elicit(which) => {
                let calls = world.0.lock().calls.clone();
                if !calls.is_empty() {
                    let (inbox, call) = which.get(&calls);
                    let mark = call["params"]["arguments"]["mark"].as_u64().unwrap() as usize;
                    if matches!(event, Event::Reply(_)) && !clients[mark].received.is_finished() {
                        answered.insert(mark);
                    }
                    server_does(event, inbox, call, step);
                }
            }
            Event::Wait(millis) => tokio::time::sleep(Duration::from_millis(*millis)).await,
            Event::Crash => {
                let newest = world.0.lock().processes.last().cloned();
                newest.inspect(|inbox| inbox.closed("crashed"));
            }
            Event::Rotate => service
                .supervisor
                .replace(Box::new(world.clone()))
                .await
                .unwrap(),
            Event::Cancel(_) | Event::Disconnect(_) => {}
        }
        // With a paused clock this returns once every other task is idle.
        tokio::time::sleep(Duration::from_millis(1)).await;
        connections.extend(service.supervisor.current());
    }
    tokio::time::sleep(Duration::from_secs(60)).await;

    let count = clients.len();
    for (mark, client) in clients.into_iter().enumerate() {
        assert!(client.received.is_finished(), "call {mark} never ended");
        let received = match client.received.await {
            Err(error) if error.is_cancelled() => continue,
            received => received.unwrap(),
        };
        let (response, before) = received.split_last().expect("a response");
        assert!(
            before.iter().all(|message| message["method"].is_string()),
            "{received:?}"
        );
        assert!(
            response["method"].is_null() && response["id"] == client.id,
            "{received:?}"
        );
        if answered.contains(&mark) {
            assert_eq!(response["result"]["mark"], mark, "{response}");
        } else {
            assert!(response["error"]["message"].is_string(), "{response}");
        }
        for progress in before
            .iter()
            .filter(|message| message["method"] == "notifications/progress")
        {
            assert_eq!(
                progress["params"],
                json!({"progressToken": "p", "mark": mark})
            );
        }
    }
    let seen = world.0.lock();
    let mut deliveries = BTreeSet::new();
    for (_, call) in &seen.calls {
        assert!(
            deliveries.insert(call["params"]["arguments"].to_string()),
            "{call} was replayed"
        );
    }
    assert_eq!(seen.records, count, "each call is recorded once");
    assert!(clients_of.callers(|_| true).is_empty());
    assert!(
        connections
            .iter()
            .all(|connection| connection.callers().is_empty())
    );
    // A question outlives a call that ended well, until its session does.
    sessions
        .iter()
        .for_each(|session| clients_of.end_session(session));
    assert!(clients_of.take_asks(|_, _| true).is_empty());
}

#[tokio::test(start_paused = true)]
async fn each_call_times_out_at_its_own_deadline() {
    let service = service(&World::default());
    // The second overlaps the first, and the third comes when nothing has waited for a while.
    let time = async |after: u64| {
        tokio::time::sleep(Duration::from_secs(after)).await;
        let sent = tokio::time::Instant::now();
        let received = call(&service, None, 0, 0).received.await.unwrap();
        assert!(received[0].to_string().contains("call_timeout_seconds"));
        sent.elapsed().as_secs()
    };
    assert_eq!(tokio::join!(time(0), time(3), time(40)), (10, 10, 10));
}

proptest! {
    #![proptest_config(Cases { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Cases::default() })]

    #[test]
    fn every_request_gets_exactly_one_answer_and_nothing_stays(events in prop::collection::vec(event(), 1..60)) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(run(events));
    }
}
