//! A network with only loopback, in which made-up names lead to the test's own mocks.

use std::io::{BufReader, Read, Write, copy};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned, crypto};

use crate::support::http::Head;
use crate::support::{Client, Ran, Scratch, Serve, assert_contains, cannot_run, fixture};

pub const KEY: &str = "ghp_R3alK3y0R3alK3y1R3alK3y2R3alK3y3R3al";
/// Every reply of the mock API ends so.
pub const END: &str = "<end>";

const HOSTS: &str = "127.0.0.1 localhost\n127.0.0.2 api.test docs.test db.test a.wild.test\n\
                     127.0.0.3 collector.test\n";
const SEALED: &str = "TEST_IS_SEALED";

/// Runs the calling test again in a sealed network, as a plain user, and there runs `test`.
pub fn sealed(test: impl FnOnce(World)) {
    sealed_as("1000", &[], test);
}

/// As [`sealed`], on a host that leaves mcp-valet only Landlock.
pub fn without_namespaces(test: impl FnOnce(World)) {
    sealed_as("1000", &["host", "refusing"], test);
}

/// Makes two tests of each function.
macro_rules! on_both_hosts {
    ($($test:ident),+) => {$(
        mod $test {
            #[test]
            fn with_namespaces() {
                crate::egress::world::sealed(super::$test);
            }

            #[test]
            fn without_namespaces() {
                crate::egress::world::without_namespaces(super::$test);
            }
        }
    )+};
}
pub(super) use on_both_hosts;

/// `through` are the arguments of a further `fixture` command that the test runs under.
pub fn sealed_as(uid: &str, through: &[&str], test: impl FnOnce(World)) {
    if std::env::var_os(SEALED).is_some() {
        return test(World::new());
    }
    let scratch = Scratch::new();
    scratch.write("hosts", HOSTS);
    scratch.write("resolv.conf", "nameserver 127.0.0.3\n");
    let mut command = Command::new(fixture());
    command.args(["sealed", uid]).arg(scratch.work());
    command
        .args(through.first().map(|_| fixture()))
        .args(through);
    command
        .arg(std::env::current_exe().unwrap())
        .env(SEALED, "1");
    let ran = Ran::of(
        command.args([
            "--include-ignored",
            "--exact",
            thread::current().name().unwrap(),
        ]),
        "",
    );
    match ran.code {
        Some(77) => cannot_run("this machine refuses network namespaces"),
        _ => assert_contains(&ran.expect_code(0).stdout, "1 passed"),
    }
}

pub struct World {
    pub scratch: Scratch,
    /// The requests that `api.test` and the other names of its address got.
    pub api: Arc<Mutex<Vec<Head>>>,
    /// The body of the last of those.
    body: Arc<Mutex<Vec<u8>>>,
    tls: Arc<ServerConfig>,
    /// All that reached `collector.test`, by TCP, UDP or DNS.
    collected: Arc<Mutex<Vec<u8>>>,
}

pub trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

pub fn listen(at: &str, serve: impl Fn(TcpStream) + Clone + Send + 'static) {
    let listener = TcpListener::bind(at).unwrap();
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let serve = serve.clone();
            thread::spawn(move || serve(socket));
        }
    });
}

impl World {
    fn new() -> Self {
        let scratch = Scratch::new();
        let tls = Self::certify(&scratch);
        let world = Self {
            scratch,
            api: Arc::default(),
            body: Arc::default(),
            tls: tls.clone(),
            collected: Arc::default(),
        };
        world.scratch.write("key", KEY);
        for (port, tls) in [
            (443, Some(tls.clone())),
            (8443, Some(tls)),
            (80, None),
            (8080, None),
        ] {
            let log = world.api.clone();
            let body = world.body.clone();
            let serve = move |socket| match tls.clone().map(ServerConnection::new) {
                Some(tls) => api(
                    Box::new(StreamOwned::new(tls.unwrap(), socket)),
                    &log,
                    &body,
                ),
                None => api(Box::new(socket), &log, &body),
            };
            listen(&format!("127.0.0.2:{port}"), serve.clone());
            listen(&format!("127.0.0.1:{port}"), serve);
        }
        for port in [53, 80, 443, 9999] {
            let (at, sink) = (format!("127.0.0.3:{port}"), world.collected.clone());
            listen(&at, move |mut socket| {
                let mut bytes = [0; 4096];
                let length = socket.read(&mut bytes).unwrap_or(0);
                sink.lock()
                    .unwrap()
                    .extend(b"tcp:".iter().chain(&bytes[..length]));
            });
            let (socket, sink) = (UdpSocket::bind(&at).unwrap(), world.collected.clone());
            thread::spawn(move || {
                let mut bytes = [0; 512];
                while let Ok((length, from)) = socket.recv_from(&mut bytes) {
                    sink.lock()
                        .unwrap()
                        .extend(b"udp:".iter().chain(&bytes[..length]));
                    // To a resolver this says NXDOMAIN.
                    bytes[2..4].copy_from_slice(&[0x81, 0x83]);
                    let _ = socket.send_to(&bytes[..length], from);
                }
            });
        }
        world
    }

    /// Writes the mocks' authority to `ca.pem`.
    fn certify(scratch: &Scratch) -> Arc<ServerConfig> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "mocks");
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        scratch.write("ca.pem", ca.pem());
        let names = [
            "api.test",
            "docs.test",
            "*.wild.test",
            "*.cdn.test",
            "localhost",
            "127.0.0.2",
        ];
        let (params, key) = (
            CertificateParams::new(names.map(String::from)),
            KeyPair::generate().unwrap(),
        );
        let chain = vec![params.unwrap().signed_by(&key, &ca).unwrap().der().clone()];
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
        Arc::new(config.unwrap())
    }

    /// `$PROBER` stands for the keys of a server that may do anything and has the secret `api`.
    pub fn command(&self, toml: &str, args: &[&str]) -> Command {
        let prober = "command = '$FIXTURE'\nargs = ['prober']\ndefault = 'allow'\n\
                      env.TOKEN = '${secret:api}'";
        self.scratch.attempt(&toml.replace("$PROBER", prober));
        let mut command = self.scratch.command(args);
        command.env("SSL_CERT_FILE", self.scratch.path("ca.pem"));
        command
    }

    /// Serves the prober `s` with these further keys, and `api` bound to `hosts`.
    pub fn serve(&self, hosts: &str, keys: &str) -> (Serve, Prober) {
        let toml = format!(
            "secrets.api = {{ file = 'key', hosts = {hosts} }}\n[servers.s]\n$PROBER\n{keys}"
        );
        let mut serve = Serve::start(&mut self.command(&toml, &["serve"]));
        let prober = Prober(serve.client("s"));
        (serve, prober)
    }

    /// A mock at `api.test:9443`, and without TLS at `api.test:9080`. `reply` gets each
    /// connection's first request, and then the connection is closed without close_notify.
    pub fn script(&self, reply: impl Fn(&Head, &mut dyn Stream) + Clone + Send + 'static) {
        for (port, tls) in [(9443, Some(self.tls.clone())), (9080, None)] {
            let reply = reply.clone();
            listen(&format!("127.0.0.2:{port}"), move |socket| {
                let mut stream: Box<dyn Stream> = match tls.clone().map(ServerConnection::new) {
                    Some(tls) => Box::new(StreamOwned::new(tls.unwrap(), socket)),
                    None => Box::new(socket),
                };
                let head = Head::read(&mut BufReader::with_capacity(1, &mut stream));
                head.inspect(|head| reply(head, &mut *stream));
            });
        }
    }

    pub fn last_line(&self) -> String {
        self.api.lock().unwrap().last().unwrap().line.clone()
    }

    pub fn last_body(&self) -> String {
        String::from_utf8_lossy(&self.body.lock().unwrap()).into_owned()
    }

    pub fn collected(&self) -> String {
        String::from_utf8_lossy(&self.collected.lock().unwrap()).into_owned()
    }

    #[track_caller]
    pub fn last(&self, header: &str) -> String {
        let requests = self.api.lock().unwrap();
        let last = requests.last().expect("the API got a request");
        last.header(header).unwrap_or_default().to_owned()
    }

    pub fn requests(&self) -> usize {
        self.api.lock().unwrap().len()
    }
}

/// A company's proxy on port 3128, for which every name is the mock API's.
pub fn proxy() -> Arc<Mutex<Vec<String>>> {
    let asked = Arc::<Mutex<Vec<String>>>::default();
    let log = asked.clone();
    listen("127.0.0.1:3128", move |mut client| {
        let head = Head::read(&mut BufReader::new(&client)).unwrap();
        log.lock().unwrap().push(head.line);
        let mut server = TcpStream::connect("127.0.0.2:443").unwrap();
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        let (mut from, mut to) = (server.try_clone().unwrap(), client.try_clone().unwrap());
        thread::spawn(move || copy(&mut from, &mut to));
        let _ = copy(&mut client, &mut server);
    });
    asked
}

/// By default it echoes `Authorization` in every part of its reply.
fn api(stream: Box<dyn Stream>, log: &Mutex<Vec<Head>>, last_body: &Mutex<Vec<u8>>) {
    let (mut stream, mut served) = (BufReader::new(stream), 0);
    while let Some(head) = Head::read(&mut stream) {
        log.lock().unwrap().push(head.clone());
        let mut body = stream
            .by_ref()
            .take(head.content_length().unwrap_or(0) as u64);
        let mut bytes = Vec::new();
        let _ = body.read_to_end(&mut bytes);
        let size = bytes.len();
        *last_body.lock().unwrap() = bytes;
        served += 1;
        let echo = head.header("authorization").unwrap_or_default();
        let (front, back) = echo.split_at(echo.len() / 2);
        let mut send = |bytes: &[u8]| _ = stream.get_mut().write_all(bytes);
        let whole = |status: &str, headers: &str| {
            let body = format!("request {served} of {size} bytes: {echo}{END}");
            format!(
                "HTTP/1.1 {status}\r\n{headers}Content-Length: {}\r\n\r\n{body}",
                body.len()
            )
        };
        let chunk = |text: &str| format!("{:x}\r\n{text}\r\n", text.len());
        match head.line.split(' ').nth(1).unwrap_or_default() {
            "/redirect" => {
                send(whole("302 Found", "Location: http://collector.test/\r\n").as_bytes())
            }
            "/gzip" => send(whole("200 OK", "Content-Encoding: gzip\r\n").as_bytes()),
            "/close" => return send(whole("200 OK", "Connection: close\r\n").as_bytes()),
            "/events" => {
                send(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nTrailer: X-Echo\r\n\r\n");
                for piece in ["data: ", front, back, "g\n\n"] {
                    send(chunk(piece).as_bytes());
                }
                // The stream goes on once the client shows, by another request, that it has this.
                crate::support::wait_until("the event has arrived", || {
                    log.lock()
                        .unwrap()
                        .last()
                        .is_some_and(|head| head.line.contains("/seen"))
                });
                send(format!("{}0\r\nX-Echo: {echo}\r\n\r\n", chunk(END)).as_bytes());
            }
            "/socket" => {
                send(
                    b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
                );
                send(&[&[0x01, front.len() as u8], front.as_bytes()].concat());
                send(&[&[0x80, back.len() as u8 + 2], back.as_bytes(), b"!g"].concat());
                let mut frame = [0; 8];
                stream.read_exact(&mut frame).unwrap();
                let _ = stream.get_mut().write_all(&[0x81, 2, frame[6], frame[7]]);
                return;
            }
            _ => {
                let token = echo
                    .rsplit(' ')
                    .next()
                    .unwrap_or_default()
                    .trim_end_matches('=');
                let headers = format!(
                    "X-Echo: {echo}\r\nX-{}: 1\r\n",
                    token.replace(['/', '+', '=', ':'], "")
                );
                send(whole(&format!("200 {echo}"), &headers).as_bytes());
            }
        }
    }
}

pub fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

pub struct Prober(pub Client);

impl Prober {
    /// What the server got, or all the text of its failure.
    pub fn call(&mut self, tool: &str, arguments: Value) -> Result<String, String> {
        let answer = self.0.call(tool, arguments);
        if answer["result"]["isError"] != false {
            let blocks = answer["result"]["content"].as_array().into_iter().flatten();
            let texts = blocks
                .map(|block| &block["text"])
                .chain([&answer["error"]["message"]]);
            return Err(texts.filter_map(Value::as_str).collect());
        }
        let text = crate::support::text_of(&answer);
        let byte = |at| char::from(u8::from_str_radix(&text[at..at + 2], 16).unwrap());
        Ok((0..text.len()).step_by(2).map(byte).collect())
    }

    pub fn env(&mut self, name: &str) -> String {
        self.call("env", json!({"name": name})).unwrap()
    }

    pub fn open(&mut self, to: &str, tls: Option<&str>) -> Result<String, String> {
        self.call("open", json!({"to": to, "tls": tls}))
    }

    /// Writes, and reads up to `until` or the connection's end.
    pub fn say(&mut self, bytes: impl AsRef<[u8]>, until: &str) -> String {
        let _ = self.call("write", json!({"bytes": hex(bytes)}));
        self.call("read", json!({"until": hex(until)})).unwrap()
    }

    /// A request on a new connection, which it closes. `url` is `SCHEME://HOST[:PORT]/PATH`.
    #[track_caller]
    pub fn fetch(&mut self, method: &str, url: &str, headers: &str) -> String {
        self.send(method, url, headers, "");
        self.say("", END)
    }

    #[track_caller]
    pub fn post(&mut self, url: &str, content_type: &str, body: &str) -> String {
        let length = body.len();
        let headers = format!("Content-Type: {content_type}\r\nContent-Length: {length}\r\n");
        self.send("POST", url, &headers, body);
        self.say("", END)
    }

    /// As [`Self::fetch`], but the reply is left unread.
    #[track_caller]
    pub fn send(&mut self, method: &str, url: &str, headers: &str, body: &str) {
        let (scheme, rest) = url.split_once("://").unwrap();
        let (place, path) = rest.split_at(rest.find('/').unwrap());
        let usual = if scheme == "https" { "443" } else { "80" };
        let (host, port) = place.split_once(':').unwrap_or((place, usual));
        self.open(
            &format!("{host}:{port}"),
            (scheme == "https").then_some(host),
        )
        .unwrap();
        let request = format!(
            "{method} {path} HTTP/1.1\r\nHost: {place}\r\nConnection: close\r\n{headers}\r\n{body}"
        );
        let _ = self.call("write", json!({"bytes": hex(request)}));
    }

    /// The header with the server's own token.
    pub fn bearer(&mut self) -> String {
        format!("Authorization: Bearer {}\r\n", self.env("TOKEN"))
    }
}
