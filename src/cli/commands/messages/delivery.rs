//! The runner's half of the message store. No grant applies: the runner names the channels.

use std::io::{self, Read};
use std::path::Path;

use serde_json::{Value, json};
use uuid::Uuid;

use super::display::for_people;
use super::unfinished::Unfinished;
use crate::builtin::messages::{Contract, Draft, Receipt, Store, page_size, send};
use crate::cli::failure::Failure;
use crate::cli::output;

/// More than the longest body takes, so that the store's own limit is the one that is reported.
const MOST_STDIN: u64 = 1 << 20;

#[derive(clap::Subcommand)]
pub(super) enum Action {
    /// Print the messages that an agent has yet to deal with, oldest first
    Pending(Pending),
    /// Move an agent's cursors up to these messages
    Consume(Consume),
    /// Append a message
    Send(Box<Send>),
    /// Print how many messages a channel holds
    Depth(Depth),
}

#[derive(clap::Args)]
struct Place {
    /// The contract's id
    contract: Uuid,
    /// The work record's id
    work_record: Uuid,
}

#[derive(clap::Args)]
pub(super) struct Pending {
    #[command(flatten)]
    place: Place,
    /// The agent's id
    #[arg(long, value_name = "ID")]
    agent: Uuid,
    /// One of its roles; may be repeated
    #[arg(long, value_name = "NAME")]
    role: Vec<String>,
    /// A channel that it may read; may be repeated [default: all]
    #[arg(long, value_name = "ID")]
    channel: Vec<Uuid>,
    /// The most to print [default: 100]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000))]
    limit: Option<u16>,
}

#[derive(clap::Args)]
pub(super) struct Consume {
    #[command(flatten)]
    place: Place,
    /// The agent's id
    #[arg(long, value_name = "ID")]
    agent: Uuid,
    /// The messages that it has dealt with, or the newest of each channel
    #[arg(required = true)]
    message: Vec<Uuid>,
}

#[derive(clap::Args)]
pub(super) struct Send {
    #[command(flatten)]
    place: Place,
    /// The sender's id
    #[arg(long, value_name = "ID")]
    agent: Uuid,
    /// The channel's id
    #[arg(long, value_name = "ID")]
    channel: Uuid,
    /// The text [default: stdin]
    body: Option<String>,
    /// What sort of message it is
    #[arg(long, default_value = "note", value_parser = ["note", "request", "result", "handoff", "verdict"])]
    kind: String,
    /// The agent that it is for
    #[arg(long, value_name = "ID")]
    to_agent: Option<Uuid>,
    /// The role that it is for
    #[arg(long, value_name = "NAME")]
    to_role: Option<String>,
    /// With the kind `verdict`
    #[arg(long, value_parser = ["block", "clear"])]
    verdict: Option<String>,
    /// The commit that it is about
    #[arg(long, value_name = "SHA")]
    head_sha: Option<String>,
    /// Such as branch=main; may be repeated
    #[arg(long, value_name = "KIND=VALUE", value_parser = reference)]
    reference: Vec<Value>,
}

#[derive(clap::Args)]
pub(super) struct Depth {
    #[command(flatten)]
    place: Place,
    /// The channel's id
    #[arg(long, value_name = "ID")]
    channel: Uuid,
}

fn reference(text: &str) -> Result<Value, &'static str> {
    let (kind, value) = text.split_once('=').ok_or("write KIND=VALUE")?;
    Ok(json!({ "kind": kind, "value": value }))
}

/// What a command prints: as JSON, and for people.
type Printed = (Value, String);

impl Action {
    pub(super) fn run(self, state_dir: &Path, as_json: bool) -> Result<(), Unfinished> {
        let open =
            |place: &Place| Store::new(Contract::new(state_dir, place.contract), place.work_record);
        let (value, text) = match &self {
            Self::Pending(args) => args.run(&mut open(&args.place))?,
            Self::Consume(args) => args.run(&mut open(&args.place))?,
            Self::Send(args) => args.run(&mut open(&args.place))?,
            Self::Depth(args) => {
                let depth = open(&args.place)
                    .depths()?
                    .remove(&args.channel)
                    .unwrap_or(0);
                (json!({ "depth": depth }), format!("{depth}\n"))
            }
        };
        if as_json {
            return Ok(output::json(&value)?);
        }
        Ok(output::print(text)?)
    }
}

impl Pending {
    fn run(&self, store: &mut Store) -> Result<Printed, Unfinished> {
        let mut channels: Vec<_> = store.depths()?.into_keys().collect();
        channels.retain(|channel| self.channel.is_empty() || self.channel.contains(channel));
        let limit = page_size(self.limit.map(usize::from));
        let page = store.pending(&channels, self.agent, &self.role, limit)?;
        let shown: String = page.messages.iter().map(for_people).collect();
        let text = match page.remaining {
            _ if shown.is_empty() => "Nothing is pending.\n".into(),
            0 => shown,
            more => format!("{shown}And {more} more.\n"),
        };
        Ok((json!(page), text))
    }
}

impl Consume {
    fn run(&self, store: &mut Store) -> Result<Printed, Unfinished> {
        if let Some(unknown) = store.consume_all(self.agent, &self.message)? {
            let why = format!("this store has no message {unknown}, so no cursor was moved");
            return Err(Failure::failed(why).into());
        }
        Ok((json!({ "consumed": self.message }), "Consumed.\n".into()))
    }
}

impl Send {
    fn run(&self, store: &mut Store) -> Result<Printed, Unfinished> {
        let body = match &self.body {
            Some(body) => body.clone(),
            None => io::read_to_string(io::stdin().take(MOST_STDIN)).map_err(|error| {
                Failure::usage(format!("cannot read the body from stdin: {error}"))
            })?,
        };
        // An empty text stands for one that is not given.
        let draft = Draft::read(json!({
            "channel_id": self.channel,
            "body": body,
            "kind": self.kind,
            "references": self.reference,
            "recipient_agent_id": self.to_agent.map(String::from).unwrap_or_default(),
            "recipient_role": self.to_role.as_deref().unwrap_or_default(),
            "verdict": self.verdict.as_deref().unwrap_or_default(),
            "head_sha": self.head_sha.as_deref().unwrap_or_default(),
        }));
        let Receipt { metadata, wake } = send(store, self.agent, draft.map_err(Failure::usage)?)?;
        let text = format!(
            "Sent {}.\n",
            metadata["message_id"].as_str().unwrap_or_default()
        );
        Ok((json!({ "message": metadata, "wake": wake }), text))
    }
}
