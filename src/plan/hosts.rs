//! Host rules: where a program may connect.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use crate::config::{Host, HostPattern, NetworkEntry, SecretHost};

pub(crate) const WEB_PORTS: [u16; 2] = [80, 443];

/// All that one program may reach.
#[derive(Debug, Clone)]
pub(crate) struct HostRules(Vec<Rule>);

#[derive(Debug, Clone)]
struct Rule {
    host: HostPattern,
    port: u16,
    any_tcp: bool,
    has_secret: bool,
}

/// What the rules say of a host and port that they allow.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Route {
    /// An entry names the host itself, so its address need not be public.
    pub exact: bool,
    /// Not only HTTP and TLS.
    pub any_tcp: bool,
    /// A secret is bound to it, so TLS is opened.
    pub has_secret: bool,
}

impl HostRules {
    pub(crate) fn new<'a>(
        network: &[NetworkEntry],
        secrets: impl Iterator<Item = &'a SecretHost>,
    ) -> Self {
        let network = network.iter().flat_map(|entry| {
            let ports = entry.port.map_or(WEB_PORTS.to_vec(), |port| vec![port]);
            ports.into_iter().map(|port| Rule {
                host: entry.host.clone(),
                port,
                any_tcp: entry.port.is_some(),
                has_secret: false,
            })
        });
        let secrets = secrets.map(|entry| Rule {
            host: entry.host.clone(),
            port: entry.port,
            any_tcp: false,
            has_secret: true,
        });
        Self(network.chain(secrets).collect())
    }

    pub(crate) fn with(&self, more: &[NetworkEntry]) -> Self {
        let Self(more) = Self::new(more, std::iter::empty());
        Self([&self.0[..], &more].concat())
    }

    /// Whether some port of the host may be reached.
    pub(crate) fn knows(&self, host: &Host) -> bool {
        self.0.iter().any(|rule| rule.matches(host))
    }

    pub(crate) fn route(&self, host: &Host, port: u16) -> Option<Route> {
        let rules = self.0.iter();
        let rules: Vec<_> = rules
            .filter(|r| r.port == port && r.matches(host))
            .collect();
        (!rules.is_empty()).then(|| Route {
            exact: (rules.iter()).any(|rule| matches!(rule.host, HostPattern::Exact(_))),
            any_tcp: rules.iter().any(|rule| rule.any_tcp),
            has_secret: rules.iter().any(|rule| rule.has_secret),
        })
    }

    /// Each host that an entry names itself, with its port.
    pub(crate) fn exact(&self) -> impl Iterator<Item = (&Host, u16)> {
        self.0.iter().filter_map(|rule| match &rule.host {
            HostPattern::Exact(host) => Some((host, rule.port)),
            HostPattern::Under(_) | HostPattern::Any => None,
        })
    }

    pub(crate) fn wildcard_ports(&self) -> BTreeSet<u16> {
        let is_wild = |rule: &&Rule| !matches!(rule.host, HostPattern::Exact(_));
        self.0
            .iter()
            .filter(is_wild)
            .map(|rule| rule.port)
            .collect()
    }
}

impl Rule {
    fn matches(&self, host: &Host) -> bool {
        let may_be_public = match host {
            Host::Address(address) => is_public(*address),
            Host::Name(_) => !host.is_localhost(),
        };
        self.host.matches(host) && (may_be_public || matches!(self.host, HostPattern::Exact(_)))
    }
}

impl Route {
    /// Whether the host may be dialled at an address that its name resolved to (DNS rebinding).
    pub(crate) fn admits(self, address: IpAddr) -> bool {
        // Clash and sing-box answer DNS from 198.18.0.0/15, and lead those addresses to the name.
        let stands_for_name =
            matches!(address, IpAddr::V4(it) if matches!(it.octets(), [198, 18 | 19, ..]));
        self.exact || is_public(address) || stands_for_name
    }
}

/// Whether a cloud may hand out its machine's credentials there: at any link-local address, and at
/// the other addresses and names of the metadata services.
pub(crate) fn is_metadata(host: &Host) -> bool {
    const NAMES: [&str; 5] = [
        "instance-data",
        "instance-data.ec2.internal",
        "metadata",
        "metadata.goog",
        "metadata.google.internal",
    ];
    let address = match host {
        Host::Name(name) => return NAMES.iter().any(|it| it.eq_ignore_ascii_case(name)),
        Host::Address(address) => address.to_canonical(),
    };
    match address {
        // The other two are Alibaba's and Azure's.
        IpAddr::V4(address) => matches!(
            address.octets(),
            [169, 254, ..] | [100, 100, 100, 200] | [168, 63, 129, 16]
        ),
        // The other two are AWS's and Google's.
        IpAddr::V6(address) => matches!(
            address.segments(),
            [0xfe80..=0xfebf, ..] | [0xfd00, 0xec2, ..] | [0xfd20, 0xce, ..]
        ),
    }
}

/// False for loopback, link-local, private, shared, multicast and reserved addresses, also inside
/// an IPv6 address that is translated to one.
fn is_public(address: IpAddr) -> bool {
    let within = |high: u16, low: u16| {
        is_public(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into())
    };
    match address.to_canonical() {
        IpAddr::V4(address) => !matches!(
            address.octets(),
            [0 | 10 | 127 | 224.., ..]
                | [100, 64..=127, ..]
                | [169, 254, ..]
                | [172, 16..=31, ..]
                | [192, 0, 0, _]
                | [192, 168, ..]
                | [198, 18 | 19, ..]
                // Azure's host agent, which each of its machines can reach.
                | [168, 63, 129, 16]
        ),
        IpAddr::V6(address) => match address.segments() {
            // NAT64, and 6to4.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => within(high, low),
            // Teredo.
            [0x2001, 0, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests;
