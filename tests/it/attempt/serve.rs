//! `serve`: its events, its lines, and how it ends.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{TOKEN, events, example, is_running, one_server, row, slugs, snapshot, wait_for_file};
use crate::support::scratch::spawn_piped;
use crate::support::{Client, Scratch, Serve, assert_contains, fixture};

#[test]
fn ready_comes_first_and_has_all_that_a_runner_needs() {
    let scratch = Scratch::new();
    let allow = json!({"*": "allow"});
    let attempt = json!({
        "secrets": {"KEY": {"value": TOKEN}},
        "bearer_token_env": "OUR_BEARER",
        "grant_snapshot": snapshot(&[("hosted", allow.clone()), ("local", allow.clone()), ("public", allow)]),
        "servers": [
            row("hosted", "KEY"),
            {"slug": "local", "transport": "stdio", "config": {"command": "tool", "args": ["a b"]}, "required": true},
            {"slug": "public", "transport": "streamable_http", "config": {"url": "http://127.0.0.1:9/mcp"}},
            row("denied", "ABSENT"),
        ],
    });
    let mut serve = Serve::start(&mut scratch.command(&["serve", "-c", "-"]));
    // The op shares a write with the attempt, so it must survive the reading of the first line.
    serve.send(scratch.expand(&format!(
        "{attempt}\n{}",
        json!({"op": "secret", "name": "KEY", "value": TOKEN})
    )));
    let (ready, url) = (serve.ready(), serve.url("hosted"));
    let servers = json!([
        {"slug": "hosted", "required": false, "status": "up", "url": url, "bearer_token_env": "OUR_BEARER"},
        {"slug": "local", "required": true, "status": "direct", "command": "tool", "args": ["a b"]},
        {"slug": "public", "required": false, "status": "direct", "url": "http://127.0.0.1:9/mcp"},
    ]);
    assert_eq!(ready["servers"], servers);
    assert_eq!(serve.bearer().len(), 64);
    assert_eq!(
        slugs(&ready["clients"]["acp"]["mcpServers"], "name"),
        ["hosted", "local", "public"]
    );
    assert_contains(&ready["clients"]["claude"]["args"].to_string(), &url);
    assert_eq!(slugs(&ready["evidence"]["withheld"], "server"), ["denied"]);
    assert_contains(
        ready["prompt"].as_str().unwrap(),
        "denied: it is not granted",
    );
    assert_eq!(serve.event("applied")["op"], "secret");
    let health = serve.event("health");

    assert_eq!(
        serve.client("hosted").text("env", json!({"name": "KEY"})),
        "[redacted:KEY]"
    );
    let call = serve.event("call");
    let facts = ["server", "tool", "decision", "outcome"].map(|key| call[key].as_str().unwrap());
    assert_eq!(facts, ["hosted", "env", "allow", "ok"]);
    assert!(call["duration_ms"].is_number() && !call.to_string().contains("KEY"));

    let ran = serve.finish().expect_code(0);
    let all = events(&ran.stdout);
    assert_eq!(all[0]["event"], "ready");
    assert_eq!(
        health["tool_servers"],
        scratch.run(&["health", "--json"]).json()
    );
    assert!(!ran.stdout.contains(TOKEN));
    assert!(TcpStream::connect(Client::new(&url, "").address).is_err());
    assert_eq!(
        std::fs::read_dir(scratch.root().join("tmp"))
            .unwrap()
            .count(),
        0
    );
}

#[test]
fn a_bad_attempt_file_is_an_event_too() {
    let scratch = Scratch::new();
    scratch.attempt("unatended = true");
    for args in [
        &["serve"][..],
        &["serve", "-c", "-"],
        &["serve", "-c", "absent.toml"],
    ] {
        let ran = scratch.run(args).expect_code(2);
        assert_eq!(
            (&ran.json()["code"], &ran.json()["fatal"]),
            (&json!("invalid_attempt"), &json!(true))
        );
        assert!(!ran.stderr.is_empty());
    }
}

#[test]
fn a_required_server_that_fails_ends_the_attempt_without_waiting_for_the_others() {
    let scratch = one_server(
        "",
        "default = 'allow'\n\
        [servers.slow]\ncommand = '$FIXTURE'\nargs = ['--hold-start', '$WORK/never']\ndefault = 'allow'\nstartup_timeout_seconds = 600\n\
        [servers.bad]\ncommand = '$FIXTURE'\nargs = ['--stderr-env', 'T', '--exit', '4']\nenv = { T = '${secret:token}' }\nrequired = true\ndefault = 'allow'",
    );
    let ran = scratch.serve().ended().expect_code(1);
    let [health, error] = &events(&ran.stdout)[..] else {
        panic!("{ran:?}")
    };
    let entries = health["tool_servers"].as_array().unwrap();
    assert!(
        entries
            .iter()
            .any(|entry| entry["slug"] == "bad" && entry["started"] == false)
    );
    assert_eq!(
        (&error["code"], &error["server"]),
        (&json!("server_failed"), &json!("bad"))
    );
    for part in ["exit status 4", "T=[redacted:token]"] {
        assert_eq!(ran.stderr.matches(part).count(), 1, "{part}: {ran:?}");
    }
    assert!(!is_running(&scratch.expand("$WORK/never")));
}

#[test]
fn an_optional_server_that_fails_keeps_its_url_and_may_come_back() {
    let scratch = Scratch::new();
    scratch.attempt("[servers.s]\ncommand = '$FIXTURE'\nargs = ['--exit-while', '$WORK/broken']\ndefault = 'allow'");
    scratch.write("broken", "");
    let mut serve = scratch.serve();
    assert_contains(
        serve.ready()["prompt"].as_str().unwrap(),
        "s: it failed to start",
    );
    assert_eq!(serve.event("health")["tool_servers"][0]["started"], false);
    serve.wait_for_stderr("tried again when it is called");
    std::fs::remove_file(scratch.path("broken")).unwrap();
    let mut client = serve.bare_client("s");
    crate::support::wait_until("it answers", || {
        client.call("echo", json!({}))["result"].is_object()
    });
    serve.wait("its start", |event| {
        event["tool_servers"][0]["started"] == true
    });
}

#[test]
fn a_port_that_is_taken_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let scratch = one_server("", &format!("default = 'allow'\nport = {port}"));
    let error = scratch.serve().ended().expect_code(1).json();
    assert_eq!(error["code"], "bind_failed");
    assert_contains(error["message"].as_str().unwrap(), &format!("port {port}"));
}

#[test]
fn every_bad_line_gets_its_error_in_order_and_the_attempt_goes_on() {
    let scratch = one_server(
        "limits = { attempt_file_bytes = 2000 }",
        "default = 'allow'",
    );
    let mut serve = scratch.serve();
    // A secret can be scrubbed from a reply only once it has been fetched.
    serve.client("s");
    let lines = [
        ("not json".to_owned(), "bad_op", "not JSON"),
        ("[1]".into(), "bad_op", "not a JSON object"),
        (
            format!("\n\r\n{}", "x".repeat(9000)),
            "bad_op",
            "limits.attempt_file_bytes",
        ),
        (
            json!({"op": TOKEN}).to_string(),
            "bad_op",
            "answer, grants, renew or secret",
        ),
        (
            r#"{"op":"answer","id":1,"allow":"yes"}"#.into(),
            "bad_op",
            "`allow`",
        ),
        (
            r#"{"op":"answer","id":1,"allow":true,"remember":"ever"}"#.into(),
            "bad_op",
            "`remember`",
        ),
        (
            r#"{"op":"answer","id":1,"allow":true,"remeber":"all"}"#.into(),
            "bad_op",
            "remeber",
        ),
        (
            r#"{"op":"answer","id":1,"allow":true}"#.into(),
            "unknown_question",
            "not open",
        ),
        (
            r#"{"op":"grants","grant_snapshot":{"dispatchable":1}}"#.into(),
            "bad_op",
            "dispatchable",
        ),
        (
            r#"{"op":"secret","name":"token","value":["a-new-value"]}"#.into(),
            "bad_op",
            "must be strings",
        ),
        (
            r#"{"op":"secret","name":"token","value":" "}"#.into(),
            "rotation_failed",
            "is empty",
        ),
        (
            r#"{"op":"secret","name":"tokn","value":"a-new-value"}"#.into(),
            "unknown_secret",
            "tokn",
        ),
    ];
    lines.iter().for_each(|(line, ..)| serve.send(line));
    for (_, code, words) in lines {
        let error = serve.event("error");
        assert_eq!(
            (&error["code"], &error["fatal"]),
            (&json!(code), &json!(false)),
            "{error}"
        );
        assert!(error.get("op").is_some());
        assert_contains(error["message"].as_str().unwrap(), words);
    }
    assert_eq!(serve.client("s").text("echo", json!({"text": "on"})), "on");
    let ran = serve.finish().expect_code(0);
    assert!(!ran.stdout.contains(TOKEN) && !ran.stdout.contains("a-new-value"));
}

#[test]
fn the_manuals_operations_apply() {
    let scratch = Scratch::new();
    scratch.attempt(
        "lease_seconds = 600\n[secrets]\ngithub = { value = 'the-old-token-value' }\n\
        [servers.s]\ncommand = '$FIXTURE'\nenv = { T = '${secret:github}' }\ndefault = 'confirm'",
    );
    let mut serve = scratch.serve();
    let _call = serve.client("s").begin_call("echo", json!({}));
    serve.event("confirm");
    for line in example("runners.md", "json").lines() {
        assert_eq!(serve.op(line)["event"], "applied", "{line}");
    }
}

#[test]
fn it_ends_on_a_signal_or_the_end_of_stdin_even_while_starting() {
    for signal in [
        None,
        Some(Signal::SIGTERM),
        Some(Signal::SIGINT),
        Some(Signal::SIGHUP),
    ] {
        let scratch = Scratch::new();
        scratch.attempt("[servers.s]\ncommand = 'sh'\nargs = ['-c', 'touch begun; exec $FIXTURE --hold-start $WORK/never']\n\
            default = 'allow'\nstartup_timeout_seconds = 600");
        let serve = scratch.serve();
        wait_for_file(&scratch, "begun");
        let ran = match signal {
            Some(signal) => {
                serve.signal(signal);
                serve.ended()
            }
            None => serve.finish(),
        };
        assert!(!ran.expect_code(0).stdout.contains("\"ready\""));
        assert!(!is_running(&scratch.expand("$WORK/never")));
    }
}

#[test]
fn a_runner_that_reads_nothing_stalls_no_call_and_loses_only_call_events() {
    const CALLS: u64 = 12_000;
    let scratch = one_server("", "allow = ['echo', 'crash']");
    let mut child = spawn_piped(&mut scratch.command(&["serve"]));
    let mut lines = BufReader::new(child.0.stdout.take().unwrap()).lines();
    let mut next = || serde_json::from_str::<Value>(&lines.next().unwrap().unwrap()).unwrap();
    let ready = next();
    let mut client = Client::new(
        ready["servers"][0]["url"].as_str().unwrap(),
        ready["bearer"].as_str().unwrap(),
    );

    // Long names fill the pipe and the backlog with few calls. A crash writes to stderr.
    let name = "x".repeat(1000);
    (0..CALLS).for_each(|_| assert!(client.request(&name, json!({}))["error"].is_object()));
    client.error("crash", json!({"text": "last words ".repeat(20_000)}));
    writeln!(
        child.0.stdin.as_ref().unwrap(),
        "{}",
        json!({"op": "secret", "name": "token", "value": TOKEN})
    )
    .unwrap();
    crate::support::wait_until("it is back", || {
        client.call("echo", json!({}))["result"].is_object()
    });

    let (mut kept, mut dropped, mut health, mut applied) = (0, 0, 0, false);
    while kept + dropped <= CALLS || health < 2 || !applied {
        let event = next();
        match event["event"].as_str().unwrap() {
            "call" => kept += 1,
            "dropped" => dropped += event["calls"].as_u64().unwrap(),
            "health" => health += 1,
            "applied" => applied = true,
            _ => panic!("{event}"),
        }
    }
    assert!(kept > 0 && dropped > 0, "{kept} kept, {dropped} dropped");
}

#[test]
fn full_pipes_do_not_keep_it_from_ending() {
    let scratch = Scratch::new();
    let servers = (0..3).map(|n| {
        format!(
            "[servers.s{n}]\ncommand = '{}'\ndefault = 'allow'\n",
            "x".repeat(30_000)
        )
    });
    let context = format!("context = {{ session = '{}' }}\n", "long ".repeat(40_000));
    scratch.attempt(&(context + &servers.collect::<String>()));
    let mut child = spawn_piped(&mut scratch.command(&["serve"]));
    let mut start = [0; 16];
    std::io::Read::read_exact(child.0.stdout.as_mut().unwrap(), &mut start).unwrap();
    assert_eq!(&start, br#"{"event":"ready""#);
    drop(child.0.stdin.take());
    assert_eq!(child.wait(), Some(0));
}

#[test]
fn the_manuals_sidecar_needs_no_stdin_and_prints_no_bearer() {
    let scratch = Scratch::new();
    let port = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let attempt = (example("runners.md", "toml").replace("/run/", "$WORK/"))
        .replace("github-mcp-server", &fixture())
        .replace("7001", &port.to_string());
    scratch.attempt(&attempt);
    scratch.write("valet/bearer", "a-bearer-from-a-file\n");
    scratch.write("secrets/mcp/github", TOKEN);
    let mut command = scratch.command(&["serve", "--no-stdin"]);
    command
        .stdin(std::process::Stdio::null())
        .stdout(std::fs::File::create(scratch.path("out")).unwrap());
    let mut child = crate::support::scratch::Reaped(command.spawn().unwrap());
    crate::support::wait_until("it has started", || scratch.json_lines("out").len() == 2);
    let mut client = Client::new(
        &format!("http://127.0.0.1:{port}/mcp"),
        "a-bearer-from-a-file",
    );
    assert_eq!(client.text("get_item", json!({})), "get_item");
    nix::sys::signal::kill(
        nix::unistd::Pid::from_raw(child.0.id() as i32),
        Signal::SIGTERM,
    )
    .unwrap();
    assert_eq!(child.wait(), Some(0));
    let all = json!(scratch.json_lines("out"));
    assert_eq!(slugs(&all, "event"), ["ready", "health", "call", "end"]);
    assert!(!all.to_string().contains("a-bearer-from-a-file"));

    scratch.attempt(attempt.split_once('\n').unwrap().1);
    assert_contains(
        &scratch.run(&["serve", "--no-stdin"]).expect_code(2).stderr,
        "set `bearer",
    );
}

#[test]
fn a_state_folder_that_cannot_be_written_stops_nothing() {
    let scratch = one_server("", "default = 'allow'");
    let blocked = scratch.write("a-file", "").join("state");
    let mut serve = Serve::start(scratch.command(&["serve", "--state-dir"]).arg(blocked));
    assert_eq!(serve.client("s").text("echo", json!({"text": "on"})), "on");
    assert_eq!(serve.event("health")["tool_servers"][0]["started"], true);
    serve.wait_for_stderr("health log");
}

#[test]
fn a_closed_stdout_ends_the_attempt_with_an_error() {
    let scratch = one_server("", "default = 'allow'");
    let mut child = spawn_piped(&mut scratch.command(&["serve"]));
    drop(child.0.stdout.take());
    assert_eq!(child.wait(), Some(1));
    let stderr = std::io::read_to_string(child.0.stderr.take().unwrap()).unwrap();
    assert_contains(&stderr, "cannot write events to stdout");
    assert!(!is_running(&scratch.expand("$WORK/log")));
}
