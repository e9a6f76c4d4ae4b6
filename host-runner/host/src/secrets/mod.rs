//! Secrets: the guest holds a placeholder, and the host puts the value only where the operator said.

mod credential;
mod scrub;

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Url;

pub use self::credential::looks_like_credential;
pub(crate) use self::scrub::Scrubber;
use crate::config::Secret;
use crate::grants::flag_value;
use crate::net::{is_loopback, pattern_for};
use crate::text::brief;
use crate::world::CallError;
use crate::{Failure, FailureKind};

/// A shorter value would match ordinary text, which scrubbing would then corrupt.
const VALUE_BYTES: std::ops::RangeInclusive<usize> = 6..=8192;

/// The same in every run, so that recordings replay, and made of characters that no encoding of a URL changes.
pub(crate) fn placeholder(name: &str) -> String {
    format!("islet-secret-{name}-placeholder")
}

pub(crate) fn is_placeholder_in(text: &str) -> bool {
    text.contains("islet-secret-") && text.contains("-placeholder")
}

impl Scrubber {
    /// For those of `values` that could be a secret's.
    pub fn of_secrets(values: impl IntoIterator<Item = (String, String)>) -> Self {
        let trimmed = values.into_iter().map(|(name, value)| (name, value.trim().to_owned()));
        Self::new(trimmed.filter(|(_, value)| VALUE_BYTES.contains(&value.len())))
    }
}

/// One agent's secrets, with the values that the runner has.
pub(crate) struct SecretStore {
    rules: BTreeMap<String, Secret>,
    known: BTreeMap<String, String>,
    /// Shared by all runs when no request has to supply a value.
    complete: Option<Arc<Secrets>>,
    scrubber: Scrubber,
}

impl SecretStore {
    pub fn new(rules: &BTreeMap<String, Secret>, env_file: &BTreeMap<String, String>) -> Self {
        let value_of = |name: &String| env_file.get(name).cloned().or_else(|| std::env::var(name).ok());
        let known = rules
            .keys()
            .filter_map(|name| Some((name.clone(), value_of(name).filter(|value| !value.is_empty())?)));
        let known: BTreeMap<_, _> = known.collect();
        let scrubber = Scrubber::of_secrets(known.clone());
        let mut store = Self { rules: rules.clone(), known, complete: None, scrubber };
        store.complete = store.for_run(&BTreeMap::new()).ok();
        store
    }

    /// For the values that the runner has.
    pub fn scrubber(&self) -> &Scrubber {
        &self.scrubber
    }

    pub fn for_run(&self, requested: &BTreeMap<String, String>) -> Result<Arc<Secrets>, Failure> {
        if let Some(complete) = &self.complete {
            return Ok(complete.clone());
        }
        let bind = |(name, rule): (&String, &Secret)| {
            let fault = match self.known.get(name).or(requested.get(name)).map_or("", |value| value.trim()) {
                "" => "has no value; set it in the environment, an env file or the request's env",
                value if !VALUE_BYTES.contains(&value.len()) => {
                    "must be 6 to 8,192 bytes long, so that it can be scrubbed from replies"
                }
                value => {
                    return Ok(Bound {
                        name: name.clone(),
                        placeholder: placeholder(name),
                        value: value.to_owned(),
                        rule: rule.clone(),
                    });
                }
            };
            Err(Failure::new(FailureKind::Input, format!("secret {name} {fault}")))
        };
        let bound: Vec<Bound> = self.rules.iter().map(bind).collect::<Result<_, _>>()?;
        let scrubber = Scrubber::new(bound.iter().map(|secret| (secret.name.clone(), secret.value.clone())));
        Ok(Arc::new(Secrets { bound, scrubber }))
    }
}

/// One run's secrets.
#[derive(Default)]
pub(crate) struct Secrets {
    bound: Vec<Bound>,
    pub scrubber: Scrubber,
}

struct Bound {
    name: String,
    placeholder: String,
    value: String,
    rule: Secret,
}

impl Bound {
    fn refusal(&self, place: &str, fix: &str) -> CallError {
        CallError::Denied(format!("the placeholder of secret {} cannot be sent {place}; {fix}", self.name))
    }

    fn check_destination(&self, url: &Url) -> Result<(), CallError> {
        if !self.rule.hosts.iter().any(|pattern| pattern.matches(url)) {
            let host = pattern_for(url);
            let fix = format!("add --secret {}={} if that host should have it", self.name, flag_value(&host));
            return Err(self.refusal(&format!("to {}", brief(&host)), &fix));
        }
        let protected = url.scheme() == "https" || is_loopback(url);
        if protected { Ok(()) } else { Err(self.refusal("over plain HTTP", "use https")) }
    }

    fn check_field(&self, allowed: bool, kind: &str, key: &str, field: &str) -> Result<(), CallError> {
        let fix = || format!("list it in `{key}` under [secrets.{}]", self.name);
        if allowed { Ok(()) } else { Err(self.refusal(&format!("in the {kind} {:?}", brief(field)), &fix())) }
    }

    fn fits_header(&self, header: &str) -> bool {
        let by_default =
            self.rule.headers.is_empty() && self.rule.query.is_empty() && header == "authorization";
        by_default || self.rule.headers.iter().any(|name| name.eq_ignore_ascii_case(header))
    }
}

impl Secrets {
    fn within<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = &'a Bound> {
        self.bound
            .iter()
            .filter(|secret| memchr::memmem::find(bytes, secret.placeholder.as_bytes()).is_some())
    }

    /// Refuses a placeholder in a place where it would go out as it is, which the agent cannot have meant.
    pub fn check_absent(&self, bytes: &[u8], place: &str) -> Result<(), CallError> {
        let fix = "the host fills in secrets only in HTTP headers and query parameters";
        self.within(bytes).next().map_or(Ok(()), |secret| Err(secret.refusal(place, fix)))
    }

    /// The value of a header toward `url`, with secrets filled in. `name` is in lower case.
    pub fn fill_header(&self, url: &Url, name: &str, value: &str) -> Result<Option<String>, CallError> {
        if self.bound.is_empty() {
            return Ok(None);
        }
        let basic = value.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"));
        let credentials = basic
            .and_then(|(_, encoded)| String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok());
        let written = credentials.as_deref().unwrap_or(value);
        let mut filled = None;
        for secret in self.within(written.as_bytes()) {
            secret.check_destination(url)?;
            secret.check_field(secret.fits_header(name), "header", "headers", name)?;
            filled = Some(filled.as_deref().unwrap_or(written).replacen(
                &secret.placeholder,
                &secret.value,
                MAX_FILLS,
            ));
        }
        Ok(filled.map(|text| {
            if credentials.is_some() { format!("Basic {}", BASE64_STANDARD.encode(text)) } else { text }
        }))
    }

    /// `url` with secrets filled into its query. All else in it stays byte for byte, since URLs may be signed.
    pub fn fill_url(&self, url: &Url) -> Result<Option<Url>, CallError> {
        if self.within(url.as_str().as_bytes()).next().is_none() {
            return Ok(None);
        }
        self.check_absent(url[..url::Position::AfterPath].as_bytes(), "in a URL's host or path")?;
        let fill_pair = |pair: &str| {
            let (name, written) = pair.split_once('=').unwrap_or((pair, ""));
            self.check_absent(name.as_bytes(), "as the name of a query parameter")?;
            let parameter = percent_decode_str(name).decode_utf8_lossy();
            self.within(written.as_bytes()).try_fold(pair.to_owned(), |pair, secret| {
                secret.check_destination(url)?;
                secret.check_field(
                    secret.rule.query.iter().any(|name| *name == parameter),
                    "query parameter",
                    "query",
                    &parameter,
                )?;
                Ok(pair.replacen(
                    &secret.placeholder,
                    &utf8_percent_encode(&secret.value, NON_ALPHANUMERIC).to_string(),
                    MAX_FILLS,
                ))
            })
        };
        let pairs: Vec<String> =
            url.query().unwrap_or_default().split('&').map(fill_pair).collect::<Result<_, CallError>>()?;
        let mut filled = url.clone();
        filled.set_query(Some(&pairs.join("&")));
        Ok(Some(filled))
    }

    /// Refuses a redirect whose own URL carries a secret's value beyond that secret's hosts.
    pub fn check_redirect(&self, target: &Url) -> Result<(), CallError> {
        if !self.scrubber.finds_in(target.as_str()) {
            return Ok(());
        }
        let carried = |secret: &&Bound| {
            Scrubber::new([(String::new(), secret.value.clone())]).finds_in(target.as_str())
        };
        match self.bound.iter().filter(carried).find(|secret| secret.check_destination(target).is_err()) {
            Some(secret) => Err(CallError::Denied(format!(
                "a redirect would carry secret {} beyond its hosts",
                secret.name
            ))),
            None => Ok(()),
        }
    }
}

/// Bounds how far a field of repeated placeholders can grow.
const MAX_FILLS: usize = 4;

#[cfg(test)]
mod tests {
    use super::*;

    const HOLDER: &str = "islet-secret-KEY_A-placeholder";

    fn secrets(rule: &str) -> Arc<Secrets> {
        let rules = [("KEY_A".to_owned(), toml::from_str(rule).unwrap())].into();
        SecretStore::new(&rules, &[("KEY_A".to_owned(), "real value".to_owned())].into())
            .for_run(&BTreeMap::new())
            .unwrap()
    }

    #[test]
    fn a_header_is_filled_only_toward_its_hosts_over_https() {
        let secrets = secrets("hosts = ['api.test']");
        let fill =
            |url: &str, name| secrets.fill_header(&url.parse().unwrap(), name, &format!("Bearer {HOLDER}"));
        assert_eq!(fill("https://api.test/", "authorization").unwrap().unwrap(), "Bearer real value");
        assert!(
            fill("https://other.test/", "authorization")
                .unwrap_err()
                .message()
                .contains("--secret KEY_A=other.test")
        );
        assert!(fill("http://api.test/", "authorization").unwrap_err().message().contains("plain HTTP"));
        assert!(fill("https://api.test/", "x-note").unwrap_err().message().contains("`headers`"));
    }

    #[test]
    fn basic_auth_is_filled_inside_its_encoding() {
        let basic = |text: &str| format!("Basic {}", BASE64_STANDARD.encode(text));
        let url = "https://api.test/".parse().unwrap();
        let filled = secrets("hosts = ['api.test']").fill_header(
            &url,
            "authorization",
            &basic(&format!("me:{HOLDER}")),
        );
        assert_eq!(filled.unwrap().unwrap(), basic("me:real value"));
    }

    #[test]
    fn only_a_named_parameter_is_filled() {
        let secrets = secrets("hosts = ['api.test']\nquery = ['key']");
        let fill = |rest: String| secrets.fill_url(&format!("https://api.test/{rest}").parse().unwrap());
        assert_eq!(
            fill(format!("?a=%7e+b&key={HOLDER}")).unwrap().unwrap().query(),
            Some("a=%7e+b&key=real%20value")
        );
        for rest in [format!("?q={HOLDER}"), format!("?{HOLDER}=1"), HOLDER.to_owned()] {
            assert_eq!(fill(rest).unwrap_err().kind(), "denied");
        }
    }
}
