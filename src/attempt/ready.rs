//! What the agent is told about its servers once they have started.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::reporter::Reporter;
use super::secrets::Values;
use super::servers::Member;
use super::{Endpoint, Ready};
use crate::agents::{self, Offer, Reach, Setup};
use crate::config::{Config, Transport};
use crate::plan::Plan;
use crate::secret::Secret;

/// The granted servers in the file's order, without those that were dismissed.
pub(super) fn offers(config: &Config, plan: &Plan, members: &[Arc<Member>]) -> Vec<Offer> {
    let urls: BTreeMap<_, _> = members
        .iter()
        .map(|member| (member.hosted.slug(), member.hosted.url()))
        .collect();
    let offers = plan.granted().iter().filter_map(|granted| {
        let server = granted.server();
        let reach = match &server.transport {
            Transport::Remote { url, .. } if !granted.hosted() => Reach::Url { url: url.clone() },
            Transport::Stdio { command, args, .. } if !granted.hosted() => {
                let args = args
                    .iter()
                    .filter_map(|arg| arg.render(&Values::new(), &config.caller));
                Reach::Command {
                    command: command.clone(),
                    args: args.map(|arg| arg.expose().to_owned()).collect(),
                }
            }
            _ => Reach::Hosted {
                url: urls.get(server.slug.as_str())?.clone(),
            },
        };
        // Progress may extend a hosted call, and it may first wait for approval and for a restart.
        let longest = server
            .call_timeout
            .max(Duration::from_secs(config.limits.call_max_seconds));
        let call_timeout = match reach {
            Reach::Hosted { .. } => longest
                .saturating_add(config.confirm_timeout)
                .saturating_add(server.startup_timeout),
            _ => server.call_timeout,
        };
        Some(Offer {
            slug: server.slug.clone(),
            required: server.required,
            call_timeout,
            startup_timeout: server.startup_timeout,
            reach,
        })
    });
    offers.collect()
}

pub(super) fn prompt(
    config: &Config,
    plan: &Plan,
    offers: &[Offer],
    down: &BTreeSet<String>,
) -> String {
    let offered: BTreeSet<_> = offers.iter().map(|offer| &offer.slug).collect();
    let granted = plan.granted().iter().map(|granted| granted.server());
    let up: Vec<_> = granted
        .filter(|server| offered.contains(&server.slug) && !down.contains(&server.slug))
        .collect();
    let withheld = plan.withheld().iter().map(|withheld| {
        (
            withheld.server.clone(),
            json!(withheld.because)
                .as_str()
                .unwrap_or_default()
                .to_owned(),
        )
    });
    let failed = down
        .iter()
        .map(|slug| (slug.clone(), "it failed to start".to_owned()));
    agents::prompt(config, &up, &withheld.chain(failed).collect::<Vec<_>>())
}

pub(super) fn event(setup: &Setup, bearer: &Secret, plan: &Plan, reporter: &Reporter) -> Ready {
    let endpoint = |offer: &Offer| {
        let mut endpoint = Endpoint {
            slug: offer.slug.clone(),
            required: offer.required,
            ..Endpoint::default()
        };
        match &offer.reach {
            Reach::Hosted { url } => {
                endpoint.url = Some(url.clone());
                endpoint.bearer_token_env = Some(setup.bearer_env.to_owned());
            }
            Reach::Url { url } => endpoint.url = Some(reporter.scrub(url)),
            Reach::Command { command, args } => {
                endpoint.command = Some(reporter.scrub(command));
                endpoint.args = Some(args.iter().map(|arg| reporter.scrub(arg)).collect());
            }
        }
        endpoint
    };
    Ready {
        bearer: bearer.expose().to_owned(),
        servers: setup.offers.iter().map(endpoint).collect(),
        clients: Value::Null,
        evidence: reporter.scrub_value(&plan.evidence()),
        prompt: setup.prompt.to_owned(),
    }
}
