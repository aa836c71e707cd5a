//! `mcp-valet stdio`, as an editor uses it.

use serde_json::{Value, json};

use crate::support::{Ran, Scratch, Serve, assert_contains, text_of};

const SECRET: &str = "made-up-token-81Kx7w";

fn two_servers() -> Scratch {
    let scratch = Scratch::new();
    scratch.attempt(&format!(
        "[limits]\nrequest_bytes = 100000\n[secrets]\nt = {{ value = '{SECRET}' }}\n\
         [servers.old]\ncommand = '$FIXTURE'\nargs = ['--log', '$WORK/old']\nenv = {{ T = '${{secret:t}}' }}\n\
         default = 'allow'\ndeny = ['create_item', 'prompt:private']\n\
         [servers.new]\ncommand = '$FIXTURE'\nargs = ['--era', 'modern', '--log', '$WORK/new']\n\
         default = 'allow'\ndeny = ['resource:*']"
    ));
    scratch
}

pub(super) struct Editor(pub Serve, u64);

impl Editor {
    pub(super) fn start(scratch: &Scratch, args: &[&str]) -> (Self, Value) {
        Self::declaring(scratch, args, json!({"elicitation": {}}))
    }

    pub(super) fn declaring(
        scratch: &Scratch,
        args: &[&str],
        capabilities: Value,
    ) -> (Self, Value) {
        let mut editor = Self(Serve::start(&mut scratch.command(args)), 0);
        let params = json!({"protocolVersion": "2025-06-18", "capabilities": capabilities});
        let opened = editor.request("initialize", params)["result"].take();
        (editor, opened)
    }

    pub(super) fn begin(&mut self, method: &str, params: Value) -> u64 {
        self.1 += 1;
        self.0
            .send(json!({"jsonrpc": "2.0", "id": self.1, "method": method, "params": params}));
        self.1
    }

    pub(super) fn answer(&mut self, id: u64) -> Value {
        self.0.wait("response", |message| {
            message["id"] == id && message["method"].is_null()
        })
    }

    pub(super) fn expect(&mut self, method: &str) -> Value {
        self.0.wait(method, |message| message["method"] == method)
    }

    pub(super) fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.begin(method, params);
        self.answer(id)
    }

    pub(super) fn call(&mut self, tool: &str, arguments: Value) -> String {
        text_of(&self.request("tools/call", json!({"name": tool, "arguments": arguments}))).into()
    }
}

#[test]
fn one_server_keeps_its_names_behind_the_same_gate_scrubber_and_log() {
    let scratch = two_servers();
    let (mut editor, opened) = Editor::start(&scratch, &["stdio", "old"]);
    assert_eq!(opened["serverInfo"]["name"], "fixture");
    assert_eq!(editor.call("env", json!({"name": "T"})), "[redacted:t]");
    assert_contains(&editor.call("create_item", json!({})), "not granted");
    assert_contains(&editor.call("crash", json!({})), "may have run");
    assert_contains(
        &editor.call("echo", json!({"text": "x".repeat(300_000)})),
        "request_bytes",
    );
    assert_eq!(editor.call("echo", json!({"text": "again"})), "again");
    editor.0.finish().expect_code(0);
    assert!(!scratch.path("new").exists());
    assert_contains(&scratch.run(&["audit"]).stdout, "create_item");
}

#[test]
fn several_servers_of_both_eras_are_one() {
    let scratch = two_servers();
    let (mut editor, opened) = Editor::start(&scratch, &["stdio"]);
    assert_eq!(opened["protocolVersion"], "2025-06-18");
    assert_eq!(opened["capabilities"]["resources"]["subscribe"], true);
    let tools = editor.request("tools/list", json!({})).to_string();
    assert!(tools.contains("\"new__create_item\"") && !tools.contains("old__create_item"));
    let prompts = editor.request("prompts/list", json!({}))["result"]["prompts"].take();
    assert_eq!(
        prompts,
        json!([{"name": "old__public"}, {"name": "new__public"}, {"name": "new__private"}])
    );
    let prompt = editor.request("prompts/get", json!({"name": "new__private"}));
    assert_eq!(
        prompt["result"]["messages"][0]["content"]["text"],
        "private"
    );
    assert_contains(&editor.call("echo", json!({})), "<server>__<name>");

    let uri = json!({"uri": "fixture://unlisted"});
    let read = editor.request("resources/read", uri.clone());
    assert_eq!(
        read["result"]["contents"][0]["text"],
        "read fixture://unlisted"
    );
    editor.request("resources/subscribe", uri.clone());
    editor.call("old__touch", uri);
    editor.expect("notifications/resources/updated");
    editor.call("new__add_tool", json!({"name": "more"}));
    editor.expect("notifications/tools/list_changed");
}

#[test]
fn each_servers_question_progress_and_cancel_find_their_own_way() {
    let scratch = two_servers();
    let (mut editor, _) = Editor::start(&scratch, &["stdio"]);
    let asked = ["old", "new"].map(|slug| {
        let params = json!({"name": format!("{slug}__elicit"), "_meta": {"progressToken": slug}});
        let call = editor.begin("tools/call", params);
        assert_eq!(
            editor.expect("notifications/progress")["params"]["progressToken"],
            slug
        );
        (slug, call, editor.expect("elicitation/create")["id"].take())
    });
    assert_ne!(asked[0].2, asked[1].2);
    for (slug, call, question) in asked {
        editor.0.send(json!({"jsonrpc": "2.0", "id": question, "result": {"action": "accept", "content": {"for": slug}}}));
        assert_contains(text_of(&editor.answer(call)), slug);
    }
    let held = editor.begin(
        "tools/call",
        json!({"name": "old__hold", "_meta": {"progressToken": "h"}}),
    );
    editor.0.wait("progress", |message| {
        message["params"]["progressToken"] == "h"
    });
    editor.0.send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": held}}));
    editor.call("old__held", json!({"count": 0}));
    assert!(!editor.0.finish().stdout.contains("-31006"));
}

#[test]
fn two_servers_tasks_of_one_id_stay_apart() {
    let scratch = Scratch::new();
    let server = |slug| {
        format!(
            "[servers.{slug}]\ncommand = '$FIXTURE'\nargs = ['--log', '$WORK/{slug}']\ndefault = 'allow'\n"
        )
    };
    scratch.attempt(&["a", "b"].map(server).concat());
    let (mut editor, _) = Editor::start(&scratch, &["stdio"]);
    let text = r#"{"jsonrpc":"2.0","id":$ID,"result":{"task":{"taskId":"1","status":"working"}}}"#;
    let [of_a, of_b] = ["a__raw", "b__raw"].map(|name| {
        let params = json!({"name": name, "arguments": {"text": format!("{text}\n")}, "task": {}});
        editor.request("tools/call", params)["result"]["task"]["taskId"].take()
    });
    assert_ne!(of_a, of_b);
    editor.request("tasks/get", json!({"taskId": of_a}));
    let [a, b] = ["a", "b"].map(|log| std::fs::read_to_string(scratch.path(log)).unwrap());
    assert_contains(&a, r#""taskId":"1""#);
    assert!(!b.contains("tasks/get"));
}

#[test]
fn a_slow_server_holds_up_no_other_and_runs_no_call_that_was_cancelled_meanwhile() {
    let scratch = Scratch::new();
    scratch.attempt(
        "[servers.quick]\ncommand = '$FIXTURE'\ndefault = 'allow'\n[servers.slow]\ncommand = '$FIXTURE'\n\
         args = ['--hold-start', '$WORK/go', '--log', '$WORK/slow']\nlazy = true\ndefault = 'allow'",
    );
    let (mut editor, _) = Editor::start(&scratch, &["stdio"]);
    let tools = editor.request("tools/list", json!({})).to_string();
    assert!(tools.contains("quick__echo") && !tools.contains("slow__"));
    let call = editor.begin("tools/call", json!({"name": "slow__create_item"}));
    editor.0.send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": call}}));
    editor.request("ping", json!({}));
    scratch.write("go", "");
    editor.expect("notifications/tools/list_changed");
    assert_eq!(editor.call("slow__get_item", json!({})), "get_item");
    let log = std::fs::read_to_string(scratch.path("slow")).unwrap();
    assert!(!log.contains("create_item"));
}

#[test]
fn a_slow_servers_prompts_and_resources_are_declared_and_announced() {
    let scratch = Scratch::new();
    scratch.attempt("[servers.slow]\ncommand = '$FIXTURE'\nargs = ['--hold-start', '$WORK/go']\nlazy = true\ndefault = 'allow'");
    let (mut editor, opened) = Editor::start(&scratch, &["stdio"]);
    scratch.write("go", "");
    for list in ["tools", "prompts", "resources"] {
        assert_eq!(
            opened["capabilities"][list]["listChanged"], true,
            "{opened}"
        );
        editor.expect(&format!("notifications/{list}/list_changed"));
    }
    assert_contains(
        &editor.request("prompts/list", json!({})).to_string(),
        "slow__public",
    );
}

#[test]
fn a_name_with_two_servers_prefixes_goes_to_the_one_that_listed_it() {
    let scratch = Scratch::new();
    let server = |slug| {
        format!(
            "[servers.{slug}]\ncommand = '$FIXTURE'\nargs = ['--log', '$WORK/{slug}']\ndefault = 'allow'\n"
        )
    };
    scratch.attempt(&["db", "db__prod"].map(server).concat());
    let (mut editor, _) = Editor::start(&scratch, &["stdio"]);
    for name in ["prod__report", "prod__get_item"] {
        editor.call("db__add_tool", json!({"name": name}));
    }
    for name in [
        "db__prod__report",
        "db__prod__get_item",
        "db__prod__get_item_2",
        "db__prod__nothing",
    ] {
        editor.request("tools/call", json!({"name": name}));
    }
    let called = |log| {
        let calls = scratch
            .json_lines(log)
            .into_iter()
            .filter(|it| it["method"] == "tools/call");
        Vec::from_iter(calls.map(|call| call["params"]["name"].clone()))
    };
    assert_eq!(called("db")[2..], ["prod__report", "prod__get_item"]);
    assert_eq!(called("db__prod"), ["get_item"]);
    let tools = editor.request("tools/list", json!({})).to_string();
    assert_eq!(tools.matches("\"db__prod__get_item\"").count(), 1);
    assert_contains(&tools, "\"db__prod__get_item_2\"");
}

#[test]
fn a_named_server_that_lacks_its_secret_is_refused_with_the_cause() {
    let scratch = Scratch::new();
    scratch.attempt("secrets.t.env = 'NOT_SET'\n[servers.s]\ncommand = '$FIXTURE'\nenv.T = '${secret:t}'\nlazy = true\ndefault = 'allow'");
    let stderr = scratch.run(&["stdio", "s"]).expect_code(1).stderr;
    assert_contains(&stderr, "NOT_SET is not set");
}

#[test]
fn a_ping_before_initialize_opens_no_session_and_limits_on_the_agent_get_a_warning() {
    let scratch = Scratch::new();
    scratch.attempt(
        "[agent]\nenv = { A = 'a' }\nhide = ['$WORK/x']\n[servers.s]\ncommand = '$FIXTURE'\ndefault = 'allow'",
    );
    let mut editor = Editor(Serve::start(&mut scratch.command(&["stdio", "s"])), 0);
    assert_eq!(editor.request("ping", json!({}))["result"], json!({}));
    let opened = editor.request("initialize", json!({"protocolVersion": "2025-03-26"}));
    assert_eq!(opened["result"]["protocolVersion"], "2025-03-26");
    let stderr = editor.0.finish().stderr;
    assert_contains(&stderr, "[agent] does not hold here");
    assert_contains(&stderr, "agent.env has no effect");
}

#[test]
fn a_limit_that_could_hold_for_nobody_is_refused() {
    let scratch = Scratch::new();
    for (command, key, value) in [
        (&["stdio"][..], "agent.network", "[]"),
        (&["stdio"], "agent.user", "'65534'"),
        (&["serve", "--no-stdin"], "agent.network", "[]"),
    ] {
        let server = "[servers.s]\ncommand = 'touch'\nargs = ['$WORK/started']\ndefault = 'allow'";
        scratch.write("bearer", "a-made-up-bearer-of-some-length");
        scratch.attempt(&format!(
            "bearer.file = 'bearer'\n{key} = {value}\n{server}"
        ));
        let ran = scratch.run(command);
        assert_ne!(ran.code, Some(0));
        assert_contains(
            &(ran.stdout + &ran.stderr),
            &format!("{key} cannot be enforced"),
        );
        assert!(!scratch.path("started").exists());
    }
}

#[test]
fn a_script_gets_its_answers_though_it_closes_stdin_at_once() {
    let scratch = two_servers();
    let call =
        json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "get_item"}});
    let ran = Ran::of(
        &mut scratch.command(&["stdio", "new"]),
        &format!("not json\n\n{call}\n"),
    )
    .expect_code(0);
    let lines = Vec::from_iter(
        ran.stdout
            .lines()
            .map(|line| line.parse::<Value>().unwrap()),
    );
    assert_eq!(lines[0]["error"]["code"], -32700);
    assert_eq!(text_of(&lines[1]), "get_item");
    assert_contains(
        &scratch.run(&["stdio", "nwe"]).expect_code(2).stderr,
        "it has: old, new",
    );
}

#[test]
fn the_manuals_snippets_start_it() {
    let scratch = two_servers();
    let page =
        include_str!("../../../docs/editors.md").replace("/home/me", &scratch.expand("$WORK"));
    let snippets = Vec::from_iter(
        page.split("```json\n")
            .skip(1)
            .filter_map(|rest| rest.lines().next()),
    );
    assert_eq!(snippets.len(), 2);
    for snippet in snippets {
        let config: Value = snippet.parse().unwrap();
        let args = config.as_object().unwrap().values().next().unwrap()["valet"]["args"]
            .as_array()
            .unwrap();
        let (mut editor, _) = Editor::start(
            &scratch,
            &Vec::from_iter(args.iter().filter_map(Value::as_str)),
        );
        assert_eq!(editor.call("old__get_item", json!({})), "get_item");
    }
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "slow; `.ci/run` runs it with the other soak test"]
fn soak_memory_stays_flat() {
    let scratch = two_servers();
    let (mut editor, _) = Editor::start(&scratch, &["stdio"]);
    let [_, warm, last] = [(); 3].map(|()| {
        for _ in 0..1500 {
            editor.call("old__get_item", json!({}));
            editor.call("new__get_item", json!({}));
            editor.request("resources/list", json!({}));
        }
        super::memory(&editor.0, "RssAnon")
    });
    assert!(last < warm + 512, "{warm} KiB, then {last} KiB");
}
