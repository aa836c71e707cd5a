//! The bridges, and how each is started in front of the same server.

use std::fs;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::client::{Client, Endpoint};
use crate::http::PATIENCE;
use crate::process::Process;

const BEARER: &str = "made-up-bearer-for-the-benchmark";

#[derive(Clone, Copy, PartialEq, Eq, Hash, clap::ValueEnum)]
pub enum Peer {
    Valet,
    Relay,
    Crate,
    Original,
    Supergateway,
}

impl Peer {
    pub fn title(self) -> &'static str {
        match self {
            Self::Valet => "mcp-valet",
            Self::Relay => "Bare relay",
            Self::Crate => "mcp-proxy crate",
            Self::Original => "agentic-runner",
            Self::Supergateway => "supergateway",
        }
    }
}

/// Where the programs are, and a folder for their files.
pub struct Stage {
    valet: PathBuf,
    tools: PathBuf,
    relay: PathBuf,
    pub server: PathBuf,
    pub scratch: TempDir,
}

impl Stage {
    pub fn new(valet: &Path, tools: &Path) -> Result<Self> {
        let driver = std::env::current_exe()?;
        Ok(Self {
            valet: std::path::absolute(valet)?,
            tools: std::path::absolute(tools)?,
            relay: driver.with_file_name("bench-relay"),
            server: driver.with_file_name("bench-server"),
            scratch: tempfile::tempdir()?,
        })
    }

    pub fn start(&self, peer: Peer) -> Result<(Process, Endpoint)> {
        match peer {
            Peer::Valet => {
                let state = self.scratch.path().join("state");
                let (process, mut endpoints) = self.serve(&self.attempt(1, 1), &state)?;
                Ok((process, endpoints.pop().context("no server in `ready`")?))
            }
            Peer::Relay => announcing(self.command(&self.relay).arg(&self.server)),
            Peer::Original => {
                let mut python = self.command(&self.tools.join("env/bin/python"));
                python.args(["-c", include_str!("original.py"), BEARER]);
                announcing(python.arg(&self.server))
            }
            Peer::Crate => self.start_crate(),
            Peer::Supergateway => self.start_supergateway(),
        }
    }

    /// An attempt as people write one: secrets, rules, and nothing turned off.
    pub fn attempt(&self, servers: usize, secrets: usize) -> Value {
        let names = || (0..secrets).map(|n| (n, format!("SECRET_{n}")));
        let sources: Value = names()
            .map(|(n, name)| (name, json!({ "value": made_up_secret(n) })))
            .collect();
        let env: Value = names()
            .map(|(_, name)| (name.clone(), format!("${{secret:{name}}}")))
            .collect();
        let server = json!({
            "command": self.server,
            "env": env,
            "allow": ["get_*", "list_*", "echo*", "leak"],
            "confirm": ["create_*"],
            "deny": ["delete_*"],
        });
        let servers: Value = (0..servers)
            .map(|n| (format!("s{n}"), server.clone()))
            .collect();
        json!({ "secrets": sources, "servers": servers })
    }

    /// Runs `mcp-valet serve` until it is ready.
    pub fn serve(&self, attempt: &Value, state: &Path) -> Result<(Process, Vec<Endpoint>)> {
        let mut file = tempfile::Builder::new();
        let file = file.suffix(".json").disable_cleanup(true);
        let file = file.tempfile_in(&self.scratch)?;
        fs::write(&file, attempt.to_string())?;
        let mut command = self.command(&self.valet);
        command.args(["serve", "-c"]).arg(file.path());
        let mut process = Process::spawn(command.arg("--state-dir").arg(state))?;
        let ready: Value = serde_json::from_str(&process.line_with(r#""event":"ready""#)?)?;
        let bearer = ready["bearer"].as_str().context("no bearer")?;
        let servers = ready["servers"].as_array().context("no servers")?;
        let endpoints = servers.iter().map(|server| {
            let address = address_of(server["url"].as_str().context("not hosted")?)?;
            Ok(Endpoint {
                bearer: bearer.to_owned(),
                ..endpoint(address)
            })
        });
        Ok((process, endpoints.collect::<Result<_>>()?))
    }

    /// Fails unless the mcp-valet that gets measured refuses, scrubs and keeps its log.
    pub fn prove_nothing_is_off(&self) -> Result<()> {
        let state = self.scratch.path().join("proof");
        let (process, endpoints) = self.serve(&self.attempt(1, 1), &state)?;
        let mut client = Client::open(&endpoints[0])?;
        let refused = client.call("delete_all", json!({}))?;
        ensure!(refused["isError"] == true, "the gate is off: {refused}");
        let leaked = client.call("leak", json!({}))?;
        let scrubbed = leaked["content"][0]["text"] == "[redacted:SECRET_0]";
        ensure!(scrubbed, "the scrubber is off: {leaked}");
        drop(process);
        let mut audit = self.command(&self.valet);
        let log = audit
            .args(["audit", "--json", "--state-dir"])
            .arg(state)
            .output()?;
        let logged = String::from_utf8(log.stdout)?.contains("delete_all");
        ensure!(logged, "the audit log is off");
        Ok(())
    }

    fn start_crate(&self) -> Result<(Process, Endpoint)> {
        let address = free_address()?;
        let config = self.scratch.path().join("proxy.toml");
        let (port, server) = (address.port(), json!(self.server));
        let text = format!(
            "[proxy]\nname = \"bench\"\nlisten = {{ host = \"127.0.0.1\", port = {port} }}\n\
             [[backends]]\nname = \"s\"\ntransport = \"stdio\"\ncommand = {server}\n\
             [observability]\nlog_level = \"error\"\n"
        );
        fs::write(&config, text)?;
        let mut command = self.command(&self.tools.join("bench/bin/mcp-proxy"));
        let process = listening(command.arg("--config").arg(config), address)?;
        Ok((
            process,
            Endpoint {
                path: "/",
                echo: "s/echo",
                ..endpoint(address)
            },
        ))
    }

    fn start_supergateway(&self) -> Result<(Process, Endpoint)> {
        let loopback = nix::net::if_::InterfaceFlags::IFF_LOOPBACK;
        let up = nix::net::if_::InterfaceFlags::IFF_UP;
        let mut interfaces = nix::ifaddrs::getifaddrs()?;
        ensure!(
            interfaces.all(|i| i.flags.contains(loopback) || !i.flags.contains(up)),
            "it listens on every interface; start it through benches/run, which leaves only loopback"
        );
        let address = free_address()?;
        let quoted = self.server.to_string_lossy().replace('\'', r"'\''");
        let mut node = self.command(&self.tools.join("env/bin/node"));
        node.arg(self.tools.join("bench/node_modules/.bin/supergateway"))
            .args(["--stdio", &format!("exec '{quoted}'")])
            .args(["--outputTransport", "streamableHttp", "--stateful"])
            .args(["--logLevel", "none", "--port", &address.port().to_string()]);
        Ok((listening(&mut node, address)?, endpoint(address)))
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            // Outside the workspace, as a user's is.
            .env("HOME", "/nonexistent")
            .current_dir(&self.scratch)
            .stdout(Stdio::piped());
        command
    }
}

/// Shaped like a token, and unlike the others in all but its prefix.
fn made_up_secret(n: usize) -> String {
    let mixed = (n as u128 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
    format!("tok_{mixed:032x}")
}

fn endpoint(address: SocketAddr) -> Endpoint {
    Endpoint {
        address,
        path: "/mcp",
        bearer: BEARER.to_owned(),
        echo: "echo",
    }
}

fn address_of(url: &str) -> Result<SocketAddr> {
    Ok(url.split('/').nth(2).context("not a URL")?.parse()?)
}

fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}

/// Starts a bridge that prints its URL.
fn announcing(command: &mut Command) -> Result<(Process, Endpoint)> {
    let mut process = Process::spawn(command)?;
    let address = address_of(&process.line_with("http://")?)?;
    Ok((process, endpoint(address)))
}

/// Starts a bridge that was told its port.
fn listening(command: &mut Command, address: SocketAddr) -> Result<Process> {
    let mut process = Process::spawn(command.stdout(Stdio::null()))?;
    while TcpStream::connect(address).is_err() {
        let hope = process.running() && process.spawned.elapsed() < PATIENCE;
        ensure!(hope, "it never listened");
        std::thread::sleep(Duration::from_micros(100));
    }
    Ok(process)
}
