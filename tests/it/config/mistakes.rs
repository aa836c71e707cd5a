//! Each mistake in an attempt file gets its place and its fix, and no value is quoted.

use super::plan;
use crate::support::assert_contains;

/// Each case is a file and a part of its error. `LEAK` stands where a secret might.
#[track_caller]
fn refused(name: &str, cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        let ran = plan(name, text).expect_code(2);
        assert_contains(&ran.stderr, expected);
        assert_contains(&ran.stderr, &format!("{name}:"));
        assert!(
            !ran.stderr.contains("LEAK") && ran.stdout.is_empty(),
            "{ran:#?}"
        );
    }
}

#[test]
fn a_mistake_in_toml_gets_its_place_and_its_fix() {
    refused(
        "valet.toml",
        &[
            (
                "[servers.s]\ncommand = 'x'\n  alow = []",
                "valet.toml:3:3: servers.s.alow: unknown key; did you mean `allow`?",
            ),
            ("```toml\n```", "remove the ``` lines"),
            ("[server.s]", "did you mean `servers`?"),
            ("[mcp_servers.s]", "`mcp-valet init` converts"),
            (
                "[servers.s]\nstartup_timeout_sec = 1",
                "did you mean `startup_timeout_seconds`?",
            ),
            (
                "[servers.s]\nunattended = true",
                "move it above the first [table]",
            ),
            ("[agent]\nzzz = 1", "use one of: user, isolation, hide"),
            (
                "[servers.s]\ndefault = 'alow'",
                "servers.s.default: unknown value; did you mean `allow`?",
            ),
            (
                "[servers.s]\ndefault = 'LEAK'",
                "use one of: deny, confirm, allow",
            ),
            (
                "[servers.s]\nargs = 'LEAK'",
                ":2:1: servers.s.args: expected a list, found a string",
            ),
            (
                "[servers.s]\nargs = ['a', 1.10]",
                "servers.s.args[1]: expected a string in quotes",
            ),
            ("stdio = 'LEAK'", "leave out the quotes"),
            ("servers = 'LEAK'", "expected a table of servers"),
            (
                "secrets.a = 'LEAK'",
                "secrets.a: expected a table (its keys: stored, dotenv, key, env, file, command, value",
            ),
            (
                "secrets.a = { value = LEAK }",
                "valet.toml:1:23: not valid TOML",
            ),
            ("secrets.a = { value = \"LEAK }", "not valid TOML"),
            (
                "secrets.a.file = \"C:\\LEAK\"",
                "a backslash is written twice",
            ),
            ("secrets.a.env = “LEAK”", "curly quotes"),
            (
                "secrets.a = { value = 'LEAK', env = 'A' }",
                "exactly one of",
            ),
            (
                "secrets.a.value = 'LEAK'\nsecrets.a.value = 'LEAK'",
                "valet.toml:2:11: this key is given twice",
            ),
            (
                "[servers.s]\n[servers.s]",
                "valet.toml:2:10: this key is given twice",
            ),
            ("secrets.a.env = '$LEAK'", "without the $"),
            ("secrets.a.command = []", "the list is empty"),
            ("secrets.a.file = '$HOME/a'", "only a leading ~/"),
            ("bearer_token_env = 'A}LEAK'", "expected a variable's name"),
            ("confirm_timeout_seconds = nan", "expected seconds"),
            ("confirm_timeout_seconds = 1e300", "expected seconds"),
            ("limits.nesting = 0", "limits.nesting: expected 1 to"),
            ("limits.sessions = -1", "not negative"),
            (
                "limits.call_max_seconds = 99999999999999999999999",
                "limits.call_max_seconds: expected",
            ),
            ("limits.reply_bytes = 1e9", "above `buffered_bytes`"),
            ("profile = 'p'", "there is no profile \"p\""),
            (
                "groups.g.title = 't'",
                "groups.g: the key `tools` is missing",
            ),
            (
                "groups.g.tools = ['risk:destructive']",
                "tools[0]: a group holds only",
            ),
            (
                "groups.g.tools = ['a', 'b ']",
                "tools[1]: a rule cannot be empty",
            ),
            (
                "servers.'a b'.command = 'x'",
                "servers.\"a b\": this name must be",
            ),
            ("servers.s = {}", "either `command`"),
            (
                "servers.a = { command = 'x', port = 7001 }\nservers.b = { command = 'x', port = 7001 }",
                "another server has port 7001",
            ),
            (
                "attachments.a = {}",
                "needs `bridge.url` or `bridge.command`",
            ),
            (
                "bridge.url = 'https://b.example/?k=LEAK'\nattachments.a = {}",
                "cannot have a ?",
            ),
            (
                "bridge = { url = 'https://b.example', secret = 'LEAK' }\nattachments.a = {}",
                "bridge.secret: this uses a secret that is not",
            ),
            (
                "bridge.command = ['x']\nattachments.a.section.tag = 'a><b'",
                "section.tag: this name must be",
            ),
            ("messages.work_record_id = '../x'", "expected a UUID"),
            (
                "memory.attach = ['../x']",
                "memory.attach[0]: this name must be",
            ),
        ],
    );
}

#[test]
fn a_server_that_would_expose_a_secret_or_misread_a_rule_is_refused() {
    let cases = [
        (
            "command = 'x'\nenv.T = '${secret:githb}'",
            "servers.s.env.T: this uses a secret that is not under `secrets`; did you mean `github`?",
        ),
        ("command = 'x'\nenv.T = '${secret:LEAK'", "never closed"),
        (
            "command = 'x'\nenv.'T=LEAK' = ''",
            "expected the name of a variable",
        ),
        (
            "command = 'x'\nargs = ['${secret:github}']",
            "set secret_args = true",
        ),
        (
            "command = 'x'\nargs = ['${caller:org}']",
            "only in `env` and `headers`",
        ),
        ("command = 'x'\nargs = [\"LEAK\\u0000\"]", "NUL"),
        (
            "command = '${secret:github}'",
            "a reference cannot be used here",
        ),
        (
            "command = 'x'\nheaders.A = 'LEAK'",
            "only for a server with a `url`",
        ),
        ("command = 'x'\nport = 70000", "expected 1 to 65535"),
        (
            "command = 'x'\ndeny = ['group:admn']",
            "deny[0]: there is no group \"admn\"",
        ),
        (
            "command = 'x'\ndeny = ['risk:destructiv']",
            "did you mean `destructive`?",
        ),
        (
            "command = 'x'\ndeny = ['drop ']",
            "start or end with a space",
        ),
        (
            "command = 'x'\ndeny = ['resource: file:///a']",
            "straight after the colon",
        ),
        (
            "command = 'x'\ndeny = ['prompt:']",
            "straight after the colon",
        ),
        ("url = 'https://a.example/?k=${secret:githb}'", "github"),
        (
            "url = 'https://a.example/#?k=${secret:github}'",
            "never sent",
        ),
        ("url = 'https://a.example/?k=${caller:x}'", "no reference"),
        (
            "url = 'https://${secret:github}.example/?k=${secret:github}'",
            "put it in `headers`",
        ),
        (
            "url = 'https://me:LEAK@a.example/'",
            "must not hold a user or password",
        ),
        ("url = 'a.example/LEAK'", "expected a URL"),
        ("url = 'https://a.example:99999/'", "port must be"),
        ("url = 'http://a.example/LEAK'", "set allow_http = true"),
        ("url = 'HTTP://127.0.0.1.example/'", "set allow_http = true"),
        (
            "url = 'https://a.example'\nheaders.'X-Key: LEAK' = ''",
            "not a header name",
        ),
        (
            "url = 'https://a.example'\nheaders.Host = 'b'",
            "sets this header itself",
        ),
        (
            "url = 'https://a.example'\nheaders = { a = '1', A = '2' }",
            "given twice",
        ),
        (
            "url = 'https://a.example'\nheaders.A = \"LEAK\\r\\nB: c\"",
            "line break",
        ),
        (
            "url = 'https://a.example'\nheaders.A = '${caller:org}'",
            "caller.org: this has a line break",
        ),
    ];
    for (keys, expected) in cases {
        let text = format!("secrets.github.env = 'G'\ncaller.org = \"a\\nb\"\n[servers.s]\n{keys}");
        refused("valet.toml", &[(&text, expected)]);
    }
    for keys in [
        "url = 'http://localhost:1/mcp'",
        "url = 'http://127.0.0.2'",
        "url = 'http://[::1]:1'",
        "url = 'http://a.example'\nallow_http = true",
        "command = 'x'\nargs = ['${secret:mounted}']\nsecret_args = true",
    ] {
        let ran = plan(
            "valet.toml",
            format!("credentials_dir = 'dir'\n[servers.s]\ndefault = 'allow'\n{keys}"),
        );
        assert_eq!(ran.expect_code(0).stderr, "");
    }
}

#[test]
fn a_mistake_in_json_gets_its_place_and_its_fix() {
    let row = r#"{"slug": "s", "transport": "stdio", "config": {"command": "x"}}"#;
    let deep = format!("{{\"grant_snapshot\": {}", "[".repeat(100_000));
    refused(
        "valet.json",
        &[
            ("", "it is empty"),
            ("[\"LEAK\"]", "expected a table, found a list"),
            (
                "{\n\"secrets\": {\"a\": {\"value\": LEAK}}}",
                "valet.json:2:28: not valid JSON",
            ),
            (
                "{\"stdio\": false,\n\"stdio\": true}",
                "valet.json:2:1: stdio: this key is given twice",
            ),
            (
                r#"{"grant_snapshot": {"x": [{"a": 1, "\u0061": 2}]}}"#,
                "grant_snapshot.x[0].a: this key is given twice",
            ),
            (
                &format!("{{\"servers\": [{row},\n{row}]}}"),
                "valet.json:2:2: servers[1].slug: two servers have the slug \"s\"",
            ),
            (
                r#"{"servers": [{"slug": "s", "transport": "sse", "config": {}}]}"#,
                "use one of: stdio, streamable_http",
            ),
            (
                r#"{"servers": [{"slug": "s", "transport": "stdio", "config": {}}]}"#,
                "servers[0].config: the key `command` is missing",
            ),
            (
                r#"{"servers": [{"slug": "s", "credential_ref": "A"}]}"#,
                "did you mean `credential_reference`?",
            ),
            (
                r#"{"grant_snapshot": {}}"#,
                "the key `dispatchable` is missing",
            ),
            (
                r#"{"runner_limit": {"tools": [{"verb": {}}]}}"#,
                "did you mean `verbs`?",
            ),
            (r#"{"\u001b[2J": 1}"#, "unknown key"),
            (&deep, "nesting"),
        ],
    );
    refused(
        "valet.toml",
        &[(&format!("a = {}", "[".repeat(100_000)), "not valid TOML")],
    );
}

#[test]
fn what_is_legal_but_probably_not_meant_gets_a_warning() {
    for (text, expected) in [
        (
            "servers.s = { command = 'npx -y @a/b' }",
            "no shell splits this",
        ),
        (
            "servers.s = { command = 'x', env.T = '${TOKEN}' }",
            "sent as written",
        ),
        (
            "servers.s = { command = 'x', deny = ['a,b'] }",
            "list each apart",
        ),
        (
            "servers.s = { command = 'x', deny = ['resources:file:///a'] }",
            "did you mean `resource:`?",
        ),
        (
            "servers.s = { command = 'x', deny = ['Risk:destructive'] }",
            "did you mean `risk:`?",
        ),
        ("servers.s.command = 'x'", "1:9: servers.s: it has no rules"),
        ("groups.g.tools = ['a, b']", "list each apart"),
        ("\n", "valet.toml is empty"),
        ("consented = ['s']", "mcp:SLUG"),
        (
            "servers.git.command = 'x'\nprofiles.p.gitt = {}",
            "did you mean `git`?",
        ),
        (
            "runner_limit.tools = [{ resource_type = 'mcp:*', selector = '*', verbs.a = 'deny' }]",
            "denies nothing",
        ),
    ] {
        assert_contains(&plan("valet.toml", text).expect_code(0).stderr, expected);
    }
}
