//! Faults in a runner's input that should cost an attempt no more than they must.

use serde_json::{Value, json};

use super::{TOKEN, row, slugs, snapshot};
use crate::support::{Scratch, Serve, assert_contains};

fn attempt(scratch: &Scratch, other: &Value, grants: Value) {
    scratch.attempt_json(&json!({"servers": [other, row("s", "KEY")],
        "secrets": {"KEY": {"value": TOKEN}}, "grant_snapshot": grants}));
}

fn serve(scratch: &Scratch) -> Serve {
    Serve::start(&mut scratch.command(&["serve", "-c", "valet.json"]))
}

#[test]
fn a_malformed_row_fails_only_the_attempt_that_is_granted_it() {
    let (scratch, allow) = (Scratch::new(), json!({"*": "allow"}));
    for bad in [
        json!({"slug": "bad", "transport": "stdio", "config": {}}),
        json!({"slug": "bad", "transport": "stdio", "config": {"command": ["a"]}}),
        json!({"slug": "bad", "transport": "streamable_http", "config": {"url": "ftp://x"}}),
        json!({"slug": "bad", "transport": "pigeon", "config": {}}),
        json!({"slug": "bad"}),
    ] {
        attempt(&scratch, &bad, snapshot(&[("s", allow.clone())]));
        let mut serve = serve(&scratch);
        let ready = serve.ready();
        assert_eq!(slugs(&ready["servers"], "slug"), ["s"]);
        assert_eq!(
            slugs(&ready["evidence"]["withheld"], "withheld_because"),
            ["denied"]
        );
        assert_contains(&serve.wait_for_stderr("the row is withheld"), "servers[0]");
        // No later grant makes a server of it.
        let both = snapshot(&[("s", allow.clone()), ("bad", allow.clone())]);
        serve.op(json!({"op": "grants", "grant_snapshot": both}));
        assert_eq!(serve.client("s").text("echo", json!({"text": "hi"})), "hi");

        for verbs in [allow.clone(), json!({"*": "confirm"})] {
            attempt(&scratch, &bad, snapshot(&[("bad", verbs)]));
            let error = scratch
                .run(&["serve", "-c", "valet.json"])
                .expect_code(2)
                .json();
            assert_eq!(error["code"], "invalid_attempt");
            assert_contains(error["message"].as_str().unwrap(), "servers[0]");
        }
    }
}

#[test]
fn a_slug_that_is_invalid_or_used_twice_fails_only_the_attempt_that_is_granted_it() {
    let (scratch, allow) = (Scratch::new(), json!({"*": "allow"}));
    for slugs in [["a.b", "c"], ["../\u{1b}[2J", "c"], ["", "c"], ["c", "c"]] {
        let write = |granted: &str| {
            let rows = [slugs[0], slugs[1], "s"].map(|slug| row(slug, "KEY"));
            scratch.attempt_json(
                &json!({"servers": rows, "secrets": {"KEY": {"value": TOKEN}},
                "grant_snapshot": snapshot(&[(granted, allow.clone())])}),
            );
        };
        write("s");
        let shown = scratch.run(&["plan", "-c", "valet.json"]).expect_code(0);
        assert!(!(shown.stdout + &shown.stderr).contains('\u{1b}'));
        let mut serve = serve(&scratch);
        serve.wait_for_stderr("the row is withheld");
        assert_eq!(serve.ready()["servers"].as_array().unwrap().len(), 1);
        assert_eq!(serve.client("s").text("echo", json!({"text": "hi"})), "hi");

        if ["a.b", "c"].contains(&slugs[0]) {
            write(slugs[0]);
            let ran = scratch.run(&["serve", "-c", "valet.json"]).expect_code(2);
            assert_contains(ran.json()["message"].as_str().unwrap(), "].slug");
        }
    }
}

#[test]
fn the_library_loads_a_malformed_row_only_if_it_is_not_granted() {
    use mcp_valet::Config;
    let scratch = Scratch::new();
    let bad = json!({"slug": "bad", "transport": "stdio", "config": {}, "tools": ["get"]});
    for (granted, loads) in [("other", true), ("bad", false)] {
        let grants = snapshot(&[(granted, json!({"get": "allow"}))]);
        let file = json!({"servers": [bad], "grant_snapshot": grants}).to_string();
        let path = std::path::PathBuf::from(scratch.expand("$WORK/rows.json"));
        std::fs::write(&path, &file).unwrap();
        for config in [Config::from_json(&file), Config::load(&path)] {
            assert_eq!(config.is_ok(), loads);
            if let Err(error) = config {
                assert_contains(&error.to_string(), "servers[0]");
            }
        }
    }
}

#[test]
fn an_unset_bridge_secret_costs_only_the_attachments() {
    let scratch = Scratch::new();
    let file = "[secrets]\nbridge = { env = 'UNSET' }\n[bridge]\nurl = 'http://127.0.0.1:9'\nsecret = 'bridge'\n\
        [attachments.records]\nsection = { tag = 'stores', items = ['clinic'] }\n\
        [servers.s]\ncommand = '$FIXTURE'\ndefault = 'allow'\n";
    scratch.attempt(file);
    let mut serve = scratch.serve();
    assert_eq!(slugs(&serve.ready()["servers"], "slug"), ["s"]);
    assert!(!serve.ready()["prompt"].to_string().contains("clinic"));
    assert_contains(
        &serve.wait_for_stderr("without these attachments: records"),
        "UNSET",
    );
    scratch.run(&["check"]).expect_code(1);

    scratch.attempt(&format!("{file}env = {{ T = '${{secret:bridge}}' }}"));
    assert_eq!(scratch.serve().event("error")["code"], "secret_unresolved");
}

#[test]
fn an_ignored_key_gets_a_warning_only_if_it_looks_like_a_mistake() {
    let scratch = Scratch::new();
    let mut grants = snapshot(&[("s", json!({"*": "allow"}))]);
    for key in [
        "issued_at",
        "persona_id",
        "agent_grant_version",
        "contract_name",
        "organisation_id",
    ] {
        grants[key] = json!("theirs");
    }
    (grants["contract_id"], grants["contract_state"]) = (json!("c"), json!("active"));
    let mut other = row("t", "KEY");
    other["config"]["description"] = json!("theirs");
    attempt(&scratch, &other, grants.clone());
    assert_eq!(scratch.run(&["plan", "-c", "valet.json"]).stderr, "");

    grants["account_contract"] = json!({"entries": []});
    other["config"]["denny"] = json!(["delete_*"]);
    attempt(&scratch, &other, grants.clone());
    let link = "account_contract: this key is ignored; did you mean `account_contract_root_grant`?";
    let warnings = scratch
        .run(&["plan", "-c", "valet.json"])
        .expect_code(0)
        .stderr;
    assert_contains(&warnings, &format!("grant_snapshot.{link}"));
    assert_contains(
        &warnings,
        "servers[0].config.denny: this key is ignored; did you mean `deny`?",
    );

    scratch.attempt_json(&json!({}));
    let mut serve = serve(&scratch);
    assert_eq!(
        serve.op(json!({"op": "grants", "grant_snapshot": grants}))["event"],
        "applied"
    );
    serve.wait_for_stderr(link);
}
