//! The load client: one MCP session, in which every reply is checked against its own request.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::http::{Connection, PATIENCE, Response};
use crate::text::Filler;

const VERSION: &str = "2025-06-18";

#[derive(Clone)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub path: &'static str,
    pub bearer: String,
    /// What this bridge calls the server's `echo`.
    pub echo: &'static str,
}

pub struct Client {
    endpoint: Endpoint,
    head: String,
    connection: Connection,
    last_id: u64,
}

#[derive(Deserialize)]
struct Reply<'a> {
    id: u64,
    #[serde(borrow)]
    result: ToolResult<'a>,
}

#[derive(Deserialize)]
struct ToolResult<'a> {
    #[serde(borrow)]
    content: [Content<'a>; 1],
}

#[derive(Deserialize)]
struct Content<'a> {
    #[serde(borrow)]
    text: Cow<'a, str>,
}

impl Client {
    pub fn open(endpoint: &Endpoint) -> Result<Self> {
        let Endpoint {
            address,
            path,
            bearer,
            ..
        } = endpoint;
        let mut client = Self {
            endpoint: endpoint.clone(),
            head: format!(
                "POST {path} HTTP/1.1\r\nhost: {address}\r\nauthorization: Bearer {bearer}\r\n\
                 content-type: application/json\r\naccept: application/json, text/event-stream\r\n"
            ),
            connection: Connection::open(*address)?,
            last_id: 0,
        };
        let info = json!({ "name": "bench", "version": "1" });
        let hello = json!({ "protocolVersion": VERSION, "capabilities": {}, "clientInfo": info });
        if let (_, Some(session)) = client.exchange("initialize", hello)? {
            client.head += &format!("mcp-session-id: {session}\r\n");
        }
        client.head += &format!("mcp-protocol-version: {VERSION}\r\n");
        let initialized = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;
        client.connection.send(&client.head, initialized)?;
        let status = client.connection.receive()?.status;
        ensure!(status == 202, "HTTP {status} for a notification");
        Ok(client)
    }

    pub fn request(&mut self, method: &str, params: Value) -> Result<Value> {
        Ok(self.exchange(method, params)?.0)
    }

    pub fn call(&mut self, tool: &str, arguments: Value) -> Result<Value> {
        self.request(
            "tools/call",
            json!({ "name": tool, "arguments": arguments }),
        )
    }

    fn exchange(&mut self, method: &str, params: Value) -> Result<(Value, Option<String>)> {
        let id = self.next_id();
        let body = json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params });
        self.connection.send(&self.head, &body.to_string())?;
        let response = self.connection.receive()?;
        ensure!(response.status == 200, "HTTP {}", response.status);
        let mut reply: Value = serde_json::from_slice(&self.connection.message(&response)?)?;
        let answered = reply["id"] == id && reply["result"].is_object();
        ensure!(answered, "{method} got {reply}");
        Ok((reply["result"].take(), response.session))
    }

    /// Calls `tool` one call at a time, while `more` says so given the count so far.
    /// Each time runs from the request to the reply's last byte, and leaves out the check.
    pub fn time(
        &mut self,
        tool: &str,
        filler: Filler,
        more: impl Fn(usize) -> bool,
    ) -> Result<Vec<Duration>> {
        let text = filler.text();
        let argument = match filler.bytes {
            0 => String::new(),
            _ => format!(r#","filler":{}"#, json!(filler)),
        };
        let mut times = Vec::new();
        while more(times.len()) {
            let id = self.next_id();
            let body = echo(id, tool, &argument);
            let start = Instant::now();
            self.connection.send(&self.head, &body)?;
            let response = self.connection.receive()?;
            times.push(start.elapsed());
            check(&self.connection, &response, id, &text)?;
        }
        Ok(times)
    }

    /// `count` small calls, one after the other.
    pub fn echo(&mut self, count: usize) -> Result<()> {
        self.time(self.endpoint.echo, Filler::default(), |done| done < count)?;
        Ok(())
    }

    /// Calls per second, with one call in flight on each of `connections`.
    pub fn flood(&mut self, connections: usize, duration: Duration) -> Result<f64> {
        let address = self.endpoint.address;
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let watch = |connection: &Connection, lane: u64| {
            epoll.add(
                &connection.socket,
                EpollEvent::new(EpollFlags::EPOLLIN, lane),
            )
        };
        let mut send = |connection: &mut Connection, lane| {
            let (id, reconnects) = (self.next_id(), connection.spent);
            connection.send(&self.head, &echo(id, self.endpoint.echo, ""))?;
            if reconnects {
                watch(connection, lane)?;
            }
            anyhow::Ok(id)
        };
        let start = Instant::now();
        let mut lanes = Vec::new();
        for lane in 0..connections as u64 {
            let mut connection = Connection::open(address)?;
            watch(&connection, lane)?;
            lanes.push((send(&mut connection, lane)?, connection));
        }
        let mut events = vec![EpollEvent::empty(); connections];
        let (mut answered, mut in_flight) = (0_u32, connections);
        while in_flight > 0 {
            let ready = epoll.wait(&mut events, EpollTimeout::try_from(PATIENCE)?)?;
            ensure!(ready > 0, "{in_flight} calls got no reply");
            let go_on = start.elapsed() < duration;
            for lane in events[..ready].iter().map(EpollEvent::data) {
                let (id, connection) = &mut lanes[lane as usize];
                let Some(response) = connection.read()? else {
                    continue;
                };
                check(connection, &response, *id, "")?;
                answered += 1;
                if go_on {
                    *id = send(connection, lane)?;
                } else {
                    epoll.delete(&connection.socket)?;
                    in_flight -= 1;
                }
            }
        }
        Ok(f64::from(answered) / start.elapsed().as_secs_f64())
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

fn echo(id: u64, tool: &str, more: &str) -> String {
    format!(
        r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"{tool}","arguments":{{"nonce":{id}{more}}}}}}}"#
    )
}

fn check(connection: &Connection, response: &Response, id: u64, filler: &str) -> Result<()> {
    ensure!(response.status == 200, "HTTP {}", response.status);
    let message = connection.message(response)?;
    let wrong = || {
        let start = String::from_utf8_lossy(&message[..message.len().min(300)]);
        format!("a wrong reply to call {id}: {start}")
    };
    let reply: Reply = serde_json::from_slice(&message).with_context(wrong)?;
    let nonce = reply.result.content[0].text.strip_suffix(filler);
    let right = reply.id == id && nonce.is_some_and(|nonce| nonce.parse() == Ok(id));
    ensure!(right, wrong());
    Ok(())
}
