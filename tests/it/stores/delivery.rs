//! The runner's half of the message store, and memory that a contract has to itself.

use serde_json::{Value, json};

use crate::support::{Ran, Scratch, Serve, assert_contains};

const CONTRACT: &str = "00000000-0000-4000-8000-000000000001";
const RECORD: &str = "00000000-0000-4000-8000-000000000002";
const AGENT: &str = "00000000-0000-4000-8000-000000000003";
const SENDER: &str = "00000000-0000-4000-8000-000000000004";
const TEAM: &str = "00000000-0000-4000-8000-000000000005";
const PRIVATE: &str = "00000000-0000-4000-8000-000000000006";

fn messages(scratch: &Scratch, action: &str, args: &[&str], stdin: &str) -> Ran {
    let args = [&["messages", "--json", action, CONTRACT, RECORD], args].concat();
    Ran::of(&mut scratch.command(&args), stdin)
}

fn send(scratch: &Scratch, channel: &str, body: &str, more: &[&str]) -> Value {
    let args = [&["--agent", SENDER, "--channel", channel], more].concat();
    messages(scratch, "send", &args, body).expect_code(0).json()
}

fn bodies(page: &Value) -> Value {
    let messages = page["messages"].as_array().unwrap().iter();
    messages.map(|message| message["body"].clone()).collect()
}

fn pending(scratch: &Scratch, more: &[&str]) -> Value {
    let args = [&["--agent", AGENT], more].concat();
    bodies(
        &messages(scratch, "pending", &args, "")
            .expect_code(0)
            .json(),
    )
}

fn serve(scratch: &Scratch, file: Value) -> Serve {
    scratch.attempt_json(&file);
    let mut serve = Serve::start(&mut scratch.command(&["serve", "-c", "valet.json"]));
    serve.ready();
    serve
}

#[test]
fn the_runner_and_the_agent_share_messages_and_cursors() {
    let scratch = Scratch::new();
    assert_eq!(pending(&scratch, &[]), json!([]));
    let first = send(&scratch, TEAM, "one\n", &["--reference", "branch=a=b"]);
    assert_eq!(
        first["message"]["references"],
        json!([{"kind": "branch", "value": "a=b"}])
    );
    let second = send(
        &scratch,
        TEAM,
        "",
        &["two", "--to-role", "lead", "--kind", "request"],
    );
    assert_eq!(second["wake"]["payload"]["count"], 2);
    send(&scratch, PRIVATE, "three", &[]);
    let depth = messages(&scratch, "depth", &["--channel", TEAM], "");
    assert_eq!(depth.json(), json!({"depth": 2}));
    assert_eq!(pending(&scratch, &[]), json!(["one\n", "three"]));
    assert_eq!(
        pending(&scratch, &["--role", "lead", "--channel", TEAM]),
        json!(["one\n", "two"])
    );
    assert_eq!(pending(&scratch, &["--limit", "1"]), json!(["one\n"]));

    let id = first["message"]["message_id"].as_str().unwrap();
    let unknown = messages(&scratch, "consume", &["--agent", AGENT, id, SENDER], "");
    assert_contains(&unknown.expect_code(1).stderr, "no cursor was moved");
    assert_eq!(pending(&scratch, &[]), json!(["one\n", "three"]));
    messages(&scratch, "consume", &["--agent", AGENT, id], "").expect_code(0);
    assert_eq!(pending(&scratch, &[]), json!(["three"]));

    let own = json!({"contract_id": CONTRACT, "work_record_id": RECORD, "agent_id": AGENT,
        "roles": ["lead"], "channels": [TEAM]});
    let mut serve = serve(&scratch, json!({"messages": own}));
    assert_eq!(serve.ready()["messages"], own);
    let page = serve
        .client("valet-messages")
        .text("pending_messages", json!({}));
    assert_eq!(
        bodies(&serde_json::from_str(&page).unwrap()),
        json!(["two"])
    );
}

#[test]
fn ready_names_only_the_channels_that_the_snapshot_lets_the_agent_read() {
    let entry = |name: &str, verb: &str| json!({"resource_type": "channel", "selector": name, "verbs": {verb: "allow"}});
    let row = |name: &str, id: &str| json!({"resource_type": "channel", "selector": name, "resource_id": id, "in_contract_scope": true});
    let grant = json!({"entries": [entry("team", "read"), entry("private", "write")]});
    let snapshot = json!({"contract_id": CONTRACT, "agent_id": AGENT, "dispatchable": true, "root_grant": grant,
        "agent_grant": grant, "persona_allow_list": grant, "resources": [row("team", TEAM), row("private", PRIVATE)]});
    let file = json!({"messages": {"work_record_id": RECORD}, "grant_snapshot": snapshot});
    assert_eq!(
        serve(&Scratch::new(), file).ready()["messages"]["channels"],
        json!([TEAM])
    );
}

#[test]
fn a_bad_message_is_not_stored_and_a_seal_is_reported_with_its_state() {
    let scratch = Scratch::new();
    let to_team = ["--agent", SENDER, "--channel", TEAM];
    for (more, body) in [
        (&["--kind", "verdict"][..], "a".to_owned()),
        (&["--reference", "planet=x"], "a".to_owned()),
        (&[], "a".repeat(65_537)),
    ] {
        messages(&scratch, "send", &[&to_team, more].concat(), &body).expect_code(2);
    }
    send(&scratch, TEAM, "kept", &[]);
    assert_eq!(pending(&scratch, &[]), json!(["kept"]));
    scratch
        .run(&["messages", "seal", CONTRACT, "--state", "suspended"])
        .expect_code(0);
    for (action, args) in [
        ("transcript", &[][..]),
        ("pending", &["--agent", AGENT]),
        ("consume", &["--agent", AGENT, SENDER]),
        ("send", &to_team),
        ("depth", &["--channel", TEAM]),
    ] {
        let refused = messages(&scratch, action, args, "a").expect_code(1);
        assert_eq!(refused.json(), json!({"refused": "suspended"}));
    }
}

#[test]
fn contracts_that_attach_the_same_name_can_each_have_their_own_memory() {
    let scratch = Scratch::new();
    let swap = |file: Value, content: &str| {
        let mut serve = serve(&scratch, file);
        let mut client = serve.client("valet-memory");
        let old = client.text("read_memory", json!({"memory": "team"}));
        client.text(
            "replace_memory",
            json!({"memory": "team", "content": content}),
        );
        serde_json::from_str::<Value>(&old).unwrap()["content"].clone()
    };
    let shared = json!({"memory": {"attach": ["team"]}});
    let own =
        |id: &str| json!({"memory": {"attach": ["team"], "scope": "contract", "contract_id": id}});
    let mut issued = own(SENDER);
    issued["grant_snapshot"] = json!({"dispatchable": true, "contract_id": CONTRACT});
    assert_eq!(swap(shared.clone(), "everyone's"), "");
    assert_eq!(swap(own(CONTRACT), "ours"), "");
    assert_eq!(swap(own(SENDER), "theirs"), "");
    assert_eq!(swap(issued, ""), "ours");
    assert_eq!(swap(shared, ""), "everyone's");

    for memory in [
        json!({"scope": "contract"}),
        json!({"contract_id": CONTRACT}),
        own("../x")["memory"].clone(),
    ] {
        scratch.attempt_json(&json!({"memory": memory}));
        assert_contains(
            &scratch
                .run(&["plan", "-c", "valet.json"])
                .expect_code(2)
                .stderr,
            "contract_id",
        );
    }
}
