//! `agent.protect`, `reveal` and patterns; what `check` and `run` say of them; and covers that last.
#![cfg(target_os = "linux")]

mod report;
mod servers;
mod sets;
mod startup;
mod upkeep;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::Value;

use crate::support::Ran;
use crate::support::hosts::Site;

const TOKEN: &str = "a-made-up-token-0123456789";
const SECRET: &str = "secrets.t.value = 'a-made-up-token-0123456789'\n";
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

/// The words that a script prints.
fn output(site: &Site, script: &str) -> String {
    let stdout = Ran::of(&mut site.shell(script), "").stdout;
    stdout.split_whitespace().collect::<Vec<_>>().join(" ")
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
