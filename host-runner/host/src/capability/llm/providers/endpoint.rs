//! Where each provider is and how it knows the caller, from the variables that its own SDKs read.

use std::borrow::Cow;
use std::sync::OnceLock;

use http::header::{CONTENT_TYPE, HeaderValue};
use http::{HeaderMap, Method};
use reqwest::{Client, Request, Response};
use url::Url;

use crate::net::operators_client;
use crate::world::{CallError, Provider};

struct Convention {
    /// The first that is set counts.
    key_variables: &'static [&'static str],
    url_variable: &'static str,
    default_url: &'static str,
    /// Added to a base URL that does not end in a version, since SDKs differ on whether it should.
    version_path: &'static [&'static str],
}

fn convention(provider: Provider) -> Option<Convention> {
    let (key_variables, url_variable, default_url, version_path): (&[_], _, _, &[_]) = match provider {
        Provider::Anthropic => {
            (&["ANTHROPIC_API_KEY"], "ANTHROPIC_BASE_URL", "https://api.anthropic.com", &["v1"])
        }
        Provider::OpenAi => (&["OPENAI_API_KEY"], "OPENAI_BASE_URL", "https://api.openai.com/v1", &[]),
        Provider::Google => (
            &["GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"],
            "GOOGLE_GEMINI_BASE_URL",
            "https://generativelanguage.googleapis.com",
            &["v1beta"],
        ),
        Provider::Groq => (&["GROQ_API_KEY"], "GROQ_BASE_URL", "https://api.groq.com", &["openai", "v1"]),
        Provider::OpenRouter => {
            (&["OPENROUTER_API_KEY"], "OPENROUTER_BASE_URL", "https://openrouter.ai/api/v1", &[])
        }
        Provider::Local => (&["LOCAL_API_KEY"], "LOCAL_BASE_URL", "http://localhost:1234", &["v1"]),
        Provider::ClaudeCode => return None,
    };
    Some(Convention { key_variables, url_variable, default_url, version_path })
}

/// One provider, as the environment sets it up. A bad setting fails only the calls that need it.
pub(super) struct Endpoint {
    provider: Provider,
    convention: Convention,
    /// The variable and its value.
    key: Option<(&'static str, String)>,
    base: Option<Url>,
    providers_own: bool,
    access: OnceLock<Result<Access, CallError>>,
}

/// What every request to a provider has in common.
struct Access {
    client: Client,
    root: Url,
    headers: HeaderMap,
}

impl Endpoint {
    /// `None` for a provider that has no API.
    pub(super) fn new(provider: Provider, environment: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let convention = convention(provider)?;
        let setting =
            |name| environment(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        let key = convention.key_variables.iter().find_map(|&name| Some((name, setting(name)?)));
        let base =
            Url::parse(setting(convention.url_variable).as_deref().unwrap_or(convention.default_url)).ok();
        let base = base.filter(|url| matches!(url.scheme(), "http" | "https"));
        let origin = base.as_ref().map(Url::origin);
        let providers_own = provider != Provider::Local
            && origin == Url::parse(convention.default_url).ok().map(|url| url.origin());
        Some(Self { provider, convention, key, base, providers_own, access: OnceLock::new() })
    }

    pub(super) fn is_providers_own(&self) -> bool {
        self.providers_own
    }

    pub(super) fn credential(&self) -> Option<(String, String)> {
        self.key.as_ref().map(|(name, value)| ((*name).to_owned(), value.clone()))
    }

    pub(super) fn key_variable(&self) -> &'static str {
        self.key
            .as_ref()
            .map(|(name, _)| name)
            .or(self.convention.key_variables.first())
            .copied()
            .unwrap_or_default()
    }

    pub(super) fn url_variable(&self) -> &'static str {
        self.convention.url_variable
    }

    /// The server's name for messages. The rest of a URL may hold a secret.
    pub(super) fn name(&self) -> String {
        match &self.base {
            Some(base) if !self.providers_own => {
                format!("{} at {}", self.provider.prefix(), base.origin().ascii_serialization())
            }
            _ => self.provider.prefix().to_owned(),
        }
    }

    /// Posts `body` to the base URL followed by the segments of `path`.
    pub(super) fn post(
        &self,
        path: &[Cow<'_, str>],
        body: Vec<u8>,
        streaming: bool,
    ) -> Result<impl Future<Output = reqwest::Result<Response>> + use<>, CallError> {
        let Access { client, root, headers } =
            self.access.get_or_init(|| self.set_up()).as_ref().map_err(Clone::clone)?;
        let mut url = self.joined(root.clone(), path)?;
        if streaming && self.provider == Provider::Google {
            url.query_pairs_mut().append_pair("alt", "sse");
        }
        let mut request = Request::new(Method::POST, url);
        (*request.headers_mut(), *request.body_mut()) = (headers.clone(), Some(body.into()));
        Ok(client.execute(request))
    }

    fn set_up(&self) -> Result<Access, CallError> {
        let (root, key_header) = (self.root()?, self.key_header()?);
        let client = operators_client(&root)?;
        // The builder also turns a password in the URL into a header.
        let mut common = client.post(root).header(CONTENT_TYPE, "application/json");
        if self.provider == Provider::Anthropic {
            common = common.header("anthropic-version", "2023-06-01");
        }
        if let Some((name, value)) = key_header {
            common = common.header(name, value);
        }
        let common = common.build().map_err(|_| self.invalid_url())?;
        Ok(Access { client, root: common.url().clone(), headers: common.headers().clone() })
    }

    fn invalid_url(&self) -> CallError {
        CallError::Other(format!(
            "{} must be a URL that starts with http:// or https://",
            self.url_variable()
        ))
    }

    fn root(&self) -> Result<Url, CallError> {
        let base = self.base.clone().ok_or_else(|| self.invalid_url())?;
        let is_version = |segment: &str| {
            segment.strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        };
        let has_version = base.path().split('/').any(is_version);
        self.joined(base, if has_version { &[] } else { self.convention.version_path })
    }

    fn joined(&self, mut url: Url, path: &[impl AsRef<str>]) -> Result<Url, CallError> {
        url.path_segments_mut().map_err(|()| self.invalid_url())?.pop_if_empty().extend(path);
        Ok(url)
    }

    fn key_header(&self) -> Result<Option<(&'static str, HeaderValue)>, CallError> {
        let (variable, prefix) = (self.key_variable(), self.provider.prefix());
        let Some((_, key)) = &self.key else {
            if self.providers_own {
                return Err(CallError::Other(format!(
                    "{prefix}: models need a key; set {variable} in the runner's environment"
                )));
            }
            return Ok(None);
        };
        let (name, value) = match self.provider {
            Provider::Anthropic => ("x-api-key", key.clone()),
            Provider::Google => ("x-goog-api-key", key.clone()),
            _ => ("authorization", format!("Bearer {key}")),
        };
        let mut value = HeaderValue::try_from(value)
            .map_err(|_| CallError::Other(format!("{variable} holds a control character")))?;
        value.set_sensitive(true);
        Ok(Some((name, value)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn endpoint(provider: Provider, variables: &[(&str, &str)]) -> Endpoint {
        Endpoint::new(provider, |name| {
            variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned())
        })
        .unwrap()
    }

    fn url(provider: Provider, variables: &[(&str, &str)]) -> String {
        let endpoint = endpoint(provider, variables);
        endpoint.joined(endpoint.root().unwrap(), &["x"]).unwrap().into()
    }

    #[test]
    fn the_default_endpoints_are_the_documented_ones() {
        assert_eq!(url(Provider::Anthropic, &[]), "https://api.anthropic.com/v1/x");
        assert_eq!(url(Provider::OpenAi, &[("OPENAI_BASE_URL", "")]), "https://api.openai.com/v1/x");
        assert_eq!(url(Provider::Google, &[]), "https://generativelanguage.googleapis.com/v1beta/x");
        assert_eq!(url(Provider::Groq, &[]), "https://api.groq.com/openai/v1/x");
        assert_eq!(url(Provider::OpenRouter, &[]), "https://openrouter.ai/api/v1/x");
        assert_eq!(url(Provider::Local, &[]), "http://localhost:1234/v1/x");
    }

    #[test]
    fn a_base_url_works_with_or_without_its_version() {
        for base in ["http://proxy/a", "http://proxy/a/", "http://proxy/a/v1", " http://proxy/a/v1/\r\n"] {
            assert_eq!(url(Provider::Anthropic, &[("ANTHROPIC_BASE_URL", base)]), "http://proxy/a/v1/x");
        }
        assert_eq!(
            url(Provider::OpenAi, &[("OPENAI_BASE_URL", "http://proxy/d?api-version=1")]),
            "http://proxy/d/x?api-version=1"
        );
    }

    #[test]
    fn only_the_providers_own_server_needs_a_key() {
        let error = endpoint(Provider::Google, &[("GEMINI_API_KEY", " ")]).key_header().unwrap_err();
        assert_eq!(error.kind(), "other");
        assert!(error.message().contains("GEMINI_API_KEY"));
        assert!(
            endpoint(Provider::OpenAi, &[("OPENAI_BASE_URL", "https://api.openai.com/v1/")])
                .key_header()
                .is_err()
        );
        assert_eq!(
            endpoint(Provider::OpenAi, &[("OPENAI_BASE_URL", "http://proxy/v1")]).key_header(),
            Ok(None)
        );
        assert_eq!(endpoint(Provider::Local, &[]).key_header(), Ok(None));
    }

    #[test]
    fn a_bad_setting_is_named_and_not_shown() {
        let local =
            endpoint(Provider::Local, &[("LOCAL_BASE_URL", "localhost:8080"), ("LOCAL_API_KEY", "se\ncret")]);
        assert_eq!(
            local.root().unwrap_err().message(),
            "LOCAL_BASE_URL must be a URL that starts with http:// or https://"
        );
        assert_eq!(local.key_header().unwrap_err().message(), "LOCAL_API_KEY holds a control character");
        assert_eq!(
            endpoint(Provider::Local, &[("LOCAL_BASE_URL", "http://u:secret@h:1/secret")]).name(),
            "local at http://h:1"
        );
    }
}
