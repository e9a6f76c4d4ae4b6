//! Host patterns, as `--allow-http`, `--allow-private-http` and secrets take them.
//!
//! | Form | Matches |
//! |---|---|
//! | `example.com`, `10.0.0.5`, `[::1]` | that host, on ports 80 and 443 |
//! | `*.example.com` | its subdomains at any depth, and not itself |
//! | `*` | any host |
//! | any of these and `:8080` or `:*` | that port alone, or any port |
//!
//! An empty list matches nothing.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use url::{Host, Url};

use crate::text::brief;

/// `host`, `*.domain` or `*`, on ports 80 and 443 unless `:port` or `:*` follows.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostPattern {
    hosts: Hosts,
    ports: Ports,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Hosts {
    Any,
    /// With its leading dot.
    Under(String),
    Name(String),
    Address(IpAddr),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Ports {
    Web,
    One(u16),
    Any,
}

pub(crate) fn address_of(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.into()),
        Host::Domain(_) => None,
    }
}

fn name_of(url: &Url) -> Option<&str> {
    url.domain().map(|name| name.strip_suffix('.').unwrap_or(name))
}

/// Whether `url` names this machine by an address or as `localhost`.
pub(crate) fn is_loopback(url: &Url) -> bool {
    name_of(url) == Some("localhost")
        || address_of(url).is_some_and(|address| address.to_canonical().is_loopback())
}

/// The narrowest pattern that matches `url`.
pub(crate) fn pattern_for(url: &Url) -> String {
    let host = url.host_str().unwrap_or_default();
    match url.port_or_known_default() {
        Some(port) if port != 80 && port != 443 => format!("{host}:{port}"),
        _ => host.to_owned(),
    }
}

impl HostPattern {
    /// Whether `url`'s host and port are among this pattern's.
    pub fn matches(&self, url: &Url) -> bool {
        let host = match &self.hosts {
            Hosts::Any => true,
            Hosts::Under(suffix) => {
                name_of(url).is_some_and(|name| name.len() > suffix.len() && name.ends_with(suffix))
            }
            Hosts::Name(name) => name_of(url) == Some(name),
            Hosts::Address(address) => address_of(url) == Some(*address),
        };
        host && url.port_or_known_default().is_some_and(|port| self.ports.includes(Ports::One(port)))
    }

    /// Whether this matches all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let hosts = match (&self.hosts, &other.hosts) {
            (Hosts::Any, _) => true,
            (Hosts::Under(suffix), Hosts::Under(name) | Hosts::Name(name)) => name.ends_with(suffix),
            (ours, theirs) => ours == theirs,
        };
        hosts && self.ports.includes(other.ports)
    }

    pub(crate) fn is_exact(&self) -> bool {
        matches!(self.hosts, Hosts::Name(_) | Hosts::Address(_))
    }
}

impl Ports {
    fn includes(self, other: Self) -> bool {
        self == other || matches!((self, other), (Self::Any, _) | (Self::Web, Self::One(80 | 443)))
    }
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let fault = || {
            let hint = if text.contains('/') {
                "leave out the scheme and path"
            } else {
                "write host, host:port, *.domain, [::1] or *"
            };
            format!("{:?} is not a host pattern; {hint}", brief(text))
        };
        let (host, ports) = match text.trim().rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
            None => (text.trim(), Ports::Web),
            Some((host, "*")) => (host, Ports::Any),
            Some((host, port)) => {
                (host, Ports::One(port.parse().ok().filter(|&port| port > 0).ok_or_else(fault)?))
            }
        };
        if host == "*" {
            return Ok(Self { hosts: Hosts::Any, ports });
        }
        let wildcard = host.strip_prefix("*.");
        let is_label = |label: &str| {
            !label.is_empty()
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let hosts = match (
            Host::parse(wildcard.unwrap_or(host).trim_end_matches('.')).map_err(|_| fault())?,
            wildcard,
        ) {
            (Host::Domain(name), _) if !name.split('.').all(is_label) => return Err(fault()),
            (Host::Domain(name), Some(_)) => Hosts::Under(format!(".{name}")),
            (Host::Domain(name), None) => Hosts::Name(name),
            (Host::Ipv4(address), None) => Hosts::Address(address.into()),
            (Host::Ipv6(address), None) => Hosts::Address(address.into()),
            (_, Some(_)) => return Err(fault()),
        };
        Ok(Self { hosts, ports })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::Any => f.write_str("*"),
            Hosts::Under(suffix) => write!(f, "*{suffix}"),
            Hosts::Name(name) => f.write_str(name),
            Hosts::Address(IpAddr::V4(address)) => write!(f, "{address}"),
            Hosts::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }?;
        match self.ports {
            Ports::Web => Ok(()),
            Ports::One(port) => write!(f, ":{port}"),
            Ports::Any => f.write_str(":*"),
        }
    }
}

impl TryFrom<String> for HostPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<HostPattern> for String {
    fn from(pattern: HostPattern) -> Self {
        pattern.to_string()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_is_refused_or_reads_back_the_same(text in r"[a-cA*.:\[\]0-9/ é-]{0,12}") {
            if let Ok(pattern) = text.parse::<HostPattern>() {
                prop_assert_eq!(pattern.to_string().parse(), Ok(pattern));
            }
        }
    }
}
