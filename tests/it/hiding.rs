//! Hidden paths of every shape, and the work that goes on around them.
#![cfg(target_os = "linux")]

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{ChildStdout, Command};

use serde_json::json;

use crate::support::hosts::{Site, on_hosts};
use crate::support::scratch::{Reaped, spawn_piped};
use crate::support::{Ran, Serve, assert_contains, wait_until};

/// An agent that runs each line that it is sent.
pub struct Agent(pub Reaped, BufReader<ChildStdout>);

impl Agent {
    pub const SCRIPT: &str =
        "while read -r line; do printf '%s\\n' \"$(eval \"$line\" 2>/dev/null)\"; done";

    pub fn start(site: &Site) -> Self {
        Self::of(&mut site.agent(Self::SCRIPT))
    }

    /// For a command whose agent is [`Self::SCRIPT`].
    pub fn of(command: &mut Command) -> Self {
        let mut child = spawn_piped(command);
        let stdout = BufReader::new(child.0.stdout.take().unwrap());
        let mut agent = Self(child, stdout);
        assert_eq!(agent.ask("echo up"), "up");
        agent
    }

    /// The command must print at most one line.
    pub fn ask(&mut self, command: &str) -> String {
        writeln!(self.0.0.stdin.as_mut().unwrap(), "{command}").unwrap();
        let mut line = String::new();
        assert!(
            self.1.read_line(&mut line).unwrap() > 0,
            "the agent has ended"
        );
        line.trim_end().to_owned()
    }
}

on_hosts!(a_kubernetes_secret_stays_hidden_through_a_rotation: hiding);
fn a_kubernetes_secret_stays_hidden_through_a_rotation(site: Site) {
    let scratch = &site.scratch;
    let publish = |version: &str| {
        scratch.write(
            &format!("volume/..{version}/token"),
            "a-made-up-token-0123456789",
        );
        symlink(format!("..{version}"), scratch.path("volume/..data_tmp")).unwrap();
        fs::rename(
            scratch.path("volume/..data_tmp"),
            scratch.path("volume/..data"),
        )
        .unwrap();
    };
    publish("1");
    symlink("..data/token", scratch.path("volume/token")).unwrap();
    site.attempt("secrets.token.file = 'volume/token'");
    let mut agent = Agent::start(&site);
    let look = "cat volume/token volume/..data/token volume/..1/token volume/..2/token";
    assert_eq!(agent.ask(look), "");
    publish("2");
    fs::remove_dir_all(scratch.path("volume/..1")).unwrap();
    assert_eq!(agent.ask(look), "");
}

on_hosts!(links_are_followed_and_held_in_place: hiding);
fn links_are_followed_and_held_in_place(site: Site) {
    let scratch = &site.scratch;
    fs::create_dir(scratch.path("credentials")).unwrap();
    symlink(scratch.write("vault/a", "secret a"), scratch.path("link")).unwrap();
    symlink(
        scratch.write("vault/b", "secret b"),
        scratch.path("credentials/b"),
    )
    .unwrap();
    scratch.write("vault/c", "public");
    site.attempt("credentials_dir = 'credentials'\nsecrets.a.file = 'link'");
    let mut agent = Agent::start(&site);
    assert_eq!(agent.ask("cat link credentials/b vault/*"), "public");
    assert_eq!(
        agent.ask("rm link || mv vault moved || rm vault/a || echo held"),
        "held"
    );
    assert_eq!(
        agent.ask("echo x > vault/a || touch credentials/new || echo read-only"),
        "read-only"
    );
}

on_hosts!(a_path_that_appears_or_is_replaced_later_is_covered: hiding);
fn a_path_that_appears_or_is_replaced_later_is_covered(site: Site) {
    let scratch = &site.scratch;
    scratch.write("token", "first");
    site.attempt("agent.hide = ['token', 'not/yet/there']");
    let mut agent = Agent::start(&site);
    assert!(!scratch.path("not").exists(), "nothing is made on the host");
    for value in ["second", "third"] {
        fs::rename(scratch.write("draft", value), scratch.path("token")).unwrap();
        wait_until("the new file is covered", || {
            agent.ask("cat token").is_empty()
        });
    }
    scratch.write("not/yet/there/key", "late");
    scratch.write("not/yet/beside", "public");
    wait_until("the new folder is covered", || {
        agent.ask("cat not/yet/there/key").is_empty()
    });
    assert_eq!(agent.ask("cat not/yet/beside"), "public");
}

on_hosts!(a_folder_that_was_locked_at_the_start_cannot_be_opened_later: as_a_user = User);
fn a_folder_that_was_locked_at_the_start_cannot_be_opened_later(site: Site) {
    site.scratch.write("locked/token", "secret");
    site.attempt("agent.hide = ['locked/token']");
    let mut agent = site.agent("chmod 700 locked; cat locked/token");
    let set =
        |mode| fs::set_permissions(site.scratch.path("locked"), PermissionsExt::from_mode(mode));
    set(0).unwrap();
    assert_eq!(Ran::of(&mut agent, "").stdout, "");
    set(0o700).unwrap();
}

on_hosts!(a_workspace_inside_a_hidden_folder_stays_usable: hiding);
fn a_workspace_inside_a_hidden_folder_stays_usable(site: Site) {
    site.scratch.write("../home/key", "secret");
    site.scratch.write(".env", "secret");
    site.scratch.write("source", "public");
    site.attempt("agent.hide = ['$ROOT', '$ROOT/home', '.env']");
    let mut agent = Agent::start(&site);
    assert_eq!(agent.ask("ls .."), "work");
    assert_eq!(
        agent.ask(&site.expand("cat .env ../home/key $ROOT/home/key $WORK/source")),
        "public"
    );
    agent.ask("echo made > new");
    assert_eq!(
        fs::read_to_string(site.scratch.path("new")).unwrap(),
        "made\n"
    );
}

on_hosts!(hiding_the_workspace_itself_or_everything_is_an_error: as_a_user = User);
fn hiding_the_workspace_itself_or_everything_is_an_error(site: Site) {
    for (path, words) in [(".", "is itself hidden"), ("/", "the root folder")] {
        site.attempt(&format!("agent.hide = ['{path}']"));
        assert_contains(
            &Ran::of(&mut site.agent("true"), "").expect_code(125).stderr,
            words,
        );
    }
}

on_hosts!(reveal_shows_a_hidden_path_to_one_server_only: hiding);
fn reveal_shows_a_hidden_path_to_one_server_only(site: Site) {
    let paths =
        ["cloud/key", "cloud/other", "kubeconfig"].map(|name| site.scratch.write(name, name));
    site.attempt(
        "agent.hide = ['cloud', 'kubeconfig']\n\
         servers.told = { command = '$FIXTURE', default = 'allow', reveal = ['cloud/key', 'kubeconfig'] }\n\
         servers.other = { command = '$FIXTURE', default = 'allow' }",
    );
    let mut serve = Serve::start(&mut site.shell("exec $VALET serve"));
    let mut reads = |slug| {
        let mut client = serve.client(slug);
        paths.each_ref().map(|path| {
            let answer = client.call("read_file", json!({"path": path})).to_string();
            answer.contains("\"cloud/") || answer.contains("\"kubeconfig")
        })
    };
    assert_eq!(reads("told"), [true, false, true]);
    assert_eq!(reads("other"), [false; 3]);
    let cwd = serve.client("told").text("cwd", json!({}));
    assert_ne!(cwd, site.expand("$WORK"), "it counts as having a secret");
}

const RESTARTING: &str = "servers.s = { command = '$FIXTURE', default = 'allow' }";

on_hosts!(no_server_restarts_while_a_hidden_path_is_moved: hiding);
fn no_server_restarts_while_a_hidden_path_is_moved(site: Site) {
    let scratch = &site.scratch;
    site.attempt(&format!("agent.hide = ['keys/token']\n{RESTARTING}"));
    for (from, to, loot) in [("keys", "a", "a/token"), ("keys/token", "b", "b")] {
        scratch.write("keys/token", "made-up");
        let mut serve = Serve::start(&mut site.shell("exec $VALET serve"));
        let mut client = serve.client("s");
        fs::rename(scratch.path(from), scratch.path(to)).unwrap();
        scratch.write("keys/token", "a decoy");
        assert_eq!(client.text("read_file", json!({"path": loot})), "");
        client.error("crash", json!({}));
        let answer = client.call("read_file", json!({"path": loot})).to_string();
        assert!(!answer.contains("made-up"), "{answer}");
        serve.wait_for_stderr("was moved during this attempt");
    }
}

on_hosts!(a_server_restarts_after_a_hidden_file_is_rotated: hiding);
fn a_server_restarts_after_a_hidden_file_is_rotated(site: Site) {
    let token = site.scratch.write("token", "first");
    site.attempt(&format!("agent.hide = ['token']\n{RESTARTING}"));
    let mut serve = Serve::start(&mut site.shell("exec $VALET serve"));
    let mut client = serve.client("s");
    fs::rename(site.scratch.write("draft", "second"), &token).unwrap();
    client.error("crash", json!({}));
    assert_eq!(client.text("read_file", json!({"path": token})), "");
}

on_hosts!(a_link_in_place_of_the_workspace_reveals_nothing: hiding);
fn a_link_in_place_of_the_workspace_reveals_nothing(site: Site) {
    let (root, work) = (site.scratch.root(), site.scratch.work());
    site.scratch.write("../vault/key", "made-up");
    site.attempt(&format!("agent.hide = ['$ROOT/vault']\n{RESTARTING}"));
    let mut serve = Serve::start(&mut site.shell("exec $VALET serve"));
    let mut client = serve.client("s");
    let key = root.join("vault/key");
    fs::rename(&work, root.join("elsewhere")).unwrap();
    symlink(&key, &work).unwrap();
    client.error("crash", json!({}));
    let answer = client.call("read_file", json!({"path": key})).to_string();
    assert_contains(&answer, "No such file");
}

on_hosts!(work_goes_on_around_a_hidden_file: hiding);
fn work_goes_on_around_a_hidden_file(site: Site) {
    site.scratch.write("config/token", "secret");
    site.scratch.write("config/settings", "public");
    site.attempt("agent.hide = ['config/token']\nsecrets.none.file = '/dev/null'");
    // `ln` has no fall-back, so it shows that no mount lies between the folders.
    let script = "set -e; ln config/settings linked; mv config/settings .; touch config/new; \
                  echo x >/dev/null; cat linked; sleep 60 & kill $!; test -d /proc/$$";
    assert_eq!(
        Ran::of(&mut site.agent(script), "").expect_code(0).stdout,
        "public"
    );
}

on_hosts!(odd_names_are_hidden_too: as_a_user = User);
fn odd_names_are_hidden_too(site: Site) {
    site.scratch.write("sp ace/ü,\\x/token", "secret");
    site.attempt("agent.hide = ['sp ace/ü,\\x/token']");
    let ran = Ran::of(&mut site.agent("cat sp*/*/token"), "").expect_code(0);
    assert_eq!(ran.stdout, "");
}
