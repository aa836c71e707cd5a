//! The same job at the usual size and at ten times that: neither time nor memory may grow faster.

use std::fs;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::client::Client;
use crate::peers::{Peer, Stage};
use crate::process::Process;
use crate::text::Filler;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Dimension {
    Servers,
    Tools,
    Grants,
    Secrets,
    Messages,
    Attempts,
    /// The control for `attempts`: what sharing the cores does to any program.
    Relays,
}

pub struct Cost {
    pub milliseconds: f64,
    pub mebibytes: f64,
}

impl Dimension {
    pub fn title(self) -> &'static str {
        match self {
            Self::Servers => "servers",
            Self::Tools => "tools",
            Self::Grants => "grant entries",
            Self::Secrets => "secrets",
            Self::Messages => "stored messages",
            Self::Attempts => "attempts at once",
            Self::Relays => "bare relays at once, as a control",
        }
    }

    pub fn sizes(self) -> [usize; 2] {
        let usual = match self {
            Self::Attempts | Self::Relays => 5,
            Self::Servers | Self::Secrets => 10,
            Self::Tools | Self::Grants => 100,
            Self::Messages => 10_000,
        };
        [usual, usual * 10]
    }

    /// From the first start to the last answer.
    pub fn measure(self, stage: &Stage, size: usize) -> Result<Cost> {
        let folder = tempfile::tempdir_in(&stage.scratch)?;
        let state = folder.path();
        let attempt = self.prepare(stage, size, state)?;
        let run = || {
            let (process, endpoints) = match self {
                Self::Relays => stage
                    .start(Peer::Relay)
                    .map(|(relay, at)| (relay, vec![at]))?,
                _ => stage.serve(&attempt, state)?,
            };
            for endpoint in &endpoints {
                self.work(&mut Client::open(endpoint)?, size)?;
            }
            anyhow::Ok(process)
        };
        let at_once = if let Self::Attempts | Self::Relays = self {
            size
        } else {
            1
        };
        let start = Instant::now();
        let processes: Vec<Process> = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..at_once).map(|_| scope.spawn(run)).collect();
            let results = threads.into_iter().map(|t| t.join().expect("no panic"));
            results.collect::<Result<_>>()
        })?;
        Ok(Cost {
            milliseconds: start.elapsed().as_secs_f64() * 1e3,
            mebibytes: processes.iter().map(Process::peak_pss).sum::<Result<_>>()?,
        })
    }

    fn prepare(self, stage: &Stage, size: usize, state: &Path) -> Result<Value> {
        let mut attempt = match self {
            Self::Servers => stage.attempt(size, 1),
            Self::Secrets => stage.attempt(1, size),
            _ => stage.attempt(1, 1),
        };
        match self {
            Self::Tools => attempt["servers"]["s0"]["args"] = json!([size.to_string()]),
            Self::Grants => {
                attempt["servers"]["s0"]["args"] = json!(["100"]);
                attempt["grant_snapshot"] = snapshot(size);
            }
            Self::Messages => {
                store_messages(state, size)?;
                attempt = json!({ "messages": {
                    "contract_id": uuid(CONTRACT),
                    "work_record_id": uuid(WORK_RECORD),
                    "agent_id": uuid(ME),
                    "channels": [uuid(CHANNEL)],
                }});
            }
            Self::Servers | Self::Secrets | Self::Attempts | Self::Relays => {}
        }
        Ok(attempt)
    }

    fn work(self, client: &mut Client, size: usize) -> Result<()> {
        match self {
            Self::Servers | Self::Attempts | Self::Relays => client.echo(10),
            Self::Tools => call_each_tool(client, size),
            Self::Grants => call_each_tool(client, 100),
            Self::Secrets => {
                let filler = Filler {
                    bytes: 1 << 20,
                    escapes: false,
                };
                client.time("echo", filler, |done| done < 10)?;
                client.echo(100)
            }
            Self::Messages => {
                let channel = uuid(CHANNEL);
                let pending = client.call("pending_messages", json!({ "channel_id": channel }))?;
                ensure!(
                    pending.to_string().contains("for you"),
                    "pending: {pending}"
                );
                for _ in 0..10 {
                    let message = json!({ "channel_id": channel, "body": "done" });
                    let sent = client.call("send_message", message)?;
                    ensure!(sent["isError"] != true, "send_message: {sent}");
                }
                Ok(())
            }
        }
    }
}

fn call_each_tool(client: &mut Client, count: usize) -> Result<()> {
    let list = client.request("tools/list", json!({}))?;
    let listed = list["tools"].as_array().map_or(0, Vec::len);
    ensure!(listed == count + 2, "{listed} tools are listed");
    for n in 0..count {
        client.time(&format!("echo_{n}"), Filler::default(), |done| done < 1)?;
    }
    Ok(())
}

/// Every entry applies to the server and holds a pattern, so none can be passed over.
fn snapshot(entries: usize) -> Value {
    let entry = |n| {
        let verbs = json!({ format!("drop_{n}_*"): "deny", "*": "allow" });
        json!({ "resource_type": "mcp:s0", "selector": "s*", "verbs": verbs })
    };
    let grant = |entries| json!({ "entries": (0..entries).map(entry).collect::<Value>() });
    json!({
        "dispatchable": true,
        "root_grant": grant(1),
        "agent_grant": grant(entries),
        "persona_allow_list": grant(1),
        "resources": [{ "resource_type": "mcp:s0", "selector": "*", "in_contract_scope": true }],
    })
}

const CONTRACT: usize = 1;
const WORK_RECORD: usize = 2;
const CHANNEL: usize = 3;
const ME: usize = 4;
const OTHER: usize = 5;

fn uuid(n: usize) -> String {
    format!("00000000-0000-4000-8000-{n:012x}")
}

/// Only the last one is pending, so the whole store must be read to find it.
fn store_messages(state: &Path, count: usize) -> Result<()> {
    let folder = state.join("messages").join(uuid(CONTRACT));
    fs::create_dir_all(&folder)?;
    let file = fs::File::create(folder.join(uuid(WORK_RECORD) + ".jsonl"))?;
    let mut out = BufWriter::new(file);
    for n in 1..=count {
        let (recipient, body) = if n == count {
            (ME, "for you")
        } else {
            (OTHER, "a note to self")
        };
        let message = json!({
            "message_id": uuid(100 + n), "sender_agent_id": uuid(OTHER),
            "channel_id": uuid(CHANNEL), "work_record_id": uuid(WORK_RECORD),
            "kind": "note", "references": [], "size_bytes": body.len(),
            "sent_at": "2026-01-01T00:00:00Z", "recipient_agent_id": uuid(recipient),
            "recipient_role": null, "verdict": null, "head_sha": null, "body": body,
        });
        writeln!(out, "{message}")?;
    }
    // Or the first send would pay for writing all of this to the disk.
    Ok(out.into_inner()?.sync_all()?)
}
