//! Servers that die, never start or stop reading.

use serde_json::json;

use super::{assert_works, hold, host, host_in};
use crate::support::{Scratch, assert_contains, text_of, wait_until};

#[test]
fn a_crash_fails_calls_in_flight_and_they_are_never_replayed() {
    let mut hosting = host(&[], "");
    let mut client = hosting.client();
    let first_start = hosting.wait_for_health(true);
    let mut held = hold(&mut client, "k");
    let crash = client.error("crash", json!({"code": 7, "text": "last words"}));
    let answer = held.answer();
    assert!(answer["error"].is_object(), "{answer}");
    for message in [&crash, text_of(&answer)] {
        assert_contains(message, "exit status 7");
        assert_contains(message, "may have");
    }
    hosting.serve.wait_for_stderr("last words");

    assert_works(&mut client);
    assert_ne!(hosting.wait_for_health(true), first_start);
    assert_eq!(hosting.received("initialize").len(), 2);
    assert_eq!(
        (hosting.calls("hold").len(), hosting.calls("crash").len()),
        (1, 1)
    );
}

#[test]
fn an_answer_written_just_before_the_exit_is_delivered() {
    let scratch = Scratch::new();
    let script = r#"
        answer() { id=${line#*\"id\":}; echo "{\"jsonrpc\":\"2.0\",\"id\":${id%%[,\}]*},\"result\":$1}"; }
        while read -r line; do case $line in
            *'"initialize"'*) answer '{"protocolVersion":"2025-11-25","capabilities":{},"serverInfo":{"name":"sh","version":"1"}}';;
            *tools/list*) answer '{"tools":[]}';;
            *tools/call*) answer '{"content":[{"type":"text","text":"bye"}]}'; exit 1;;
        esac; done"#;
    scratch.write("server.sh", script);
    scratch.attempt("[servers.s]\ncommand = 'sh'\nargs = ['$WORK/server.sh']\ndefault = 'allow'");
    assert_eq!(scratch.serve().client("s").text("last", json!({})), "bye");
}

#[test]
fn a_crash_is_noticed_though_a_descendant_holds_the_pipes() {
    let scratch = Scratch::new();
    scratch.attempt(
        "[servers.s]\ncommand = 'sh'\ndefault = 'allow'\n\
         args = ['-c', '\"$0\" linger & exec \"$0\"', '$FIXTURE']",
    );
    assert_contains(
        &scratch.serve().client("s").error("crash", json!({})),
        "exit status 3",
    );
}

#[test]
fn a_restart_restores_subscriptions_and_the_log_level() {
    let mut hosting = host(&[], "");
    let mut client = hosting.client();
    let mut stream = client.listen();
    let uri = json!({"uri": "fixture://public"});
    client.request("resources/subscribe", uri.clone());
    client.request("logging/setLevel", json!({"level": "warning"}));
    client.text("add_tool", json!({"name": "fresh"}));
    assert!(client.tools().contains(&"fresh".into()));
    client.error("crash", json!({}));

    assert_eq!(client.text("touch", uri), "announced");
    stream.expect("notifications/resources/updated");
    assert_eq!(
        hosting.wait_for(2, "logging/setLevel")[1]["params"]["level"],
        "warning"
    );
    assert!(!client.tools().contains(&"fresh".into()));
}

#[test]
fn a_crash_loop_gives_up_and_says_so() {
    let mut hosting = host(&["--exit-while", "$WORK/broken"], "[limits]\nrestarts = 2");
    let mut client = hosting.client();
    hosting.scratch.write("broken", "");
    client.error("crash", json!({}));
    hosting.wait_for_health(false);
    wait_until("the server is given up", || {
        let message = client.error("echo", json!({}));
        assert_contains(&message, "not run");
        message.contains("restarts")
    });
    hosting.serve.wait_for_stderr("restarts");
}

#[test]
fn a_server_that_is_down_keeps_its_url_and_is_tried_again_when_called() {
    let scratch = Scratch::new();
    let broken = scratch.write("broken", "");
    let mut hosting = host_in(
        scratch,
        &["--stderr", "no licence", "--exit-while", "$WORK/broken"],
        "",
    );
    let mut client = hosting.bare_client();
    hosting.wait_for_health(false);
    hosting.serve.wait_for_stderr("no licence");
    let mut response = client
        .begin("initialize", json!({"protocolVersion": "2025-11-25"}))
        .response();
    assert_eq!(response.status, 200);
    assert_contains(
        response.answer()["error"]["message"].as_str().unwrap(),
        "exit status 1",
    );

    std::fs::remove_file(broken).unwrap();
    wait_until("the server is up", || {
        client.request("ping", json!({}))["error"].is_null()
    });
    assert_works(&mut hosting.client());
    hosting.wait_for_health(true);
}

#[test]
fn a_required_server_that_does_not_come_up_fails_the_attempt() {
    let npm = "npm error request failed, reason: unable to get local issuer certificate";
    for (flags, keys, words) in [
        (&["--exit", "4"][..], "", "exit status 4"),
        (
            &["--hold-start", "$WORK/never"],
            "startup_timeout_seconds = 1",
            "startup_timeout_seconds",
        ),
        (&["--stderr", npm, "--exit", "1"], "", "pass_env"),
        (
            &["--stderr", "npm error code ENOTFOUND", "--exit", "1"],
            "",
            "pass_env",
        ),
    ] {
        let mut hosting = host(flags, &format!("required = true\n{keys}"));
        assert_contains(
            hosting.serve.event("error")["message"].as_str().unwrap(),
            words,
        );
        let ran = hosting.serve.ended().expect_code(1);
        assert!(!ran.stdout.contains("\"ready\""));
        assert_eq!(
            hosting.scratch.run(&["health", "--json"]).json()[0]["started"],
            false
        );
    }
}

#[test]
fn a_server_that_stops_reading_times_out_and_holds_nobody_else_up() {
    let other = "[servers.t]\ncommand = '$FIXTURE'\ndefault = 'allow'";
    let mut hosting = host(&[], &format!("call_timeout_seconds = 2\n{other}"));
    let mut client = hosting.client();
    client.text("deafen", json!({"file": hosting.scratch.path("listen")}));
    let arguments = json!({"text": "x".repeat(500_000)});
    let stuck = [(); 3].map(|()| client.begin_call("echo", arguments.clone()));
    assert_works(&mut hosting.serve.client("t"));
    for call in stuck {
        assert_contains(text_of(&call.response().answer()), "call_timeout_seconds");
    }
    hosting.scratch.write("listen", "");
    wait_until("it works again", || {
        client.call("echo", json!({}))["error"].is_null()
    });
    assert!(
        hosting.calls("echo").len() <= 3,
        "calls that had timed out were sent afterwards"
    );
}

#[test]
fn calls_that_wait_for_a_listing_do_not_time_out_one_after_another() {
    let mut hosting = host(&[], "call_timeout_seconds = 1");
    let mut client = hosting.client();
    client.text("deafen", json!({"file": hosting.scratch.path("listen")}));
    let stuck = [(); 8].map(|()| client.begin_call("unlisted", json!({})));
    for call in stuck {
        let answer = call.response().answer();
        assert_contains(text_of(&answer), "call_timeout_seconds");
        assert_contains(text_of(&answer), "did not run");
    }
    hosting.scratch.write("listen", "");
    wait_until("it works again", || {
        client.call("echo", json!({}))["error"].is_null()
    });
    assert!(hosting.received("tools/list").len() < 8);
}

#[test]
fn the_end_of_the_attempt_answers_calls_in_flight() {
    let mut hosting = host(&["--stubborn"], "");
    let mut held = hold(&mut hosting.client(), "k");
    hosting.serve.finish().expect_code(0);
    assert!(held.answer()["error"].is_object());
}
