//! Drives the real proxy, gate and upstream with a paused clock, through seeded runs of calls,
//! cancels, time-outs, disconnects, grants, leases, approvals, crashes and rotations, with a lazy
//! server or an eager one, beside the connections that logins and placeholders hold open.

mod attempt;
mod world;

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config as Cases, RngSeed};
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use self::attempt::{Attempt, LEASE};
use self::world::{Account, TOOLS, World, mark, say};
use super::Answer;
use super::failure::Cause;
use super::proxy::{Envelope, Next, Proxy, Session};
use super::reply::Outbound;
use crate::authority::Regrant;
use crate::wire::{Era, Message};

#[derive(Debug, Clone)]
enum Event {
    /// A session, where 2 is none; one of few ids, so that they collide; and a tool.
    Call(usize, u8, &'static str),
    Cancel(Index),
    Disconnect(Index),
    /// The server may answer a request twice, or after it was given up.
    Reply(Index),
    Progress(Index),
    Elicit(Index),
    Grant([&'static str; 2]),
    Answer(bool),
    Deaf(bool),
    Wait(u64),
    Crash,
    /// To this account, with a value that starts the server or one that does not.
    Rotate(u8, bool),
    List,
    Renew,
    /// A request with one of the agent's logins, whose connection then stays open.
    Borrow(&'static str),
    /// The same with a placeholder: the server's, or the agent's.
    Present(Option<&'static str>),
}

fn event() -> impl Strategy<Value = Event> {
    let decision = || select(&["allow", "allow", "confirm", "deny"][..]);
    prop_oneof![
        10 => (0..3_usize, 0..2_u8, select(&TOOLS[..])).prop_map(|(s, id, tool)| Event::Call(s, id, tool)),
        2 => any::<Index>().prop_map(Event::Cancel),
        2 => any::<Index>().prop_map(Event::Disconnect),
        5 => any::<Index>().prop_map(Event::Reply),
        2 => any::<Index>().prop_map(Event::Progress),
        2 => any::<Index>().prop_map(Event::Elicit),
        4 => [decision(), decision()].prop_map(Event::Grant),
        1 => Just(Event::Grant(["deny"; 2])),
        4 => prop::bool::weighted(0.8).prop_map(Event::Answer),
        3 => any::<bool>().prop_map(Event::Deaf),
        2 => (0..8_000_u64).prop_map(Event::Wait),
        1 => Just(Event::Crash),
        2 => (0..3_u8, prop::bool::weighted(0.7)).prop_map(|(to, works)| Event::Rotate(to, works)),
        4 => Just(Event::List),
        3 => Just(Event::Renew),
        3 => select(&TOOLS[..]).prop_map(Event::Borrow),
        2 => select(&[Some("s"), None][..]).prop_map(Event::Present),
    ]
}

fn snapshot(grant: [&str; 2]) -> Value {
    let entries =
        |verbs| json!({"entries": [{"resource_type": "mcp:s", "selector": "*", "verbs": verbs}]});
    let all = entries(json!({"*": "allow"}));
    json!({"dispatchable": grant != ["deny"; 2], "root_grant": all, "persona_allow_list": all,
        "agent_grant": entries(Value::from_iter(TOOLS.into_iter().zip(grant))),
        "resources": [{"resource_type": "mcp:s", "selector": "*", "in_contract_scope": true}]})
}

fn message(mut value: Value) -> Message {
    value["jsonrpc"] = "2.0".into();
    Message::from_client(value.to_string().into(), 16).unwrap()
}

fn value(message: Outbound) -> Value {
    serde_json::from_slice(&message.into_parts().concat()).unwrap()
}

fn envelope(session: Option<Arc<Session>>) -> Envelope {
    Envelope {
        era: Era::Legacy,
        session,
        headers: None,
        may_stream: true,
    }
}

async fn session(proxy: &Arc<Proxy>) -> Arc<Session> {
    let params = json!({"capabilities": {"elicitation": {}}});
    let request = message(json!({"id": 0, "method": "initialize", "params": params}));
    let mut exchange = proxy.request(request, envelope(None));
    let Next::End(reply) = poll_fn(|cx| exchange.poll_next(cx)).await else {
        panic!()
    };
    proxy.session(reply.session.unwrap().as_bytes()).unwrap()
}

async fn list(proxy: &Arc<Proxy>, session: &Arc<Session>) -> Vec<Value> {
    let request = message(json!({"id": "list", "method": "tools/list"}));
    let mut exchange = proxy.request(request, envelope(Some(session.clone())));
    loop {
        if let Next::End(reply) = poll_fn(|cx| exchange.poll_next(cx)).await {
            let tools = value(reply.message)["result"]["tools"].take();
            return serde_json::from_value(tools).unwrap_or_default();
        }
    }
}

struct Client {
    id: u8,
    session: Option<Arc<Session>>,
    /// Gives every message of the exchange.
    received: JoinHandle<Vec<Value>>,
}

/// `mark` is the call's own: it is in the arguments, and the server repeats it.
fn call(
    proxy: &Arc<Proxy>,
    session: Option<Arc<Session>>,
    id: u8,
    tool: &str,
    mark: usize,
    token: usize,
) -> Client {
    let params =
        json!({"name": tool, "arguments": {"mark": mark}, "_meta": {"progressToken": token}});
    let request = message(json!({"id": id, "method": "tools/call", "params": params}));
    let mut exchange = proxy.request(request, envelope(session.clone()));
    let received = tokio::spawn(async move {
        let mut received = Vec::new();
        loop {
            match poll_fn(|cx| exchange.poll_next(cx)).await {
                Next::Message(message) => received.push(value(message)),
                Next::End(reply) => {
                    received.push(value(reply.message));
                    return received;
                }
            }
        }
    });
    Client {
        id,
        session,
        received,
    }
}

fn server_says(event: &Event, call: &Value, step: usize) -> Value {
    let progress =
        json!({"progressToken": call["params"]["_meta"]["progressToken"], "mark": mark(call)});
    match event {
        Event::Reply(_) => json!({"id": call["id"], "result": {"mark": mark(call)}}),
        Event::Progress(_) => json!({"method": "notifications/progress", "params": progress}),
        _ => json!({"id": step, "method": "elicitation/create", "params": {}}),
    }
}

async fn run(is_lazy: bool, events: Vec<Event>) {
    let world = World::default();
    let caches = tempfile::tempdir().unwrap();
    let caches = is_lazy.then(|| caches.path());
    if let Some(caches) = caches {
        // Earlier attempts have left the lists of two accounts, and none of the third.
        for number in 0..2 {
            let earlier = Attempt::new(&World::default(), number, Some(caches));
            assert!(earlier.proxy.gate.tools().await.is_ok());
        }
    }
    let mut attempt = Attempt::new(&world, 0, caches);
    attempt.run_lease();
    let proxy = attempt.proxy.clone();
    let authority = attempt.authority.clone();
    let mut account = 0;
    let seen = &*world.0;
    let sessions = [session(&proxy).await, session(&proxy).await];
    let mut clients: Vec<Client> = Vec::new();
    // Each call's session and progress token.
    let mut tokens: Vec<(usize, usize)> = Vec::new();
    // Calls that the server answered while they were open, which must get that answer.
    let mut answered = BTreeSet::new();
    for (step, event) in events.iter().enumerate() {
        match event {
            Event::Call(session, id, tool) => {
                // A session's tokens differ from each other, and are those of the other session.
                let token = tokens.iter().filter(|(own, _)| own == session).count();
                tokens.push((*session, token));
                let session = sessions.get(*session).cloned();
                clients.push(call(&proxy, session, *id, tool, clients.len(), token));
            }
            Event::Cancel(_) | Event::Disconnect(_) if clients.is_empty() => {}
            Event::Cancel(which) => {
                let Client { id, session, .. } = which.get(&clients);
                let cancel =
                    json!({"method": "notifications/cancelled", "params": {"requestId": id}});
                proxy.accept(message(cancel), session.as_ref());
            }
            Event::Disconnect(which) => which.get(&clients).received.abort(),
            Event::Reply(which) | Event::Progress(which) | Event::Elicit(which) => {
                let calls = seen.lock().calls.clone();
                if !calls.is_empty() {
                    let (inbox, call) = which.get(&calls);
                    if matches!(event, Event::Reply(_))
                        && !clients[mark(call)].received.is_finished()
                    {
                        answered.insert(mark(call));
                    }
                    say(&**inbox, server_says(event, call, step));
                }
            }
            Event::Grant(grant) => {
                let snapshot = serde_json::from_value(snapshot(*grant)).unwrap();
                authority.regrant(Regrant {
                    snapshot: Some(snapshot),
                    limit: None,
                });
                proxy.authority_changed();
                seen.lock().grant = *grant;
                proxy.gate.settled().await;
            }
            Event::Answer(yes) => {
                let mut seen = seen.lock();
                if let Some((mark, reply)) = seen.questions.pop() {
                    seen.approved.extend(yes.then_some(mark));
                    let _ = reply.send(if *yes {
                        Answer::Yes { by: "test".into() }
                    } else {
                        Answer::No {
                            by: "test".into(),
                            reason: None,
                        }
                    });
                }
            }
            Event::Deaf(true) => seen.lock().deaf = true,
            Event::Deaf(false) => {
                seen.lock().deaf = false;
                seen.lock().read_queue();
            }
            Event::Wait(millis) => sleep(Duration::from_millis(*millis)).await,
            Event::Crash => {
                let newest = seen.lock().processes.last().cloned();
                newest.inspect(|inbox| inbox.closed(Cause::NoResponse));
            }
            &Event::Rotate(number, is_valid) => {
                let next = Account {
                    world: world.clone(),
                    number,
                    is_valid,
                };
                let must_start = proxy.gate.is_asleep();
                let identity = next.identity();
                match proxy.gate.replace(Arc::new(next), identity).await {
                    Ok(()) => {
                        assert!(
                            is_valid || !must_start,
                            "a sleeping server took a bad value"
                        );
                        account = number;
                    }
                    Err(error) => assert!(!is_valid, "{error}"),
                }
            }
            Event::List => {
                let was_asleep = proxy.gate.is_asleep();
                let tools = list(&proxy, &sessions[0]).await;
                let is_own = |tool: &Value| tool["description"] == account;
                assert!(tools.iter().all(is_own), "{tools:?} are not {account}'s");
                assert!(!was_asleep || !tools.is_empty() && proxy.gate.is_asleep());
            }
            Event::Renew => {
                authority.renew();
                seen.lock().leased_until = Some(tokio::time::Instant::now() + LEASE);
            }
            Event::Borrow(tool) => attempt.borrow(tool),
            Event::Present(holder) => attempt.present(*holder),
        }
        // With a paused clock this returns once every other task is idle.
        sleep(Duration::from_millis(1)).await;
        attempt.assert_all_that_is_open_is_permitted();
        let seen = seen.lock();
        assert!(
            seen.grant != ["deny"; 2] || seen.running == 0,
            "it runs while revoked"
        );
    }
    sleep(Duration::from_secs(60)).await;

    let count = clients.len() + attempt.finish().await;
    for (mark, client) in clients.into_iter().enumerate() {
        assert!(client.received.is_finished(), "call {mark} never ended");
        let received = match client.received.await {
            Err(error) if error.is_cancelled() => continue,
            received => received.unwrap(),
        };
        let (response, before) = received.split_last().unwrap();
        assert!(
            response["method"].is_null() && response["id"] == client.id,
            "{received:?}"
        );
        let own = answered.contains(&mark).then_some(mark);
        assert_eq!(response["result"]["mark"], json!(own), "{response}");
        for message in before {
            if message["method"].as_str().unwrap() == "notifications/progress" {
                // The progress of a call whose stream has ended may come with another of its session.
                let about = message["params"]["mark"].as_u64().unwrap() as usize;
                let (session, token) = tokens[about];
                assert!(about == mark || session == tokens[mark].0 && session < sessions.len());
                assert_eq!(message["params"]["progressToken"], token);
            }
        }
    }
    // A server's question outlives a call that ended well, until its session does.
    sessions
        .iter()
        .for_each(|session| proxy.end_session(session));
    assert!(proxy.is_idle());
    let seen = seen.lock();
    assert!(
        seen.ungranted.is_empty(),
        "sent without a verdict: {:?}",
        seen.ungranted
    );
    let marks = BTreeSet::from_iter(seen.calls.iter().map(|(_, call)| mark(call)));
    assert_eq!(marks.len(), seen.calls.len(), "a call was replayed");
    assert_eq!(seen.records, count, "each call is recorded once");
}

#[tokio::test(start_paused = true)]
async fn each_call_times_out_at_its_own_deadline() {
    let proxy = Attempt::new(&World::default(), 0, None).proxy;
    // The second overlaps the first, and the third comes when nothing has waited for a while.
    let time = async |after: u64| {
        sleep(Duration::from_secs(after)).await;
        let sent = tokio::time::Instant::now();
        let received = call(&proxy, None, 0, "a", 0, 0).received.await.unwrap();
        assert!(received[0].to_string().contains("call_timeout_seconds"));
        sent.elapsed().as_secs()
    };
    assert_eq!(tokio::join!(time(0), time(3), time(40)), (10, 10, 10));
}

proptest! {
    #![proptest_config(Cases { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Cases::default() })]

    #[test]
    fn every_request_gets_one_answer_and_none_is_sent_without_a_verdict_that_holds(is_lazy in any::<bool>(), events in prop::collection::vec(event(), 1..60)) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(run(is_lazy, events));
    }
}
