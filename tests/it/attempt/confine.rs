//! `ready.confine`: a runner's agent gets what `run` gives.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::TOKEN;
use super::identity::records;
use crate::support::hosts::{Host, Site, family, is_alive, on_hosts};
use crate::support::scratch::{Reaped, spawn_piped};
use crate::support::{BINARY, Ran, Scratch, Serve, assert_contains, wait_until};

const SERVER: &str = "[secrets]\ntoken = { file = 'token' }\nother = { env = 'OTHER' }\n\
    [servers.s]\ncommand = '$FIXTURE'\nenv = { TOKEN = '${secret:token}' }\ndefault = 'allow'\n";

fn serving(site: &Site, more: &str) -> Serve {
    site.scratch.write("token", TOKEN);
    site.attempt(&format!("{SERVER}{more}"));
    let mut serve = Serve::start(&mut site.shell("exec $VALET serve"));
    serve.ready();
    serve
}

fn prefix(serve: &mut Serve) -> Vec<String> {
    serde_json::from_value(serve.ready()["confine"].clone()).unwrap()
}

/// A runner in the same namespaces as `serve` starts this script as its agent.
fn agent(site: &Site, serve: &mut Serve, script: &str) -> Command {
    let prefix = prefix(serve);
    let mut command = site.as_user(&prefix[0]);
    command
        .args(&prefix[1..])
        .args(["sh", "-c", &site.expand(script)]);
    command
}

/// Returns once the script has printed a line, with all its processes.
fn running(site: &Site, serve: &mut Serve, script: &str) -> (Reaped, Vec<u32>) {
    let mut child = spawn_piped(&mut agent(site, serve, script));
    let mut line = String::new();
    BufReader::new(child.0.stdout.as_mut().unwrap())
        .read_line(&mut line)
        .unwrap();
    assert_eq!(line, "up\n");
    let processes = family(child.0.id());
    (child, processes)
}

fn plain() -> Option<Site> {
    Site::new(Host::User)
}

#[test]
fn the_agent_has_the_runners_pipes_and_no_secret_or_log() {
    let Some(site) = plain() else { return };
    site.scratch.write("private", "hidden words");
    let mut serve = serving(&site, "[agent]\nisolation = 'require'\nhide = ['private']");
    let rotated = "second-made-up-token";
    serve.op(json!({"op": "secret", "name": "token", "value": rotated}));
    let script = "cat - token private $ROOT/state/audit/*; env; $VALET call s env '{\"name\": \"TOKEN\"}'; \
        echo forged >> $ROOT/state/health.json; echo aside >&2; exit 7";
    let mut agent = agent(&site, &mut serve, script);
    agent.env("OLD", format!("a {TOKEN}")).env("NEW", rotated);
    agent
        .env("OTHER", "unfetched-made-up-token")
        .env("OWN", "the runner's");
    let ran = Ran::of(&mut agent, "from stdin\n").expect_code(7);
    for part in [
        "from stdin",
        "OWN=the runner's",
        "[redacted:token]",
        &serve.bearer(),
    ] {
        assert_contains(&ran.stdout, part);
    }
    for part in ["made-up-token", "hidden words", "\"event\""] {
        assert!(!ran.stdout.contains(part), "{}", ran.stdout);
    }
    assert_contains(&ran.stderr, "aside");
    serve.finish();
    let health = fs::read_to_string(site.scratch.state_dir().join("health.json"));
    assert!(!health.unwrap().contains("forged"));
    let records = records(&site.scratch, &[]);
    assert!(
        records
            .iter()
            .any(|record| record["event"] == "agent_exit" && record["status"] == 7)
    );
    assert_eq!(
        fs::read_dir(site.scratch.state_dir().join("confine"))
            .unwrap()
            .count(),
        0
    );
}

#[test]
fn a_failure_has_the_status_that_run_gives() {
    let Some(site) = plain() else { return };
    let mut serve = serving(&site, "");
    let prefix = prefix(&mut serve);
    let start = |command: &[&str]| {
        Ran::of(
            site.as_user(&prefix[0]).args(&prefix[1..]).args(command),
            "",
        )
    };
    assert_contains(
        &start(&["no-such-agent"]).expect_code(127).stderr,
        "not found in PATH",
    );
    start(&["./valet.toml"]).expect_code(126);
    start(&["sh", "-c", "kill -KILL $$"]).expect_code(137);
    assert_eq!(
        start(&["echo", "--", "--help"]).expect_code(0).stdout,
        "-- --help\n"
    );
    serve.finish();
    let late = start(&["touch", "ran"]).expect_code(125);
    assert_contains(&late.stderr, "cannot reach the attempt");
    assert!(!site.scratch.path("ran").exists());
}

#[test]
fn the_agent_ends_with_the_attempt_or_with_the_runners_command() {
    let Some(site) = plain() else { return };
    let script = "trap 'exit 3' TERM; setsid sleep 300 & echo up; wait";
    let all_end = |processes: Vec<u32>| {
        assert!(processes.len() >= 5, "{processes:?}");
        wait_until("the agent is gone", || {
            !processes.iter().any(|&pid| is_alive(pid))
        });
    };
    let mut serve = serving(&site, "");
    for (signal, status) in [(Signal::SIGTERM, Some(3)), (Signal::SIGKILL, None)] {
        let (mut child, processes) = running(&site, &mut serve, script);
        kill(Pid::from_raw(child.0.id() as i32), signal).unwrap();
        assert_eq!(child.wait(), status);
        all_end(processes);
    }

    let (mut polite, _) = running(&site, &mut serve, script);
    let (mut stubborn, processes) = running(&site, &mut serve, "trap '' TERM; echo up; read _");
    serve.finish().expect_code(0);
    assert!(!is_alive(*processes.last().unwrap()));
    assert_eq!((polite.wait(), stubborn.wait()), (Some(3), Some(137)));

    let mut serve = serving(&site, "");
    let (mut child, processes) = running(&site, &mut serve, script);
    serve.signal(Signal::SIGKILL);
    assert_eq!(child.wait(), Some(137));
    all_end(processes);
    serve.ended();
    // The next attempt clears away the socket that the killed one left.
    serving(&site, "").finish();
    assert_eq!(
        fs::read_dir(site.scratch.state_dir().join("confine"))
            .unwrap()
            .count(),
        0
    );
}

on_hosts!(a_confined_program_cannot_use_it: all);
fn a_confined_program_cannot_use_it(site: Site) {
    site.attempt("");
    // One shell is the runner of both, so that all of them are on this host.
    let script = "mkfifo in out; $VALET serve < in > out & exec 3> in 4< out; read -r ready <&4; \
        confine=\"$VALET confine $(echo $ROOT/state/confine/*) --\"; $confine touch first; \
        $confine $confine touch second; echo $?; $VALET run -- $confine touch third; echo $?; \
        exec 3>&-; wait";
    let ran = Ran::of(&mut site.shell(script), "").expect_code(0);
    assert_eq!(ran.stdout, "125\n125\n", "{}", ran.stderr);
    let made = ["first", "second", "third"].map(|name| site.scratch.path(name).exists());
    assert_eq!(made, [true, false, false], "{}", ran.stderr);
}

on_hosts!(it_takes_no_instructions_from_an_attempt_that_an_agent_started: refusing);
fn it_takes_no_instructions_from_an_attempt_that_an_agent_started(site: Site) {
    site.attempt("");
    let script = "mkfifo in out; $VALET run -- $VALET serve --state-dir $TMPDIR/own < in > out & \
        exec 3> in 4< out; read -r ready <&4; $VALET confine $TMPDIR/own/confine/* -- touch ran; echo $?; exec 3>&-; wait";
    let ran = Ran::of(&mut site.shell(script), "");
    assert_eq!(ran.stdout, "125\n");
    assert_contains(&ran.stderr, "started by an agent");
    assert!(!site.scratch.path("ran").exists());
}

#[test]
fn protect_and_reveal_hold_as_under_run() {
    let Some(site) = plain() else { return };
    for name in [".aws/credentials", ".kube/config", ".bashrc"] {
        site.scratch
            .write(&format!("../home/{name}"), format!("{name}\n"));
    }
    site.scratch.write(".env.local", "hidden by a pattern\n");
    let keys = "[agent]\nprotect = ['credentials', 'startup']\nreveal = ['~/.kube']\nhide = ['${workspace}/.env*']";
    let mut serve = serving(&site, keys);
    let script = "echo planted >> ~/.bashrc; cat ~/.aws/credentials .env.local ~/.kube/config";
    let ran = Ran::of(&mut agent(&site, &mut serve, script), "");
    assert_eq!(ran.stdout, ".kube/config\n", "{}", ran.stderr);
    let owners = fs::read_to_string(site.scratch.path("../home/.bashrc"));
    assert_eq!(owners.unwrap(), ".bashrc\n");
}

#[test]
fn the_agent_runs_as_its_user() {
    let Some(site) = Site::of_real_root() else {
        return;
    };
    let mut serve = serving(&site, "[agent]\nuser = '61235'");
    let ran = Ran::of(&mut agent(&site, &mut serve, "id -u"), "");
    assert_eq!(ran.expect_code(0).stdout, "61235\n");
}

#[test]
fn a_sidecar_offers_none() {
    let scratch = Scratch::new();
    scratch.attempt(&format!("bearer = {{ value = '{TOKEN}' }}"));
    let mut serve = Serve::start(&mut scratch.command(&["serve", "--no-stdin"]));
    assert_eq!(serve.ready().get("confine"), None);
}

#[tokio::test(flavor = "current_thread")]
async fn a_runner_in_rust_gets_it_as_a_command() {
    use mcp_valet::{Attempt, Config, Event, Options};
    let scratch = Scratch::new();
    let file =
        json!({"bearer": {"value": TOKEN}, "bearer_token_env": "BEARER", "lease_seconds": 600});
    let config = Config::from_json(&file.to_string()).unwrap();
    let attempt = Attempt::start(config, Options::new(BINARY, scratch.state_dir()));
    let Some(Event::Ready(ready)) = attempt.next_event().await else {
        panic!("the attempt did not start");
    };
    attempt.renew().unwrap();
    attempt.apply_runner_limit("{}").await.unwrap();
    let mut agent = tokio::process::Command::from(ready.command("printenv"));
    let output = agent.arg("BEARER").output().await.unwrap();
    assert_eq!(output.stdout, format!("{TOKEN}\n").as_bytes(), "{output:?}");
    attempt.stop().await;
    assert_eq!(
        records(&scratch, &[attempt.id()]).pop().unwrap()["reason"],
        "stopped"
    );
}
