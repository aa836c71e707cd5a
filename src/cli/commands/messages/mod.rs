//! `mcp-valet messages`

mod delivery;
mod display;
mod unfinished;

use std::path::Path;

use serde_json::{Value, json};
use uuid::Uuid;

use self::display::for_people;
use self::unfinished::Unfinished;
use crate::builtin::messages::{Contract, Store, StoreError};
use crate::cli::args::StateArg;
use crate::cli::output::table::Table;
use crate::cli::{Failure, output};

const EXAMPLES: &str = "\
Examples:
  mcp-valet messages                                     List the stores
  mcp-valet messages transcript CONTRACT WORK_RECORD     Print one
  mcp-valet messages pending CONTRACT WORK_RECORD --agent ID
                                                         Print what that agent has yet to deal with
  mcp-valet messages seal CONTRACT --state terminated    Keep a contract's stores, but refuse them
  mcp-valet messages remove CONTRACT WORK_RECORD         Delete one";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("state_dir", |arg| arg.global(true)))]
pub(in crate::cli) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    state: StateArg,
    /// Print JSON; a transcript has one message per line
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the stores (the default)
    List,
    /// Print a work record's messages, oldest first
    Transcript {
        /// The contract's id
        contract: Uuid,
        /// The work record's id
        work_record: Uuid,
        /// Only this channel's
        #[arg(long, value_name = "ID")]
        channel: Option<Uuid>,
    },
    #[command(flatten)]
    Delivery(delivery::Action),
    /// Keep a contract's stores, but refuse all reading and writing
    Seal {
        /// The contract's id
        contract: Uuid,
        /// The contract's state, which each refusal names
        #[arg(long, default_value = "terminated", value_parser = state_name)]
        state: String,
    },
    /// Delete a store with its cursors; a contract's last one takes the seal along
    Remove {
        /// The contract's id
        contract: Uuid,
        /// The work record's id
        work_record: Uuid,
    },
}

/// A runner reports the state as the reason for a refused transcript, which has this form.
fn state_name(name: &str) -> Result<String, &'static str> {
    let fits = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    if name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.len() <= 32
        && name.chars().all(fits)
    {
        return Ok(name.to_owned());
    }
    Err("use a small letter and then up to 31 small letters, digits or underscores")
}

pub(in crate::cli) fn run(args: Args) -> Result<(), Failure> {
    let as_json = args.json;
    match act(args) {
        Ok(()) => Ok(()),
        Err(Unfinished::Other(failure)) => Err(failure),
        Err(Unfinished::Store(error)) => {
            if let (StoreError::Sealed { state, .. }, true) = (&error, as_json) {
                output::json(&json!({ "refused": state }))?;
            }
            Err(Failure::failed(error))
        }
    }
}

fn act(args: Args) -> Result<(), Unfinished> {
    let state_dir = args.state.dir()?;
    let report = |value: Value, text: String| {
        if args.json {
            Ok(output::json(&value)?)
        } else {
            Ok(output::say(&text)?)
        }
    };
    match args.action.unwrap_or(Action::List) {
        Action::List => list(&state_dir, args.json),
        Action::Transcript {
            contract,
            work_record,
            channel,
        } => transcript(
            Contract::new(&state_dir, contract),
            work_record,
            channel,
            args.json,
        ),
        Action::Delivery(action) => action.run(&state_dir, args.json),
        Action::Seal { contract, state } => {
            let stores = Contract::new(&state_dir, contract).seal(&state)?;
            let text = match stores {
                0 => format!("Contract {contract} has no store, so there is nothing to seal."),
                1 => format!("Sealed 1 store ({state})."),
                _ => format!("Sealed {stores} stores ({state})."),
            };
            report(json!({ "sealed": stores }), text)
        }
        Action::Remove {
            contract,
            work_record,
        } => {
            let removed = Contract::new(&state_dir, contract).remove(work_record)?;
            let text = if removed {
                "Removed the store."
            } else {
                "There is no such store."
            };
            report(json!({ "removed": removed }), text.into())
        }
    }
}

fn list(state_dir: &Path, as_json: bool) -> Result<(), Unfinished> {
    let mut table = Table::new(["CONTRACT", "WORK RECORD", "BYTES", "SEALED"]);
    let mut stores = Vec::new();
    for contract in Contract::all(state_dir)? {
        let sealed = contract.sealed()?;
        for work_record in contract.work_records()? {
            let bytes = contract.bytes(work_record);
            stores.push(json!({
                "contract_id": contract.id,
                "work_record_id": work_record,
                "bytes": bytes,
                "sealed": sealed,
            }));
            table.row([
                contract.id.to_string().into(),
                work_record.to_string().into(),
                bytes.to_string().into(),
                sealed.as_deref().unwrap_or("no").into(),
            ]);
        }
    }
    match stores[..] {
        _ if as_json => output::json(&stores)?,
        [] => output::say("There are no message stores.")?,
        _ => table.print()?,
    }
    Ok(())
}

fn transcript(
    contract: Contract,
    work_record: Uuid,
    channel: Option<Uuid>,
    as_json: bool,
) -> Result<(), Unfinished> {
    if !contract.work_records()?.contains(&work_record) {
        return Err(Failure::failed(format!(
            "contract {} has no store for work record {work_record}; `mcp-valet messages` lists them",
            contract.id
        )).into());
    }
    let mut store = Store::new(contract, work_record);
    let (messages, damaged_lines) = store.transcript()?;
    for message in messages {
        let message = message?;
        if channel.is_none_or(|channel| channel == message.channel_id) {
            if as_json {
                output::json_line(&message.to_line().map_err(Failure::failed)?)?;
            } else {
                output::print(for_people(&message))?;
            }
        }
    }
    if damaged_lines > 0 {
        output::warn(&format!("damaged lines that were skipped: {damaged_lines}"));
    }
    Ok(())
}
