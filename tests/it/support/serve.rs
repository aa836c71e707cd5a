//! Plays the runner's part toward `serve`.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use super::scratch::{Reaped, spawn_piped};
use super::{Client, PATIENCE, Ran, wait_until};

/// A running `serve`. Dropping it kills the process.
pub struct Serve {
    child: Reaped,
    lines: Receiver<String>,
    /// Events that were read and that no wait has taken yet.
    unclaimed: Vec<Value>,
    stdout: String,
    stderr: Arc<Mutex<Vec<u8>>>,
    stderr_reader: JoinHandle<()>,
    ready: Option<Value>,
}

/// An event without `attempt` and `at`, which every one must have.
#[track_caller]
pub fn unstamped(line: &str) -> Value {
    let mut event: Value = serde_json::from_str(line).expect("each line of stdout is JSON");
    // Under `stdio` the lines are MCP messages.
    if event["jsonrpc"].is_string() {
        return event;
    }
    for key in ["attempt", "at"] {
        let stamp = event.as_object_mut().unwrap().shift_remove(key);
        assert!(stamp.is_some(), "no `{key}` in {line}");
    }
    event
}

impl Serve {
    /// Starts the command and waits for nothing.
    pub fn start(command: &mut Command) -> Self {
        let mut child = spawn_piped(command);
        let (sender, lines) = channel();
        let stdout = BufReader::new(child.0.stdout.take().unwrap());
        thread::spawn(move || {
            (stdout.lines().map_while(Result::ok)).try_for_each(|l| sender.send(l))
        });
        let stderr = Arc::new(Mutex::new(Vec::new()));
        let (mut pipe, sink) = (child.0.stderr.take().unwrap(), stderr.clone());
        let stderr_reader = thread::spawn(move || {
            let mut chunk = [0; 8192];
            while let Ok(read @ 1..) = pipe.read(&mut chunk) {
                sink.lock().unwrap().extend(&chunk[..read]);
            }
        });
        Self {
            child,
            lines,
            unclaimed: Vec::new(),
            stdout: String::new(),
            stderr,
            stderr_reader,
            ready: None,
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.0.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    /// Takes the oldest event that matches, waiting if need be. Others stay for later waits.
    #[track_caller]
    pub fn wait(&mut self, what: &str, matches: impl Fn(&Value) -> bool) -> Value {
        if let Some(at) = self.unclaimed.iter().position(&matches) {
            return self.unclaimed.remove(at);
        }
        let deadline = Instant::now() + PATIENCE;
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            let line = self.lines.recv_timeout(left).unwrap_or_else(|error| {
                let (stdout, stderr) = (&self.stdout, self.stderr());
                panic!("no {what} ({error})\nstdout:\n{stdout}\nstderr:\n{stderr}")
            });
            self.stdout.extend([&line, "\n"]);
            let event = unstamped(&line);
            if matches(&event) {
                return event;
            }
            self.unclaimed.push(event);
        }
    }

    /// Takes the oldest event of this kind.
    #[track_caller]
    pub fn event(&mut self, kind: &str) -> Value {
        self.wait(&format!("`{kind}` event"), |event| event["event"] == kind)
    }

    /// The `ready` event, however often it is asked for.
    #[track_caller]
    pub fn ready(&mut self) -> Value {
        if self.ready.is_none() {
            self.ready = Some(self.event("ready"));
        }
        self.ready.clone().unwrap()
    }

    pub fn bearer(&mut self) -> String {
        self.ready()["bearer"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn url(&mut self, slug: &str) -> String {
        let ready = self.ready();
        let mut servers = ready["servers"].as_array().unwrap().iter();
        let server = servers.find(|server| server["slug"] == slug);
        let url = server.and_then(|server| server["url"].as_str());
        url.unwrap_or_else(|| panic!("{slug} has no URL in {ready}"))
            .to_owned()
    }

    /// A client that holds the bearer and has sent nothing yet.
    #[track_caller]
    pub fn bare_client(&mut self, slug: &str) -> Client {
        Client::new(&self.url(slug), &self.bearer())
    }

    /// A client with an MCP session of its own, which declares no capabilities.
    #[track_caller]
    pub fn client(&mut self, slug: &str) -> Client {
        let mut client = self.bare_client(slug);
        client.initialize(serde_json::json!({}));
        client
    }

    /// Writes one line to its stdin.
    pub fn send(&mut self, line: impl std::fmt::Display) {
        let stdin = self.child.0.stdin.as_mut().unwrap();
        stdin.write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// Sends an op and returns the `applied` or `error` event that answers it.
    #[track_caller]
    pub fn op(&mut self, op: impl std::fmt::Display) -> Value {
        self.send(op);
        self.wait("answer to the op", |event| {
            event["event"] == "applied" || event["event"] == "error"
        })
    }

    /// Its stderr so far.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.stderr.lock().unwrap()).into_owned()
    }

    /// Its stderr, once it holds `part`.
    #[track_caller]
    pub fn wait_for_stderr(&self, part: &str) -> String {
        let deadline = Instant::now() + PATIENCE;
        wait_until("stderr has the text", || {
            let over = self.stderr_reader.is_finished();
            let stderr = self.stderr();
            let hopeless = over || Instant::now() > deadline;
            assert!(
                stderr.contains(part) || !hopeless,
                "{part:?} is not in:\n{stderr}"
            );
            stderr.contains(part)
        });
        self.stderr()
    }

    /// Closes its stdin, which ends the attempt, and returns all that it ever wrote.
    pub fn finish(mut self) -> Ran {
        drop(self.child.0.stdin.take());
        self.ended()
    }

    /// Like [`finish`](Self::finish) for a process that ends by itself or by a signal.
    pub fn ended(mut self) -> Ran {
        let code = self.child.wait();
        while let Ok(line) = self.lines.recv_timeout(PATIENCE) {
            self.stdout.extend([&line, "\n"]);
        }
        wait_until("stderr is closed", || self.stderr_reader.is_finished());
        Ran {
            code,
            stderr: self.stderr(),
            stdout: self.stdout,
        }
    }
}
