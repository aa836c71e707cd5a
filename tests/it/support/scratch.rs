//! A folder for one test, and the binary run in it.

use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;

use serde_json::Value;
use tempfile::TempDir;

use super::{BINARY, Serve, fixture, signals, wait_until};

/// Holds `work/` (the binary's working folder, with `valet.toml`), `home/`, `tmp/` and `state/`.
pub struct Scratch {
    root: PathBuf,
    _guard: TempDir,
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Scratch {
    pub fn new() -> Self {
        signals::reset_for_children();
        let guard = TempDir::with_prefix("valet-test-").unwrap();
        let root = guard.path().canonicalize().unwrap();
        for folder in ["work", "home", "tmp"] {
            fs::create_dir(root.join(folder)).unwrap();
        }
        Self {
            root,
            _guard: guard,
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn work(&self) -> PathBuf {
        self.root.join("work")
    }

    pub fn state_dir(&self) -> PathBuf {
        self.root.join("state")
    }

    /// A path in the working folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.work().join(name)
    }

    /// Writes a file in the working folder, and the folders on its way.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// Replaces `$FIXTURE` with the test server and `$WORK` with the working folder.
    pub fn expand(&self, text: &str) -> String {
        text.replace("$FIXTURE", &fixture())
            .replace("$WORK", self.work().to_str().unwrap())
    }

    /// Writes `valet.toml`, [expanded](Self::expand).
    pub fn attempt(&self, toml: &str) -> PathBuf {
        self.write("valet.toml", self.expand(toml))
    }

    /// Writes `valet.json`, [expanded](Self::expand). Pass it with `-c valet.json`.
    pub fn attempt_json(&self, json: &Value) -> PathBuf {
        self.write("valet.json", self.expand(&json.to_string()))
    }

    /// The whole lines of a JSON-lines file in the working folder, such as the test server's `--log`.
    pub fn json_lines(&self, name: &str) -> Vec<Value> {
        let bytes = fs::read(self.path(name)).unwrap_or_default();
        (bytes.split_inclusive(|&byte| byte == b'\n'))
            .filter(|line| line.ends_with(b"\n"))
            .map(|line| serde_json::from_slice(line).unwrap())
            .collect()
    }

    /// The binary, in the working folder, with a clean environment and this state folder.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        command
            .args(args)
            .current_dir(self.work())
            .env_clear()
            .env("PATH", "/usr/local/bin:/usr/bin:/bin")
            .env("HOME", self.root.join("home"))
            .env("TMPDIR", self.root.join("tmp"))
            .env("MCP_VALET_STATE_DIR", self.state_dir());
        command
    }

    /// Runs the binary to its end, with an empty stdin.
    pub fn run(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.command(args), "")
    }

    /// Starts `serve` on `valet.toml`. For other arguments or variables use [`Serve::start`].
    pub fn serve(&self) -> Serve {
        Serve::start(&mut self.command(&["serve"]))
    }
}

/// Kills the child if the test fails before it ends.
pub struct Reaped(pub Child);

impl Reaped {
    pub fn wait(&mut self) -> Option<i32> {
        wait_until("the command ends", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Reaped {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn spawn_piped(command: &mut Command) -> Reaped {
    command.stdin(Stdio::piped());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    Reaped(command.spawn().unwrap())
}

impl Ran {
    /// Runs any command to its end.
    pub fn of(command: &mut Command, stdin: &str) -> Self {
        fn drain(mut pipe: impl Read + Send + 'static) -> thread::JoinHandle<String> {
            thread::spawn(move || {
                let mut bytes = Vec::new();
                let _ = pipe.read_to_end(&mut bytes);
                String::from_utf8_lossy(&bytes).into_owned()
            })
        }
        let mut child = spawn_piped(command);
        let stdout = drain(child.0.stdout.take().unwrap());
        let stderr = drain(child.0.stderr.take().unwrap());
        let (mut pipe, stdin) = (child.0.stdin.take().unwrap(), stdin.to_owned());
        thread::spawn(move || pipe.write_all(stdin.as_bytes()));
        let code = child.wait();
        wait_until("nothing holds the command's output open", || {
            stdout.is_finished() && stderr.is_finished()
        });
        Self {
            code,
            stdout: stdout.join().unwrap(),
            stderr: stderr.join().unwrap(),
        }
    }

    #[track_caller]
    pub fn expect_code(self, code: i32) -> Self {
        assert!(
            self.code == Some(code),
            "ended with {:?}, not {code}\nstdout:\n{}\nstderr:\n{}",
            self.code,
            self.stdout,
            self.stderr
        );
        self
    }

    /// Its stdout as JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}
