//! How an attempt reaches `mcp-valet approve`.
//!
//! `approve` listens on a socket in the state folder. An attempt connects once per question, sends
//! one line and reads one line; closing the connection withdraws the question. An attempt takes no
//! answer on a socket of its own, so there is none for an agent to connect to.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::task::JoinSet;
use uuid::Uuid;

use super::answer::Answer;
use crate::attempt::Confirm;
use crate::attempt::report::reporter::Reporter;
use crate::attempt::sockets::{self, Listener};
use crate::process::TrustedPeer;
use crate::scrub::Scrubbed;
use crate::text::json_line;

const FOLDER: &str = "approve";
const MOST_TERMINALS: usize = 16;

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    /// Fresh per connection, so that the reply was written after its writer was checked.
    pub nonce: Uuid,
    pub workspace: String,
    /// The agent runs without our confinement.
    pub exposed: bool,
    pub question: Confirm,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Reply {
    pub nonce: Uuid,
    #[serde(flatten)]
    pub answer: Answer,
}

/// The first reply from any waiting terminal, or `None` if there is none or they all leave.
pub(super) async fn ask(
    state_dir: &Path,
    question: &Scrubbed<Confirm>,
    exposed: bool,
    reporter: &Reporter,
) -> Option<Answer> {
    let workspace = std::env::current_dir()
        .unwrap_or_default()
        .display()
        .to_string();
    let mut exchanges = JoinSet::new();
    for path in sockets::all(&state_dir.join(FOLDER)) {
        let Ok(stream) = sockets::connect(&path).await else {
            continue;
        };
        match TrustedPeer::behind(&stream) {
            Ok(peer) => {
                let request = Request {
                    nonce: Uuid::new_v4(),
                    workspace: workspace.clone(),
                    exposed,
                    question: Confirm::clone(question),
                };
                exchanges.spawn(exchange(stream, peer, request));
            }
            Err(why) => reporter.notice(&format!(
                "ignored the `approve` at {}: {why}",
                path.display()
            )),
        }
        if exchanges.len() == MOST_TERMINALS {
            break;
        }
    }
    while let Some(outcome) = exchanges.join_next().await {
        if let Ok(Some(reply)) = outcome {
            return Some(reply);
        }
    }
    None
}

async fn exchange(mut stream: UnixStream, peer: TrustedPeer, request: Request) -> Option<Answer> {
    let (nonce, line) = (request.nonce, json_line(&request).ok()?);
    stream.write_all(line.as_bytes()).await.ok()?;
    drop((request, line));
    let reply: Reply = serde_json::from_slice(&peer.receive(&stream).await.ok()?).ok()?;
    (reply.nonce == nonce).then_some(reply.answer)
}

/// Where `approve` waits.
pub(crate) fn listen(state_dir: &Path) -> io::Result<Listener> {
    Listener::open(&state_dir.join(FOLDER))
}
