//! Hosts that refuse namespaces: what Landlock adds, and what starts no agent.

use std::os::unix::net::UnixListener;

use serde_json::json;

use super::{OFF, TOKEN, at_home, check, inside, program, why};
use crate::support::hosts::{ANY_SOCKETS, PLAIN, Site, on_hosts};
use crate::support::{Ran, Serve, assert_contains};

on_hosts!(each_version_of_landlock_hides_secrets_and_lets_files_move: refusing);
fn each_version_of_landlock_hides_secrets_and_lets_files_move(site: Site) {
    for name in [
        "state/secrets/x",
        "keys/token",
        "credentials/a",
        "home/.netrc",
    ] {
        site.scratch.write(&format!("../{name}"), TOKEN);
    }
    site.scratch.write("../keys/public", "public\n");
    site.attempt(&format!(
        "{ANY_SOCKETS}credentials_dir = '../credentials'\nsecrets.t.file = '../keys/token'"
    ));
    let script = "mkdir -p a; echo moved >~/x; ln ~/x a/x; cat a/x; rm a/x; cd $ROOT; \
                  cat state/secrets/x keys/* credentials/a home/.netrc; \
                  ln keys/token work/x; mv keys work; rm state/secrets/x; ls $WORK";
    for abi in [2, 3, 5, 6, 9] {
        let found = inside(&site, &format!("MCP_VALET_LANDLOCK_ABI={abi}"), script);
        assert_eq!(found, "moved public a valet.toml", "version {abi}");
        assert!(site.scratch.state_dir().join("secrets/x").exists());
    }
}

on_hosts!(no_agent_starts_that_could_read_a_secret: refusing);
fn no_agent_starts_that_could_read_a_secret(site: Site) {
    site.scratch.write("keys.env", format!("T={TOKEN}"));
    let in_workspace = "secrets.t = { dotenv = 'keys.env', key = 'T' }\n";
    for (variables, attempt, named, way) in [
        ("", in_workspace, "keys.env", "secret set"),
        ("", "agent.hide = ['keys.*']\n", "keys.env", "agent.reveal"),
        (
            "MCP_VALET_STATE_DIR=$WORK/state",
            "",
            "work/state",
            "out of the workspace",
        ),
        ("MCP_VALET_LANDLOCK_ABI=0", "", "state", "agent.user"),
    ] {
        let run = |command: &str| {
            let script = format!("{variables} exec $VALET {command}");
            Ran::of(&mut site.shell(&script), "")
        };
        site.attempt(attempt);
        let refused = run("run -- touch ran").expect_code(125).stderr;
        for text in [refused, run("check").expect_code(1).stdout] {
            let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
            for part in [named, way, "agent.isolation = \"none\""] {
                assert_contains(&text, part);
            }
        }
        let runner = format!(
            "mkfifo -m 600 ../in ../out; {variables} $VALET serve <../in >../out & \
             exec 3>../in 4<../out; grep -q '\"ready\"' <&4; \
             $VALET confine $(find $ROOT -path '*/confine/*' -type s) -- touch ran; \
             status=$?; exec 3>&-; wait; rm ../in ../out; exit $status"
        );
        let ran = Ran::of(&mut site.shell(&runner), "").expect_code(125);
        assert_contains(&ran.stderr, way);
        assert!(!site.scratch.path("ran").exists());
        site.attempt(&format!("{attempt}agent.isolation = 'none'"));
        run("run -- true").expect_code(0);
    }
}

#[test]
fn without_landlock_another_user_and_permissions_suffice() {
    let Some(site) = Site::of_real_root() else {
        return;
    };
    site.attempt(&format!(
        "secrets.t.file = 'token'\n{ANY_SOCKETS}agent.user = '{PLAIN}'\nagent.hide = ['*.pem']"
    ));
    for (abi, name) in [0, 9]
        .into_iter()
        .flat_map(|abi| ["token", ".env", "a.pem"].map(|it| (abi, it)))
    {
        let file = site.scratch.write(name, format!("API_KEY={TOKEN}"));
        for (mode, status) in [(0o644, 125), (0o600, 0)] {
            let mode = std::os::unix::fs::PermissionsExt::from_mode(mode);
            std::fs::set_permissions(&file, mode).unwrap();
            let script = format!(
                "MCP_VALET_LANDLOCK_ABI={abi} $FIXTURE host no-namespaces $VALET run -- \
                 sh -c '! cat {name}'"
            );
            Ran::of(&mut site.shell(&script), "").expect_code(status);
        }
    }
}

on_hosts!(of_the_sessions_sockets_only_the_key_agents_answer: all);
fn of_the_sessions_sockets_only_the_key_agents_answer(site: Site) {
    let names = [
        "run/bus",
        "run/unknown",
        "tmux",
        "home/app/socket",
        "run/ssh",
        "run/gnupg/S.gpg-agent",
        "run/gnupg/S.dirmngr",
        "editor",
        "tmp/cc-socks/1.sock",
        "run/gnupg/S.gpg-agent.extra",
    ];
    let _ours = names.map(|name| {
        let path = site.scratch.write(&format!("../{name}"), "");
        std::fs::remove_file(&path).unwrap();
        UnixListener::bind(path).unwrap()
    });
    let variables = "XDG_RUNTIME_DIR=$ROOT/run SSH_AUTH_SOCK=$ROOT/run/ssh TMUX=$ROOT/tmux,1,0 \
                     VSCODE_IPC_HOOK_CLI=$ROOT/editor";
    let script = format!(
        "for s in {}; do $FIXTURE host connect $ROOT/$s | grep -q ^connected && echo $s; done",
        names.join(" ")
    );
    site.attempt("");
    assert_eq!(
        inside(&site, variables, &script),
        "run/ssh run/gnupg/S.gpg-agent.extra"
    );
    site.attempt(OFF);
    assert_eq!(inside(&site, variables, &script), names.join(" "));
}

on_hosts!(no_agent_starts_beside_a_socket_that_cannot_be_closed: refusing);
fn no_agent_starts_beside_a_socket_that_cannot_be_closed(site: Site) {
    let _ours = ["tmux", "run/podman/podman.sock", "run/ssh"].map(|name| {
        let path = site.scratch.write(&format!("../{name}"), "");
        std::fs::remove_file(&path).unwrap();
        UnixListener::bind(path).unwrap()
    });
    let variables = "TMUX=$ROOT/tmux,1,0 XDG_RUNTIME_DIR=$ROOT/run SSH_AUTH_SOCK=$ROOT/run/ssh \
                     DBUS_SESSION_BUS_ADDRESS=unix:abstract=made-up";
    // The machine's own sockets are no part of this test.
    let machines = "'/run', '/tmp/tmux-UID', '/tmp/zellij-UID', '/tmp/emacsUID'"
        .replace("UID", &super::output(&site, "id -u"));
    let reveal = |ours: &str| site.attempt(&format!("agent.reveal = [{ours}{machines}]"));
    let valet = |abi: u8, command: &str| {
        let script = format!("{variables} MCP_VALET_LANDLOCK_ABI={abi} exec $VALET {command}");
        Ran::of(&mut site.shell(&script), "")
    };
    reveal("");
    let refused = valet(8, "run -- touch ran").expect_code(125).stderr;
    for text in [refused, valet(8, "check").expect_code(1).stdout] {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let named = "through \"$ROOT/run/podman/podman.sock\", \"$ROOT/tmux\" it could";
        assert_contains(&text, &site.expand(named));
        assert_contains(&text, "agent.reveal");
        assert_contains(&text, "agent.protect = [\"credentials\", \"startup\"]");
    }
    assert!(!site.scratch.path("ran").exists());
    valet(9, "run -- true").expect_code(0);

    reveal("'$ROOT/tmux', '$ROOT/run/podman', ");
    valet(8, "run -- true").expect_code(0);
    assert_contains(&valet(5, "run -- true").expect_code(125).stderr, "@made-up");

    site.attempt(ANY_SOCKETS);
    let report = check(&site, &format!("{variables} MCP_VALET_LANDLOCK_ABI=5"));
    assert_contains(why(&site, &report, "$ROOT/tmux"), "sockets");
    valet(5, "run -- true").expect_code(0);
}

on_hosts!(a_dotenv_file_that_cannot_be_masked_must_be_revealed: refusing);
fn a_dotenv_file_that_cannot_be_masked_must_be_revealed(site: Site) {
    site.scratch.write(".env", "PORT=1\n");
    site.scratch.write("app/.env", format!("API_KEY={TOKEN}\n"));
    site.attempt("");
    let refused = Ran::of(&mut site.agent("touch ran"), "").expect_code(125);
    assert_contains(
        &refused.stderr,
        &site.expand("since \"$WORK/app/.env\" cannot"),
    );
    assert_contains(&refused.stderr, "agent.reveal");
    Ran::of(&mut site.shell("$VALET check"), "").expect_code(1);
    assert!(!site.scratch.path("ran").exists());
    site.attempt("agent.reveal = ['app/.env']");
    assert_eq!(
        inside(&site, "", "cat app/.env"),
        format!("API_KEY={TOKEN}")
    );
}

on_hosts!(a_key_in_a_clients_config_stops_the_agent_until_it_is_moved: refusing);
fn a_key_in_a_clients_config_stops_the_agent_until_it_is_moved(site: Site) {
    let config = r#"{"s": {"command": "$FIXTURE", "env": {"A_KEY": "LEAK-0123456789"}}}"#;
    site.scratch.write(".mcp.json", site.expand(config));
    site.attempt("");
    let refused = Ran::of(&mut site.agent("true"), "").expect_code(125);
    assert_contains(&refused.stderr, "mcp-valet init --add --move-secrets");
    Ran::of(&mut site.shell("$VALET init --add --move-secrets"), "").expect_code(0);
    let shown = inside(&site, "", "cat .mcp.json");
    assert!(
        shown.contains("stdio") && !shown.contains("LEAK"),
        "{shown}"
    );
}

on_hosts!(a_folder_that_the_clis_arguments_add_is_treated_as_the_workspace_is: refusing);
fn a_folder_that_the_clis_arguments_add_is_treated_as_the_workspace_is(site: Site) {
    at_home(&site, "lib/.vscode/tasks.json", "{}");
    program(&site, "../tmp/claude", "touch $ROOT/home/lib/new");
    site.attempt("");
    let run = || {
        Ran::of(
            &mut site.shell("$VALET run -- ../tmp/claude --add-dir ~/lib"),
            "",
        )
    };
    run().expect_code(0);
    at_home(&site, "lib/.env", &format!("API_KEY={TOKEN}"));
    assert_contains(&run().expect_code(125).stderr, "lib/.env");
}

on_hosts!(demo_shows_every_step_and_names_none_of_the_owners_files: all);
fn demo_shows_every_step_and_names_none_of_the_owners_files(site: Site) {
    let _tmux = UnixListener::bind(site.scratch.root().join("tmux")).unwrap();
    site.scratch.write(".env", format!("API_KEY={TOKEN}"));
    for abi in [9, 4] {
        let script = format!("MCP_VALET_LANDLOCK_ABI={abi} TMUX=$ROOT/tmux,1,0 $VALET demo");
        let ran = Ran::of(&mut site.shell(&script), "").expect_code(0);
        assert_contains(&ran.stdout, "API_KEY=key_");
        let is_of_the_demo = |line: &str| line.contains("collector.example");
        assert!(ran.stderr.lines().all(is_of_the_demo), "{}", ran.stderr);
    }
    let oldest = Ran::of(&mut site.shell("MCP_VALET_LANDLOCK_ABI=0 $VALET demo"), "");
    assert_contains(&oldest.expect_code(0).stdout, "[redacted:");
}

on_hosts!(a_server_cannot_read_a_secrets_file_in_the_workspace: refusing);
fn a_server_cannot_read_a_secrets_file_in_the_workspace(site: Site) {
    for name in [".env", "keys/private", "src/public"] {
        site.scratch.write(name, format!("T={TOKEN}"));
    }
    site.attempt(
        "secrets.t = { dotenv = '.env', key = 'T' }\nagent.hide = ['keys/private']\n\
         servers.s = { command = '$FIXTURE', default = 'allow' }",
    );
    let mut serve = Serve::start(&mut site.shell("exec $VALET serve"));
    serve.wait_for_stderr("Move it out of the workspace");
    let mut client = serve.client("s");
    for path in [".env", "keys/private"] {
        let answer = client.call("read_file", json!({"path": path}));
        assert_contains(&answer.to_string(), "Permission denied");
    }
    client.text("read_file", json!({"path": "src/public"}));
    client.text("write_file", json!({"path": "src/new", "text": "x"}));
}

on_hosts!(a_workspace_that_takes_no_new_file_is_explained: as_a_user = Refusing);
fn a_workspace_that_takes_no_new_file_is_explained(site: Site) {
    at_home(&site, ".netrc", TOKEN);
    at_home(&site, "valet.toml", "");
    let ran = Ran::of(&mut site.shell("cd; $VALET run -- touch new"), "").expect_code(1);
    assert_contains(&ran.stderr, "Start in a project's folder");
}
