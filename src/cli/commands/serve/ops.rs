//! The lines that a runner writes to `serve`.
//!
//! Each takes effect at once, so that a slow rotation holds up no answer and no narrowed grant. The
//! replies still come in the order of the lines, so that a runner needs no bookkeeping.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use zeroize::Zeroizing;

use crate::attempt::{Answer, Attempt, Error};
use crate::scrub::Scrubbed;

/// `None` stands for a line that was too long.
type Line = Option<Zeroizing<Vec<u8>>>;

type Fields<'a> = BTreeMap<String, &'a RawValue>;

enum Op<'a> {
    Answer(u64, Answer),
    Grants {
        snapshot: Option<&'a str>,
        limit: Option<&'a str>,
    },
    Renew,
    Secret {
        name: String,
        value: Zeroizing<String>,
    },
}

#[derive(Debug, thiserror::Error)]
enum BadOp {
    #[error("the line is longer than {0} bytes (limits.attempt_file_bytes)")]
    TooLong(usize),
    #[error("the line is not JSON: {0}")]
    NotJson(serde_json::Error),
    #[error("the line is not a JSON object")]
    NotAnObject,
    #[error("{0}")]
    BadValue(&'static str),
    #[error("this operation has no key {0:?}")]
    UnknownKey(String),
}

/// Returns at the end of stdin, with the task that sends the replies still owed.
pub(super) async fn follow_stdin(
    attempt: &Arc<Attempt>,
    longest: usize,
    replies: mpsc::UnboundedSender<Scrubbed<Value>>,
) -> JoinHandle<()> {
    let (sender, mut lines) = mpsc::channel(16);
    tokio::task::spawn_blocking(move || {
        while let Some(line) = read_line(&mut io::stdin().lock(), longest)
            && sender.blocking_send(line).is_ok()
        {}
    });
    let (owed, mut in_order) = mpsc::unbounded_channel::<JoinHandle<Scrubbed<Value>>>();
    let replier = tokio::spawn(async move {
        while let Some(reply) = in_order.recv().await {
            let _ = reply.await.map(|reply| replies.send(reply));
        }
    });
    while let Some(line) = lines.recv().await {
        if line
            .as_ref()
            .is_none_or(|line| !line.trim_ascii().is_empty())
        {
            // The runtime has one thread, so tasks begin in this order.
            let _ = owed.send(tokio::spawn(reply_to(attempt.clone(), line, longest)));
        }
    }
    replier
}

fn read_line(input: &mut impl BufRead, longest: usize) -> Option<Line> {
    let mut line = Zeroizing::new(Vec::new());
    match input.take(longest as u64 + 1).read_until(b'\n', &mut line) {
        Ok(0) | Err(_) => None,
        Ok(read) if read > longest && !line.ends_with(b"\n") => {
            input.skip_until(b'\n').ok().map(|_| None)
        }
        Ok(_) => Some(Some(line)),
    }
}

async fn reply_to(attempt: Arc<Attempt>, line: Line, longest: usize) -> Scrubbed<Value> {
    let mut reply = json!({"event": "applied", "op": null});
    let op = match line
        .as_ref()
        .map(|line| serde_json::from_slice::<Fields>(line))
    {
        None => Err(BadOp::TooLong(longest)),
        Some(Err(error)) if error.is_data() => Err(BadOp::NotAnObject),
        Some(Err(error)) => Err(BadOp::NotJson(error)),
        Some(Ok(fields)) => {
            for key in ["op", "id", "name"] {
                let value = fields
                    .get(key)
                    .and_then(|raw| serde_json::from_str(raw.get()).ok());
                if let Some(value @ (Value::String(_) | Value::Number(_))) = value {
                    reply[key] = value;
                }
            }
            parse(fields)
        }
    };
    let outcome = match op {
        Ok(Op::Answer(id, answer)) => attempt.answer_with(id, answer),
        Ok(Op::Grants { snapshot, limit }) => attempt.apply(snapshot, limit).await,
        Ok(Op::Renew) => attempt.renew(),
        Ok(Op::Secret { name, value }) => attempt.rotate(&name, &value).await,
        Err(why) => Err(Error::new("bad_op", why)),
    };
    if let Err(error) = outcome
        && let (Some(reply), Value::Object(fields)) = (reply.as_object_mut(), json!(error))
    {
        reply.insert("event".into(), "error".into());
        reply.extend(fields);
    }
    attempt.scrub(reply)
}

/// Written by hand because serde's messages quote the value, which may be a secret that we do not
/// know yet.
fn parse(mut fields: Fields<'_>) -> Result<Op<'_>, BadOp> {
    fn read<T: DeserializeOwned>(json: &str, otherwise: &'static str) -> Result<T, BadOp> {
        serde_json::from_str(json).map_err(|_| BadOp::BadValue(otherwise))
    }
    const OPS: &str = "`op` must be answer, grants, renew or secret";
    const STRINGS: &str = "`name` and `value` must be strings";
    let mut take = |key: &str| fields.remove(key).map_or("null", RawValue::get);
    let id = take("id");
    let op = match read::<String>(take("op"), OPS)?.as_str() {
        "answer" => Op::Answer(
            read(id, "`id` must be the number that the `confirm` event gave")?,
            Answer {
                allow: read(take("allow"), "`allow` must be true or false")?,
                remember: read(
                    take("remember"),
                    "`remember` must be values, tool, risk, server or all",
                )?,
                reason: read(take("reason"), "`reason` must be a string")?,
                by: read(take("by"), "`by` must be a string")?,
                ..Answer::default()
            },
        ),
        "grants" => match ["grant_snapshot", "runner_limit"]
            .map(|key| Some(take(key)).filter(|json| *json != "null"))
        {
            [None, None] => {
                return Err(BadOp::BadValue(
                    "give `grant_snapshot`, `runner_limit` or both",
                ));
            }
            [snapshot, limit] => Op::Grants { snapshot, limit },
        },
        "renew" => Op::Renew,
        "secret" => Op::Secret {
            name: read(take("name"), STRINGS)?,
            value: Zeroizing::new(read(take("value"), STRINGS)?),
        },
        _ => return Err(BadOp::BadValue(OPS)),
    };
    match fields.keys().next() {
        Some(key) => Err(BadOp::UnknownKey(key.clone())),
        None => Ok(op),
    }
}
