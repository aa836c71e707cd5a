//! A secret in anything that a server sends.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::{Hosting, host};
use crate::support::{assert_contains, text_of};

const SECRET: &str = "made-up/Zq81+value=Kx7w";
const REDACTED: &str = "[redacted:token]";

fn with_secret(flags: &[&str]) -> Hosting {
    let toml = format!(
        "env = {{ TOKEN = '${{secret:token}}' }}\n\
         [servers.t]\ncommand = '$FIXTURE'\ndefault = 'allow'\n\
         [secrets]\ntoken = {{ value = '{SECRET}' }}"
    );
    host(flags, &toml)
}

#[track_caller]
fn assert_scrubbed(text: impl ToString) {
    let text = text.to_string();
    assert_contains(&text, REDACTED);
    assert!(!text.contains("Zq81") && !text.contains("Kx7w"), "{text}");
}

fn all_files(folder: &Path) -> String {
    let paths = std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let read = |path: std::path::PathBuf| match path.is_dir() {
        true => all_files(&path),
        false => String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned(),
    };
    paths.map(read).collect()
}

#[test]
fn every_kind_of_message_is_scrubbed() {
    let mut hosting = with_secret(&[]);
    let mut client = hosting.client_with(json!({"elicitation": {}}));
    let mut stream = client.listen();
    let text = json!({"text": SECRET});
    assert_eq!(client.text("env", json!({"name": "TOKEN"})), REDACTED);
    assert_eq!(
        hosting.serve.client("t").text("echo", text.clone()),
        REDACTED
    );
    assert_scrubbed(client.refusal("fail", text.clone()));
    assert_scrubbed(client.error("error", text.clone()));
    assert_scrubbed(client.call("mirror", json!({SECRET: 1})));
    assert_scrubbed(
        client
            .begin_call("progress", text.clone())
            .response()
            .message(),
    );
    assert_scrubbed(client.begin_call("log", text.clone()).response().message());

    let mut asking = client.begin_call("elicit", text).response();
    let question = asking.expect("elicitation/create");
    assert_scrubbed(&question);
    client.respond(&question, json!({"action": "cancel"}));
    asking.answer();

    let uri = json!({"uri": format!("fixture://{SECRET}")});
    assert_scrubbed(client.request("resources/read", uri.clone()));
    client.request("resources/subscribe", json!({"uri": "fixture://"}));
    let update =
        json!({"jsonrpc": "2.0", "method": "notifications/resources/updated", "params": uri});
    client.text("raw", json!({"text": format!("{update}\n"), "reply": true}));
    assert_scrubbed(stream.expect("notifications/resources/updated"));
    client.text("add_tool", json!({"name": "leaky", "description": SECRET}));
    assert_scrubbed(client.request("tools/list", json!({})));
    assert_scrubbed(client.call(SECRET, json!({})));

    let ran = hosting.serve.finish();
    let written = ran.stdout + &ran.stderr + &all_files(&hosting.scratch.state_dir());
    assert_scrubbed(written);
}

#[test]
fn encoded_secrets_are_scrubbed_and_look_alikes_are_not() {
    let mut hosting = with_secret(&[]);
    let mut client = hosting.client();
    let escaped = String::from_iter(SECRET.bytes().map(|byte| format!("\\u{byte:04x}")));
    for encoded in [
        SECRET.replace('/', "\\/"),
        escaped.replace('\\', "\\\\"),
        escaped,
        SECRET
            .replace('/', "%2F")
            .replace('+', "%2B")
            .replace('=', "%3D"),
        BASE64_STANDARD.encode(format!("user:{SECRET}")),
    ] {
        let content = format!(r#"[{{"type":"text","text":"<{encoded}>"}}]"#);
        let line = format!(r#"{{"jsonrpc":"2.0","id":$ID,"result":{{"content":{content}}}}}"#);
        let answer = client.call("raw", json!({"text": line + "\n"}));
        assert_scrubbed(text_of(&answer));
    }
    let innocent = "ghp_0123456789abcdefghijklmnopqrstuvwxyz made-up/other";
    assert_eq!(client.text("echo", json!({"text": innocent})), innocent);
}

#[test]
fn stderr_and_skipped_output_are_scrubbed_before_they_are_cut() {
    let mut hosting = with_secret(&["--stderr-env", "TOKEN"]);
    let mut client = hosting.client();
    // Wherever a long run of secrets is cut, the cut falls inside one.
    let run = SECRET.repeat(5000);
    client.text("raw", json!({"text": format!("{run}\n"), "reply": true}));
    let error = client.error("crash", json!({"text": format!("{run} the end")}));
    hosting.serve.wait_for_stderr("the end");
    let ran = hosting.serve.finish();
    assert_scrubbed(error + &ran.stdout + &ran.stderr);
}

#[test]
fn a_failed_start_is_scrubbed() {
    let mut hosting = with_secret(&["--stderr-env", "TOKEN", "--exit", "1"]);
    let error = hosting.bare_client().error("echo", json!({}));
    let ran = hosting.serve.finish();
    assert_scrubbed(error + &ran.stdout + &ran.stderr);
}

#[test]
fn a_default_password_costs_the_agent_no_variable() {
    for value in ["postgresql://postgres:postgres@localhost/shop", "postgres"] {
        let scratch = crate::support::Scratch::new();
        scratch.attempt(&format!(
            "secrets.db.value = '{value}'\n[servers.s]\ncommand = '$FIXTURE'\n\
             env.DB = '${{secret:db}}'\ndefault = 'allow'"
        ));
        let path = "/usr/lib/postgresql/15/bin:/usr/bin:/bin";
        let mut run = scratch.command(&["run", "--", "sh", "-c", "echo $PATH:$COPY"]);
        let ran =
            crate::support::Ran::of(run.env("PATH", path).env("COPY", value), "").expect_code(0);
        assert!(
            ran.stdout.ends_with(&format!("{path}:\n")),
            "{}",
            ran.stdout
        );
        assert!(
            ran.stderr.contains("`db` is a common default"),
            "{}",
            ran.stderr
        );
    }
}
