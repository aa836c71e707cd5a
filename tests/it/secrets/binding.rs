//! Which tokens `init` binds. The real servers are in tests/interop.

use std::fs;

use serde_json::{Value, json};

use super::{read, written};
use crate::docs;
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

fn server(line: &str, env: Value) -> Value {
    json!({"command": line, "env": env})
}

#[test]
fn init_writes_what_the_manual_shows() {
    if Site::new(Host::User).is_none() {
        return;
    }
    let page = docs::read("docs/servers.md");
    let blocks = docs::blocks(&page);
    let scratch = Scratch::new();
    scratch.write(".mcp.json", &blocks[0].1);
    scratch.run(&["init", "--move-secrets"]).expect_code(0);
    let text = super::read(&scratch, "valet.toml");
    for line in blocks[1].1.lines() {
        assert_contains(&text, &format!("\n{line}\n"));
    }
}

#[test]
fn a_known_server_is_recognised_under_each_launcher() {
    if Site::new(Host::User).is_none() {
        return;
    }
    let token = json!({"TAVILY_API_KEY": "${TOKEN}"});
    for (line, network) in [
        ("npx -y tavily-mcp@latest", json!([])),
        ("cmd /c npx.cmd --yes tavily-mcp@^0.2", json!([])),
        ("npm exec --package=tavily-mcp -- tavily-mcp", json!([])),
        ("/usr/local/bin/tavily-mcp", json!([])),
        ("node /usr/lib/node_modules/tavily-mcp/index.js", json!([])),
        // These must reach their registry.
        ("bunx tavily-mcp", Value::Null),
        ("pnpm dlx tavily-mcp", Value::Null),
    ] {
        let (file, _) = add(&Scratch::new(), json!({"s": server(line, token.clone())}));
        let bound = json!({"env": "TOKEN", "hosts": ["api.tavily.com"], "field": "api_key"});
        assert_eq!(file["secrets"]["token"], bound, "{line}");
        assert_eq!(file["servers"]["s"]["network"], network, "{line}");
        assert_eq!(
            file["servers"]["s"]["risk"]["read"],
            json!(["tavily_search"])
        );
    }
}

#[test]
fn a_setting_moves_the_host_of_a_known_token() {
    if Site::new(Host::User).is_none() {
        return;
    }
    let sentry = |host| {
        server(
            &format!("sentry-mcp --access-token ${{TOKEN}} --host={host}"),
            json!({}),
        )
    };
    let datadog = json!({"DATADOG_API_KEY": "${TOKEN}", "DATADOG_SITE": "datadoghq.eu"});
    let notion = json!({"NOTION_TOKEN": "${TOKEN}", "BASE_URL": "https://a.example"});
    let aws = json!({"AWS_SECRET_ACCESS_KEY": "${TOKEN}", "AWS_ACCESS_KEY_ID": "${ID}"});
    let proxy = "uvx mcp-proxy-for-aws==2.0.0 https://mcp.example/mcp --region eu-west-1";
    for (entry, expected) in [
        (sentry("sentry.example"), json!(["sentry.example"])),
        (sentry("de.sentry.io"), json!(["sentry.io", "*.sentry.io"])),
        (
            server("mcp-server-datadog", datadog),
            json!(["api.datadoghq.eu"]),
        ),
        (
            server("notion-mcp-server", notion),
            json!(["api.notion.com", "ask"]),
        ),
        (server(proxy, aws), json!(["mcp.example"])),
    ] {
        assert_eq!(hosts(json!({"s": entry})), expected, "{entry}");
    }
}

#[test]
fn an_unknown_servers_key_is_asked_about() {
    if Site::new(Host::User).is_none() {
        return;
    }
    for fork in ["server-github-fork", "server-github@npm:fork"] {
        let entry = github(json!([format!("@modelcontextprotocol/{fork}")]));
        let (file, _) = add(&Scratch::new(), json!({"s": entry}));
        assert_eq!(file["secrets"]["token"]["hosts"], "ask");
        assert_eq!(file["servers"]["s"]["risk"], Value::Null);
        assert_eq!(file["servers"]["s"]["network"], Value::Null);
    }
    let env = json!({"URL": "https://wiki.corp:8443/api", "NODE_EXTRA_CA_CERTS": "/etc/corp.pem"});
    let (file, _) = add(
        &Scratch::new(),
        json!({"s": server("x --api-key ${TOKEN}", env)}),
    );
    let keys = &file["servers"]["s"];
    assert_eq!(keys["network"], json!(["*", "wiki.corp:8443"]));
    assert_eq!(keys["ca_file"], "/etc/corp.pem");
    assert_eq!(keys["secret_args"], Value::Null);
    let other = server("x", json!({"TOKEN": "${TOKEN}"}));
    let remote = json!({"url": "https://r.example/", "headers": {"X-Key": "${TOKEN}"}});
    assert_eq!(
        hosts(json!({"a": usual(), "b": other, "c": remote})),
        json!(["api.github.com", "r.example", "ask"])
    );
}

#[test]
fn a_database_url_is_bound_to_its_own_host_wherever_it_is_kept() {
    if Site::new(Host::User).is_none() {
        return;
    }
    let line = "npx -y @modelcontextprotocol/server-postgres postgres://me:LEAK@db.corp/shop";
    for flags in [&["init"][..], &["init", "--move-secrets"]] {
        let scratch = Scratch::new();
        scratch.write(".mcp.json", json!({"db": {"command": line}}).to_string());
        scratch.run(flags).expect_code(0);
        let file = written(&scratch);
        assert_eq!(
            file["secrets"]["db_secret"]["hosts"],
            json!(["db.corp:5432"])
        );
        assert_eq!(file["servers"]["db"]["network"], json!([]));
        assert_eq!(file["servers"]["db"]["secret_args"], Value::Null);
    }
}

#[test]
fn init_says_why_it_leaves_a_secret_unbound() {
    let key = |name: &str, value: &str| server("x", json!({"API_KEY": "${TOKEN}", name: value}));
    let container = "docker run -i -e API_KEY=${TOKEN} image";
    for (entry, why) in [
        (
            jira("http://jira.example", "A"),
            "JIRA_URL, which is no https",
        ),
        (
            jira("https://*.example", "A"),
            "JIRA_URL, which is no https",
        ),
        (jira("${JIRA_URL}", "A"), "JIRA_URL is not known yet"),
        (
            jira("https://jira.example", "JIRA_SSL_VERIFY"),
            "JIRA_SSL_VERIFY changes how",
        ),
        (key("HOST", "127.0.0.1"), "connects to HOST"),
        (key("DB_PORT", "3306"), "connects to DB_PORT"),
        (key("CACHE", "redis://cache"), "connects to CACHE"),
        (server(container, json!({})), "container"),
        (
            server("x", json!({"CLIENT_SECRET": "${TOKEN}"})),
            "CLIENT_SECRET may not be sent",
        ),
        (
            server("x", json!({"AWS_SECRET_ACCESS_KEY": "${TOKEN}"})),
            "sign = \"aws\"",
        ),
    ] {
        let scratch = Scratch::new();
        scratch.write(".mcp.json", json!({"s": entry}).to_string());
        assert_contains(&scratch.run(&["init"]).expect_code(0).stderr, why);
        assert_contains(&read(&scratch, "valet.toml"), why);
        let file = written(&scratch);
        assert_eq!(file["secrets"]["token"], json!({"env": "TOKEN"}), "{why}");
        assert_eq!(file["servers"]["s"]["network"], Value::Null, "{why}");
    }
}

#[test]
fn an_unbound_secret_still_leaves_the_arguments_of_a_known_server() {
    let scratch = Scratch::new();
    scratch.write("valet.toml", "agent.isolation = 'none'\n");
    let entry = server(
        "npx -y @stripe/mcp --api-key=${TOKEN} --stripe-account=a",
        json!({}),
    );
    let keys = add(&scratch, json!({"s": entry})).0["servers"]["s"].take();
    assert_eq!(
        keys["args"],
        json!(["-y", "@stripe/mcp", "--stripe-account=a"])
    );
    assert_eq!(keys["env"], json!({"STRIPE_SECRET_KEY": "${secret:token}"}));
    assert_eq!(keys["network"], Value::Null);
}

#[test]
fn a_network_stays_open_beside_a_secret_that_the_file_has_unbound() {
    let scratch = Scratch::new();
    scratch.write("valet.toml", "[secrets]\ntoken = { env = 'TOKEN' }\n");
    let (file, _) = add(&scratch, json!({"a": usual()}));
    assert_eq!(file["secrets"], json!({"token": {"env": "TOKEN"}}));
    assert_eq!(file["servers"]["a"]["network"], Value::Null);
}

#[test]
fn check_lists_each_secret_as_bound_or_not() {
    if Site::new(Host::User).is_none() {
        return;
    }
    let scratch = Scratch::new();
    scratch.attempt(
        "secrets.a = { value = 'made-up-1', hosts = ['GET a.example:8443/v1/', '*.b.example', 'ask'] }\n\
         secrets.b = { value = 'made-up-2' }\n\
         servers.s = { command = '$FIXTURE', env = { A = '${secret:a}', B = '${secret:b}' }, default = 'allow' }",
    );
    assert_eq!(
        scratch.run(&["check", "--json"]).json()["secrets"],
        json!([
            {"name": "a", "ok": true, "hosts": ["GET a.example:8443/v1/", "*.b.example", "ask"]},
            {"name": "b", "ok": true, "hosts": null},
        ])
    );
    assert_contains(&scratch.run(&["check"]).stdout, "not bound");
}

#[test]
fn a_host_that_cannot_enforce_a_binding_gets_none() {
    let Some(site) = Site::new(Host::Refusing) else {
        return;
    };
    site.scratch
        .write(".mcp.json", json!({"a": usual()}).to_string());
    let mut init = site.shell("MCP_VALET_LANDLOCK_ABI=0 $VALET init -c -");
    let text = Ran::of(&mut init, "").expect_code(0).stdout;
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
