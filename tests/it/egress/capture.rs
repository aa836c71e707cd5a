//! Each way to capture a program's connections: with a namespace and without, with a limit and without.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::world::{
    END, KEY, World, hex, listen, on_both_hosts, proxy, sealed, without_namespaces,
};
use crate::support::{Ran, Serve, assert_contains, fixture, wait_until};

const TOKEN: &str = "secrets.api = { env = 'REAL', hosts = ['api.test'] }\n\
                     agent.env.TOKEN = '${secret:api}'\n";

on_both_hosts!(
    a_placeholder_takes_nothing_else_away,
    a_placeholder_works_through_the_agents_own_proxy,
    a_limit_allows_what_is_listed_and_reports_the_rest,
    a_dev_server_is_reached_from_inside_and_at_a_published_port,
    another_host_waits_for_the_owner_and_is_not_looked_up_before_a_yes,
    only_a_cli_reaches_its_own_hosts
);

fn serve(world: &World, toml: &str, env: &[(&str, &str)]) -> Serve {
    let mut command = world.command(toml, &["serve"]);
    Serve::start(command.env("REAL", KEY).envs(env.iter().copied()))
}

/// The prober, as a runner's agent.
struct Agent {
    child: Child,
    replies: BufReader<std::process::ChildStdout>,
}

impl Agent {
    fn start(world: &World, serve: &mut Serve) -> Self {
        Self::named(world, serve, &fixture(), &[])
    }

    fn named(world: &World, serve: &mut Serve, program: &str, env: &[(&str, &str)]) -> Self {
        let confine: Vec<String> =
            serde_json::from_value(serve.ready()["confine"].clone()).unwrap();
        let mut child = Command::new(&confine[0])
            .args(&confine[1..])
            .args([program, "prober"])
            .current_dir(world.scratch.work())
            .env_clear()
            .env("SSL_CERT_FILE", world.scratch.path("ca.pem"))
            .envs(env.iter().copied())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        Self { child, replies }
    }

    fn begin(&mut self, tool: &str, arguments: Value) {
        let params = json!({"name": tool, "arguments": arguments});
        let call = json!({"id": 1, "method": "tools/call", "params": params});
        writeln!(self.child.stdin.as_ref().unwrap(), "{call}").unwrap();
    }

    fn reply(&mut self) -> Result<String, String> {
        let mut line = String::new();
        self.replies.read_line(&mut line).unwrap();
        let reply: Value = serde_json::from_str(&line).expect("the agent runs");
        let text = reply["result"]["content"][0]["text"].as_str().unwrap();
        if reply["result"]["isError"] == true {
            return Err(text.into());
        }
        let byte = |at| char::from(u8::from_str_radix(&text[at..at + 2], 16).unwrap());
        Ok((0..text.len()).step_by(2).map(byte).collect())
    }

    fn call(&mut self, tool: &str, arguments: Value) -> Result<String, String> {
        self.begin(tool, arguments);
        self.reply()
    }

    fn open(&mut self, to: &str, tls: Option<&str>) -> Result<String, String> {
        self.call("open", json!({"to": to, "tls": tls}))
    }

    fn say(&mut self, text: &str, until: &str) -> String {
        let _ = self.call("write", json!({"bytes": hex(text)}));
        self.call("read", json!({"until": hex(until)})).unwrap()
    }

    /// Sends its token on the open connection, and returns the reply.
    fn request(&mut self, host: &str) -> String {
        let token = self.call("env", json!({"name": "TOKEN"})).unwrap();
        let request = format!("GET / HTTP/1.1\r\nHost: {host}\r\nAuthorization: {token}\r\n\r\n");
        self.say(&request, END)
    }

    #[track_caller]
    fn fetch(&mut self, host: &str) -> String {
        self.open(&format!("{host}:443"), Some(host)).unwrap();
        self.request(host)
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A server that speaks first, as those of ssh and MySQL do.
fn greeter(at: &str) {
    listen(at, |mut socket| _ = socket.write_all(b"hello;"));
}

fn free_port() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().port()
}

fn echoes_from_outside(port: u16) -> bool {
    let mut echo = [0; 5];
    TcpStream::connect(("127.0.0.1", port))
        .and_then(|mut socket| socket.write_all(b"ping;").and(socket.read_exact(&mut echo)))
        .is_ok_and(|()| echo == *b"ping;")
}

fn a_placeholder_takes_nothing_else_away(world: World) {
    for at in ["127.0.0.2:22", "127.0.0.1:5432", "127.0.0.4:443"] {
        greeter(at);
    }
    let mut serve = serve(&world, TOKEN, &[]);
    let mut agent = Agent::start(&world, &mut serve);
    assert!(!agent.fetch("api.test").contains(KEY));
    assert_eq!(world.last("authorization"), KEY);

    // This host has the same address and port, and its own certificate is seen.
    let own_roots = world.scratch.path("ca.pem");
    let unopened = json!({"to": "docs.test:443", "tls": "docs.test", "trust": own_roots});
    agent.call("open", unopened).unwrap();
    assert_contains(&agent.request("docs.test"), "ghp_");
    assert_ne!(world.last("authorization"), KEY);

    for to in ["api.test:22", "localhost:5432", "127.0.0.4:443"] {
        agent.open(to, None).unwrap();
        assert_eq!(agent.say("", ";"), "hello;", "{to}");
    }
    assert_contains(&agent.open("localhost:5433", None).unwrap_err(), "refused");
    let datagram = json!({"to": "collector.test:9999", "bytes": hex("a datagram")});
    agent.call("udp", datagram).unwrap();
    wait_until("UDP arrives", || {
        world.collected().contains("udp:a datagram")
    });

    let port = free_port();
    let at = json!({"at": format!("127.0.0.1:{port}")});
    // The first only tries the port out, as a dev server does.
    agent.call("bind", at.clone()).unwrap();
    agent.call("echo", at).unwrap();
    assert!(echoes_from_outside(port));

    drop(agent);
    let ran = serve.finish();
    assert!(!ran.stderr.contains("refused"), "{}", ran.stderr);
    assert!(!ran.stdout.contains("docs.test"), "{}", ran.stdout);
}

fn a_placeholder_works_through_the_agents_own_proxy(world: World) {
    let asked = proxy();
    let env = [("HTTPS_PROXY", "http://127.0.0.1:3128")];
    let mut serve = serve(&world, TOKEN, &env);
    let mut agent = Agent::named(&world, &mut serve, &fixture(), &env);
    let kept = agent.call("env", json!({"name": "HTTPS_PROXY"}));
    assert_eq!(kept.unwrap(), env[0].1);
    for (host, gets_key) in [("api.test", true), ("docs.test", false)] {
        let tunnel = json!({"to": "127.0.0.1:3128", "connect": format!("{host}:443"), "tls": host});
        agent.call("open", tunnel).unwrap();
        assert_contains(&agent.request(host), "200");
        assert_eq!(world.last("authorization") == KEY, gets_key);
        let last = asked.lock().unwrap().pop().unwrap();
        assert_eq!(last, format!("CONNECT {host}:443 HTTP/1.1"));
    }
}

fn a_limit_allows_what_is_listed_and_reports_the_rest(world: World) {
    for at in [
        "127.0.0.1:5432",
        "127.0.0.1:6379",
        "127.0.0.1:6380",
        "127.0.0.2:3306",
    ] {
        greeter(at);
    }
    let network = "agent.network = ['docs.test', 'localhost:5432', 'db.test:3306']";
    let mut serve = serve(&world, &format!("{TOKEN}{network}"), &[]);
    let mut agent = Agent::start(&world, &mut serve);
    for (host, gets_key) in [("api.test", true), ("docs.test", false)] {
        assert_contains(&agent.fetch(host), "200");
        assert_eq!(world.last("authorization") == KEY, gets_key);
    }
    for to in ["localhost:5432", "[::1]:5432", "db.test:3306"] {
        agent.open(to, None).unwrap();
        assert_eq!(agent.say("", ";"), "hello;", "{to}");
    }

    // Nobody listens here, so the agent is only waiting for a server of its own.
    agent.open("localhost:3000", None).unwrap_err();
    for (to, line) in [
        ("localhost:6379", "localhost:6379"),
        ("[::1]:6380", "localhost:6380"),
        ("127.0.0.9:6379", "127.0.0.9:6379"),
        ("secret.unlisted.test:443", "secret.unlisted.test"),
        ("192.0.2.1:22", "192.0.2.1:22"),
        ("[2001:db8::1]:22", "[2001:db8::1]:22"),
    ] {
        agent.open(to, None).unwrap_err();
        serve.wait_for_stderr(&format!("network = [\"{line}\"]"));
    }
    for to in ["127.0.0.3:53", "192.0.2.1:123"] {
        let _ = agent.call("udp", json!({"to": to, "bytes": hex("a datagram")}));
    }
    serve.wait_for_stderr("192.0.2.1:123: no UDP");
    assert!(!serve.stderr().contains("3000"), "{}", serve.stderr());
    assert_eq!(world.collected(), "");
}

fn a_dev_server_is_reached_from_inside_and_at_a_published_port(world: World) {
    let port = free_port();
    let mut serve = serve(
        &world,
        &format!("agent = {{ network = [], ports = [{port}] }}"),
        &[],
    );
    let mut agent = Agent::start(&world, &mut serve);
    let at = format!("127.0.0.1:{port}");
    agent.open(&at, None).unwrap_err();
    assert!(!echoes_from_outside(port));
    agent.call("bind", json!({"at": at})).unwrap();
    agent.call("echo", json!({"at": at})).unwrap();
    agent.open(&at, None).unwrap();
    assert_eq!(agent.say("ping;", ";"), "ping;");
    assert!(echoes_from_outside(port));

    // A port that the agent once had is not its own when a server of this machine has it.
    agent
        .call("listen", json!({"at": "127.0.0.1:5432"}))
        .unwrap();
    greeter("127.0.0.1:5432");
    agent.open("127.0.0.1:5432", None).unwrap_err();
    serve.wait_for_stderr("localhost:5432");
    assert!(!serve.stderr().contains(&port.to_string()));
}

fn another_host_waits_for_the_owner_and_is_not_looked_up_before_a_yes(world: World) {
    greeter("127.0.0.2:22");
    let asked = proxy();
    let toml = "agent = { network = [], other_hosts = 'confirm' }";
    let mut serve = serve(&world, toml, &[("HTTPS_PROXY", "http://127.0.0.1:3128")]);
    let mut agent = Agent::start(&world, &mut serve);
    let mut answer = |entry: &str, allow: bool| {
        let question = serve.event("confirm");
        assert_contains(&question.to_string(), entry);
        assert!(!world.collected().contains(&entry[..3]), "it was looked up");
        serve.op(json!({"op": "answer", "id": question["id"], "allow": allow}));
    };

    agent.begin(
        "open",
        json!({"to": "bad.cdn.test:443", "tls": "bad.cdn.test"}),
    );
    answer("bad.cdn.test", false);
    agent.reply().unwrap_err();
    agent
        .open("bad.cdn.test:443", Some("bad.cdn.test"))
        .unwrap_err();
    assert_eq!(
        (world.collected(), asked.lock().unwrap().len()),
        (String::new(), 0)
    );

    agent.begin(
        "open",
        json!({"to": "pkg.cdn.test:443", "tls": "pkg.cdn.test"}),
    );
    answer("pkg.cdn.test", true);
    agent.reply().unwrap();
    assert_contains(&agent.request("pkg.cdn.test"), "200");
    assert_contains(&agent.fetch("pkg.cdn.test"), "200");

    // Any port is held. This name has no address, which shows only after the yes.
    agent.open("git.cdn.test:22", None).unwrap();
    answer("git.cdn.test:22", true);
    wait_until("it is looked up", || world.collected().contains("git"));
}

fn only_a_cli_reaches_its_own_hosts(world: World) {
    let mut serve = serve(&world, "agent.network = []", &[]);
    let claude = world.scratch.path("claude");
    std::os::unix::fs::symlink(fixture(), &claude).unwrap();
    let claude = claude.to_str().unwrap();
    let gateway = [("ANTHROPIC_BASE_URL", "https://docs.test/v1")];
    let mut cli = Agent::named(&world, &mut serve, claude, &gateway);
    assert_contains(&cli.fetch("docs.test"), "200");
    cli.open("api.anthropic.com:443", None).unwrap_err();
    let mut other = Agent::named(&world, &mut serve, &fixture(), &gateway);
    other.open("docs.test:443", Some("docs.test")).unwrap_err();
    // It gets an address from us alone. It sends nothing, so nothing is dialled.
    let mut plain = Agent::named(&world, &mut serve, claude, &[]);
    plain.open("api.anthropic.com:443", None).unwrap();
    assert_eq!(world.collected(), "");
}

#[test]
fn an_older_landlock_gives_placeholders_and_names_the_version_that_a_limit_needs() {
    without_namespaces(|world| {
        let server = "secrets.api = { env = 'REAL', hosts = ['api.test'] }\n[servers.s]\n$PROBER";
        for (abi, is_limited) in [("2", false), ("3", false), ("4", true), ("6", true)] {
            let env = [("MCP_VALET_LANDLOCK_ABI", abi)];
            let mut serve = serve(&world, server, &env);
            let mut prober = super::world::Prober(serve.client("s"));
            let bearer = prober.bearer();
            prober.fetch("GET", "https://api.test/", &bearer);
            assert_eq!(world.last("authorization"), format!("Bearer {KEY}"));
            assert_eq!(prober.open("localhost:8080", None).is_err(), is_limited);
            assert_eq!(serve.stderr().contains("Linux 6.7"), !is_limited);

            let file = format!("{}agent.network = []", crate::support::hosts::ANY_SOCKETS);
            let mut run = world.command(&file, &["run", "--", "true"]);
            let ran = Ran::of(run.envs(env), "").expect_code(if is_limited { 0 } else { 125 });
            assert_eq!(ran.stderr.contains("Linux 6.7"), !is_limited, "{ran:?}");
        }
    });
}

#[test]
fn a_published_port_that_is_taken_is_named() {
    sealed(|world| {
        let toml = "agent = { network = [], ports = [8080] }";
        let ran = Ran::of(&mut world.command(toml, &["run", "--", "true"]), "").expect_code(125);
        assert_contains(&ran.stderr, "port 8080, which is in agent.ports");
    });
}
