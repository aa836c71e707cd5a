//! The agent of a runner, behind `ready.confine`, and the lease on its placeholders.

use std::process::Command;
use std::sync::mpsc::channel;
use std::time::Duration;

use serde_json::{Value, json};

use super::world::{END, KEY, World, hex, sealed};
use crate::support::{BINARY, Ran, Serve, assert_contains, fixture};

const FILE: &str = "secrets.api = { file = 'key', hosts = ['GET api.test'] }\n\
    agent = { network = [], env = { TOKEN = '${secret:api}' } }\n\
    servers.s = { command = '$FIXTURE', default = 'allow' }\n";

fn confined(world: &World, serve: &mut Serve, command: &[&str]) -> Command {
    let confine: Vec<String> = serde_json::from_value(serve.ready()["confine"].clone()).unwrap();
    let mut agent = Command::new(&confine[0]);
    agent
        .args(&confine[1..])
        .args(command)
        .current_dir(world.scratch.work());
    agent
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .env("TOKEN", KEY)
        .env("HTTPS_PROXY", "http://127.0.0.1:3128");
    agent
}

fn agent(world: &World, serve: &mut Serve, command: &[&str], stdin: &str) -> String {
    let mut agent = confined(world, serve, command);
    Ran::of(&mut agent, stdin).expect_code(0).stdout
}

fn call(tool: &str, arguments: Value) -> String {
    let params = json!({"name": tool, "arguments": arguments});
    format!(
        "{}\n",
        json!({"id": 1, "method": "tools/call", "params": params})
    )
}

/// The agent sends its placeholder to the API, and then tries another host.
fn probe(world: &World, serve: &mut Serve) -> String {
    let token = agent(world, serve, &["printenv", "TOKEN"], "");
    assert_ne!(token.trim(), KEY);
    let request = format!(
        "GET /close HTTP/1.1\r\nHost: api.test\r\nConnection: close\r\nAuthorization: {}\r\n\r\n",
        token.trim()
    );
    let calls = [
        call("open", json!({"to": "api.test:443", "tls": "api.test"})),
        call("write", json!({"bytes": hex(request)})),
        call("read", json!({"until": hex(END)})),
        call("open", json!({"to": "collector.test:80"})),
    ];
    agent(world, serve, &[&fixture(), "prober"], &calls.concat())
}

#[test]
fn it_gets_its_network_and_placeholders_and_keeps_its_endpoints() {
    sealed(|world| {
        let mut serve = Serve::start(&mut world.command(FILE, &["serve"]));
        assert!(!probe(&world, &mut serve).contains(&hex(KEY)));
        assert_eq!(world.last("authorization"), KEY);
        serve.wait_for_stderr("the agent was refused collector.test");
        assert_eq!(world.collected(), "");
        assert!(!agent(&world, &mut serve, &["env"], "").contains("HTTPS_PROXY"));
        let call = [BINARY, "call", "s", "echo", r#"{"text": "endpoint works"}"#];
        assert_contains(&agent(&world, &mut serve, &call, ""), "endpoint works");
    });
}

#[test]
fn a_placeholder_is_refused_once_the_lease_has_ended() {
    sealed(|world| {
        let file = format!("lease_seconds = 0.05\n{FILE}");
        let mut serve = Serve::start(&mut world.command(&file, &["serve"]));
        serve.wait_for_stderr("the lease has ended");
        assert_contains(&probe(&world, &mut serve), &hex("lease_seconds"));
        assert_eq!(world.requests(), 0);
    });
}

/// The agent opens a WebSocket with its placeholder, and waits for its end. Then it sends the
/// placeholder in a header and in its field.
fn withdraw(world: &World, first: &str, end: impl FnOnce(&mut Serve), why: &str) {
    let (opened, is_open) = channel();
    world.script(move |_, stream| {
        let head = "HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
        stream.write_all(head.as_bytes()).unwrap();
        stream.read_exact(&mut [0]).unwrap();
        opened.send(()).unwrap();
        let _ = std::io::copy(stream, &mut std::io::sink());
    });
    let file = FILE.replace(
        "['GET api.test']",
        "['api.test', 'api.test:9443'], field = 'key'",
    );
    let mut serve = Serve::start(&mut world.command(&format!("{first}\n{file}"), &["serve"]));
    let token = agent(world, &mut serve, &["printenv", "TOKEN"], "");
    let token = token.trim();
    let request = |to: &str, rest: String, until: &str| {
        [
            call("open", json!({"to": to, "tls": "api.test"})),
            call(
                "write",
                json!({"bytes": hex(format!("GET {rest}\r\nHost: {to}\r\n\r\n"))}),
            ),
            call("read", json!({"until": hex(until)})),
        ]
        .concat()
    };
    let upgrade = "Connection: Upgrade\r\nUpgrade: websocket";
    let calls = [
        request(
            "api.test:9443",
            format!("/ HTTP/1.1\r\nX-Key: {token}\r\n{upgrade}"),
            "\r\n\r\n",
        ),
        call("write", json!({"bytes": "81"})),
        call("read", json!({"until": "ff"})),
        request("api.test:443", format!("/ HTTP/1.1\r\nX-Key: {token}"), "}"),
        request("api.test:443", format!("/?key={token} HTTP/1.1"), "}"),
    ];
    let mut prober = confined(world, &mut serve, &[&fixture(), "prober"]);
    let running = std::thread::spawn(move || Ran::of(&mut prober, &calls.concat()));
    while is_open.recv_timeout(Duration::from_millis(100)).is_err() {
        assert!(!running.is_finished(), "{:?}", running.join());
        serve.op(json!({"op": "renew"}));
    }
    end(&mut serve);
    serve.wait_for_stderr("the agent was refused api.test:9443: the secret \"api\" cannot be used");
    let said = running.join().unwrap().stdout;
    assert_eq!((said.matches(&hex(why)).count(), world.requests()), (2, 0));
}

#[test]
fn the_end_of_the_lease_closes_a_websocket_that_a_secret_opened() {
    sealed(|world| withdraw(&world, "lease_seconds = 3", |_| (), "lease_seconds"));
}

#[test]
fn nothing_more_is_sent_with_a_secret_once_the_contract_is_not_dispatchable() {
    sealed(|world| {
        let mut snapshot = crate::support::snapshot(&[]);
        snapshot["dispatchable"] = false.into();
        let end =
            |serve: &mut Serve| drop(serve.op(json!({"op": "grants", "grant_snapshot": snapshot})));
        withdraw(&world, "lease_seconds = 600", end, "not dispatchable");
    });
}
