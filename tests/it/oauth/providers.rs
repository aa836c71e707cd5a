//! Mocks of providers that depart from the specification, as their users report it.

use std::fs;

use serde_json::{Value, json};

use super::{Account, failure, say};
use crate::support::{Scratch, assert_contains};

/// The `oauth` value that `init` writes for a client's entry.
fn written_for(entry: Value) -> String {
    let scratch = Scratch::new();
    scratch.write(".mcp.json", json!({"mcpServers": {"s": entry}}).to_string());
    scratch.run(&["init"]).expect_code(0);
    let file: toml::Table = fs::read_to_string(scratch.path("valet.toml"))
        .unwrap()
        .parse()
        .unwrap();
    file["servers"]["s"]["oauth"].to_string()
}

impl Account {
    /// With this `oauth`, `login` fails and names that setting in its last words.
    #[track_caller]
    fn assert_asks_for(&self, oauth: &str, setting: &str) {
        self.configure(oauth);
        let stderr = self.login().expect_code(1).stderr;
        let (_, refusal) = stderr.split_once("the server s ").expect(&stderr);
        assert_contains(
            &Vec::from_iter(refusal.split_whitespace()).join(" "),
            setting,
        );
    }

    /// The keys that `init` writes for `url` give a login that outlasts its first token.
    #[track_caller]
    fn assert_init_is_enough(&self, url: &str) {
        self.configure(&written_for(json!({"url": url})));
        self.login().expect_code(0);
        let before = self.provider.grants("refresh_token");
        self.age(-1);
        self.assert_works();
        assert_eq!(self.provider.grants("refresh_token"), before + 1);
    }
}

#[test]
fn atlassian_names_another_issuer_and_takes_only_an_ip_address_as_the_redirect() {
    for (path, issuer) in [
        ("v1/mcp", "https://cf.mcp.atlassian.com"),
        ("v1/mcp/authv2", "https://auth.atlassian.com"),
    ] {
        let account = Account::new("true");
        account.provider.state().issuer = json!({"issuer": issuer});
        account.provider.state().iss = Some(issuer.into());
        account.provider.state().refuses_localhost = true;
        let setting = format!("`oauth.issuer = \"{issuer}\"`");
        account.assert_asks_for("true", &setting);
        account.assert_asks_for("{ issuer = 'https://third.example' }", &setting);
        account.assert_asks_for(
            &format!("{{ issuer = '{issuer}' }}"),
            "`oauth.redirect_host`",
        );
        account.assert_init_is_enough(&format!("https://mcp.atlassian.com/{path}"));
    }
}

#[test]
fn entra_lists_no_pkce_method_and_refuses_the_resource() {
    let account = Account::new("true");
    account.provider.state().issuer = json!({"code_challenge_methods_supported": null});
    account.provider.state().refuses_resource = true;
    account.assert_asks_for("true", "`oauth.assume_pkce = true`");
    account.assert_asks_for("{ assume_pkce = true }", "`oauth.resource = false`");
    account.provider.state().issuer["issuer"] =
        "https://login.microsoftonline.com/{tenantid}/v2.0".into();
    account.provider.state().iss = Some("https://login.microsoftonline.com/1234/v2.0".into());
    account.assert_init_is_enough("https://mcp.dev.azure.com/acme");
    account.provider.state().iss =
        Some("https://login.microsoftonline.com.example/1234/v2.0".into());
    assert_contains(&account.login().expect_code(1).stderr, "`iss`");
}

#[test]
fn a_resource_of_the_owners_takes_the_place_of_the_servers() {
    let account = Account::new("true");
    account.provider.state().wants_resource = Some("api://1234".into());
    account.assert_asks_for("true", "`oauth.resource = false`, or to the value");
    account.provider.state().resource = json!({"resource": "api://1234"});
    account.assert_asks_for("true", "`oauth.resource`");
    account.configure("{ resource = 'api://1234' }");
    account.login().expect_code(0);
    account.age(-1);
    account.assert_works();
}

#[test]
fn cognito_lists_no_pkce_method_and_a_list_without_s256_is_still_refused() {
    let account = Account::new("true");
    account.provider.state().issuer = json!({"code_challenge_methods_supported": ["plain"]});
    account.assert_asks_for("{ assume_pkce = true }", "does not offer a login with PKCE");
    account.provider.state().issuer = json!({"code_challenge_methods_supported": null});
    account.assert_init_is_enough(
        "https://acme-1.gateway.bedrock-agentcore.us-east-1.amazonaws.com/mcp",
    );
    assert_eq!(
        account.provider.state().authorizations[0]["code_challenge_method"],
        "S256"
    );
}

#[test]
fn google_gives_a_refresh_token_only_for_offline_access() {
    let account = Account::new("true");
    account.provider.state().wants_offline = true;
    assert_contains(&account.login().expect_code(0).stderr, "`oauth.parameters`");
    account.assert_init_is_enough("https://gmailmcp.googleapis.com/mcp/v1");
}

#[test]
fn a_parameter_stays_text_and_is_sent_once() {
    let account =
        Account::new("{ parameters = { prompt = 'login', login_hint = 'a&state=b #é' } }");
    account.provider.state().issuer = json!({"scopes_supported": ["offline_access"]});
    let stdout = account.login().expect_code(0).stdout;
    assert_eq!(stdout.matches("prompt=").count(), 1);
    let asked = account.provider.state().authorizations[0].clone();
    assert_eq!(
        [&asked["prompt"], &asked["login_hint"]],
        ["login", "a&state=b #é"]
    );
}

#[test]
fn github_refuses_a_refresh_token_with_status_200_and_the_call_names_login() {
    for (code, is_dropped) in [("bad_refresh_token", true), ("never_heard_of", false)] {
        let account = Account::signed_in();
        account.provider.state().bad_refresh = Some(code);
        account.provider.state().refresh = None;
        account.age(-1);
        let mut serve = account.scratch.serve();
        assert_contains(
            &failure(&mut serve.bare_client("s"), say("hi")),
            "mcp-valet login s",
        );
        assert_eq!(
            account.stored()["session"]["tokens"]["refresh"].is_null(),
            is_dropped
        );
    }
}

#[test]
fn an_accepted_issuer_does_not_take_the_client_to_another_authorization_server() {
    let account = Account::new("{ client_id = 'mine', issuer = 'https://auth.example' }");
    account.provider.state().issuer = json!({"issuer": "https://auth.example"});
    account.provider.state().iss = Some("https://auth.example".into());
    account.login().expect_code(0);
    account.login().expect_code(0);
    let other = account.provider.origin() + "/other";
    account.provider.state().resource = json!({"authorization_servers": [other]});
    assert_contains(&account.login().expect_code(1).stderr, "has moved from");
}

#[test]
fn init_goes_by_the_whole_host_and_keeps_a_registered_clients_redirect() {
    assert_eq!(
        written_for(json!({"url": "https://mcp.atlassian.com.example/v1/mcp"})),
        "true"
    );
    for (host, is_written) in [("localhost", false), ("127.0.0.1", true)] {
        let oauth =
            json!({"clientId": "mine", "redirectUri": format!("http://{host}:7777/callback")});
        let written =
            written_for(json!({"url": "https://mcp.atlassian.com/v1/mcp", "oauth": oauth}));
        assert_eq!(written.contains("redirect_host"), is_written, "{written}");
    }
}
