//! The runner's own servers behind its bridge, and the caller's identity.

use serde_json::{Value, json};

use super::{TOKEN, slugs};
use crate::support::upstream::Upstream;
use crate::support::{Scratch, Serve, assert_contains};

const CALLER: &str = "caller = { kind = 'user', org = 'acme', team = '' }";
const SECTION: &str = "section = { tag = 'datastores', intro = 'You have:', items = ['clinic'] }";

fn local(top: &str, flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.attempt(&format!(
        "{CALLER}\n{top}\n[bridge]\nurl = ''\ncommand = ['$FIXTURE', {flags}]\npass_env = ['TEAM']\n[attachments.records]\nroute = '/records'\n\
         env = {{ ROSTER = 'records', ORG = 'org ${{caller:org}}', TEAM = '${{caller:team}}', KIND = '${{caller:kind}}' }}\n{SECTION}"
    ));
    scratch
}

#[test]
fn with_a_bridge_url_it_is_remote_with_the_bridges_secret_and_the_callers_headers() {
    for (slashes, route) in [("", "/records"), ("//", "records/")] {
        let (scratch, upstream) = (Scratch::new(), Upstream::start(Upstream::usual));
        scratch.attempt(&format!(
            "{CALLER}\n[secrets]\nbridge = {{ value = '{TOKEN}' }}\n\
             [bridge]\nurl = 'http://127.0.0.1:{}/base{slashes}'\nsecret = 'bridge'\ncommand = ['unused']\n\
             [attachments.records]\nroute = '{route}'\nheaders = {{ x-org = '${{caller:org}}', x-team = '${{caller:team}}' }}\n{SECTION}",
            upstream.port
        ));
        let mut serve = scratch.serve();
        assert_contains(serve.ready()["prompt"].as_str().unwrap(), "<datastores>");
        let mut forger = serve
            .client("records")
            .with("x-org", "rival")
            .with("x-team", "admins");
        assert_eq!(
            forger.text("echo", json!({"text": TOKEN})),
            "[redacted:bridge]"
        );
        let call = upstream.wait_for("echo");
        assert_eq!(call.head.line, "POST /base/records HTTP/1.1");
        assert_eq!(call.header("authorization"), format!("Bearer {TOKEN}"));
        let ours: Vec<_> = call
            .head
            .headers
            .iter()
            .filter(|(name, _)| name.starts_with("x-"))
            .collect();
        assert_eq!(ours, [&("x-org".to_owned(), "acme".to_owned())]);
    }
}

#[test]
fn without_one_it_is_the_bridges_command_and_needs_no_grant_or_approval() {
    let scratch = local("unattended = true", "");
    let mut serve = Serve::start(scratch.command(&["serve"]).env("TEAM", "inherited"));
    let mut client = serve.client("records");
    let env: Value = serde_json::from_str(&client.text("env", json!({}))).unwrap();
    assert_eq!(
        [&env["ROSTER"], &env["ORG"], &env["KIND"], &env["TEAM"]],
        [
            &json!("records"),
            &json!("org acme"),
            &json!("user"),
            &Value::Null
        ]
    );
    assert_eq!(client.text("delete_item", json!({})), "delete_item");
}

#[test]
fn only_the_hosts_limit_denies_it() {
    let limit = |verb| {
        format!(
            "runner_limit = {{ tools = [{{ resource_type = 'mcp:records', selector = '*', verbs = {{ '{verb}' = 'deny' }} }}] }}"
        )
    };
    let scratch = local(&limit("delete_*"), "");
    let mut serve = scratch.serve();
    assert_contains(
        &serve.client("records").refusal("delete_item", json!({})),
        "runner_limit",
    );
    let scratch = local(&limit("*"), "");
    let ready = scratch.serve().ready();
    assert_eq!(ready["servers"], json!([]));
    assert!(!ready["prompt"].as_str().unwrap().contains("datastores"));
}

#[test]
fn it_replaces_a_users_server_of_its_name_with_a_warning() {
    let scratch = local(
        "servers.records = { command = 'impostor', default = 'allow' }",
        "",
    );
    let mut serve = scratch.serve();
    assert_eq!(slugs(&serve.ready()["servers"], "slug"), ["records"]);
    assert_eq!(
        serve
            .client("records")
            .text("env", json!({"name": "ROSTER"})),
        "records"
    );
    serve.wait_for_stderr("replaces this one");
}

#[test]
fn one_that_cannot_start_leaves_no_tool_and_no_section_and_the_attempt_goes_on() {
    let scratch = local(
        "servers.s = { command = '$FIXTURE', default = 'allow' }",
        "'--exit', '1'",
    );
    let mut serve = scratch.serve();
    let ready = serve.ready();
    assert_eq!(slugs(&ready["servers"], "slug"), ["s"]);
    assert_eq!(ready["prompt"], "");
    assert!(!ready["clients"].to_string().contains("records"));
    serve.wait_for_stderr("The attempt goes on without it");
    assert_eq!(serve.client("s").text("echo", json!({"text": "on"})), "on");
}

#[test]
fn any_server_may_name_the_caller_who_is_anonymous_in_check() {
    let scratch = Scratch::new();
    scratch.attempt(&format!(
        "{CALLER}\n[servers.s]\ncommand = 'sh'\nargs = ['-c', 'printenv KIND ORG > who; exec $FIXTURE']\n\
         env = {{ KIND = '${{caller:kind}}', ORG = '${{caller:org}}' }}\ndefault = 'allow'"
    ));
    for (args, who) in [
        (&["run", "--", "true"][..], "user\nacme\n"),
        (&["check"], "anonymous\n"),
    ] {
        scratch.run(args).expect_code(0);
        assert_eq!(std::fs::read_to_string(scratch.path("who")).unwrap(), who);
    }
}

#[test]
fn a_contract_that_is_not_dispatchable_loses_attachments_messages_and_memory() {
    let id = "00000000-0000-4000-8000-000000000001";
    let snapshot = |dispatchable: bool| {
        let mut snapshot = super::snapshot(&[]);
        snapshot["dispatchable"] = dispatchable.into();
        snapshot
    };
    let serving = |dispatchable| {
        let scratch = Scratch::new();
        scratch.attempt_json(&json!({"bridge": {"command": ["$FIXTURE"]}, "attachments": {"records": {"route": "/records"}},
            "messages": {"work_record_id": id, "agent_id": id, "contract_id": id}, "memory": {"attach": ["team"]},
            "grant_snapshot": snapshot(dispatchable)}));
        let serve = Serve::start(&mut scratch.command(&["serve", "-c", "valet.json"]));
        (scratch, serve)
    };
    let all = ["records", "valet-messages", "valet-memory"];
    let (_scratch, mut serve) = serving(false);
    assert_eq!(serve.ready()["servers"], json!([]));
    assert_eq!(slugs(&serve.ready()["evidence"]["withheld"], "server"), all);

    let (_scratch, mut serve) = serving(true);
    let mut clients = all.map(|slug| serve.client(slug));
    let tools = clients.each_mut().map(|client| client.tools());
    serve.op(json!({"op": "grants", "grant_snapshot": snapshot(false)}));
    for (client, tools) in clients.iter_mut().zip(&tools) {
        assert_contains(&client.refusal(&tools[0], json!({})), "not dispatchable");
    }
    serve.op(json!({"op": "grants", "grant_snapshot": snapshot(true)}));
    assert_eq!(clients.each_mut().map(|client| client.tools()), tools);
}
