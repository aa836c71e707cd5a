//! Resource limits and signal state that mcp-valet inherits, and what its children get of them.
#![cfg(target_os = "linux")]

use std::fs;
use std::process::Command;

use nix::sys::resource::{Resource, getrlimit};
use nix::sys::signal::{SigSet, Signal};
use serde_json::json;

use crate::support::hosts::{Host, Site, on_hosts};
use crate::support::{Ran, Scratch, Serve, assert_contains, cannot_run};

/// That many hosted servers, each with these further keys.
fn servers(count: usize, keys: &str) -> String {
    let server =
        |n| format!("servers.s{n} = {{ command = '$FIXTURE', default = 'allow', {keys} }}\n");
    (0..count).map(server).collect()
}

on_hosts!(two_hundred_servers_start_under_a_soft_limit_of_1024: as_a_user = User);
fn two_hundred_servers_start_under_a_soft_limit_of_1024(site: Site) {
    if getrlimit(Resource::RLIMIT_NOFILE).unwrap().1 < 2048 {
        return cannot_run("the hard limit on open files is below 2,048");
    }
    site.attempt(&servers(
        200,
        "required = true, startup_timeout_seconds = 90",
    ));
    let mut serve = Serve::start(&mut site.shell("ulimit -Sn 1024; exec $VALET serve"));
    for n in 0..200 {
        let mut client = serve.client(&format!("s{n}"));
        assert_eq!(client.text("echo", json!({"text": "up"})), "up");
    }
    serve.finish().expect_code(0);
}

on_hosts!(children_keep_the_inherited_limit_on_open_files: all);
fn children_keep_the_inherited_limit_on_open_files(site: Site) {
    site.attempt(
        "secrets.t.command = ['sh', '-c', 'ulimit -Sn >$WORK/command; echo made-up-0123456789']\n\
         [servers.s]\ncommand = 'sh'\nargs = ['-c', 'ulimit -Sn >$WORK/server; exec $FIXTURE']\n\
         env.T = '${secret:t}'\ndefault = 'allow'",
    );
    let script = "ulimit -Sn 200; $VALET run -- sh -c 'ulimit -Sn >agent'";
    Ran::of(&mut site.shell(script), "").expect_code(0);
    for child in ["command", "server", "agent"] {
        let limit = fs::read_to_string(site.scratch.path(child)).unwrap();
        assert_eq!(limit, "200\n", "{child}");
    }
}

on_hosts!(running_out_of_descriptors_names_the_fix: as_a_user = User);
fn running_out_of_descriptors_names_the_fix(site: Site) {
    site.attempt(&servers(20, "required = true"));
    // Neighbouring limits run out at different steps of a start.
    for limit in 64..72 {
        let script = format!("ulimit -n {limit}; exec $VALET run -- touch ran");
        let ran = Ran::of(&mut site.shell(&script), "").expect_code(125);
        assert_contains(&ran.stderr, "too many open files; raise `ulimit -n`");
        assert!(!site.scratch.path("ran").exists());
    }
}

#[test]
fn a_limit_on_file_size_is_a_warning_and_still_kills_a_child() {
    let Some(site) = Site::new(Host::Root) else {
        return;
    };
    site.attempt(&servers(1, "required = true"));
    let unwatched = Ran::of(&mut site.shell("ulimit -f 0; exec $VALET run -- true"), "");
    assert_contains(&unwatched.expect_code(125).stderr, "would go unnoticed");
    // An attempt file that is piped needs no record.
    let script = "ulimit -f 0; cat valet.toml | $VALET run -c /dev/fd/3 3<&0 </dev/null -- sh -c \
                  '$VALET call s0 echo \"$0\" && echo too much >file' '{\"text\":\"answered\"}'";
    let ran = Ran::of(&mut site.shell(script), "").expect_code(128 + Signal::SIGXFSZ as i32);
    assert_contains(&ran.stdout, "answered");
    assert_contains(&ran.stderr, "cannot write the audit log");
    assert_contains(&ran.stderr, "health log");
    assert!(!ran.stderr.contains("unnoticed"), "{}", ran.stderr);
}

#[test]
fn a_signal_that_the_parent_blocks_still_ends_the_attempt() {
    let scratch = Scratch::new();
    scratch.attempt(&servers(1, "required = true"));
    SigSet::all().thread_block().unwrap();
    let mut serve = scratch.serve();
    serve.ready();
    serve.signal(Signal::SIGTERM);
    serve.ended().expect_code(0);
}

#[test]
fn tests_start_programs_with_no_signal_ignored_or_blocked() {
    const NAME: &str = "inherited::tests_start_programs_with_no_signal_ignored_or_blocked";
    if std::env::var_os("SIGNALS_ARE_IGNORED").is_none() {
        let script =
            "trap '' HUP INT QUIT TERM TSTP XFSZ; SIGNALS_ARE_IGNORED=1 exec \"$0\" --exact $1";
        let mut again = Command::new("sh");
        again
            .args(["-c", script])
            .arg(std::env::current_exe().unwrap())
            .arg(NAME);
        return assert_contains(&Ran::of(&mut again, "").expect_code(0).stdout, "1 passed");
    }
    SigSet::all().thread_block().unwrap();
    let _scratch = Scratch::new();
    let status = Ran::of(Command::new("cat").arg("/proc/self/status"), "").stdout;
    for field in ["SigBlk:", "SigIgn:"] {
        let mask = status
            .lines()
            .find_map(|line| line.strip_prefix(field))
            .unwrap();
        // The C library keeps real-time signals for itself.
        assert_eq!(
            u64::from_str_radix(mask.trim(), 16).unwrap() & 0x7fff_ffff,
            0,
            "{field}"
        );
    }
}
