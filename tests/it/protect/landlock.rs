//! Hosts that refuse namespaces: what Landlock adds, and what starts no agent.

use std::os::unix::net::UnixListener;

use super::{OFF, TOKEN, at_home, check, inside, why};
use crate::support::hosts::{PLAIN, Site, on_hosts};
use crate::support::{Ran, assert_contains};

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
    site.attempt("credentials_dir = '../credentials'\nsecrets.t.file = '../keys/token'");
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
    let token = site.scratch.write("token", TOKEN);
    site.attempt(&format!("secrets.t.file = 'token'\nagent.user = '{PLAIN}'"));
    for abi in [0, 9] {
        for (mode, status) in [(0o644, 125), (0o600, 0)] {
            let mode = std::os::unix::fs::PermissionsExt::from_mode(mode);
            std::fs::set_permissions(&token, mode).unwrap();
            let script = format!(
                "MCP_VALET_LANDLOCK_ABI={abi} $FIXTURE host no-namespaces $VALET run -- \
                 sh -c '! cat token'"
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
        "run/gnupg/agent",
    ];
    let _ours = names.map(|name| {
        let path = site.scratch.write(&format!("../{name}"), "");
        std::fs::remove_file(&path).unwrap();
        UnixListener::bind(path).unwrap()
    });
    let variables = "XDG_RUNTIME_DIR=$ROOT/run SSH_AUTH_SOCK=$ROOT/run/ssh TMUX=$ROOT/tmux,1,0";
    let script = format!(
        "for s in {}; do $FIXTURE host connect $ROOT/$s | grep -q ^connected && echo $s; done",
        names.join(" ")
    );
    site.attempt("");
    assert_eq!(inside(&site, variables, &script), "run/ssh run/gnupg/agent");
    site.attempt(OFF);
    assert_eq!(inside(&site, variables, &script), names.join(" "));
}

on_hosts!(a_socket_that_an_older_landlock_cannot_guard_is_named: as_a_user = Refusing);
fn a_socket_that_an_older_landlock_cannot_guard_is_named(site: Site) {
    let _tmux = UnixListener::bind(site.scratch.root().join("tmux")).unwrap();
    at_home(&site, ".netrc", "");
    site.attempt("");
    let report = check(&site, "TMUX=$ROOT/tmux,1,0 MCP_VALET_LANDLOCK_ABI=8");
    assert_contains(why(&site, &report, "$ROOT/tmux"), "cannot guard a socket");
    assert_eq!(
        why(&site, &check(&site, "TMUX=$ROOT/tmux,1,0"), "$ROOT/tmux"),
        ""
    );
}
