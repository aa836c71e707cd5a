//! Finds, lists and verifies the attempts that have a log.

use std::path::Path;

use serde_json::json;

use crate::audit::{self, AttemptLog};
use crate::cli::output::table::Table;
use crate::cli::{Failure, output};

/// The one whose id has this `start`, or else the last. `which` says how they were narrowed.
pub(in crate::cli) fn choose<'a>(
    attempts: &'a [AttemptLog],
    start: Option<&str>,
    which: &str,
    dir: &Path,
) -> Result<&'a AttemptLog, Failure> {
    let Some(start) = start else {
        let none = || {
            Failure::failed(format!(
                "no attempt{which} has left an audit log in {}",
                dir.display()
            ))
        };
        return attempts.last().ok_or_else(none);
    };
    let mut found = attempts
        .iter()
        .filter(|attempt| attempt.id.starts_with(start));
    let how_many = match (found.next(), found.next()) {
        (Some(only), None) => return Ok(only),
        (None, _) => "no",
        _ => "more than one",
    };
    let why = format!("{how_many} attempt's id starts with {start}; see `mcp-valet audit --list`");
    Err(Failure::failed(why))
}

pub(in crate::cli) fn list(attempts: &[AttemptLog], as_json: bool) -> Result<(), Failure> {
    let described = attempts.iter().map(|attempt| {
        let heading = attempt.heading();
        let labels = heading["labels"].as_object().cloned().unwrap_or_default();
        json!({"attempt": attempt.id, "live": attempt.is_live(), "bytes": attempt.bytes(), "labels": labels,
            "folder": heading["folder"], "program": heading["program"]})
    });
    if as_json {
        return output::json(&Vec::from_iter(described));
    }
    let mut table = Table::new(["ATTEMPT", "STATE", "BYTES", "FOLDER", "PROGRAM", "LABELS"]);
    for attempt in described {
        let text = |field: &str| attempt[field].as_str().unwrap_or_default().to_owned();
        let state = if attempt["live"] == true {
            "live"
        } else {
            "ended"
        };
        let labels = attempt["labels"].as_object().into_iter().flatten();
        let labels =
            Vec::from_iter(labels.map(|(name, value)| format!("{name}={value}"))).join(" ");
        let bytes = attempt["bytes"].to_string();
        table.row(
            [
                text("attempt"),
                state.into(),
                bytes,
                text("folder"),
                text("program"),
                labels,
            ]
            .map(Into::into),
        );
    }
    table.print()
}

/// `expected` is the head that the runner was given.
pub(in crate::cli) fn verify(
    attempt: &AttemptLog,
    expected: Option<&str>,
    as_json: bool,
) -> Result<(), Failure> {
    let id = &attempt.id;
    let (records, head) = audit::verify(attempt)
        .map_err(|broken| Failure::failed(format!("the log of {id} {broken}")))?;
    if let Some(expected) = expected.filter(|expected| *expected != head) {
        return Err(Failure::failed(format!(
            "the log of {id} ends in {head}, not {expected}, so it was rewritten"
        )));
    }
    match as_json {
        true => output::json(&json!({"attempt": id, "records": records, "head": head})),
        false => output::say(&format!(
            "The {records} records of {id} are intact. The head is {head}."
        )),
    }
}
