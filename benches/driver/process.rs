//! A running bridge: its output, its memory and its end.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

pub struct Process {
    child: Child,
    pub spawned: Instant,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        command.stdin(Stdio::piped()).process_group(0);
        let spawned = Instant::now();
        let child = command.spawn();
        let child = child.with_context(|| format!("cannot start {:?}", command.get_program()))?;
        Ok(Self { child, spawned })
    }

    /// The first line of stdout that holds `needle`. All that follows is read too, as a runner would.
    pub fn line_with(&mut self, needle: &str) -> Result<String> {
        let stdout = self.child.stdout.take().context("stdout is not a pipe")?;
        let mut stdout = BufReader::with_capacity(1 << 16, stdout);
        let mut line = String::new();
        while !line.contains(needle) {
            let last = std::mem::take(&mut line);
            ensure!(stdout.read_line(&mut line)? > 0, "it exited: {last}");
        }
        std::thread::spawn(move || {
            while let Ok(count @ 1..) = stdout.fill_buf().map(<[u8]>::len) {
                stdout.consume(count);
            }
        });
        Ok(line)
    }

    pub fn running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Proportional set size, in MiB.
    pub fn pss(&self) -> Result<f64> {
        mebibytes(self.child.id(), "smaps_rollup", "Pss:")
    }

    /// The most that was ever resident, in MiB. Pages that processes share count in each.
    pub fn peak(&self) -> Result<f64> {
        mebibytes(self.child.id(), "status", "VmHWM:")
    }

    /// Like `peak`, with shared pages counted once. Among a hundred processes most are shared.
    pub fn peak_pss(&self) -> Result<f64> {
        let freed = self.peak()? - mebibytes(self.child.id(), "status", "VmRSS:")?;
        Ok(self.pss()? + freed)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !self.running() {
            return;
        }
        let group = Pid::from_raw(self.child.id().cast_signed());
        drop(self.child.stdin.take());
        let _ = killpg(group, Signal::SIGTERM);
        let deadline = Instant::now() + Duration::from_secs(5);
        while self.running() {
            if Instant::now() > deadline {
                let _ = killpg(group, Signal::SIGKILL);
            }
            std::thread::sleep(Duration::from_micros(200));
        }
    }
}

/// A field of /proc, summed over a process and its descendants, but for the server.
fn mebibytes(pid: u32, file: &str, field: &str) -> Result<f64> {
    if fs::read_to_string(format!("/proc/{pid}/comm"))?.trim() == "bench-server" {
        return Ok(0.0);
    }
    let text = fs::read_to_string(format!("/proc/{pid}/{file}"))?;
    // A zombie has no such line.
    let value = text.lines().find_map(|line| line.strip_prefix(field));
    let kibibytes: f64 = value.map_or(Ok(0.0), |v| v.trim_end_matches("kB").trim().parse())?;
    let mut sum = kibibytes / 1024.0;
    for task in fs::read_dir(format!("/proc/{pid}/task"))? {
        // A thread may end while we look.
        let children = fs::read_to_string(task?.path().join("children")).unwrap_or_default();
        for child in children.split_whitespace() {
            sum += mebibytes(child.parse()?, file, field)?;
        }
    }
    Ok(sum)
}
