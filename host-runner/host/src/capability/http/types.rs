//! The types of the `http` interface.
#![allow(missing_docs, reason = "wit/ is the reference")]

use serde::{Deserialize, Serialize};
use wasmtime::component::{ComponentType, Lift, Lower};

use crate::json;
use crate::world::size_of_texts;

#[derive(Debug, Clone, Default, PartialEq, ComponentType, Lift, Serialize)]
#[component(record)]
pub(crate) struct Request {
    pub method: String,
    pub url: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub query: Vec<(String, String)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<(String, String)>,
    #[serde(serialize_with = "json::bytes::serialize_some", skip_serializing_if = "Option::is_none")]
    pub body: Option<Vec<u8>>,
    #[component(name = "timeout-ms")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retries: Option<u32>,
    #[component(name = "follow-redirects")]
    pub follow_redirects: bool,
}

#[derive(Debug, Clone, PartialEq, ComponentType, Lower, Serialize, Deserialize)]
#[component(record)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    #[serde(with = "json::bytes")]
    pub body: Vec<u8>,
    pub url: String,
}

impl Request {
    /// Whether sending this twice has the effect of sending it once.
    pub(crate) fn is_repeatable(&self) -> bool {
        ["GET", "HEAD", "OPTIONS", "PUT", "DELETE"]
            .iter()
            .any(|method| self.method.eq_ignore_ascii_case(method))
            || self
                .headers
                .iter()
                .any(|(name, value)| name.eq_ignore_ascii_case("idempotency-key") && !value.is_empty())
    }

    pub(crate) fn size(&self) -> usize {
        let pairs = self.query.iter().chain(&self.headers).flat_map(both);
        size_of_texts(pairs.chain([&self.method, &self.url])) + self.body.as_ref().map_or(0, Vec::len)
    }
}

impl Response {
    pub(crate) fn size(&self) -> usize {
        size_of_texts(self.headers.iter().flat_map(both)) + self.url.len() + self.body.len()
    }
}

fn both<A>((name, value): &(A, A)) -> [&A; 2] {
    [name, value]
}
