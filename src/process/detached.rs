//! Runs one of our own commands so that it finishes even if we are killed.

use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::{env, io};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::process::Command;

use super::child::Keeper;

/// Gives its stdout. It has no keeper, so it must bound its own time. Of our environment it gets
/// only `variables`.
pub(crate) async fn run(
    keeper: &Keeper,
    command: &str,
    variables: &[&str],
    input: &[u8],
) -> io::Result<Vec<u8>> {
    // Unlike a pipe, a socket cannot be opened through /proc.
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    let mut socket = UnixStream::from_std(ours)?;
    let mut child = Command::new(&keeper.binary)
        .arg0("mcp-valet")
        .arg(command)
        .env_clear()
        .envs(
            variables
                .iter()
                .filter_map(|name| Some((name, env::var_os(name)?))),
        )
        .stdin(OwnedFd::from(theirs.try_clone()?))
        .stdout(OwnedFd::from(theirs))
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()?;
    socket.write_all(input).await?;
    socket.shutdown().await?;
    let mut output = Vec::new();
    socket.read_to_end(&mut output).await?;
    child.wait().await?;
    Ok(output)
}
