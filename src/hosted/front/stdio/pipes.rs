//! The lines on stdin and stdout.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde_json::json;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::elicitor::Elicitor;
use super::input::StdioInput;
use super::member::{self, Member, Output};
use super::merge::Merged;
use crate::config::Limits;
use crate::hosted::budget::Budget;
use crate::hosted::proxy::Proxy;
use crate::text::escape_line_ends;
use crate::wire::rpc::{self, code};
use crate::wire::skim::Skim;
use crate::wire::{Invalid, Json, Kind, Message, Method};

/// How long calls may still take once stdin has ended. A script closes it after its last request.
const LAST_CALLS: Duration = Duration::from_secs(2);

/// Serves until stdin ends. Names are `prefixed` unless there is exactly one server.
pub(crate) async fn serve(
    proxies: Vec<Arc<Proxy>>,
    prefixed: bool,
    input: StdioInput,
    elicitor: Arc<Elicitor>,
    limits: Limits,
    budget: Budget,
) -> io::Result<()> {
    let (output, lines) = mpsc::channel(16);
    let (count, proxies) = (proxies.len(), proxies.into_iter().enumerate());
    let is_merged = prefixed || count != 1;
    let members = Vec::from_iter(
        proxies.map(|(place, proxy)| Member::new(proxy, place, count, is_merged, output.clone())),
    );
    let merged = is_merged.then(|| Merged::new(members.clone(), limits.reply_bytes));
    let servers = Arc::new(Servers {
        members,
        merged,
        output,
        elicitor,
    });
    let mut writing = std::pin::pin!(write(lines));
    let calls = tokio::select! {
        calls = read(&servers, input, limits, budget) => calls?,
        written = &mut writing => return written,
    };
    tokio::spawn(async move {
        calls.join_all().await;
        let _ = servers.output.send(Vec::new()).await;
    });
    tokio::time::timeout(LAST_CALLS, writing)
        .await
        .unwrap_or(Ok(()))
}

struct Servers {
    members: Vec<Member>,
    merged: Option<Merged>,
    output: Output,
    elicitor: Arc<Elicitor>,
}

impl Servers {
    async fn handle(self: Arc<Self>, initialize: Message, message: Message) {
        if self.elicitor.accept(&message) {
            return;
        }
        if message.kind() != Kind::Request {
            return self
                .members
                .iter()
                .for_each(|member| member.accept(&message));
        }
        let response = match &self.merged {
            Some(merged) => merged.request(&initialize, message).await,
            None => self.members[0].request(&initialize, message).await,
        };
        if let Some(response) = response {
            let _ = self.output.send(response).await;
        }
    }
}

/// Gives the calls that are still open when stdin ends.
async fn read(
    servers: &Arc<Servers>,
    StdioInput(mut stdin): StdioInput,
    limits: Limits,
    budget: Budget,
) -> io::Result<JoinSet<()>> {
    let mut tasks = JoinSet::new();
    // For a client that sends none.
    let mut initialize =
        rpc::request(Method::Initialize.name(), &json!({})).map_err(io::Error::other)?;
    // Past `calls_in_flight` a request is refused at once, so this is reached only if stdout is full.
    let most = limits
        .calls_in_flight
        .saturating_mul(servers.members.len() + 1);
    while let Some(line) = next_line(&mut stdin, limits.request_bytes).await? {
        while tasks.try_join_next().is_some()
            || tasks.len() > most && tasks.join_next().await.is_some()
        {}
        match parse(line, limits, &budget) {
            Ok(None) => {}
            Ok(Some(message)) => {
                if message.known() == Method::Initialize && message.kind() == Kind::Request {
                    initialize = message.clone();
                    servers.elicitor.meet(&initialize, &servers.output);
                }
                tasks.spawn(servers.clone().handle(initialize.clone(), message));
            }
            Err(refusal) => drop(servers.output.send(vec![refusal]).await),
        }
    }
    Ok(tasks)
}

enum Line {
    Whole(Bytes),
    TooLong(Skim),
}

async fn next_line(
    input: &mut (impl AsyncBufRead + Unpin),
    limit: usize,
) -> io::Result<Option<Line>> {
    let (mut line, mut skim) = (Vec::new(), Skim::default());
    input
        .take((limit as u64).saturating_add(1))
        .read_until(b'\n', &mut line)
        .await?;
    if line.len() <= limit || line.ends_with(b"\n") {
        return Ok((!line.is_empty()).then(|| Line::Whole(line.into())));
    }
    while !line.is_empty() {
        skim.feed(&line);
        let is_last = line.ends_with(b"\n");
        line.clear();
        if !is_last {
            input.take(64 << 10).read_until(b'\n', &mut line).await?;
        }
    }
    Ok(Some(Line::TooLong(skim)))
}

fn parse(line: Line, limits: Limits, budget: &Budget) -> Result<Option<Message>, Bytes> {
    let mut skim = Skim::default();
    let (code, why) = match line {
        Line::Whole(line) if line.trim_ascii().is_empty() => return Ok(None),
        Line::Whole(line) => {
            let parsed = budget
                .hold(line.clone())
                .map(|held| Message::from_client(held, limits.nesting));
            let refusal = match parsed {
                Some(Ok(message)) => return Ok(Some(message)),
                Some(Err(invalid @ (Invalid::Syntax(_) | Invalid::Unfinished))) => {
                    (code::PARSE, invalid.to_string())
                }
                Some(Err(invalid)) => (code::INVALID_REQUEST, invalid.to_string()),
                None => (code::LIMIT, format!("it does not fit in {budget}")),
            };
            skim.feed(&line);
            refusal
        }
        Line::TooLong(skimmed) => {
            skim = skimmed;
            (
                code::LIMIT,
                format!(
                    "it is over the limit of {} bytes (limits.request_bytes)",
                    limits.request_bytes
                ),
            )
        }
    };
    let text = format!("The request was refused: {why}. The call did not run.");
    Err(rpc::error(Json::new(&skim.id()), code, &text))
}

/// Ends at an empty line.
async fn write(mut lines: mpsc::Receiver<member::Line>) -> io::Result<()> {
    let mut stdout = BufWriter::new(tokio::io::stdout());
    while let Some(line) = lines.recv().await.filter(|line| !line.is_empty()) {
        for part in line {
            stdout.write_all(&escape_line_ends(part)).await?;
        }
        stdout.write_all(b"\n").await?;
        stdout.flush().await?;
    }
    Ok(())
}
