//! The rows of the comparison: how each is measured, and what mcp-valet aims for.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::client::Client;
use crate::peers::{Peer, Stage};
use crate::text::Filler;

#[derive(Clone, Copy, PartialEq, Eq, Hash, clap::ValueEnum)]
pub enum Row {
    Calls,
    Latency,
    Large,
    Escapes,
    Peak,
    Start,
    Idle,
}

impl Row {
    pub fn title(self) -> &'static str {
        match self {
            Self::Calls => "Calls per second, 32 connections",
            Self::Latency => "Median latency, 1 connection",
            Self::Large => "1 MiB result",
            Self::Escapes => "1 MiB result, full of escapes",
            Self::Peak => "Peak memory, 16 MiB result",
            Self::Start => "Start to first answer",
            Self::Idle => "Idle memory (PSS)",
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Calls => "",
            Self::Latency => " µs",
            Self::Large | Self::Escapes | Self::Start => " ms",
            Self::Peak | Self::Idle => " MiB",
        }
    }

    /// One sample, in this row's unit, from processes of its own.
    pub fn measure(self, stage: &Stage, peer: Peer, duration: Duration) -> Result<f64> {
        let first_answer = || {
            let (process, endpoint) = stage.start(peer)?;
            let mut client = Client::open(&endpoint)?;
            client.echo(1)?;
            anyhow::Ok((process.spawned.elapsed(), process, client, endpoint.echo))
        };
        let (took, process, mut client, echo) = first_answer()?;
        // Node compiles its hot code only after some thousands of calls.
        let warm_up = if peer == Peer::Supergateway {
            duration * 2
        } else {
            duration / 4
        };
        let mut median_call = |bytes, escapes| {
            let mut time = |duration| {
                let end = Instant::now() + duration;
                let more = |done| done < 3 || Instant::now() < end;
                client.time(echo, Filler { bytes, escapes }, more)
            };
            time(warm_up)?;
            anyhow::Ok(median(time(duration)?.iter().map(Duration::as_secs_f64)))
        };
        match self {
            Self::Latency => Ok(median_call(0, false)? * 1e6),
            Self::Large => Ok(median_call(1 << 20, false)? * 1e3),
            Self::Escapes => Ok(median_call(1 << 20, true)? * 1e3),
            Self::Calls => {
                client.flood(32, warm_up)?;
                client.flood(32, duration)
            }
            Self::Peak => {
                // Room for the envelope: the crate takes no line over 16 MiB.
                let filler = Filler {
                    bytes: (16 << 20) - 1024,
                    escapes: false,
                };
                client.time(echo, filler, |done| done < 1)?;
                process.peak()
            }
            Self::Idle => {
                std::thread::sleep(Duration::from_millis(300));
                process.pss()
            }
            Self::Start => {
                drop((client, process));
                let end = Instant::now() + duration / 2;
                let mut times = vec![took];
                while times.len() < 3 || Instant::now() < end {
                    times.push(first_answer()?.0);
                }
                Ok(median(times.iter().map(Duration::as_secs_f64)) * 1e3)
            }
        }
    }
}

/// Of at least one value.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}
