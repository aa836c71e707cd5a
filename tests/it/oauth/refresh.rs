//! The owner stays signed in, whatever happens during a refresh.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;

use super::{Account, failure, say};
use crate::support::{assert_contains, wait_until};

#[test]
fn fifty_attempts_at_once_spend_each_refresh_token_once() {
    let account = Account::signed_in();
    account.age(-1);
    let mut attempts = Vec::from_iter((0..50).map(|_| account.scratch.serve()));
    let mut clients = Vec::from_iter(attempts.iter_mut().map(|serve| serve.bare_client("s")));
    for refreshes in [1, 2] {
        let calls = Vec::from_iter(
            clients
                .iter_mut()
                .map(|client| client.begin_call("echo", say("hi"))),
        );
        for call in calls {
            assert_eq!(crate::support::text_of(&call.response().answer()), "hi");
        }
        assert_eq!(account.provider.grants("refresh_token"), refreshes);
        // The second time, only the server knows that the token is no good.
        account.provider.state().access.clear();
    }
    account.assert_works();
}

#[test]
fn an_attempt_that_is_killed_after_the_refresh_token_is_spent_loses_nothing() {
    let account = Account::signed_in();
    for refreshes in 1..=3 {
        account.age(-1);
        account.provider.state().hold = true;
        let serve = account.scratch.serve();
        wait_until("the token is spent", || {
            account.provider.grants("refresh_token") == refreshes
        });
        serve.signal(Signal::SIGKILL);
        assert_eq!(serve.ended().code, None);
        account.provider.state().hold = false;
        account.assert_works();
        assert_eq!(account.provider.grants("refresh_token"), refreshes);
    }
}

/// A kill of the writer itself leaves the old file and some of the draft.
#[test]
fn a_kill_in_mid_write_leaves_the_owner_signed_in() {
    let account = Account::signed_in();
    let draft = account.file().with_extension("json.tmp");
    for part in [0, 1, 2] {
        account.age(-1);
        let old = fs::read(account.file()).unwrap();
        fs::write(&draft, &old[..part * (old.len() - 1) / 2]).unwrap();
        account.assert_works();
    }
    // Killed before the rename: only the draft has the refresh token that is good now.
    account.age(-1);
    let old = fs::read(account.file()).unwrap();
    account.assert_works();
    fs::rename(account.file(), &draft).unwrap();
    fs::write(draft.with_extension(""), old).unwrap();
    account.assert_works();
    assert_eq!(account.provider.grants("refresh_token"), 4);
    assert!(!draft.exists());
}

#[test]
fn an_outage_of_the_token_endpoint_ends_no_login() {
    let account = Account::signed_in();
    let mut serve = account.scratch.serve();
    let mut client = serve.client("s");
    account.provider.state().outage = Some(503);
    account.age(59);
    assert_eq!(client.text("echo", say("still good")), "still good");
    wait_until("a refresh is tried", || {
        account.provider.grants("refresh_token") > 0
    });
    account.age(-1);
    assert_contains(
        &failure(&mut client, say("hi")),
        "/token refused with HTTP 503",
    );
    account.provider.state().outage = None;
    assert_eq!(client.text("echo", say("hi")), "hi");
}

#[test]
fn a_revoked_login_asks_for_a_new_one_and_is_not_tried_again() {
    let account = Account::signed_in();
    account.provider.state().refresh = None;
    account.age(-1);
    let mut serve = account.scratch.serve();
    let mut client = serve.bare_client("s");
    assert_contains(&failure(&mut client, say("hi")), "mcp-valet login s");
    assert_eq!(account.provider.grants("refresh_token"), 1);
    account.login().expect_code(0);
    assert_eq!(client.text("echo", say("hi")), "hi");
}

#[test]
fn a_refresh_token_that_is_not_replaced_is_kept() {
    let account = Account::signed_in();
    account.provider.state().issued = json!({"refresh_token": null});
    account.age(-1);
    account.assert_works();
    let tokens = &account.stored()["session"]["tokens"];
    assert_eq!(
        [&tokens["access"], &tokens["refresh"]],
        ["LEAK-access-0002", "LEAK-refresh-0001"]
    );
}

#[test]
fn a_store_that_cannot_be_written_spends_no_refresh_token() {
    let account = Account::signed_in();
    account.age(-1);
    let draft = account.file().with_extension("json.tmp");
    fs::create_dir(&draft).unwrap();
    let ran = account.scratch.run(&["check"]).expect_code(1);
    assert_contains(&(ran.stdout + &ran.stderr), "cannot be used");
    fs::remove_dir(&draft).unwrap();
    account.assert_works();
    assert_eq!(account.provider.grants("refresh_token"), 1);
}

#[test]
fn a_token_endpoint_that_hangs_holds_up_neither_a_valid_token_nor_a_logout() {
    let account = Account::signed_in();
    let mut serve = account.scratch.serve();
    let mut client = serve.client("s");
    let valid = account.provider.state().access.clone();
    account.provider.state().hold = true;
    account.provider.state().outage = Some(503);
    account.age(59);
    for _ in 0..20 {
        assert_eq!(client.text("echo", say("hi")), "hi");
    }
    wait_until("the refresh hangs", || {
        account.provider.grants("refresh_token") == 1
    });
    assert_eq!(account.provider.state().access, valid);
    account.scratch.run(&["logout", "s"]).expect_code(0);
    assert_contains(&failure(&mut client, say("hi")), "mcp-valet login s");
    assert_eq!(account.provider.grants("refresh_token"), 1);
    account.provider.state().hold = false;
}

#[test]
fn a_refresh_that_ends_after_a_logout_signs_nobody_in() {
    let account = Account::signed_in();
    account.provider.state().hold = true;
    account.age(-1);
    let mut serve = account.scratch.serve();
    wait_until("the refresh hangs", || {
        account.provider.grants("refresh_token") == 1
    });
    account.scratch.run(&["logout", "s"]).expect_code(0);
    account.provider.state().hold = false;
    assert_contains(
        &failure(&mut serve.bare_client("s"), say("hi")),
        "mcp-valet login s",
    );
}

#[test]
fn a_busy_token_endpoint_is_left_alone_for_as_long_as_it_asks_or_until_a_new_login() {
    let account = Account::signed_in();
    let mut serve = account.scratch.serve();
    let mut client = serve.client("s");
    account.provider.state().outage = Some(429);
    account.provider.state().retry_after = Some(600);
    account.age(59);
    for _ in 0..50 {
        assert_eq!(client.text("echo", say("hi")), "hi");
    }
    account.age(-1);
    assert_contains(&failure(&mut client, say("hi")), "HTTP 429");
    let asked = account.provider.grants("refresh_token");
    for _ in 0..50 {
        assert_contains(&failure(&mut client, say("hi")), "HTTP 429");
    }
    assert!(asked <= 2 && account.provider.grants("refresh_token") == asked);
    assert_eq!(
        account.stored()["session"]["tokens"]["refresh"],
        "LEAK-refresh-0001"
    );
    account.provider.state().outage = None;
    account.login().expect_code(0);
    account.age(-1);
    assert_eq!(client.text("echo", say("hi")), "hi");
}

#[test]
fn an_answer_that_takes_32_seconds_costs_no_login_in_any_attempt() {
    let account = Account::signed_in();
    let mut attempts = [(); 2].map(|()| account.scratch.serve());
    let mut clients = attempts.each_mut().map(|serve| serve.client("s"));
    account.provider.state().hold = true;
    account.age(-1);
    let calls = clients
        .each_mut()
        .map(|client| client.begin_call("echo", say("hi")));
    wait_until("the token is spent", || {
        account.provider.grants("refresh_token") == 1
    });
    std::thread::sleep(std::time::Duration::from_secs(32));
    account.provider.state().hold = false;
    for call in calls {
        assert_eq!(crate::support::text_of(&call.response().answer()), "hi");
    }
    assert_eq!(account.provider.grants("refresh_token"), 1);
}
