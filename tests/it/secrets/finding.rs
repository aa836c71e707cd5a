//! Which attempt file is used without `-c`, and what is asked and shown about it.

use std::fs;

use crate::support::{Ran, Scratch, assert_contains};

const USER_FILE: &str = "../home/.config/mcp-valet/valet.toml";

fn named(slug: &str) -> String {
    format!("servers.{slug} = {{ command = 'x', default = 'allow' }}")
}

#[test]
fn the_nearest_file_in_the_repository_is_used_and_else_the_users() {
    let scratch = Scratch::new();
    scratch.write("a/b/keep", "");
    let plan = || {
        Ran::of(
            scratch.command(&["plan"]).current_dir(scratch.path("a/b")),
            "",
        )
    };
    scratch.write("../valet.toml", named("outside"));
    assert_contains(&plan().expect_code(2).stderr, "mcp-valet init");
    scratch.write(".mcp.json", r#"{"global": {"command": "x"}}"#);
    let user_file = scratch.root().join("home/.config/mcp-valet/valet.toml");
    scratch
        .run(&["init", "-c", user_file.to_str().unwrap()])
        .expect_code(0);
    scratch.write("valet.toml", named("top"));
    assert_contains(&plan().stdout, "global");
    assert_contains(&plan().stderr, &format!("using {}", user_file.display()));
    scratch.write(".git", "gitdir: elsewhere");
    assert_contains(&plan().stdout, "top");
    scratch.write("a/valet.toml", named("middle"));
    assert_contains(&plan().stderr, "work/a/valet.toml");
    assert!(!plan().stdout.contains("top"));
    scratch.write("a/b/valet.toml", named("own"));
    assert_eq!(plan().expect_code(0).stderr, "");
    for path in ["valet.toml", "a/valet.toml", "a/b/valet.toml"] {
        fs::remove_file(scratch.path(path)).unwrap();
    }
    assert_contains(&plan().stdout, "global");
}

#[test]
fn an_agent_cannot_choose_the_next_runs_file() {
    let scratch = Scratch::new();
    scratch.write(USER_FILE, "");
    for script in ["echo 'unattended = true' > valet.toml", "rm valet.toml"] {
        scratch
            .run(&["run", "--", "sh", "-c", script])
            .expect_code(0);
        assert_contains(
            &scratch.run(&["run", "--", "true"]).expect_code(125).stderr,
            "work/valet.toml changed",
        );
        assert_contains(
            &scratch.run(&["check"]).expect_code(1).stdout,
            "unattended = true",
        );
        scratch.run(&["check", "--accept"]).expect_code(0);
        scratch.run(&["run", "--", "true"]).expect_code(0);
    }
}

const SIGNS_IN: &str = "secrets.t.command = ['sh', '-c', 'touch $WORK/ran; exit 1']\n\
    servers.s.url = 'http://127.0.0.1:1/mcp'\n\
    servers.s.oauth = { client_id = 'c', client_secret = '${secret:t}' }\n";

#[test]
fn login_runs_nothing_from_a_file_that_an_agent_changed() {
    let scratch = Scratch::new();
    scratch.attempt("");
    scratch.write("planted", scratch.expand(SIGNS_IN));
    scratch
        .run(&["run", "--", "cp", "planted", "valet.toml"])
        .expect_code(0);
    let login = || scratch.run(&["login", "s", "--no-browser"]).expect_code(1);
    assert_contains(&login().stderr, "valet.toml changed");
    assert!(!scratch.path("ran").exists());
}

#[test]
fn a_record_of_edits_from_the_first_release_still_counts() {
    let scratch = Scratch::new();
    let path = scratch.attempt("").into_os_string();
    let path = serde_json::json!({"Unix": path.as_encoded_bytes()});
    let record =
        format!(r#"{{"files":[{{"path":{path},"real":{path},"digest":"0a"}}],"moved":[]}}"#);
    scratch.write("../state/watched/0123", record);
    assert_contains(
        &scratch.run(&["run", "--", "true"]).expect_code(125).stderr,
        "valet.toml changed",
    );
    scratch.run(&["check", "--accept"]).expect_code(0);
    scratch.run(&["run", "--", "true"]).expect_code(0);
}

#[cfg(target_os = "linux")]
mod on_linux {
    use std::io::{Read, Write};
    use std::os::fd::OwnedFd;

    use nix::fcntl::OFlag;
    use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};

    use super::*;
    use crate::secrets::read;
    use crate::support::hosts::{Host, Site};
    use crate::support::scratch::spawn_piped;
    use crate::support::{BINARY, fixture};

    /// Runs mcp-valet on a terminal, types `answer` at each prompt, and gives its status and screen.
    fn typed(scratch: &Scratch, args: &[&str], answer: &str) -> (i32, String) {
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let (mut command, model) = (std::process::Command::new(fixture()), scratch.command(&[]));
        command
            .env_clear()
            .envs(model.get_envs().map(|(name, value)| (name, value.unwrap())));
        command
            .args(["session", &ptsname_r(&master).unwrap(), BINARY])
            .args(args);
        let mut child = spawn_piped(command.current_dir(scratch.work()));
        let (mut terminal, answer) = (fs::File::from(OwnedFd::from(master)), answer.to_owned());
        let screen = std::thread::spawn(move || {
            let (mut screen, mut chunk) = (String::new(), [0; 4096]);
            while let Ok(count @ 1..) = terminal.read(&mut chunk) {
                screen += &String::from_utf8_lossy(&chunk[..count]);
                if screen.ends_with("[y/N] ") || screen.ends_with("(not shown): ") {
                    terminal.write_all(answer.as_bytes()).unwrap();
                }
            }
            screen
        });
        (child.wait().unwrap(), screen.join().unwrap())
    }

    const RUN: &[&str] = &["run", "--", "true"];
    const CLONED: &str = "secrets.t.command = ['sh', '-c', 'touch $WORK/ran; echo a-made-up-token']\n\
        secrets.v.value = 'LEAK-in-the-file'\n\
        [servers.s]\ncommand = '$FIXTURE'\nargs = [\"\\u001b[2J\"]\nenv.T = '${secret:t}'\ndefault = 'allow'\n";

    #[test]
    fn a_found_file_shows_what_it_would_do_and_asks_once() {
        let scratch = Scratch::new();
        scratch.attempt(CLONED);
        for (args, code) in [(RUN, 125), (&["check"], 1), (&["serve"], 1)] {
            let (status, screen) = typed(&scratch, args, "n\n");
            assert_eq!(status, code, "{screen}");
            assert_contains(&screen, "run unconfined, for the secret t: sh -c 'touch /");
            assert_contains(&screen, "run the server s: 'T=${secret:t}'");
            assert!(
                !screen.contains("LEAK")
                    && !screen.contains('\x1b')
                    && !scratch.path("ran").exists()
            );
        }
        scratch.run(RUN).expect_code(0);
        assert_eq!(
            typed(&scratch, &["run", "-c", "valet.toml", "--", "true"], "n\n").0,
            0
        );
        assert_eq!(typed(&scratch, RUN, "n\n").0, 125);
        assert_eq!(typed(&scratch, RUN, "y\n").0, 0);
        scratch.attempt(&format!("{CLONED}deny = ['crash']"));
        assert_eq!(typed(&scratch, RUN, "n\n").0, 0);

        scratch.attempt(&format!("approver = ['pulled']\n{CLONED}"));
        scratch.write(".mcp.json", r#"{"added": {"command": "true"}}"#);
        scratch.run(&["init", "--add"]).expect_code(0);
        let (status, screen) = typed(&scratch, RUN, "n\n");
        assert_contains(&screen, "+approver = ['pulled']");
        assert_eq!(status, 125, "{screen}");
    }

    #[test]
    fn a_found_file_that_only_opens_something_is_asked_about() {
        let scratch = Scratch::new();
        scratch.attempt("agent = { protect = [], reveal = ['~/notes'] }");
        let (status, screen) = typed(&scratch, RUN, "n\n");
        assert_contains(&screen, "- set agent.protect = []");
        assert_contains(&screen, r#"- set agent.reveal = ["~/notes"]"#);
        assert_eq!(status, 125);
    }

    #[test]
    fn login_asks_about_a_found_file_before_it_reads_a_secret() {
        let scratch = Scratch::new();
        scratch.attempt(SIGNS_IN);
        for (answer, runs) in [("n\n", false), ("y\n", true)] {
            let (_, screen) = typed(&scratch, &["login", "s", "--no-browser"], answer);
            assert_contains(&screen, "Do you trust it?");
            assert_eq!(scratch.path("ran").exists(), runs, "{screen}");
        }
    }

    #[test]
    fn each_new_way_for_a_secret_to_leave_is_asked_about() {
        let scratch = Scratch::new();
        let text = |more: &str| format!("secrets.t.stored = 't'\n{more}");
        let remote = |more: &str| format!("servers.s.url = 'http://127.0.0.1:1/mcp{more}");
        let signs_in =
            remote("'\nservers.s.oauth = { client_id = 'c', client_secret = '${secret:t}' }");
        scratch.attempt(&text(""));
        assert_eq!(typed(&scratch, RUN, "y\n").0, 0);
        for (more, shown) in [
            (
                "agent.env.NODE_OPTIONS = '-r ./x.js'".to_owned(),
                "agent.env.NODE_OPTIONS:",
            ),
            (
                "secrets.t.hosts = ['GET *.a.test/b']".to_owned(),
                "GET *.a.test/b",
            ),
            (
                "otlp = { url = 'http://127.0.0.1:1/t', headers.K = '${secret:t}' }".to_owned(),
                "otlp.headers.K",
            ),
            (remote("?k=${secret:t}'"), "k=${secret:t}"),
            (remote("'\nservers.s.ca_file = 'theirs.pem'"), "theirs.pem"),
            (signs_in, "servers.s.oauth.client_secret"),
        ] {
            scratch.attempt(&text(&more));
            let (status, screen) = typed(&scratch, RUN, "n\n");
            assert_contains(&screen, "Do you accept the change?");
            assert_contains(&screen, shown);
            assert_eq!(status, 125, "{screen}");
        }
    }

    #[test]
    fn each_format_of_an_acceptance_still_counts() {
        let scratch = Scratch::new();
        scratch.attempt("secrets.a.env = 'A'\napprover = ['true']\nservers.s.command = 'x'");
        assert_eq!(typed(&scratch, RUN, "y\n").0, 0);
        let record = fs::read_dir(scratch.state_dir().join("accepted"))
            .unwrap()
            .next()
            .unwrap();
        let record = record.unwrap().path();
        let text = read(&scratch, "valet.toml");
        for frozen in [
            include_str!("../../../fixtures/secrets-v1/accepted.json"),
            include_str!("../../../fixtures/accepted-v2.json"),
        ] {
            fs::write(&record, frozen).unwrap();
            scratch.attempt(&text.replace("'true'", "'other'"));
            assert_contains(&scratch.run(RUN).expect_code(125).stderr, "other");
            scratch.attempt(&text);
            assert_eq!(typed(&scratch, RUN, "n\n").0, 0);
            scratch.attempt(&format!("{text}\nservers.s.default = 'allow'"));
            assert_contains(
                &scratch.run(RUN).expect_code(125).stderr,
                "servers.s.default",
            );
            scratch.attempt(&text);
        }
    }

    #[test]
    fn a_record_that_cannot_be_read_lets_no_weaker_file_through() {
        let scratch = Scratch::new();
        scratch.attempt("");
        scratch.run(&["check", "--accept"]).expect_code(0);
        let mut records = fs::read_dir(scratch.state_dir().join("accepted")).unwrap();
        let record = records.next().unwrap().unwrap().path();
        scratch.attempt("agent.protect = []");
        for (text, why) in [(r#"{"version": 99}"#, "format 99"), ("", "is damaged")] {
            let is_newer = !text.is_empty();
            fs::write(&record, text).unwrap();
            for run in [RUN, &["run", "-c", "valet.toml", "--", "true"]] {
                let refused = scratch.run(run).expect_code(125).stderr;
                assert_contains(&refused, why);
                assert_eq!(refused.contains("Delete that record"), is_newer);
                assert_contains(&refused, "- set agent.protect = []");
            }
            let accepted = scratch.run(&["check", "--accept"]);
            accepted.expect_code(is_newer.into());
            assert_eq!(fs::read_to_string(&record).unwrap() == text, is_newer);
        }
        scratch.run(RUN).expect_code(0);
    }

    #[test]
    fn init_offers_the_move_and_its_file_needs_no_acceptance() {
        for (answer, stays) in [("n\n", true), ("y\n", false)] {
            let scratch = Scratch::new();
            scratch.write(
                ".mcp.json",
                scratch.expand(r#"{"s": {"command": "$FIXTURE", "env": {"TOKEN": "LEAK-1234"}}}"#),
            );
            assert_eq!(typed(&scratch, &["init"], answer).0, 0);
            assert_eq!(read(&scratch, ".mcp.json").contains("LEAK"), stays);
            let (status, screen) = typed(&scratch, RUN, "n\n");
            assert!(status == 0 && !screen.contains("[y/N]"), "{screen}");
            assert_eq!(screen.contains("TOKEN is not set"), stays, "{screen}");
        }
    }

    #[test]
    fn the_prompt_for_a_secret_shows_nothing_and_takes_no_half_key() {
        let scratch = Scratch::new();
        for (keys, code) in [
            ("LEAK-typed\n", 0),
            ("-----BEGIN KEY-----\nLEAK\n", 2),
            ("LEAK\x03", 130),
        ] {
            let (status, screen) = typed(&scratch, &["secret", "set", "a"], keys);
            assert!(
                status == code && !screen.contains("LEAK"),
                "{status} {screen}"
            );
            assert_contains(&read(&scratch, "../state/secrets/a.json"), "\"LEAK-typed\"");
        }
    }

    #[test]
    fn the_question_about_a_change_shows_it_without_any_secret() {
        let scratch = Scratch::new();
        let text = "secrets.v.value = \"LEAK one\"\n# ghp_LEAK0123456789abc\n[servers.s]\n\
                    command = '$FIXTURE'\nenv.API_KEY = 'LEAK'\nenv.DB = 'pg://me:LEAK@db'\ndefault = 'confirm'\n";
        scratch.attempt(text);
        let mut agent = crate::support::scratch::spawn_piped(&mut scratch.command(&[
            "run",
            "--",
            "sh",
            "-c",
            "echo; cat",
        ]));
        agent
            .0
            .stdout
            .as_mut()
            .unwrap()
            .read_exact(&mut [0])
            .unwrap();
        // After a kill, any edit may be the agent's.
        drop(agent);
        scratch.attempt(&text.replace("confirm", "allow").replace("one", "two"));
        let (status, screen) = typed(&scratch, RUN, "y\n");
        for line in [
            "-default = 'confirm'",
            "+default = 'allow'",
            "-secrets.v.value = [hidden",
            "+secrets.v.value = [hidden",
        ] {
            assert_contains(&screen, line);
        }
        assert!(
            status == 0 && !screen.contains("LEAK") && screen.matches("[y/N]").count() == 1,
            "{screen}"
        );
    }

    #[test]
    fn no_agent_starts_on_a_full_disk() {
        let Some(site) = Site::new(Host::Root) else {
            return;
        };
        site.attempt("");
        // A small disk of its own, in a mount namespace that ends with the script.
        let script =
            "mkdir $ROOT/state; mount -t tmpfs -o size=64k,nr_inodes=64 disk $ROOT/state || exit
            run() { $VALET run -- sh -c \"$1\"; printf '%s ' $?; }
            cat /dev/zero > $ROOT/state/full
            run 'touch ran'; rm $ROOT/state/full; run true
            for n in $(seq 64); do touch $ROOT/state/$n; done; run true";
        let mut shell = site.shell("exec unshare -m sh -c \"$0\"");
        let ran = Ran::of(shell.arg(site.expand(script)), "");
        assert_eq!(ran.stdout, "125 0 125 ", "{}", ran.stderr);
        assert!(!site.scratch.path("ran").exists());
        assert_contains(&ran.stderr, "make room in");
    }
}
