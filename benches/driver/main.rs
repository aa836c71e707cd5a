//! Measures mcp-valet beside other bridges. `benches/run` builds and starts it.

mod chart;
mod client;
mod http;
mod peers;
mod process;
mod report;
mod rows;
mod scaling;
#[path = "../text.rs"]
mod text;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use peers::{Peer, Stage};
use report::Comparison;
use rows::Row;
use scaling::Dimension;

/// Measures mcp-valet beside other bridges, and at ten times the usual size. Prints Markdown.
#[derive(Parser)]
#[command(override_usage = "benches/run [OPTIONS]")]
struct Options {
    /// Only these bridges
    #[arg(long, value_delimiter = ',')]
    peers: Vec<Peer>,
    /// Only these rows, and no scaling unless it is named too
    #[arg(long, value_delimiter = ',')]
    rows: Vec<Row>,
    /// Only these scaling checks, and no rows unless they are named too
    #[arg(long, value_delimiter = ',')]
    scaling: Vec<Dimension>,
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// How long each timed sample lasts
    #[arg(long, default_value = "2", value_parser = seconds)]
    seconds: Duration,
    /// Put the results of a whole run into docs/performance.md and its chart
    #[arg(long, conflicts_with_all = ["peers", "rows", "scaling"])]
    write: bool,
    #[arg(long, hide = true)]
    valet: PathBuf,
    #[arg(long, hide = true)]
    tools: PathBuf,
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

fn main() -> Result<()> {
    let mut options = Options::parse();
    if options.peers.is_empty() {
        options.peers = Peer::value_variants().to_vec();
    }
    if options.rows.is_empty() && options.scaling.is_empty() {
        options.rows = Row::value_variants().to_vec();
        options.scaling = Dimension::value_variants().to_vec();
    }
    let stage = Stage::new(&options.valet, &options.tools)?;
    if options.peers.contains(&Peer::Valet) {
        stage.prove_nothing_is_off()?;
    }

    let (rounds, seconds) = (options.rounds, options.seconds.as_secs_f64());
    let mut sections = vec![format!(
        "Medians from `benches/run --rounds {rounds} --seconds {seconds}` on {}.\n",
        report::machine()
    )];
    let comparison = compare(&stage, &options)?;
    if !options.rows.is_empty() {
        sections.extend([comparison.table(), comparison.ratios()]);
    }
    if !options.scaling.is_empty() {
        sections.push(scale(&stage, &options)?);
    }
    let results = sections.join("\n");
    print!("{results}");
    if options.write {
        write_docs(&results, &chart::svg(&comparison))?;
    }
    Ok(())
}

fn compare(stage: &Stage, options: &Options) -> Result<Comparison> {
    let mut samples = HashMap::<_, Vec<_>>::new();
    let mut order = options.peers.clone();
    for round in 1..=options.rounds {
        for &row in &options.rows {
            for &peer in &order {
                let what = format!("round {round}: {}: {}", row.title(), peer.title());
                let sample = row.measure(stage, peer, options.seconds);
                match sample {
                    Ok(value) => eprintln!("{what}: {value:.1}{}", row.unit()),
                    Err(error) if matches!(peer, Peer::Valet | Peer::Relay) => {
                        return Err(error.context(what));
                    }
                    Err(ref error) => eprintln!("{what}: fails: {error:#}"),
                }
                samples.entry((row, peer)).or_default().push(sample.ok());
            }
        }
        order.rotate_left(1);
    }
    let (peers, rows) = (options.peers.clone(), options.rows.clone());
    Ok(Comparison {
        peers,
        rows,
        samples,
    })
}

fn scale(stage: &Stage, options: &Options) -> Result<String> {
    let mut results = Vec::new();
    for &dimension in &options.scaling {
        eprintln!("scaling: {}", dimension.title());
        let [usual, tenfold] = dimension.sizes();
        let cost = |size| {
            let cost = dimension.measure(stage, size);
            cost.with_context(|| format!("{size} {}", dimension.title()))
        };
        let rounds = (0..options.rounds).map(|_| Ok([cost(usual)?, cost(tenfold)?]));
        results.push((dimension, rounds.collect::<Result<_>>()?));
    }
    Ok(report::scaling(&results))
}

fn write_docs(results: &str, chart: &str) -> Result<()> {
    const BEGIN: &str = "<!-- benches/run --write replaces from here -->\n";
    const END: &str = "<!-- to here -->\n";
    let page = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/performance.md");
    let text = fs::read_to_string(&page)?;
    let (before, rest) = text
        .split_once(BEGIN)
        .context("the page has no first mark")?;
    let (_, after) = rest
        .split_once(END)
        .context("the page has no second mark")?;
    let image = "![The first table below, as bar charts](performance.svg)";
    fs::write(page.with_extension("svg"), chart)?;
    Ok(fs::write(
        &page,
        format!("{before}{BEGIN}\n{image}\n\n{results}\n{END}{after}"),
    )?)
}
