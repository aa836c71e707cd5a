//! Our own replies do not tell the agent whether its text is a secret.

use serde_json::{Value, json};

use super::{Hosting, host};
use crate::support::{Client, assert_contains};

const RIGHT: &str = "winter2026";
const WRONG: &str = "winter2027";

fn with_secret(flags: &[&str], rules: &str, tables: &str) -> Hosting {
    let toml = format!(
        "{rules}\nenv = {{ PASSWORD = '${{secret:password}}' }}\n\
         [secrets]\npassword = {{ value = '{RIGHT}' }}\n{tables}"
    );
    host(flags, &toml)
}

/// Sends a request with each guess in place of `GUESS`. It must fail, and in the same words.
#[track_caller]
fn assert_same(client: &mut Client, method: &str, params: Value, mut meanwhile: impl FnMut()) {
    let [right, wrong] = [RIGHT, WRONG].map(|guess| {
        let params = serde_json::from_str(&params.to_string().replace("GUESS", guess)).unwrap();
        let request = client.begin_as(guess.into(), &method.replace("GUESS", guess), params);
        meanwhile();
        let mut response = request.response();
        let answer = response.answer();
        let failed = answer["error"].is_object() || answer["result"]["isError"] == true;
        assert!(failed, "{answer}");
        (response.status, answer.to_string().replace(guess, "GUESS"))
    });
    assert_eq!(right, wrong);
}

/// Each kind of request that the grant decides.
fn requests() -> [(&'static str, Value); 7] {
    let completion = json!({"ref": {"type": "ref/prompt", "name": "GUESS"},
        "argument": {"name": "a", "value": ""}});
    [
        ("tools/call", json!({"name": "GUESS"})),
        // Long enough to be shortened.
        (
            "tools/call",
            json!({"name": "GUESS".to_owned() + &"x".repeat(400)}),
        ),
        ("prompts/get", json!({"name": "GUESS"})),
        ("resources/read", json!({"uri": "a://b/GUESS"})),
        ("resources/subscribe", json!({"uri": "a://b/GUESS"})),
        ("completion/complete", completion),
        ("GUESS", json!({})),
    ]
}

#[track_caller]
fn assert_logs_are_scrubbed(Hosting { serve, scratch }: Hosting) {
    let ran = serve.finish();
    let audit = scratch.run(&["audit", "--json"]).expect_code(0).stdout;
    assert_contains(&audit, "[redacted:password]");
    for text in [ran.stdout, ran.stderr, audit] {
        assert!(!text.contains(RIGHT), "{text}");
    }
}

#[test]
fn a_refusal_is_the_same_for_a_right_and_a_wrong_guess() {
    for era in ["legacy", "modern"] {
        let mut hosting = with_secret(&["--era", era], "default = 'deny'\nallow = ['echo']", "");
        let mut client = match era {
            "legacy" => hosting.client(),
            _ => hosting.bare_client().modern(json!({})),
        };
        for (method, params) in requests() {
            assert_same(&mut client, method, params, || {});
        }
        assert_logs_are_scrubbed(hosting);
    }
}

#[test]
fn a_declined_call_is_the_same_for_a_right_and_a_wrong_guess() {
    let mut hosting = with_secret(&[], "default = 'confirm'\nallow = ['echo'] # attended", "");
    let mut client = hosting.client();
    for (method, params) in requests() {
        assert_same(&mut client, method, params, || {
            let id = hosting.serve.event("confirm")["id"].take();
            hosting
                .serve
                .op(json!({"op": "answer", "id": id, "allow": false}));
        });
    }
    assert_logs_are_scrubbed(hosting);
}

#[test]
fn a_built_in_servers_error_is_the_same_for_a_right_and_a_wrong_guess() {
    let id = "00000000-0000-4000-8000-000000000001";
    let tables = format!(
        "[memory]\nattach = ['team']\n[messages]\ncontract_id = '{id}'\n\
         work_record_id = '{id}'\nagent_id = '{id}'\nchannels = ['{id}']"
    );
    let mut hosting = with_secret(&[], "", &tables);
    let card = json!({"memory": "team", "key": "GUESS", "content": "x"});
    #[rustfmt::skip]
    let calls = [
        ("valet-memory", "read_memory_card", json!({"memory": "team", "key": "GUESS"})),
        ("valet-memory", "update_memory_card", card),
        ("valet-memory", "read_memory", json!({"memory": "GUESS"})),
        ("valet-memory", "read_memory", json!({"memory": "team", "GUESS": 1})),
        ("valet-memory", "read_memory", json!("GUESS")),
        ("valet-memory", "GUESS", json!({})),
        ("valet-messages", "send_message", json!({"channel_id": "GUESS", "body": "x"})),
        ("valet-messages", "send_message", json!({"channel_id": id, "body": "x", "kind": "GUESS"})),
        ("valet-messages", "list_messages", json!({"limit": "GUESS"})),
        ("valet-messages", "list_messages", json!({"GUESS": 1})),
        ("valet-messages", "mark_consumed", json!({"message_id": "GUESS"})),
        ("valet-messages", "GUESS", json!({})),
    ];
    for (slug, tool, arguments) in calls {
        let params = json!({"name": tool, "arguments": arguments});
        assert_same(&mut hosting.serve.client(slug), "tools/call", params, || {});
    }
    assert_logs_are_scrubbed(hosting);
}
