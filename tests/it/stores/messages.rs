//! The tools of `valet-messages`.

use serde_json::{Value, json};

use super::{ask, blocks, refused, serve};
use crate::support::{Client, Scratch, Serve, assert_contains};

/// As in `fixtures/message-store`: contract 1, work record 10, channels from 20, agents from 30.
pub(super) fn id(n: u32) -> String {
    format!("00000000-0000-4000-8000-{n:012}")
}

pub(super) fn agent(scratch: &Scratch, agent: u32, roles: &[&str]) -> (Serve, Client) {
    let messages = json!({
        "contract_id": id(1),
        "work_record_id": id(10),
        "agent_id": id(agent),
        "roles": roles,
        "channels": [id(20), id(21)],
    });
    let mut serve = serve(scratch, &json!({"messages": messages}));
    let client = serve.client("valet-messages");
    (serve, client)
}

/// The arguments of a note in channel 20, with `more` over them.
pub(super) fn note(body: &str, more: Value) -> Value {
    let mut arguments = json!({"channel_id": id(20), "body": body});
    arguments
        .as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    arguments
}

#[track_caller]
pub(super) fn send(client: &mut Client, body: &str, more: Value) -> Value {
    ask(client, "send_message", note(body, more))
}

pub(super) fn each(page: &Value, field: &str) -> Value {
    page["messages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|message| message[field].clone())
        .collect()
}

fn pending(client: &mut Client) -> Value {
    each(&ask(client, "pending_messages", json!({})), "body")
}

#[test]
fn a_send_emits_its_metadata_and_the_manuals_wake_and_never_the_body() {
    let scratch = Scratch::new();
    let examples = blocks("messages.md", "toml");
    scratch.attempt(
        examples
            .iter()
            .find(|block| block.starts_with("[messages]"))
            .unwrap(),
    );
    let mut serve = scratch.serve();
    let mut client = serve.client("valet-messages");
    let tools = [
        "send_message",
        "list_messages",
        "pending_messages",
        "mark_consumed",
    ];
    assert_eq!(client.tools(), tools);

    let mut sent = send(
        &mut client,
        "größe of a body",
        json!({"head_sha": "", "kind": null}),
    );
    assert_eq!(
        (&sent["size_bytes"], &sent["sender_agent_id"]),
        (&json!(17), &json!(id(30)))
    );
    let mut wake: Value = serde_json::from_str(&blocks("messages.md", "json")[0]).unwrap();
    wake["payload"]["message_id"] = sent["message_id"].clone();
    assert_eq!(serve.event("wake"), wake);
    sent["event"] = "message".into();
    assert_eq!(serve.event("message"), sent);

    let verdict = json!({"kind": "verdict", "verdict": "block", "head_sha": "abc", "recipient_role": "critic", "recipient_agent_id": id(31)});
    send(&mut client, "another body", verdict.clone());
    let payload = serve.event("wake")["payload"].take();
    assert_eq!(payload["count"], 2);
    for (field, value) in verdict.as_object().unwrap() {
        assert_eq!(payload[field], *value);
    }
    let ran = serve.finish();
    let audit = scratch.run(&["audit", "--json"]).stdout;
    assert_contains(&audit, "send_message");
    assert!(![ran.stdout, ran.stderr, audit].concat().contains("body"));
}

#[test]
fn pending_follows_addressees_and_a_cursor_per_channel() {
    let scratch = Scratch::new();
    let (_lead, mut lead) = agent(&scratch, 30, &["lead"]);
    let (_coder, mut coder) = agent(&scratch, 31, &[]);
    let (_critic, mut critic) = agent(&scratch, 32, &["critic"]);
    let all = send(&mut lead, "all", json!({}));
    let aside = send(&mut lead, "aside", json!({"channel_id": id(21)}));
    let task = send(
        &mut lead,
        "task",
        json!({"kind": "request", "recipient_agent_id": id(31)}),
    );
    send(&mut lead, "review", json!({"recipient_role": "critic"}));
    let about = json!([{"kind": "message", "value": task["message_id"]}]);
    send(
        &mut coder,
        "done",
        json!({"kind": "result", "references": about}),
    );
    send(
        &mut coder,
        "look",
        json!({"kind": "result", "references": about, "recipient_role": "critic"}),
    );
    assert_eq!(pending(&mut lead), json!(["done"]));
    assert_eq!(pending(&mut coder), json!(["all", "aside", "task"]));
    assert_eq!(
        pending(&mut critic),
        json!(["all", "aside", "review", "look"])
    );

    let mut consume = |message: &Value| {
        ask(
            &mut coder,
            "mark_consumed",
            json!({"message_id": message["message_id"]}),
        );
        pending(&mut coder)
    };
    assert_eq!(consume(&task), json!(["aside"]));
    assert_eq!(consume(&aside), json!([]));
    assert_eq!(consume(&all), json!([]));
    assert_eq!(pending(&mut critic).as_array().unwrap().len(), 4);
    refused(
        &mut coder,
        "mark_consumed",
        json!({"message_id": id(99)}),
        "message_not_found",
    );
}

#[test]
fn lists_come_in_pages_bounded_in_count_and_size() {
    let scratch = Scratch::new();
    let (_serve, mut client) = agent(&scratch, 30, &[]);
    for (body, channel) in [("a", 20), ("b", 21), ("c", 20), ("d", 21)] {
        send(&mut client, body, json!({"channel_id": id(channel)}));
    }
    let first = ask(&mut client, "list_messages", json!({"limit": 3}));
    assert_eq!(
        (each(&first, "body"), &first["remaining"]),
        (json!(["a", "b", "c"]), &json!(1))
    );
    assert_eq!(first["channels"]["write"], json!([id(20), id(21)]));
    let after = json!({"channel_id": id(21), "after": first["messages"][1]["message_id"]});
    assert_eq!(
        each(&ask(&mut client, "list_messages", after), "body"),
        json!(["d"])
    );

    (0..3).for_each(|_| drop(send(&mut client, &"🙂".repeat(65_536), json!({}))));
    assert_eq!(ask(&mut client, "list_messages", json!({}))["remaining"], 2);
}

#[test]
fn a_send_that_breaks_a_limit_or_forges_a_field_stores_nothing() {
    let scratch = Scratch::new();
    let (_serve, mut client) = agent(&scratch, 30, &[]);
    let references =
        |count, length| vec![json!({"kind": "branch", "value": "é".repeat(length)}); count];
    for (more, code, named) in [
        (
            json!({"sender_agent_id": id(31)}),
            "invalid_argument",
            "sender_agent_id",
        ),
        (
            json!({"message_id": id(5)}),
            "invalid_argument",
            "message_id",
        ),
        (
            json!({"sent_at": "2001-01-01T00:00:00Z"}),
            "invalid_argument",
            "sent_at",
        ),
        (
            json!({"channel_id": "../../x"}),
            "invalid_argument",
            "channel_id",
        ),
        (json!({"kind": "shout"}), "invalid_argument", "handoff"),
        (
            json!({"kind": "verdict"}),
            "invalid_argument",
            "block or clear",
        ),
        (
            json!({"verdict": "clear"}),
            "invalid_argument",
            "no other kind",
        ),
        (
            json!({"references": references(1, 0)}),
            "invalid_argument",
            "references[0]",
        ),
        (
            json!({"references": references(1, 513)}),
            "too_large",
            "512",
        ),
        (json!({"references": references(33, 1)}), "too_large", "32"),
        (json!({"body": "x".repeat(65_537)}), "too_large", "65536"),
        (
            json!({"recipient_role": "r".repeat(33)}),
            "too_large",
            "recipient_role",
        ),
        (json!({"head_sha": "a".repeat(65)}), "too_large", "head_sha"),
        (json!({"channel_id": id(22)}), "channel_denied", &id(21)),
    ] {
        assert_contains(
            &refused(&mut client, "send_message", note("x", more), code),
            named,
        );
    }
    assert!(!scratch.state_dir().join("messages").exists());
    let most = json!({"references": references(32, 512), "recipient_role": "é".repeat(32), "head_sha": "a".repeat(64)});
    send(&mut client, "", most);
}

#[test]
fn a_snapshot_decides_each_channel_and_a_new_one_holds_at_once() {
    let snapshot = |verbs: Value| {
        let grant = |entries: Value| json!({"entries": entries});
        let entry = |selector, verbs| json!({"resource_type": "channel", "selector": selector, "verbs": verbs});
        let row = |selector, n| json!({"resource_type": "channel", "selector": selector, "resource_id": id(n), "in_contract_scope": true});
        let all = grant(json!([entry(
            "*",
            json!({"read": "allow", "write": "allow"})
        )]));
        json!({
            "agent_id": id(31), "contract_id": id(1), "contract_state": "active", "dispatchable": true,
            "root_grant": all, "persona_allow_list": all,
            "agent_grant": grant(json!([entry("team", verbs)])),
            "resources": [row("team", 20), row("private", 21)],
        })
    };
    let scratch = Scratch::new();
    let (_lead, mut lead) = agent(&scratch, 30, &[]);
    send(&mut lead, "open", json!({}));
    let private = send(&mut lead, "private", json!({"channel_id": id(21)}))["message_id"].take();

    let attempt = json!({"grant_snapshot": snapshot(json!({"read": "allow"})), "messages": {"work_record_id": id(10)}});
    let mut serve = serve(&scratch, &attempt);
    let mut client = serve.client("valet-messages");
    assert_eq!(pending(&mut client), json!(["open"]));
    refused(
        &mut client,
        "send_message",
        note("x", json!({})),
        "channel_denied",
    );
    refused(
        &mut client,
        "list_messages",
        json!({"channel_id": id(21)}),
        "channel_denied",
    );
    refused(
        &mut client,
        "list_messages",
        json!({"after": private}),
        "message_not_found",
    );
    refused(
        &mut client,
        "mark_consumed",
        json!({"message_id": private}),
        "message_not_found",
    );

    let writer = snapshot(json!({"read": "confirm", "write": "allow"}));
    assert_eq!(
        serve.op(json!({"op": "grants", "grant_snapshot": writer}))["event"],
        "applied"
    );
    assert_eq!(send(&mut client, "x", json!({}))["sender_agent_id"], id(31));
    refused(
        &mut client,
        "pending_messages",
        json!({"channel_id": id(20)}),
        "channel_denied",
    );
    assert_eq!(pending(&mut client), json!([]));
}
