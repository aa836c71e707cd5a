//! The agent of a runner, behind `ready.confine`, and the lease on its placeholders.

use std::process::Command;

use serde_json::{Value, json};

use super::world::{END, KEY, World, hex, sealed};
use crate::support::{BINARY, Ran, Serve, assert_contains, fixture};

const FILE: &str = "secrets.api = { file = 'key', hosts = ['GET api.test'] }\n\
    agent = { network = [], env = { TOKEN = '${secret:api}' } }\n\
    servers.s = { command = '$FIXTURE', default = 'allow' }\n";

fn agent(world: &World, serve: &mut Serve, command: &[&str], stdin: &str) -> String {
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
    Ran::of(&mut agent, stdin).expect_code(0).stdout
}

/// The agent sends its placeholder to the API, and then tries another host.
fn probe(world: &World, serve: &mut Serve) -> String {
    let token = agent(world, serve, &["printenv", "TOKEN"], "");
    assert_ne!(token.trim(), KEY);
    let request = format!(
        "GET /close HTTP/1.1\r\nHost: api.test\r\nConnection: close\r\nAuthorization: {}\r\n\r\n",
        token.trim()
    );
    let call = |tool: &str, arguments: Value| {
        let params = json!({"name": tool, "arguments": arguments});
        format!(
            "{}\n",
            json!({"id": 1, "method": "tools/call", "params": params})
        )
    };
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
