//! A command that a test reads and types to as a person would, over pipes or on a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use nix::fcntl::OFlag;
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};

use crate::support::scratch::{Reaped, spawn_piped};
use crate::support::{PATIENCE, fixture};

pub struct Console {
    pub child: Reaped,
    input: Box<dyn Write>,
    output: Arc<Mutex<Vec<u8>>>,
    /// How much of the output earlier waits have used up.
    seen: usize,
}

impl Console {
    pub fn piped(command: &mut Command) -> Self {
        let mut child = spawn_piped(command);
        let output = Arc::default();
        collect(child.0.stdout.take().unwrap(), &output);
        collect(child.0.stderr.take().unwrap(), &output);
        Self {
            input: Box::new(child.0.stdin.take().unwrap()),
            child,
            output,
            seen: 0,
        }
    }

    pub fn on_terminal(command: &Command) -> Self {
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let mut session = Command::new(fixture());
        session.arg("session").arg(ptsname_r(&master).unwrap());
        let mut args: Vec<_> = command.get_args().collect();
        // A file that is named needs no acceptance.
        if (args[0] == "run" || args[0] == "check") && !args.iter().take(2).any(|arg| *arg == "-c")
        {
            args.splice(1..1, ["-c", "valet.toml"].map(std::ffi::OsStr::new));
        }
        session.arg(command.get_program()).args(args);
        session
            .current_dir(command.get_current_dir().unwrap())
            .env_clear();
        session.envs(
            command
                .get_envs()
                .map(|(name, value)| (name, value.unwrap())),
        );
        let (master, output) = (
            File::from(std::os::fd::OwnedFd::from(master)),
            Arc::default(),
        );
        collect(master.try_clone().unwrap(), &output);
        Self {
            child: spawn_piped(&mut session),
            input: Box::new(master),
            output,
            seen: 0,
        }
    }

    pub fn send(&mut self, text: &str) {
        self.input.write_all(text.as_bytes()).unwrap();
    }

    pub fn screen(&self) -> String {
        String::from_utf8_lossy(&self.output.lock().unwrap()).into_owned()
    }

    /// What was printed since the last wait, up to and including `part`.
    #[track_caller]
    pub fn wait_for(&mut self, part: &str) -> String {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let screen = self.screen();
            if let Some(at) = screen[self.seen..].find(part) {
                let from = self.seen;
                self.seen += at + part.len();
                return screen[from..self.seen].to_owned();
            }
            assert!(
                Instant::now() < deadline,
                "{part:?} never followed in:\n{screen}"
            );
            thread::sleep(Duration::from_millis(5));
        }
    }
}

fn collect(mut stream: impl Read + Send + 'static, output: &Arc<Mutex<Vec<u8>>>) {
    let output = output.clone();
    thread::spawn(move || {
        let mut chunk = [0; 4096];
        while let Ok(read @ 1..) = stream.read(&mut chunk) {
            output.lock().unwrap().extend(&chunk[..read]);
        }
    });
}
