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

use super::{Reach, flag_value};
use crate::protocol::CallError;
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

fn address_of(url: &Url) -> Option<IpAddr> {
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
        || address_of(url).is_some_and(|address| Reach::Loopback.includes(address))
}

/// The narrowest pattern that matches `url`.
pub(super) fn pattern_for(url: &Url) -> String {
    let host = url.host_str().unwrap_or_default();
    match url.port_or_known_default() {
        Some(port) if port != 80 && port != 443 => format!("{host}:{port}"),
        _ => host.to_owned(),
    }
}

pub(super) fn check(url: &Url, public: &[HostPattern], private: &[HostPattern]) -> Result<Reach, CallError> {
    let matching = |patterns: &[HostPattern], exactly: bool| {
        patterns.iter().any(|pattern| pattern.matches(url) && (pattern.is_exact() || !exactly))
    };
    let address = address_of(url);
    let named_exactly = matching(public, true) || matching(private, true);
    let reach = if named_exactly && is_loopback(url) {
        Some(Reach::Loopback)
    } else if named_exactly && address.is_some() {
        Some(Reach::Private)
    } else {
        let granted = [(private, Reach::Private), (public, Reach::Public)]
            .into_iter()
            .find(|(patterns, _)| matching(patterns, false));
        // No resolver sees an address that stands in the URL, so it is judged here.
        granted.map(|(_, reach)| reach).filter(|reach| address.is_none_or(|address| reach.includes(address)))
    };
    reach.ok_or_else(|| {
        let target = pattern_for(url);
        CallError::Denied(format!(
            "HTTP to {} is not granted; add --allow-http {}",
            brief(&target),
            flag_value(&target)
        ))
    })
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

    fn is_exact(&self) -> bool {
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

    const DOMAIN: &str = r"[a-w][a-z0-9]{0,6}\.[a-w]{2,4}";

    fn reach(url: &str, public: &[&str], private: &[&str]) -> Option<Reach> {
        let parse =
            |patterns: &[&str]| patterns.iter().map(|pattern| pattern.parse().unwrap()).collect::<Vec<_>>();
        check(&url.parse().unwrap(), &parse(public), &parse(private)).ok()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_name_matches_itself_and_no_lookalike(domain in DOMAIN, label in "[a-w]{1,5}") {
            let granted = |url: String| reach(&url, &[&domain], &[]).is_some();
            let (same, lookalikes) = (
                [format!("https://{domain}"), format!("http://{}./x", domain.to_uppercase())],
                [
                    format!("https://{label}{domain}"), format!("https://{label}.{domain}"), format!("https://{domain}.{label}"),
                    format!("https://{domain}@{label}.test"), format!("https://{label}.test/{domain}"),
                    format!("https://{label}.test\\@{domain}"), format!("https://{domain}:8443"),
                ],
            );
            prop_assert!(same.into_iter().all(granted));
            prop_assert!(!lookalikes.into_iter().any(granted));
        }

        #[test]
        fn a_wildcard_matches_only_subdomains(domain in DOMAIN, label in "[a-w]{1,5}") {
            let granted = |host: String| reach(&format!("https://{host}"), &[&format!("*.{domain}")], &[]).is_some();
            let hosts = [format!("{label}.{domain}"), format!("a.{label}.{domain}"), domain.clone(), format!("{label}{domain}")];
            prop_assert_eq!(hosts.map(granted), [true, true, false, false]);
        }

        #[test]
        fn the_suggested_flag_grants_the_url(host in prop_oneof![DOMAIN, r"10\.0\.0\.[1-9]", r"\[fd12::[1-9]\]"], port in 1u16..) {
            let url = format!("http://{host}:{port}/");
            prop_assert!(reach(&url, &[&pattern_for(&url.parse().unwrap())], &[]).is_some());
        }

        #[test]
        fn any_text_is_refused_or_reads_back_the_same(text in r"[a-cA*.:\[\]0-9/ é-]{0,12}") {
            if let Ok(pattern) = text.parse::<HostPattern>() {
                prop_assert_eq!(pattern.to_string().parse(), Ok(pattern));
            }
        }
    }

    #[test]
    fn a_wildcard_reaches_no_local_address_however_it_is_spelled() {
        for host in
            ["127.0.0.1", "2130706433", "0x7f.1", "[::1]", "[::ffff:10.0.0.1]", "169.254.169.254", "0"]
        {
            assert_eq!(reach(&format!("http://{host}/"), &["*"], &[]), None, "{host}");
        }
        assert_eq!(reach("http://localhost/", &["*"], &[]), Some(Reach::Public));
        assert_eq!(reach("http://169.254.169.254/", &[], &["*"]), None);
    }

    #[test]
    fn naming_a_local_host_reaches_it() {
        assert_eq!(reach("http://localhost:81/", &["localhost:81"], &[]), Some(Reach::Loopback));
        assert_eq!(reach("http://10.0.0.1/", &["10.0.0.1"], &[]), Some(Reach::Private));
        assert_eq!(reach("http://db.corp/", &["*"], &["*.corp"]), Some(Reach::Private));
    }
}
