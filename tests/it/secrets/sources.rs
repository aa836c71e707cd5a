//! `stored`, `dotenv`, `${secret_file:…}` and the `secret` command.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::json;

use super::store;
use crate::support::{Ran, Scratch, assert_contains, wait_until};

/// A server that writes what it was given to `got`, at each start.
fn attempt(source: &str) -> String {
    format!(
        "secrets.key = {source}\n[servers.s]\ncommand = 'sh'\ndefault = 'allow'\n\
         args = ['-c', 'printf %s \"$KEY\" > $WORK/got; exec $FIXTURE']\nenv.KEY = '${{secret:key}}'"
    )
}

fn got(scratch: &Scratch) -> String {
    fs::read_to_string(scratch.path("got")).unwrap_or_default()
}

#[test]
fn a_stored_secret_is_private_scrubbed_rotated_and_removed() {
    let scratch = Scratch::new();
    scratch.attempt(&attempt("{ stored = 'gh', refresh_seconds = 0.02 }"));
    let unset = || scratch.run(&["run", "--", "true"]).expect_code(125).stderr;
    assert_contains(&unset(), "mcp-valet secret set gh");
    store(&scratch, "gh", "first-value-1234\r\n");
    store(&scratch, "a", "another-value");
    assert_eq!(scratch.run(&["secret", "list"]).stdout, "a\ngh\n");
    let file = scratch.state_dir().join("secrets/gh.json");
    assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600);

    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    assert_eq!(got(&scratch), "first-value-1234");
    store(&scratch, "gh", "second-value-5678");
    wait_until("it rotates", || got(&scratch) == "second-value-5678");
    assert_eq!(client.text("env", json!({"name": "KEY"})), "[redacted:key]");

    scratch.run(&["secret", "remove", "gh"]).expect_code(0);
    scratch.run(&["secret", "remove", "gh"]).expect_code(1);
    assert_contains(&unset(), "mcp-valet secret set gh");
}

#[test]
fn the_first_format_of_the_store_opens_and_a_newer_or_damaged_one_is_named() {
    let scratch = Scratch::new();
    let frozen = include_str!("../../../fixtures/secrets-v1/secrets/github.json");
    let file = "../state/secrets/github.json";
    scratch.write(file, frozen);
    scratch.attempt(&attempt("{ stored = 'github' }"));
    scratch.run(&["run", "--", "true"]).expect_code(0);
    assert_eq!(got(&scratch), "made-up \"välue\"\nof two lines");
    for (text, why) in [
        (&frozen.replace(":1", ":2")[..], "only a newer mcp-valet"),
        (&frozen[..30], "github.json is damaged"),
    ] {
        scratch.write(file, text);
        let ran = scratch.run(&["run", "--", "true"]).expect_code(125);
        assert_contains(&ran.stderr, why);
        assert!(!ran.stderr.contains("made-up"));
    }
}

#[test]
fn a_bad_name_or_value_stores_nothing_and_is_not_repeated() {
    let scratch = Scratch::new();
    let long = "x".repeat((1 << 20) + 1);
    for (args, stdin, why) in [
        (&["../LEAK"][..], "value", "1 to 64"),
        (&["a", "LEAK"], "", "only the name"),
        (&["a"], " \n", "is empty"),
        (&["a"], "LEAK\0", "NUL"),
        (&["a"], &long, "1 MiB"),
    ] {
        let mut command = scratch.command(&["secret", "set"]);
        let ran = Ran::of(command.args(args), stdin).expect_code(2);
        assert_contains(&ran.stderr, why);
        assert!(!ran.stderr.contains("LEAK"));
    }
    assert_eq!(scratch.run(&["secret", "list"]).expect_code(0).stdout, "");
}

#[test]
fn a_dotenv_key_is_read_however_the_file_was_saved_and_rotates() {
    let scratch = Scratch::new();
    scratch.attempt(&attempt(
        "{ dotenv = '.env', key = 'DB', refresh_seconds = 0.02 }",
    ));
    let text = "\u{feff}DB=\"pa$word-één\" # live\r\nOTHER=LEAK\r\n";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16] {
        scratch.write("got", "");
        scratch.write(".env", bytes);
        scratch.run(&["run", "--", "true"]).expect_code(0);
        assert_eq!(got(&scratch), "pa$word-één");
    }
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    fs::rename(
        scratch.write("next", "DB=the-next-value"),
        scratch.path(".env"),
    )
    .unwrap();
    wait_until("it rotates", || got(&scratch) == "the-next-value");
    assert_eq!(client.text("env", json!({"name": "KEY"})), "[redacted:key]");
    for (text, why) in [
        ("A=LEAK", "is not set"),
        ("DB='LEAK", "never closed"),
        ("DB=", "is empty"),
    ] {
        scratch.write(".env", text);
        let ran = scratch.run(&["run", "--", "true"]).expect_code(125);
        assert_contains(&ran.stderr, "DB in the file");
        assert_contains(&ran.stderr, why);
        assert!(!ran.stderr.contains("LEAK"));
    }
}

#[test]
fn a_source_or_reference_that_cannot_work_is_refused() {
    let scratch = Scratch::new();
    let key = "secrets.k.stored = 'k'\n[servers.s]\n";
    for (text, why) in [
        ("secrets.k.dotenv = '.env'".into(), "go together"),
        ("secrets.k = { env = 'A', key = 'B' }".into(), "go together"),
        (
            "secrets.k = { env = 'A', stored = 'B' }".into(),
            "exactly one",
        ),
        ("secrets.k.stored = '../x'".into(), "1 to 64"),
        (
            format!("{key}url = 'https://a.example'\nheaders.A = '${{secret_file:k}}'"),
            "stdio server",
        ),
        (
            format!("{key}command = '${{secret_file:k}}'"),
            "cannot be used here",
        ),
        (
            format!("{key}command = 'x'\nargs = ['${{secret_file:j}}']"),
            "not under `secrets`",
        ),
    ] {
        let text: String = text;
        scratch.attempt(&text);
        assert_contains(&scratch.run(&["plan"]).expect_code(2).stderr, why);
    }
}

#[cfg(target_os = "linux")]
mod confined {
    use super::*;
    use crate::support::hosts::{Site, on_hosts};

    #[test]
    fn a_secret_file_is_scrubbed_and_follows_rotations_and_restarts() {
        for more in ["", "servers.s.cwd = '.'", "agent.isolation = 'none'"] {
            let scratch = Scratch::new();
            store(&scratch, "k", "first-value-1234");
            // The launcher's child has none of its descriptors.
            scratch.attempt(&format!(
                "secrets.k = {{ stored = 'k', refresh_seconds = 0.02 }}\n{more}\n\
                 servers.s.command = 'bash'\nservers.s.default = 'allow'\n\
                 servers.s.env.FILE = '${{secret_file:k}}'\n\
                 servers.s.args = ['-c', 'cat ${{0#--key=}} 100<&- > $WORK/got; exec $FIXTURE', '--key=${{secret_file:k}}']"
            ));
            let mut serve = scratch.serve();
            let mut client = serve.client("s");
            assert_eq!(got(&scratch), "first-value-1234", "{more}");
            let path = client.text("env", json!({"name": "FILE"}));
            assert_eq!(
                client.text("read_file", json!({"path": path})),
                "[redacted:k]"
            );
            store(&scratch, "k", "-----END KEY-----\n");
            wait_until("it rotates", || got(&scratch) == "-----END KEY-----\n");
            scratch.write("got", "");
            wait_until("it restarts", || {
                client.call("crash", json!({}));
                got(&scratch) == "-----END KEY-----\n"
            });
        }
    }

    on_hosts!(only_its_server_reads_a_secret_file: all);
    fn only_its_server_reads_a_secret_file(site: Site) {
        site.attempt(
            "secrets.k.command = ['printf', 'value-%s', '12345678']\n[servers.s]\ncommand = 'sh'\n\
             default = 'allow'\nrequired = true\n\
             args = ['-c', 'grep -q 12345678 $0 && echo $0 > $WORK/path && exec $FIXTURE', '${secret_file:k}']",
        );
        let ran = Ran::of(&mut site.agent("test -s path && ! cat $(cat path)"), "");
        assert_eq!(ran.expect_code(0).stdout, "");
    }

    on_hosts!(the_agent_reads_neither_the_store_nor_a_dotenv_file: hiding);
    fn the_agent_reads_neither_the_store_nor_a_dotenv_file(site: Site) {
        site.scratch.write("vars", "A=LEAK-dotenv\n");
        site.attempt("secrets = { a = { dotenv = 'vars', key = 'A' }, b = { stored = 'b' } }");
        Ran::of(&mut site.shell("$VALET secret set b"), "LEAK-stored").expect_code(0);
        let search = "cat vars $ROOT/state/secrets/b.json; true";
        let outside = Ran::of(&mut site.shell(search), "").stdout;
        assert_eq!(outside.matches("LEAK").count(), 2);
        assert_eq!(
            Ran::of(&mut site.agent(search), "").expect_code(0).stdout,
            ""
        );
    }
}
