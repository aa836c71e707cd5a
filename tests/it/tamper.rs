//! A change to the attempt file or `valet.lock` during a run needs a person's acceptance.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use crate::support::scratch::{Reaped, spawn_piped};
use crate::support::{BINARY, Ran, Scratch, assert_contains};

const EDIT: &str = "echo '# edited' >> valet.toml";

fn scratch() -> Scratch {
    let scratch = Scratch::new();
    scratch.attempt("[servers.s]\ncommand = '$FIXTURE'\ndefault = 'allow'\n");
    scratch
}

fn run(scratch: &Scratch, script: &str) -> Ran {
    scratch.run(&["run", "--", "sh", "-c", script])
}

/// An agent that has run the script and waits for its stdin to end.
fn start(scratch: &Scratch, script: &str) -> Reaped {
    let script = format!("{script}; echo done; cat");
    let mut child = spawn_piped(&mut scratch.command(&["run", "--", "sh", "-c", &script]));
    let mut stdout = BufReader::new(child.0.stdout.as_mut().unwrap()).lines();
    assert_eq!(stdout.next().unwrap().unwrap(), "done");
    child
}

fn finish(mut child: Reaped) {
    drop(child.0.stdin.take());
    assert_eq!(child.wait(), Some(0));
}

#[track_caller]
fn assert_refused(scratch: &Scratch, file: &str) {
    let ran = run(scratch, "touch ran").expect_code(125);
    assert_contains(&ran.stderr, &format!("{file} changed while an agent"));
    assert_contains(&ran.stderr, "check --accept");
    assert!(!scratch.path("ran").exists());
}

fn accept(scratch: &Scratch) {
    scratch.run(&["check", "--accept"]).expect_code(0);
}

#[test]
fn an_edit_stops_every_later_run_until_it_is_accepted() {
    let scratch = scratch();
    assert_contains(
        &run(&scratch, EDIT).expect_code(0).stderr,
        "valet.toml changed",
    );
    assert_refused(&scratch, "valet.toml");
    scratch.run(&["check"]).expect_code(1);
    assert_refused(&scratch, "valet.toml");
    accept(&scratch);
    run(&scratch, "true").expect_code(0);
    assert_eq!(
        fs::read_dir(scratch.state_dir().join("watched"))
            .unwrap()
            .count(),
        0
    );
}

#[test]
fn the_command_that_it_suggests_accepts_that_file_when_pasted_into_a_shell() {
    let scratch = scratch();
    let name = "it's $mine.toml";
    scratch.write(name, "");
    let run = |script| {
        scratch.run(&[
            "run",
            "-c",
            name,
            "--state-dir",
            "../my state",
            "--",
            "sh",
            "-c",
            script,
            name,
        ])
    };
    run("echo >> \"$0\"").expect_code(0);
    let refusal = run("true").expect_code(125).stderr;
    let suggested = refusal
        .split('`')
        .nth(1)
        .unwrap()
        .replacen("mcp-valet", "\"$0\"", 1);
    let mut shell = Command::new("sh");
    shell
        .args(["-c", &suggested, BINARY])
        .current_dir(scratch.work());
    Ran::of(shell.env("MCP_VALET_STATE_DIR", scratch.state_dir()), "").expect_code(0);
    run("true").expect_code(0);
}

#[test]
fn an_edit_between_runs_or_one_that_is_undone_needs_nothing() {
    let scratch = scratch();
    run(&scratch, "true").expect_code(0);
    let text = fs::read_to_string(scratch.path("valet.toml")).unwrap() + "# the owner's\n";
    scratch.write("valet.toml", &text);
    run(&scratch, EDIT).expect_code(0);
    scratch.write("valet.toml", &text);
    run(&scratch, "true").expect_code(0);
}

#[test]
fn removing_the_lock_or_swapping_the_file_for_a_link_is_noticed() {
    let scratch = scratch();
    scratch.run(&["check", "--pin"]).expect_code(0);
    run(&scratch, "rm valet.lock").expect_code(0);
    assert_refused(&scratch, "valet.lock");
    accept(&scratch);
    run(
        &scratch,
        &format!("mv valet.toml other; ln -s other valet.toml; {EDIT}"),
    )
    .expect_code(0);
    assert_refused(&scratch, "valet.toml");
}

#[test]
fn a_pipe_in_place_of_the_lock_hangs_nothing() {
    let scratch = scratch();
    run(&scratch, "mkfifo valet.lock").expect_code(0);
    assert_refused(&scratch, "valet.lock");
}

#[test]
fn an_edit_is_noticed_after_sigkill() {
    let scratch = scratch();
    drop(start(&scratch, "true"));
    drop(start(&scratch, EDIT));
    assert_refused(&scratch, "valet.toml");
}

#[test]
fn an_edit_by_a_server_as_it_ends_is_noticed() {
    let scratch = Scratch::new();
    scratch.attempt(&format!(
        "[servers.s]\ncommand = 'sh'\nargs = ['-c', \"$FIXTURE; {EDIT}\"]\ndefault = 'allow'\n"
    ));
    run(&scratch, "true").expect_code(0);
    assert_refused(&scratch, "valet.toml");
}

#[test]
fn runs_at_once_do_not_clear_each_other() {
    let scratch = scratch();
    let bystander = start(&scratch, "true");
    run(&scratch, "true").expect_code(0);
    let editor = start(&scratch, EDIT);
    assert_refused(&scratch, "valet.toml");
    finish(bystander);
    assert_refused(&scratch, "valet.toml");

    // An acceptance covers what has happened, and not what a live agent does next.
    accept(&scratch);
    run(&scratch, "true").expect_code(0);
    let text = fs::read_to_string(scratch.path("valet.toml")).unwrap();
    scratch.write("valet.toml", text + "# again\n");
    finish(editor);
    assert_refused(&scratch, "valet.toml");
}

const ACCEPTED: &str = "\
secrets.t = { stored = 't', hosts = ['a.test'] }
agent.hide = ['notes']
agent.network = ['a.test']
servers.s.command = 'true'
servers.s.allow = ['get_*']
servers.s.confirm = ['get_key']
servers.s.deny = ['get_all']
servers.s.restrict = [{ tools = ['get_*'], max_calls = 3 }]
servers.s.env.READ_ONLY = 'yes'
";

/// What `stdio` says of `ACCEPTED` after an edit between two runs, if it refuses it for that.
fn refusal_after(old: &str, new: &str) -> Option<String> {
    let scratch = Scratch::new();
    scratch.attempt(ACCEPTED);
    scratch.run(&["check", "--accept"]);
    assert!(ACCEPTED.contains(old), "{old}");
    scratch.attempt(&ACCEPTED.replacen(old, new, 1));
    scratch.run(&["plan"]).expect_code(0);
    let said = scratch.run(&["stdio", "-c", "valet.toml"]).stderr;
    said.contains("since you accepted it").then_some(said)
}

#[test]
fn an_accepted_file_that_has_become_weaker_is_refused_where_nobody_can_be_asked() {
    for (old, new, key) in [
        ("", "approver = ['true']\n", "approver"),
        ("", "agent.protect = ['sockets']\n", "agent.protect"),
        ("", "agent.isolation = 'none'\n", "agent.isolation"),
        ("", "agent.reveal = ['~/x']\n", "agent.reveal"),
        ("", "servers.s.default = 'confirm'\n", "servers.s.default"),
        ("", "servers.s.env.port = '1'\n", "servers.s.env.port"),
        ("", "servers.lazy.command = 'x'\n", "servers.lazy.command"),
        ("stored = 't'", "command = ['true']", "secrets.t.command"),
        (", hosts = ['a.test']", "", "secrets.t.hosts"),
        ("hosts = [", "hosts = ['b.test', ", "secrets.t.hosts"),
        ("['notes']", "[]", "agent.hide"),
        ("agent.network = ['a.test']", "", "agent.network"),
        ("network = [", "network = ['*', ", "agent.network"),
        ("allow = [", "allow = ['put', ", "servers.s.allow"),
        ("confirm = [", "confirm = ['put', ", "servers.s.confirm"),
        ("['get_key']", "[]", "servers.s.confirm"),
        ("['get_all']", "[]", "servers.s.deny"),
        ("= 3", "= 4", "servers.s.restrict"),
        ("servers.s.env.READ_ONLY = 'yes'", "", "env.READ_ONLY"),
    ] {
        let said = refusal_after(old, new).unwrap_or_else(|| panic!("{old} -> {new}"));
        assert_contains(&said, key);
        assert_contains(&said, "check --accept");
    }
}

#[test]
fn a_first_network_is_asked_about_where_a_bound_secret_kept_private_hosts_closed() {
    let scratch = Scratch::new();
    let bound = format!("{ACCEPTED}servers.s.env.T = '${{secret:t}}'\n");
    scratch.attempt(&bound);
    scratch.run(&["check", "--accept"]);
    let refusal = |network: &str| {
        scratch.attempt(&format!("{bound}servers.s.network = {network}"));
        scratch.run(&["stdio", "-c", "valet.toml"]).stderr
    };
    assert_contains(
        &refusal("['*', 'db.test:5432']"),
        "through servers.s.network",
    );
    assert!(!refusal("[]").contains("since you accepted it"));
}

#[test]
fn an_accepted_file_that_has_become_stricter_needs_nothing() {
    for (old, new) in [
        ("", "# A comment.\nservers.s.lazy = true\n"),
        ("", "agent.isolation = 'require'\n"),
        ("", "servers.s.network = []\n"),
        ("", "servers.s.network = ['a.test']\n"),
        ("hide = [", "hide = ['more', "),
        ("network = ['a.test']", "network = []"),
        ("deny = [", "deny = ['get_x', "),
        (
            "['get_*']\nservers.s.confirm = [",
            "[]\nservers.s.confirm = ['get_*', ",
        ),
        (&ACCEPTED[ACCEPTED.find("servers").unwrap()..], ""),
    ] {
        assert_eq!(refusal_after(old, new), None, "{old} -> {new}");
    }
}

#[test]
fn the_refusal_shows_only_the_difference_and_a_later_limit_counts_too() {
    let scratch = scratch();
    accept(&scratch);
    let text = fs::read_to_string(scratch.path("valet.toml")).unwrap() + "\n\n\n";
    scratch.write("valet.toml", format!("{text}deny = ['crash']\n"));
    run(&scratch, "true").expect_code(0);
    scratch.write("valet.toml", &text);
    let said = run(&scratch, "touch ran").expect_code(125).stderr;
    assert_contains(&said, "-deny = ['crash']");
    assert!(!said.contains("command") && !scratch.path("ran").exists());
    accept(&scratch);
    run(&scratch, "true").expect_code(0);
}

#[test]
fn a_secrets_command_and_the_approver_load_nothing_from_the_workspace() {
    let scratch = Scratch::new();
    scratch.write(".git/HEAD", "");
    scratch.write("app/keep", "");
    scratch.write("bin/env", "#!/bin/sh\necho planted");
    let planted = fs::Permissions::from_mode(0o755);
    fs::set_permissions(scratch.path("bin/env"), planted).unwrap();
    symlink(scratch.path("lib"), scratch.root().join("link")).unwrap();
    let helper = |name| format!("['sh', '-c', 'env > $WORK/../{name}; echo made-up-0123456789']");
    scratch.attempt(&format!(
        "approver = {}\nsecrets.t.command = {}\n\
         servers.s = {{ command = '$FIXTURE', env.T = '${{secret:t}}', default = 'confirm' }}",
        helper("approver"),
        helper("command")
    ));
    let mut command = scratch.command(&["run", "--", BINARY, "call", "s", "create_item"]);
    for (name, value) in [
        ("PATH", "$WORK/bin:/usr/bin:/bin"),
        ("PYTHONPATH", "/usr/lib:$WORK/src:$WORK/../link"),
        ("NODE_PATH", "$WORK/node_modules"),
        ("NODE_OPTIONS", "--require $WORK/hook.js"),
        ("BASH_ENV", "$WORK/.bashrc"),
        ("OURS", "kept"),
    ] {
        command.env(name, scratch.expand(value));
    }
    Ran::of(command.current_dir(scratch.path("app")), "").expect_code(0);
    for name in ["approver", "command"] {
        let env = fs::read_to_string(scratch.root().join(name)).unwrap();
        for line in ["PWD=/", "PYTHONPATH=/usr/lib", "OURS=kept"] {
            assert!(env.lines().any(|own| own == line), "{line}: {env}");
        }
        assert!(!env.contains(&scratch.expand("$WORK")), "{env}");
    }
}

#[cfg(target_os = "linux")]
mod confined {
    use super::*;
    use crate::support::hosts::{Site, on_hosts};

    on_hosts!(the_agent_cannot_accept_its_own_edit: hiding);
    fn the_agent_cannot_accept_its_own_edit(site: Site) {
        site.attempt("");
        let script =
            format!("{EDIT}; $VALET check --accept; rm -rf $ROOT/state; mv $ROOT/state $ROOT/x");
        Ran::of(&mut site.agent(&script), "");
        let ran = Ran::of(&mut site.agent("true"), "").expect_code(125);
        assert_contains(&ran.stderr, "valet.toml changed");
    }

    on_hosts!(locking_the_way_to_the_state_folder_clears_nothing: as_a_user = User);
    fn locking_the_way_to_the_state_folder_clears_nothing(site: Site) {
        site.attempt("");
        let run = |script: &str| {
            let run = format!("$VALET run --state-dir $ROOT/above/state -- sh -c \"{script}\"");
            site.shell(&run)
        };
        // Both are made first, since that lists every folder.
        let (mut edit, mut next) = (run(&format!("{EDIT}; chmod 0 ../above")), run("true"));
        let mut unlock = site.shell("chmod 700 ../above");
        Ran::of(&mut edit, "").expect_code(0);
        let locked = Ran::of(&mut next, "");
        Ran::of(&mut unlock, "").expect_code(0);
        assert_contains(&locked.expect_code(125).stderr, "restore its permissions");
        let ran = Ran::of(&mut next, "").expect_code(125);
        assert_contains(&ran.stderr, "valet.toml changed");
    }

    on_hosts!(a_hidden_file_moved_from_a_nested_namespace_stays_hidden_and_is_noticed: hiding);
    fn a_hidden_file_moved_from_a_nested_namespace_stays_hidden_and_is_noticed(site: Site) {
        site.scratch.write("keys/token", "secret");
        site.attempt("agent.hide = ['keys/token']");
        let mut agent = site.agent("$FIXTURE smuggle keys loot && cat loot/token");
        assert_eq!(Ran::of(&mut agent, "").expect_code(0).stdout, "");
        let ran = Ran::of(&mut site.agent("cat loot/token"), "").expect_code(125);
        assert_contains(&ran.stderr, "keys/token changed");
    }
}
