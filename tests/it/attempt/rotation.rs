//! Secrets that change while an attempt runs.

use serde_json::{Value, json};

use super::{TOKEN, wait_for_file};
use crate::support::upstream::Upstream;
use crate::support::{Client, Scratch, Serve, assert_contains, text_of, wait_until};

const SECOND: &str = "second-made-up-token";

/// A server that adds its token to the file `starts`, refuses the token `a-bad-token`, and starts
/// slowly with `a-slow-token`.
fn serving(source: &str) -> (Scratch, Serve) {
    let scratch = Scratch::new();
    scratch.write("token", TOKEN);
    scratch.write("server.sh", scratch.expand(
        "echo $T >> $WORK/starts\ncase $T in\n\
         a-bad-token) echo refused $T >&2; exit 9;;\n\
         a-slow-token) touch $WORK/slow; exec $FIXTURE --hold-start $WORK/go;;\nesac\nexec $FIXTURE",
    ));
    scratch.attempt(&format!(
        "[secrets]\ntoken = {{ {source} }}\n[servers.s]\ncommand = 'sh'\nargs = ['$WORK/server.sh']\n\
         env = {{ T = '${{secret:token}}' }}\nconfirm = ['create_item']\ndefault = 'allow'"
    ));
    let serve = scratch.serve();
    (scratch, serve)
}

fn starts(scratch: &Scratch) -> Vec<String> {
    std::fs::read_to_string(scratch.path("starts"))
        .unwrap()
        .lines()
        .map(str::to_owned)
        .collect()
}

fn rotation(value: &str) -> Value {
    json!({"op": "secret", "name": "token", "value": value})
}

/// Whether the process that answers now is the one that was given `add_tool`.
fn is_marked(client: &mut Client) -> bool {
    client.call("mark", json!({}))["result"].is_object()
}

#[test]
fn a_stdio_server_is_replaced_while_its_calls_finish() {
    let (scratch, mut serve) = serving("file = 'token'");
    let mut client = serve.client("s");
    client.text("add_tool", json!({"name": "mark"}));
    let held = client.begin_call(
        "hold",
        json!({"key": "finished", "file": scratch.path("release")}),
    );
    client.text("held", json!({"count": 1}));

    assert_eq!(
        serve.op(rotation(SECOND)),
        json!({"event": "applied", "op": "secret", "name": "token"})
    );
    assert_eq!(starts(&scratch), [TOKEN, SECOND]);
    assert!(!is_marked(&mut client));
    assert_eq!(
        client.text("echo", json!({"text": format!("{TOKEN} {SECOND}")})),
        "[redacted:token] [redacted:token]"
    );
    scratch.write("release", "");
    assert_eq!(text_of(&held.response().answer()), "finished");

    assert_eq!(serve.op(rotation(SECOND))["event"], "applied");
    assert_eq!(starts(&scratch).len(), 2, "the same value restarts nothing");
}

#[test]
fn a_value_that_the_server_refuses_leaves_the_old_process() {
    let (_scratch, mut serve) = serving("file = 'token'");
    let mut client = serve.client("s");
    client.text("add_tool", json!({"name": "mark"}));
    let error = serve.op(rotation("a-bad-token"));
    assert_eq!(
        (&error["code"], &error["server"]),
        (&json!("rotation_failed"), &json!("s"))
    );
    assert_contains(
        error["message"].as_str().unwrap(),
        "refused [redacted:token]",
    );
    assert!(is_marked(&mut client));
}

#[test]
fn a_slow_rotation_holds_up_no_call_and_no_answer_and_replies_keep_their_order() {
    let (scratch, mut serve) = serving("file = 'token'");
    let call = serve.client("s").begin_call("create_item", json!({}));
    let question = serve.event("confirm");
    serve.send(rotation("a-slow-token"));
    serve.send(rotation(SECOND));
    wait_for_file(&scratch, "slow");
    serve.send(json!({"op": "answer", "id": question["id"], "allow": true}));
    assert_eq!(text_of(&call.response().answer()), "create_item");
    scratch.write("go", "");
    assert_eq!(
        [(); 3].map(|()| serve.event("applied")["op"].clone()),
        ["secret", "secret", "answer"]
    );
    assert_eq!(starts(&scratch), [TOKEN, "a-slow-token", SECOND]);
}

#[test]
fn a_refresh_follows_the_source_and_survives_its_failure() {
    let (scratch, mut serve) =
        serving("command = ['cat', '${workspace}/token'], refresh_seconds = 1");
    let mut client = serve.client("s");
    client.text("add_tool", json!({"name": "mark"}));
    std::fs::remove_file(scratch.path("token")).unwrap();
    let error = serve.event("error");
    assert_eq!(
        (&error["code"], &error["fatal"], error.get("op")),
        (&json!("refresh_failed"), &json!(false), None)
    );
    serve.wait_for_stderr("the old value stays");
    assert!(is_marked(&mut client));

    std::fs::rename(scratch.write("next", SECOND), scratch.path("token")).unwrap();
    wait_until("the new process answers", || !is_marked(&mut client));
    assert_eq!(starts(&scratch), [TOKEN, SECOND]);
}

#[test]
fn a_remote_server_gets_the_new_value_with_its_next_request() {
    let (scratch, upstream) = (Scratch::new(), Upstream::start(Upstream::usual));
    scratch.attempt(&format!(
        "[secrets]\ntoken = {{ value = '{TOKEN}' }}\n[servers.s]\nurl = '{}'\n\
         headers = {{ Authorization = 'Bearer ${{secret:token}}' }}\ndefault = 'allow'",
        upstream.url()
    ));
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    client.text("echo", json!({}));
    assert_eq!(serve.op(rotation(SECOND))["event"], "applied");
    client.text("echo", json!({}));
    assert_eq!(
        serve.op(rotation("no value\r\nx-for: a header"))["code"],
        "rotation_failed"
    );
    client.text("echo", json!({}));
    let sent: Vec<_> = upstream
        .named("echo")
        .iter()
        .map(|call| call.header("authorization").to_owned())
        .collect();
    assert_eq!(
        sent,
        [TOKEN, SECOND, SECOND].map(|token| format!("Bearer {token}"))
    );
}

#[test]
fn what_a_failed_refresh_printed_is_no_secret() {
    let (scratch, mut serve) = serving(
        "command = ['sh', '-c', 'cat $WORK/token || { echo not found; exit 1; }'], refresh_seconds = 1",
    );
    let mut client = serve.client("s");
    std::fs::remove_file(scratch.path("token")).unwrap();
    assert_eq!(serve.event("error")["code"], "refresh_failed");
    assert_eq!(
        client.text("echo", json!({"text": format!("{TOKEN} not found")})),
        "[redacted:token] not found"
    );
}
