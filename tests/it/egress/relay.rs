//! Where connections lead.

use std::io::{Read, Write};

use serde_json::json;
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, crypto};

use super::world::{KEY, Prober, listen, proxy, sealed};
use crate::support::{Serve, assert_contains, wait_until};

#[test]
fn a_port_lets_any_tcp_through_whoever_speaks_first() {
    sealed(|world| {
        for (at, greeting) in [
            ("127.0.0.1:5432", ""),
            ("127.0.0.2:3306", "hello;"),
            ("[::1]:6379", ""),
        ] {
            listen(at, move |mut socket| {
                let mut word = [0; 5];
                let _ = socket.write_all(greeting.as_bytes());
                let _ = socket
                    .read_exact(&mut word)
                    .and_then(|()| socket.write_all(&word));
            });
        }
        let network = "network = ['localhost:5432', 'db.test:3306', '[::1]:6379', 'docs.test']";
        let (_serve, mut prober) = world.serve("['api.test']", network);
        for to in ["localhost:5432", "127.0.0.1:5432", "[::1]:6379"] {
            prober.open(to, None).unwrap();
            assert_eq!(prober.say("PING;", ";"), "PING;");
        }
        prober.open("DB.test.:3306", None).unwrap();
        assert_eq!(prober.say("", ";"), "hello;");
        assert_eq!(prober.say("\0abc;", ";"), "\0abc;");
        // Its own loopback stays its own.
        prober
            .call("listen", json!({"at": "127.0.0.1:3306"}))
            .unwrap();
        prober.open("docs.test:443", None).unwrap();
        assert_eq!(
            (prober.say("\0abc;", ";"), world.requests()),
            (String::new(), 0)
        );
        assert_contains(&prober.fetch("GET", "http://docs.test/", ""), "200");
    });
}

#[test]
fn a_refusal_reaches_the_owner_and_the_model_with_the_line_that_allows_it() {
    sealed(|world| {
        let (serve, mut prober) =
            world.serve("['api.test']", "network = ['*.wild.test', 'db.test']");
        for (to, tls, line) in [
            ("collector.test:443", None, "collector.test"),
            ("db.test:5432", None, "db.test:5432"),
            ("localhost:8080", None, "localhost:8080"),
            ("127.0.0.2:443", Some("127.0.0.2"), "127.0.0.2"),
            // Its address is on loopback, where no wildcard leads.
            ("a.wild.test:443", Some("a.wild.test"), "a.wild.test"),
        ] {
            let line = format!("network = [\"{line}\"]");
            assert_contains(&prober.open(to, tls).unwrap_err(), &line);
            serve.wait_for_stderr(&line);
        }
        assert_contains(
            &prober.fetch("GET", "http://a.wild.test/", ""),
            "a wildcard does not lead",
        );
        assert_contains(
            &prober.fetch("GET", "http://api.test/", ""),
            "not in `network`",
        );
        assert_eq!((world.requests(), world.collected()), (0, String::new()));
        let unrelated = prober
            .call("listen", json!({"at": "nonsense"}))
            .unwrap_err();
        assert!(!unrelated.contains("mcp-valet"), "{unrelated}");
    });
}

#[test]
fn a_companys_proxy_and_authority_work_behind_it() {
    sealed(|world| {
        let asked = proxy();
        let toml = "secrets.api = { file = 'key', hosts = ['api.test'] }\n\
                    [servers.s]\n$PROBER\nca_file = 'ca.pem'\npass_env = ['HTTPS_PROXY']\n\
                    [servers.t]\n$PROBER";
        let mut command = world.command(toml, &["serve"]);
        command
            .env_remove("SSL_CERT_FILE")
            .env("HTTPS_PROXY", "http://127.0.0.1:3128");
        // The proxy is not asked for a name that is known to be private.
        let mut serve = Serve::start(&mut command);
        let mut prober = Prober(serve.client("s"));
        prober
            .open("a.wild.test:443", Some("a.wild.test"))
            .unwrap_err();

        assert_eq!(prober.env("HTTPS_PROXY"), "");
        let bearer = prober.bearer();
        prober.fetch("GET", "https://api.test/", &bearer);
        assert_contains(&world.last("authorization"), KEY);
        assert_contains(&prober.fetch("GET", "https://pkg.cdn.test/", ""), "200");
        let tunnels = [
            "CONNECT api.test:443 HTTP/1.1",
            "CONNECT pkg.cdn.test:443 HTTP/1.1",
        ];
        assert_eq!(*asked.lock().unwrap(), tunnels);

        // Without the authority the host is not trusted, and gets nothing.
        let mut other = Prober(serve.client("t"));
        let bearer = other.bearer();
        assert_contains(
            &other.fetch("GET", "https://api.test/", &bearer),
            "502 Bad Gateway",
        );
        assert_eq!(world.requests(), 2);
    });
}

#[test]
fn a_late_hello_to_a_listed_port_still_goes_through_the_proxy() {
    sealed(|world| {
        #[allow(
            deprecated,
            reason = "ring is the provider that the product is built with"
        )]
        let provider = crypto::ring::default_provider();
        let config = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(RootCertStore::empty())
            .with_no_client_auth();
        let name = "pkg.cdn.test".try_into().unwrap();
        let mut tls = ClientConnection::new(std::sync::Arc::new(config), name).unwrap();
        let mut hello = Vec::<u8>::new();
        tls.write_tls(&mut hello).unwrap();

        let asked = proxy();
        let toml = "secrets.api = { file = 'key' }\n\
                    [servers.s]\n$PROBER\nnetwork = ['pkg.cdn.test:8443']";
        let mut command = world.command(toml, &["serve"]);
        command.env("HTTPS_PROXY", "http://127.0.0.1:3128");
        let mut serve = Serve::start(&mut command);
        let mut prober = Prober(serve.client("s"));
        prober.open("pkg.cdn.test:8443", None).unwrap();
        wait_until("the host is tried without the proxy", || {
            !world.collected().is_empty()
        });
        // A handshake record starts so.
        assert_eq!(prober.say(hello, "\x16"), "\x16");
        assert_eq!(
            *asked.lock().unwrap(),
            ["CONNECT pkg.cdn.test:8443 HTTP/1.1"]
        );
    });
}

#[test]
fn a_hint_names_hosts_and_keeps_the_wildcard() {
    sealed(|world| {
        let (_serve, mut prober) = world.serve("['api.test']", "network = []");
        let refusal = prober.open("docs.test:443", None).unwrap_err();
        assert_contains(
            &refusal,
            "the secret \"api\", add it to that secret's `hosts`",
        );

        let (_serve, mut prober) = world.serve("['api.test']", "");
        let refusal = prober.open("a.wild.test:443", Some("a.wild.test"));
        assert_contains(&refusal.unwrap_err(), r#"network = ["*", "a.wild.test"]"#);

        // The host is allowed, so the placeholder would go there unread.
        let (_serve, mut prober) = world.serve("['api.test']", "network = ['docs.test']");
        let failure = prober.open("docs.test:443", Some("docs.test"));
        assert!(failure.is_ok());
        world.scratch.write("nobody.pem", "");
        let untrusting = json!({"to": "docs.test:443", "tls": "docs.test", "trust": world.scratch.path("nobody.pem")});
        let failure = prober.call("open", untrusting).unwrap_err();
        assert_contains(&failure, "add \"docs.test\" to the secret's `hosts`");
    });
}
