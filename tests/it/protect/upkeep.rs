//! Changes from outside, while an agent runs.

use std::fs;
use std::io::Read;
use std::os::unix::fs::symlink;

use crate::hiding::Agent;
use crate::support::hosts::{Site, on_hosts};
use crate::support::{assert_contains, wait_until};

on_hosts!(a_hidden_path_is_covered_again_whichever_part_of_it_changes: hiding);
fn a_hidden_path_is_covered_again_whichever_part_of_it_changes(site: Site) {
    let scratch = &site.scratch;
    scratch.write("a/b/c/token", "first");
    site.attempt("agent.hide = ['a/b/c/token']");
    let mut agent = Agent::start(&site);
    for (round, part) in ["a/b/c", "a/b", "a"].repeat(2).into_iter().enumerate() {
        let rest = &"a/b/c/"[part.len()..];
        if round < 3 {
            fs::remove_dir_all(scratch.path(part)).unwrap();
            scratch.write("a/b/c/token", "live");
        } else {
            scratch.write(&format!("new{rest}token"), "live");
            fs::rename(scratch.path(part), scratch.path(&format!("old{round}"))).unwrap();
            fs::rename(scratch.path("new"), scratch.path(part)).unwrap();
        }
        wait_until("it is covered", || agent.ask("cat a/b/c/token").is_empty());
    }
    // A later look has ended once this is covered, and so the folders are held.
    fs::rename(scratch.write("draft", "live"), scratch.path("a/b/c/token")).unwrap();
    wait_until("it is covered", || agent.ask("cat a/b/c/token").is_empty());
    assert_eq!(agent.ask("mv a moved || echo held"), "held");
}

on_hosts!(a_link_on_the_way_may_be_turned_elsewhere: hiding);
fn a_link_on_the_way_may_be_turned_elsewhere(site: Site) {
    let scratch = &site.scratch;
    scratch.write("releases/1/token", "first");
    scratch.write("releases/2/token", "live");
    symlink("1", scratch.path("releases/current")).unwrap();
    symlink("releases/current", scratch.path("keys")).unwrap();
    site.attempt("agent.hide = ['keys/token']");
    let mut agent = Agent::start(&site);
    symlink("2", scratch.path("draft")).unwrap();
    fs::rename(scratch.path("draft"), scratch.path("releases/current")).unwrap();
    wait_until("it is covered", || {
        agent.ask("cat releases/*/token").is_empty()
    });
}

on_hosts!(deleting_one_hidden_folder_affects_nothing_else: hiding);
fn deleting_one_hidden_folder_affects_nothing_else(site: Site) {
    let scratch = &site.scratch;
    for name in ["a/key", "m/token", "z/key"] {
        scratch.write(name, "first");
    }
    site.attempt("agent.hide = ['a', 'm/token', 'z/key']");
    let mut agent = Agent::start(&site);
    for gone in [scratch.path("a"), scratch.path("z"), scratch.state_dir()] {
        fs::remove_dir_all(gone).unwrap();
        assert_eq!(
            agent.ask("test -d /proc/$$/fd && ! mv m n && echo same"),
            "same"
        );
        fs::rename(scratch.write("draft", "live"), scratch.path("m/token")).unwrap();
        wait_until("it is covered", || agent.ask("cat m/token").is_empty());
    }
}

on_hosts!(the_attempt_ends_if_a_path_cannot_be_covered_again: hiding);
fn the_attempt_ends_if_a_path_cannot_be_covered_again(site: Site) {
    site.attempt("agent.hide = ['keys']");
    let mut agent = Agent::start(&site);
    symlink(site.scratch.root(), site.scratch.path("keys")).unwrap();
    assert_eq!(agent.0.wait(), Some(125));
    let (mut pipe, mut stderr) = (agent.0.0.stderr.take().unwrap(), String::new());
    pipe.read_to_string(&mut stderr).unwrap();
    assert_contains(&stderr, &site.expand("cannot keep \"$WORK/keys\" hidden"));
}
