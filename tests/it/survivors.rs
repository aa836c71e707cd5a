//! Nothing outlives an attempt, however it ends, and nothing leaks into one.
#![cfg(target_os = "linux")]

use std::fs;
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::Path;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::support::hosts::{Host, Site, family, is_alive, on_hosts, status};
use crate::support::scratch::{Reaped, spawn_piped};
use crate::support::{Ran, Scratch, Serve, assert_contains, wait_until};

const ATTEMPT: &str = r#"
agent.isolation = "$ISOLATION"
secrets.token.command = ["echo", "a-made-up-token-0123456789"]
[servers.s]
command = "sh"
args = ["-c", "$FIXTURE daemon $ROOT; pwd >$WORK/cwd; exec $FIXTURE"]
env.TOKEN = "${secret:token}"
default = "allow"
"#;

/// A run whose agent and server have each left two daemons.
struct Running {
    valet: Reaped,
    family: Vec<u32>,
    address: String,
    private_folder: String,
}

fn pid(id: u32) -> Pid {
    Pid::from_raw(id as i32)
}

fn is_daemon(pid: u32) -> bool {
    let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    line.split(|byte| *byte == 0).nth(1) == Some(b"linger")
}

impl Running {
    fn start(site: &Site, isolation: &str) -> Self {
        // Or a run that was killed would make the new file count as the agent's edit.
        let _ = fs::remove_dir_all(site.scratch.state_dir());
        site.attempt(&ATTEMPT.replace("$ISOLATION", isolation));
        let script = "echo \"$MCP_VALET_SERVERS\" >servers; $FIXTURE daemon $ROOT; exec cat";
        let valet = spawn_piped(site.agent(script).process_group(0));
        let daemons = || {
            family(valet.0.id())
                .into_iter()
                .filter(|pid| is_daemon(*pid))
        };
        wait_until("the daemons run", || daemons().count() == 4);
        let read = |name| fs::read_to_string(site.scratch.path(name)).unwrap();
        let servers: Value = serde_json::from_str(&read("servers")).unwrap();
        Self {
            family: family(valet.0.id()),
            address: servers["s"]
                .as_str()
                .unwrap()
                .split('/')
                .nth(2)
                .unwrap()
                .into(),
            private_folder: read("cwd").trim().into(),
            valet,
        }
    }

    fn survivors(&self) -> Vec<u32> {
        self.family
            .iter()
            .copied()
            .filter(|pid| is_alive(*pid))
            .collect()
    }

    /// The guard and the keeper of the server, then those of the agent.
    fn keepers(&self) -> Vec<[u32; 2]> {
        let parent = |pid| status(pid, "PPid").and_then(|parent| parent.parse::<u32>().ok());
        let child = |of| {
            self.family
                .iter()
                .copied()
                .filter(move |pid| parent(*pid) == Some(of))
        };
        let guards = child(self.valet.0.id());
        guards
            .map(|guard| [guard, child(guard).next().unwrap()])
            .collect()
    }

    fn assert_nothing_is_left(&self, site: &Site) {
        assert_eq!(self.survivors(), [0; 0]);
        assert!(!Path::new(&self.private_folder).exists());
        assert_eq!(
            fs::read_dir(site.scratch.root().join("tmp"))
                .unwrap()
                .count(),
            0
        );
        // Another test may take the port, but none keeps one for long.
        wait_until("the port is closed", || {
            TcpStream::connect(&self.address).is_err()
        });
    }
}

fn isolations(site: &Site) -> &'static [&'static str] {
    if site.host == Host::User {
        &["auto", "none"]
    } else {
        &["auto"]
    }
}

on_hosts!(nothing_is_left_when_run_returns: all);
fn nothing_is_left_when_run_returns(site: Site) {
    for isolation in isolations(&site) {
        for (signal, code) in [
            (None, 0),
            (Some(Signal::SIGTERM), 143),
            (Some(Signal::SIGHUP), 129),
        ] {
            let mut running = Running::start(&site, isolation);
            match signal {
                Some(signal) => kill(pid(running.valet.0.id()), signal).unwrap(),
                None => drop(running.valet.0.stdin.take()),
            }
            assert_eq!(running.valet.wait(), Some(code));
            running.assert_nothing_is_left(&site);
        }
    }
}

on_hosts!(nothing_is_left_after_sigkill_or_an_abort: all);
fn nothing_is_left_after_sigkill_or_an_abort(site: Site) {
    let ends: [fn(Pid) -> nix::Result<()>; 3] = [
        |valet| kill(valet, Signal::SIGKILL),
        |valet| killpg(valet, Signal::SIGKILL),
        |valet| kill(valet, Signal::SIGABRT),
    ];
    for isolation in isolations(&site) {
        for end in ends {
            let running = Running::start(&site, isolation);
            end(pid(running.valet.0.id())).unwrap();
            wait_until("every process is gone", || running.survivors().is_empty());
            running.assert_nothing_is_left(&site);
        }
    }
}

on_hosts!(killing_a_guard_or_a_keeper_ends_its_tree: all);
fn killing_a_guard_or_a_keeper_ends_its_tree(site: Site) {
    for which in 0..2 {
        let mut running = Running::start(&site, "auto");
        let keepers = running.keepers();
        assert_eq!(keepers.len(), 2);
        // The agent's goes last, or the run could end before the server's is killed.
        let agents = |pair: &[u32; 2]| {
            nix::unistd::getpgid(Some(pid(pair[1]))) == Ok(pid(running.valet.0.id()))
        };
        let (agent, server): (Vec<_>, Vec<_>) = keepers.into_iter().partition(agents);
        for pair in server.iter().chain(&agent) {
            kill(pid(pair[which]), Signal::SIGKILL).unwrap();
        }
        assert_eq!(running.valet.wait(), Some(137));
        wait_until("every process is gone", || running.survivors().is_empty());
        running.assert_nothing_is_left(&site);
    }
}

#[test]
fn a_secret_command_leaves_no_daemon() {
    let scratch = Scratch::new();
    scratch.attempt(
        "secrets.t.command = ['sh', '-c', 'sleep 600 >/dev/null 2>&1 & echo $! >$WORK/pid; echo made-up-0123456789']\n\
         servers.s = { command = '$FIXTURE', env.T = '${secret:t}', default = 'allow' }",
    );
    let mut serve = scratch.serve();
    serve.ready();
    let daemon = fs::read_to_string(scratch.path("pid")).unwrap();
    assert!(!is_alive(daemon.trim().parse().unwrap()));
}

#[test]
fn tear_down_closes_stdin_then_sends_term_then_kill() {
    let scratch = Scratch::new();
    let server = |slug: &str, then: &str| {
        format!(
            "[servers.{slug}]\ncommand = 'sh'\ndefault = 'allow'\nargs = ['-c', \
             '''trap 'echo term >>{slug}' TERM; $FIXTURE; echo eof >>{slug}; {then}''']\n"
        )
    };
    let servers = [
        server("polite", "exit"),
        server("slow", "sleep 600 & wait; echo tidied >>slow"),
        server("deaf", "while :; do sleep 600; done"),
        // The wrapper dies at once; what it started still gets time.
        "[servers.wrapped]\ncommand = 'sh'\ndefault = 'allow'\nargs = ['-c', \
         '''(trap 'echo term >>wrapped; exit' TERM; sleep 600 & wait) & $FIXTURE''']"
            .into(),
    ];
    scratch.attempt(&servers.concat());
    let mut serve = scratch.serve();
    serve.ready();
    let family = family(serve.pid());
    serve.finish().expect_code(0);
    let log = |slug| fs::read_to_string(scratch.path(slug)).unwrap();
    assert_eq!(log("polite"), "eof\n");
    assert_eq!(log("slow"), "eof\nterm\ntidied\n");
    assert_eq!(log("deaf"), "eof\nterm\n");
    assert_eq!(log("wrapped"), "term\n");
    assert!(!family.into_iter().any(is_alive));
}

on_hosts!(no_descriptor_reaches_a_child: all);
fn no_descriptor_reaches_a_child(site: Site) {
    // The fourth is the one with which `ls` reads the list.
    site.attempt(
        "secrets.t.command = ['sh', '-c', 'ls /proc/self/fd >$WORK/command; echo made-up-0123456789']\n\
         [servers.s]\ncommand = 'sh'\nargs = ['-c', 'ls /proc/self/fd >$WORK/server; exec $FIXTURE']\n\
         env.T = '${secret:t}'\ndefault = 'allow'",
    );
    let script = "$VALET run -- ls /proc/self/fd >agent 7<valet.toml 9</";
    Ran::of(&mut site.shell(script), "").expect_code(0);
    for child in ["command", "server", "agent"] {
        let open = fs::read_to_string(site.scratch.path(child)).unwrap();
        assert_eq!(open, "0\n1\n2\n3\n", "{child}");
    }
}

on_hosts!(no_process_that_holds_a_secret_can_dump_core: as_a_user = User, with_namespaces_refused = Refusing);
fn no_process_that_holds_a_secret_can_dump_core(site: Site) {
    use std::os::unix::process::ExitStatusExt;
    site.attempt(
        "secrets.t.value = 'a-made-up-token-0123456789'\n\
         servers.s = { command = '$FIXTURE', env.T = '${secret:t}', cwd = '.', default = 'allow' }",
    );
    let script = "ulimit -c $(ulimit -H -c); exec $VALET serve";
    let mut serve = Serve::start(&mut site.shell(script));
    let mut read = |path| serve.client("s").text("read_file", json!({"path": path}));
    let limits = read("/proc/self/limits");
    let limit = limits
        .lines()
        .find(|line| line.contains("core file"))
        .unwrap();
    assert!(
        limit
            .split_whitespace()
            .skip(4)
            .take(2)
            .all(|n| n == "1" || n == "0"),
        "{limit}"
    );
    assert_eq!(read("/proc/self/coredump_filter"), "00000000\n");

    // The files in `/proc` of a process that may not be dumped belong to root.
    let processes = family(serve.pid());
    let (&server, ours) = processes.split_last().unwrap();
    assert_eq!(ours.len(), if site.host == Host::User { 4 } else { 3 });
    let owner = |pid| {
        std::os::unix::fs::MetadataExt::uid(&fs::metadata(format!("/proc/{pid}/environ")).unwrap())
    };
    for &ours in ours {
        assert_ne!(owner(ours), owner(server));
        let line = fs::read(format!("/proc/{ours}/cmdline")).unwrap();
        assert!(!String::from_utf8_lossy(&line).contains("made-up"));
    }
    kill(pid(server), Signal::SIGABRT).unwrap();
    wait_until("the server has died", || !is_alive(server));
    serve.finish();

    let mut valet = spawn_piped(&mut site.shell(script));
    wait_until("it has started its server", || {
        family(valet.0.id()).len() == processes.len()
    });
    kill(pid(valet.0.id()), Signal::SIGABRT).unwrap();
    valet.wait();
    assert!(!valet.0.wait().unwrap().core_dumped());
    assert_eq!(fs::read_dir(site.scratch.work()).unwrap().count(), 1);
}

on_hosts!(no_process_starts_for_a_server_that_awaits_consent: as_a_user = User);
fn no_process_starts_for_a_server_that_awaits_consent(site: Site) {
    let grant =
        "{ entries = [{ resource_type = 'mcp:s', selector = '*', verbs.'*' = 'confirm' }] }";
    site.attempt(&format!(
        "secrets.t.value = 'a-made-up-token-0123456789'\n\
         servers.s = {{ command = '$FIXTURE', env.T = '${{secret:t}}', default = 'allow' }}\n\
         [grant_snapshot]\ndispatchable = true\nroot_grant = {grant}\nagent_grant = {grant}\n\
         persona_allow_list = {grant}\n\
         resources = [{{ resource_type = 'mcp:s', selector = '*', in_contract_scope = true }}]"
    ));
    for allow in [false, true] {
        let mut serve = Serve::start(&mut site.shell("exec $VALET serve"));
        let question = serve.event("confirm");
        assert_eq!(family(serve.pid()).len(), 1);
        serve.op(json!({"op": "answer", "id": question["id"], "allow": allow}));
        serve.ready();
        assert_eq!(family(serve.pid()).len(), if allow { 5 } else { 1 });
        assert!(!serve.finish().expect_code(0).stderr.contains("keeper"));
    }
}

on_hosts!(the_exit_status_is_what_a_shell_would_give: as_a_user = User, with_namespaces_refused = Refusing);
fn the_exit_status_is_what_a_shell_would_give(site: Site) {
    site.attempt("");
    for (script, code) in [
        ("exit 7", 7),
        ("kill -TERM $$", 143),
        ("kill -KILL $$", 137),
        ("kill -40 $$", 168),
    ] {
        Ran::of(&mut site.agent(script), "").expect_code(code);
    }
    let prepare = "echo '#!/no/such/shell' >orphaned; echo 'exit 9' >bare; chmod +x orphaned bare; mkdir -m 0 ../shut";
    Ran::of(&mut site.shell(prepare), "").expect_code(0);
    for (program, code, words) in [
        ("no-such-program", 127, "not found in PATH"),
        ("./no-such-file", 127, "not found"),
        ("./orphaned", 127, "#! line"),
        ("./valet.toml", 126, "Permission denied"),
        ("/usr", 126, "Permission denied"),
    ] {
        let script = format!("PATH=$ROOT/shut:$PATH exec $VALET run -- {program}");
        let ran = Ran::of(&mut site.shell(&script), "").expect_code(code);
        assert_contains(&ran.stderr, program);
        assert_contains(&ran.stderr, words);
    }
    Ran::of(
        &mut site.shell("rmdir ../shut; exec $VALET run -- ./bare"),
        "",
    )
    .expect_code(9);
}

#[test]
fn bytes_that_are_not_text_and_a_large_environment_arrive_unchanged() {
    use std::os::unix::ffi::OsStrExt;
    let scratch = Scratch::new();
    scratch.attempt("");
    let odd = std::ffi::OsStr::from_bytes(b"a\xff b");
    let script = "printf '%s|%s|%s' \"$0\" \"$ODD\" ${#LARGE} >seen";
    let mut command = scratch.command(&["run", "--", "sh", "-c", script]);
    Ran::of(
        command
            .arg(odd)
            .env("ODD", odd)
            .env("LARGE", "x".repeat(120_000)),
        "",
    )
    .expect_code(0);
    assert_eq!(
        fs::read(scratch.path("seen")).unwrap(),
        b"a\xff b|a\xff b|120000"
    );
}
