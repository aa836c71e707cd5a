//! The floor: the least that a bridge on hyper can do. A body becomes a line, and the line with the
//! same id becomes the reply. No bearer, gate, scrubber, log, limit or time-out.

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::sync::{mpsc, oneshot};

#[derive(serde::Deserialize)]
struct Envelope {
    id: Option<u64>,
}

struct Relay {
    lines: mpsc::UnboundedSender<Bytes>,
    waiting: Mutex<HashMap<u64, oneshot::Sender<Bytes>>>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let server = std::env::args().nth(1).context("usage: relay SERVER")?;
    let mut child = Command::new(server)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let (lines, queue) = mpsc::unbounded_channel();
    let waiting = Mutex::default();
    let relay = Arc::new(Relay { lines, waiting });
    tokio::spawn(write(queue, child.stdin.take().context("no stdin")?));
    tokio::spawn(read(
        relay.clone(),
        child.stdout.take().context("no stdout")?,
    ));

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("http://{}/mcp", listener.local_addr()?);
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        let relay = relay.clone();
        let service = hyper::service::service_fn(move |request| answer(relay.clone(), request));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

async fn answer(relay: Arc<Relay>, request: Request<Incoming>) -> Result<Response<Full<Bytes>>> {
    let body = request.into_body().collect().await?.to_bytes();
    let Some(id) = serde_json::from_slice::<Envelope>(&body)?.id else {
        relay.lines.send(body)?;
        return Ok(Response::builder().status(202).body(Full::default())?);
    };
    let (sender, reply) = oneshot::channel();
    relay.waiting.lock().expect("one thread").insert(id, sender);
    relay.lines.send(body)?;
    let response = Response::builder().header("content-type", "application/json");
    Ok(response.body(Full::new(reply.await?))?)
}

async fn write(mut queue: mpsc::UnboundedReceiver<Bytes>, mut stdin: ChildStdin) -> Result<()> {
    let (mut bodies, mut batch) = (Vec::new(), Vec::new());
    while queue.recv_many(&mut bodies, 256).await > 0 {
        for body in bodies.drain(..) {
            batch.extend_from_slice(&body);
            batch.push(b'\n');
        }
        stdin.write_all(&batch).await?;
        batch.clear();
    }
    Ok(())
}

async fn read(relay: Arc<Relay>, stdout: ChildStdout) -> Result<()> {
    let mut stdout = BufReader::with_capacity(1 << 16, stdout);
    loop {
        let mut line = Vec::new();
        stdout.read_until(b'\n', &mut line).await?;
        let id = serde_json::from_slice::<Envelope>(&line)?.id;
        let sender = id.and_then(|id| relay.waiting.lock().expect("one thread").remove(&id));
        if let Some(sender) = sender {
            // The client may have left.
            let _ = sender.send(line.into());
        }
    }
}
