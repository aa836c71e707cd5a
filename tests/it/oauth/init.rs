//! `init` with OAuth entries and `mcp-remote`.

use std::fs;

use serde_json::{Value, json};

use super::Account;
use crate::support::Scratch;

const URL: &str = "https://mcp.example/mcp";

/// The table that `init` makes of this entry, which must plan cleanly and hold no secret.
#[track_caller]
fn converted(scratch: &Scratch, entry: &Value) -> Value {
    scratch.write(".mcp.json", json!({"mcpServers": {"s": entry}}).to_string());
    let _ = fs::remove_file(scratch.path("valet.toml"));
    let ran = scratch.run(&["init"]).expect_code(0);
    let text = fs::read_to_string(scratch.path("valet.toml")).unwrap();
    assert!(!format!("{ran:?}{text}").contains("LEAK"), "{ran:?}{text}");
    scratch.run(&["plan"]).expect_code(0);
    toml::from_str::<Value>(&text).unwrap()["servers"]["s"].clone()
}

fn bridge(args: &[&str]) -> Value {
    json!({"command": "npx", "args": ([&["-y", "mcp-remote@latest", URL], args].concat())})
}

#[test]
fn each_clients_spelling_becomes_the_oauth_key() {
    let id = "Iv1.8a61f9b3a7aba766d41c0e5f";
    for (mut entry, oauth) in [
        (json!({}), json!(true)),
        (json!({"headers": {"X-Region": "us-east-1"}}), json!(true)),
        (json!({"oauth": false}), json!(null)),
        (json!({"oauth": {"enabled": false}}), json!(null)),
        (
            json!({"headers": {"Authorization": "Bearer LEAK-token"}}),
            json!(null),
        ),
        (json!({"headers": {"X-Api-Key": "${KEY}"}}), json!(null)),
        (json!({"scopes": ["a", "b"]}), json!({"scopes": ["a", "b"]})),
        (
            json!({"oauth": {"clientId": id, "callbackPort": 8080, "scopes": "a b"}}),
            json!({"client_id": id, "redirect_port": 8080, "scopes": ["a", "b"]}),
        ),
        (
            json!({"auth": {"CLIENT_ID": id, "CLIENT_SECRET": "${MINE}", "scopes": ["a"]}}),
            json!({"client_id": id, "client_secret": "${secret:mine}", "scopes": ["a"]}),
        ),
        (
            json!({"oauth": {"enabled": true, "clientId": id, "clientSecret": "LEAK-client",
                "redirectUri": "http://localhost:7777/oauth/callback"}}),
            json!({"client_id": id, "client_secret": "${secret:s_client_secret}", "redirect_port": 7777}),
        ),
    ] {
        entry["url"] = URL.into();
        assert_eq!(
            converted(&Scratch::new(), &entry)["oauth"],
            oauth,
            "{entry}"
        );
    }
}

#[test]
fn the_server_behind_mcp_remote_is_taken_with_its_settings() {
    let scratch = Scratch::new();
    let client = r#"{"client_id": "mine", "client_secret": "LEAK-client"}"#;
    let server = converted(
        &scratch,
        &bridge(&[
            "9696",
            "--transport",
            "sse-only",
            "--ignore-tool",
            "delete*",
            "--static-oauth-client-info",
            client,
            "--static-oauth-client-metadata",
            r#"{"scope": "a b"}"#,
        ]),
    );
    assert_eq!(
        [
            &server["url"],
            &server["command"],
            &server["deny"],
            &server["oauth"]
        ],
        [
            &json!(URL),
            &json!(null),
            &json!(["delete*"]),
            &json!({"client_id": "mine",
            "client_secret": "${secret:s_client_secret}", "scopes": ["a", "b"], "redirect_port": 9696})
        ]
    );

    let mut keyed = bridge(&["--header", "Authorization:${AUTH}"]);
    keyed["env"] = json!({"AUTH": "Bearer LEAK-token"});
    let server = converted(&scratch, &keyed);
    assert_eq!(
        server["headers"],
        json!({"Authorization": "Bearer ${secret:s_token}"})
    );
    assert!(
        server["oauth"].is_null() && server["env"].is_null(),
        "{server}"
    );

    for command in [
        json!(format!("mcp-remote {URL}")),
        json!(["/usr/bin/bunx", "mcp-remote", URL]),
    ] {
        assert_eq!(
            converted(&scratch, &json!({"command": command}))["url"],
            URL
        );
    }
}

#[test]
fn secrets_move_out_of_an_entry_that_was_unwrapped() {
    let mut keyed = bridge(&["--header", "Authorization:${AUTH}"]);
    keyed["env"] = json!({"AUTH": "Bearer LEAK-token"});
    let client = r#"{"client_id": "mine", "client_secret": "LEAK-client"}"#;
    let servers = json!({"a": keyed, "b": bridge(&["--static-oauth-client-info", client])});
    let scratch = Scratch::new();
    let config = scratch.write(".mcp.json", json!({"mcpServers": servers}).to_string());
    scratch.run(&["init", "--move-secrets"]).expect_code(0);
    assert!(!fs::read_to_string(config).unwrap().contains("LEAK"));
    let stored = scratch.run(&["secret", "list"]).expect_code(0).stdout;
    assert!(
        stored.contains("a_token") && stored.contains("b_client_secret"),
        "{stored}"
    );
}

#[test]
fn a_bridge_with_a_setting_that_has_no_key_stays_a_command() {
    let mut with_env = bridge(&[]);
    with_env["env"] = json!({"NODE_ENV": "production"});
    let fork = json!({"command": "npx", "args": ["@other/mcp-remote", URL]});
    for entry in [
        bridge(&["--resource", "https://t.example/"]),
        bridge(&["--header"]),
        with_env,
        fork,
    ] {
        assert_eq!(
            converted(&Scratch::new(), &entry)["command"],
            "npx",
            "{entry}"
        );
    }
}

#[test]
fn what_init_writes_can_be_signed_in_to() {
    let account = Account::new("true");
    let args = ["mcp-remote".into(), account.provider.origin() + "/mcp"];
    converted(&account.scratch, &json!({"command": "npx", "args": args}));
    account.login().expect_code(0);
    assert!(
        account
            .scratch
            .run(&["check", "--tools"])
            .expect_code(0)
            .stdout
            .contains("echo")
    );
}
