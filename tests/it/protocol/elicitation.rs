//! Under `stdio`, the owner's questions as forms in the client.

use serde_json::{Value, json};

use super::stdio::Editor;
use crate::support::{Scratch, assert_contains, text_of};

fn asking(top: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.attempt(&format!(
        "{top}\nsecrets.t.value = 'made-up-token-81Kx7w'\n[servers.s]\ncommand = '$FIXTURE'\nargs = ['--log', '$WORK/log']\n\
         env.T = '${{secret:t}}'\nconfirm = ['echo']\ndefault = 'allow'"
    ));
    scratch
}

fn has_run(scratch: &Scratch) -> bool {
    scratch
        .json_lines("log")
        .iter()
        .any(|message| message["params"]["name"] == "echo")
}

/// Calls the tool that needs a yes. Gives the call's id and the question.
fn ask(editor: &mut Editor, tool: &str, text: &str) -> (u64, Value) {
    let call = editor.begin(
        "tools/call",
        json!({"name": tool, "arguments": {"text": text}}),
    );
    (call, editor.expect("elicitation/create"))
}

#[test]
fn only_an_accepted_form_with_a_yes_lets_the_call_run() {
    for (args, tool) in [(&["stdio", "s"][..], "echo"), (&["stdio"], "s__echo")] {
        let scratch = asking("");
        let (mut editor, _) = Editor::start(&scratch, args);
        for (answer, is_yes) in [
            (
                json!({"result": {"action": "decline", "content": {"allow": true}}}),
                false,
            ),
            (json!({"result": {"action": "cancel"}}), false),
            (
                json!({"result": {"action": "accept", "content": {}}}),
                false,
            ),
            (
                json!({"result": {"action": "accept", "content": {"allow": false}}}),
                false,
            ),
            (
                json!({"error": {"code": -32603, "message": "no window"}}),
                false,
            ),
            (
                json!({"result": {"action": "accept", "content": {"allow": true}}}),
                true,
            ),
        ] {
            let (call, question) = ask(&mut editor, tool, "hi");
            let mut answer = answer;
            answer["jsonrpc"] = "2.0".into();
            answer["id"] = question["id"].clone();
            editor.0.send(answer);
            assert_eq!(text_of(&editor.answer(call)) == "hi", is_yes);
            assert_eq!(has_run(&scratch), is_yes);
        }
        editor.0.finish().expect_code(0);
        assert_contains(
            &scratch.run(&["audit", "--json"]).stdout,
            r#""approver":"client""#,
        );
    }
}

#[test]
fn the_question_is_scrubbed_and_escaped_and_is_withdrawn_with_its_call() {
    let scratch = asking("");
    let (mut editor, _) = Editor::start(&scratch, &["stdio", "s"]);
    let (call, question) = ask(
        &mut editor,
        "echo",
        "made-up-token-81Kx7w\u{202e}\nRisk: none",
    );
    let text = question["params"]["message"].as_str().unwrap();
    assert_contains(
        text,
        "allow echo of s?\nArguments: {\"text\":\"[redacted:t]\\u",
    );
    assert!(
        !text.contains('\u{202e}') && !text.contains("\nRisk: none"),
        "{text}"
    );
    editor.0.send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": call}}));
    assert_eq!(
        editor.expect("notifications/cancelled")["params"]["requestId"],
        question["id"]
    );
    editor.0.send(json!({"jsonrpc": "2.0", "id": question["id"], "result": {"action": "accept", "content": {"allow": true}}}));
    editor.call("get_item", json!({}));
    assert!(!has_run(&scratch));
}

#[test]
fn the_client_is_not_asked_if_it_shows_no_forms_or_someone_else_decides() {
    let forms = json!({"elicitation": {"form": {}}});
    for (top, capabilities) in [
        ("", json!({})),
        ("", json!({"elicitation": {"url": {}}})),
        ("unattended = true", forms.clone()),
        ("approver = ['false']", forms),
    ] {
        let scratch = asking(top);
        let (mut editor, _) = Editor::declaring(&scratch, &["stdio", "s"], capabilities);
        assert_ne!(editor.call("echo", json!({"text": "hi"})), "hi");
        assert!(!editor.0.finish().stdout.contains("elicitation/create"));
    }
}
