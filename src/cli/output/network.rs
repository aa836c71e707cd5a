//! The hosts that programs reached or were refused, as `check` and `audit` show them.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Style;
use super::table::{Cell, Table};
use crate::cli::{Failure, output};
use crate::egress::NetworkUse;

fn place(host: &str, port: Option<u64>) -> String {
    port.map_or(host.into(), |port| format!("{host}:{port}"))
}

pub(in crate::cli) fn refusal(used: &NetworkUse) -> String {
    let place = place(&used.host, used.port.map(Into::into));
    let who = used.server.as_deref().unwrap_or("the agent");
    format!("refused {place} to {who}; details when the run ends")
}

pub(in crate::cli) fn print(uses: &[NetworkUse]) -> Result<(), Failure> {
    if uses.is_empty() {
        return Ok(());
    }
    let mut table = Table::new(["SERVER", "HOST", "DECISION", "SECRET", "COUNT"]);
    for used in uses {
        let style = if used.decision == "allow" {
            Style::Good
        } else {
            Style::Bad
        };
        table.row([
            used.server.as_deref().unwrap_or_default().into(),
            place(&used.host, used.port.map(Into::into)).into(),
            Cell::styled(used.decision, style),
            used.secret.as_deref().unwrap_or_default().into(),
            used.count.to_string().into(),
        ]);
    }
    output::print("\n")?;
    table.print()
}

/// Adds up the `network` records that differ only in their time and count.
#[derive(Default)]
pub(in crate::cli) struct Totals(BTreeMap<[String; 5], Value>);

impl Totals {
    pub(in crate::cli) fn add(&mut self, record: Value) {
        let key =
            ["server", "decision", "host", "port", "secret"].map(|name| record[name].to_string());
        let count = |record: &Value| record["count"].as_u64().unwrap_or(0);
        let more = count(&record);
        (self.0.entry(key))
            .and_modify(|first| first["count"] = count(first).saturating_add(more).into())
            .or_insert(record);
    }

    pub(in crate::cli) fn records(&self) -> impl Iterator<Item = &Value> {
        self.0.values()
    }
}

/// The columns WHAT and DETAIL of a `network` record.
pub(in crate::cli) fn describe(record: &Value) -> (String, String) {
    let host = record["host"].as_str().unwrap_or_default();
    let mut detail = match record["count"].as_u64() {
        Some(1) => "once".to_owned(),
        _ => format!("{} times", record["count"]),
    };
    detail.extend(record["server"].is_null().then_some(", by the agent"));
    detail.extend(
        record["secret"]
            .as_str()
            .map(|name| format!(", with the secret {name}")),
    );
    (
        format!("(network) {}", place(host, record["port"].as_u64())),
        detail,
    )
}
