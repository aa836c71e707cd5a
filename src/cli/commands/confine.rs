//! `confine`, which `ready.confine` names: runs a runner's agent as `run` would.

use std::ffi::OsString;
use std::path::PathBuf;

use super::run::OWN_FAILURE;
use crate::attempt::sockets;
use crate::cli::Failure;
use crate::cli::runtime::{Signals, block_on, status_of};
use crate::process::{self, Keeper, Request, SpawnError};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Where the attempt listens
    socket: PathBuf,
    /// The agent's program
    program: OsString,
    /// Its arguments
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<OsString>,
}

pub(in crate::cli) fn run(args: Args) -> Result<(), Failure> {
    match block_on(async { Ok(confine(args).await) }).map_err(own)?? {
        0 => Ok(()),
        status => Err(Failure::silent(status)),
    }
}

fn own(why: impl std::fmt::Display) -> Failure {
    Failure::failed(why).with_status(OWN_FAILURE)
}

fn not_started(why: SpawnError) -> Failure {
    Failure::failed(&why).with_status(why.shell_code())
}

async fn confine(
    Args {
        socket,
        program,
        args,
    }: Args,
) -> Result<u8, Failure> {
    let attempt = sockets::connect(&socket).await.map_err(|error| {
        own(format!(
            "cannot reach the attempt at {socket:?}: {error}. It must still be running, and only \
             its runner can confine an agent"
        ))
    })?;
    let env = std::env::vars_os().collect();
    let workspace = std::env::current_dir()
        .map_err(|error| own(format!("the current folder cannot be read: {error}")))?;
    let request = Request {
        program,
        args,
        env,
        workspace: workspace.into(),
    };
    let (keeper, mut signals) = (Keeper::current(), Signals::catch().map_err(own)?);
    let mut child = tokio::select! {
        biased;
        child = process::spawn_through(&keeper, attempt, &request) => {
            child.map_err(not_started)?
        }
        signal = signals.next() => return Ok(status_of(signal)),
    };
    loop {
        tokio::select! {
            exit = child.wait() => return match child.failure {
                Some(why) if child.has_started => Err(own(format!("the agent was ended: {why}"))),
                Some(why) => Err(not_started(why)),
                None => Ok(exit.shell_code()),
            },
            signal = signals.next() => child.signal(signal),
        }
    }
}
