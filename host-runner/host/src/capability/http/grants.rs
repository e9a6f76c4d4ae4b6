//! Which hosts an agent may reach. Everything here is a pure function of its grants.

use url::Url;

use super::address::Reach;
use crate::config::Config;
use crate::grants::{Ask, flag_value, shell_word};
use crate::net::{HostPattern, address_of, is_loopback, pattern_for};
use crate::text::brief;
use crate::world::{CallError, Metadata};

/// Which addresses a request to `url` may connect to.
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

fn granted_hosts(config: &Config) -> impl Iterator<Item = &HostPattern> {
    config.allow.http.iter().chain(&config.allow.private_http)
}

pub(super) fn asks(metadata: &Metadata, config: &Config) -> Vec<Ask> {
    let ask = |host: &String| Ask {
        what: format!("HTTP to {}", brief(host)),
        flag: format!("--allow-http {}", shell_word(host)),
        granted: host
            .parse()
            .is_ok_and(|wanted| granted_hosts(config).any(|granted| granted.covers(&wanted))),
    };
    metadata.http_hosts.iter().map(ask).collect()
}

pub(super) fn idle_secrets(config: &Config) -> Vec<String> {
    let is_reachable = |host: &HostPattern| {
        granted_hosts(config).any(|granted| granted.covers(host) || host.covers(granted))
    };
    let bound =
        config.secrets.iter().flat_map(|(name, secret)| secret.hosts.iter().map(move |host| (name, host)));
    bound
        .filter(|(_, host)| !is_reachable(host))
        .map(|(name, host)| {
            format!("secret {name} is for {host}, which is not granted; add --allow-http {host}")
        })
        .collect()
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
