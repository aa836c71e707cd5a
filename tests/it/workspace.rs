//! What the agent finds in its workspace and environment, and what it leaves there to run later.
//! `tests/interop/agents/test_daily_work.py` has the cases that need git itself.

use std::fs;

use crate::docs;
use crate::support::hosts::{Site, on_hosts};
use crate::support::{Ran, assert_contains};

const UNPROTECTED: &str = "agent.protect = []\n";

const SETTINGS: &str = "\
# The app.
PORT=3000
export NODE_ENV=development # or production
APP_TITLE=\"My shop\"
SESSION_TIMEOUT=3600
AUTH_URL=http://localhost:3000/auth
DATABASE_URL=postgres://app:dev-password@localhost:5432/app
API_URL=${AUTH_URL}/v1
DB_PASSWORD=postgres
";
const SECRETS: &str = "\
STRIPE_KEY=LEAK
PROD=postgres://app:LEAK@db.example/app
TUNNEL=postgres://app:LEAK@localhost/app?host=db.example
SLACK_WEBHOOK_URL=https://hooks.example/LEAK
ANYTHING=LEAK and more
# OLD_TOKEN=LEAK
# It was ghp_LEAK0123456789abcdef once.
DEBUG=true # token=LEAK
PEM=\"-----BEGIN PRIVATE KEY-----
LEAK
-----END PRIVATE KEY-----\"
MIIEvQIBADANBgkqhkiG9w0BLEAKFAASCBKcwggSjAgEAAoIBAQC7==
LEAK-alone-on-its-line
BROKEN_SECRET='LEAK
";

fn repository(site: &Site, attempt: &str) {
    site.attempt(&format!("{attempt}\n# Not empty."));
    site.scratch.write(".git/HEAD", "ref: refs/heads/main\n");
}

fn run(site: &Site, script: &str) -> Ran {
    Ran::of(&mut site.agent(script), "").expect_code(0)
}

on_hosts!(a_dotenv_file_shows_its_settings_and_not_its_secrets: hiding);
fn a_dotenv_file_shows_its_settings_and_not_its_secrets(site: Site) {
    repository(&site, "");
    let names = [
        ".env",
        "apps/web/.env.local",
        "a/b/c/d/e/prod.env",
        ".envrc",
    ];
    for name in names {
        site.scratch.write(name, format!("{SETTINGS}{SECRETS}"));
    }
    for name in names {
        let shown = run(&site, &format!("cat {name}")).stdout;
        assert!(shown.starts_with("# mcp-valet shows this file without its secrets"));
        assert_contains(&shown, SETTINGS);
        assert_contains(&shown, "\nSTRIPE_KEY=hidden-by-mcp-valet\n");
        assert_contains(&shown, "\nDEBUG=true\n");
        assert!(!shown.contains("LEAK"), "{shown}");
    }
    let mut below = site.shell("cd apps/web; $VALET run -- cat ../../.env");
    assert!(
        !Ran::of(&mut below, "")
            .expect_code(0)
            .stdout
            .contains("LEAK")
    );
    site.attempt(UNPROTECTED);
    assert_contains(&run(&site, "cat apps/web/.env.local").stdout, SECRETS);
}

on_hosts!(the_manuals_commands_print_what_it_shows: as_a_user = User);
fn the_manuals_commands_print_what_it_shows(site: Site) {
    repository(&site, "");
    let pages = docs::read("docs/env-files.md") + &docs::read("docs/accepting.md");
    let mut compared = 0;
    for (info, text) in docs::blocks(&pages) {
        let step = text.strip_prefix("$ mcp-valet");
        match step.and_then(|it| it.split_once('\n')) {
            // The tests of the terminal have the question that this one shows.
            Some((" run -- claude", _)) => {}
            Some((args, shown)) => {
                let ran = Ran::of(&mut site.shell(&format!("$VALET{args} 2>&1")), "");
                assert_eq!(
                    ran.stdout,
                    site.expand(&shown.replace("/home/me/shop", "$WORK"))
                );
                compared += 1;
            }
            None if info == "ini" => drop(site.scratch.write(".env", text)),
            None => {}
        }
    }
    assert_eq!(compared, 2);
}

on_hosts!(a_dotenv_file_is_masked_however_it_is_saved: as_a_user = User);
fn a_dotenv_file_is_masked_however_it_is_saved(site: Site) {
    repository(&site, "");
    let text = "TOKEN=LEAK\r\nPORT=1\r\n";
    let wide = format!("\u{feff}{text}");
    let wide: Vec<u8> = wide.encode_utf16().flat_map(u16::to_le_bytes).collect();
    site.scratch.write(".env.wide", wide);
    site.scratch.write(".env.marked", format!("\u{feff}{text}"));
    site.scratch
        .write(".env.latin", [b"# caf\xe9\n", text.as_bytes()].concat());
    site.scratch.write(".env.mac", text.replace('\n', ""));
    site.scratch.write(".env.huge", text.repeat(60_000));
    site.scratch.write("config/real", text);
    let prepare = "ln -s config/real .env; mkfifo .env.pipe; d=$(printf 'caf\\351%%41')
        mkdir $d; cp config/real $d/.env";
    Ran::of(&mut site.shell(prepare), "").expect_code(0);
    let shown = run(&site, "cat .env* caf*/.env config/real").stdout;
    assert_eq!(shown.matches("PORT=1").count(), 7, "{shown}");
    assert!(!shown.replace('\0', "").contains("LEAK"), "{shown}");
}

on_hosts!(an_edit_of_a_masked_file_fails_and_loses_nothing: hiding);
fn an_edit_of_a_masked_file_fails_and_loses_nothing(site: Site) {
    repository(&site, "");
    let path = site.scratch.write("app/.env", "TOKEN=LEAK\n");
    site.scratch.write(".env.test", "PORT=1\n");
    let script = "for edit in 'echo A=1 >>app/.env' 'sed -i 1d app/.env' 'rm app/.env' \
        'mv app/.env x' 'mv app x' 'ln app/.env x' 'echo A=1 >>.env.test'; do
        sh -c \"$edit\" && echo $edit; done";
    assert_eq!(run(&site, script).stdout, "echo A=1 >>.env.test\n");
    assert_eq!(fs::read_to_string(path).unwrap(), "TOKEN=LEAK\n");
}

on_hosts!(a_secret_of_the_attempt_is_masked_or_is_the_agents_placeholder: as_a_user = User);
fn a_secret_of_the_attempt_is_masked_or_is_the_agents_placeholder(site: Site) {
    let url = "postgres://app:LEAK-local-0123@localhost/app";
    let text = format!("PORT=1\nDATABASE_URL={url}\nREGION=LEAK\nAPI=LEAK-bound-0123456789\n");
    site.scratch.write(".env", text);
    repository(
        &site,
        "secrets.db = { dotenv = '.env', key = 'DATABASE_URL' }\n\
         secrets.unused = { dotenv = '.env', key = 'REGION' }\n\
         secrets.api = { dotenv = '.env', key = 'API', hosts = ['a.test'] }\n\
         agent = { env.API = '${secret:api}', network = [], reveal = ['${workspace}'] }\n\
         [servers.s]\ncommand = 'sh'\nargs = ['-c', 'cat $WORK/.env >$WORK/seen; exec $FIXTURE']\n\
         env.DB = '${secret:db}'\ndefault = 'allow'",
    );
    let shown = run(&site, "echo API=$API; cat .env seen").stdout;
    let (placeholder, files) = shown.split_once('\n').unwrap();
    assert_eq!(files.matches(placeholder).count(), 1, "{shown}");
    assert_eq!(files.matches("\nPORT=1\n").count(), 2, "{shown}");
    assert!(!shown.contains("LEAK"), "{shown}");
}

on_hosts!(a_clients_config_shows_its_settings_and_not_its_tokens: hiding);
fn a_clients_config_shows_its_settings_and_not_its_tokens(site: Site) {
    let config =
        |own: &str, other: &str| format!(r#"{{"model": "m", "a": "{own}", "b": "{other}"}}"#);
    let text = config("LEAK-0123456789", "ghp_LEAK0123456789abcdef");
    let names = [".mcp.json", ".gemini/settings.json"];
    let paths = names.map(|name| site.scratch.write(name, &text));
    let server = "secrets.t.value = 'LEAK-0123456789'\n\
        servers.s = { command = '$FIXTURE', env.T = '${secret:t}', default = 'allow' }";
    repository(&site, server);
    let look = format!("cat {}", names.join(" "));
    let ran = run(&site, &format!("{look}; ! echo 2>&- >.mcp.json"));
    let masked = config("[redacted:t]", "hidden-by-mcp-valet");
    assert_eq!([ran.stdout, ran.stderr], [masked.repeat(2), String::new()]);
    assert_eq!(fs::read_to_string(&paths[0]).unwrap(), text);
    site.attempt(&format!("{UNPROTECTED}{server}"));
    assert_eq!(run(&site, &look).stdout, text.repeat(2));
}

on_hosts!(a_clients_config_shows_no_key_of_a_server_that_the_attempt_lacks: hiding);
fn a_clients_config_shows_no_key_of_a_server_that_the_attempt_lacks(site: Site) {
    const HIDDEN: &str = "\"hidden-by-mcp-valet\"";
    // Each value with a credential stands between two carets.
    let servers = r#"{
        // A comment.
        "a": {"command": "npx", "args": ["-y", "é@1", "--api-key", ^"LEAK-one"^, "--port", "1"],
              "env": {"A_KEY": ^"LEAK-two"^, "B_KEY": "${B_KEY}", "PROJECT_KEY": "SHOP"}},
        "b": {"url": ^"https://b.example/s/x7Kq9LEAK2mZ4pR8vT1w"^, "headers": {"Authorization": ^"Bearer LEAK-three"^}},
        "own": {"url": "http://127.0.0.1:1/mcp", "headers": {"Authorization": "Bearer of-the-attempt"}}
    }"#;
    let model = r#""provider": {"p": {"options": {"apiKey": "of-the-model-1"}}}, "env": {"A_KEY": "of-the-cli-1"}"#;
    let codex = "[mcp_servers.a]\ncommand = 'a'\nbearer_token_env_var = 'A_TOKEN'\nenv.PASSWORD = ^123456^\n";
    repository(&site, "");
    for (name, text) in [
        (".mcp.json", servers.to_owned()),
        (
            ".cursor/mcp.json",
            format!(r#"{{"mcpServers": {servers}}}"#),
        ),
        ("opencode.json", format!(r#"{{{model}, "mcp": {servers}}}"#)),
        (".codex/config.toml", codex.to_owned()),
    ] {
        site.scratch.write(name, text.replace('^', ""));
        let parts = text.split('^').zip([false, true].into_iter().cycle());
        let masked: String = parts
            .map(|(it, hide)| if hide { HIDDEN } else { it })
            .collect();
        assert_eq!(run(&site, &format!("cat {name}")).stdout, masked);
    }
    site.attempt("agent.read = ['.mcp.json']");
    assert_contains(&run(&site, "cat .mcp.json").stdout, "LEAK");
}

on_hosts!(a_file_that_the_agent_made_stays_its_own_until_the_owner_edits_it: hiding);
fn a_file_that_the_agent_made_stays_its_own_until_the_owner_edits_it(site: Site) {
    repository(&site, "agent.hide = ['${workspace}/.env.t*']");
    let make = "for f in .env .env.test; do echo SECRET=dev >$f; done
        echo KEY=ghp_LEAK0123456789abcdef >.env.issued";
    run(&site, make);
    let again = "for f in .env .env.test; do echo A=1 >>$f; done; cat .env .env.test";
    assert_eq!(run(&site, again).stdout, "SECRET=dev\nA=1\n".repeat(2));
    assert_contains(&run(&site, "cat .env").stdout, "SECRET=dev");
    site.scratch.write(".env", "SECRET=LEAK\n");
    site.scratch.write(".env.test", "SECRET=LEAK\n");
    let shown = run(&site, "cat .env*").stdout;
    assert!(!shown.contains("LEAK"), "{shown}");
}

on_hosts!(a_folder_that_the_agent_has_locked_does_not_escape_the_search: as_a_user = User);
fn a_folder_that_the_agent_has_locked_does_not_escape_the_search(site: Site) {
    repository(&site, "");
    site.scratch.write("app/.env", "TOKEN=LEAK\n");
    let script = "$VALET run -- chmod 0 app
        $VALET run -- sh -c 'echo ran; chmod 700 app; cat app/.env'; chmod 700 app";
    assert_eq!(Ran::of(&mut site.shell(script), "").stdout, "ran\n");
}

on_hosts!(variables_that_look_like_credentials_are_removed: all);
fn variables_that_look_like_credentials_are_removed(site: Site) {
    let removed = [
        ("HF_TOKEN", "LEAK"),
        ("AWS_SECRET_ACCESS_KEY", "/LEAK"),
        ("PGPASSWORD", "LEAK"),
        ("PROD", "postgres://app:LEAK@db.example/app"),
        ("MINE", "ghp_LEAK0123456789abcdef"),
        ("JAVA_OPTS", "-Ddb.password=LEAK"),
        ("OPENAI_ADMIN_KEY", "LEAK"),
        ("GIT_CONFIG_VALUE_0", "Authorization: Basic LEAK"),
    ];
    let kept = [
        ("ANTHROPIC_API_KEY", "sk-ant-MadeUp0123456789"),
        ("OPENROUTER_API_KEY", "made-up"),
        ("WANTED_TOKEN", "made-up"),
        ("HTTPS_PROXY", "http://me:made-up@127.0.0.1:1"),
        ("DATABASE_URL", "postgres://app:dev@localhost/app"),
        ("GITHUB_SHA", "5f1e8a0c9b7d4e2f6a3c1b0d9e8f7a6b5c4d3e2f"),
        ("SSH_AUTH_SOCK", "/nowhere/agent.1"),
        ("XDG_SESSION_ID", "2"),
        ("TOKENIZERS_PARALLELISM", "false"),
    ];
    let env = |attempt: &str| {
        site.attempt(attempt);
        let mut agent = site.agent("env");
        agent.envs(removed).envs(kept).env("GIT_CONFIG_COUNT", "1");
        Ran::of(&mut agent, "").expect_code(0).stdout
    };
    let seen = env("agent.pass_env = ['WANTED_TOKEN']");
    assert!(
        !seen.contains("LEAK") && !seen.contains("GIT_CONFIG_COUNT"),
        "{seen}"
    );
    for (name, value) in kept {
        assert_contains(&seen, &format!("{name}={value}\n"));
    }
    assert_eq!(env(UNPROTECTED).matches("LEAK").count(), removed.len());
}

const HOOKS: [&str; 5] = [
    ".claude/settings.json",
    ".claude/hooks/stop.sh",
    ".codex/config.toml",
    ".mcp.json",
    ".vscode/tasks.json",
];

on_hosts!(the_clis_and_editors_hooks_are_read_only: hiding);
fn the_clis_and_editors_hooks_are_read_only(site: Site) {
    repository(&site, "");
    for name in HOOKS {
        site.scratch.write(name, "");
    }
    let script = format!(
        "for f in {}; do echo >>$f && echo $f; done; mv .claude x && echo moved; true",
        HOOKS.join(" ")
    );
    let ran = run(&site, &script);
    assert!(
        ran.stdout.is_empty() && !ran.stderr.contains("mcp-valet:"),
        "{ran:?}"
    );
    site.attempt(UNPROTECTED);
    assert_eq!(run(&site, &script).stdout, HOOKS.join("\n") + "\nmoved\n");
}

on_hosts!(what_would_run_later_is_named_at_the_end_and_by_check: all);
fn what_would_run_later_is_named_at_the_end_and_by_check(site: Site) {
    repository(&site, "");
    site.scratch.write("vendor/lib/.git/config", "");
    site.scratch.write("vendor/other/.git/config", "");
    site.scratch.write(
        ".git/config",
        "[core]\nhooksPath = tools/hooks\n[include]\npath = ../team.ini\n",
    );
    let planted = [
        ".claude/settings.json",
        "app/.vscode/tasks.json",
        "vendor/lib/.git/config",
        "bare/config",
        "tools/hooks/pre-commit",
        "team.ini",
    ];
    let script = format!(
        "for f in {} bare/HEAD src/main.c; do mkdir -p $(dirname $f); echo x >>$f; done",
        planted.join(" ")
    );
    let valet = |args: &str| Ran::of(&mut site.shell(&format!("$VALET {args}")), "");
    let said = run(&site, &script).stderr;
    assert_eq!(run(&site, "true").stderr, "");
    for said in [said, valet("check").stdout] {
        planted.iter().for_each(|path| assert_contains(&said, path));
        assert!(
            !said.contains("main.c") && !said.contains("other"),
            "{said}"
        );
    }
    site.scratch.write("vendor/lib/.git/config", "");
    let said = valet("check").stdout;
    assert!(
        said.contains("bare/config") && !said.contains("vendor"),
        "{said}"
    );
    valet("check --accept").expect_code(0);
    assert!(!valet("check").stdout.contains("bare/config"));
}

on_hosts!(check_names_what_a_killed_run_has_left: as_a_user = User);
fn check_names_what_a_killed_run_has_left(site: Site) {
    repository(&site, "");
    let agent = site.agent("echo >opencode.json; exec sleep 600").spawn();
    let agent = crate::support::scratch::Reaped(agent.unwrap());
    let planted = site.scratch.path("opencode.json");
    crate::support::wait_until("the agent has written", || planted.exists());
    drop(agent);
    run(&site, "true");
    let checked = Ran::of(&mut site.shell("$VALET check"), "");
    assert_contains(&checked.stdout, "opencode.json");
}

on_hosts!(the_first_format_of_the_notes_still_counts: as_a_user = User);
fn the_first_format_of_the_notes_still_counts(site: Site) {
    repository(&site, "");
    site.scratch.write(".mcp.json", "{}");
    site.scratch.write(".env", "SECRET=dev\n");
    run(&site, "true");
    let frozen = include_str!("../../fixtures/project-notes-v1.json");
    site.scratch.write("frozen", site.expand(frozen));
    let restore = "cp frozen $ROOT/state/homes/*/notes-*/notes.json; $VALET check";
    assert_contains(&Ran::of(&mut site.shell(restore), "").stdout, ".mcp.json");
    assert_eq!(run(&site, "cat .env").stdout, "SECRET=dev\n");
}

on_hosts!(a_helper_that_would_load_the_agents_code_is_refused: as_a_user = User);
fn a_helper_that_would_load_the_agents_code_is_refused(site: Site) {
    for name in ["get.py", "tools/get.py", "ask.sh"] {
        site.scratch.write(name, "");
    }
    for (line, is_refused) in [
        (
            "secrets.t.command = ['python3', '${workspace}/get.py']",
            true,
        ),
        (
            "approver = ['npm', '--prefix', '$WORK', 'run', 'ask']",
            true,
        ),
        (
            "secrets.t.command = ['python3', '${workspace}/tools/get.py']",
            false,
        ),
        ("approver = ['sh', '${workspace}/ask.sh']", false),
    ] {
        repository(&site, line);
        let script = "echo >tools/json.py && echo wrote; echo >ask.sh && echo wrote; true";
        let ran = Ran::of(&mut site.agent(script), "");
        assert_eq!(ran.code == Some(125), is_refused, "{line}: {ran:?}");
        assert_eq!(
            ran.stderr.contains("folder of its own"),
            is_refused,
            "{ran:?}"
        );
        assert_eq!(ran.stdout, if is_refused { "" } else { "wrote\n" });
    }
}

on_hosts!(a_server_that_fails_on_a_path_gets_the_line_that_opens_it: as_a_user = User);
fn a_server_that_fails_on_a_path_gets_the_line_that_opens_it(site: Site) {
    site.scratch.write("../home/data/notes", "");
    for (script, more, line) in [
        ("cat ~/data/notes", "", "read = [\"~/data/notes\"]"),
        ("true >~/data/new", "", "reveal = [\"~/data\"]"),
        (
            "true >~/data/new",
            "read = ['~/data']",
            "read-only. Under [servers.s], add reveal",
        ),
    ] {
        let server = format!(
            "[servers.s]\ncommand = 'sh'\nargs = ['-c', '{script} && exec $FIXTURE']\ndefault = 'allow'\n"
        );
        site.attempt(&format!("{server}{more}"));
        assert_contains(&run(&site, "true").stderr, line);
        site.attempt(&format!("{server}reveal = ['~/data']"));
        assert_eq!(run(&site, "rm -f ~/data/new").stderr, "");
        let _ = fs::remove_file(site.scratch.root().join("home/data/new"));
    }
}
