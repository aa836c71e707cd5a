use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{ONE_SERVER, assert_private, blocks, json_lines, with_state};
use crate::support::scratch::spawn_piped;
use crate::support::{BINARY, Scratch, Serve, assert_contains, wait_until};

const OLD: &str = "audit/20261201T093000Z-0001204c1d.0001.jsonl";

fn records(scratch: &Scratch, args: &[&str]) -> Vec<Value> {
    json_lines(
        &scratch
            .run(&[&["audit", "--json"], args].concat())
            .expect_code(0)
            .stdout,
    )
}

/// The logs as they are on disk.
fn stored(scratch: &Scratch) -> String {
    let files = fs::read_dir(scratch.state_dir().join("audit")).unwrap();
    let mut paths: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    paths.sort();
    paths
        .iter()
        .map(|path| fs::read_to_string(path).unwrap())
        .collect()
}

fn column(records: &[Value], field: &str) -> Value {
    records.iter().map(|record| record[field].clone()).collect()
}

fn attempts(scratch: &Scratch) -> Vec<Value> {
    serde_json::from_str(&scratch.run(&["audit", "--list", "--json"]).stdout).unwrap()
}

#[test]
fn version_1_is_shown_as_in_the_manual() {
    let scratch = with_state("state-v1");
    let examples = blocks("logs.md", "console");
    assert_eq!(examples.len(), 2);
    for example in examples {
        let (command, output) = example.split_once('\n').unwrap();
        let args: Vec<_> = command.split(' ').skip(2).collect();
        let ran = scratch.run(&args).expect_code(0);
        assert_eq!((&*ran.stdout, &*ran.stderr), (output, ""));
    }
}

#[test]
fn filters_combine() {
    let scratch = with_state("state-v1");
    let tools = |args: &[&str]| column(&records(&scratch, args), "tool");
    assert_eq!(
        tools(&["--tool", "*_issue"]),
        json!(["get_issue", "create_issue"])
    );
    assert_eq!(
        tools(&["--tool", "*_issue", "--decision", "confirm,deny"]),
        json!(["create_issue"])
    );
    assert_eq!(
        tools(&["2026", "--server", "git*", "--outcome", "refused"]),
        json!(["delete_repo"])
    );
    assert_eq!(tools(&["--server", "linear"]), json!([]));
    scratch.run(&["audit", "--outcome", "fine"]).expect_code(2);
    assert_contains(
        &scratch.run(&["audit", "1999"]).expect_code(1).stderr,
        "--list",
    );
    assert_contains(
        &Scratch::new().run(&["audit"]).expect_code(1).stderr,
        "no attempt",
    );
}

#[test]
fn every_call_is_recorded_without_its_payload_or_a_secret() {
    let scratch = Scratch::new();
    let secret = "made-up-secret-value";
    scratch.attempt(&format!(
        "secrets.t.value = '{secret}'\n{ONE_SERVER}\nconfirm = ['get_item']\nenv.T = '${{secret:t}}'"
    ));
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    client.text("echo", json!({"text": "the payload"}));
    client.refusal("fail", json!({"text": "the payload"}));
    client.refusal(
        &format!("create_\x1b[2J{secret}{}", "x".repeat(5000)),
        json!({}),
    );
    let held = client.begin_call("get_item", json!({}));
    let id = serve.event("confirm")["id"].clone();
    serve.op(json!({"op": "answer", "id": id, "allow": false}));
    held.response().answer();
    serve.finish();

    let all = records(&scratch, &[]);
    let events = json!([
        "log", "plan", "start", "call", "call", "call", "call", "end"
    ]);
    assert_eq!(column(&all, "event"), events);
    assert_eq!(all[1]["evidence"]["granted"][0]["server"], "s");
    let calls = &all[3..7];
    assert_eq!(
        column(calls, "decision"),
        json!(["allow", "allow", "deny", "confirm"])
    );
    assert_eq!(
        column(calls, "outcome"),
        json!(["ok", "tool_error", "refused", "declined"])
    );
    assert_contains(calls[2]["rule"].as_str().unwrap(), "create_*");
    assert!(calls[3]["approver"].is_string() && calls[0]["approver"].is_null());
    for field in ["request_bytes", "reply_bytes", "duration_ms"] {
        assert!(calls[0][field].as_f64().unwrap() > 0.0, "{field}");
    }
    for shown in [json!(all).to_string(), scratch.run(&["audit"]).stdout] {
        for hidden in ["the payload", secret, "\x1b", &"x".repeat(1025)] {
            assert!(!shown.contains(hidden), "{shown}");
        }
    }
    assert_private(&scratch.state_dir().join("audit"));
}

#[test]
fn a_kill_during_an_approved_call_leaves_the_call_and_the_yes() {
    let scratch = Scratch::new();
    scratch.attempt(&format!("{ONE_SERVER}\nconfirm = ['hold']"));
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    client.text("echo", json!({"text": "x"}));
    let _held = client.begin_call("hold", json!({}));
    let question = serve.event("confirm");
    serve.op(json!({"op": "answer", "id": question["id"], "allow": true}));
    client.text("held", json!({"count": 1}));
    assert_eq!(
        column(&records(&scratch, &["--tool", "hold"]), "outcome"),
        json!(["running"])
    );
    serve.signal(Signal::SIGKILL);
    wait_until("it has ended", || attempts(&scratch)[0]["live"] == false);

    let shown = records(&scratch, &["--outcome", "unknown", "--decision", "confirm"]);
    let expected = json!({"at": shown[0]["at"], "event": "sent", "call": question["call"], "server": "s",
        "method": "tools/call", "tool": "hold", "decision": "confirm", "rule": question["rule"],
        "approver": "runner", "outcome": "unknown"});
    assert_eq!(shown, [expected]);
    let table = scratch.run(&["audit"]).expect_code(0).stdout;
    let words = table.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_contains(
        &words,
        r#"hold confirm unknown rules: confirm "hold"; answered by runner"#,
    );
    assert_eq!(words.matches(" echo ").count(), 1, "{table}");

    let mut echo = json_lines(&stored(&scratch));
    echo.retain(|record| record["tool"] == "echo");
    assert_eq!(column(&echo, "event"), json!(["sent", "call"]));
    assert!(echo[0]["call"] == echo[1]["call"] && echo[0]["call"] != question["call"]);
}

#[test]
fn a_flood_of_calls_that_are_not_sent_is_counted_and_costs_no_other_record() {
    let scratch = with_state("state-v1");
    scratch.attempt(&format!(
        "limits.audit_bytes = 65536\n{ONE_SERVER}\nconfirm = ['get_item']"
    ));
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    client.text("echo", json!({"text": "before"}));
    let declined = client.begin_call("get_item", json!({}));
    let id = serve.event("confirm")["id"].clone();
    serve.op(json!({"op": "answer", "id": id, "allow": false, "remember": "tool"}));
    declined.response().answer();
    for n in 0..200 {
        client.refusal(&format!("create_{n}{}", "x".repeat(n * 5)), json!({}));
        client.refusal("get_item", json!({}));
    }
    client.text("echo", json!({"text": "after"}));
    serve.finish();

    assert!(scratch.state_dir().join(OLD).exists());
    assert!(stored(&scratch).len() < 10_000);
    assert_eq!(records(&scratch, &["--outcome", "ok"]).len(), 2);
    let listed = records(&scratch, &["--outcome", "refused,declined"]).len();
    assert!(listed >= 5, "{listed}");
    let all = records(&scratch, &[]);
    let count = all
        .iter()
        .rfind(|record| record["event"] == "unlisted")
        .unwrap();
    assert_eq!(count["total"], 401 - listed);
    assert!(count["counts"]["refused"].as_u64() > Some(190), "{count}");
    let ran = scratch.run(&["audit"]).expect_code(0);
    assert_eq!(ran.stdout.matches("(unlisted)").count(), 1);
    assert_contains(&ran.stdout, &format!("total={}", count["total"]));
    assert_contains(&ran.stderr, &format!("only counted: {}", count["total"]));
}

#[test]
fn no_name_puts_a_line_end_or_a_secret_into_the_log() {
    let (scratch, secret) = (Scratch::new(), "made-up-secret-value");
    scratch.attempt(&format!(
        "secrets.t.value = '{secret}'\n{ONE_SERVER}\nenv.T = '${{secret:t}}'"
    ));
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    let ends = [
        '\u{2028}', '\u{2029}', '\u{85}', '\u{b}', '\u{c}', '\u{1e}', '\r',
    ];
    let name = format!("create_{}", String::from_iter(ends));
    client.refusal(&name, json!({}));
    // The cut at 300 bytes falls inside the secret.
    client.request(&format!("{}{secret}", "x".repeat(290)), json!({}));
    serve.finish();
    let log = stored(&scratch);
    assert!(!log.contains(ends) && !log.contains("made-up"), "{log}");
    assert_contains(&log, r#"x[redacted:…","tool""#);
    assert_eq!(records(&scratch, &["--tool", "create_*"])[0]["tool"], name);
}

#[test]
fn follow_sees_every_call_across_files_and_ends_with_a_killed_attempt() {
    let scratch = Scratch::new();
    scratch.attempt(&format!("limits.audit_bytes = 65536\n{ONE_SERVER}"));
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    wait_until("the log exists", || attempts(&scratch).len() == 1);
    assert_eq!(attempts(&scratch)[0]["live"], true);

    let mut follower = spawn_piped(&mut scratch.command(&["audit", "-f", "--tool", "echo"]));
    let mut lines = BufReader::new(follower.0.stdout.take().unwrap())
        .lines()
        .skip(2);
    for _ in 0..3 {
        (0..20).for_each(|_| drop(client.text("echo", json!({"text": "x"}))));
        (0..20).for_each(|_| assert_contains(&lines.next().unwrap().unwrap(), " echo "));
    }
    serve.signal(Signal::SIGKILL);
    assert!(lines.next().is_none());
    assert_eq!(follower.wait(), Some(0));

    assert_eq!(attempts(&scratch)[0]["live"], false);
    let events = column(&records(&scratch, &[]), "event").to_string();
    assert_eq!(events.matches("\"call\"").count(), 60);
    assert!(
        events.matches("log").count() > 2 && !events.contains("end"),
        "{events}"
    );
}

#[test]
fn the_oldest_files_are_dropped_but_not_a_live_attempts() {
    let scratch = with_state("state-v1");
    scratch.attempt(&format!("limits.audit_bytes = 65536\n{ONE_SERVER}"));
    let mut idle = scratch.serve();
    idle.ready();
    wait_until("the idle attempt has a log", || {
        attempts(&scratch).len() == 2
    });
    let mut busy = scratch.serve();
    let mut client = busy.client("s");
    (0..500).for_each(|_| drop(client.text("echo", json!({"text": "x"}))));
    busy.finish();

    assert!(!scratch.state_dir().join(OLD).exists());
    let left = attempts(&scratch);
    assert_eq!(column(&left, "live"), json!([true, false]));
    let bytes: u64 = left
        .iter()
        .map(|attempt| attempt["bytes"].as_u64().unwrap())
        .sum();
    assert!((50_000..=65_536).contains(&bytes), "{bytes}");
    let ran = scratch.run(&["audit"]).expect_code(0);
    assert_contains(&ran.stdout, "(end)");
    assert_contains(
        &ran.stderr,
        "files dropped to stay within limits.audit_bytes",
    );
}

#[test]
fn a_disk_that_refuses_is_reported_and_calls_go_on() {
    let scratch = Scratch::new();
    scratch.attempt(ONE_SERVER);
    let template = scratch.command(&[]);
    let mut command = Command::new("/bin/sh");
    command.args(["-c", "trap '' XFSZ; ulimit -f 8; exec \"$0\" serve", BINARY]);
    let variables = template
        .get_envs()
        .filter_map(|(name, value)| Some((name, value?)));
    command
        .env_clear()
        .envs(variables)
        .current_dir(scratch.work());
    let mut serve = Serve::start(&mut command);
    let mut client = serve.client("s");
    (0..60).for_each(|_| drop(client.text("echo", json!({"text": "x"}))));
    serve.wait_for_stderr("cannot write the audit log");
    assert_eq!(client.text("echo", json!({"text": "still"})), "still");
    let stderr = serve.finish().expect_code(0).stderr;
    assert_eq!(
        stderr.matches("cannot write the audit log").count(),
        1,
        "{stderr}"
    );
    assert!(
        !scratch
            .run(&["audit"])
            .expect_code(0)
            .stderr
            .contains("damaged")
    );
}

#[test]
fn records_that_were_lost_are_counted_once_the_disk_is_mended() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.state_dir()).unwrap();
    let obstacle = scratch.state_dir().join("audit");
    fs::write(&obstacle, "").unwrap();
    scratch.attempt(ONE_SERVER);
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    serve.wait_for_stderr("cannot write the audit log");
    (0..200).for_each(|_| drop(client.text("echo", json!({"text": "x"}))));
    fs::remove_file(obstacle).unwrap();
    serve.finish();

    let all = json_lines(&stored(&scratch));
    let count = |record: &Value| record["records"].as_u64().unwrap_or(1);
    // Two for each call, with `log`, `plan`, `start` and `end`.
    assert_eq!(all.iter().map(count).sum::<u64>(), 404);
}

#[test]
fn a_torn_or_damaged_line_costs_only_itself_and_a_newer_format_is_refused() {
    let scratch = with_state("state-v1");
    let path = scratch.state_dir().join(OLD);
    let log = fs::read_to_string(&path).unwrap();
    fs::write(&path, log.replacen('\n', "\n\0\0\n", 1) + "{\"at\":\"20").unwrap();
    let ran = scratch.run(&["audit", "--json"]).expect_code(0);
    assert_eq!(ran.stdout, log);
    assert_contains(&ran.stderr, "damaged lines: 1");

    fs::write(&path, log.replace("\"version\":1", "\"version\":2")).unwrap();
    assert_contains(
        &scratch.run(&["audit"]).expect_code(1).stderr,
        "newer mcp-valet",
    );
}
