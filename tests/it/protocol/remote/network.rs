//! TLS with a CA that the test makes, and a proxy that the test runs.

use std::io::{BufReader, Write, copy};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};
use std::thread;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

use super::{SECRET, attempt};
use crate::protocol::{Hosting, assert_works};
use crate::support::http::Head;
use crate::support::upstream::{Script, Upstream};
use crate::support::{Scratch, Serve, assert_contains};

const CA_FILE: &str = "ca_file = 'ca.pem'";

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn server(&self, name: &str, last_year: i32) -> Upstream {
        self.scripted(name, last_year, Upstream::usual)
    }

    fn scripted(&self, name: &str, last_year: i32, script: impl Script) -> Upstream {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        let chain = vec![params.signed_by(&key, &self.0).unwrap().der().clone()];
        secure(chain, &key, script)
    }
}

fn secure(chain: Vec<CertificateDer<'static>>, key: &KeyPair, script: impl Script) -> Upstream {
    #[allow(
        deprecated,
        reason = "ring is the provider that the product is built with"
    )]
    let provider = crypto::ring::default_provider();
    let config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into());
    Upstream::start_with(Some(Arc::new(config.unwrap())), script)
}

/// `ca.pem` holds `ca`. The platform's store is `platform.pem`, which holds another CA.
fn host(url: &str, toml: &str, ca: &str, env: &[(&str, &str)]) -> Hosting {
    let scratch = attempt(url, &format!("required = true\n{toml}"));
    scratch.write("ca.pem", ca);
    let platform = scratch.write("platform.pem", Authority::new("platform").0.pem());
    let mut command = scratch.command(&["serve"]);
    command
        .env("SSL_CERT_FILE", platform)
        .envs(env.iter().copied());
    Hosting {
        serve: Serve::start(&mut command),
        scratch,
    }
}

fn failure(mut hosting: Hosting) -> String {
    hosting.serve.event("error")["message"]
        .as_str()
        .unwrap()
        .to_owned()
}

fn https(upstream: &Upstream) -> String {
    format!("https://127.0.0.1:{}/mcp", upstream.port)
}

#[test]
fn a_ca_is_trusted_through_ca_file_or_the_platforms_store() {
    let ca = Authority::new("private");
    let upstream = ca.server("127.0.0.1", 4000);
    assert_works(&mut host(&https(&upstream), CA_FILE, &ca.0.pem(), &[]).client());
    let from_windows = format!("\u{feff}{}", ca.0.pem().replace('\n', "\r\n"));
    assert_works(&mut host(&https(&upstream), CA_FILE, &from_windows, &[]).client());
    let store = [("SSL_CERT_FILE", "ca.pem")];
    assert_works(&mut host(&https(&upstream), "", &ca.0.pem(), &store).client());
    let both = host(
        &https(&upstream),
        "ca_file = 'platform.pem'",
        &ca.0.pem(),
        &store,
    );
    assert_works(&mut { both }.client());
}

#[test]
fn the_default_ca_file_counts_beside_a_servers_own() {
    let ca = Authority::new("private");
    let upstream = ca.server("127.0.0.1", 4000);
    for (own, default) in [("platform.pem", "ca.pem"), ("ca.pem", "platform.pem")] {
        let toml = format!("ca_file = '{own}'\n[defaults]\nca_file = '{default}'");
        assert_works(&mut host(&https(&upstream), &toml, &ca.0.pem(), &[]).client());
    }
}

#[test]
fn a_certificate_that_does_not_hold_gets_no_secret() {
    let ca = Authority::new("private");
    let pem = ca.0.pem();
    for (upstream, toml, pem, words) in [
        (ca.server("127.0.0.1", 4000), "", &*pem, "ca_file"),
        (
            ca.server("other.test", 4000),
            CA_FILE,
            &pem,
            "not valid for name",
        ),
        (ca.server("127.0.0.1", 2001), CA_FILE, &pem, "expired"),
        (
            ca.server("127.0.0.1", 4000),
            CA_FILE,
            "not PEM",
            "no PEM certificate",
        ),
        (
            ca.server("127.0.0.1", 4000),
            "ca_file = 'missing.pem'",
            &pem,
            "missing.pem",
        ),
    ] {
        assert_contains(&failure(host(&https(&upstream), toml, pem, &[])), words);
        assert!(upstream.requests().is_empty());
    }
}

#[test]
fn a_bound_secret_follows_no_redirect_or_endpoint_out_of_its_hosts() {
    let ca = Authority::new("private");
    let upstream = ca.scripted("127.0.0.1", 4000, |upstream, request, peer| {
        let path = request.head.line.split(' ').nth(1).unwrap();
        match (path, request.name()) {
            ("/mcp/old", _) if request.head.line.starts_with("GET") => {
                peer.begin_events();
                peer.chunk("event: endpoint\ndata: /other\n\n");
            }
            ("/mcp/old", _) => peer.reply(405, "", ""),
            (_, "out") => peer.reply(307, "location: /other\r\n", ""),
            ("/mcp", _) => peer.reply(307, "location: /mcp/v2\r\n", ""),
            _ => upstream.usual(request, peer),
        }
    });
    let hosting = |url: &str| {
        let scratch = attempt(url, &format!("required = true\n{CA_FILE}"));
        let text = std::fs::read_to_string(scratch.path("valet.toml")).unwrap();
        let bound = format!("{{ hosts = ['127.0.0.1:{}/mcp'], value", upstream.port);
        scratch.write("valet.toml", text.replace("{ value", &bound));
        scratch.write("ca.pem", ca.0.pem());
        let serve = scratch.serve();
        Hosting { serve, scratch }
    };
    let mut direct = hosting(&https(&upstream));
    assert_works(&mut direct.client());
    assert_contains(&direct.client().error("out", json!({})), "`hosts`");
    assert_contains(&failure(hosting(&(https(&upstream) + "/old"))), "`hosts`");
    let mut lines = upstream.requests().into_iter().map(|it| it.head.line);
    assert!(!lines.any(|line| line.contains("/other")));
}

#[test]
fn oauth_takes_a_bound_header_to_no_address_out_of_its_hosts() {
    let ca = Authority::new("private");
    let upstream = ca.scripted("127.0.0.1", 4000, |_, request, peer| {
        match request.head.line.split(' ').nth(1).unwrap() {
            "/mcp" => peer.reply(307, "location: /other\r\n", ""),
            "/other" => peer.reply(401, "", ""),
            _ => peer.reply(404, "", ""),
        }
    });
    let scratch = Scratch::new();
    scratch.write("ca.pem", ca.0.pem());
    scratch.attempt(&format!(
        "secrets.key = {{ value = '{SECRET}', hosts = ['127.0.0.1:{}/mcp'] }}\n\
         [servers.s]\nurl = '{}'\noauth = true\ndefault = 'allow'\n{CA_FILE}\n\
         headers = {{ X-Key = '${{secret:key}}', X-Team = 'ours' }}",
        upstream.port,
        https(&upstream)
    ));
    let ran = scratch.run(&["login", "s", "--no-browser"]).expect_code(1);
    assert_contains(&ran.stderr, "has no OAuth metadata");
    let requests = upstream.requests();
    assert!(requests.len() > 3);
    for request in requests {
        let line = &request.head.line;
        let key = if line.contains(" /mcp ") { SECRET } else { "" };
        assert_eq!(request.header("x-key"), key, "{line}");
        assert_eq!(request.header("x-team"), "ours", "{line}");
    }
}

/// A server with a certificate like that of `openssl req -x509`, and that certificate.
fn self_signed(common_name: &str, names: &[&str], last_year: i32) -> (Upstream, String) {
    let key = KeyPair::generate().unwrap();
    let names = Vec::from_iter(names.iter().map(|name| name.to_string()));
    let mut params = CertificateParams::new(names).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
    let certificate = params.self_signed(&key).unwrap();
    let upstream = secure(vec![certificate.der().clone()], &key, Upstream::usual);
    (upstream, certificate.pem())
}

#[test]
fn a_self_signed_certificate_holds_if_it_is_the_very_one_in_date_and_for_the_name() {
    let hosting = |upstream: &Upstream, pem: &str| {
        host(
            &format!("https://localhost:{}/mcp", upstream.port),
            CA_FILE,
            pem,
            &[],
        )
    };
    for (upstream, pem) in [
        self_signed("x", &["localhost"], 4000),
        self_signed("localhost", &[], 4000),
        self_signed("x", &[], 4000),
    ] {
        assert_works(&mut hosting(&upstream, &pem).client());
        let twin = self_signed("localhost", &["localhost"], 4000).1;
        assert_contains(&failure(hosting(&upstream, &twin)), "that very certificate");
    }
    for ((upstream, pem), words) in [
        (self_signed("localhost", &["localhost"], 2001), "expired"),
        (self_signed("localhost", &[], 2001), "expired"),
        (
            self_signed("localhost", &["other.test"], 4000),
            "not valid for name",
        ),
    ] {
        assert_contains(&failure(hosting(&upstream, &pem)), words);
        assert!(upstream.requests().is_empty());
    }
}

/// Answers each CONNECT with `status`, and tunnels to `port` on loopback whatever it names.
fn proxy(port: u16, status: impl Fn() -> u16 + Send + 'static) -> (String, Receiver<Head>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let (sender, heads) = channel();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut from_client = BufReader::new(client.try_clone().unwrap());
            let _ = sender.send(Head::read(&mut from_client).unwrap());
            // A client may give up while it waits.
            let _ = write!(client, "HTTP/1.1 {} X\r\nvia: test\r\n\r\n", status());
            let mut server = TcpStream::connect(("127.0.0.1", port)).unwrap();
            let mut to_server = server.try_clone().unwrap();
            thread::spawn(move || copy(&mut from_client, &mut to_server));
            thread::spawn(move || copy(&mut server, &mut client));
        }
    });
    (address, heads)
}

#[test]
fn https_proxy_carries_a_tunnel_and_sees_no_secret() {
    let ca = Authority::new("private");
    let upstream = ca.server("mcp.test", 4000);
    let (address, heads) = proxy(upstream.port, || 200);
    let url = format!("http://me:p%40ss@{address}");
    let env = [("HTTPS_PROXY", &*url), ("NO_PROXY", "other.test,p.test")];
    assert_works(&mut host("https://mcp.test/mcp", CA_FILE, &ca.0.pem(), &env).client());
    let connect = heads.try_recv().unwrap();
    assert_eq!(connect.line, "CONNECT mcp.test:443 HTTP/1.1");
    assert_eq!(
        connect.header("proxy-authorization"),
        Some("Basic bWU6cEBzcw==")
    );
    assert!(!format!("{connect:?}").contains(SECRET));
    let call = upstream.wait_for("echo");
    assert_eq!(
        [call.header("host"), call.header("proxy-authorization")],
        ["mcp.test", ""]
    );
}

#[test]
fn a_proxy_may_itself_speak_tls() {
    let ca = Authority::new("private");
    let proxy = ca.scripted("127.0.0.1", 4000, |_, _, peer| peer.reply(403, "", ""));
    let url = format!("https://127.0.0.1:{}", proxy.port);
    let hosting = host(
        "https://mcp.test/mcp",
        CA_FILE,
        &ca.0.pem(),
        &[("HTTPS_PROXY", &url)],
    );
    assert_contains(&failure(hosting), "refused the tunnel (HTTP 403)");
    assert_eq!(proxy.wait_for("CONNECT").header("host"), "mcp.test:443");
}

#[test]
fn a_proxy_that_refuses_is_named_without_its_password() {
    let upstream = Upstream::start(Upstream::usual);
    let (address, _) = proxy(upstream.port, || 407);
    let url = format!("http://me:made-up-password@{address}");
    let message = failure(host(
        "https://mcp.test/mcp",
        "",
        "",
        &[("https_proxy", &url)],
    ));
    assert_contains(&message, &address);
    assert_contains(&message, "407");
    assert!(!message.contains("made-up-password"), "{message}");
}

#[test]
fn health_follows_a_server_that_cannot_be_reached_for_a_while() {
    let ca = Authority::new("private");
    let upstream = ca.scripted("mcp.test", 4000, |upstream, request, peer| {
        // Every request needs a new connection, and so the proxy's consent.
        peer.hang_up();
        upstream.usual(request, peer);
    });
    let status = Arc::new(AtomicU16::new(200));
    let seen = status.clone();
    let (address, _) = proxy(upstream.port, move || seen.load(Ordering::Relaxed));
    let mut hosting = host(
        "https://mcp.test/mcp",
        CA_FILE,
        &ca.0.pem(),
        &[("HTTPS_PROXY", &address)],
    );
    let mut client = hosting.client();
    assert_works(&mut client);
    hosting.wait_for_health(true);

    status.store(502, Ordering::Relaxed);
    let message = client.error("echo", json!({}));
    assert_contains(&message, "cannot be reached at mcp.test:443");
    assert_contains(&message, "not run");
    hosting.wait_for_health(false);

    status.store(200, Ordering::Relaxed);
    assert_works(&mut client);
    hosting.wait_for_health(true);
}

#[test]
fn loopback_never_goes_through_the_proxy() {
    let ca = Authority::new("private");
    let upstream = ca.server("127.0.0.1", 4000);
    let (address, heads) = proxy(upstream.port, || 200);
    let env = [("HTTPS_PROXY", &*address), ("HTTP_PROXY", &address)];
    assert_works(&mut host(&https(&upstream), CA_FILE, &ca.0.pem(), &env).client());
    assert!(heads.try_recv().is_err());
}

#[test]
fn plain_http_is_for_loopback_only() {
    let ran = attempt("http://mcp.test/mcp", "")
        .run(&["plan"])
        .expect_code(2);
    assert_contains(&ran.stderr, "https");
}

#[test]
fn a_call_that_times_out_while_it_is_dialling_did_not_run_and_is_never_sent() {
    let ca = Authority::new("private");
    let upstream = ca.scripted("mcp.test", 4000, |upstream, request, peer| {
        peer.hang_up();
        upstream.usual(request, peer);
    });
    let door = Arc::new(Mutex::new(()));
    let passed = door.clone();
    let (address, _) = proxy(upstream.port, move || passed.lock().map_or(500, |_| 200));
    let toml = format!("{CA_FILE}\ncall_timeout_seconds = 3");
    let env = [("HTTPS_PROXY", &*address)];
    let mut hosting = host("https://mcp.test/mcp", &toml, &ca.0.pem(), &env);
    let mut client = hosting.client();
    assert_works(&mut client);

    let shut = door.lock().unwrap();
    assert_contains(&client.error("held", json!({})), "not run");
    drop(shut);
    assert_works(&mut client);
    hosting.serve.finish().expect_code(0);
    for name in ["held", "notifications/cancelled"] {
        assert!(upstream.named(name).is_empty(), "{name}");
    }
}
