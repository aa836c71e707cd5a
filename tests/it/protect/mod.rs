//! `agent.protect`, `reveal` and patterns; what `check` and `run` say of them; and covers that last.
#![cfg(target_os = "linux")]

mod home;
mod landlock;
mod report;
mod servers;
mod sets;
mod startup;
mod upkeep;
mod writes;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::support::Ran;
use crate::support::hosts::Site;

/// The control: the same attempt without the protection.
const OFF: &str = "agent.protect = []\n";
const TOKEN: &str = "a-made-up-token-0123456789";
const SECRET: &str = "secrets.t.command = ['echo', 'a-made-up-token-0123456789']\n";
const WITH_SECRET: &str = "env.T = '${secret:t}', default = 'allow'";

fn at_home(site: &Site, name: &str, text: &str) -> PathBuf {
    site.scratch.write(&format!("../home/{name}"), text);
    site.scratch.root().join("home").join(name)
}

fn program(site: &Site, name: &str, script: &str) {
    let text = format!("#!/bin/sh\n{}\n", site.expand(script));
    let path = site.scratch.write(name, text);
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// The words that a command prints.
fn words(command: &mut Command) -> String {
    let ran = Ran::of(command, "");
    // The harness shows this if the test fails.
    eprint!("{}", ran.stderr);
    ran.stdout.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn output(site: &Site, script: &str) -> String {
    words(&mut site.shell(script))
}

/// The words that an agent prints. `before` sets variables for `run`, or changes the folder.
fn inside(site: &Site, before: &str, script: &str) -> String {
    let mut shell = site.shell(&format!("{before} exec $VALET run -- /bin/sh -c \"$0\""));
    words(shell.arg(site.expand(script)))
}

fn check(site: &Site, variables: &str) -> Value {
    let script = format!("{variables} exec $VALET check --json");
    Ran::of(&mut site.shell(&script), "").expect_code(0).json()
}

/// Why the path is exposed, or nothing.
fn why<'a>(site: &Site, report: &'a Value, path: &str) -> &'a str {
    let mut exposed = report["exposed"].as_array().unwrap().iter();
    let found = exposed.find(|entry| entry["path"] == site.expand(path));
    found.map_or("", |entry| entry["why"].as_str().unwrap())
}
