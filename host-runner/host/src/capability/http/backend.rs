//! What makes one HTTP exchange.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use http::{HeaderMap, Method};
use url::Url;

use super::address::Reach;
use crate::net::{BackendError, address_of};
use crate::world::CallError;

/// One HTTP exchange. Redirects are the caller's to follow.
#[derive(Debug)]
pub struct Hop {
    /// The method.
    pub method: Method,
    /// It may hold a secret, so it stays out of messages.
    pub url: Url,
    /// The headers, secrets included.
    pub headers: HeaderMap,
    /// The body.
    pub body: Option<Bytes>,
    /// The addresses that the URL's name may resolve to.
    pub reach: Reach,
    /// What [`HttpBackend::resolve`] gave, all of it within reach. Connect to one of these: a second lookup of
    /// the name could give another answer.
    pub addresses: Vec<IpAddr>,
    /// Whether the caller will follow a redirect, for a backend that cannot help following it.
    pub follows_redirects: bool,
}

#[cfg(test)]
impl Hop {
    pub(super) fn get(url: &str, reach: Reach) -> Self {
        let (method, url, headers) = (Method::GET, url.parse().unwrap(), HeaderMap::new());
        Self { method, url, headers, body: None, reach, addresses: Vec::new(), follows_redirects: true }
    }
}

/// The answer to a [`Hop`].
pub struct HopReply {
    /// Any status.
    pub status: u16,
    /// The headers.
    pub headers: HeaderMap,
    /// The decompressed body. The caller stops reading at its limit.
    pub body: BoxStream<'static, Result<Bytes, BackendError>>,
}

/// HTTP.
#[async_trait]
pub trait HttpBackend: Send + Sync {
    /// Makes one attempt.
    async fn send(&self, hop: Hop) -> Result<HopReply, BackendError>;

    /// The addresses that a request to `name` would go to; by default, the system's answer. Before each
    /// [`send`](Self::send), the host refuses a name with any address that the agent may not reach. A backend
    /// that connects to nothing gives none.
    async fn resolve(&self, name: &str) -> Result<Vec<IpAddr>, BackendError> {
        look_up(name).await.map_err(|error| {
            let message = format!("the request to {name} failed: {error}");
            BackendError::transient(CallError::upstream(None, message), None)
        })
    }
}

pub(super) async fn look_up(name: &str) -> io::Result<Vec<IpAddr>> {
    Ok(tokio::net::lookup_host((name, 0)).await?.map(|found| found.ip()).collect())
}

/// An embedder's backend, behind the check of addresses that the host's own makes as it connects.
pub(super) struct AddressChecked(pub Arc<dyn HttpBackend>);

#[async_trait]
impl HttpBackend for AddressChecked {
    async fn send(&self, mut hop: Hop) -> Result<HopReply, BackendError> {
        hop.addresses = match hop.url.domain() {
            // The grants have judged an address that stands in the URL.
            None => address_of(&hop.url).into_iter().collect(),
            Some(name) => {
                let found = self.0.resolve(name).await?;
                // All of them, since the backend may pick any.
                if !found.iter().all(|&address| hop.reach.includes(address)) {
                    return Err(hop.reach.refusal(name).into());
                }
                found
            }
        };
        self.0.send(hop).await
    }
}

#[cfg(test)]
mod tests {
    use futures::StreamExt;
    use parking_lot::Mutex;

    use super::*;

    /// Connects to nothing. With no `answer`, it leaves names to the system.
    #[derive(Default)]
    struct Fake {
        answer: Option<Vec<IpAddr>>,
        sent_to: Mutex<Option<Vec<IpAddr>>>,
    }

    struct Careless(Arc<Fake>);

    #[async_trait]
    impl HttpBackend for Careless {
        async fn send(&self, hop: Hop) -> Result<HopReply, BackendError> {
            *self.0.sent_to.lock() = Some(hop.addresses);
            Ok(HopReply { status: 200, headers: HeaderMap::new(), body: futures::stream::empty().boxed() })
        }
    }

    #[async_trait]
    impl HttpBackend for Arc<Fake> {
        async fn send(&self, hop: Hop) -> Result<HopReply, BackendError> {
            Careless(self.clone()).send(hop).await
        }

        async fn resolve(&self, name: &str) -> Result<Vec<IpAddr>, BackendError> {
            match &self.answer {
                Some(answer) => Ok(answer.clone()),
                None => Careless(self.clone()).resolve(name).await,
            }
        }
    }

    /// The addresses that the backend was given, or the kind of refusal.
    async fn send(url: &str, reach: Reach, answer: Option<&[&str]>) -> Result<Vec<String>, &'static str> {
        let answer = answer.map(|addresses| addresses.iter().map(|it| it.parse().unwrap()).collect());
        let fake = Arc::new(Fake { answer, ..Fake::default() });
        let outcome = AddressChecked(Arc::new(fake.clone())).send(Hop::get(url, reach)).await;
        let sent_to = fake.sent_to.lock().take();
        assert_eq!(outcome.is_ok(), sent_to.is_some());
        outcome
            .map(|_| sent_to.unwrap().iter().map(IpAddr::to_string).collect())
            .map_err(|it| it.error.kind())
    }

    #[tokio::test]
    async fn a_backend_that_checks_nothing_cannot_reach_this_machine() {
        assert_eq!(send("http://localhost/", Reach::Public, None).await, Err("denied"));
        assert!(
            send("http://localhost/", Reach::Loopback, None).await.unwrap().contains(&"127.0.0.1".into())
        );
    }

    #[tokio::test]
    async fn one_address_out_of_reach_refuses_the_name() {
        let (url, mixed) = ("http://a.invalid/", ["172.32.0.1", "10.0.0.1"]);
        assert_eq!(send(url, Reach::Public, Some(&mixed)).await, Err("denied"));
        assert_eq!(send(url, Reach::Private, Some(&mixed)).await.unwrap(), mixed);
        assert_eq!(send(url, Reach::Private, Some(&["169.254.0.1"])).await, Err("denied"));
        assert_eq!(send("http://[::1]/", Reach::Loopback, Some(&[])).await.unwrap(), ["::1"]);
    }
}
