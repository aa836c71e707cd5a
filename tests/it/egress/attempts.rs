//! With the rest of an attempt: rotation, restarts, revocation, the agent, the records.

use std::io::{Read, Write};
use std::sync::mpsc::channel;

use serde_json::{Value, json};

use super::world::{END, KEY, Prober, hex, listen, sealed};
use crate::support::{Ran, Serve, assert_contains, wait_until};

const NEXT: &str = "ghp_N3xtK3y0N3xtK3y1N3xtK3y2N3xtK3y3N3xt";

#[test]
fn rotation_restarts_nothing_and_a_restart_keeps_the_new_value() {
    sealed(|world| {
        let more =
            "network = []\nenv.OTHER = '${secret:other}'\n[secrets.other]\nvalue = 'not-bound-1'";
        let toml = format!(
            "[secrets.api]\nfile = 'key'\nhosts = ['api.test']\n[servers.s]\n$PROBER\n{more}"
        );
        let mut serve = Serve::start(&mut world.command(&toml, &["serve"]));
        let mut prober = Prober(serve.client("s"));
        let (instance, bearer) = (prober.call("instance", json!({})), prober.bearer());
        let request = format!("GET / HTTP/1.1\r\nHost: api.test\r\n{bearer}\r\n");
        prober.open("api.test:443", Some("api.test")).unwrap();
        prober.say(&request, END);
        assert_contains(&world.last("authorization"), KEY);

        let applied = serve.op(json!({"op": "secret", "name": "api", "value": NEXT}));
        assert_eq!(applied["event"], "applied", "{applied}");
        let reply = prober.say(&request, END);
        assert!(
            reply.contains("request 2") && !reply.contains("N3xt"),
            "{reply}"
        );
        assert_contains(&world.last("authorization"), NEXT);
        assert_eq!(prober.call("instance", json!({})), instance);

        prober.call("crash", json!({})).unwrap_err();
        wait_until("it is back", || prober.call("instance", json!({})).is_ok());
        serve.op(json!({"op": "secret", "name": "other", "value": "not-bound-2"}));
        assert_eq!(
            (prober.env("OTHER"), prober.bearer()),
            ("not-bound-2".into(), bearer.clone())
        );
        prober.fetch("GET", "https://api.test/close", &bearer);
        assert_contains(&world.last("authorization"), NEXT);
        prober.open("collector.test:443", None).unwrap_err();

        // A value that no header can hold goes nowhere.
        serve.op(json!({"op": "secret", "name": "api", "value": "first line\r\nX-Second: line"}));
        assert_contains(
            &prober.fetch("GET", "https://api.test/", &bearer),
            "no header can hold",
        );
    });
}

#[test]
fn revocation_closes_a_servers_connections() {
    sealed(|world| {
        let (closed, heard) = channel();
        listen("127.0.0.1:5432", move |mut socket| {
            socket.write_all(b"hello;").unwrap();
            closed
                .send(socket.read_to_end(&mut Vec::new()).is_ok())
                .unwrap();
        });
        let (mut serve, mut prober) = world.serve("['api.test']", "network = ['localhost:5432']");
        prober.open("localhost:5432", None).unwrap();
        assert_eq!(prober.say("", ";"), "hello;");
        assert!(heard.try_recv().is_err());
        let applied =
            serve.op(json!({"op": "grants", "grant_snapshot": crate::support::snapshot(&[])}));
        assert_eq!(applied["event"], "applied", "{applied}");
        heard.recv_timeout(crate::support::PATIENCE).unwrap();
    });
}

#[test]
fn the_agent_uses_a_token_that_it_cannot_read_and_keeps_its_endpoints() {
    sealed(|world| {
        let toml = "secrets.api = { env = 'REAL', hosts = ['GET api.test'] }\n\
                    agent = { network = [], env = { TOKEN = '${secret:api}', MODE = 'plain' } }\n\
                    servers.s = { command = '$FIXTURE', default = 'allow' }";
        let script = r#"env; "$0" call s echo '{"text":"endpoint works"}'; "$1" prober < calls"#;
        let call = |tool: &str, arguments: Value| {
            let params = json!({"name": tool, "arguments": arguments});
            format!(
                "{}\n",
                json!({"id": 1, "method": "tools/call", "params": params})
            )
        };
        let request = format!(
            "{}$HEX{}",
            hex("GET /close HTTP/1.1\r\nHost: api.test\r\nAuthorization: "),
            hex("\r\n\r\n")
        );
        let calls = [
            call("listen", json!({"at": "127.0.0.1:8080"})),
            call("open", json!({"to": "api.test:443", "tls": "api.test"})),
            call("write", json!({"bytes": request})),
            call("read", json!({"until": hex(END)})),
            call("open", json!({"to": "collector.test:80"})),
        ];
        world.scratch.write("calls", calls.concat());
        let fill = r#"sed -i "s/\$HEX/$(printf %s "$TOKEN" | od -An -tx1 | tr -d ' \n')/" calls"#;
        let (script, fixture) = (format!("{fill}; {script}"), crate::support::fixture());
        let mut command = world.command(
            toml,
            &[
                "run",
                "--",
                "sh",
                "-c",
                &script,
                crate::support::BINARY,
                &fixture,
            ],
        );
        command
            .env("REAL", KEY)
            .env("http_proxy", "http://127.0.0.1:3128");
        let ran = Ran::of(&mut command, "").expect_code(0);
        assert_eq!(world.last("authorization"), KEY);
        for part in [
            "TOKEN=ghp_",
            "MODE=plain",
            "endpoint works",
            &hex("bytes: ghp_"),
        ] {
            assert_contains(&ran.stdout, part);
        }
        assert!(
            !ran.stdout.contains(KEY)
                && !ran.stdout.contains(&hex(KEY))
                && !ran.stdout.contains("http_proxy"),
            "{}",
            ran.stdout
        );
        assert_eq!(
            ran.stdout.matches(r#""isError":true"#).count(),
            1,
            "{}",
            ran.stdout
        );
        assert_contains(&ran.stderr, "the agent was refused collector.test");
        let audit = world.scratch.run(&["audit", "--json"]).stdout;
        assert_contains(
            &audit,
            r#""server":null,"host":"api.test","port":443,"decision":"allow","secret":"api""#,
        );
    });
}

#[test]
fn hosts_are_counted_in_events_the_audit_log_and_check() {
    sealed(|world| {
        let toml = "secrets.api = { file = 'key', hosts = ['api.test'] }\n[servers.s]\n$PROBER\nnetwork = []\n\
                    [servers.early]\ncommand = '$FIXTURE'\nargs = ['prober', 'telemetry.test:443']\n\
                    default = 'allow'\nnetwork = []";
        let mut serve = Serve::start(&mut world.command(toml, &["serve"]));
        let mut prober = Prober(serve.client("s"));
        let bearer = prober.bearer();
        for _ in 0..21 {
            prober.fetch("GET", "https://api.test/", &bearer);
        }
        for index in 0..300 {
            prober
                .open(&format!("n{index}.collector.test:80"), None)
                .unwrap_err();
        }
        let ran = serve.finish();
        let events: Vec<Value> = ran
            .stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        assert_eq!(events[0]["event"], "ready");
        let counts = |host: &str| {
            let of_host = events
                .iter()
                .filter(|event| event["event"] == "network" && event["host"] == host);
            Vec::from_iter(of_host.map(|event| event["count"].as_u64().unwrap()))
        };
        assert_eq!(
            (counts("api.test"), counts("telemetry.test")),
            (vec![1, 1, 2, 4, 8, 5], vec![1])
        );
        assert_eq!(counts("(others)").iter().sum::<u64>(), 300 - 256);
        assert!(ran.stderr.lines().count() < 40, "{}", ran.stderr);

        let audit = world.scratch.run(&["audit"]).stdout;
        let rows = Vec::from_iter(audit.lines().filter(|line| line.contains("api.test")));
        assert!(rows.len() == 1 && rows[0].contains("21 times"), "{audit}");

        let check = Ran::of(&mut world.command(toml, &["check", "--json"]), "")
            .expect_code(0)
            .json();
        let refused = json!({"server": "early", "host": "telemetry.test", "port": null, "decision": "deny", "secret": null, "count": 1});
        assert_eq!(check["network"], json!([refused]));
        let check = Ran::of(&mut world.command(toml, &["check"]), "");
        assert!(
            check
                .stdout
                .lines()
                .any(|line| line.contains("telemetry.test") && line.contains("deny")),
            "{check:?}"
        );
    });
}

#[test]
fn demo_shows_a_placeholder_and_a_refusal_offline() {
    sealed(|world| {
        let ran = Ran::of(&mut world.command("", &["demo"]), "").expect_code(0);
        let key = ran
            .stdout
            .lines()
            .next()
            .unwrap()
            .rsplit(' ')
            .next()
            .unwrap();
        assert!(
            key.starts_with("key_") && ran.stdout.matches(key).count() == 1,
            "{ran:?}"
        );
        assert_contains(&ran.stdout, "API_KEY=key_");
        assert_contains(&ran.stdout, "network = [\"collector.example\"]");
        assert!(
            ran.stdout.lines().chain(ran.stderr.lines()).count() <= 24,
            "{ran:?}"
        );
        assert_eq!(world.collected(), "");
    });
}
