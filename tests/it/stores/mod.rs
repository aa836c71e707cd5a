//! What is kept in the state folder, and the first-party servers.

mod audit;
mod chain;
mod delivery;
mod health;
mod memory;
mod message_store;
mod messages;
mod prompt;
mod retention;
mod stderr;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::Value;

use crate::support::{Client, Scratch, Serve, assert_contains, text_of};

const REPO: &str = env!("CARGO_MANIFEST_DIR");

const ONE_SERVER: &str = r#"
    [servers.s]
    command = "$FIXTURE"
    default = "allow"
    deny = ["create_*"]
"#;

/// A scratch folder whose state is a copy of a fixture.
fn with_state(fixture: &str) -> Scratch {
    fn copy(from: &Path, to: &Path) {
        fs::create_dir_all(to).unwrap();
        for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
            if entry.path().is_dir() {
                copy(&entry.path(), &to.join(entry.file_name()));
            } else {
                fs::write(to.join(entry.file_name()), fs::read(entry.path()).unwrap()).unwrap();
            }
        }
    }
    let scratch = Scratch::new();
    copy(
        &Path::new(REPO).join("fixtures").join(fixture),
        &scratch.state_dir(),
    );
    scratch
}

/// The fenced blocks of one language in a page of the manual.
fn blocks(page: &str, language: &str) -> Vec<String> {
    let page = fs::read_to_string(Path::new(REPO).join("docs").join(page)).unwrap();
    let fenced = page.split("```").skip(1).step_by(2);
    let own = fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
    own.map(str::to_owned).collect()
}

/// Serves an attempt that has no file, so that several can share a scratch folder.
fn serve(scratch: &Scratch, attempt: &Value) -> Serve {
    let mut serve = Serve::start(&mut scratch.command(&["serve", "-c", "-"]));
    serve.send(scratch.expand(&attempt.to_string()));
    serve
}

#[track_caller]
fn ask(client: &mut Client, tool: &str, arguments: Value) -> Value {
    serde_json::from_str(&client.text(tool, arguments)).unwrap()
}

/// Returns the text of a refusal that has this code, which the manual must list.
#[track_caller]
fn refused(client: &mut Client, tool: &str, arguments: Value, code: &str) -> String {
    let answer = client.call(tool, arguments);
    assert_eq!(answer["result"]["isError"], true, "{answer}");
    assert_eq!(
        answer["result"]["structuredContent"]["code"], code,
        "{answer}"
    );
    assert_contains(text_of(&answer), &format!("Error {code}: "));
    assert_contains(
        include_str!("../../../docs/first-party.md"),
        &format!("`{code}`"),
    );
    text_of(&answer).to_owned()
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[track_caller]
fn assert_private(path: &Path) {
    let mode = fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode, if path.is_dir() { 0o700 } else { 0o600 }, "{path:?}");
    for entry in fs::read_dir(path).into_iter().flatten() {
        assert_private(&entry.unwrap().path());
    }
}
