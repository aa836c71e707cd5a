//! `hosts = "ask"`: the owner is asked when a placeholder first goes to a host.

use serde_json::{Value, json};

use super::world::{END, KEY, Prober, proxy, sealed};
use crate::support::{Serve, assert_contains};

const NETWORK: &str = "network = ['api.test', 'docs.test', 'docs.test:8443']";

fn answer(serve: &mut Serve, allow: bool) -> Value {
    let question = serve.event("confirm");
    let applied = serve.op(json!({"op": "answer", "id": question["id"], "allow": allow}));
    assert_eq!(applied["event"], "applied", "{applied}");
    question
}

#[test]
fn a_yes_and_a_no_each_last_for_their_host_through_rotation_and_restart() {
    sealed(|world| {
        let (mut serve, mut prober) = world.serve("'ask'", NETWORK);
        let bearer = prober.bearer();
        assert!(!bearer.contains(KEY));
        assert_contains(&prober.fetch("GET", "https://docs.test/", ""), END);

        prober.send("GET", "https://api.test/", &bearer, "");
        let question = answer(&mut serve, true);
        let about = [&question["server"], &question["secret"], &question["host"]];
        assert_eq!(about, ["s", "api", "api.test"]);
        assert!(!prober.say("", END).contains(KEY));
        assert_eq!(world.last("authorization"), format!("Bearer {KEY}"));

        prober.send("GET", "https://docs.test/", &bearer, "");
        assert_eq!(answer(&mut serve, false)["host"], "docs.test");
        assert_contains(&prober.say("", END), "the owner has said no");

        serve.op(json!({"op": "secret", "name": "api", "value": "the-N3xt-v4lue"}));
        prober.call("crash", json!({})).unwrap_err();
        crate::support::wait_until("it is back", || prober.call("instance", json!({})).is_ok());
        assert_contains(
            &prober.fetch("GET", "https://docs.test/", &bearer),
            "said no",
        );
        assert_contains(
            &prober.fetch("GET", "http://api.test/", &bearer),
            "only over HTTPS",
        );
        prober.fetch("GET", "https://api.test/", &bearer);
        assert_eq!(world.last("authorization"), "Bearer the-N3xt-v4lue");
        assert_eq!(world.requests(), 3);
        assert_eq!(
            serve
                .finish()
                .stdout
                .matches(r#""event":"confirm""#)
                .count(),
            2
        );
    });
}

#[test]
fn only_other_hosts_are_asked_about_and_for_each_server_and_port() {
    sealed(|world| {
        let keys = format!("{NETWORK}\n[servers.t]\n$PROBER\n{NETWORK}");
        let (mut serve, mut prober) = world.serve("['GET api.test', 'ask'], field = 'key'", &keys);
        let bearer = prober.bearer();
        assert_contains(&prober.fetch("GET", "https://api.test/", &bearer), END);
        assert_contains(
            &prober.fetch("PUT", "https://api.test/", &bearer),
            "do not cover",
        );

        let mut other = Prober(serve.client("t"));
        assert_contains(
            &other.fetch("GET", "https://docs.test/", &bearer),
            "another program",
        );
        for (slug, host) in [
            ("s", "docs.test"),
            ("s", "docs.test:8443"),
            ("t", "docs.test"),
        ] {
            let prober = if slug == "s" { &mut prober } else { &mut other };
            let url = format!("https://{host}/?key={}", prober.env("TOKEN"));
            prober.send("GET", &url, "", "");
            let question = answer(&mut serve, true);
            assert_eq!([&question["server"], &question["host"]], [slug, host]);
            prober.say("", END);
            assert_contains(&world.last_line(), KEY);
        }
    });
}

#[test]
fn nobody_to_ask_means_no_and_any_public_host_is_watched() {
    sealed(|world| {
        proxy();
        let toml = "unattended = true\nsecrets.api = { file = 'key', hosts = 'ask' }\n[servers.s]\n$PROBER";
        let mut command = world.command(toml, &["serve"]);
        let mut serve = Serve::start(command.env("HTTPS_PROXY", "http://127.0.0.1:3128"));
        let mut prober = Prober(serve.client("s"));
        let bearer = prober.bearer();
        let reply = prober.fetch("GET", "https://pkg.cdn.test/", &bearer);
        assert_contains(&reply, r#"add \"pkg.cdn.test\" to that secret's `hosts`"#);
        assert_eq!(world.requests(), 0);
        // TLS that could carry no header for us is left closed.
        let h2 = json!({"to": "pkg.cdn.test:443", "tls": "pkg.cdn.test", "alpn": "h2", "trust": world.scratch.path("ca.pem")});
        prober.call("open", h2).unwrap();
    });
}

#[test]
fn a_yes_after_the_lease_has_ended_sends_nothing() {
    sealed(|world| {
        let toml = format!(
            "lease_seconds = 3\nsecrets.api = {{ file = 'key', hosts = 'ask' }}\n[servers.s]\n$PROBER\n{NETWORK}"
        );
        let mut serve = Serve::start(&mut world.command(&toml, &["serve"]));
        let mut prober = Prober(serve.client("s"));
        let bearer = prober.bearer();
        serve.op(json!({"op": "renew"}));
        prober.send("GET", "https://api.test/", &bearer, "");
        serve.wait_for_stderr("the lease has ended");
        answer(&mut serve, true);
        serve.wait_for_stderr("the secret \"api\" cannot be used");
        assert_eq!(world.requests(), 0);
    });
}

#[test]
fn a_late_yes_does_not_send_a_request_that_was_given_up_but_holds_for_the_next() {
    sealed(|world| {
        let (mut serve, mut prober) = world.serve("'ask'", NETWORK);
        let bearer = prober.bearer();
        prober.send("DELETE", "https://api.test/", &bearer, "");
        prober.call("finish", json!({})).unwrap();
        assert_contains(&prober.say("", END), "closed its connection while");
        answer(&mut serve, true);
        assert_contains(&prober.fetch("GET", "https://api.test/", &bearer), END);
        assert_eq!(
            (world.requests(), world.last_line()),
            (1, "GET / HTTP/1.1".into())
        );
    });
}

#[test]
fn a_failed_call_says_what_to_change_while_the_placeholder_was_never_seen() {
    sealed(|world| {
        let (mut serve, mut prober) = world.serve("'ask'", NETWORK);
        let fail = |prober: &mut Prober| prober.call("listen", json!({"at": "x"})).unwrap_err();
        let failure = fail(&mut prober);
        for part in [
            "never seen in a header",
            "`field`",
            "remove the secret's `hosts`",
        ] {
            assert_contains(&failure, part);
        }
        let bearer = prober.bearer();
        prober.send("GET", "https://api.test/", &bearer, "");
        answer(&mut serve, true);
        prober.say("", END);
        assert!(!fail(&mut prober).contains("never seen"));
    });
}
