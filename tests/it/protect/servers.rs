//! What confinement does to a server, and what is said about it.

use super::{SECRET, WITH_SECRET, at_home, program};
use crate::support::hosts::{Site, on_hosts};
use crate::support::{Ran, assert_contains};

on_hosts!(a_servers_parent_is_not_process_1: all);
fn a_servers_parent_is_not_process_1(site: Site) {
    program(&site, "server", "test $PPID -gt 1 && exec $FIXTURE");
    site.attempt("servers.s = { command = './server', default = 'allow', required = true }");
    Ran::of(&mut site.agent("true"), "").expect_code(0);
    program(&site, "server", "kill -SEGV $$");
    let ran = Ran::of(&mut site.agent("true"), "").expect_code(125);
    assert_contains(&ran.stderr, "ended with signal SIGSEGV");
}

on_hosts!(a_file_lost_with_the_private_folder_gets_a_warning: all);
fn a_file_lost_with_the_private_folder_gets_a_warning(site: Site) {
    let save = r#"$VALET call s write_file '{"path": "shot.png", "text": "x"}'"#;
    for (more, script, warns) in [
        ("", save, true),
        ("", "true", false),
        (", cwd = '.'", save, false),
    ] {
        site.attempt(&format!(
            "{SECRET}servers.s = {{ command = '$FIXTURE', {WITH_SECRET}{more} }}"
        ));
        let stderr = Ran::of(&mut site.agent(script), "").expect_code(0).stderr;
        let is_warning = |line: &str| line.contains("\"shot.png\"") && line.contains("`cwd`");
        assert_eq!(stderr.lines().any(is_warning), warns, "{stderr}");
    }
}

on_hosts!(a_hint_fits_the_failure_or_there_is_none: as_a_user = User);
fn a_hint_fits_the_failure_or_there_is_none(site: Site) {
    at_home(&site, ".aws/key.json", "{}");
    site.scratch
        .write("long", "0123456789abcdef".repeat(9 << 10));
    site.scratch.write("acme/__main__.py", "");
    program(&site, "uvx", "echo \"$SAYS\" >&2; exit 1");
    let hints = ["pass_env", "`cwd`", "reveal = [", "secret_file"];
    for (keys, hint) in [
        (
            "env.SAYS = 'ImportError: no networkx in /lib/certifi/proxy.py'",
            None,
        ),
        ("env.SAYS = 'getaddrinfo ENOTFOUND'", Some("pass_env")),
        (
            "env.SAYS = 'No module named acme', args = ['-m', 'acme']",
            Some("`cwd`"),
        ),
        (
            "env.SAYS = 'not JSON', env.KEY = '~/.aws/key.json'",
            Some("reveal = ["),
        ),
        (
            "env.SAYS = 'cannot read \"$ROOT/home/.aws/key.json\"'",
            Some("reveal = ["),
        ),
        ("env.LONG = '${secret:long}'", Some("secret_file")),
    ] {
        site.attempt(&format!(
            "{SECRET}secrets.long.file = 'long'\nagent.protect = ['credentials']\n\
             servers.s = {{ command = './uvx', required = true, {WITH_SECRET}, {keys} }}"
        ));
        let stderr = Ran::of(&mut site.agent("true"), "").expect_code(125).stderr;
        let given: Vec<_> = hints.into_iter().filter(|it| stderr.contains(it)).collect();
        assert_eq!(given, Vec::from_iter(hint), "{stderr}");
    }
}

on_hosts!(npx_outside_the_project_that_has_the_package_is_refused: as_a_user = User);
fn npx_outside_the_project_that_has_the_package_is_refused(site: Site) {
    program(&site, "npx", "exec $FIXTURE");
    site.scratch.write("node_modules/acme/package.json", "{}");
    for (keys, refused) in [
        ("['-y', 'acme']", true),
        ("['acme@1']", false),
        ("['acme'], cwd = '.'", false),
    ] {
        site.attempt(&format!(
            "{SECRET}servers.s = {{ command = './npx', {WITH_SECRET}, args = {keys} }}"
        ));
        let ran = Ran::of(&mut site.agent("true"), "");
        let stderr = ran.expect_code(if refused { 125 } else { 0 }).stderr;
        assert_eq!(stderr.contains("the registry's"), refused, "{stderr}");
    }
}

on_hosts!(a_server_that_would_keep_its_data_out_of_the_owners_sight_gets_a_warning: as_a_user = User);
fn a_server_that_would_keep_its_data_out_of_the_owners_sight_gets_a_warning(site: Site) {
    at_home(&site, "memory.json", "{}");
    at_home(&site, ".npm/index", "");
    let said = |more: &str| {
        site.attempt(&format!(
            "[servers.s]\ncommand = '$FIXTURE'\ndefault = 'allow'\n{more}\n\
             env = {{ npm_config_cache = '$ROOT/home/.npm', MEMORY = '$ROOT/home/memory.json' }}"
        ));
        Ran::of(&mut site.agent("true"), "").expect_code(0).stderr
    };
    assert_contains(&said(""), "reveal = [\"~/memory.json\"]");
    assert_eq!(said("reveal = ['~/memory.json']"), "");
}

on_hosts!(bunx_with_a_secret_runs_no_package_from_the_shared_temporary_folder: all);
fn bunx_with_a_secret_runs_no_package_from_the_shared_temporary_folder(site: Site) {
    let script = "touch $TMPDIR/package && echo $TMPDIR >$WORK/folder && exec $FIXTURE";
    program(&site, "../home/bin/bunx", script);
    site.attempt(&format!(
        "{SECRET}servers.s = {{ command = '$ROOT/home/bin/bunx', required = true, {WITH_SECRET} }}"
    ));
    let script = "grep -c /homes/ folder; echo planted >$(cat folder)/package || echo closed";
    let ran = Ran::of(&mut site.agent(script), "").expect_code(0);
    assert_eq!(ran.stdout, "1\nclosed\n");
}
