//! The set `startup`.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use super::{SECRET, WITH_SECRET, at_home, check, output, program, why};
use crate::hiding::Agent;
use crate::support::hosts::{Site, on_hosts};
use crate::support::{Ran, Serve, assert_contains, wait_until};

on_hosts!(what_later_runs_with_secrets_is_read_only: hiding);
fn what_later_runs_with_secrets_is_read_only(site: Site) {
    let files = [
        ".bashrc",
        "dotfiles/zshrc",
        "bin/other",
        "tools/approve",
        "tools/fetch.sh",
        "lib/node_modules/dependency/index.js",
    ];
    for name in files {
        program(
            &site,
            &format!("../home/{name}"),
            "echo a-made-up-token-0123456789",
        );
    }
    program(&site, "../home/lib/node_modules/acme/cli", "exec $FIXTURE");
    let home = |name| site.scratch.root().join("home").join(name);
    symlink("../lib/node_modules/acme/cli", home("bin/acme")).unwrap();
    symlink("dotfiles/zshrc", home(".zshrc")).unwrap();
    let attempt = format!(
        "approver = ['~/tools/approve']\nsecrets.t.command = ['sh', '~/tools/fetch.sh']\n\
         servers.s = {{ command = 'acme', required = true, {WITH_SECRET} }}"
    );
    // Each move is undone, for the control's sake.
    let script = format!(
        "cd; for f in {} bin/node; do touch $f && echo wrote; done; \
         for f in .bashrc .zshrc dotfiles bin tools lib $VALET; do mv $f $f~ && mv $f~ $f && echo moved; done; \
         touch notes tools/notes $WORK/notes && echo works",
        files.join(" ")
    );
    let run = |sets: &str| {
        site.attempt(&format!("agent.protect = [{sets}]\n{attempt}"));
        output(
            &site,
            &format!("PATH=~/bin:$PATH $VALET run -- sh -c '{script}'"),
        )
    };
    assert_eq!(run("'startup'"), "works");
    assert_eq!(run(""), "wrote ".repeat(7) + &"moved ".repeat(7) + "works");
}

on_hosts!(a_file_stays_read_only_when_it_is_replaced_and_reveal_spares_one: hiding);
fn a_file_stays_read_only_when_it_is_replaced_and_reveal_spares_one(site: Site) {
    let file = at_home(&site, ".bashrc", "first");
    at_home(&site, ".zshrc", "");
    at_home(&site, ".local/lib/mine/file", "");
    site.attempt("agent = { protect = ['startup'], reveal = ['~/.zshrc', '~/.local/lib/mine'] }");
    let mut agent = Agent::start(&site);
    let writable = "cd; echo $(find .bashrc .zshrc .local/lib -maxdepth 1 -writable)";
    assert_eq!(agent.ask(writable), ".zshrc .local/lib/mine");
    let draft = site.scratch.write("draft", "second");
    fs::set_permissions(&draft, std::os::unix::fs::PermissionsExt::from_mode(0o666)).unwrap();
    fs::rename(draft, file).unwrap();
    wait_until("it is read-only again", || {
        !agent.ask(writable).contains("bashrc")
    });
    assert_eq!(agent.ask("cat ~/.bashrc"), "second");
}

on_hosts!(a_start_up_file_that_the_agent_makes_stops_the_next_run: as_a_user = User);
fn a_start_up_file_that_the_agent_makes_stops_the_next_run(site: Site) {
    site.attempt(&format!(
        "{SECRET}agent.protect = ['startup']\nservers.s = {{ command = '$FIXTURE', {WITH_SECRET} }}"
    ));
    let script = "echo registry=planted >~/draft; mv ~/draft ~/.npmrc; \
                  $VALET call s crash; $VALET call s read_file '{\"path\":\"$ROOT/home/.npmrc\"}'";
    let ran = Ran::of(&mut site.agent(script), "").expect_code(0);
    assert!(!ran.stdout.contains("planted"), "the server saw it");
    assert_contains(&ran.stderr, ".npmrc changed while an agent was running");
    Ran::of(&mut site.agent("true"), "").expect_code(125);
    Ran::of(
        &mut site.shell("$VALET check --accept && $VALET run -- true"),
        "",
    )
    .expect_code(0);
}

on_hosts!(a_server_with_a_secret_has_a_package_cache_of_its_own: hiding);
fn a_server_with_a_secret_has_a_package_cache_of_its_own(site: Site) {
    site.attempt(&format!(
        "{SECRET}agent.protect = ['startup']\n\
         servers.plain = {{ command = '$FIXTURE', default = 'allow' }}\n\
         servers.a = {{ command = '$FIXTURE', {WITH_SECRET} }}\n\
         servers.b = {{ command = '$FIXTURE', env.UV_CACHE_DIR = '~/own', {WITH_SECRET} }}"
    ));
    at_home(&site, "own/package", "");
    let mut serve = Serve::start(&mut site.shell("exec $VALET serve"));
    let mut a = serve.client("a");
    let cache = a.text("env", json!({"name": "npm_config_cache"}));
    let file = json!({"path": format!("{cache}/package"), "text": "fetched"});
    a.text("write_file", file.clone());
    for other in ["b", "plain"] {
        let answer = serve.client(other).call("read_file", file.clone());
        assert_contains(&answer.to_string(), "No such file");
    }
    let script = format!("$VALET run -- sh -c 'ls {cache}; touch ~/own/x && echo wrote; echo end'");
    assert_eq!(output(&site, &script), "end");
    a.error("crash", json!({}));
    assert_eq!(a.text("read_file", file.clone()), "fetched");

    fs::remove_dir_all(site.scratch.state_dir().join("packages")).unwrap();
    a.error("crash", json!({}));
    a.text("write_file", file);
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
