//! Servers whose output is not what it should be.

use serde_json::json;

use super::{assert_works, hold, host, release};
use crate::support::{assert_contains, text_of};

const ANSWER: &str =
    r#"{"jsonrpc":"2.0","id":$ID,"result":{"content":[{"type":"text","text":"found"}]}}"#;
const LOG: &str =
    r#"{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"info","data":1}}"#;

#[test]
fn a_message_is_recovered_from_an_unclean_line() {
    let mut hosting = host(
        &["--banner", "Server listening on stdio {port: 0}"],
        "call_timeout_seconds = 20",
    );
    let mut client = hosting.client();
    for text in [
        format!("{ANSWER}\r\n"),
        format!("\n\n  {ANSWER}  \n"),
        format!("\u{feff}{ANSWER}\n"),
        format!("loading... {ANSWER}\n"),
        format!("\u{1b}[32m{ANSWER}\u{1b}[0m\n"),
        format!("[info] {{oops}} {ANSWER}\n"),
        format!("{{\"level\":30}}{ANSWER}\n"),
        format!("{ANSWER} done\n"),
        format!("{LOG}{ANSWER}\n"),
        format!("Content-Length: 80\r\n\r\n{ANSWER}\n"),
        format!("[{LOG},{ANSWER}]\n"),
        format!(
            "{}\n",
            ANSWER
                .replace(",\"", ",\n  \"")
                .replace('{', "{\n")
                .replace('}', "\n}")
        ),
    ] {
        let answer = client.call("raw", json!({"text": text}));
        assert_eq!(text_of(&answer), "found", "{text:?}");
    }
    let answer = client.call(
        "raw",
        json!({"bytes": [255, 0, 254], "text": format!("{ANSWER}\n")}),
    );
    assert_eq!(text_of(&answer), "found");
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
