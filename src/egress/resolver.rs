//! Answers a program's DNS queries from the rules alone. No query leaves.

use std::net::IpAddr;
use std::sync::Arc;

use simple_dns::rdata::{A, RData};
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use tokio::net::UdpSocket;

use super::program::Program;
use super::refusal::Refusal;
use crate::config::Host;

const TTL: u32 = 3600;

pub(super) async fn serve(program: Arc<Program>, socket: UdpSocket) {
    let mut query = [0; 1232];
    while let Ok((length, from)) = socket.recv_from(&mut query).await {
        let lookup = |name: &str, counts| lookup(&program, name, counts);
        if let Some(reply) = answer(&query[..length], lookup) {
            let _ = socket.send_to(&reply, from).await;
        }
    }
}

fn lookup(program: &Program, name: &str, counts: bool) -> Option<IpAddr> {
    let why = match name.parse() {
        Ok(host @ Host::Name(_)) if host.is_localhost() => return Some([127, 0, 0, 1].into()),
        Ok(host @ Host::Name(_)) if program.rules.knows(&host) => {
            return program.names.lock().address(&host);
        }
        // As it was written, so that the scrubber can find a secret in it.
        Ok(Host::Name(_)) => Refusal::NotListed(name.into()),
        _ => Refusal::NotAName,
    };
    if counts {
        program
            .ledger
            .refused_name(&name.escape_default().to_string(), &why);
    }
    None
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
