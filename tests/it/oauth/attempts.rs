//! What an attempt does with a login, and without one.

use serde_json::json;

use super::{Account, failure, say};
use crate::support::assert_contains;

#[test]
fn login_and_logout_reach_a_running_attempt_which_says_what_to_run() {
    let account = Account::new("true");
    let mut serve = account.scratch.serve();
    let mut client = serve.bare_client("s");
    serve.wait_for_stderr("wants a login. Its owner must run `mcp-valet login s");
    assert_contains(&failure(&mut client, say("hi")), "mcp-valet login s");
    account.login().expect_code(0);
    assert_eq!(client.text("echo", say("hi")), "hi");

    let logout = || account.scratch.run(&["logout", "s"]).expect_code(0).stdout;
    assert_eq!(logout(), "Forgot the tokens of s.\n");
    assert_eq!(logout(), "Nobody was signed in to s.\n");
    let refusal = failure(&mut client, say("hi"));
    assert_contains(&refusal, "mcp-valet login s");
    assert_contains(&refusal, "The call did not run");
}

#[test]
fn a_lazy_server_renews_its_token_at_the_first_call_and_heeds_a_logout() {
    let account = Account::new("true\nlazy = true");
    account.login().expect_code(0);
    account.scratch.run(&["check"]).expect_code(0);
    account.age(-1);
    let requests = || account.provider.upstream.requests().len();
    let (before, mut serve) = (requests(), account.scratch.serve());
    let mut client = serve.client("s");
    assert!(client.tools().contains(&"echo".into()));
    assert_eq!(requests(), before);
    assert_eq!(
        client.text("echo", say("leak")),
        "[redacted:oauth:s] [redacted:oauth:s]"
    );
    assert_eq!(account.provider.grants("refresh_token"), 1);
    serve.finish().expect_code(0);

    account.scratch.run(&["logout", "s"]).expect_code(0);
    let mut serve = account.scratch.serve();
    let mut client = serve.bare_client("s");
    assert_contains(&failure(&mut client, say("hi")), "mcp-valet login s");
    account.login().expect_code(0);
    assert_eq!(client.text("echo", say("hi")), "hi");
}

#[test]
fn the_older_transport_signs_in_and_renews_a_token_on_its_open_stream() {
    let account = Account::new("true");
    account.provider.state().http_sse = true;
    account.login().expect_code(0);
    let mut serve = account.scratch.serve();
    let mut client = serve.client("s");
    for _ in 0..2 {
        assert_eq!(client.text("echo", say("hi")), "hi");
        account.provider.state().access.clear();
    }
    assert_eq!(account.provider.grants("refresh_token"), 1);
    assert!(!format!("{:?}", serve.finish()).contains("LEAK"));
}

#[test]
fn a_server_without_the_key_is_told_to_get_it() {
    let account = Account::new("false");
    let ran = account.scratch.run(&["check"]).expect_code(1);
    assert_contains(
        &(ran.stdout + &ran.stderr),
        "set `oauth = true` and run `mcp-valet login s`",
    );
}

#[test]
fn the_next_login_adds_the_scope_that_a_call_was_refused_for() {
    for (oauth, first, second) in [
        ("true", "read", "read write"),
        ("{ scopes = ['mine'] }", "mine", "mine write"),
    ] {
        let account = Account::new(oauth);
        let mut serve = account.scratch.serve();
        let mut client = serve.bare_client("s");
        account.login().expect_code(0);
        let refusal = failure(&mut client, say("write"));
        assert_contains(
            &refusal,
            "wants the scope \"write\". To grant it, its owner must run `mcp-valet login s",
        );
        assert_contains(&account.login().expect_code(0).stderr, second);
        assert_eq!(client.text("echo", say("write")), "write");
        account.login().expect_code(0);
        let asked = account.provider.state().authorizations.clone();
        assert_eq!(
            Vec::from_iter(asked.iter().map(|form| &form["scope"])),
            [first, second, second]
        );
        assert_eq!(account.provider.grants("refresh_token"), 0);
    }
}

#[test]
fn a_call_is_sent_again_once_after_a_401_and_never_after_a_403() {
    let account = Account::signed_in();
    let mut serve = account.scratch.serve();
    let mut client = serve.client("s");
    let sent = || account.provider.upstream.named("echo").len();
    assert_contains(&failure(&mut client, say("forbidden")), "not your page");
    assert_eq!((sent(), account.provider.grants("refresh_token")), (1, 0));
    assert_contains(&failure(&mut client, say("never")), "wants a login");
    assert_eq!(sent(), 3);
    assert_eq!(client.text("echo", say("hi")), "hi");
}

#[test]
fn tokens_are_scrubbed_from_replies_and_logs_also_after_a_refresh() {
    let account = Account::signed_in();
    let mut serve = account.scratch.serve();
    let mut client = serve.client("s");
    for _ in 0..2 {
        assert_eq!(
            client.text("echo", say("leak")),
            "[redacted:oauth:s] [redacted:oauth:s]"
        );
        account.provider.state().access.clear();
    }
    assert_eq!(account.provider.grants("refresh_token"), 1);
    account.provider.state().outage = Some(500);
    assert_contains(
        &failure(&mut client, say("hi")),
        "cannot look up Some(\"[redacted:oauth:s]\")",
    );
    let audit = account.scratch.run(&["audit", "--json"]);
    assert!(!format!("{:?}{audit:?}", serve.finish()).contains("LEAK"));
}

#[cfg(target_os = "linux")]
#[test]
fn the_agent_can_use_the_login_and_cannot_read_it() {
    let account = Account::new("true\n[agent]\nisolation = 'require'");
    account.login().expect_code(0);
    let script = "\"$0\" call s echo '{\"text\":\"hi\"}'; cat \"$1\"; env";
    let file = account.file();
    let ran = account.scratch.run(&[
        "run",
        "--",
        "sh",
        "-c",
        script,
        crate::support::BINARY,
        file.to_str().unwrap(),
    ]);
    if ran.code == Some(125) && ran.stderr.contains("isolation") {
        return crate::support::cannot_run("this host cannot hide files");
    }
    assert!(
        ran.stdout.starts_with("hi\n") && !ran.stdout.contains("LEAK"),
        "{ran:?}"
    );
}

#[test]
fn a_call_that_is_revoked_while_it_waits_for_a_token_is_never_sent() {
    for after_a_401 in [false, true] {
        let account = Account::signed_in();
        let provider = &account.provider;
        let mut serve = account.scratch.serve();
        let mut client = serve.client("s");
        client.text("echo", say("hi"));
        provider.state().hold = true;
        if after_a_401 {
            provider.state().access.clear();
        } else {
            account.age(-1);
        }
        let call = client.begin_call("echo", say("late"));
        crate::support::wait_until("the refresh has begun", || {
            provider.grants("refresh_token") == 1
        });
        assert_eq!(
            serve.op(json!({"op": "grants", "grant_snapshot": {"dispatchable": false}}))["event"],
            "applied"
        );
        provider.state().hold = false;
        assert!(!call.response().answer().to_string().contains("late"));
        serve.finish().expect_code(0);
        assert_eq!(
            provider.upstream.named("echo").len(),
            1 + usize::from(after_a_401)
        );
        account.assert_works();
    }
}

#[test]
fn a_lazy_servers_lists_are_one_logins_also_in_a_running_attempt() {
    let account = Account::new("true\nlazy = true");
    account.login().expect_code(0);
    account.scratch.run(&["check"]).expect_code(0);
    let mut attempts = [(); 2].map(|()| account.scratch.serve());
    let [mut first, mut second] = attempts.each_mut().map(|serve| serve.client("s"));
    assert_eq!(first.tools(), ["echo", "of_0001"]);
    let mut stream = first.listen();

    account.login().expect_code(0);
    assert_eq!(second.tools(), ["echo", "of_0002"]);
    stream.expect("notifications/tools/list_changed");
    account.scratch.run(&["check"]).expect_code(0);
    let mut third = account.scratch.serve();
    let mut asleep = third.client("s");
    assert_eq!(asleep.tools(), ["echo", "of_0002"]);

    account.scratch.run(&["logout", "s"]).expect_code(0);
    let mut later = account.scratch.serve();
    for mut client in [first, second, asleep, later.bare_client("s")] {
        let answer = client.request("tools/list", json!({}));
        assert_contains(crate::support::text_of(&answer), "mcp-valet login s");
    }
}

#[test]
fn another_login_gets_neither_the_session_nor_the_cookies_nor_the_catalog_of_the_last() {
    let account = Account::signed_in();
    let upstream = &account.provider.upstream;
    let mut serve = account.scratch.serve();
    let mut client = serve.client("s");
    let mut sent_with = || {
        client.text("echo", say("hi"));
        let call = upstream.named("echo").pop().unwrap();
        ["mcp-session-id", "cookie"].map(|name| call.header(name).to_owned())
    };
    assert_eq!(sent_with(), ["s1", "of_0001=1"]);
    account.age(-1);
    assert_eq!(
        sent_with(),
        ["s1", "of_0001=1"],
        "a refresh is the same login"
    );
    account.login().expect_code(0);
    assert_eq!(sent_with(), ["s2", "of_0003=1"]);
    let mut requests = upstream.requests().into_iter();
    assert!(
        !requests.any(|it| it.header("authorization").ends_with("0003")
            && it.header("mcp-session-id") == "s1")
    );
}
