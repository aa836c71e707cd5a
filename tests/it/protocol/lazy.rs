//! Servers that start at their first use.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde_json::json;

use super::assert_works;
use crate::support::{Ran, Scratch, Serve, assert_contains, wait_until};

/// It notes each start and its token in `starts`, and has as many numbered tools as `count` says.
fn lazy(era: &str, more: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("count", "1");
    scratch.write("go", "");
    let script = format!(
        "echo $T >> $WORK/starts; [ \"$T\" != bad-made-up-token ] && exec $FIXTURE --era {era} --hold-start $WORK/go --tools $(cat $WORK/count)"
    );
    scratch.attempt(&format!(
        "[secrets]\nt = {{ value = 'first-made-up-token' }}\n[servers.s]\ncommand = 'sh'\nargs = ['-c', '{script}']\n\
         env = {{ T = '${{secret:t}}' }}\nlazy = true\ndefault = 'allow'\ndeny = ['create_item', 'prompt:private']\n{more}"
    ));
    scratch
}

fn starts(scratch: &Scratch) -> Vec<String> {
    let starts = fs::read_to_string(scratch.path("starts")).unwrap_or_default();
    starts.lines().map(String::from).collect()
}

fn kept(scratch: &Scratch) -> Vec<PathBuf> {
    let files = fs::read_dir(scratch.state_dir().join("lazy"))
        .into_iter()
        .flatten();
    let files = files.map(|file| file.unwrap().path());
    files
        .filter(|path| path.extension().is_some_and(|it| it == "json"))
        .collect()
}

#[test]
fn the_handshake_and_lists_need_no_process_and_the_first_call_starts_it() {
    for era in ["legacy", "modern"] {
        let scratch = lazy(era, "");
        scratch.run(&["check"]).expect_code(0);
        let mut serve = scratch.serve();
        assert_eq!(serve.ready()["servers"][0]["status"], "lazy");
        let mut client = serve.client("s");
        let tools = client.tools();
        assert!(tools.contains(&"tool_0".into()) && !tools.contains(&"create_item".into()));
        assert_eq!(
            client.request("prompts/list", json!({}))["result"]["prompts"],
            json!([{"name": "public"}])
        );
        for method in ["ping", "resources/list", "resources/templates/list"] {
            assert!(client.request(method, json!({}))["result"].is_object());
        }
        let mut modern = serve.bare_client("s").modern(json!({}));
        assert_eq!(
            modern.request("server/discover", json!({}))["result"].is_object(),
            era == "modern"
        );
        assert_eq!(starts(&scratch).len(), 1, "only `check` has started it");
        assert_works(&mut client);
        assert_eq!(starts(&scratch)[1..], ["first-made-up-token"]);
    }
}

#[test]
fn a_modern_listener_does_not_wake_it_and_moves_to_the_real_server() {
    let scratch = lazy("modern", "");
    scratch.run(&["check"]).expect_code(0);
    scratch.write("count", "2");
    let mut serve = scratch.serve();
    let mut client = serve.bare_client("s").modern(json!({}));
    let wanted = json!({"notifications": {"toolsListChanged": true}});
    let mut stream = client.begin("subscriptions/listen", wanted).response();
    stream.expect("notifications/subscriptions/acknowledged");
    client.tools();
    assert_eq!(starts(&scratch).len(), 1);
    assert_works(&mut client);
    stream.expect("notifications/tools/list_changed");
}

#[test]
fn the_first_call_is_decided_on_the_real_list_and_pins() {
    let scratch = lazy("legacy", "");
    scratch.run(&["check", "--pin"]).expect_code(0);
    scratch.write("count", "2");
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    let (before, mut stream) = (client.tools(), client.listen());
    assert_contains(&client.refusal("tool_1", json!({})), "not pinned");
    stream.expect("notifications/tools/list_changed");
    assert_eq!(client.tools(), before);
    wait_until("the new list is kept", || {
        fs::read_to_string(&kept(&scratch)[0])
            .unwrap()
            .contains("tool_1")
    });
}

#[test]
fn with_nothing_kept_or_a_damaged_file_it_starts_in_the_background() {
    let scratch = lazy("legacy", "");
    for round in 1..=2 {
        fs::remove_file(scratch.path("go")).unwrap();
        let mut serve = scratch.serve();
        serve.ready();
        wait_until("it is started", || starts(&scratch).len() == round);
        scratch.write("go", "");
        assert_works(&mut serve.client("s"));
        wait_until("it is kept", || {
            kept(&scratch)
                .iter()
                .any(|file| fs::metadata(file).unwrap().len() > 1)
        });
        serve.finish();
        fs::write(&kept(&scratch)[0], "{").unwrap();
    }
}

#[test]
fn nothing_is_kept_of_a_server_whose_lists_hold_a_secret() {
    let scratch = lazy("legacy", "");
    let file = fs::read_to_string(scratch.path("valet.toml")).unwrap();
    scratch.write(
        "valet.toml",
        file.replace("first-made-up-token", "A server for tests."),
    );
    scratch.run(&["check"]).expect_code(0);
    assert!(kept(&scratch).is_empty());
}

#[test]
fn what_one_key_was_shown_is_not_shown_to_another() {
    let scratch = lazy("legacy", "");
    scratch.run(&["check"]).expect_code(0);
    let file = fs::read_to_string(scratch.path("valet.toml")).unwrap();
    scratch.write("valet.toml", file.replace("first-", "other-"));
    scratch.write("count", "0");
    let tools = scratch.serve().client("s").tools();
    assert!(!tools.contains(&"tool_0".into()));
}

#[test]
fn what_one_value_of_a_passed_variable_was_shown_is_not_shown_to_another() {
    let scratch = lazy("legacy", "pass_env = ['PROFILE']");
    let tools = |profile: &str| {
        let mut serve = Serve::start(scratch.command(&["serve"]).env("PROFILE", profile));
        serve.client("s").tools()
    };
    Ran::of(scratch.command(&["check"]).env("PROFILE", "work"), "").expect_code(0);
    scratch.write("count", "0");
    assert!(tools("work").contains(&"tool_0".into()));
    assert!(!tools("home").contains(&"tool_0".into()));
}

#[test]
fn what_a_rotated_key_is_shown_is_not_kept_for_the_old_one() {
    let scratch = lazy("legacy", "");
    scratch.run(&["check"]).expect_code(0);
    scratch.write("count", "2");
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    let (_, mut stream) = (client.tools(), client.listen());
    serve.op(json!({"op": "secret", "name": "t", "value": "second-made-up-token"}));
    assert_works(&mut client);
    stream.expect("notifications/tools/list_changed");
    assert!(client.tools().contains(&"tool_1".into()));
    serve.finish();
    assert!(
        !scratch
            .serve()
            .client("s")
            .tools()
            .contains(&"tool_1".into())
    );
}

#[test]
fn a_file_of_format_1_is_read() {
    let scratch = lazy("legacy", "");
    scratch.run(&["check"]).expect_code(0);
    fs::write(
        &kept(&scratch)[0],
        include_str!("../../../fixtures/lazy-v1.json"),
    )
    .unwrap();
    assert_eq!(scratch.serve().client("s").tools(), ["from_the_file"]);
}

#[test]
fn a_list_without_tools_or_from_days_ago_is_not_trusted() {
    let empty = include_str!("../../../fixtures/lazy-v1.json").replace(
        r#"{"name":"from_the_file","inputSchema":{"type":"object"}}"#,
        "",
    );
    for is_old in [false, true] {
        let scratch = lazy("legacy", "");
        scratch.run(&["check"]).expect_code(0);
        let file = &kept(&scratch)[0];
        if is_old {
            let then = SystemTime::now() - Duration::from_secs(2 * 24 * 3600);
            fs::File::open(file).unwrap().set_modified(then).unwrap();
        } else {
            fs::write(file, &empty).unwrap();
        }
        scratch.write("count", "2");
        assert!(
            scratch
                .serve()
                .client("s")
                .tools()
                .contains(&"tool_1".into())
        );
    }
}

#[test]
fn a_rotation_while_it_sleeps_is_tried_at_once_and_changes_the_lists_or_nothing() {
    let scratch = lazy("legacy", "");
    scratch.run(&["check"]).expect_code(0);
    scratch.write("count", "2");
    let rotation = |value| json!({"op": "secret", "name": "t", "value": value});

    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    assert_eq!(
        serve.op(rotation("bad-made-up-token"))["code"],
        "rotation_failed"
    );
    assert!(!client.tools().contains(&"tool_1".into()));
    assert_eq!(starts(&scratch).len(), 2, "it sleeps on");
    let mut stream = client.listen();
    assert_eq!(
        serve.op(rotation("second-made-up-token"))["event"],
        "applied"
    );
    stream.expect("notifications/tools/list_changed");
    assert!(client.tools().contains(&"tool_1".into()));
    wait_until("the new key has a cache of its own", || {
        kept(&scratch).len() == 2
    });

    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    serve.op(rotation("bad-made-up-token"));
    assert_works(&mut client);
    assert_eq!(starts(&scratch).last().unwrap(), "first-made-up-token");
}

#[test]
fn secret_set_reaches_a_running_attempt_and_a_value_that_fails_is_tried_once() {
    let scratch = lazy("legacy", "");
    let file = fs::read_to_string(scratch.path("valet.toml")).unwrap();
    scratch.write(
        "valet.toml",
        file.replace("value = 'first-made-up-token'", "stored = 't'"),
    );
    let set = |value| Ran::of(&mut scratch.command(&["secret", "set", "t"]), value).expect_code(0);
    set("first-made-up-token");
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    set("bad-made-up-token");
    assert_eq!(serve.event("error")["code"], "refresh_failed");
    assert_works(&mut client);
    scratch.run(&["secret", "remove", "t"]).expect_code(0);
    serve.wait_for_stderr("nothing is stored as t");
    set("second-made-up-token");
    wait_until("the new value is in use", || starts(&scratch).len() == 3);
    assert_eq!(
        starts(&scratch)[1..],
        ["bad-made-up-token", "second-made-up-token"]
    );
    assert_eq!(
        client.text("echo", json!({"text": "second-made-up-token"})),
        "[redacted:t]"
    );
    assert_eq!(serve.finish().stdout.matches("refresh_failed").count(), 2);
}

#[test]
fn a_value_that_only_some_servers_took_can_be_taken_back_whatever_refresh_seconds_says() {
    let scratch = lazy("legacy", "");
    let file = fs::read_to_string(scratch.path("valet.toml")).unwrap();
    let source = "stored = 't', refresh_seconds = 900";
    let tolerant = "[servers.tolerant]\ncommand = 'sh'\ndefault = 'allow'\n\
        args = ['-c', 'echo \"$T\" >> \"$0\"; exec \"$1\"', 'SEEN', '$FIXTURE']\n\
        env.T = '${secret:t}'\nreveal = ['SEEN']";
    let seen = scratch.write("seen", "");
    let tolerant = tolerant.replace("SEEN", seen.to_str().unwrap());
    let file = file.replace("value = 'first-made-up-token'", source);
    scratch.attempt(&format!("{file}\n{tolerant}"));
    let set = |value| Ran::of(&mut scratch.command(&["secret", "set", "t"]), value).expect_code(0);
    set("first-made-up-token");
    let mut serve = scratch.serve();
    assert_works(&mut serve.client("s"));
    set("bad-made-up-token");
    assert_eq!(serve.event("error")["code"], "refresh_failed");
    set("first-made-up-token");
    let values = "first-made-up-token\nbad-made-up-token\nfirst-made-up-token\n";
    wait_until("both servers have the first value", || {
        fs::read_to_string(&seen).unwrap() == values
    });
}

#[test]
fn an_unset_secret_costs_only_a_lazy_server_that_is_not_required() {
    let scratch = Scratch::new();
    let attempt = |keys| {
        scratch.attempt(&format!(
            "secrets.t.stored = 't'\n[servers.other]\ncommand = '$FIXTURE'\ndefault = 'allow'\n\
             [servers.s]\ncommand = '$FIXTURE'\nenv.T = '${{secret:t}}'\ndefault = 'allow'\n{keys}"
        ))
    };
    attempt("lazy = true");
    let mut serve = scratch.serve();
    assert_works(&mut serve.client("other"));
    assert_eq!(serve.ready()["servers"].as_array().unwrap().len(), 1);
    assert_contains(
        &serve.wait_for_stderr("without these servers: s"),
        "mcp-valet secret set t",
    );
    scratch.run(&["check"]).expect_code(1);
    let for_a_login = "lazy = true\n[logins.github]\nsecret = 't'\ndefault = 'allow'";
    for keys in ["lazy = true\nrequired = true", "", for_a_login] {
        attempt(keys);
        let error = scratch.serve().event("error");
        assert_eq!(error["fatal"], true);
        assert_contains(error["message"].as_str().unwrap(), "nothing is stored as t");
    }
}
