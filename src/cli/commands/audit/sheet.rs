//! Shows an audit log's records.

use std::collections::BTreeMap;
use std::io;

use serde_json::{Value, json};
use terminal_size::terminal_size_of;
use unicode_width::UnicodeWidthStr;

use crate::cli::Failure;
use crate::cli::output::table::{Cell, Table};
use crate::cli::output::{self, Style, network};
use crate::text::harmless;

const HEADINGS: [&str; 7] = [
    "TIME (UTC)",
    "SERVER",
    "WHAT",
    "DECISION",
    "OUTCOME",
    "TOOK",
    "DETAIL",
];
/// A longer log is shown as several tables, so that memory stays bounded.
const TABLE_ROWS: usize = 10_000;
/// The lines of a screen that go to the summary, the headings and the shell's prompt.
const LINES_AROUND: usize = 7;
/// The outcomes of a call that was sent and has no closing record.
pub(super) const RUNNING: &str = "running";
pub(super) const UNKNOWN: &str = "unknown";

type Row = [String; HEADINGS.len()];

pub(super) enum Layout {
    Json,
    Table(Vec<Row>),
    /// One record at a time, in columns that grow when they must.
    Stream(Option<[usize; HEADINGS.len()]>),
}

pub(super) struct Sheet<'a> {
    layout: Layout,
    /// Otherwise what went as planned is summed up, and a terminal gets one screen.
    in_full: bool,
    passes: &'a dyn Fn(&Value) -> bool,
    /// How many calls had each outcome.
    calls: BTreeMap<String, u64>,
    left_out: usize,
}

impl<'a> Sheet<'a> {
    pub(super) fn new(layout: Layout, in_full: bool, passes: &'a dyn Fn(&Value) -> bool) -> Self {
        Self {
            layout,
            in_full,
            passes,
            calls: BTreeMap::new(),
            left_out: 0,
        }
    }

    pub(super) fn add(&mut self, record: &Value) -> Result<(), Failure> {
        let passes = (self.passes)(record);
        match (
            &mut self.layout,
            record["event"].as_str().unwrap_or_default(),
        ) {
            (Layout::Json, _) if passes => output::json_line(&record.to_string()),
            (Layout::Json, _) | (_, "log") => Ok(()),
            (_, "plan") => self.add_plan(record),
            _ if !passes => Ok(()),
            (_, "start") if !self.in_full && record["started"] == true => Ok(()),
            (Layout::Table(rows), "unlisted") => {
                // A count replaces the one before it.
                rows.retain(|[_, server, what, ..]| !(server.is_empty() && what == "(unlisted)"));
                self.push(row(record))
            }
            (_, "call" | "sent") => {
                let outcome = record["outcome"].as_str().unwrap_or_default();
                *self.calls.entry(outcome.to_owned()).or_default() += 1;
                self.push(row(record))
            }
            _ => self.push(row(record)),
        }
    }

    fn add_plan(&mut self, record: &Value) -> Result<(), Failure> {
        for outcome in ["granted", "withheld"] {
            let servers = record["evidence"][outcome].as_array().into_iter().flatten();
            if outcome == "granted" && !self.in_full {
                let names = Vec::from_iter(servers.filter_map(|server| server["server"].as_str()));
                let names = if names.is_empty() {
                    "none".into()
                } else {
                    names.join(", ")
                };
                output::say(&format!("Granted: {names}"))?;
                continue;
            }
            for server in servers {
                let record = json!({
                    "at": record["at"],
                    "event": "plan",
                    "server": server["server"],
                    "decision": server["decision"],
                    "outcome": outcome,
                    "reason": server["reason"],
                });
                if (self.passes)(&record) {
                    self.push(row(&record))?;
                }
            }
        }
        Ok(())
    }

    fn push(&mut self, row: Row) -> Result<(), Failure> {
        match &mut self.layout {
            Layout::Json => Ok(()),
            Layout::Table(rows) => {
                rows.push(row);
                if rows.len() < TABLE_ROWS || self.fit_screen() {
                    return Ok(());
                }
                self.flush()
            }
            Layout::Stream(None) => {
                self.layout = Layout::Stream(Some([0, 12, 24, 0, 11, 7, 0]));
                self.push(HEADINGS.map(str::to_owned))?;
                self.push(row)
            }
            Layout::Stream(Some(widths)) => {
                let mut line = String::new();
                for (column, (text, width)) in row.iter().zip(widths).enumerate() {
                    let text = harmless(text);
                    *width = text.width().max(*width);
                    line += &style(column, &text).paint(&text);
                    line += &" ".repeat(*width - text.width() + 2);
                }
                output::print(format!("{}\n", line.trim_end()))
            }
        }
    }

    /// Keeps as many rows as a terminal shows: what went wrong before the rest, and the latest of
    /// each. False where all rows are wanted.
    fn fit_screen(&mut self) -> bool {
        let height = terminal_size_of(io::stdout()).filter(|_| !self.in_full);
        let (Some((_, height)), Layout::Table(rows)) = (height, &mut self.layout) else {
            return false;
        };
        let room = usize::from(height.0)
            .saturating_sub(LINES_AROUND)
            .max(LINES_AROUND);
        let mut excess = rows.len().saturating_sub(room);
        self.left_out += excess;
        for spare_faults in [true, false] {
            rows.retain(|[_, _, _, decision, outcome, ..]| {
                let is_fault = decision == "deny" || !matches!(outcome.as_str(), "ok" | "");
                let goes = excess > 0 && !(is_fault && spare_faults);
                excess -= usize::from(goes);
                !goes
            });
        }
        true
    }

    pub(super) fn finish(mut self) -> Result<(), Failure> {
        if self.fit_screen() && !self.calls.is_empty() {
            let counts = self
                .calls
                .iter()
                .map(|(outcome, count)| format!("{count} {outcome}"));
            output::say(&format!("Calls: {}", Vec::from_iter(counts).join(", ")))?;
        }
        self.flush()?;
        match self.left_out {
            0 => Ok(()),
            count => output::say(&format!(
                "{count} more records are left out; --all shows them."
            )),
        }
    }

    fn flush(&mut self) -> Result<(), Failure> {
        let Layout::Table(rows) = &mut self.layout else {
            return Ok(());
        };
        if rows.is_empty() {
            return Ok(());
        }
        let mut table = Table::new(HEADINGS);
        for row in rows.drain(..) {
            table.row(std::array::from_fn(|at| {
                Cell::styled(&row[at], style(at, &row[at]))
            }));
        }
        table.print()
    }
}

fn style(column: usize, text: &str) -> Style {
    match (HEADINGS[column], text) {
        (heading, _) if heading == text => Style::Bold,
        ("DECISION" | "OUTCOME", "allow" | "ok" | "granted") => Style::Good,
        ("DECISION", "confirm") | ("OUTCOME", RUNNING) => Style::Warn,
        ("DECISION" | "OUTCOME", _) => Style::Bad,
        _ => Style::Plain,
    }
}

fn row(record: &Value) -> Row {
    let field = |name: &str| record[name].as_str().unwrap_or_default().to_owned();
    let (mut what, mut outcome) = (format!("({})", field("event")), field("outcome"));
    let detail = match field("event").as_str() {
        "call" | "sent" => {
            what = match (field("method"), field("tool")) {
                (method, tool) if method == "tools/call" => tool,
                (method, tool) => format!("{method} {tool}").trim_end().to_owned(),
            };
            let rule = match &record["arguments"] {
                Value::Null => field("rule"),
                arguments => format!("{}; {arguments}", field("rule")),
            };
            let is_unanswered = field("decision") == "confirm"
                && matches!(&*field("outcome"), "refused" | "declined");
            match field("approver") {
                by if by.is_empty() && is_unanswered => format!("{rule}; nobody answered"),
                by if by.is_empty() => rule,
                by => format!("{rule}; answered by {by}"),
            }
        }
        "plan" => field("reason"),
        "network" => {
            let detail;
            (what, detail) = network::describe(record);
            detail
        }
        "start" => {
            outcome = if record["started"] == true {
                "ok"
            } else {
                "failed"
            }
            .into();
            String::new()
        }
        _ => {
            let own_column = ["at", "event", "server", "decision", "outcome"];
            let fields = record.as_object().into_iter().flatten();
            let fields =
                fields.filter(|(name, v)| !own_column.contains(&name.as_str()) && !v.is_null());
            fields
                .map(|(name, value)| format!("{name}={value}"))
                .collect::<Vec<_>>()
                .join(" ")
        }
    };
    let took = match record["duration_ms"].as_f64() {
        Some(ms) if ms >= 1000.0 => format!("{:.1} s", ms / 1000.0),
        Some(ms) if ms >= 10.0 => format!("{ms:.0} ms"),
        Some(ms) => format!("{ms:.1} ms"),
        None => String::new(),
    };
    let time = field("at").get(11..19).unwrap_or_default().to_owned();
    [
        time,
        field("server"),
        what,
        field("decision"),
        outcome,
        took,
        detail,
    ]
}
