//! Runs the owner's own helpers, secret commands and the approver, under a keeper.
//!
//! They are not confined, so they must load nothing that an agent can write: they start in `/`, and
//! no variable leads them into the workspace.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use zeroize::Zeroizing;

use super::{Confinement, Cwd, Exit, Io, Keeper, Spawn, SpawnError, Value};
use crate::files::follow_links;
use crate::scrub::Scrubber;

/// How much of the end of a helper's stderr is kept, and how much of that is shown.
const KEPT: usize = 64 << 10;
const SHOWN: usize = 1024;
/// How the names of variables end that hold a list of folders, as `PYTHONPATH` and `PERL5LIB` do.
const LIST_ENDINGS: [&str; 3] = ["PATH", "LIB", "DIRS"];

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

/// The folders that an agent writes and a helper must stay out of.
pub(crate) struct AgentFolders(Vec<PathBuf>);

impl AgentFolders {
    /// The current folder, each repository around it, and an activated virtual environment. One that
    /// holds the home is left out: the owner's programs are there, and an agent cannot write them.
    pub(crate) fn current() -> Self {
        let here = env::current_dir().unwrap_or_default();
        let repositories = here.ancestors().filter(|it| it.join(".git").exists());
        let all = repositories.chain([&*here]).map(Path::to_owned);
        let all = all.chain(env::var_os("VIRTUAL_ENV").map(PathBuf::from));
        let home = env::home_dir().and_then(|home| home.canonicalize().ok());
        let home = home.unwrap_or_else(|| "/".into());
        let real = all.filter_map(|folder| folder.canonicalize().ok());
        Self(real.filter(|folder| !home.starts_with(folder)).collect())
    }

    pub(crate) fn hold(&self, path: &Path) -> bool {
        let real = || follow_links(path).unwrap_or_default();
        let holds = |folder| path.starts_with(folder) || real().starts_with(folder);
        path.is_absolute() && self.0.iter().any(holds)
    }

    /// A list loses its entries in these folders. Any other variable goes if it names a path there,
    /// alone or among other words, as `NODE_OPTIONS` may.
    fn left_out_of(&self, name: &OsStr, value: OsString) -> Option<OsString> {
        let is_list = |ending: &&str| name.as_bytes().ends_with(ending.as_bytes());
        if LIST_ENDINGS.iter().any(is_list) {
            let entries = env::split_paths(&value).filter(|entry| !self.hold(entry));
            return env::join_paths(entries).ok().filter(|it| !it.is_empty());
        }
        let bytes = value.as_bytes();
        let starts = (0..bytes.len()).filter(|&at| bytes[at] == b'/');
        let mut starts = starts.filter(|&at| at == 0 || b" =:,;\"'/".contains(&bytes[at - 1]));
        let is_inside = |at: usize| {
            let path = Path::new(OsStr::from_bytes(&bytes[at..]));
            self.0.iter().any(|folder| path.starts_with(folder))
        };
        (!self.hold(value.as_ref()) && !starts.any(is_inside)).then_some(value)
    }
}

/// Our `PATH`, as a helper gets it.
pub(crate) fn search_path() -> OsString {
    let ours = env::var_os("PATH").unwrap_or_default();
    let path = AgentFolders::current().left_out_of("PATH".as_ref(), ours);
    path.unwrap_or_else(|| "/usr/bin:/bin".into())
}

/// Whether a path, or a name in a helper's `PATH`, is a program.
pub(crate) fn exists(program: &str) -> bool {
    let runs = |path: &Path| path.is_file() && access(path, AccessFlags::X_OK).is_ok();
    if program.contains('/') {
        return runs(program.as_ref());
    }
    env::split_paths(&search_path()).any(|folder| runs(&folder.join(program)))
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
    let folders = AgentFolders::current();
    let env = env.into_iter().filter_map(|(name, value)| {
        let value = folders.left_out_of(&name, value)?;
        Some((name, value))
    });
    let spawn = Spawn {
        program: program.into(),
        args: Value::plain_args(args),
        env: Value::plain_env(env.collect()),
        files: Default::default(),
        cwd: Cwd::At("/".into()),
        user: None,
        confinement: Confinement::default(),
        io: Io::Prompting,
    };
    complete(keeper, &spawn, input, wanted).await
}

/// Like [`run`], for a program that the caller has confined.
pub(crate) async fn complete(
    keeper: &Keeper,
    spawn: &Spawn,
    input: &[u8],
    wanted: Option<usize>,
) -> Result<Finished, SpawnError> {
    let mut child = super::spawn(keeper, spawn).await?;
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
