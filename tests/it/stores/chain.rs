//! The audit log's hash chain, and calls that must be recorded.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;

use serde_json::json;

use super::{ONE_SERVER, json_lines, with_state};
use crate::support::scratch::spawn_piped;
use crate::support::{Scratch, assert_contains};

/// The attempt's files in order, and the head that its runner got.
fn logged(top: &str, calls: usize) -> (Scratch, Vec<PathBuf>, String) {
    let scratch = Scratch::new();
    scratch.attempt(&format!("{top}\n{ONE_SERVER}"));
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    (0..calls).for_each(|_| drop(client.text("get_item", json!({}))));
    let end = json_lines(&serve.finish().stdout).pop().unwrap();
    assert_eq!(end["event"], "end");
    let files = fs::read_dir(scratch.state_dir().join("audit")).unwrap();
    let mut files = Vec::from_iter(files.map(|file| file.unwrap().path()));
    files.sort();
    (scratch, files, end["audit_head"].as_str().unwrap().into())
}

#[test]
fn every_change_removal_and_swap_is_found() {
    let (scratch, files, head) = logged("", 2);
    scratch
        .run(&["audit", "--verify", "--head", &head])
        .expect_code(0);
    assert_contains(
        &scratch
            .run(&["audit", "--verify", "--head", "00"])
            .expect_code(1)
            .stderr,
        "rewritten",
    );
    let whole = fs::read_to_string(&files[0]).unwrap();
    let lines = Vec::from_iter(whole.split_inclusive('\n').map(String::from));
    for place in 0..lines.len() {
        let [mut changed, mut removed, mut swapped] = [(); 3].map(|()| lines.clone());
        changed[place] = changed[place].replacen("\"at\":\"2", "\"at\":\"1", 1);
        removed.remove(place);
        swapped.swap(place, (place + 1) % lines.len());
        for altered in [changed, removed, swapped] {
            fs::write(&files[0], altered.concat()).unwrap();
            scratch.run(&["audit", "--verify"]).expect_code(1);
        }
    }
}

#[test]
fn the_chain_runs_across_files() {
    let (scratch, files, head) = logged("limits.audit_bytes = 65536", 30);
    assert!(files.len() > 2);
    assert_eq!(
        scratch.run(&["audit", "--verify", "--json"]).json()["head"],
        head
    );
    let middle = fs::read(&files[1]).unwrap();
    fs::remove_file(&files[1]).unwrap();
    assert_contains(
        &scratch.run(&["audit", "--verify"]).expect_code(1).stderr,
        "altered",
    );
    fs::write(&files[1], middle).unwrap();
    fs::remove_file(&files[0]).unwrap();
    assert_contains(
        &scratch.run(&["audit", "--verify"]).expect_code(1).stderr,
        "first 1 files",
    );
}

#[test]
fn a_frozen_chain_verifies_and_an_older_log_says_that_it_has_none() {
    with_state("state-v1-chained")
        .run(&["audit", "--verify"])
        .expect_code(0);
    assert_contains(
        &with_state("state-v1")
            .run(&["audit", "--verify"])
            .expect_code(1)
            .stderr,
        "no hash chain",
    );
}

#[test]
fn a_call_that_cannot_be_recorded_is_refused_until_the_log_is_mended() {
    let scratch = Scratch::new();
    scratch.attempt(&format!(
        "audit_required = true\n{ONE_SERVER}\nargs = ['--log', '$WORK/received']"
    ));
    fs::create_dir_all(scratch.state_dir()).unwrap();
    let blocker = scratch.state_dir().join("audit");
    fs::write(&blocker, "").unwrap();
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    assert_contains(&client.refusal("get_item", json!({})), "audit_required");
    assert!(
        !scratch
            .json_lines("received")
            .iter()
            .any(|message| message["method"] == "tools/call")
    );
    fs::remove_file(blocker).unwrap();
    client.text("get_item", json!({}));
    assert_contains(&scratch.run(&["audit"]).stdout, "get_item");
    serve.finish();
    scratch.run(&["audit", "--verify"]).expect_code(0);
}

#[test]
fn next_waits_for_an_attempt_and_the_list_has_its_folder_and_program() {
    let scratch = with_state("state-v1");
    scratch.attempt(ONE_SERVER);
    let mut waiting = spawn_piped(&mut scratch.command(&["audit", "--next"]));
    let mut lines = BufReader::new(waiting.0.stdout.take().unwrap()).lines();
    assert_contains(&lines.next().unwrap().unwrap(), "Waiting");
    scratch.run(&["run", "--", "true"]).expect_code(0);
    let shown = String::from_iter(lines.map(Result::unwrap));
    assert!(
        shown.contains("(agent_exit)") && !shown.contains("github"),
        "{shown}"
    );
    let listed = scratch.run(&["audit", "--list", "--json"]).json();
    assert_eq!(listed[1]["program"], "true");
    assert_eq!(listed[1]["folder"], scratch.expand("$WORK"));
}
