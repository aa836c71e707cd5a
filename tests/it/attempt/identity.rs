//! What ties events and logs to their attempt, and how an attempt says that it ended.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{TOKEN, events, one_server, reached, row, slugs, snapshot};
use crate::support::{Scratch, Serve, assert_contains, wait_until};

pub(super) fn records(scratch: &Scratch, args: &[&str]) -> Vec<Value> {
    let args = [&["audit", "--json"], args].concat();
    events(&scratch.run(&args).expect_code(0).stdout)
}

#[test]
fn every_event_has_the_id_of_the_audit_log_and_a_time() {
    let scratch = one_server("", "default = 'allow'");
    let mut serve = scratch.serve();
    serve.client("s").text("echo", json!({"text": "hi"}));
    serve.op(json!({"op": "secret", "name": "token", "value": "second-made-up-token"}));
    serve.op("not JSON");
    let events = events(&serve.finish().stdout);
    let id = records(&scratch, &[])[0]["attempt"].clone();
    for kind in ["ready", "health", "call", "applied", "error"] {
        assert!(events.iter().any(|event| event["event"] == kind), "{kind}");
    }
    for event in events {
        assert_eq!(event["attempt"], id);
        chrono::DateTime::parse_from_rfc3339(event["at"].as_str().unwrap()).unwrap();
    }
}

#[test]
fn ready_tells_a_failed_server_from_a_healthy_one() {
    let scratch = one_server(
        "",
        "default = 'allow'\n[servers.broken]\ncommand = 'false'\ndefault = 'allow'",
    );
    assert_eq!(
        slugs(&scratch.serve().ready()["servers"], "status"),
        ["up", "failed"]
    );
}

#[test]
fn each_file_of_a_log_says_whose_it_is_and_labels_find_it() {
    let scratch = Scratch::new();
    let mut grants = snapshot(&[("s", json!({"*": "allow"}))]);
    (grants["agent_id"], grants["contract_id"]) = (json!("a-1"), json!("c-1"));
    // The first record is longer than the least that a file holds.
    let long = "x".repeat(1024);
    for workflow in ["one", "two=2"] {
        scratch.attempt_json(
            &json!({"servers": [row("s", "KEY")], "secrets": {"KEY": {"value": TOKEN}},
            "grant_snapshot": grants, "caller": {"org": "acme"}, "limits": {"audit_bytes": 32768},
            "labels": {"workflow": workflow, "team": "all", "long": long}}),
        );
        let mut serve = Serve::start(&mut scratch.command(&["serve", "-c", "valet.json"]));
        let mut client = serve.client("s");
        for _ in 0..4 {
            client.text("echo", json!({"text": "hi"}));
        }
        serve.finish();
    }
    let mut headings = records(&scratch, &["--label", "workflow=one"]);
    headings.retain(|record| record["event"] == "log");
    assert!(headings.len() > 1);
    for heading in headings {
        assert_eq!(heading["labels"]["workflow"], "one");
        let whose = ["caller", "agent_id", "contract_id"].map(|key| &heading[key]);
        assert_eq!(json!(whose), json!([{"org": "acme"}, "a-1", "c-1"]));
    }
    let listed = |labels: &[&str]| {
        let args = [&["audit", "--list", "--json"], labels].concat();
        scratch.run(&args).json().as_array().unwrap().len()
    };
    assert_eq!(listed(&["--label", "team=all"]), 2);
    assert_eq!(
        listed(&["--label", "team=all", "--label", "workflow=two=2"]),
        1
    );
    let none = scratch.run(&["audit", "--label", "workflow=three"]);
    assert_contains(&none.expect_code(1).stderr, "no attempt with those labels");
    scratch
        .run(&["audit", "--label", "workflow"])
        .expect_code(2);
}

#[test]
fn a_label_that_could_not_be_selected_is_refused() {
    let scratch = Scratch::new();
    for labels in [
        json!({"a=b": "c"}),
        json!({"": "c"}),
        json!({"a": "x".repeat(1025)}),
        json!({"a": []}),
    ] {
        scratch.attempt_json(&json!({"labels": labels}));
        assert_contains(
            &scratch
                .run(&["plan", "-c", "valet.json"])
                .expect_code(2)
                .stderr,
            "labels",
        );
    }
}

#[test]
fn new_grants_are_recorded_by_their_digest() {
    let scratch = one_server("", "default = 'allow'");
    let mut serve = scratch.serve();
    serve.op(r#"{"op": "grants", "grant_snapshot": {"dispatchable": false}}"#);
    serve.finish();
    let records = records(&scratch, &[]);
    let record = records.iter().find(|record| record["event"] == "grants");
    assert_eq!(
        record.unwrap()["digest"],
        "3fc56a4516f0c92f1ea7dc0df0a2f43f869deaeb08474e0254d71a657a39c5f3"
    );
}

#[test]
fn the_end_says_why_and_a_call_that_it_cuts_off_is_cancelled() {
    let scratch = one_server("", "default = 'allow'");
    let reason = || records(&scratch, &[]).pop().unwrap()["reason"].clone();
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    let _call = client.begin_call("sleep", json!({"ms": 600_000}));
    wait_until("the server has the call", || reached(&scratch) == ["sleep"]);
    let events = events(&serve.finish().stdout);
    let call = events.iter().find(|event| event["event"] == "call");
    assert_eq!(call.unwrap()["outcome"], "cancelled");
    assert_eq!(reason(), "stdin_closed");

    let mut serve = scratch.serve();
    serve.ready();
    serve.signal(Signal::SIGTERM);
    serve.ended();
    assert_eq!(reason(), "signal");

    scratch.run(&["run", "--", "true"]).expect_code(0);
    assert_eq!(reason(), "agent_exited");

    scratch.attempt("[servers.s]\ncommand = 'false'\ndefault = 'allow'\nrequired = true");
    scratch.serve().ended().expect_code(1);
    assert_eq!(reason(), "failed");
}

#[test]
fn a_collectors_secret_from_the_credentials_folder_can_be_rotated() {
    let scratch = Scratch::new();
    let collector = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v1/traces", collector.local_addr().unwrap());
    let folder = std::path::PathBuf::from(scratch.expand("$WORK/credentials"));
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(folder.join("otel"), TOKEN).unwrap();
    scratch.attempt_json(&json!({"credentials_dir": folder,
        "otlp": {"url": url, "headers": {"X-Key": "${secret:otel}"}}}));
    let mut serve = Serve::start(&mut scratch.command(&["serve", "-c", "valet.json"]));
    serve.ready();
    let reply = serve.op(json!({"op": "secret", "name": "otel", "value": "second-made-up-token"}));
    assert_eq!(reply["event"], "applied");
}
