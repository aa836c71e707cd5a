//! What `check` and `run` say is hidden and exposed.

use std::os::unix::net::UnixListener;

use serde_json::{Value, json};

use super::{OFF, SECRET, TOKEN, WITH_SECRET, at_home, check, inside, output, program, why};
use crate::support::hosts::{Host, PLAIN, Site, on_hosts};
use crate::support::{Ran, assert_contains};

const VARIABLES: &str = "PATH=~/bin:$PATH TMUX=$ROOT/tmux,1,0";

on_hosts!(check_names_what_is_exposed_and_each_line_closes_it: as_root = Root, as_a_user = User);
fn check_names_what_is_exposed_and_each_line_closes_it(site: Site) {
    at_home(&site, ".claude.json", TOKEN);
    for (name, text) in [
        (".mcp.json", TOKEN),
        (".env.local", TOKEN),
        (".env.example", "T="),
    ] {
        site.scratch.write(name, text);
    }
    let _tmux = UnixListener::bind(site.scratch.root().join("tmux")).unwrap();
    program(&site, "../home/bin/npx", "exec $FIXTURE");
    let server = format!("{SECRET}servers.s = {{ command = 'npx', {WITH_SECRET} }}\n");
    site.attempt(&format!("{OFF}{server}"));
    let run = || {
        let script = format!("{VARIABLES} exec $VALET run -- true");
        Ran::of(&mut site.shell(&script), "").expect_code(0).stderr
    };

    let report = check(&site, VARIABLES);
    for (path, line) in [
        ("$ROOT/home", r#"agent.protect = ["credentials"]"#),
        ("$ROOT/tmux", r#"agent.protect = ["sockets"]"#),
        ("$ROOT/home/bin/npx", r#"agent.protect = ["startup"]"#),
        (
            "$WORK/.mcp.json",
            r#""${workspace}/.mcp.json" to agent.hide"#,
        ),
        ("$WORK/.env.local", "to agent.hide"),
        ("$ROOT/home/.claude.json", "init --move-secrets"),
    ] {
        assert_contains(why(&site, &report, path), line);
        assert_contains(&report["warnings"].to_string(), &site.expand(path));
    }
    assert_eq!(why(&site, &report, "$WORK/.env.example"), "");
    assert!(!report.to_string().contains(TOKEN));
    let stderr = run();
    assert_eq!(stderr.lines().count(), 1, "{stderr}");
    assert_contains(&stderr, "exposed to the agent: ${workspace}/.env.local");

    at_home(&site, ".claude.json", "{}");
    site.attempt(&format!(
        "{server}agent.protect = ['credentials', 'sockets', 'startup']\n\
         agent.hide = ['${{workspace}}/.mcp.json', '.env*']"
    ));
    let report = check(&site, VARIABLES);
    assert_eq!(
        (&report["exposed"], &report["warnings"]),
        (&json!([]), &json!([]))
    );
    for path in [
        "$ROOT/home",
        "$ROOT/tmux",
        "$WORK/.env.local",
        "$ROOT/state",
    ] {
        assert!(
            report["hidden"]
                .as_array()
                .unwrap()
                .contains(&site.expand(path).into())
        );
    }
    assert_eq!(run(), "");
    let script = format!("{VARIABLES} exec $VALET check --tools");
    let text = Ran::of(&mut site.shell(&script), "").stdout;
    for part in [
        "Protected: credentials, sockets, startup",
        "Hidden:",
        "Read-only:",
    ] {
        assert_contains(&text, part);
    }
}

on_hosts!(a_revealed_home_is_exposed: as_a_user = User);
fn a_revealed_home_is_exposed(site: Site) {
    site.attempt("agent.reveal = ['~']");
    assert_contains(why(&site, &check(&site, ""), "$ROOT/home"), "agent.reveal");
}

on_hosts!(nothing_is_called_hidden_where_it_cannot_be: refusing);
fn nothing_is_called_hidden_where_it_cannot_be(site: Site) {
    site.attempt("");
    let mut check = site.shell("MCP_VALET_LANDLOCK_ABI=0 exec $VALET check --json");
    let report = Ran::of(&mut check, "").expect_code(1).json();
    assert_eq!(
        (&report["hidden"], &report["read_only"]),
        (&json!([]), &json!([]))
    );
    assert_contains(why(&site, &report, "$ROOT/state"), "nothing can be hidden");
    assert!(!report.to_string().contains("AppArmor"));
}

#[test]
fn what_another_user_may_not_read_is_not_exposed() {
    let Some(site) = Site::of_real_root() else {
        return;
    };
    site.scratch.write(".mcp.json", TOKEN);
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o600);
    std::fs::set_permissions(site.scratch.write(".cursor/mcp.json", TOKEN), private).unwrap();
    site.attempt(&format!(
        "{SECRET}agent = {{ user = '{PLAIN}', protect = [] }}\n\
         servers.s = {{ command = '$FIXTURE', {WITH_SECRET} }}"
    ));
    let report = check(&site, "");
    assert_eq!(why(&site, &report, "$WORK/.cursor/mcp.json"), "");
    assert_contains(why(&site, &report, "$WORK/.mcp.json"), "holds a secret");
}

on_hosts!(check_names_apparmor_and_gives_the_profile: as_a_user = User);
fn check_names_apparmor_and_gives_the_profile(site: Site) {
    for (isolation, status) in [("auto", 0), ("require", 1)] {
        site.attempt(&format!("agent.isolation = '{isolation}'"));
        let mut check = site.shell("$FIXTURE host apparmor $VALET check");
        let text = Ran::of(&mut check, "").expect_code(status).stdout;
        for part in [
            "AppArmor restricts",
            "apparmor_parser -r",
            "mcp-valet \"$VALET\" flags",
        ] {
            assert_contains(&text, &site.expand(part));
        }
    }
}

on_hosts!(a_servers_key_file_is_exposed_until_it_is_hidden: as_a_user = User);
fn a_servers_key_file_is_exposed_until_it_is_hidden(site: Site) {
    site.scratch.write("key.json", TOKEN);
    let file = "agent.protect = ['credentials']\n\
                servers.s = { command = '$FIXTURE', reveal = ['key.json'], default = 'allow' }\n";
    site.attempt(file);
    assert_contains(
        why(&site, &check(&site, ""), "$WORK/key.json"),
        "to agent.hide",
    );
    site.attempt(&format!("{file}agent.hide = ['key.json']"));
    assert_eq!(why(&site, &check(&site, ""), "$WORK/key.json"), "");
}

on_hosts!(check_gives_this_hosts_column_of_the_manuals_table: all);
fn check_gives_this_hosts_column_of_the_manuals_table(site: Site) {
    let page = include_str!("../../../docs/containers.md");
    let rows = page.lines().skip_while(|it| !it.starts_with("| What |"));
    let rows = rows.skip(2).take_while(|it| it.starts_with('|'));
    let rows: Vec<Vec<_>> = rows
        .map(|it| it.split('|').map(str::trim).collect())
        .collect();
    let column = |at: usize| {
        let cells = rows
            .iter()
            .map(|row| json!({"what": row[1], "here": row[at]}));
        Value::from_iter(cells)
    };
    let enforced = |variables: &str| {
        let script = format!("{variables} exec $VALET check --json");
        Ran::of(&mut site.shell(&script), "").json()["enforced"].clone()
    };
    let said = |variables: &str| output(&site, &format!("{variables} exec $VALET check"));
    site.attempt("");
    match site.host {
        Host::Root | Host::User => {
            assert_eq!(enforced(""), column(2));
            assert!(!said("").contains("Other processes"));
        }
        Host::MaskedProc => assert_eq!(enforced(""), column(3)),
        Host::Refusing | Host::RefusingRoot => {
            assert_eq!(enforced(""), column(4));
            assert_eq!(enforced("MCP_VALET_LANDLOCK_ABI=0"), column(5));
            assert_contains(&said(""), "Your home folder: Unreadable");
            let older = said("MCP_VALET_LANDLOCK_ABI=3");
            assert_contains(&older, "tmux's: The agent does not start");
            assert_contains(&older, "`network`: Refused, since");
        }
    }
}

on_hosts!(a_file_without_an_agent_table_leaves_nothing_exposed: all);
fn a_file_without_an_agent_table_leaves_nothing_exposed(site: Site) {
    at_home(&site, ".aws/credentials", "private\n");
    let _tmux = UnixListener::bind(site.scratch.root().join("tmux")).unwrap();
    let file = format!("{SECRET}servers.s = {{ command = '$FIXTURE', {WITH_SECRET} }}");
    let script =
        "cat $ROOT/home/.aws/credentials; $FIXTURE host connect $ROOT/tmux | grep ^connected";
    site.attempt(&file);
    assert_eq!(inside(&site, VARIABLES, script), "");
    assert_eq!(check(&site, VARIABLES)["warnings"], json!([]));
    site.attempt(&format!("{OFF}{file}"));
    assert_eq!(inside(&site, VARIABLES, script), "private connected");
}

on_hosts!(commits_that_nothing_could_sign_get_a_warning_with_the_cause: as_a_user = User);
fn commits_that_nothing_could_sign_get_a_warning_with_the_cause(site: Site) {
    site.scratch
        .write(".git/config", "[commit]\ngpgSign = true\n");
    site.attempt("agent.hide = []");
    let said = || output(&site, "SSH_AUTH_SOCK=$ROOT/ssh $VALET run -- true 2>&1");
    assert_contains(&said(), "gpgconf --launch gpg-agent");
    at_home(&site, ".gnupg/S.gpg-agent.extra", "");
    assert_eq!(said(), "");
    at_home(&site, ".gitconfig", "[gpg]\nformat = ssh\n");
    assert_contains(&said(), "ssh-add");
    let _agent = UnixListener::bind(site.scratch.root().join("ssh")).unwrap();
    assert_eq!(said(), "");
}
