//! How an attempt reaches `mcp-valet approve`.
//!
//! `approve` listens on a socket in the state folder. An attempt connects once per question, sends
//! one line and reads one line; closing the connection withdraws the question. An attempt itself
//! listens nowhere, so there is nothing for an agent to connect to and nothing to leave behind.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;
use uuid::Uuid;

use super::answer::Answer;
use crate::attempt::Confirm;
use crate::attempt::reporter::Reporter;
use crate::files;
use crate::process::TrustedPeer;
use crate::secret::Scrubbed;
use crate::text::json_line;

const FOLDER: &str = "approve";
const MOST_TERMINALS: usize = 16;
/// `sun_path` has 104 bytes on macOS and 108 on Linux.
const LONGEST_ADDRESS: usize = 103;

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
    for path in sockets(state_dir) {
        let Ok(stream) = connect(&path).await else {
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

/// Where `approve` waits. Dropping it removes the socket.
pub(crate) struct Listener {
    pub socket: UnixListener,
    path: PathBuf,
}

impl Listener {
    pub(crate) async fn open(state_dir: &Path) -> io::Result<Self> {
        let folder = state_dir.join(FOLDER);
        files::private_dir(&folder)?;
        for path in sockets(state_dir) {
            if connect(&path)
                .await
                .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
            {
                let _ = fs::remove_file(path);
            }
        }
        // It gets its real name only once it listens, so that nobody takes it for a stale one.
        let draft = folder.join(format!("{:08x}", Uuid::new_v4().as_fields().0));
        let path = draft.with_extension("sock");
        let (address, _folder) = address(&draft)?;
        let socket = UnixListener::bind(address)?;
        fs::rename(draft, &path)?;
        Ok(Self { socket, path })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn sockets(state_dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(state_dir.join(FOLDER))
        .into_iter()
        .flatten()
        .flatten();
    let paths = entries.map(|entry| entry.path());
    paths
        .filter(|path| path.extension().is_some_and(|end| end == "sock"))
        .take(256)
        .collect()
}

async fn connect(path: &Path) -> io::Result<UnixStream> {
    let (address, _folder) = address(path)?;
    UnixStream::connect(address).await
}

/// A path short enough for a socket address, which holds while the returned folder is open.
fn address(path: &Path) -> io::Result<(PathBuf, Option<File>)> {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name))
            if path.as_os_str().len() > LONGEST_ADDRESS && Path::new("/proc/self/fd").exists() =>
        {
            let folder = File::open(folder)?;
            Ok((
                Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name),
                Some(folder),
            ))
        }
        _ => Ok((path.to_owned(), None)),
    }
}
