//! The samples, and the Markdown made of them.

use std::collections::HashMap;
use std::fs;

use crate::peers::Peer;
use crate::rows::{Row, median};
use crate::scaling::{Cost, Dimension};

/// One sample a round. `None` is a round in which the peer failed.
pub struct Comparison {
    pub peers: Vec<Peer>,
    pub rows: Vec<Row>,
    pub samples: HashMap<(Row, Peer), Vec<Option<f64>>>,
}

impl Comparison {
    fn rounds(&self, row: Row, peer: Peer) -> Option<Vec<f64>> {
        self.samples.get(&(row, peer))?.iter().copied().collect()
    }

    /// `None` if the peer was left out, or failed in any round.
    pub fn value(&self, row: Row, peer: Peer) -> Option<f64> {
        self.rounds(row, peer).map(median)
    }

    pub fn cell(&self, row: Row, peer: Peer) -> String {
        let value = self.value(row, peer);
        value.map_or("fails".into(), |value| number(value) + row.unit())
    }

    pub fn table(&self) -> String {
        let titles: Vec<_> = self.peers.iter().map(|peer| peer.title()).collect();
        let mut table = format!("| | {} |\n|---|", titles.join(" | "));
        table += &"--:|".repeat(titles.len());
        for &row in &self.rows {
            let cells: Vec<_> = self
                .peers
                .iter()
                .map(|&peer| self.cell(row, peer))
                .collect();
            table += &format!("\n| {} | {} |", row.title(), cells.join(" | "));
        }
        table + "\n"
    }

    /// How mcp-valet stands to the floor, taken within each round.
    pub fn ratios(&self) -> String {
        let mut table =
            String::from("| mcp-valet over the bare relay | Median | Rounds |\n|---|--:|--:|\n");
        let rows = [Row::Calls, Row::Latency, Row::Large, Row::Escapes];
        table.extend(rows.into_iter().filter_map(|row| self.ratio(row)));
        table
    }

    fn ratio(&self, row: Row) -> Option<String> {
        let (ours, floor) = (
            self.rounds(row, Peer::Valet)?,
            self.rounds(row, Peer::Relay)?,
        );
        let ratios = || ours.iter().zip(&floor).map(|(ours, floor)| ours / floor);
        let (low, high) = (
            ratios().fold(f64::MAX, f64::min),
            ratios().fold(0.0, f64::max),
        );
        let [middle, low, high] = [median(ratios()), low, high].map(number);
        Some(format!(
            "| {} | {middle}× | {low} to {high} |\n",
            row.title()
        ))
    }
}

/// The costs of each round, at the usual size and at ten times that.
pub fn scaling(results: &[(Dimension, Vec<[Cost; 2]>)]) -> String {
    let mut table = String::from(
        "| Ten times the work | Time | Growth | Peak memory | Growth |\n\
         |---|--:|--:|--:|--:|\n",
    );
    for (dimension, rounds) in results {
        let [usual, tenfold] = dimension.sizes().map(grouped);
        table += &format!("| {usual} → {tenfold} {} ", dimension.title());
        let columns = |unit: &str, of: fn(&Cost) -> f64| {
            let [small, large] = [0, 1].map(|size| median(rounds.iter().map(|r| of(&r[size]))));
            let [small, large, growth] = [small, large, large / small].map(number);
            format!("| {small} → {large} {unit} | {growth}× ")
        };
        table += &columns("ms", |cost| cost.milliseconds);
        table += &columns("MiB", |cost| cost.mebibytes);
        table += "|\n";
    }
    table
}

pub fn machine() -> String {
    let field = |file: &str, name: &str| {
        let text = fs::read_to_string(file).ok()?;
        let line = text.lines().find(|line| line.starts_with(name))?;
        Some(line.split_once(':')?.1.trim().to_owned())
    };
    let cpu = field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into());
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let kibibytes = field("/proc/meminfo", "MemTotal");
    let kibibytes = kibibytes.and_then(|v| v.trim_end_matches(" kB").parse::<f64>().ok());
    let memory = kibibytes.unwrap_or_default() / f64::from(1 << 20);
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let kernel = kernel.split(['-', '\n']).next().unwrap_or_default();
    format!("{cores} cores of {cpu}, {memory:.0} GiB, Linux {kernel}")
}

/// Three digits, which is more than a shared machine repeats.
fn number(value: f64) -> String {
    match value {
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => {
            let step = 10_f64.powf(value.log10().floor() - 2.0);
            grouped(((value / step).round() * step) as usize)
        }
    }
}

fn grouped(value: usize) -> String {
    match value {
        ..1000 => value.to_string(),
        _ => format!("{},{:03}", grouped(value / 1000), value % 1000),
    }
}
