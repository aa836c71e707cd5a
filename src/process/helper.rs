//! Runs the owner's own helpers, secret commands and the approver, under a keeper.

use std::env;
use std::ffi::OsString;
use std::path::Path;

use nix::unistd::{AccessFlags, access};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use zeroize::Zeroizing;

use super::{Confinement, Cwd, Exit, Io, Keeper, Spawn, SpawnError, Value};
use crate::scrub::Scrubber;

/// How much of the end of a helper's stderr is kept, and how much of that is shown.
const KEPT: usize = 64 << 10;
const SHOWN: usize = 1024;

pub(crate) struct Finished {
    pub exit: Exit,
    pub stdout: Zeroizing<Vec<u8>>,
    pub stderr: Tail,
}

#[derive(Default)]
pub(crate) struct Tail {
    pub bytes: Zeroizing<Vec<u8>>,
    cut: bool,
}

/// Whether a path, or a name in our `PATH`, is a program.
pub(crate) fn exists(program: &str) -> bool {
    let runs = |path: &Path| path.is_file() && access(path, AccessFlags::X_OK).is_ok();
    if program.contains('/') {
        return runs(program.as_ref());
    }
    let path = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    env::split_paths(&path).any(|folder| runs(&folder.join(program)))
}

/// Stdout is closed after `wanted` bytes, or with `None` its end is kept. Dropping the future kills
/// the command and all that it started.
pub(crate) async fn run(
    keeper: &Keeper,
    command: &[String],
    env: Vec<(OsString, OsString)>,
    input: &[u8],
    wanted: Option<usize>,
) -> Result<Finished, SpawnError> {
    let (program, args) = command
        .split_first()
        .ok_or(SpawnError::NotFound("".into()))?;
    let spawn = Spawn {
        program: program.into(),
        args: Value::plain_args(args),
        env: Value::plain_env(env),
        files: Default::default(),
        cwd: Cwd::Inherit,
        user: None,
        confinement: Confinement::default(),
        io: Io::Prompting,
    };
    let mut child = super::spawn(keeper, &spawn).await?;
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let feed = async {
        if let Some(mut stdin) = stdin {
            // A command need not read its input.
            let _ = stdin.write_all(input).await;
        }
    };
    let ((), stdout, stderr, exit) =
        tokio::join!(feed, head(stdout, wanted), tail(stderr), child.wait());
    Ok(Finished {
        exit,
        stdout,
        stderr,
    })
}

async fn head(stream: Option<impl AsyncRead + Unpin>, wanted: Option<usize>) -> Zeroizing<Vec<u8>> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(8 << 10));
    match (stream, wanted) {
        (Some(stream), Some(wanted)) => {
            drop(stream.take(wanted as u64).read_to_end(&mut bytes).await)
        }
        (stream, _) => return tail(stream).await.bytes,
    }
    bytes
}

async fn tail(stream: Option<impl AsyncRead + Unpin>) -> Tail {
    let mut tail = Tail::default();
    let Some(mut stream) = stream else {
        return tail;
    };
    let mut chunk = Zeroizing::new(vec![0; 16 << 10]);
    while let Ok(read @ 1..) = stream.read(&mut chunk).await {
        tail.bytes.extend_from_slice(&chunk[..read]);
        if let Some(extra @ 1..) = tail.bytes.len().checked_sub(KEPT) {
            tail.bytes.drain(..extra);
            tail.cut = true;
        }
    }
    tail
}

impl Tail {
    /// Its scrubbed end on new lines, to add to a message. Empty if the stream was.
    pub(crate) fn quoted(&self, scrubber: &Scrubber) -> String {
        let text = if self.cut {
            scrubber.tail(&self.bytes)
        } else {
            scrubber.text(&self.bytes)
        };
        let text = text.trim();
        match &text[text.ceil_char_boundary(text.len().saturating_sub(SHOWN))..] {
            "" => String::new(),
            end => format!("\n{end}"),
        }
    }
}
