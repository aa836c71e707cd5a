//! The set `startup`.

use std::fs;
use std::os::unix::fs::symlink;

use super::{SECRET, WITH_SECRET, check, output, program, why};
use crate::hiding::Agent;
use crate::support::hosts::{Site, on_hosts};
use crate::support::wait_until;

on_hosts!(what_later_runs_with_secrets_is_read_only: hiding);
fn what_later_runs_with_secrets_is_read_only(site: Site) {
    let files = [
        "bin/other",
        "tools/approve",
        "tools/fetch.sh",
        "lib/node_modules/dependency/index.js",
    ];
    for name in files {
        program(
            &site,
            &format!("../tmp/{name}"),
            "echo a-made-up-token-0123456789",
        );
    }
    program(&site, "../tmp/lib/node_modules/acme/cli", "exec $FIXTURE");
    let place = |name| site.scratch.root().join("tmp").join(name);
    symlink("../lib/node_modules/acme/cli", place("bin/acme")).unwrap();
    let attempt = format!(
        "approver = ['$ROOT/tmp/tools/approve']\nsecrets.t.command = ['sh', '$ROOT/tmp/tools/fetch.sh']\n\
         servers.s = {{ command = 'acme', required = true, {WITH_SECRET} }}"
    );
    // Each move is undone, for the control's sake.
    let script = format!(
        "cd $ROOT/tmp; for f in {} bin/node; do touch $f && echo wrote; done; \
         for f in bin tools lib $VALET; do mv $f $f~ && mv $f~ $f && echo moved; done; \
         touch notes tools/notes $WORK/notes && echo works",
        files.join(" ")
    );
    let run = |sets: &str| {
        site.attempt(&format!("agent.protect = [{sets}]\n{attempt}"));
        output(
            &site,
            &format!("PATH=$ROOT/tmp/bin:$PATH $VALET run -- sh -c '{script}'"),
        )
    };
    assert_eq!(run("'startup'"), "works");
    assert_eq!(run(""), "wrote ".repeat(5) + &"moved ".repeat(4) + "works");
}

on_hosts!(a_file_stays_read_only_when_it_is_replaced_and_reveal_spares_one: hiding);
fn a_file_stays_read_only_when_it_is_replaced_and_reveal_spares_one(site: Site) {
    let file = site.scratch.write(".git/config.worktree", "first");
    site.scratch.write(".git/hooks/mine/file", "");
    site.attempt("agent.reveal = ['.git/hooks/mine']");
    let mut agent = Agent::start(&site);
    let writable = "cd .git; echo $(find config.worktree hooks -maxdepth 1 -writable)";
    assert_eq!(agent.ask(writable), "hooks/mine");
    let draft = site.scratch.write("draft", "second");
    fs::set_permissions(&draft, std::os::unix::fs::PermissionsExt::from_mode(0o666)).unwrap();
    fs::rename(draft, file).unwrap();
    wait_until("it is read-only again", || {
        agent.ask(writable) == "hooks/mine"
    });
    assert_eq!(agent.ask("cat .git/config.worktree"), "second");
}

on_hosts!(code_in_the_workspace_is_protected_or_named: as_a_user = User);
fn code_in_the_workspace_is_protected_or_named(site: Site) {
    for name in [
        "../home/bin/npx",
        "../home/bin/node",
        "node_modules/.bin/acme",
    ] {
        program(&site, name, "exec $FIXTURE");
    }
    for name in [
        "package.json",
        "server.js",
        "tool/package.json",
        "tool/dist/main.js",
    ] {
        site.scratch.write(name, "");
    }
    for (keys, read_only, is_named) in [
        ("command = 'npx', args = ['acme'], cwd = '.'", None, true),
        (
            "command = 'node', args = ['server.js'], cwd = '.'",
            Some("server.js"),
            true,
        ),
        (
            "command = 'node', args = ['$WORK/tool/dist/main.js']",
            Some("tool"),
            false,
        ),
        (
            "command = 'npx', args = ['acme'], cwd = 'tool'",
            Some("tool"),
            false,
        ),
        (
            "command = 'node_modules/.bin/acme'",
            Some("node_modules"),
            false,
        ),
    ] {
        site.attempt(&format!(
            "{SECRET}agent.protect = ['startup']\nservers.s = {{ {keys}, {WITH_SECRET} }}"
        ));
        let report = check(&site, "PATH=~/bin:$PATH");
        assert_eq!(
            why(&site, &report, "$WORK").contains("the server s"),
            is_named,
            "{keys}"
        );
        let script =
            "PATH=~/bin:$PATH $VALET run -- find server.js tool node_modules -prune ! -writable";
        assert_eq!(
            output(&site, script),
            read_only.unwrap_or_default(),
            "{keys}"
        );
    }
}
