//! The Rust API, from a program that is not mcp-valet.

use std::sync::Arc;

use mcp_valet::{Attempt, Config, Event, Options, Remember};
use serde_json::json;
use tokio::task::spawn_blocking;

use super::{is_running, one_server, snapshot};
use crate::support::{BINARY, Client, assert_contains, wait_until};

async fn next<T>(attempt: &Attempt, wanted: impl Fn(Event) -> Option<T>) -> T {
    loop {
        if let Some(found) = wanted(attempt.next_event().await.expect("more events")) {
            return found;
        }
    }
}

async fn client(attempt: &Attempt) -> Client {
    let ready = next(attempt, |event| {
        if let Event::Ready(ready) = event {
            Some(ready)
        } else {
            None
        }
    })
    .await;
    assert!(!format!("{ready:?}").contains(&ready.bearer));
    Client::new(ready.servers[0].url.as_ref().unwrap(), &ready.bearer)
}

#[tokio::test]
async fn a_runner_starts_answers_rotates_regrants_and_stops() {
    let scratch = one_server("", "default = 'confirm'");
    let config = Config::load(&scratch.path("valet.toml")).unwrap();
    let attempt = Attempt::start(config, Options::new(BINARY, scratch.state_dir()));
    let client = client(&attempt).await;
    let call = |mut client: Client| {
        spawn_blocking(move || client.call("env", json!({"name": "TOKEN"})).to_string())
    };

    let first = call(client.clone());
    let question = next(&attempt, |event| {
        if let Event::Confirm(question) = event {
            Some(question)
        } else {
            None
        }
    })
    .await;
    attempt
        .answer(question.id, true, Some(Remember::Tool))
        .unwrap();
    assert_contains(&first.await.unwrap(), "[redacted:token]");
    attempt
        .rotate("token", "second-made-up-token")
        .await
        .unwrap();
    assert_contains(&call(client.clone()).await.unwrap(), "[redacted:token]");
    attempt
        .set_grants(&snapshot(&[("s", json!({"echo": "allow"}))]).to_string())
        .unwrap();
    assert_contains(&call(client).await.unwrap(), "not granted");

    attempt.stop().await;
    assert!(!is_running(&scratch.expand("$WORK/log")));
    assert_eq!(
        attempt
            .rotate("token", "third-made-up-token")
            .await
            .unwrap_err()
            .code,
        "attempt_ended"
    );
    assert!(mcp_valet::health(&scratch.state_dir())[0].started);
    let calls = std::iter::from_fn(|| attempt.try_next_event())
        .filter(|event| matches!(event, Event::Call(_)));
    assert_eq!(calls.count(), 3);
    assert!(attempt.next_event().await.is_none());
}

#[tokio::test]
async fn dropping_an_attempt_ends_it() {
    let scratch = one_server("", "default = 'allow'");
    let config = Config::load(&scratch.path("valet.toml")).unwrap();
    let attempt = Attempt::start(config, Options::new(BINARY, scratch.state_dir()));
    client(&attempt).await;
    let marker = scratch.expand("$WORK/log");
    assert!(is_running(&marker));
    drop(attempt);
    spawn_blocking(move || wait_until("its server is gone", || !is_running(&marker)))
        .await
        .unwrap();
}

#[tokio::test]
async fn a_wrong_keeper_is_named() {
    let scratch = one_server("", "default = 'allow'\nrequired = true");
    let config = Config::load(&scratch.path("valet.toml")).unwrap();
    let attempt = Attempt::start(config, Options::new("/bin/true", scratch.state_dir()));
    let error = next(&attempt, |event| {
        if let Event::Error(error) = event {
            Some(error)
        } else {
            None
        }
    })
    .await;
    assert!(error.fatal);
    assert_contains(&error.message, "keeper");
}

#[test]
fn an_attempt_can_be_shared_between_threads() {
    fn shared<T: Send + Sync>() {}
    fn sent(_: impl Send) {}
    shared::<Attempt>();
    shared::<Event>();
    let _ =
        |attempt: &Attempt| sent((attempt.next_event(), attempt.rotate("", ""), attempt.stop()));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn on_many_threads_calls_go_on_through_rotations_until_they_are_revoked() {
    let scratch = one_server("", "default = 'confirm'");
    let config = Config::load(&scratch.path("valet.toml")).unwrap();
    let attempt = Arc::new(Attempt::start(
        config,
        Options::new(BINARY, scratch.state_dir()),
    ));
    let mut client = client(&attempt).await;
    let owner = attempt.clone();
    let calls = tokio::spawn(async move {
        let mut calls = 0;
        while let Some(event) = owner.next_event().await {
            match event {
                Event::Confirm(question) => owner.answer(question.id, true, None).unwrap(),
                Event::Call(_) => calls += 1,
                _ => {}
            }
        }
        calls
    });
    let agents = [(); 4].map(|()| {
        let mut client = client.clone();
        spawn_blocking(move || {
            for _ in 0..20 {
                assert_eq!(
                    client.text("env", json!({"name": "TOKEN"})),
                    "[redacted:token]"
                );
            }
        })
    });
    for round in 0..3 {
        let value = format!("made-up-token-{round}");
        attempt.rotate("token", &value).await.unwrap();
    }
    for agent in agents {
        agent.await.unwrap();
    }
    attempt
        .apply_grants(&snapshot(&[]).to_string())
        .await
        .unwrap();
    let refusal = spawn_blocking(move || client.refusal("env", json!({})));
    assert_contains(&refusal.await.unwrap(), "not granted");
    attempt.stop().await;
    assert_eq!(
        (calls.await.unwrap(), super::reached(&scratch).len()),
        (81, 80)
    );
    assert!(!is_running(&scratch.expand("$WORK/log")));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn on_many_threads_a_refused_call_takes_no_other_calls_place() {
    let rules =
        "default = 'allow'\nrestrict = [{ tools = ['get_item'], args.n.max = 9, max_calls = 1 }]";
    let scratch = one_server("", rules);
    let config = Config::load(&scratch.path("valet.toml")).unwrap();
    let attempt = Attempt::start(config, Options::new(BINARY, scratch.state_dir()));
    let mut client = client(&attempt).await;
    let agents = [(); 4].map(|()| {
        let mut client = client.clone();
        spawn_blocking(move || {
            for _ in 0..20 {
                let refusal = client.refusal("get_item", json!({"n": 10}));
                assert!(!refusal.contains("used up"), "{refusal}");
            }
        })
    });
    for agent in agents {
        agent.await.unwrap();
    }
    let allowed = spawn_blocking(move || client.text("get_item", json!({"n": 1})));
    assert_eq!(allowed.await.unwrap(), "get_item");
    attempt.stop().await;
}
