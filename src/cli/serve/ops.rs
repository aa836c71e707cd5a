//! The lines that a runner writes to `serve`.
//!
//! Each takes effect at once, so that a slow rotation holds up no answer and no narrowed grant. The
//! replies still come in the order of the lines, so that a runner needs no bookkeeping.

use std::io::{self, BufRead, Read};
use std::sync::Arc;

use serde_json::{Map, Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use zeroize::Zeroizing;

use crate::attempt::{Attempt, Error, Remember};

/// `None` stands for a line that was too long.
type Line = Option<Zeroizing<Vec<u8>>>;

enum Op {
    Answer {
        id: u64,
        allow: bool,
        remember: Option<Remember>,
    },
    Grants(Value),
    Secret {
        name: String,
        value: Zeroizing<String>,
    },
}

/// Returns at the end of stdin, with the task that sends the replies still owed.
pub(super) async fn follow_stdin(
    attempt: &Arc<Attempt>,
    longest: usize,
    replies: mpsc::UnboundedSender<Value>,
) -> JoinHandle<()> {
    let (sender, mut lines) = mpsc::channel(16);
    tokio::task::spawn_blocking(move || {
        while let Some(line) = read_line(&mut io::stdin().lock(), longest)
            && sender.blocking_send(line).is_ok()
        {}
    });
    let (owed, mut in_order) = mpsc::unbounded_channel::<JoinHandle<Value>>();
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

async fn reply_to(attempt: Arc<Attempt>, line: Line, longest: usize) -> Value {
    let mut reply = json!({"event": "applied", "op": null});
    let op = match line.map(|line| serde_json::from_slice(&line)) {
        None => Err(format!(
            "the line is longer than {longest} bytes (limits.attempt_file_bytes)"
        )),
        Some(Err(error)) => Err(format!("the line is not JSON: {error}")),
        Some(Ok(Value::Object(fields))) => {
            for key in ["op", "id", "name"] {
                if let Some(value) = fields
                    .get(key)
                    .filter(|value| value.is_string() || value.is_number())
                {
                    reply[key] = value.clone();
                }
            }
            parse(fields)
        }
        Some(Ok(_)) => Err("the line is not a JSON object".to_owned()),
    };
    let outcome = match op {
        Ok(Op::Answer {
            id,
            allow,
            remember,
        }) => attempt.answer(id, allow, remember),
        Ok(Op::Grants(snapshot)) => attempt.set_grants(&snapshot),
        Ok(Op::Secret { name, value }) => attempt.rotate(&name, &value).await,
        Err(why) => Err(Error::new("bad_op", why)),
    };
    if let Err(error) = outcome
        && let (Some(reply), Value::Object(fields)) = (reply.as_object_mut(), json!(error))
    {
        reply.insert("event".into(), "error".into());
        reply.extend(fields);
    }
    attempt.scrub(&reply)
}

/// Written by hand because serde's messages quote the value, which may be a secret that we do not
/// know yet.
fn parse(mut fields: Map<String, Value>) -> Result<Op, String> {
    let mut take = |key: &str| fields.shift_remove(key).unwrap_or_default();
    let id = take("id");
    let op = match take("op").as_str() {
        Some("answer") => Op::Answer {
            id: id
                .as_u64()
                .ok_or("`id` must be the number that the `confirm` event gave")?,
            allow: take("allow")
                .as_bool()
                .ok_or("`allow` must be true or false")?,
            remember: serde_json::from_value(take("remember"))
                .map_err(|_| "`remember` must be tool, risk, server or all")?,
        },
        Some("grants") => match take("grant_snapshot") {
            snapshot @ Value::Object(_) => Op::Grants(snapshot),
            _ => return Err("`grant_snapshot` must be an object".into()),
        },
        Some("secret") => match (take("name"), take("value")) {
            (Value::String(name), Value::String(value)) => Op::Secret {
                name,
                value: value.into(),
            },
            _ => return Err("`name` and `value` must be strings".into()),
        },
        _ => return Err("`op` must be answer, grants or secret".into()),
    };
    match fields.keys().next() {
        Some(key) => Err(format!("this operation has no key {key:?}")),
        None => Ok(op),
    }
}
