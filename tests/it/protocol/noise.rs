//! Servers whose output is not what it should be.

use serde_json::json;

use super::{assert_works, hold, host, host_in, release};
use crate::support::{Scratch, assert_contains, text_of, wait_until};

const ANSWER: &str =
    r#"{"jsonrpc":"2.0","id":$ID,"result":{"content":[{"type":"text","text":"found"}]}}"#;
const LOG: &str =
    r#"{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"info","data":1}}"#;

#[test]
fn the_answer_to_the_handshake_is_recovered_from_an_unclean_line() {
    let scratch = Scratch::new();
    let args = json!(["-c", "printf 'loading... '; exec \"$0\"", "$FIXTURE"]);
    scratch.attempt(&format!(
        "unattended = true\n[servers.s]\ncommand = 'sh'\nargs = {args}\ndefault = 'allow'\ndeny = ['crash']"
    ));
    let mut serve = scratch.serve();
    assert_works(&mut serve.client("s"));
}

#[test]
fn a_line_that_is_still_being_read_counts_as_buffered() {
    let limits = "[limits]\nrequest_bytes = 600000\nreply_bytes = 600000\nbuffered_bytes = 1000000";
    let scratch = Scratch::new();
    // `t` writes most of a line and never ends it. The pipe holds under 100,000 bytes of it.
    let script = "\"$0\" <&3 & while [ ! -e \"$1/go\" ]; do sleep 0.01; done; \
                  head -c 590000 /dev/zero; touch \"$1/written\"; wait";
    let args = json!(["-c", format!("exec 3<&0; {script}"), "$FIXTURE", "$WORK"]);
    let other =
        format!("[servers.t]\ncommand = 'sh'\nargs = {args}\ndefault = 'allow'\ndeny = ['crash']");
    let mut hosting = host_in(scratch, &[], &format!("{other}\n{limits}"));
    let mut client = hosting.client();
    assert_works(&mut hosting.serve.client("t"));
    let big = json!({"bytes": 550_000});
    assert_eq!(client.text("big", big.clone()).len(), 550_000);
    hosting.scratch.write("go", "");
    wait_until("the line is written", || {
        hosting.scratch.path("written").exists()
    });
    assert_contains(&client.error("big", big), "buffered_bytes");
    assert_works(&mut client);
}

#[test]
fn after_the_handshake_what_a_server_logs_is_not_its_answer() {
    let mut hosting = host(
        &["--banner", "Server listening on stdio {port: 0}"],
        "call_timeout_seconds = 20",
    );
    let mut client = hosting.client();
    for text in [
        format!("{ANSWER}\r\n"),
        format!("\n\n  {ANSWER}  \n"),
        format!("\u{feff}{ANSWER}\n"),
    ] {
        assert_eq!(client.text("raw", json!({"text": text})), "found");
    }
    for text in [
        format!("searching for {ANSWER}\n"),
        format!("searching for \r{ANSWER}\n"),
        format!("searching for '\n{ANSWER}'\n"),
        format!("loading... {ANSWER}\n"),
        format!("\u{1b}[32m{ANSWER}\u{1b}[0m\n"),
        format!("[info] {{oops}} {ANSWER}\n"),
        format!("{{\"level\":30}}{ANSWER}\n"),
        format!("{ANSWER} done\n"),
        format!("{LOG}{ANSWER}\n"),
        format!("[{LOG},{ANSWER}]\n"),
        format!(
            "{}\n",
            ANSWER
                .replace(",\"", ",\n  \"")
                .replace('{', "{\n")
                .replace('}', "\n}")
        ),
    ] {
        let answer = client.call("raw", json!({"text": text, "reply": true}));
        assert_eq!(text_of(&answer), "raw", "{text:?}");
    }
}

#[test]
fn other_output_is_skipped_and_counted_and_answers_nobody() {
    let mut hosting = host(&[], "");
    let mut client = hosting.client();
    let mut held = hold(&mut client, "k");
    for line in [
        "plain text",
        "{",
        "[1, 2",
        "\"open string",
        "null",
        r#"{"level":"info","id":$ID,"msg":"a log line"}"#,
        r#"{"jsonrpc":"2.0","id":$ID}"#,
        r#"{"jsonrpc":"2.0","id":$ID,"result":{"cut":"#,
        r#"{"jsonrpc":"2.0","id":987654321,"result":{}}"#,
        r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"parse error"}}"#,
        r#"{"log":"sent","message":{"jsonrpc":"2.0","id":$ID,"result":{}}}"#,
        r#"{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":"p","progress":1}}"#,
        &"[".repeat(100_000),
    ] {
        let answer = client.call("raw", json!({"text": format!("{line}\n"), "reply": true}));
        assert_eq!(answer["result"]["content"][0]["text"], "raw", "{line}");
    }
    // The second answer to one call is not the next call's.
    assert_eq!(
        client.text("raw", json!({"text": format!("{ANSWER}\n"), "reply": true})),
        "found"
    );
    release(&mut client, "k");
    let messages = held.messages();
    assert_eq!((messages.len(), text_of(&messages[0])), (1, "k"));
    assert_contains(&hosting.serve.finish().stderr, "skipped");
}

#[test]
fn an_answer_that_is_not_utf8_still_ends_its_call() {
    let mut hosting = host(&[], "call_timeout_seconds = 20");
    let mut client = hosting.client();
    let start = [
        &br#"{"result":{"content":[{"type":"text","text":"caf"#[..],
        &[0xe9],
    ]
    .concat();
    let rest = "\"}]},\"jsonrpc\":\"2.0\",\"id\":$ID}\n";
    assert_eq!(
        client.text("raw", json!({"bytes": start, "text": rest})),
        "caf\u{fffd}"
    );
}

#[test]
fn a_flood_on_stderr_stalls_nothing_and_only_its_end_is_kept() {
    let mut hosting = host(&[], "");
    let mut client = hosting.client();
    assert_works(&mut client);
    #[cfg(target_os = "linux")]
    let before = super::memory(&hosting.serve, "VmHWM");
    client.text("stderr", json!({"bytes": 8 << 20}));
    assert_works(&mut client);
    #[cfg(target_os = "linux")]
    assert!(super::memory(&hosting.serve, "VmHWM") < before + 4096);
    client.error("crash", json!({"text": "the end"}));
    let stderr = hosting.serve.wait_for_stderr("the end");
    assert!(stderr.len() < 64 << 10, "{}", stderr.len());
}

#[test]
fn megabytes_of_indented_json_are_skipped() {
    let mut hosting = host(&[], "");
    let mut client = hosting.client();
    let document = format!("{:#}\n", json!({"rows": vec![1; 1000]}));
    let text = document.repeat((2 << 20) / document.len());
    assert_eq!(
        client.text("raw", json!({"text": text, "reply": true})),
        "raw"
    );
    assert_works(&mut client);
}

#[test]
fn neither_a_server_nor_an_event_stream_gets_a_raw_line_separator() {
    let mut hosting = host(&[], "");
    let mut client = hosting.client();
    let text = "é\u{85}\u{2028}\u{2029}".repeat(100_000);
    let is_raw = |line: &str| line.contains(['\u{85}', '\u{2028}', '\u{2029}']);
    assert!(!is_raw(&client.text("request", json!({"text": text}))));

    let mut stream = client.listen();
    let log = json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed", "params": {"data": text}});
    client.text("raw", json!({"text": format!("{log}\n"), "reply": true}));
    let event = stream.next_text().unwrap();
    assert!(!is_raw(&event));
    assert_eq!(event.parse::<serde_json::Value>().unwrap(), log);
}
