//! `mcp-valet messages`

use std::path::Path;

use chrono::SecondsFormat;
use serde_json::{Value, json};
use uuid::Uuid;

use super::Failure;
use super::args::StateArg;
use super::output::table::Table;
use super::output::{self, Style};
use crate::builtin::messages::{Contract, Message, Store, StoreError};
use crate::text::harmless;

const EXAMPLES: &str = "\
Examples:
  mcp-valet messages                                     List the stores
  mcp-valet messages transcript CONTRACT WORK_RECORD     Print one
  mcp-valet messages seal CONTRACT --state terminated    Keep a contract's stores, but refuse them
  mcp-valet messages remove CONTRACT WORK_RECORD         Delete one";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("state_dir", |arg| arg.global(true)))]
pub(super) struct Args {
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

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let state_dir = args.state.dir()?;
    let report = |value: Value, text: String| {
        if args.json {
            output::json(&value)
        } else {
            output::say(&text)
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

fn list(state_dir: &Path, as_json: bool) -> Result<(), Failure> {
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
        _ if as_json => output::json(&stores),
        [] => output::say("There are no message stores."),
        _ => table.print(),
    }
}

fn transcript(
    contract: Contract,
    work_record: Uuid,
    channel: Option<Uuid>,
    as_json: bool,
) -> Result<(), Failure> {
    if !contract.work_records()?.contains(&work_record) {
        return Err(Failure::failed(format!(
            "contract {} has no store for work record {work_record}; `mcp-valet messages` lists them",
            contract.id
        )));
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

fn for_people(message: &Message) -> String {
    let word = |name: Value| name.as_str().map(str::to_owned);
    let at = message.sent_at.to_rfc3339_opts(SecondsFormat::Secs, true);
    let kind = word(json!(message.kind)).unwrap_or_default();
    let mut text = Style::Bold.paint(&format!("{at} {kind} {}", message.message_id)) + "\n";
    let fields = [
        ("channel", Some(message.channel_id.to_string())),
        ("from", Some(message.sender_agent_id.to_string())),
        (
            "to",
            message.recipient_agent_id.map(|agent| agent.to_string()),
        ),
        ("to role", message.recipient_role.clone()),
        ("verdict", word(json!(message.verdict))),
        ("head", message.head_sha.clone()),
    ];
    let references = message.references.iter().map(|reference| {
        (
            "see",
            word(json!(reference.kind)).map(|kind| format!("{kind} {}", reference.value)),
        )
    });
    for (name, value) in fields.into_iter().chain(references) {
        if let Some(value) = value {
            text += &Style::Dim.paint(&format!("{name:<8}{}", harmless(&value)));
            text.push('\n');
        }
    }
    // Indented, so that a body cannot pass for another message.
    for line in message.body.lines() {
        text += &format!("    {}\n", harmless(line));
    }
    text + "\n"
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::failed(error)
    }
}
