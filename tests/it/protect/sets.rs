//! The set `sockets`, patterns, and the exceptions to both.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::symlink;
use std::os::unix::net::{SocketAddr, UnixListener};

use serde_json::json;

use super::{SECRET, at_home, output};
use crate::hiding::Agent;
use crate::support::hosts::{Site, on_hosts};
use crate::support::{Ran, Serve, assert_contains, cannot_run, wait_until};

const KEY: &str = "-----BEGIN OPENSSH PRIVATE KEY-----";

on_hosts!(sockets_are_hidden_also_when_they_appear_later: hiding);
fn sockets_are_hidden_also_when_they_appear_later(site: Site) {
    let listen = |name: &str| {
        let path = site.scratch.write(name, "");
        std::fs::remove_file(&path).unwrap();
        UnixListener::bind(path).unwrap()
    };
    let _ours = ["ssh-agent", "engine", "terminal"].map(listen);
    site.attempt("agent.protect = ['sockets']");
    let mut command = site.agent(Agent::SCRIPT);
    command.envs([
        ("CONTAINER_HOST", site.expand("unix://$WORK/later/podman")),
        ("DOCKER_HOST", site.expand("unix://$WORK/engine")),
        ("TMUX", site.expand("$WORK/terminal,1,0")),
    ]);
    let mut agent = Agent::of(&mut command);
    let look = "echo $(find . -exec test -S {} ';' -print)";
    assert_eq!(agent.ask(look), "./ssh-agent");
    let _later = listen("later/podman");
    wait_until("it is covered", || agent.ask(look) == "./ssh-agent");
}

on_hosts!(an_abstract_socket_from_outside_is_out_of_reach: as_a_user = User, with_namespaces_refused = Refusing);
fn an_abstract_socket_from_outside_is_out_of_reach(site: Site) {
    use landlock::{CompatLevel, Compatible, Ruleset, RulesetAttr, Scope};
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    if strict.scope(Scope::AbstractUnixSocket).is_err() {
        return cannot_run("it needs Linux 6.12");
    }
    let name = site.expand("$ROOT");
    let _ours = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    for (sets, outcome) in [("", "connected"), ("'sockets'", "permission denied")] {
        site.attempt(&format!("agent.protect = [{sets}]"));
        let script = format!("$VALET run -- $FIXTURE host connect @{name}");
        assert_eq!(output(&site, &script), outcome);
    }
}

on_hosts!(a_pattern_hides_what_matches_now_and_outside_the_workspace_also_later: hiding);
fn a_pattern_hides_what_matches_now_and_outside_the_workspace_also_later(site: Site) {
    for name in [
        ".env",
        ".env.local",
        "../apps/a/key1",
        "../apps/a/key10",
        ".env.example",
    ] {
        site.scratch.write(name, format!("{name} "));
    }
    site.scratch.write(
        "../elsewhere/valet.toml",
        "agent.hide = ['${workspace}/.env*', '../apps/*/key?']\n\
         agent.reveal = ['${workspace}/.env.example']",
    );
    let mut command = site.shell("exec $VALET run -c ../elsewhere/valet.toml -- sh -c \"$0\"");
    let mut agent = Agent::of(command.arg(Agent::SCRIPT));
    let look = "cat .env* ../apps/*/*";
    let open = ".env.example ../apps/a/key10";
    assert_eq!(agent.ask(look), open);
    agent.ask("echo mine >.env.test");
    site.scratch.write("../apps/b/key2", "late ");
    wait_until("it is covered", || {
        agent.ask("cat ../apps/b/key2").is_empty()
    });
    assert_eq!(agent.ask("cat .env.test"), "mine");
}

on_hosts!(the_agents_reveal_makes_exceptions_but_follows_no_link: hiding);
fn the_agents_reveal_makes_exceptions_but_follows_no_link(site: Site) {
    let hidden = at_home(&site, ".aws/credentials", "hidden\n");
    for name in [".aws/config", ".kube/config"] {
        at_home(&site, name, "shown\n");
    }
    at_home(&site, ".kube/token", "hidden\n");
    symlink(hidden, site.scratch.path("planted")).unwrap();
    site.attempt(
        "secrets.k.file = '~/.kube/token'\nagent.protect = ['credentials']\n\
         agent.reveal = ['~/.aws/config', '~/.kube', 'planted']",
    );
    let script = "$VALET run -- cat ~/.aws/* ~/.kube/* planted";
    assert_eq!(output(&site, script), "shown shown");
    site.attempt("agent = { hide = ['$ROOT'], reveal = ['planted'] }");
    assert_eq!(
        output(&site, "$VALET run -- sh -c 'cat planted; echo end'"),
        "end"
    );
}

on_hosts!(what_cannot_be_enforced_or_revealed_is_refused: as_a_user = User);
fn what_cannot_be_enforced_or_revealed_is_refused(site: Site) {
    for (keys, words) in [
        ("reveal = ['token']", "is never shown"),
        ("reveal = ['$ROOT/state/secrets']", "is never shown"),
        ("reveal = ['a'], hide = ['a']", "in agent.hide too"),
        ("reveal = ['a*']", "takes no pattern"),
        ("protect = ['credential']", "credentials"),
        ("protect = ['sockets'], isolation = 'none'", "has no effect"),
        ("hide = ['${workspace}s']", "${workspace}/"),
    ] {
        site.attempt(&format!("secrets.t.file = 'token'\nagent = {{ {keys} }}"));
        let ran = Ran::of(&mut site.agent("true"), "").expect_code(125);
        assert_contains(&ran.stderr, words);
    }
}

on_hosts!(a_servers_reveal_lifts_sets_and_patterns_for_it_alone: hiding);
fn a_servers_reveal_lifts_sets_and_patterns_for_it_alone(site: Site) {
    let paths = [
        at_home(&site, ".ssh/key", &format!("shown {KEY}")),
        at_home(&site, ".kube/config", "shown"),
        site.scratch.write(".env.db", "shown"),
        at_home(&site, ".aws/credentials", "shown"),
    ];
    site.attempt(&format!(
        "{SECRET}agent = {{ protect = ['credentials', 'startup'], hide = ['.env*'] }}\n\
         servers.other = {{ command = '$FIXTURE', default = 'allow' }}\n\
         [servers.told]\ncommand = '$FIXTURE'\ndefault = 'allow'\nenv.T = '${{secret:t}}'\n\
         reveal = ['~/.ssh', '~/.kube/config', '.env.db']"
    ));
    let mut serve = Serve::start(&mut site.shell("exec $VALET serve"));
    for _ in ["at first", "after a restart"] {
        for (slug, expected) in [("told", [true, true, true, false]), ("other", [false; 4])] {
            let mut client = serve.client(slug);
            let mut read = |path| client.call("read_file", json!({"path": path})).to_string();
            assert_eq!(
                paths.each_ref().map(|it| read(it).contains("shown")),
                expected
            );
            client.error("crash", json!({}));
        }
    }
}

on_hosts!(a_run_in_a_subfolder_hides_the_projects_dot_files_too: hiding);
fn a_run_in_a_subfolder_hides_the_projects_dot_files_too(site: Site) {
    for name in [".git", ".env", ".env.example", "a/.env", "a/b/.env"] {
        site.scratch.write(name, format!("{name}\n"));
    }
    site.attempt(
        "agent = { hide = ['${workspace}/.env*'], reveal = ['${workspace}/.env.example'] }",
    );
    let script = "cd a/b; exec $VALET run -- cat .env ../.env ../../.env ../../.env.example";
    assert_eq!(output(&site, script), ".env.example");
}
