//! Classes of IP address, after IANA's special-purpose registries.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;

use ipnet::IpNet;

use crate::grants::flag_value;
use crate::world::CallError;

/// The addresses that a host's name may resolve to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// The internet.
    Public,
    /// The internet, private networks and this machine, but no link-local or cloud metadata address.
    Private,
    /// This machine.
    Loopback,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Class {
    Public,
    Private,
    Loopback,
    /// Reachable only through a grant of the very address.
    Special,
}

/// The first match wins, and an address with none is special.
const RANGES: &[(&str, Class)] = &[
    // Cloud metadata services outside the link-local range: Alibaba, Azure, AWS and Google.
    ("100.100.100.200/32", Class::Special),
    ("168.63.129.16/32", Class::Special),
    ("fd00:ec2::/32", Class::Special),
    ("fd20:ce::254/128", Class::Special),
    ("0.0.0.0/8", Class::Special),
    ("10.0.0.0/8", Class::Private),
    ("100.64.0.0/10", Class::Private),
    ("127.0.0.0/8", Class::Loopback),
    ("169.254.0.0/16", Class::Special),
    ("172.16.0.0/12", Class::Private),
    ("192.0.0.0/24", Class::Special),
    ("192.0.2.0/24", Class::Special),
    ("192.88.99.0/24", Class::Special),
    ("192.168.0.0/16", Class::Private),
    ("198.18.0.0/15", Class::Private),
    ("198.51.100.0/24", Class::Special),
    ("203.0.113.0/24", Class::Special),
    ("224.0.0.0/3", Class::Special),
    ("0.0.0.0/0", Class::Public),
    ("::1/128", Class::Loopback),
    ("fc00::/7", Class::Private),
    // Teredo and 6to4 tunnel to IPv4 addresses of any class.
    ("2001::/23", Class::Special),
    ("2002::/16", Class::Special),
    ("2001:db8::/32", Class::Special),
    ("3fff::/20", Class::Special),
    ("2000::/3", Class::Public),
];

fn classify(address: IpAddr) -> Class {
    static TABLE: LazyLock<Vec<(IpNet, Class)>> = LazyLock::new(|| {
        RANGES.iter().filter_map(|&(range, class)| Some((range.parse().ok()?, class))).collect()
    });
    let address = match address {
        // NAT64 carries an IPv4 address in its last 32 bits.
        IpAddr::V6(v6) if v6.segments().starts_with(&[0x64, 0xff9b, 0, 0, 0, 0]) => {
            Ipv4Addr::from_bits(v6.to_bits() as u32).into()
        }
        _ => address.to_canonical(),
    };
    TABLE.iter().find(|(range, _)| range.contains(&address)).map_or(Class::Special, |&(_, class)| class)
}

impl Reach {
    /// Whether a connection to `address` is within this reach.
    pub fn includes(self, address: IpAddr) -> bool {
        match self {
            Self::Public => classify(address) == Class::Public,
            Self::Private => classify(address) != Class::Special,
            Self::Loopback => address.to_canonical().is_loopback(),
        }
    }

    /// The refusal for a name that has no address within this reach.
    pub fn refusal(self, name: &str) -> CallError {
        CallError::Denied(match self {
            Self::Public => format!(
                "{name} has no public address; add --allow-private-http {} (with :PORT unless it is 80 or 443)",
                flag_value(name)
            ),
            Self::Private => format!(
                "{name} resolves to a link-local or reserved address; only --allow-http ADDRESS reaches one"
            ),
            Self::Loopback => format!("{name} does not resolve to this machine"),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use proptest::prelude::*;

    use super::*;

    fn near_the_edges() -> impl Strategy<Value = Ipv4Addr> {
        let first =
            prop::sample::select(vec![0u8, 9, 10, 11, 100, 127, 169, 172, 192, 198, 203, 223, 224, 255]);
        let second = prop::sample::select(vec![0u8, 15, 16, 31, 32, 51, 63, 64, 127, 128, 168, 254, 255]);
        (first, second, any::<[u8; 2]>()).prop_map(|(a, b, [c, d])| Ipv4Addr::new(a, b, c, d))
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn nothing_that_std_calls_local_is_public(v4 in near_the_edges(), v6 in any::<Ipv6Addr>()) {
            let local = v4.is_private() || v4.is_loopback() || v4.is_link_local() || v4.is_multicast()
                || v4.is_broadcast() || v4.is_unspecified() || v4.is_documentation();
            prop_assert!(!(local && Reach::Public.includes(v4.into())));
            prop_assert_eq!(Reach::Loopback.includes(v4.into()), v4.is_loopback());
            let local = v6.is_unique_local() || v6.is_unicast_link_local() || v6.is_multicast() || v6.is_loopback();
            prop_assert!(!(local && Reach::Public.includes(v6.into())));
        }

        #[test]
        fn an_ipv6_wrapping_gains_nothing(v4 in near_the_edges()) {
            let nat64 = Ipv6Addr::from_bits(0x64_ff9b << 96 | u128::from(v4.to_bits()));
            prop_assert_eq!(classify(v4.to_ipv6_mapped().into()), classify(v4.into()));
            prop_assert_eq!(classify(nat64.into()), classify(v4.into()));
            let six_to_four = Ipv6Addr::from_bits(0x2002 << 112 | u128::from(v4.to_bits()) << 80);
            prop_assert_eq!(classify(six_to_four.into()), Class::Special);
        }
    }

    #[test]
    fn every_range_parses_and_known_addresses_fall_right() {
        assert!(RANGES.iter().all(|(range, _)| range.parse::<IpNet>().is_ok()));
        let class = |address: &str| classify(address.parse().unwrap());
        assert_eq!(["172.32.0.1", "2606:4700::1"].map(class), [Class::Public; 2]);
        assert_eq!(["172.31.0.1", "100.64.0.1", "fd12::1"].map(class), [Class::Private; 3]);
        assert_eq!(
            ["169.254.169.254", "fd00:ec2::254", "0.0.0.0", "::", "::10.0.0.1"].map(class),
            [Class::Special; 5]
        );
    }
}
