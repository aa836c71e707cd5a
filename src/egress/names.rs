//! The address that each name has inside a program's network.

use std::collections::HashMap;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::config::Host;
use crate::plan::HostRules;

/// The program's own address. Names get those after it. The range looks public, since some servers
/// refuse a name with a private address, and no packet for it leaves this machine.
pub(super) const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(11, 211, 0, 1);
pub(super) const MOST_NAMES: usize = 60_000;

pub(super) struct Names {
    addresses: HashMap<Host, IpAddr>,
    hosts: HashMap<IpAddr, Host>,
    next: u32,
}

fn fixed_address(host: &Host) -> Option<IpAddr> {
    match host {
        Host::Address(address) => Some(*address),
        Host::Name(_) => host.is_localhost().then_some(Ipv4Addr::LOCALHOST.into()),
    }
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
            if let Some(address) = fixed_address(host) {
                names.hosts.entry(address).or_insert_with(|| host.clone());
            }
        }
        names
    }

    /// The same each time. `None` once there are too many names.
    pub(super) fn address(&mut self, host: &Host) -> Option<IpAddr> {
        if let Some(address) = fixed_address(host) {
            return Some(address);
        }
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
}

/// What this machine's own files tell a program that has no namespace, before it asks our resolver.
#[derive(Default)]
pub(super) struct SystemNames {
    hosts: Vec<(IpAddr, Host)>,
    /// The domains that a resolver adds to a name, each with a dot before it.
    pub search: Vec<String>,
}

impl SystemNames {
    pub(super) fn read() -> Self {
        let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        let mut names = Self::default();
        for line in read("/etc/hosts").lines() {
            let mut words = line
                .split('#')
                .next()
                .unwrap_or_default()
                .split_whitespace();
            if let Some(Ok(address)) = words.next().map(str::parse::<IpAddr>) {
                let hosts = words.filter_map(|name| Some((address, name.parse().ok()?)));
                names.hosts.extend(hosts);
            }
        }
        let own_name = read("/proc/sys/kernel/hostname");
        let settings = read("/etc/resolv.conf");
        let lines = settings
            .lines()
            .filter(|line| line.starts_with("search") || line.starts_with("domain"));
        let listed = lines.flat_map(|line| line.split_whitespace().skip(1));
        // glibc takes one from the machine's name if there is none.
        let domains = listed.chain(own_name.trim().split_once('.').map(|(_, domain)| domain));
        let dotted = |domain: &str| format!(".{}", domain.trim_matches('.').to_ascii_lowercase());
        names.search = domains.map(dotted).collect();
        names
    }

    pub(super) fn names(&self, address: IpAddr) -> Vec<Host> {
        let there = self.hosts.iter().filter(|(listed, _)| *listed == address);
        there.map(|(_, host)| host.clone()).collect()
    }

    pub(super) fn addresses(&self, host: &Host) -> Vec<IpAddr> {
        match host {
            Host::Address(address) => vec![*address],
            Host::Name(_) if host.is_localhost() => {
                vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
            }
            Host::Name(_) => {
                let listed = self.hosts.iter().filter(|(_, listed)| listed == host);
                listed.map(|(address, _)| *address).collect()
            }
        }
    }
}
