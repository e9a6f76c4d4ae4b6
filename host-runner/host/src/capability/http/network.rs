//! HTTP straight to the network, connecting only to addresses within a hop's reach.

use std::error::Error;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use reqwest::Client;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};

use super::address::Reach;
use super::backend::{Hop, HopReply, HttpBackend, look_up};
use crate::net::{BackendError, build, client_builder};
use crate::text::with_causes;
use crate::world::CallError;

/// The default [`HttpBackend`].
#[derive(Default)]
pub struct Network {
    // One client for each reach, so that a pooled connection never serves a hop that may not use it.
    public: OnceLock<Result<Client, CallError>>,
    private: OnceLock<Result<Client, CallError>>,
    loopback: OnceLock<Result<Client, CallError>>,
}

impl Network {
    fn client(&self, reach: Reach) -> Result<&Client, CallError> {
        let slot = match reach {
            Reach::Public => &self.public,
            Reach::Private => &self.private,
            Reach::Loopback => &self.loopback,
        };
        // A proxy would resolve names itself, out of the resolver's sight.
        let set_up = || build(client_builder()?.no_proxy().dns_resolver(Arc::new(WithinReach(reach))));
        slot.get_or_init(set_up).as_ref().map_err(Clone::clone)
    }
}

#[async_trait]
impl HttpBackend for Network {
    async fn send(&self, hop: Hop) -> Result<HopReply, BackendError> {
        let mut request = reqwest::Request::new(hop.method, hop.url);
        *request.headers_mut() = hop.headers;
        *request.body_mut() = hop.body.map(Into::into);
        let mut response = self.client(hop.reach)?.execute(request).await.map_err(explain)?;
        Ok(HopReply {
            status: response.status().as_u16(),
            headers: std::mem::take(response.headers_mut()),
            body: response.bytes_stream().map_err(explain).boxed(),
        })
    }
}

fn explain(error: reqwest::Error) -> BackendError {
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    if let Some(refusal) = causes.find_map(|cause| cause.downcast_ref::<CallError>()) {
        return refusal.clone().into();
    }
    let host = error.url().and_then(|url| url.host_str()).unwrap_or("the server").to_owned();
    let message = format!("the request to {host} failed: {}", with_causes(&error.without_url()));
    BackendError::transient(CallError::upstream(None, message), None)
}

/// Filters at the moment of connecting, so that a name cannot resolve one way for a check and another for use.
struct WithinReach(Reach);

impl Resolve for WithinReach {
    fn resolve(&self, name: Name) -> Resolving {
        let reach = self.0;
        Box::pin(async move {
            let mut usable = look_up(name.as_str()).await?;
            usable.retain(|&address| reach.includes(address));
            if usable.is_empty() {
                return Err(reach.refusal(name.as_str()).into());
            }
            Ok(Box::new(usable.into_iter().map(|address| SocketAddr::new(address, 0))) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_name_is_judged_by_the_address_that_it_resolves_to() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://localhost:{}/", listener.local_addr().unwrap().port());
        let hop = Hop::get(&url, Reach::Public);

        let failure = Network::default().send(hop).await.err().unwrap();

        assert_eq!(failure.error.kind(), "denied");
        assert!(failure.error.message().contains("--allow-private-http localhost"));
        assert!(listener.accept().is_err(), "nothing may connect");
    }
}
