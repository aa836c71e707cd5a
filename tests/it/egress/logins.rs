//! `[logins]`, with an agent that writes its requests by hand. tests/interop has the real tools.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use super::database::{READY, database, hash, login, password_in, url};
use super::world::{END, KEY, World, hex, sealed};
use crate::support::scratch::{Reaped, spawn_piped};
use crate::support::{Ran, Scratch, Serve, assert_contains, fixture, snapshot, wait_until};

pub const NEXT: &str = "ghp_N3xtK3y0N3xtK3y1N3xtK3y2N3xtK3y3N3xt";
pub const GITHUB: &str = "[logins.github]\nhost = 'api.test'\n";
const WITH_SECRET: &str =
    "secrets.api.file = 'key'\n[logins.github]\nhost = 'api.test'\nsecret = 'api'\n";
const JSON: &str = "Content-Type: application/json\r\n";

/// The prober, as a runner's agent.
pub struct Agent(Reaped);

impl Agent {
    pub fn start(world: &World, serve: &mut Serve) -> Self {
        let confine: Vec<String> =
            serde_json::from_value(serve.ready()["confine"].clone()).unwrap();
        let mut command = Command::new(&confine[0]);
        command.args(&confine[1..]).args([&fixture(), "prober"]);
        Self(spawn_piped(
            command.env_clear().current_dir(world.scratch.work()),
        ))
    }

    pub fn call(&mut self, tool: &str, arguments: Value) -> String {
        let child = &mut self.0.0;
        let call = json!({"id": 1, "params": {"name": tool, "arguments": arguments}});
        writeln!(child.stdin.as_mut().unwrap(), "{call}").unwrap();
        let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
        let answer: Value = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
        assert_eq!(answer["result"]["isError"], false, "{answer}");
        let text = crate::support::text_of(&answer);
        let byte = |at| char::from(u8::from_str_radix(&text[at..at + 2], 16).unwrap());
        (0..text.len()).step_by(2).map(byte).collect()
    }

    pub fn env(&mut self, name: &str) -> String {
        self.call("env", json!({"name": name}))
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.call("write", json!({"bytes": hex(bytes)}));
    }

    pub fn read(&mut self, until: &str) -> String {
        self.call("read", json!({"until": hex(until)}))
    }

    fn send(&mut self, line: &str, headers: &str, body: &str) {
        let token = self.env("GH_ENTERPRISE_TOKEN");
        self.call("open", json!({"to": "api.test:443", "tls": "api.test"}));
        self.write(format!(
            "{line} HTTP/1.1\r\nHost: api.test\r\nConnection: close\r\n{headers}\
             Authorization: token {token}\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        ));
    }

    pub fn fetch(&mut self, line: &str, headers: &str, body: &str) -> String {
        self.send(line, headers, body);
        self.read(END)
    }

    fn connect(&mut self, parameters: &str) -> String {
        let password = password_in(&self.env("DB"));
        self.call("open", json!({"to": "db.test:5432"}));
        self.write(login(parameters, &password));
        self.read(READY)
    }
}

fn start(world: &World, toml: &str) -> (Serve, Agent) {
    let mut serve = Serve::start(&mut world.command(toml, &["serve"]));
    let agent = Agent::start(world, &mut serve);
    (serve, agent)
}

fn query(text: &str) -> String {
    json!({"query": text, "variables": {"title": "Leak"}}).to_string()
}

fn push(name: &str) -> String {
    push_with(name, "ci.skip")
}

fn push_with(name: &str, option: &str) -> String {
    let section = |line: &str| format!("{:04x}{line}0000", line.len() + 4);
    let command = format!(
        "{0} {0} {name}\0 report-status push-options",
        "1".repeat(40)
    );
    section(&command) + &section(option) + "PACK"
}

#[test]
fn a_denied_request_never_reaches_the_service_however_it_is_spelt() {
    sealed(|world| {
        let rules = "default = 'allow'\n\
            deny = ['mutation drop', 'DELETE /api/v3/repos/Acme/*', \
            'push acme/api refs/heads/main', 'push My-Prefs/API.git *', 'push-option * merge*']";
        let file = format!("limits.request_bytes = 2000\n{WITH_SECRET}{rules}");
        let (_serve, mut agent) = start(&world, &file);
        let drop = query("mutation { drop }");
        let git = "Content-Type: application/x-git-receive-pack-request\r\n";
        let gzip = "Content-Encoding: gzip\r\n";
        let main = push("refs/heads/main");
        let merging = push_with("refs/heads/a", "merge_request.auto_merge");
        let in_a_string = query("{ a(b: \"&query=mutation{drop}&\") }");
        let graphql = "POST /api/graphql";
        for (line, headers, body) in [
            (graphql, JSON, &*drop),
            (graphql, JSON, &query("mutation { keep: drop }")),
            (
                graphql,
                JSON,
                &query("{ a } mutation M { b ...F } fragment F on M { drop }"),
            ),
            (graphql, JSON, &format!("[{drop}]")),
            (
                graphql,
                JSON,
                r#"{"query": "{ a }", "query": "mutation { drop }"}"#,
            ),
            (graphql, JSON, &format!("{}{drop}", " ".repeat(2000))),
            (graphql, &format!("{JSON}{gzip}"), &query("{ a }")),
            (graphql, "", "query=mutation{drop}"),
            (
                graphql,
                &format!("{JSON}Connection: content-type\r\n"),
                &in_a_string,
            ),
            (graphql, &format!("{JSON}Content_Type: \r\n"), &in_a_string),
            ("POST //API/%67raphql.json", JSON, &drop),
            ("POST /api%5Cgraphql", JSON, &drop),
            ("POST /api/glql", JSON, &drop),
            (
                "POST /api/graphql?query=mutation%7Bdrop%7D",
                JSON,
                &query("{ a }"),
            ),
            ("GET /api/graphql?query=mutation%7Bdrop%7D", "", ""),
            ("DELETE /api/v3/repos/aCME/api", "", ""),
            ("DELETE /api/v3/repos/x/%2e%2e/acme/api", "", ""),
            (
                "GET /api/v3/repos/acme/api",
                "X-HTTP-Method-Override: DELETE\r\n",
                "",
            ),
            ("POST /api/v3/repos/acme/api?_method=DELETE", "", ""),
            ("POST /api/v3/repos/acme/api", "", "_method=DELETE"),
            ("POST /acme/api.git/git-receive-pack", git, &main),
            ("POST /ACME/api/git-receive-pack/", git, &main),
            ("POST /acme/api/git-receive-pack?x", git, &main),
            ("POST /acme/api.git.git/git-receive-pack", git, &main),
            ("POST /acme/api/.git/git-receive-pack", git, &main),
            ("POST /my-prefs/api/git-receive-pack", git, &main),
            ("POST /acme/api/git-receive-pack", git, &merging),
            (
                "POST /acme/api/git-receive-pack",
                &format!("{git}{gzip}"),
                &push("refs/heads/a"),
            ),
        ] {
            assert_contains(&agent.fetch(line, headers, body), "on login:github");
            assert_eq!(world.requests(), 0, "{line} {body}");
        }
        let replies = [
            agent.fetch(graphql, JSON, &query("mutation { keep }")),
            agent.fetch(
                "POST /acme/api/git-receive-pack",
                git,
                &push("refs/heads/a"),
            ),
        ];
        assert!(
            replies
                .iter()
                .all(|it| it.ends_with(END) && !it.contains(KEY))
        );
        assert_eq!(world.last("authorization"), format!("token {KEY}"));
        assert!(
            !agent
                .call("search", json!({"folder": world.scratch.root()}))
                .contains(KEY)
        );
    });
}

#[test]
fn a_request_is_asked_about_recorded_rotated_and_revoked_as_a_call_is() {
    sealed(|world| {
        let file = format!("{WITH_SECRET}allow = ['risk:read']\ndefault = 'confirm'");
        let (mut serve, mut agent) = start(&world, &file);
        agent.send(
            "POST /api/graphql",
            JSON,
            &query("mutation { createIssue }"),
        );
        let question = serve.event("confirm");
        assert_eq!(question["server"], "login:github");
        assert_eq!(question["tool"], "mutation createIssue");
        assert_eq!(question["arguments"]["variables"]["title"], "Leak");
        assert_eq!(world.requests(), 0);
        serve.op(json!({"op": "secret", "name": "api", "value": NEXT}));
        serve.op(json!({"op": "answer", "id": question["id"], "allow": true}));
        assert!(!agent.read(END).contains(NEXT));
        assert_eq!(world.last("authorization"), format!("token {NEXT}"));
        let call = serve.event("call");
        assert_eq!([&call["server"], &call["outcome"]], ["login:github", "ok"]);

        assert!(agent.fetch("GET /user", "", "").ends_with(END));
        serve.op(json!({"op": "grants", "grant_snapshot": snapshot(&[])}));
        assert_contains(&agent.fetch("GET /user", "", ""), "on login:github");
        assert_eq!(world.requests(), 2);
    });
}

#[test]
fn a_login_is_fetched_outside_at_its_first_use_and_again_when_it_expires() {
    sealed(|world| {
        let tools = world.scratch.root().join("tools");
        let answer = tools.join("answer");
        let script = format!("#!/bin/sh\necho run >> {0}.log; cat {0}", answer.display());
        fs::create_dir(&tools).unwrap();
        fs::write(tools.join("gh"), script).unwrap();
        fs::set_permissions(tools.join("gh"), fs::Permissions::from_mode(0o755)).unwrap();
        let runs =
            || fs::read_to_string(tools.join("answer.log")).map_or(0, |it| it.lines().count());
        let mut command = world.command(&format!("{GITHUB}allow = ['risk:read']"), &["serve"]);
        command.env("PATH", format!("{}:/usr/bin:/bin", tools.display()));
        let mut serve = Serve::start(&mut command);
        let mut agent = Agent::start(&world, &mut serve);
        assert_contains(&agent.fetch("DELETE /user", "", ""), "on login:github");
        assert_eq!(runs(), 0);

        assert_contains(&agent.fetch("GET /user", "", ""), "run `gh auth login`");
        serve.wait_for_stderr("cannot lend login:github");
        fs::write(&answer, format!("password={KEY}\npassword_expiry_utc=1\n")).unwrap();
        assert!(!agent.fetch("GET /user", "", "").contains(KEY));
        assert_eq!(world.last("authorization"), format!("token {KEY}"));
        fs::write(&answer, format!("password={NEXT}\n")).unwrap();
        for _ in 0..2 {
            agent.fetch("GET /user", "", "");
            assert_eq!(world.last("authorization"), format!("token {NEXT}"));
        }
        assert_eq!(runs(), 3);
    });
}

#[test]
fn a_session_with_a_database_is_decided_by_its_name_and_ends_with_its_grant() {
    sealed(|world| {
        let log = database();
        world.scratch.write("key", url("me", KEY));
        let file = "secrets.db = { file = 'key', hosts = ['db.test:5432'] }\n\
                    agent.env.DB = '${secret:db}'\n\
                    logins.postgres = { secret = 'db', allow = ['connect app'] }";
        let (mut serve, mut agent) = start(&world, file);
        for parameters in ["user me", "user me database app replication 1"] {
            assert_contains(&agent.connect(parameters), "mcp-valet: \"connect");
        }
        assert!(agent.connect("user me database app").ends_with(READY));
        assert_eq!(*log.lock().unwrap(), [hash("me", KEY)]);
        serve.op(json!({"op": "grants", "grant_snapshot": snapshot(&[])}));
        wait_until("the session has ended", || log.lock().unwrap().len() == 2);

        // Its secret has no way round a login that is withheld.
        let (_serve, mut agent) =
            start(&world, &format!("profile = 'p'\nprofiles.p = {{}}\n{file}"));
        assert_eq!(agent.env("DB"), "");
    });
}

#[test]
fn plan_and_check_show_each_login() {
    sealed(|world| {
        let file = format!(
            "profile = 'p'\nprofiles.p.'login:github'.allow = ['risk:read', 'push Acme/*']\n\
             logins.npm.default = 'allow'\n{GITHUB}default = 'allow'"
        );
        let run = |args: &[&str]| Ran::of(&mut world.command(&file, args), "").expect_code(0);
        let plan = run(&["plan"]).stdout;
        for part in [
            "login:github",
            "push acme/*",
            "login:npm",
            "leaves the server out",
        ] {
            assert_contains(&plan, part);
        }
        let one = |name| run(&["plan", "--call", "login:github", name, "{}"]).stdout;
        assert!(one("push acme/api refs/heads/a").starts_with("allow"));
        assert!(one("GET /user").starts_with("allow") && one("POST /user").starts_with("deny"));
        assert_contains(&run(&["check"]).stdout, "login:github");
        let logins = &run(&["check", "--json"]).json()["logins"];
        assert_eq!([&logins[0]["lent"], &logins[1]["lent"]], [true, false]);
    });
}

#[test]
fn each_mistake_in_a_login_is_refused_with_its_place() {
    for (toml, place, fix) in [
        ("[logins.githb]", "githb", "github"),
        (
            "logins.github.host = 'https://a.test'",
            "logins.github.host",
            "one host",
        ),
        (
            "logins.github.host = '*.a.test'",
            "logins.github.host",
            "one host",
        ),
        (
            "logins.github.profile = 'a'",
            "logins.github.profile",
            "only for `aws`",
        ),
        (
            "logins.npm.secret = 'a'",
            "logins.npm.secret",
            "not under `secrets`",
        ),
        (
            "logins.npm.allow = ['risk:reed']",
            "logins.npm.allow[0]",
            "read",
        ),
        (
            "logins.npm.default = 'allow'\nprofiles.p.'login:npm'.restrict = [{ tools = ['*'], max_calls = 1 }]",
            "restrict",
            "a login",
        ),
    ] {
        let scratch = Scratch::new();
        scratch.attempt(toml);
        let ran = scratch.run(&["plan"]);
        assert_ne!(ran.code, Some(0), "{toml}");
        assert_contains(&ran.stderr, place);
        assert_contains(&ran.stderr, fix);
    }
}
