//! The address that each name has inside a program's network.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::config::Host;
use crate::plan::{HostRules, WEB_PORTS};

/// The program's own address. Names get those after it. The range looks public, since some servers
/// refuse a name with a private address, and no packet for it leaves the namespace.
pub(super) const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(11, 211, 0, 1);
const MOST_NAMES: usize = 60_000;

pub(super) struct Names {
    addresses: HashMap<Host, IpAddr>,
    hosts: HashMap<IpAddr, Host>,
    next: u32,
}

impl Names {
    pub(super) fn new(rules: &HostRules) -> Self {
        let mut names = Self {
            addresses: HashMap::new(),
            hosts: HashMap::new(),
            next: OWN_ADDRESS.to_bits(),
        };
        // These first, so that no name gets an address that an entry has.
        for (host, _) in rules.exact() {
            let address = match host {
                Host::Address(address) => *address,
                Host::Name(_) if host.is_localhost() => Ipv4Addr::LOCALHOST.into(),
                Host::Name(_) => continue,
            };
            names.addresses.insert(host.clone(), address);
            names.hosts.entry(address).or_insert_with(|| host.clone());
        }
        names
    }

    /// The same each time. `None` once there are too many names.
    pub(super) fn address(&mut self, host: &Host) -> Option<IpAddr> {
        while !self.addresses.contains_key(host) && self.hosts.len() < MOST_NAMES {
            self.next += 1;
            let address = Ipv4Addr::from_bits(self.next).into();
            if self.hosts.entry(address).or_insert_with(|| host.clone()) == host {
                self.addresses.insert(host.clone(), address);
            }
        }
        self.addresses.get(host).copied()
    }

    /// The host that a program means by an address.
    pub(super) fn host(&self, address: IpAddr) -> Host {
        match self.hosts.get(&address) {
            Some(host) => host.clone(),
            None if address == Ipv4Addr::LOCALHOST => Host::Name("localhost".into()),
            None => Host::Address(address),
        }
    }

    /// Where to listen. Only a wildcard and the web's ports take every address, so that the
    /// program can have a server of its own on loopback at a port that it also dials elsewhere.
    pub(super) fn listeners(&mut self, rules: &HostRules, endpoints: &[u16]) -> Vec<SocketAddr> {
        let mut everywhere = rules.wildcard_ports();
        everywhere.extend(WEB_PORTS);
        let any = [
            Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::from(Ipv6Addr::UNSPECIFIED),
        ];
        let exact = rules
            .exact()
            .filter_map(|(host, port)| Some((self.address(host)?, port)));
        let endpoints = endpoints
            .iter()
            .map(|&port| (Ipv4Addr::LOCALHOST.into(), port));
        let single = exact
            .chain(endpoints)
            .filter(|(_, port)| !everywhere.contains(port));
        let wild = everywhere
            .iter()
            .flat_map(|&port| any.map(|address| (address, port)));
        let mut all: Vec<_> = single.chain(wild).map(SocketAddr::from).collect();
        all.sort();
        all.dedup();
        all
    }
}
