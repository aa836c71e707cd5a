//! `hosts` on a postgres:// URL, against a mock. tests/interop has the real database.

use std::io::{Read, Write, copy};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use postgres_protocol::authentication::md5_hash;
use serde_json::json;

use super::world::{KEY, Prober, World, listen, sealed};
use crate::support::{Ran, Serve, assert_contains, snapshot, wait_until};

pub const READY: &str = "Z\0\0\0\x05I";
const NEXT: &str = "ghp_N3xtK3y0N3xtK3y1N3xtK3y2N3xtK3y3N3xt";

pub type Log = Arc<Mutex<Vec<String>>>;

fn packet(socket: &mut TcpStream) -> String {
    let mut length = [0; 4];
    socket.read_exact(&mut length).unwrap();
    let mut body = vec![0; u32::from_be_bytes(length) as usize - 4];
    socket.read_exact(&mut body).unwrap();
    String::from_utf8_lossy(&body).into()
}

/// At db.test:5432. It logs each password's hash, accepts it, echoes, and logs the session's end.
pub fn database() -> Log {
    let log = Log::default();
    let own = log.clone();
    listen("127.0.0.2:5432", move |mut socket| {
        packet(&mut socket);
        socket.write_all(b"R\0\0\0\x0c\0\0\0\x05salt").unwrap();
        socket.read_exact(&mut [0]).unwrap();
        own.lock().unwrap().push(packet(&mut socket));
        write!(socket, "R\0\0\0\x08\0\0\0\0{READY}").unwrap();
        let _ = copy(&mut socket.try_clone().unwrap(), &mut socket);
        own.lock().unwrap().push("ended".into());
    });
    log
}

/// A database at db.test that only says whether it has TLS.
pub fn answer_about_tls(port: u16, answer: &'static [u8]) {
    listen(&format!("127.0.0.2:{port}"), move |mut socket| {
        packet(&mut socket);
        socket.write_all(answer).unwrap();
    });
}

pub fn hash(user: &str, password: &str) -> String {
    md5_hash(user.as_bytes(), password.as_bytes(), *b"salt") + "\0"
}

pub fn url(user: &str, password: &str) -> String {
    format!("postgres://{user}:{password}@db.test:5432/app?sslmode=disable")
}

pub fn password_in(url: &str) -> String {
    url.split([':', '@']).nth(2).unwrap().into()
}

/// A start-up message with these parameters, and then the password.
pub fn login(parameters: &str, password: &str) -> Vec<u8> {
    let packet = |body: String| [&(body.len() as u32 + 4).to_be_bytes(), body.as_bytes()].concat();
    let startup = packet(format!("\0\x03\0\0{}\0\0", parameters.replace(' ', "\0")));
    [startup, b"p".into(), packet(format!("{password}\0"))].concat()
}

fn log_in(prober: &mut Prober, parameters: &str, password: &str) -> String {
    prober.open("db.test:5432", None).unwrap();
    prober.say(login(parameters, password), READY)
}

#[test]
fn a_server_logs_in_only_as_its_user_and_never_has_the_password() {
    sealed(|world| {
        let log = database();
        world.scratch.write("key", url("me", KEY));
        let toml = "secrets.api = { file = 'key', hosts = ['db.test:5432'] }\n\
                    [servers.s]\n$PROBER\nnetwork = []\n[servers.other]\n$PROBER\nnetwork = []";
        let mut serve = Serve::start(&mut world.command(toml, &["serve"]));
        let mut prober = Prober(serve.client("s"));
        let given = prober.env("TOKEN");
        let placeholder = password_in(&given);
        assert_eq!(given, url("me", &placeholder));

        let refused = |answer: String| assert_contains(&answer, "Mmcp-valet ");
        refused(log_in(&mut prober, "user me", "a guess"));
        refused(log_in(&mut prober, "user admin", &placeholder));
        refused(log_in(&mut prober, "user me user admin", &placeholder));
        refused(log_in(
            &mut Prober(serve.client("other")),
            "user me",
            &placeholder,
        ));
        prober.open("db.test:5432", None).unwrap();
        assert_contains(&prober.say("\0\x01\0\0", READY), "over 10000 bytes");
        assert!(log.lock().unwrap().is_empty());

        assert!(log_in(&mut prober, "user me", &placeholder).ends_with(READY));
        assert_eq!(prober.say("select;", ";"), "select;");
        assert_eq!(*log.lock().unwrap(), [hash("me", KEY)]);
        let found = prober.call("search", json!({"folder": world.scratch.root()}));
        assert!(!found.unwrap().contains(KEY));

        serve.op(json!({"op": "secret", "name": "api", "value": url("next", NEXT)}));
        assert_eq!(prober.say("still open;", ";"), "still open;");
        assert!(log_in(&mut prober, "user me", &placeholder).ends_with(READY));
        assert!(log.lock().unwrap().contains(&hash("next", NEXT)));
        serve.op(json!({"op": "grants", "grant_snapshot": snapshot(&[])}));
        wait_until("both sessions have ended", || {
            log.lock().unwrap().len() == 4
        });
    });
}

#[test]
fn hosts_on_a_url_that_cannot_have_a_placeholder_are_refused() {
    sealed(|world: World| {
        for (url, why) in [
            (
                "mysql://me:hunter2hunter2@db.test:5432/app",
                "only PostgreSQL's",
            ),
            (
                "mongodb+srv://me:hunter2hunter2@db.test/app",
                "only PostgreSQL's",
            ),
            (
                "oracle+cx_oracle://me:hunter2hunter2@db.test/app",
                "only PostgreSQL's",
            ),
            ("host=db.test password=hunter2hunter2", "connection string"),
            ("Server=db.test;Pwd=hunter2hunter2", "connection string"),
            (
                "jdbc:postgresql://db.test/app?password=hunter2hunter2",
                "connection string",
            ),
            (
                "postgres://me:hunter2hunter2@db.test:6432/app",
                "db.test:6432",
            ),
            (
                "postgres://me:hunter2hunter2@db.test/app?sslcert=a",
                "`sslcert`",
            ),
            (
                "postgres://me:hunter2/hunter2@db.test/app",
                "USER:PASSWORD@HOST",
            ),
        ] {
            world.scratch.write("key", url);
            let toml = "secrets.api = { file = 'key', hosts = ['db.test:5432'] }\n\
                        [servers.s]\n$PROBER";
            let ran = Ran::of(&mut world.command(toml, &["check"]), "").expect_code(1);
            assert_contains(&ran.stdout, why);
            assert!(!ran.stdout.contains("hunter2"));
        }
    });
}

#[test]
fn prismas_strict_mode_sends_no_password_without_tls() {
    sealed(|world| {
        answer_about_tls(5432, b"N");
        let url = format!("postgres://me:{KEY}@db.test/app?sslaccept=strict");
        world.scratch.write("key", url);
        let (_serve, mut prober) = world.serve("['db.test:5432']", "");
        let placeholder = password_in(&prober.env("TOKEN"));
        assert_contains(
            &log_in(&mut prober, "user me", &placeholder),
            "offers no TLS",
        );
    });
}
