//! An attempt from start to end, through `run`, `serve`, `check`, `approve` and the Rust API.

mod answers;
mod approvals;
mod approve;
mod attachments;
mod check;
mod commands;
mod confine;
mod console;
mod grants;
mod identity;
mod lease;
mod library;
mod lines;
mod output;
mod released_api;
mod restrictions;
mod revocation;
mod rotation;
mod run;
mod saving;
mod secrets;
mod serve;
mod tolerance;

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Scratch, snapshot, wait_until};

const TOKEN: &str = "first-made-up-token";

/// The test server as `s`, with the secret `token` in its variable `TOKEN`. `top` goes before the
/// tables, and `rules` into the server's.
fn one_server(top: &str, rules: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.attempt(&format!(
        "{top}\n[secrets]\ntoken = {{ value = '{TOKEN}' }}\n\
         [servers.s]\ncommand = '$FIXTURE'\nargs = ['--log', '$WORK/log']\n\
         env = {{ TOKEN = '${{secret:token}}' }}\n{rules}"
    ));
    scratch
}

/// The tools whose calls reached the server of [`one_server`].
fn reached(scratch: &Scratch) -> Vec<String> {
    let lines = scratch.json_lines("log");
    let calls = lines.iter().filter(|line| line["method"] == "tools/call");
    calls
        .map(|call| call["params"]["name"].as_str().unwrap().to_owned())
        .collect()
}

/// A registry row for the test server, whose secret is `reference`.
fn row(slug: &str, reference: &str) -> Value {
    json!({"slug": slug, "transport": "stdio", "credential_reference": reference,
        "config": {"command": "$FIXTURE", "args": ["--log", "$WORK/log"]}})
}

fn events(stdout: &str) -> Vec<Value> {
    stdout
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn slugs(list: &Value, key: &str) -> Vec<String> {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item[key].as_str().unwrap().to_owned())
        .collect()
}

fn wait_for_file(scratch: &Scratch, name: &str) {
    wait_until(&format!("{name} exists"), || scratch.path(name).exists());
}

/// Whether any process has `marker` among its arguments.
fn is_running(marker: &str) -> bool {
    let commands = fs::read_dir("/proc").unwrap().flatten();
    let mut commands = commands.filter_map(|entry| fs::read(entry.path().join("cmdline")).ok());
    commands.any(|line| {
        line.split(|&byte| byte == 0)
            .any(|word| word == marker.as_bytes())
    })
}

/// The first code block of this language on a page of the manual.
fn example(page: &str, language: &str) -> String {
    let page = fs::read_to_string(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("docs")
            .join(page),
    )
    .unwrap();
    let (_, rest) = page.split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0.to_owned()
}
