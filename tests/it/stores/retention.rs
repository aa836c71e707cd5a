//! The state folder's own limits on audit logs.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use serde_json::json;

use super::{ONE_SERVER, with_state};
use crate::support::{Scratch, assert_contains};

const OLD: &str = "audit/20261201T093000Z-0001204c1d.0001.jsonl";

/// Runs an attempt whose log is larger than its own `audit_bytes`, and gives its stderr.
fn overflow(scratch: &Scratch) -> String {
    scratch.attempt(&format!("limits.audit_bytes = 65536\n{ONE_SERVER}"));
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    (0..200).for_each(|_| drop(client.text("get_item", json!({}))));
    serve.finish().stderr
}

#[test]
fn an_attempt_that_drops_anothers_log_says_so() {
    let scratch = with_state("state-v1");
    assert_contains(
        &overflow(&scratch),
        "1 audit files of other attempts were dropped",
    );
    assert_contains(
        &scratch.run(&["audit", "--json"]).stdout,
        r#""by":"audit_bytes""#,
    );
}

#[test]
fn the_folders_retention_outranks_an_attempts_audit_bytes() {
    let scratch = with_state("state-v1-chained");
    assert_contains(
        &scratch.run(&["retention"]).stdout,
        "days any, bytes 100000000, attempts any",
    );
    assert!(!overflow(&scratch).contains("dropped"));
    assert!(scratch.state_dir().join(OLD).exists());
    scratch.run(&["audit", "--verify"]).expect_code(0);

    fs::write(scratch.state_dir().join("retention.json"), "{").unwrap();
    assert_contains(&overflow(&scratch), "no audit log is dropped");
    assert!(scratch.state_dir().join(OLD).exists());
    assert_contains(
        &scratch.run(&["retention", "--clear"]).stdout,
        "No retention",
    );
}

#[test]
fn a_servers_stderr_goes_with_its_attempts_last_audit_file() {
    let scratch = with_state("state-v1-chained");
    let state = scratch.state_dir();
    let stderr = state.join("stderr/20261201T093000Z-0001204c1d");
    let second = state.join(OLD.replace(".0001.", ".0002."));
    fs::copy(state.join(OLD), &second).unwrap();
    for (file, is_kept) in [(state.join(OLD), true), (second, false)] {
        let long_ago = SystemTime::now() - Duration::from_secs(3 * 86_400);
        File::open(file).unwrap().set_modified(long_ago).unwrap();
        let ran = scratch.run(&["retention", "--days", "2"]);
        assert_contains(&ran.stdout, "Dropped 1");
        assert_eq!(stderr.exists(), is_kept);
    }
}

#[test]
fn it_goes_by_age_and_by_count_and_spares_a_live_attempt() {
    let scratch = with_state("state-v1");
    let old = File::open(scratch.state_dir().join(OLD)).unwrap();
    old.set_modified(SystemTime::now() - Duration::from_secs(3 * 86_400))
        .unwrap();
    assert_contains(
        &scratch.run(&["retention", "--days", "4"]).stdout,
        "Dropped 0",
    );
    assert_contains(
        &scratch.run(&["retention", "--days", "2"]).stdout,
        "Dropped 1",
    );

    scratch
        .run(&["retention", "--attempts", "1"])
        .expect_code(0);
    scratch.attempt(&format!("audit_required = true\n{ONE_SERVER}"));
    let mut live = scratch.serve();
    live.client("s").text("get_item", json!({}));
    for _ in 0..3 {
        scratch.run(&["run", "--", "true"]).expect_code(0);
    }
    let left = scratch.run(&["audit", "--list", "--json"]).json();
    assert_eq!(
        Vec::from_iter(left.as_array().unwrap().iter().map(|it| it["live"] == true)),
        [true, false]
    );
    assert_contains(
        &scratch.run(&["audit", "--json"]).stdout,
        r#""by":"retention""#,
    );
}
