//! `[defaults]`, and the file that a git worktree uses.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{BINARY, Ran, Scratch, Serve, assert_contains, fixture};

const PROXY: &str = "http://127.0.0.1:3128";

#[test]
fn every_server_gets_the_defaults_beside_its_own() {
    let scratch = Scratch::new();
    let notes = scratch.write("../home/notes/a.txt", "shown");
    scratch.attempt(
        "[defaults]\npass_env = ['FOR_ALL']\nread = ['~/notes']\n\
         [servers.a]\ncommand = '$FIXTURE'\npass_env = ['FOR_A']\ndefault = 'allow'\n\
         [servers.b]\ncommand = '$FIXTURE'\nenv = { FOR_ALL = 'own' }\ndefault = 'allow'",
    );
    let mut command = scratch.command(&["serve"]);
    let mut serve = Serve::start(command.envs([("FOR_ALL", "all"), ("FOR_A", "a")]));
    for (slug, values) in [("a", ["all", "a"]), ("b", ["own", ""])] {
        let mut client = serve.client(slug);
        let got = ["FOR_ALL", "FOR_A"].map(|name| client.text("env", json!({"name": name})));
        assert_eq!(got, values);
        let path = notes.canonicalize().unwrap();
        assert_eq!(client.text("read_file", json!({"path": path})), "shown");
    }
}

#[test]
fn init_writes_the_defaults_that_this_machine_needs() {
    let scratch = Scratch::new();
    let certificate = rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
    let ca = scratch.write("../home/certs/company.pem", &certificate);
    let config = json!({"mcpServers": {"s": {"command": fixture()}}});
    scratch.write(".mcp.json", config.to_string());
    let command = |args: &[&str]| {
        let mut command = scratch.command(args);
        command.env("NODE_EXTRA_CA_CERTS", ca.canonicalize().unwrap());
        command.envs([("HTTPS_PROXY", PROXY), ("MISE_DATA_DIR", "/opt/mise")]);
        command.envs([("NO_PROXY", ""), ("EDITOR", "vi")]);
        command
    };
    let draft = Ran::of(&mut command(&["init", "-c", "-"]), "").expect_code(0);
    assert_eq!(
        toml::from_str::<Value>(&draft.stdout).unwrap()["defaults"],
        json!({"pass_env": ["NODE_EXTRA_CA_CERTS", "HTTPS_PROXY", "MISE_DATA_DIR"],
            "ca_file": "~/certs/company.pem", "read": ["~/certs/company.pem"]})
    );
    scratch.write(
        "valet.toml",
        draft.stdout.replace("\"confirm\"", "\"allow\""),
    );
    let mut serve = Serve::start(&mut command(&["serve"]));
    let mut client = serve.client("s");
    let named = client.text("env", json!({"name": "NODE_EXTRA_CA_CERTS"}));
    assert_eq!(
        client.text("read_file", json!({"path": named})),
        certificate
    );

    let plain = scratch.run(&["init", "-c", "-"]).expect_code(0).stdout;
    assert!(!plain.contains("[defaults]"), "{plain}");
}

#[test]
fn a_failed_start_names_the_variables_that_the_server_lacks() {
    for (stderr, name, purpose) in [
        (
            "unable to get local issuer certificate",
            "NODE_EXTRA_CA_CERTS",
            "authority",
        ),
        ("npm error code ENOTFOUND", "https_proxy", "a proxy"),
        (
            "mise ERROR No version is set for shim",
            "MISE_DATA_DIR",
            "a version manager",
        ),
    ] {
        let scratch = Scratch::new();
        let check = |top: &str| {
            scratch.attempt(&format!(
                "{top}\n[servers.s]\ncommand = '$FIXTURE'\ndefault = 'allow'\n\
                 args = ['--stderr', '{stderr}', '--exit', '1']"
            ));
            let mut command = scratch.command(&["check", "--json"]);
            let report = Ran::of(command.env(name, "/x"), "").expect_code(1).json();
            report["problems"].to_string().replace('\\', "")
        };
        let line = format!("pass_env = [\"{name}\"]");
        let said = check("");
        assert_contains(&said, purpose);
        assert_contains(&said, &format!("Under [defaults], add {line}"));
        assert!(!check(&format!("[defaults]\n{line}")).contains(&line));
    }
}

#[test]
fn a_worktree_uses_its_main_checkouts_file() {
    let scratch = Scratch::new();
    let git = |args: &str| {
        let mut git = Command::new("git");
        git.env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin");
        git.args(["-c", "user.name=t", "-c", "user.email=t@example.com"]);
        git.args(args.split(' '))
            .current_dir(scratch.work())
            .output()
    };
    if git("init -q").is_err() {
        return crate::support::cannot_run("git is not installed");
    }
    for args in [
        "commit -q --allow-empty -m first",
        "worktree add -q ../tree",
    ] {
        assert!(git(args).unwrap().status.success());
    }
    let server = |slug: &str| format!("[servers.{slug}]\ncommand = 'x'\ndefault = 'allow'");
    scratch.write("valet.toml", server("of-main"));
    scratch.write("web/valet.toml", server("of-web"));
    let plan = |folder: &str| {
        fs::create_dir_all(scratch.path(folder)).unwrap();
        Ran::of(
            scratch.command(&["plan"]).current_dir(scratch.path(folder)),
            "",
        )
    };
    assert_contains(&plan("../tree").expect_code(0).stdout, "of-main");
    assert_contains(&plan("../tree/docs").stdout, "of-main");
    assert_contains(&plan("../tree/web").stdout, "of-web");
    scratch.attempt("[servers.s]\ncommand = '$FIXTURE'\ncwd = '.'\ndefault = 'allow'");
    let tree = scratch.root().join("tree");
    for folder in [scratch.work(), tree] {
        let mut call = scratch.command(&["run", "--", BINARY, "call", "s", "cwd"]);
        let said = Ran::of(call.current_dir(&folder), "").expect_code(0).stdout;
        assert_eq!(said.trim(), folder.to_str().unwrap());
    }
    scratch.write("../tree/valet.toml", server("of-tree"));
    assert_contains(&plan("../tree").stdout, "of-tree");

    // An agent can write such a pointer, but the main checkout does not name that folder in turn.
    fs::create_dir(scratch.path("../other")).unwrap();
    fs::copy(scratch.path("../tree/.git"), scratch.path("../other/.git")).unwrap();
    plan("../other").expect_code(2);
}
