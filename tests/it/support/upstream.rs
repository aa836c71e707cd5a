//! A scripted Streamable HTTP server on loopback, which keeps what it receives.

use std::io::{BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::support::http::Head;
use crate::support::{PATIENCE, wait_until};

#[derive(Debug, Clone)]
pub struct Request {
    pub head: Head,
    pub body: Value,
    pub bytes: Vec<u8>,
    /// Which connection it came on.
    pub connection: usize,
}

impl Request {
    /// The tool that it calls, else its JSON-RPC method, else its HTTP method.
    pub fn name(&self) -> &str {
        (self.body["params"]["name"].as_str())
            .or(self.body["method"].as_str())
            .unwrap_or_else(|| self.head.line.split(' ').next().unwrap())
    }

    pub fn header(&self, name: &str) -> &str {
        self.head.header(name).unwrap_or_default()
    }

    pub fn result(&self, result: Value) -> Value {
        json!({"jsonrpc": "2.0", "id": self.body["id"], "result": result})
    }

    /// What a server of 2024-11-05 sends on its stream for this request.
    pub fn answers(&self) -> Vec<Value> {
        let params = &self.body["params"];
        match self.name() {
            "initialize" => vec![self.result(json!({"protocolVersion": "2024-11-05",
                "capabilities": {"tools": {}}, "serverInfo": {"name": "older", "version": "1"}}))],
            "tools/list" => vec![self.result(json!({"tools": [
                {"name": "echo", "inputSchema": {"type": "object"}},
                {"name": "denied", "inputSchema": {"type": "object"}}]}))],
            "echo" => vec![self.text(params["arguments"]["text"].as_str().unwrap_or_default())],
            "big" => vec![self.text(&"x".repeat(200_000))],
            "slow" => vec![json!({"jsonrpc": "2.0", "method": "notifications/progress",
                "params": {"progressToken": params["_meta"]["progressToken"], "progress": 1}})],
            _ => Vec::new(),
        }
    }

    pub fn text(&self, text: &str) -> Value {
        self.result(json!({"content": [{"type": "text", "text": text}]}))
    }
}

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

/// The server's end of a connection.
pub struct Peer {
    stream: BufReader<Box<dyn Stream>>,
    open: bool,
}

impl Peer {
    pub fn write(&mut self, text: &str) {
        self.write_bytes(text.as_bytes());
    }

    pub fn write_bytes(&mut self, bytes: &[u8]) {
        let stream = self.stream.get_mut();
        let _ = stream.write_all(bytes).and_then(|()| stream.flush());
    }

    /// `headers` are whole lines.
    pub fn reply(&mut self, status: u16, headers: &str, body: &str) {
        let length = body.len();
        let close = if self.open {
            ""
        } else {
            "connection: close\r\n"
        };
        self.write(&format!(
            "HTTP/1.1 {status} X\r\n{headers}{close}content-length: {length}\r\n\r\n{body}"
        ));
    }

    pub fn json(&mut self, status: u16, body: &Value) {
        self.reply(
            status,
            "content-type: application/json\r\n",
            &body.to_string(),
        );
    }

    pub fn begin(&mut self, kind: &str) {
        self.write(&format!(
            "HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\ntransfer-encoding: chunked\r\n\r\n"
        ));
    }

    pub fn begin_events(&mut self) {
        self.begin("text/event-stream; charset=utf-8");
    }

    /// An empty one ends the body.
    pub fn chunk(&mut self, text: &str) {
        self.write(&format!("{:x}\r\n{text}\r\n", text.len()));
    }

    pub fn event(&mut self, message: &Value) {
        self.chunk(&format!("event: message\r\ndata: {message}\r\n\r\n"));
    }

    /// Takes effect when the script returns. A reply until then announces it.
    pub fn hang_up(&mut self) {
        self.open = false;
    }

    pub fn wait_for_disconnect(&mut self) {
        let _ = self.stream.read_to_end(&mut Vec::new());
        self.hang_up();
    }
}

#[derive(Clone)]
pub struct Upstream {
    pub port: u16,
    requests: Arc<Mutex<Vec<Request>>>,
    closed: Arc<Mutex<Vec<usize>>>,
    sessions: Arc<AtomicUsize>,
}

/// Answers a request, perhaps by leaving it to [`Upstream::usual`].
pub trait Script: Fn(&Upstream, &Request, &mut Peer) + Send + Sync + 'static {}
impl<T: Fn(&Upstream, &Request, &mut Peer) + Send + Sync + 'static> Script for T {}

impl Upstream {
    pub fn start(script: impl Script) -> Self {
        Self::start_with(None, script)
    }

    pub fn start_with(tls: Option<Arc<ServerConfig>>, script: impl Script) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let upstream = Self {
            port: listener.local_addr().unwrap().port(),
            requests: Arc::default(),
            closed: Arc::default(),
            sessions: Arc::default(),
        };
        let (this, script) = (upstream.clone(), Arc::new(script));
        thread::spawn(move || {
            for (number, socket) in listener.incoming().flatten().enumerate() {
                let (this, script, tls) = (this.clone(), script.clone(), tls.clone());
                thread::spawn(move || {
                    socket.set_nodelay(true).unwrap();
                    socket.set_read_timeout(Some(2 * PATIENCE)).unwrap();
                    let stream: Box<dyn Stream> = match tls {
                        Some(tls) => Box::new(StreamOwned::new(
                            ServerConnection::new(tls).unwrap(),
                            socket,
                        )),
                        None => Box::new(socket),
                    };
                    this.serve(number, stream, &*script);
                    this.closed.lock().unwrap().push(number);
                });
            }
        });
        upstream
    }

    fn serve(&self, connection: usize, stream: Box<dyn Stream>, script: &impl Script) {
        let mut peer = Peer {
            stream: BufReader::new(stream),
            open: true,
        };
        while peer.open
            && let Some(head) = Head::read(&mut peer.stream)
        {
            let mut body = vec![0; head.content_length().unwrap_or(0)];
            if peer.stream.read_exact(&mut body).is_err() {
                return;
            }
            let request = Request {
                head,
                body: serde_json::from_slice(&body).unwrap_or_default(),
                bytes: body,
                connection,
            };
            self.requests.lock().unwrap().push(request.clone());
            script(self, &request, &mut peer);
        }
    }

    /// A plain server of the 2025 era with no GET stream, whose sessions are `s1`, `s2` and so on.
    pub fn usual(&self, request: &Request, peer: &mut Peer) {
        match request.name() {
            "GET" => peer.reply(405, "", ""),
            "DELETE" => peer.reply(200, "", ""),
            "initialize" => {
                let number = self.sessions.fetch_add(1, Ordering::Relaxed) + 1;
                let result = request.result(json!({"protocolVersion": "2025-06-18",
                    "capabilities": {"tools": {"listChanged": true}, "resources": {"subscribe": true}},
                    "serverInfo": {"name": "upstream", "version": "1"}}));
                let headers =
                    format!("content-type: application/json\r\nmcp-session-id: s{number}\r\n");
                peer.reply(200, &headers, &result.to_string());
            }
            _ if request.body["id"].is_null() || request.body["method"].is_null() => {
                peer.reply(202, "", "");
            }
            "tools/list" => {
                let tool = |name| json!({"name": name, "inputSchema": {"type": "object"}});
                peer.json(
                    200,
                    &request.result(json!({"tools": [tool("echo"), tool("denied")]})),
                );
            }
            "echo" => {
                let text = request.body["params"]["arguments"]["text"].as_str();
                peer.json(200, &request.text(text.unwrap_or_default()));
            }
            _ => peer.json(200, &request.result(json!({}))),
        }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/path?q=1", self.port)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub fn named(&self, name: &str) -> Vec<Request> {
        let mut requests = self.requests();
        requests.retain(|request| request.name() == name);
        requests
    }

    #[track_caller]
    pub fn wait_for(&self, name: &str) -> Request {
        wait_until(&format!("the server has {name}"), || {
            !self.named(name).is_empty()
        });
        self.named(name).remove(0)
    }

    #[track_caller]
    pub fn wait_for_close(&self, request: &Request) {
        wait_until("the connection is closed", || {
            self.closed.lock().unwrap().contains(&request.connection)
        });
    }
}
