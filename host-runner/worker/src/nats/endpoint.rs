//! One agent's subscription: from each request to its events and its reply.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::connection::State;
use async_nats::{Client, Message, PublishError, Subject, Subscriber};
use futures::{FutureExt, StreamExt};
use islet_host::{Failure, FailureKind, Outcome, RunControl, RunOptions, RunRequest};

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
        match self.served.admit(message.length) {
            Ok(permit) => {
                let endpoint = self.clone();
                self.worker.tasks.spawn(async move {
                    let parent = TraceParent::from_nats(message.headers.as_ref());
                    let control = RunControl::default();
                    let options = RunOptions {
                        permit: Some(permit),
                        control: control.clone(),
                        ..RunOptions::default()
                    };
                    let outcome = parent.adopt(endpoint.run(message, options)).await;
                    endpoint.reply(reply_to, outcome, &control, received).await;
                });
            }
            Err(busy) => self.reply(reply_to, self.refuse(busy), &RunControl::default(), received).await,
        }
    }

    fn refuse(&self, failure: Failure) -> Outcome {
        self.served.metrics.count_failure(failure.kind);
        failure.into()
    }

    /// The one place where a NATS request becomes a run.
    async fn run(&self, message: Message, options: RunOptions) -> Outcome {
        let Message { headers, payload, .. } = message;
        let request = RunRequest::from_written(&payload);
        // It is a slice of the connection's read buffer, all of which a waiting run would keep alive.
        drop(payload);
        let request = match request {
            Ok(request) => request,
            Err(failure) => return self.refuse(failure),
        };
        let (header, control) = (|name| wire::header(headers.as_ref(), name), options.control.clone());
        let refuse = |why: &str| self.refuse(Failure::new(FailureKind::Input, why));
        let run = async {
            match header(wire::STREAM_HEADER) {
                None => self.worker.run(&self.served, request, options).await,
                Some(inbox) if wire::is_inbox(inbox) => self.stream(inbox.into(), request, options).await,
                Some(_) => refuse(
                    "Islet-Stream must be an inbox: a subject that starts with _INBOX. and has no wildcard",
                ),
            }
        };
        let cancels = match header(wire::CANCEL_HEADER).map(wire::cancel_subject) {
            Some(None) => return refuse("Islet-Cancel must be 16 to 64 letters and digits"),
            subject => subject.flatten(),
        };
        tokio::select! {
            biased;
            outcome = run => outcome,
            never = self.cancel_when_asked(cancels, &control) => match never {},
        }
    }

    async fn cancel_when_asked(&self, subject: Option<String>, control: &RunControl) -> Infallible {
        if let Some(subject) = subject
            && let Ok(mut cancels) = Box::pin(self.client.subscribe(subject)).await
            && cancels.next().await.is_some()
        {
            control.cancel(Failure::new(FailureKind::Cancelled, "the caller cancelled the run"));
        }
        std::future::pending().await
    }

    /// Events and the reply go through one connection, so they arrive in order.
    async fn stream(&self, inbox: Subject, request: RunRequest, options: RunOptions) -> Outcome {
        let mut run = StreamedRun::new(self.worker.clone(), self.served.clone(), request, options);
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

    async fn reply(
        &self,
        reply_to: Option<Subject>,
        mut outcome: Outcome,
        run: &RunControl,
        received: Instant,
    ) {
        if let Some(subject) = reply_to
            && let Err(error) = self.send(subject.clone(), &outcome, run).await
        {
            let (kind, what) = match &outcome.result {
                Ok(_) => (FailureKind::Limit, "the run succeeded, but its result"),
                Err(failure) => (failure.kind, "the run failed, and its message"),
            };
            let message =
                format!("{what} cannot be sent: {error}; raise the broker's max_payload, or use --durable");
            outcome.result = Err(Failure::new(kind, message));
            let _ = self.send(subject, &outcome, run).await;
        }
        self.statistics.record(&outcome, received.elapsed());
    }

    async fn send(&self, subject: Subject, outcome: &Outcome, run: &RunControl) -> Result<(), PublishError> {
        let (headers, body) = wire::encode_reply(outcome, run);
        let body = self.worker.counted_buffer(body);
        match headers {
            Some(headers) => self.client.publish_with_headers(subject, headers, body).await,
            None => self.client.publish(subject, body).await,
        }
    }
}
