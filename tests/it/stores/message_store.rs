//! The message store on disk, and `mcp-valet messages`.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::thread;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::messages::{agent, each, id, note, send};
use super::{ask, assert_private, json_lines, refused, serve, with_state};
use crate::support::{Client, Scratch, assert_contains};

fn store(scratch: &Scratch) -> PathBuf {
    scratch
        .state_dir()
        .join(format!("messages/{}/{}.jsonl", id(1), id(10)))
}

/// Fails on a line that is not JSON.
fn stored(scratch: &Scratch) -> Vec<Value> {
    json_lines(&fs::read_to_string(store(scratch)).unwrap())
}

fn append(scratch: &Scratch, text: &str) {
    let mut file = OpenOptions::new()
        .append(true)
        .open(store(scratch))
        .unwrap();
    file.write_all(text.as_bytes()).unwrap();
}

/// A line like the store's first, with another id and body.
fn line(like: &Value, n: u32, body: &str) -> String {
    let mut message = like.clone();
    (message["message_id"], message["body"]) = (id(n).into(), body.into());
    message.to_string()
}

fn bodies(client: &mut Client) -> Value {
    each(&ask(client, "list_messages", json!({})), "body")
}

#[test]
fn the_fixture_reads_back_as_expected() {
    let scratch = with_state("message-store");
    let expected = fs::read(scratch.state_dir().join("expected.json")).unwrap();
    let expected: Value = serde_json::from_slice(&expected).unwrap();
    for case in expected["pending"].as_array().unwrap() {
        let mut messages = json!({"channels": [case["channel_id"]]});
        for key in ["contract_id", "work_record_id", "agent_id", "roles"] {
            messages[key] = case[key].clone();
        }
        let mut serve = serve(&scratch, &json!({"messages": messages}));
        let arguments = json!({"channel_id": case["channel_id"]});
        let page = ask(
            &mut serve.client("valet-messages"),
            "pending_messages",
            arguments,
        );
        assert_eq!(each(&page, "message_id"), case["message_ids"], "{case}");
    }
    let listed = scratch.run(&["messages", "--json"]).json();
    let listed = listed.as_array().unwrap();
    let held: Value = listed
        .iter()
        .map(|s| json!([s["contract_id"], s["work_record_id"]]))
        .collect();
    assert_eq!(held, expected["held"]);
    for store in listed {
        assert_eq!(
            store["sealed"],
            expected["sealed"][store["contract_id"].as_str().unwrap()]
        );
    }
}

#[test]
fn a_transcript_shows_bodies_as_text_and_ids_have_one_spelling() {
    let scratch = Scratch::new();
    let (contract, record) = ("abcdef00-0000-4000-8000-00000000000a", id(10));
    let shouted = contract.to_uppercase().replace('-', "");
    let messages = json!({"contract_id": shouted, "work_record_id": record, "agent_id": id(30), "channels": [id(20)]});
    let mut serve = serve(&scratch, &json!({"messages": messages}));
    let body = "a\u{85}b\u{2028}c\u{2029}\x1b[2J\nnext";
    send(
        &mut serve.client("valet-messages"),
        body,
        json!({"recipient_role": "lead"}),
    );

    let root = scratch.state_dir().join("messages");
    let text = fs::read_to_string(root.join(format!("{contract}/{record}.jsonl"))).unwrap();
    assert_contains(&text, r"a\u0085b\u2028c\u2029");
    assert_private(&root);
    let transcript = |more: &[&str]| {
        scratch
            .run(&[&["messages", "transcript", &shouted, &record], more].concat())
            .expect_code(0)
    };
    assert_eq!(transcript(&["--json"]).stdout, text);
    assert_eq!(transcript(&["--channel", &id(21)]).stdout, "");
    let shown = "to role lead\n    a\\u{85}b\\u{2028}c\\u{2029}\\u{1b}[2J\n    next\n";
    assert_contains(&transcript(&[]).stdout, shown);
    scratch
        .run(&["messages", "transcript", contract, &id(11)])
        .expect_code(1);
    scratch
        .run(&["messages", "remove", "..", &record])
        .expect_code(2);
}

#[test]
fn a_seal_refuses_a_live_agent_and_goes_with_the_last_store() {
    let scratch = with_state("message-store");
    let run = |args: &[&str]| {
        scratch
            .run(&[&["messages", "--json"], args].concat())
            .expect_code(0)
            .json()
    };
    let (_serve, mut client) = agent(&scratch, 30, &[]);
    let sent = send(&mut client, "before", json!({}));
    let (dir, before) = (
        store(&scratch).parent().unwrap().to_owned(),
        stored(&scratch),
    );
    fs::write(dir.join(format!("{}.jsonl", id(11))), "").unwrap();

    for _ in 0..2 {
        assert_eq!(
            run(&["seal", &id(1), "--state", "suspended"]),
            json!({"sealed": 2})
        );
    }
    for (tool, arguments) in [
        ("send_message", note("after", json!({}))),
        ("list_messages", json!({})),
        ("pending_messages", json!({})),
        ("mark_consumed", json!({"message_id": sent["message_id"]})),
    ] {
        assert_contains(
            &refused(&mut client, tool, arguments, "sealed"),
            "suspended",
        );
    }
    let ran = scratch
        .run(&["messages", "transcript", &id(1), &id(10)])
        .expect_code(1);
    assert_contains(&ran.stderr, "sealed (suspended)");
    assert_eq!(stored(&scratch), before);
    assert_eq!(run(&["seal", &id(3)]), json!({"sealed": 0}));
    assert!(!dir.with_file_name(id(3)).exists());

    assert_eq!(run(&["remove", &id(1), &id(10)]), json!({"removed": true}));
    assert_eq!(run(&["remove", &id(1), &id(10)]), json!({"removed": false}));
    assert_eq!(
        fs::read_dir(&dir).unwrap().count(),
        2,
        "the other store and the seal"
    );
    run(&["remove", &id(1), &id(11)]);
    assert!(!dir.exists());
    send(&mut client, "anew", json!({}));
    assert_eq!(bodies(&mut client), json!(["anew"]));
}

#[test]
fn a_torn_or_damaged_line_loses_nothing_else() {
    let scratch = Scratch::new();
    let (_serve, mut client) = agent(&scratch, 30, &[]);
    send(&mut client, "a", json!({}));
    let like = &stored(&scratch)[0];
    let torn = &line(like, 100, "torn")[..200];

    append(&scratch, torn);
    assert_eq!(bodies(&mut client), json!(["a"]));
    send(&mut client, "b", json!({}));
    append(&scratch, &line(like, 101, "raw\u{2028}and unended"));
    send(&mut client, "c", json!({}));
    assert_eq!(stored(&scratch).len(), 4);

    append(
        &scratch,
        &format!("\0\0\n\n{torn}{}\n", line(like, 102, "glued")),
    );
    send(&mut client, "d", json!({}));
    let all = json!(["a", "b", "raw\u{2028}and unended", "c", "glued", "d"]);
    assert_eq!(bodies(&mut client), all);
    let ran = scratch.run(&["messages", "transcript", &id(1), &id(10), "--json"]);
    assert_eq!(
        each(&json!({"messages": json_lines(&ran.stdout)}), "body"),
        all
    );
    assert_contains(&ran.stderr, "skipped: 1");
}

#[test]
fn processes_that_append_at_once_and_are_killed_lose_no_acknowledged_message() {
    let scratch = Scratch::new();
    let write = |n: u32| {
        let (mut serve, mut client) = agent(&scratch, 30 + n, &[]);
        let (body, mut acknowledged) = ("x".repeat(20_000), Vec::new());
        for _ in 0..10 + 5 * n {
            let sent = send(&mut client, &body, json!({}))["message_id"].take();
            ask(&mut client, "mark_consumed", json!({"message_id": sent}));
            acknowledged.push((
                sent,
                serve.event("wake")["payload"]["count"].as_u64().unwrap(),
            ));
        }
        let _in_flight =
            [(); 8].map(|()| client.begin_call("send_message", note(&body, json!({}))));
        serve.signal(Signal::SIGKILL);
        acknowledged
    };
    let writers = thread::scope(|scope| {
        [0, 1, 2, 3]
            .map(|n| scope.spawn(move || write(n)))
            .map(|writer| writer.join().unwrap())
    });
    let (_serve, mut client) = agent(&scratch, 40, &[]);
    send(&mut client, "last", json!({}));

    let stored = stored(&scratch);
    let cursors = fs::read(store(&scratch).with_extension("cursors.json")).unwrap();
    let cursors: Value = serde_json::from_slice(&cursors).unwrap();
    for (n, acknowledged) in (30..).zip(writers) {
        assert_eq!(cursors[id(n)], acknowledged.last().unwrap().0);
        for (message, count) in acknowledged {
            assert_eq!(stored[count as usize - 1]["message_id"], message);
        }
    }
}

#[test]
fn a_hundred_thousand_messages_are_read_once() {
    let scratch = Scratch::new();
    let (mut serve, mut client) = agent(&scratch, 30, &[]);
    send(&mut client, "first", json!({}));
    let model = line(&stored(&scratch)[0], 999, "old") + "\n";
    let lines = (1000..101_000).map(|n| model.replacen(&id(999), &id(n), 1));
    append(&scratch, &lines.collect::<String>());
    send(&mut client, "second", json!({}));

    // A server that read the file again would miss the lines that this spoils.
    let file = OpenOptions::new()
        .write(true)
        .open(store(&scratch))
        .unwrap();
    file.write_all_at(&[b'?'; 100_000], 1 << 20).unwrap();
    send(&mut client, "third", json!({}));
    let counts = [(); 3].map(|()| serve.event("wake")["payload"]["count"].take());
    assert_eq!(counts, [1, 100_002, 100_003]);
    let newest = ask(&mut client, "list_messages", json!({"after": id(100_999)}));
    assert_eq!(each(&newest, "body"), json!(["second", "third"]));
}
