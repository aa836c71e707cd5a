//! Answers a program's DNS queries from the rules alone. No query leaves.

use std::net::IpAddr;

use simple_dns::rdata::{A, RData};
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

use super::names::MOST_NAMES;
use super::program::Program;
use super::refusal::Refusal;
use crate::config::Host;
use crate::plan::HostRules;

const TTL: u32 = 3600;
pub(super) const LONGEST_QUERY: usize = 1232;

pub(super) struct Resolver<'a> {
    pub program: &'a Program,
    pub rules: &'a HostRules,
    /// Any name gets an address, since the owner is asked when the program connects to it.
    pub answers_all: bool,
    pub search: &'a [String],
}

impl Resolver<'_> {
    pub(super) fn reply(&self, query: &[u8]) -> Option<Vec<u8>> {
        answer(query, |name, counts| self.lookup(name, counts))
    }

    fn lookup(&self, name: &str, counts: bool) -> Option<IpAddr> {
        let why = match name.parse() {
            Ok(host @ Host::Name(_)) if self.is_searched(&host) => return None,
            Ok(host @ Host::Name(_)) if host.is_localhost() || self.knows(&host) => {
                match self.program.names.lock().address(&host) {
                    Some(address) => return Some(address),
                    None => Refusal::TooManyNames(MOST_NAMES),
                }
            }
            // As it was written, so that the scrubber can find a secret in it.
            Ok(host @ Host::Name(_)) => Refusal::not_listed(&host, name.into()),
            _ => Refusal::NotAName,
        };
        if counts {
            let name = name.escape_default().to_string();
            self.program.ledger.refused_name(&name, &why);
        }
        None
    }

    fn knows(&self, host: &Host) -> bool {
        self.answers_all || self.rules.knows(host)
    }

    /// Whether the program's resolver has only added a search domain, and will ask again without it.
    /// In Kubernetes it tries three of them first.
    fn is_searched(&self, host: &Host) -> bool {
        let is_named = |host: &Host| self.rules.exact().any(|(named, _)| named == host);
        let is_meant = |stem: &str| {
            stem.parse().is_ok_and(|bare| {
                is_named(&bare) || stem.contains('.') && (self.knows(&bare) || !self.knows(host))
            })
        };
        let name = host.bare();
        // The shortest, since one domain may end with another.
        let stems = self
            .search
            .iter()
            .filter_map(|it| name.strip_suffix(it.as_str()));
        !is_named(host) && stems.min_by_key(|stem| stem.len()).is_some_and(is_meant)
    }
}

/// `lookup` is also told whether a refusal counts: resolvers ask for AAAA beside each A. It is not
/// asked for an address's name, nor for a name in the search domain.
fn answer(query: &[u8], lookup: impl Fn(&str, bool) -> Option<IpAddr>) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok()?;
    let ([question], false) = (&query.questions[..], query.has_flags(PacketFlag::RESPONSE)) else {
        return None;
    };
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    reply.questions.push(question.clone());
    let name = question.qname.to_string();
    let unmeant = [".in-addr.arpa", ".ip6.arpa", ".invalid"];
    let is_meant = !unmeant.iter().any(|end| name.ends_with(end));
    let counts = question.qtype != QTYPE::TYPE(TYPE::AAAA);
    match is_meant.then(|| lookup(&name, counts)).flatten() {
        Some(IpAddr::V4(address)) if question.qtype == QTYPE::TYPE(TYPE::A) => {
            let (name, data) = (question.qname.clone(), RData::A(A::from(address)));
            reply
                .answers
                .push(ResourceRecord::new(name, CLASS::IN, TTL, data));
        }
        Some(_) => {}
        None => *reply.rcode_mut() = RCODE::NameError,
    }
    reply.build_bytes_vec().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000, rng_seed: RngSeed::Fixed(13), failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_damaged_query_gets_an_address_only_for_the_allowed_name(
            edits in prop::collection::vec((0..27usize, any::<u8>()), 0..4),
            tail in prop::collection::vec(any::<u8>(), 0..20),
        ) {
            let mut query = b"\0\x07\x01\0\0\x01\0\0\0\0\0\0\x04good\x04test\0\0\x01\0\x01".to_vec();
            edits.iter().for_each(|&(at, byte)| query[at] = byte);
            query.extend(tail);
            let lookup = |name: &str, _| (name == "good.test").then_some([192, 0, 2, 1].into());
            let reply = answer(&query, lookup);
            let answers = reply.iter().flat_map(|reply| Packet::parse(reply).map(|r| r.answers));
            let names: Vec<_> = answers.flatten().map(|record| record.name.to_string()).collect();
            prop_assert!(names == ["good.test"] || names.is_empty() && !edits.is_empty());
        }
    }
}
