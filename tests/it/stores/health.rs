use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Map, Value, json};

use super::{ONE_SERVER, assert_private, blocks, serve, with_state};
use crate::support::{Scratch, assert_contains};

fn starts(scratch: &Scratch) -> Vec<(String, bool)> {
    let ran = scratch.run(&["health", "--json"]).expect_code(0);
    assert_eq!(ran.stderr, "");
    let entry = |e: &Value| (e["slug"].as_str().unwrap().to_owned(), e["started"] == true);
    ran.json().as_array().unwrap().iter().map(entry).collect()
}

fn servers(prefix: &str, count: usize) -> Value {
    let server = |n| {
        (
            format!("{prefix}{n}"),
            json!({"command": "$FIXTURE", "default": "allow"}),
        )
    };
    json!({"servers": (0..count).map(server).collect::<Map<_, _>>()})
}

#[test]
fn version_1_is_read_as_the_manual_shows_and_is_added_to() {
    let scratch = with_state("state-v1");
    assert_eq!(
        scratch.run(&["health", "--json"]).stdout,
        blocks("logs.md", "json")[0]
    );
    assert_contains(
        &scratch.run(&["health"]).stdout,
        "linear  no       2026-12-01T09:30:01Z",
    );

    scratch.attempt(ONE_SERVER);
    let mut attempt = scratch.serve();
    let event = attempt.event("health");
    attempt.finish();
    assert_eq!(
        event["tool_servers"],
        scratch.run(&["health", "--json"]).json()
    );
    assert_eq!(starts(&scratch).len(), 3);
}

#[test]
fn with_no_log_the_array_is_empty_and_nothing_is_made() {
    let scratch = Scratch::new();
    assert_eq!(starts(&scratch), []);
    assert!(!scratch.state_dir().exists());
}

#[test]
fn a_failed_start_is_recorded_without_its_cause() {
    let scratch = Scratch::new();
    scratch.attempt("[servers.s]\ncommand = '/no/such/program'\ndefault = 'allow'");
    let mut attempt = scratch.serve();
    attempt.ready();
    attempt.finish();
    assert_eq!(starts(&scratch), [("s".into(), false)]);
    let path = scratch.state_dir().join("health.json");
    assert!(!fs::read_to_string(&path).unwrap().contains("program"));
    assert_private(&path);
}

#[test]
fn attempts_at_once_lose_none_of_each_others_starts() {
    let scratch = Scratch::new();
    let mut attempts =
        ["a", "b", "c", "d", "e", "f"].map(|name| serve(&scratch, &servers(name, 5)));
    attempts
        .iter_mut()
        .for_each(|attempt| drop(attempt.ready()));
    attempts
        .into_iter()
        .for_each(|attempt| drop(attempt.finish()));
    let starts = starts(&scratch);
    assert_eq!(
        starts.iter().filter(|start| start.1).count(),
        30,
        "{starts:?}"
    );
}

#[test]
fn a_locked_log_holds_up_neither_calls_nor_their_events() {
    let scratch = with_state("state-v1");
    let lock = fs::File::create(scratch.state_dir().join("health.lock")).unwrap();
    lock.lock().unwrap();
    let mut attempt = serve(&scratch, &servers("a", 1));
    assert_eq!(
        attempt.client("a0").text("echo", json!({"text": "on"})),
        "on"
    );
    attempt.event("call");
    assert!(!starts(&scratch).contains(&("a0".into(), true)));
    lock.unlock().unwrap();
    attempt.event("health");
    assert!(starts(&scratch).contains(&("a0".into(), true)));
}

#[test]
fn a_kill_among_the_writes_leaves_the_log_whole() {
    let scratch = Scratch::new();
    for round in 0..4 {
        let attempt = serve(&scratch, &servers(&format!("r{round}-"), 12));
        let (path, own) = (
            scratch.state_dir().join("health.json"),
            format!("r{round}-"),
        );
        crate::support::wait_until("a start is recorded", || {
            fs::read_to_string(&path).is_ok_and(|log| log.contains(&own))
        });
        attempt.signal(Signal::SIGKILL);
        attempt.ended();
        assert!(starts(&scratch).len() > round);
    }
}

#[test]
fn a_damaged_log_is_set_aside_and_a_newer_one_is_left_alone() {
    for (contents, warning, kept_as) in [
        (
            r#"{"version":1,"tool_ser"#,
            "set aside",
            "health.json.damaged",
        ),
        (
            r#"{"version":2,"other":[]}"#,
            "newer mcp-valet",
            "health.json",
        ),
    ] {
        let scratch = with_state("state-v1");
        fs::write(scratch.state_dir().join("health.json"), contents).unwrap();
        let ran = scratch.run(&["health", "--json"]).expect_code(0);
        assert_eq!(ran.json(), json!([]));
        assert_contains(&ran.stderr, "health.json");

        let mut attempt = serve(&scratch, &servers("s", 3));
        assert_eq!(
            attempt.event("health")["tool_servers"]
                .as_array()
                .unwrap()
                .len(),
            3
        );
        let stderr = attempt.finish().expect_code(0).stderr;
        assert_eq!(stderr.matches(warning).count(), 1, "{stderr}");
        assert_eq!(
            fs::read_to_string(scratch.state_dir().join(kept_as)).unwrap(),
            contents
        );
    }
}
