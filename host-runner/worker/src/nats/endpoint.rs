//! One agent's subscription: from each request to its events and its reply.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::connection::State;
use async_nats::{Client, Message, PublishError, Subject, Subscriber};
use futures::{FutureExt, StreamExt};
use islet_host::{Failure, FailureKind, Outcome, Permit, RunOptions, RunRequest};

use super::statistics::Statistics;
use crate::broker::round_trip;
use crate::trace_context::TraceParent;
use crate::wire;
use crate::worker::{ServedAgent, Step, StreamedRun, WorkerState};

/// How long the other brokers of a cluster get to hear that a subscription has ended.
const CLUSTER_LAG: Duration = Duration::from_millis(200);

pub struct Endpoint {
    pub worker: Arc<WorkerState>,
    pub served: Arc<ServedAgent>,
    pub client: Client,
    pub statistics: Statistics,
}

impl Endpoint {
    pub async fn listen(self: Arc<Self>, mut requests: Subscriber) {
        self.accept_until(&mut requests, self.worker.draining.child_token().cancelled()).await;
        // The client library's `drain` forgets the subscription at once, and so loses the requests that are on
        // their way. With this count it keeps them, while the broker, which reads at most nine digits, takes
        // it for no count at all and ends the subscription.
        let _ = requests.unsubscribe_after(u64::MAX).await;
        let last_has_come = async {
            if self.client.connection_state() == State::Connected {
                round_trip(&self.client).await;
                tokio::time::sleep(CLUSTER_LAG).await;
            }
        };
        self.accept_until(&mut requests, last_has_come).await;
        while let Some(Some(request)) = tokio::task::unconstrained(requests.next()).now_or_never() {
            self.accept(request).await;
        }
    }

    async fn accept_until(self: &Arc<Self>, requests: &mut Subscriber, end: impl Future<Output = ()>) {
        let mut requests = std::pin::pin!(requests.take_until(end));
        while let Some(request) = requests.next().await {
            self.accept(request).await;
        }
    }

    async fn accept(self: &Arc<Self>, mut message: Message) {
        let (received, reply_to) = (Instant::now(), message.reply.take());
        if reply_to.as_ref().is_some_and(|subject| !wire::may_reply_to(subject)) {
            return self.served.metrics.count_failure(FailureKind::Input);
        }
        match self.worker.admit(message.length) {
            Ok(permit) => {
                let endpoint = self.clone();
                self.worker.tasks.spawn(async move {
                    let parent = TraceParent::from_nats(message.headers.as_ref());
                    let outcome = parent.adopt(endpoint.run(message, permit)).await;
                    endpoint.reply(reply_to, outcome, received).await;
                });
            }
            Err(busy) => self.reply(reply_to, self.refuse(busy), received).await,
        }
    }

    fn refuse(&self, failure: Failure) -> Outcome {
        self.served.metrics.count_failure(failure.kind);
        failure.into()
    }

    /// The one place where a NATS request becomes a run.
    async fn run(&self, message: Message, permit: Permit) -> Outcome {
        let Message { headers, payload, .. } = message;
        let request = RunRequest::from_json(&payload);
        // It is a slice of the connection's read buffer, all of which a waiting run would keep alive.
        drop(payload);
        let request = match request {
            Ok(request) => request,
            Err(failure) => return self.refuse(failure),
        };
        match wire::header(headers.as_ref(), wire::STREAM_HEADER) {
            None => {
                let options = RunOptions { permit: Some(permit), ..RunOptions::default() };
                self.worker.run(&self.served, request, options).await
            }
            Some(inbox) if wire::is_inbox(inbox) => self.stream(inbox.into(), request, permit).await,
            Some(_) => self.refuse(Failure::new(
                FailureKind::Input,
                "Islet-Stream must be an inbox: a subject that starts with _INBOX. and has no wildcard",
            )),
        }
    }

    /// Events and the reply go through one connection, so they arrive in order.
    async fn stream(&self, inbox: Subject, request: RunRequest, permit: Permit) -> Outcome {
        let mut run = StreamedRun::new(self.worker.clone(), self.served.clone(), request, permit);
        loop {
            match run.next().await {
                Step::Event(event) => {
                    let body = self.worker.counted_buffer(wire::encode_event(&event, &self.client));
                    let _ = self.client.publish(inbox.clone(), body).await;
                }
                Step::Finished(outcome) => return outcome,
            }
        }
    }

    async fn reply(&self, reply_to: Option<Subject>, mut outcome: Outcome, received: Instant) {
        if let Some(subject) = reply_to
            && let Err(error) = self.send(subject.clone(), &outcome).await
        {
            let (kind, what) = match &outcome.result {
                Ok(_) => (FailureKind::Limit, "the run succeeded, but its result"),
                Err(failure) => (failure.kind, "the run failed, and its message"),
            };
            let message =
                format!("{what} cannot be sent: {error}; raise the broker's max_payload, or use --durable");
            outcome.result = Err(Failure::new(kind, message));
            let _ = self.send(subject, &outcome).await;
        }
        self.statistics.record(&outcome, received.elapsed());
    }

    async fn send(&self, subject: Subject, outcome: &Outcome) -> Result<(), PublishError> {
        let (headers, body) = wire::encode_reply(outcome);
        let body = self.worker.counted_buffer(body);
        match headers {
            Some(headers) => self.client.publish_with_headers(subject, headers, body).await,
            None => self.client.publish(subject, body).await,
        }
    }
}
