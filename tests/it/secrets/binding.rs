//! Which tokens `init` binds. The real servers are in tests/interop.

use std::fs;

use serde_json::{Value, json};

use crate::support::hosts::{Host, Site};
use crate::support::{Ran, Scratch, assert_contains};

fn github(args: Value) -> Value {
    json!({"command": "npx", "args": args, "env": {"GITHUB_PERSONAL_ACCESS_TOKEN": "${TOKEN}"}})
}

fn usual() -> Value {
    github(json!([
        "-y",
        "@modelcontextprotocol/server-github@2025.4.8"
    ]))
}

fn jira(url: &str, more: &str) -> Value {
    let env = json!({"JIRA_URL": url, "JIRA_API_TOKEN": "${TOKEN}", more: "false"});
    json!({"command": "uvx", "args": ["mcp-atlassian"], "env": env})
}

fn add(scratch: &Scratch, servers: Value) -> (Value, String) {
    scratch.write(".mcp.json", json!({"mcpServers": servers}).to_string());
    scratch.run(&["init", "--add"]).expect_code(0);
    let text = fs::read_to_string(scratch.path("valet.toml")).unwrap();
    (toml::from_str(&text).unwrap(), text)
}

fn hosts(servers: Value) -> Value {
    add(&Scratch::new(), servers).0["secrets"]["token"]["hosts"].take()
}

#[test]
fn a_well_known_token_is_bound() {
    if Site::new(Host::User).is_none() {
        return;
    }
    let (file, text) = add(
        &Scratch::new(),
        json!({"a": usual(), "b": {"command": "x"}}),
    );
    assert_eq!(
        file["secrets"]["token"],
        json!({"env": "TOKEN", "hosts": ["api.github.com"]})
    );
    assert_eq!(text.matches("gets a placeholder").count(), 1, "{text}");
    let mut both = jira("https://Jira.example:8443/jira", "READ_ONLY_MODE");
    both["env"]["CONFLUENCE_URL"] = "https://acme.example/wiki".into();
    both["env"]["CONFLUENCE_API_TOKEN"] = "${TOKEN}".into();
    assert_eq!(
        hosts(json!({"a": both})),
        json!(["acme.example", "jira.example:8443"])
    );
}

#[test]
fn a_token_that_might_go_elsewhere_is_not_bound() {
    let other = json!({"command": "x", "env": {"TOKEN": "${TOKEN}"}});
    for servers in [
        json!({"a": usual(), "b": other}),
        json!({"a": github(json!(["@modelcontextprotocol/server-github-fork"]))}),
        json!({"a": github(json!(["@modelcontextprotocol/server-github@npm:fork"]))}),
        json!({"a": github(json!(["@modelcontextprotocol/server-github", "--host=x"]))}),
        json!({"a": jira("http://jira.example", "READ_ONLY_MODE")}),
        json!({"a": jira("https://*.example", "READ_ONLY_MODE")}),
        json!({"a": jira("${JIRA_URL}", "READ_ONLY_MODE")}),
        json!({"a": jira("https://jira.example", "JIRA_SSL_VERIFY")}),
    ] {
        assert_eq!(hosts(servers.clone()), Value::Null, "{servers}");
    }
}

#[test]
fn a_host_that_cannot_enforce_a_binding_gets_none() {
    let Some(site) = Site::new(Host::Refusing) else {
        return;
    };
    site.scratch
        .write(".mcp.json", json!({"a": usual()}).to_string());
    let text = Ran::of(&mut site.shell("$VALET init -c -"), "")
        .expect_code(0)
        .stdout;
    let file: Value = toml::from_str(&text).unwrap();
    assert_eq!(file["secrets"]["token"], json!({"env": "TOKEN"}));
}

#[test]
fn adding_binds_only_what_the_file_can_enforce() {
    if Site::new(Host::User).is_none() {
        return;
    }
    for (isolation, hosts) in [
        ("none", Value::Null),
        ("require", json!(["api.github.com"])),
    ] {
        let scratch = Scratch::new();
        scratch.write("valet.toml", format!("agent.isolation = '{isolation}'\n"));
        let (file, _) = add(&scratch, json!({"a": usual()}));
        assert_eq!(file["secrets"]["token"]["hosts"], hosts);
    }
}

#[test]
fn an_added_server_does_not_get_the_binding_of_another() {
    let scratch = Scratch::new();
    let bound = "[secrets]\ntoken = { env = 'TOKEN', hosts = ['api.github.com'] }\n";
    scratch.write("valet.toml", bound);
    let headers = json!({"Authorization": "Bearer ${TOKEN}"});
    let (file, text) = add(
        &scratch,
        json!({"b": {"url": "https://b.example/", "headers": headers}}),
    );
    assert_contains(&text, bound);
    assert_eq!(file["secrets"]["token_2"], json!({"env": "TOKEN"}));
    assert_eq!(
        file["servers"]["b"]["headers"]["Authorization"],
        "Bearer ${secret:token_2}"
    );
}
