//! `restrict`, `max_calls` and `audit_arguments` on calls that are really made.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::{TOKEN, events, one_server, reached, row, snapshot};
use crate::support::{Client, Scratch, Serve, assert_contains, text_of};

fn restricted(block: &str) -> Scratch {
    one_server(
        "",
        &format!("default = 'allow'\n[[servers.s.restrict]]\n{block}"),
    )
}

#[track_caller]
fn answer(serve: &mut Serve, allow: bool, remember: Option<&str>) -> Value {
    let question = serve.event("confirm");
    let op = json!({"op": "answer", "id": question["id"], "allow": allow, "remember": remember});
    assert_eq!(serve.op(op)["event"], "applied");
    question
}

/// A runner's attempt, whose one row has these keys beside `slug`.
fn runner(keys: Value, verbs: Value, top: Value) -> (Scratch, Serve, Client) {
    let (scratch, mut row, mut file) = (Scratch::new(), row("s", "KEY"), top);
    row.as_object_mut()
        .unwrap()
        .extend(keys.as_object().unwrap().clone());
    file["servers"] = json!([row]);
    file["secrets"] = json!({"KEY": {"value": TOKEN}});
    file["grant_snapshot"] = snapshot(&[("s", verbs)]);
    scratch.attempt_json(&file);
    let mut serve = Serve::start(&mut scratch.command(&["serve", "-c", "valet.json"]));
    let client = serve.client("s");
    (scratch, serve, client)
}

fn regrant(serve: &mut Serve, verbs: Value) {
    let op = json!({"op": "grants", "grant_snapshot": snapshot(&[("s", verbs)])});
    assert_eq!(serve.op(op)["event"], "applied");
}

#[test]
fn a_refusal_says_what_would_pass_and_the_tool_stays_listed() {
    let scratch =
        restricted("tools = ['create_*']\nargs = { owner = 'acme', repo = ['api', 'web'] }");
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    assert!(client.tools().contains(&"create_item".into()));
    let rule = r#"restrict[0]: repo must be "api" or "web""#;
    let refusal = client.refusal("create_item", json!({"owner": "acme", "repo": TOKEN}));
    assert_contains(&refusal, rule);
    assert_contains(&refusal, "Call it again with arguments that pass");
    let record = serve.event("call");
    assert_eq!(
        [&record["decision"], &record["outcome"], &record["rule"]],
        ["deny", "refused", rule]
    );
    let twice = json!({"owner": "acme", "repo": "api", "Repo": "prod"});
    assert_contains(
        &client.refusal("create_item", twice),
        "under exactly that name",
    );
    let long = json!({"owner": "acme", "repo": "prod", "body": "x".repeat(300_000)});
    assert_contains(&client.refusal("create_item", long), rule);
    client.text("create_item", json!({"owner": "acme", "repo": "web"}));
    client.text("get_item", json!({"repo": "prod"}));
    assert_eq!(reached(&scratch), ["create_item", "get_item"]);
}

#[test]
fn links_are_resolved_and_the_folder_cannot_be_moved() {
    let scratch = restricted("tools = ['get_item']\nargs.path.under = '${workspace}/docs'");
    scratch.write("docs/a", "");
    scratch.write("private/key", "");
    for (link, target) in [
        ("docs/in", "a"),
        ("docs/out", "../private"),
        ("docs/dangling", "../private/new"),
        ("docs/loop", "loop"),
        ("docs/own", "/proc/self/cwd/docs"),
    ] {
        symlink(target, scratch.path(link)).unwrap();
    }
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    let at = |name| json!({"path": scratch.path(name)});
    for name in ["docs", "docs/in", "docs/new/file"] {
        client.text("get_item", at(name));
    }
    for name in [
        "docs/out/key",
        "docs/out/new",
        "docs/dangling",
        "docs/loop",
        "docs/own/a",
        "docs/../private/key",
        "docs2",
    ] {
        assert_contains(
            &client.refusal("get_item", at(name)),
            "an absolute path under",
        );
    }
    std::fs::rename(scratch.path("docs"), scratch.path("old")).unwrap();
    symlink(scratch.root(), scratch.path("docs")).unwrap();
    client.refusal("get_item", at("docs/work/private/key"));
    assert_contains(
        &scratch.run(&["plan"]).expect_code(2).stderr,
        "out of the workspace",
    );
}

#[test]
fn calls_that_race_are_counted_exactly_and_refused_ones_not_at_all() {
    let scratch = restricted("tools = ['create_item', 'get_item']\nargs.n.max = 9\nmax_calls = 5");
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    let calls = Vec::from_iter((0..40).map(|n| {
        let tool = ["create_item", "get_item"][n % 2];
        client.begin_call(tool, json!({"n": 19 - n / 2}))
    }));
    let answers = calls.into_iter().map(|call| call.response().answer());
    assert_eq!(
        answers
            .filter(|answer| answer["result"]["isError"] != true)
            .count(),
        5
    );
    assert_eq!(reached(&scratch).len(), 5);
    let refusal = client.refusal("get_item", json!({"n": 1}));
    assert_contains(&refusal, "max_calls = 5 is used up");
    assert_contains(&refusal, "Do not try it again");
}

#[test]
fn the_count_lasts_through_a_crash_a_rotation_and_a_revocation() {
    let keys = json!({"restrict": [{"tools": ["create_item", "crash"], "max_calls": 4}]});
    let (_scratch, mut serve, mut client) = runner(keys, json!({"*": "allow"}), json!({}));
    client.text("create_item", json!({}));
    assert_contains(&client.call("crash", json!({})).to_string(), "may have run");
    client.text("create_item", json!({}));
    let rotated = serve.op(json!({"op": "secret", "name": "KEY", "value": "second-made-up-token"}));
    assert_eq!(rotated["event"], "applied");
    regrant(&mut serve, json!({"*": "deny"}));
    client.refusal("create_item", json!({}));
    regrant(&mut serve, json!({"*": "allow"}));
    client.text("create_item", json!({}));
    assert_contains(&client.refusal("create_item", json!({})), "used up");
}

#[test]
fn a_queued_call_that_is_recalled_or_cancelled_gives_its_place_back() {
    let keys = json!({"restrict": [{"tools": ["*_item"], "max_calls": 3}]});
    let (scratch, mut serve, mut client) =
        runner(keys, json!({"*": "allow"}), json!({"granularity": "tool"}));
    client.text("deafen", json!({"file": scratch.path("listen")}));
    // A response begins once its call is known to be slow, so this one has filled the pipe.
    let _filler = (client.begin_call("echo", json!({"text": "x".repeat(2_000_000)}))).response();
    let [mut kept, mut recalled, _cancelled] = ["get_item", "create_item", "get_item"]
        .map(|tool| client.begin_call(tool, json!({})).response());
    client.notify(
        "notifications/cancelled",
        json!({"requestId": client.last_id()}),
    );
    serve.wait("the cancelled call", |event| {
        event["outcome"] == "cancelled"
    });
    regrant(&mut serve, json!({"*": "allow", "create_item": "deny"}));
    assert_contains(text_of(&recalled.answer()), "not granted");
    scratch.write("listen", "");
    assert_eq!(text_of(&kept.answer()), "get_item");
    client.text("get_item", json!({}));
    client.text("get_item", json!({}));
    assert_contains(&client.refusal("get_item", json!({})), "used up");
    assert_eq!(reached(&scratch)[2..], ["get_item"; 3]);
}

#[test]
fn a_call_that_is_interrupted_for_input_counts_once() {
    let scratch = Scratch::new();
    scratch.attempt(
        "[servers.s]\ncommand = '$FIXTURE'\nargs = ['--era', 'modern']\ndefault = 'allow'\n\
         restrict = [{ tools = ['elicit'], max_calls = 1 }]",
    );
    let mut serve = scratch.serve();
    let mut client = serve.bare_client("s").modern(json!({"elicitation": {}}));
    let asked = client.call("elicit", json!({}))["result"].take();
    let (key, _) = asked["inputRequests"]
        .as_object()
        .unwrap()
        .iter()
        .next()
        .unwrap();
    let again = json!({"name": "elicit", "arguments": {}, "requestState": asked["requestState"],
        "inputResponses": {key: {"action": "accept"}}});
    assert_contains(
        text_of(&client.request("tools/call", again.clone())),
        "accept",
    );
    assert_contains(text_of(&client.request("tools/call", again)), "used up");
}

#[test]
fn a_legacy_clients_call_counts_once_before_a_lazy_modern_server() {
    let scratch = Scratch::new();
    scratch.attempt(
        "[servers.s]\ncommand = '$FIXTURE'\nargs = ['--era', 'modern']\ndefault = 'allow'\n\
         lazy = true\nrestrict = [{ tools = ['elicit'], max_calls = 2 }]",
    );
    scratch.run(&["check"]).expect_code(0);
    let mut serve = scratch.serve();
    assert_eq!(serve.ready()["servers"][0]["status"], "lazy");
    let mut client = serve.bare_client("s");
    client.initialize(json!({"elicitation": {}}));
    for _ in 0..2 {
        let mut stream = client.begin_call("elicit", json!({})).response();
        let question = stream.expect("elicitation/create");
        client.respond(&question, json!({"action": "accept"}));
        assert_contains(text_of(&stream.answer()), "accept");
    }
    assert_contains(&client.refusal("elicit", json!({})), "used up");
}

#[test]
fn a_restriction_in_a_rows_config_holds() {
    let mut config = row("s", "KEY")["config"].take();
    config["restrict"] = json!([{"tools": ["*"], "max_calls": 1}]);
    let keys = json!({ "config": config });
    let (scratch, _serve, mut client) = runner(keys, json!({"*": "allow"}), json!({}));
    let call = json!({"name": "get_item", "arguments": {}});
    client.request("tools/call", call.clone());
    assert_contains(&client.request("tools/call", call).to_string(), "used up");
    assert_eq!(reached(&scratch), ["get_item"]);
}

#[test]
fn a_task_counts_once_however_it_is_polled() {
    let scratch = restricted("tools = ['*']\nmax_calls = 2");
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    let created = json!({"task": {"taskId": "t1", "status": "working"}});
    let text = format!("{{\"jsonrpc\":\"2.0\",\"id\":$ID,\"result\":{created}}}\n");
    let start = json!({"name": "raw", "arguments": {"text": text}, "task": {}});
    for _ in 0..2 {
        assert_eq!(
            client.request("tools/call", start.clone())["result"],
            created
        );
        let polled = client.request("tasks/get", json!({"taskId": "t1"}));
        assert!(polled["result"].is_object(), "{polled}");
    }
    assert_contains(&client.request("tools/call", start).to_string(), "used up");
    assert_eq!(reached(&scratch), ["raw"; 2]);
}

#[test]
fn a_yes_given_before_the_calls_were_used_up_does_not_cover_one_more() {
    let block =
        "[[servers.s.restrict]]\ntools = ['get_item']\nmax_calls = 1\notherwise = 'confirm'";
    let scratch = one_server("", &format!("default = 'confirm'\n{block}"));
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    let first = client.begin_call("get_item", json!({}));
    let question = serve.event("confirm");
    let second = client.begin_call("get_item", json!({}));
    answer(&mut serve, true, None);
    assert_eq!(text_of(&second.response().answer()), "get_item");
    serve.op(json!({"op": "answer", "id": question["id"], "allow": true}));
    let again = answer(&mut serve, false, None);
    assert_contains(again["rule"].as_str().unwrap(), "used up");
    assert_contains(text_of(&first.response().answer()), "declined");
    assert_eq!(reached(&scratch), ["get_item"]);
}

#[test]
fn neither_consent_nor_a_remembered_yes_answers_for_other_values() {
    for scope in ["tool", "risk", "server", "all"] {
        let keys = json!({"restrict": [{"tools": ["get_item"], "args": {"repo": "api"}, "otherwise": "confirm"}]});
        let (scratch, mut serve, mut client) = runner(
            keys,
            json!({"*": "confirm"}),
            json!({"consented": ["mcp:s"]}),
        );
        client.text("get_item", json!({"repo": "api"}));
        let call = client.begin_call("get_item", json!({"repo": "web"}));
        let question = answer(&mut serve, true, Some(scope));
        assert_eq!(question["rule"], r#"restrict[0]: repo must be "api""#);
        assert_eq!(text_of(&call.response().answer()), "get_item");
        for other in [
            json!({"repo": "prod"}),
            json!({"repo": "web", "REPO": "prod"}),
        ] {
            let call = client.begin_call("get_item", other.clone());
            assert_eq!(answer(&mut serve, false, None)["arguments"], other);
            assert_contains(text_of(&call.response().answer()), "declined");
        }
        assert_eq!(reached(&scratch).len(), 2);
    }
}

#[test]
fn past_max_calls_a_yes_for_the_values_covers_no_others_and_one_for_the_tool_does() {
    let scratch = restricted("tools = ['echo']\nmax_calls = 0\notherwise = 'confirm'");
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    for (text, scope) in [("select", "values"), ("delete", "tool")] {
        let call = client.begin_call("echo", json!({"text": text}));
        let question = answer(&mut serve, true, Some(scope));
        assert_eq!(question["arguments"]["text"], text);
        assert_eq!(text_of(&call.response().answer()), text);
        assert_eq!(client.text("echo", json!({"text": text})), text);
    }
    assert_eq!(client.text("echo", json!({"text": "other"})), "other");
}

#[test]
fn a_revocation_ends_a_restrictions_question() {
    let keys =
        json!({"restrict": [{"tools": ["get_item"], "max_calls": 0, "otherwise": "confirm"}]});
    let (_scratch, mut serve, mut client) = runner(keys, json!({"*": "allow"}), json!({}));
    let call = client.begin_call("get_item", json!({}));
    serve.event("confirm");
    regrant(&mut serve, json!({"*": "allow", "get_item": "deny"}));
    serve.event("withdrawn");
    assert_contains(text_of(&call.response().answer()), "not granted");
}

#[test]
fn chosen_arguments_are_logged_scrubbed_and_capped() {
    let scratch = one_server("", "allow = ['get_item']\naudit_arguments = ['sql', 'o.n']");
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    client.text(
        "get_item",
        json!({"sql": format!("select '{TOKEN}'"), "o": {"n": 5}, "other": "unlogged"}),
    );
    client.refusal(
        "delete_item",
        json!({"sql": format!("{}{TOKEN}{TOKEN}", "x".repeat(1020))}),
    );
    client.text("get_item", json!({"sql": "select", "SQL": "delete"}));
    client.text("get_item", json!({}));
    let expected = [
        json!({"sql": "select '[redacted:token]'", "o.n": 5}),
        json!({"sql": format!("{}[red…", "x".repeat(1020))}),
        json!({"sql": "[ambiguous]"}),
        Value::Null,
    ];
    assert_eq!(serve.event("call")["arguments"], expected[0]);
    serve.finish();
    let log = scratch.run(&["audit", "--json"]).expect_code(0).stdout;
    let calls = events(&log)
        .into_iter()
        .filter(|record| record["event"] == "call");
    assert_eq!(
        Vec::from_iter(calls.map(|mut call| call["arguments"].take())),
        expected
    );
    assert!(!log.contains("unlogged"));
    assert_contains(&scratch.run(&["audit"]).stdout, "\"o.n\":5");
}

#[test]
fn a_value_that_is_a_secret_is_in_no_refusal_record_or_event() {
    let token = super::TOKEN;
    let rules = format!(
        "default = 'allow'\ndeny = ['resource:x://{token}*']\n\
         [[servers.s.restrict]]\ntools = ['echo']\nargs = {{ text = '{token}' }}\n\
         [[servers.s.restrict]]\ntools = ['get_item']\nargs = {{ id = '{token}' }}\notherwise = 'confirm'"
    );
    let scratch = super::one_server("unattended = true", &rules);
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    for tool in ["echo", "get_item"] {
        let refusal = client.refusal(tool, json!({"text": "other", "id": "other"}));
        assert_contains(&refusal, "must be \"[redacted:token]\"");
    }
    client.request("resources/read", json!({"uri": format!("x://{token}/a")}));
    let events = serve.finish().stdout;
    let log = json!(super::identity::records(&scratch, &[])).to_string();
    let check = scratch.run(&["check", "--json"]).stdout;
    for text in [events, log] {
        assert_contains(&text, "[redacted:token]");
        assert!(!text.contains(token), "{text}");
    }
    assert!(!check.contains(token), "{check}");
}
