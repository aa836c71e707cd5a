//! A client that signs in by itself.

use serde_json::json;

use super::{Account, failure, say};
use crate::support::{assert_contains, text_of, wait_until};

fn account() -> Account {
    let account = Account::new(
        "{ grant = 'client_credentials', client_id = 'ci', client_secret = '${secret:k}' }\n\
         [secrets]\nk = { value = 'LEAK-first-secret' }",
    );
    account.provider.state().client_secret = Some("LEAK-first-secret".into());
    account
}

#[test]
fn it_needs_no_login_renews_its_token_and_stores_none() {
    let account = account();
    let mut serve = account.scratch.serve();
    let mut client = serve.client("s");
    assert_eq!(
        client.text("echo", say("leak")),
        "[redacted:oauth:s]  [redacted:k]"
    );
    assert_eq!(account.provider.grants("client_credentials"), 1);
    account.provider.state().access.clear();
    assert_eq!(client.text("echo", say("hi")), "hi");
    assert_contains(
        &failure(&mut client, say("write")),
        "wants the scope \"write\", which",
    );
    assert_eq!(account.provider.grants("client_credentials"), 2);
    assert!(!account.stored().to_string().contains("LEAK"));
    assert_contains(
        &account.scratch.run(&["login", "s"]).expect_code(0).stdout,
        "needs no login",
    );
}

#[test]
fn a_rotated_secret_gets_the_next_token_and_a_wrong_one_is_named_and_scrubbed() {
    let account = account();
    let mut serve = account.scratch.serve();
    let mut client = serve.client("s");
    let rotate = json!({"op": "secret", "name": "k", "value": "LEAK-second-secret"});
    assert_eq!(serve.op(rotate)["event"], "applied");
    assert_contains(
        &failure(&mut client, say("hi")),
        "invalid_client: Some(\"[redacted:k]\")",
    );
    account.provider.state().client_secret = Some("LEAK-second-secret".into());
    assert_eq!(client.text("echo", say("hi")), "hi");
}

#[test]
fn the_secret_is_not_offered_to_another_authorization_server() {
    let account = account();
    account.assert_works();
    let other = account.provider.origin() + "/other";
    account.provider.state().resource = json!({"authorization_servers": [other]});
    account.provider.state().issuer = json!({"issuer": other});
    assert_contains(
        &account.scratch.run(&["login", "s"]).expect_code(1).stderr,
        "has moved from",
    );
    assert_eq!(account.provider.grants("client_credentials"), 1);
}

#[test]
fn a_token_that_was_on_its_way_during_a_rotation_is_never_used() {
    let account = account();
    let provider = &account.provider;
    let mut serve = account.scratch.serve();
    let mut client = serve.client("s");
    assert_eq!(client.text("echo", say("hi")), "hi");
    provider.state().access.clear();
    provider.state().hold = true;
    let call = client.begin_call("echo", say("hi"));
    wait_until("a token is on its way", || {
        provider.grants("client_credentials") == 2
    });
    provider.state().client_secret = Some("LEAK-second-secret".into());
    let rotate = json!({"op": "secret", "name": "k", "value": "LEAK-second-secret"});
    assert_eq!(serve.op(rotate)["event"], "applied");
    provider.state().hold = false;
    assert_eq!(text_of(&call.response().answer()), "hi");
    assert_eq!(client.text("echo", say("hi")), "hi");
    for call in &provider.upstream.named("echo")[2..] {
        assert_eq!(call.header("authorization"), "Bearer LEAK-access-0003");
    }
}

#[test]
fn a_rotation_drops_the_cookies_and_a_sleeping_servers_lists() {
    let account = account();
    let file = std::fs::read_to_string(account.scratch.path("valet.toml")).unwrap();
    account
        .scratch
        .attempt(&file.replace("[secrets]", "lazy = true\n[secrets]"));
    account.scratch.run(&["check"]).expect_code(0);
    let mut serve = account.scratch.serve();
    let mut client = serve.client("s");
    assert_eq!(client.tools(), ["echo", "of_0001"]);
    for (secret, own) in [
        ("LEAK-second-secret", "of_0002"),
        ("LEAK-third-secret", "of_0003"),
    ] {
        account.provider.state().client_secret = Some(secret.into());
        serve.op(json!({"op": "secret", "name": "k", "value": secret}));
        assert_eq!(client.tools(), ["echo", own]);
        client.text("echo", say("hi"));
        let call = account.provider.upstream.named("echo").pop().unwrap();
        assert_eq!(call.header("cookie"), format!("{own}=1"));
    }
}
