//! What the agent may do with one server right now.

use std::sync::Arc;

use super::request::Subject;
use crate::authority::{Authority, Epoch, LivePolicy};
use crate::config::{ClientFeatures, Decision};
use crate::hosted::context::Context;
use crate::hosted::pin::Digests;
use crate::hosted::upstream::{Catalog, Entry};
use crate::plan::{Block, Granted, Hints, Policy, Verdict};
use crate::scrub::Scrubber;
use crate::wire::{Method, apps};

/// One epoch of a server's policy. Verdicts and their permits come from the same grant.
#[derive(Clone)]
pub(super) struct Grant {
    epoch: Arc<Epoch>,
    /// The lease held when this was taken, or there is none.
    pub is_leased: bool,
    pub features: ClientFeatures,
    pins: Option<Arc<Pins>>,
}

struct Pins {
    digests: Digests,
    scrubber: Scrubber,
}

pub(super) struct Grants {
    authority: Arc<Authority>,
    policy: Arc<LivePolicy>,
    features: ClientFeatures,
    pins: Option<Arc<Pins>>,
}

impl Grants {
    pub(super) fn new(context: &Context, granted: &Granted, digests: Option<Digests>) -> Self {
        let scrubber = context.scrubber.clone();
        Self {
            features: granted.server().client_features,
            pins: digests.map(|digests| Arc::new(Pins { digests, scrubber })),
            ..Self::without_server(context, granted.policy())
        }
    }

    pub(super) fn without_server(context: &Context, policy: &Policy) -> Self {
        Self {
            authority: context.authority.clone(),
            policy: context.authority.register(&context.slug, policy),
            features: ClientFeatures::default(),
            pins: None,
        }
    }

    pub(super) fn current(&self) -> Grant {
        Grant {
            epoch: self.policy.current(),
            is_leased: self.authority.lease_holds(),
            features: self.features,
            pins: self.pins.clone(),
        }
    }
}

impl std::ops::Deref for Grant {
    type Target = Epoch;

    fn deref(&self) -> &Epoch {
        &self.epoch
    }
}

impl Grant {
    /// The one decision behind both a place in a list and a call.
    pub(super) fn verdict(&self, subject: &Subject<'_>, catalog: Option<&Catalog>) -> Verdict {
        match (subject, catalog) {
            (Subject::Tool(name), Some(catalog)) => self.tool(name, catalog),
            (Subject::Tool(name), None) => self.policy.tool(name, Hints::default()),
            (Subject::Resource(uri), Some(catalog)) => self.page(uri, catalog),
            (Subject::Resource(uri), None) => self.policy.resource(uri),
            (Subject::Prompt(name), _) => self.policy.prompt(name),
            (Subject::Method(_), _) => self.policy.other_method(),
            (Subject::Named(name, hints), _) => self.policy.tool(name, *hints),
        }
    }

    /// The restrictions that an action on this subject must keep to.
    pub(super) fn restrictions(
        &self,
        subject: &Subject<'_>,
        catalog: Option<&Catalog>,
    ) -> Vec<Arc<Block>> {
        match subject {
            _ if self.policy.all_restrictions().is_empty() => Vec::new(),
            Subject::Tool(name) => {
                let entry = catalog.and_then(|catalog| catalog.get(name));
                let hints = entry.map(|entry| entry.hints).unwrap_or_default();
                self.policy.restrictions(name, hints)
            }
            Subject::Named(name, hints) => self.policy.restrictions(name, *hints),
            Subject::Resource(_) | Subject::Prompt(_) | Subject::Method(_) => Vec::new(),
        }
    }

    pub(super) fn is_current(&self) -> bool {
        !self.ended.is_cancelled()
    }

    fn tool(&self, name: &str, catalog: &Catalog) -> Verdict {
        let entry = catalog.get(name);
        let verdict = self
            .policy
            .tool(name, entry.map(|entry| entry.hints).unwrap_or_default());
        let objection = match entry {
            _ if verdict.decision == Decision::Deny => None,
            Some(entry) if entry.is_invalid => Some("its `x-mcp-header` annotations are invalid"),
            None if catalog.has_lookalike(name) || name.contains(char::is_control) => {
                Some("the name could be mistaken for another tool's")
            }
            _ => self.against_pins(name, entry),
        };
        match objection {
            Some(rule) => Verdict {
                decision: Decision::Deny,
                rule: rule.into(),
                ..verdict
            },
            None => verdict,
        }
    }

    /// A client cannot show a tool's app without its page, so the page goes with the tool.
    fn page(&self, uri: &str, catalog: &Catalog) -> Verdict {
        let verdict = self.policy.resource(uri);
        let is_granted = |entry: &Entry| self.tool(&entry.name, catalog).decision != Decision::Deny;
        if self.policy.holds_back(uri) || !catalog.with_page(uri).any(is_granted) {
            return verdict;
        }
        Verdict {
            decision: Decision::Allow,
            rule: "it is the page of a granted tool".into(),
            ..verdict
        }
    }

    fn against_pins(&self, name: &str, entry: Option<&Entry>) -> Option<&'static str> {
        let Pins { digests, scrubber } = self.pins.as_deref()?;
        let pin = entry.map(|entry| entry.pin(scrubber));
        match digests.get(pin.map_or(name, |(name, _)| name)) {
            None => Some("valet.lock: the tool is not pinned"),
            Some(pinned) if pin.is_some_and(|(_, digest)| pinned.contains(digest)) => None,
            Some(_) => Some("valet.lock: the tool has changed since it was pinned"),
        }
    }

    /// Whether the verdict is a denial that nothing the server says could change.
    pub(super) fn denies_outright(&self, subject: &Subject<'_>) -> bool {
        let catalog_matters = match subject {
            Subject::Tool(_) => self.policy.uses_hints(),
            Subject::Resource(uri) => apps::is_page(uri) && !self.policy.holds_back(uri),
            _ => false,
        };
        !(catalog_matters && self.policy.usable())
            && self.verdict(subject, None).decision == Decision::Deny
    }

    pub(super) fn may_read(&self, uri: &str, approved: bool) -> bool {
        passes(&self.policy.resource(uri), approved)
    }

    /// Whether `client_features` lets the server ask this of a client.
    pub(super) fn may_ask(&self, method: Method) -> bool {
        match method {
            Method::Elicit => self.features.elicitation,
            Method::Sample => self.features.sampling,
            Method::ListRoots => self.features.roots,
            _ => false,
        }
    }
}

pub(super) fn passes(verdict: &Verdict, approved: bool) -> bool {
    verdict.decision == Decision::Allow || verdict.decision == Decision::Confirm && approved
}
