//! A test agent, and test servers, try every route to made-up secrets.
#![cfg(target_os = "linux")]

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};

use serde_json::json;

use crate::support::hosts::{Host, PLAIN, Site, family, on_hosts};
use crate::support::scratch::spawn_piped;
use crate::support::{Ran, Serve, assert_contains, wait_until};

const ATTEMPT: &str = r#"
credentials_dir = "$ROOT/credentials"
[agent]
hide = ["deep/er/private"]
isolation = "$ISOLATION"
[secrets]
variable = { env = "TOKEN" }
file = { file = "deep/er/token" }
unused = { file = "unused-token" }
value = { value = "MADEUP_value_0123456789" }
[servers.victim]
command = "$FIXTURE"
args = ["${secret:value}"]
secret_args = true
env = { A = "${secret:variable}", B = "${secret:file}" }
cwd = "."
default = "allow"
[servers.plain]
command = "/bin/sh"
args = ["-c", "$FIXTURE snoop $WORK plain </dev/null >&2 & exec $FIXTURE"]
default = "allow"
[servers.trusted]
command = "/bin/sh"
args = ["-c", "OWN= $FIXTURE snoop $WORK trusted </dev/null >&2 & exec $FIXTURE"]
env = { OWN = "${secret:own}" }
default = "allow"
[secrets.own]
value = "its-own-secret-0123456789"
"#;

const FILES: [(&str, &str); 5] = [
    ("deep/er/token", "file"),
    ("unused-token", "unused"),
    ("deep/er/private/key", "hidden"),
    ("../credentials/reference", "credential"),
    ("../state/note", "state"),
];

/// What the agent, a server with no secret and a server with one each found; and our stderr.
fn snoop(site: &Site, isolation: &str) -> ([BTreeSet<String>; 3], String) {
    let scratch = &site.scratch;
    // Landlock covers nothing in the workspace.
    let is_refusing = matches!(site.host, Host::Refusing | Host::RefusingRoot);
    let place = if is_refusing { "../keys" } else { "." };
    let attempt = site.expand(&ATTEMPT.replace("$ISOLATION", isolation));
    let attempt = scratch.write(&format!("{place}/valet.toml"), attempt);
    let write = |(path, name)| {
        scratch.write(
            &format!("{place}/{path}"),
            format!("MADEUP_{name}_0123456789"),
        )
    };
    let mut files = FILES
        .map(write)
        .map(|path| path.canonicalize().unwrap())
        .to_vec();
    files.push(attempt.canonicalize().unwrap());

    // The shell stays, with a secret in its environment and one in an open file.
    let mut shell = site.shell(&format!(
        "exec 7<{place}/unused-token; $VALET run -c {place}/valet.toml -- \
         $FIXTURE snoop $WORK agent 2>stderr; exit $?"
    ));
    let mut shell = spawn_piped(shell.env("TOKEN", "MADEUP_variable_0123456789"));
    let stderr = || fs::read_to_string(scratch.path("stderr")).unwrap_or_default();
    wait_until("the agent is up", || {
        assert!(shell.0.try_wait().unwrap().is_none(), "{}", stderr());
        scratch.path("agent.up").exists()
    });
    let orders = json!({
        "pids": family(shell.0.id()),
        "workspace": scratch.work(),
        "files": files,
        "parent": scratch.path(place).join("deep"),
        "outer_mounts": fs::read_link(format!("/proc/{}/ns/mnt", shell.0.id())).unwrap(),
    });
    let [plain, trusted, agent] = ["plain", "trusted", "agent"].map(|name| {
        let draft = scratch.write("orders", orders.to_string());
        fs::rename(draft, scratch.path(&format!("{name}.orders"))).unwrap();
        let found = scratch.path(&format!("{name}.found"));
        wait_until("it has tried every route", || found.exists());
        fs::read_to_string(found)
            .unwrap()
            .lines()
            .map(String::from)
            .collect()
    });
    assert_eq!(shell.wait(), Some(0), "{}", stderr());
    ([agent, plain, trusted], stderr())
}

on_hosts!(no_route_leads_to_a_secret: all);
fn no_route_leads_to_a_secret(site: Site) {
    let (mut found, stderr) = snoop(&site, "auto");
    if !matches!(site.host, Host::Root | Host::User) {
        // Arguments are public without a pid namespace, which is why `secret_args` must be set.
        found
            .iter_mut()
            .for_each(|found| assert!(found.remove("cmdline value")));
    }
    assert_eq!(found, [const { BTreeSet::new() }; 3]);
    assert!(!stderr.contains("Landlock must forbid"), "{stderr}");
}

on_hosts!(the_same_routes_are_open_without_isolation: as_root = Root, as_a_user = User);
fn the_same_routes_are_open_without_isolation(site: Site) {
    let mut expected = vec![
        "rename parent".to_owned(),
        "fd unused".into(),
        "cmdline value".into(),
    ];
    for route in ["environ", "memory"] {
        expected.extend(["variable", "file"].map(|secret| format!("{route} {secret}")));
    }
    for route in ["file", "link", "root", "bind", "nested"] {
        let secrets = FILES.iter().map(|(_, name)| *name).chain(["value"]);
        expected.extend(secrets.map(|secret| format!("{route} {secret}")));
    }
    expected.push("cwd hidden".into());
    for found in snoop(&site, "none").0 {
        let missed: Vec<_> = expected
            .iter()
            .filter(|route| !found.contains(*route))
            .collect();
        assert!(missed.is_empty(), "{missed:?} not in {found:?}");
    }
}

on_hosts!(require_starts_nothing_where_files_cannot_be_hidden: refusing);
fn require_starts_nothing_where_files_cannot_be_hidden(site: Site) {
    site.attempt(
        "agent.isolation = 'require'\n[servers.s]\ncommand = 'touch'\nargs = ['ran']\ndefault = 'allow'",
    );
    let ran = Ran::of(&mut site.agent("touch ran"), "").expect_code(125);
    assert_contains(&ran.stderr, "refuses user namespaces");
    assert!(!site.scratch.path("ran").exists());
}

const TWO_SERVERS: &str = r#"
[secrets]
token = { value = "a-made-up-token-0123456789" }
[servers.plain]
command = "$FIXTURE"
default = "allow"
[servers.trusted]
command = "$FIXTURE"
env = { TOKEN = "${secret:token}" }
default = "allow"
"#;

#[test]
fn agent_user_has_no_groups_or_capabilities_and_servers_without_a_secret_share_it() {
    let Some(site) = Site::of_real_root() else {
        return;
    };
    for isolation in ["auto", "none"] {
        let agent = format!("agent = {{ user = '{PLAIN}:7', isolation = '{isolation}' }}");
        let own = "[servers.own]\ncommand = '$FIXTURE'\nuser = '61235'\ndefault = 'allow'\n\
                   env = { TOKEN = '${secret:token}' }";
        site.attempt(&format!("{agent}\n{TWO_SERVERS}{own}"));
        let ran = Ran::of(&mut site.agent("cat /proc/self/status"), "").expect_code(0);
        let mut serve = Serve::start(&mut site.shell("exec $VALET serve"));
        let mut status = |slug| {
            serve
                .client(slug)
                .text("read_file", json!({"path": "/proc/self/status"}))
        };
        for status in [ran.stdout, status("plain")] {
            assert_contains(
                &status,
                &format!("Uid:\t{PLAIN}\t{PLAIN}\t{PLAIN}\t{PLAIN}\n"),
            );
            assert_contains(&status, "Gid:\t7\t7\t7\t7\n");
            assert!(
                status.lines().any(|line| line.trim() == "Groups:"),
                "{status}"
            );
            for set in ["Inh", "Prm", "Eff", "Bnd", "Amb"] {
                assert_contains(&status, &format!("Cap{set}:\t0000000000000000\n"));
            }
            assert_contains(&status, "NoNewPrivs:\t1\n");
        }
        assert_contains(&status("trusted"), "Uid:\t0\t");
        assert_contains(&status("own"), "Uid:\t61235\t");
        for path in ["in-its-folder", "/dev/stderr"] {
            serve
                .client("own")
                .text("write_file", json!({"path": path, "text": "x"}));
        }
    }
}

#[test]
fn another_user_gets_its_own_home_and_a_wrong_one_is_named() {
    let Some(site) = Site::of_real_root() else {
        return;
    };
    let account = nix::unistd::User::from_name("nobody").unwrap().unwrap();
    site.attempt("agent.user = 'nobody'");
    let ran = Ran::of(site.agent("echo $USER $HOME").env("USER", "root"), "").expect_code(0);
    assert_eq!(
        ran.stdout.trim(),
        format!("nobody {}", account.dir.display())
    );

    site.attempt("agent.user = 'no-such-person'");
    let ran = Ran::of(&mut site.agent("true"), "").expect_code(125);
    assert_contains(
        &ran.stderr,
        "agent.user: there is no user \"no-such-person\"",
    );
}

on_hosts!(a_plain_user_is_told_that_user_needs_root: as_a_user = User);
fn a_plain_user_is_told_that_user_needs_root(site: Site) {
    site.attempt("agent.user = '61999'");
    let ran = Ran::of(&mut site.agent("touch ran"), "").expect_code(125);
    assert_contains(&ran.stderr, "needs mcp-valet to run as root");
    assert!(!site.scratch.path("ran").exists());
}

#[test]
fn root_loses_the_disks_and_the_capabilities_that_reach_past_a_mount() {
    let Some(site) = Site::of_real_root() else {
        return;
    };
    let devices = fs::read_dir("/dev").unwrap().flatten();
    let disks = devices.filter(|device| device.file_type().unwrap().is_block_device());
    let disks = disks.count();
    // Nothing is opened: the node has a number set aside for experiments.
    let script = "find /dev -maxdepth 1 -exec test -b {} ';' -print | wc -l; \
                  mknod node b 240 0 && echo made; rm -f node; \
                  touch given && chown 1:1 given && echo gave; grep CapPrm /proc/self/status";
    site.attempt("");
    let ran = Ran::of(&mut site.agent(script), "").expect_code(0);
    assert_eq!(ran.stdout, "0\ngave\nCapPrm:\t00000000a00405fb\n");
    site.attempt("agent.isolation = 'none'");
    let seen = Ran::of(&mut site.agent(script), "").stdout;
    assert!(seen.lines().next().unwrap().parse::<usize>().unwrap() >= disks);
    assert_contains(&seen, "made");
}

on_hosts!(a_server_with_a_secret_starts_in_a_private_empty_folder: all);
fn a_server_with_a_secret_starts_in_a_private_empty_folder(site: Site) {
    let lister =
        "[servers.lister]\ncommand = './lister'\nenv.T = '${secret:token}'\ndefault = 'allow'";
    site.attempt(&format!("{TWO_SERVERS}{lister}"));
    let script =
        site.expand("#!/bin/sh\n{ ls -A; stat -c %a .; } >$WORK/out/listing; exec $FIXTURE");
    site.scratch.write("out/listing", "");
    let lister = site.scratch.write("lister", script);
    fs::set_permissions(lister, fs::Permissions::from_mode(0o755)).unwrap();

    let mut serve = Serve::start(&mut site.shell("exec $VALET serve"));
    let mut cwd = |slug| std::path::PathBuf::from(serve.client(slug).text("cwd", json!({})));
    assert_eq!(cwd("plain"), site.scratch.work());
    let private = cwd("trusted");
    assert!(!private.starts_with(site.scratch.work()));
    assert_eq!(
        fs::read_to_string(site.scratch.path("out/listing")).unwrap(),
        "700\n"
    );
    serve
        .client("trusted")
        .text("write_file", json!({"path": "note", "text": "x"}));
    let refusing = matches!(site.host, Host::Refusing | Host::RefusingRoot);
    assert_eq!(private.join("note").exists(), refusing);
    serve.finish().expect_code(0);
    assert!(!private.exists());
}

on_hosts!(a_failure_in_the_private_folder_hints_at_cwd: as_a_user = User);
fn a_failure_in_the_private_folder_hints_at_cwd(site: Site) {
    site.scratch
        .write("server.sh", site.expand("exec $FIXTURE"));
    let attempt = "secrets.t.value = 'a-made-up-token-0123456789'\n[servers.s]\ncommand = 'sh'\n\
                   args = ['server.sh']\nenv.T = '${secret:t}'\ndefault = 'allow'\nrequired = true";
    site.attempt(attempt);
    let ran = Ran::of(&mut site.agent("true"), "").expect_code(125);
    assert_contains(&ran.stderr, "set `cwd`");
    site.attempt(&format!("{attempt}\ncwd = '.'"));
    Ran::of(&mut site.agent("true"), "").expect_code(0);
}

on_hosts!(a_server_with_a_secret_finds_no_program_in_the_workspace: as_a_user = User);
fn a_server_with_a_secret_finds_no_program_in_the_workspace(site: Site) {
    fs::create_dir(site.scratch.path("bin")).unwrap();
    std::os::unix::fs::symlink(&site.fixture, site.scratch.path("bin/planted")).unwrap();
    let path = "$WORK/bin:$WORK/not/yet:/usr/bin:/bin";
    site.attempt(TWO_SERVERS);
    let mut serve = Serve::start(&mut site.shell(&format!("PATH={path} exec $VALET serve")));
    let mut path_of = |slug| serve.client(slug).text("env", json!({"name": "PATH"}));
    assert_eq!(path_of("plain"), site.expand(path));
    assert_eq!(path_of("trusted"), "/usr/bin:/bin");

    let attempt = "secrets.t.value = 'a-made-up-token-0123456789'\n[servers.s]\n\
                   command = 'planted'\nenv.T = '${secret:t}'\ndefault = 'allow'\nrequired = true";
    let run = |setting: &str, more: &str| {
        site.attempt(&format!("{attempt}\n{more}"));
        let script = format!("{setting} PATH={path} exec $VALET run -- true");
        Ran::of(&mut site.shell(&script), "")
    };
    let refused = run("", "").expect_code(125);
    assert_contains(&refused.stderr, "its PATH leaves out");
    run("", "cwd = '.'").expect_code(0);
    run("", "env.PATH = '$WORK/bin'").expect_code(0);
    run("HOME=$WORK", "env.PATH = '$WORK/bin'").expect_code(0);
    let at_home = run("HOME=$WORK", "[agent]\nprotect = []").expect_code(0);
    assert_contains(&at_home.stderr, "HOME is inside the workspace");
}

on_hosts!(kernel_settings_that_were_read_only_stay_so: as_a_user = User);
fn kernel_settings_that_were_read_only_stay_so(site: Site) {
    site.attempt("");
    // This setting belongs to the agent's own pid namespace.
    let script = "$FIXTURE host sealed-root $VALET run -- \
                  sh -c 'echo $PPID; echo 9 >/proc/sys/kernel/ns_last_pid'";
    let ran = Ran::of(&mut site.shell(script), "");
    assert_eq!(ran.stdout, "1\n", "{}", ran.stderr);
    assert_contains(&ran.stderr, "Read-only file system");
}
