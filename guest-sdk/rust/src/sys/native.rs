//! Stands in for the host in native tests. Time is simulated, so a sleep takes none.

use std::cell::Cell;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use crate::executor::{self, InFlight};
use crate::testing::{Event, FakeHost, Script};
use crate::{Error, ErrorKind, Json, Result, http, json, llm, tools};

/// Keeps the handler in use, and type-checked, where there is no component to export it from.
#[doc(hidden)]
#[macro_export]
macro_rules! __export {
    ($agent:ty) => {
        const _: fn() -> $crate::__private::Metadata = <$agent as $crate::__private::Agent>::metadata;
    };
}

thread_local! {
    static CLOCK: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

pub(crate) fn now() -> Duration {
    CLOCK.get()
}

pub(crate) struct RawCall {
    ready_at: Duration,
}

impl RawCall {
    fn after(delay: Duration) -> Option<Self> {
        (!delay.is_zero()).then(|| Self { ready_at: now().saturating_add(delay) })
    }
}

pub(crate) fn wait(calls: &[&RawCall], timeout: Option<Duration>) -> Vec<u32> {
    let deadline = timeout.map(|timeout| now().saturating_add(timeout));
    let next = calls.iter().map(|call| call.ready_at).chain(deadline).min();
    CLOCK.set(now().max(next.unwrap_or_default()));
    (0..).zip(calls).filter(|(_, call)| call.ready_at <= now()).map(|(position, _)| position).collect()
}

pub(crate) fn wait_alone(call: &RawCall) {
    wait(&[call], None);
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Host(pub(crate) Option<FakeHost>);

async fn play<Q, A>(script: &Script<Q, A>, request: Q) -> Result<A> {
    let (outcome, delay) = script.answer(request);
    if let Some(call) = RawCall::after(delay) {
        executor::ready(call).await;
    }
    outcome
}

impl Host {
    fn fake(&self, capability: &str) -> Result<&FakeHost> {
        self.0.as_ref().ok_or_else(|| {
            let message = format!(
                "ctx.{capability} needs the Islet host: use `islet run`, or script it with \
                 islet_sdk::testing::FakeHost"
            );
            Error::new(ErrorKind::Unsupported, message)
        })
    }

    pub(crate) async fn generate(&self, request: llm::Request) -> Result<llm::Response> {
        play(&self.fake("llm")?.llm, request).await
    }

    pub(crate) fn stream(&self, request: llm::Request) -> Pieces {
        let (outcome, delay) = match self.fake("llm") {
            Ok(fake) => fake.llm.answer(request),
            Err(error) => (Err(error), Duration::ZERO),
        };
        let text = outcome.as_ref().map_or("", |reply| &reply.text);
        let words = Vec::from_iter(text.split_inclusive(' ').map(str::to_owned)).into_iter();
        Pieces { delay: RawCall::after(delay).map(InFlight::new), words, outcome }
    }

    pub(crate) async fn fetch(&self, request: http::Request) -> Result<http::Response> {
        let url = request.url.clone();
        let response = play(&self.fake("http")?.http, request).await?;
        Ok(if response.url.is_empty() { http::Response { url, ..response } } else { response })
    }

    pub(crate) async fn call_tool(&self, request: tools::Request) -> Result<tools::Reply> {
        play(&self.fake("tools")?.tools, request).await
    }

    pub(crate) async fn list_tools(&self) -> Result<Vec<tools::Definition>> {
        Ok(self.0.as_ref().map(|fake| fake.definitions.borrow().clone()).unwrap_or_default())
    }

    pub(crate) fn progress(&self, content: &str, tool_name: Option<&str>) {
        let data = json!({"toolName": tool_name.unwrap_or("agent"), "content": content});
        self.emit("data-tool-progress", &data.to_string());
    }

    pub(crate) fn intent(&self, content: &str) {
        self.emit("data-intent", &json!({"content": content}).to_string());
    }

    pub(crate) fn emit(&self, event_type: &str, data: &str) {
        if let Some(fake) = &self.0 {
            let event = Event { kind: event_type.to_owned(), data: Json::from_text(data.to_owned()) };
            fake.events.borrow_mut().push(event);
        }
    }

    /// There is no operator to tell.
    pub(crate) fn missing_env(&self, _name: &str) {}
}

/// A scripted reply, streamed word by word.
pub(crate) struct Pieces {
    delay: Option<InFlight>,
    words: std::vec::IntoIter<String>,
    outcome: Result<llm::Response>,
}

impl Pieces {
    pub(crate) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<String>> {
        if let Some(delay) = &mut self.delay {
            ready!(delay.poll_ready(cx));
            self.delay = None;
        }
        Poll::Ready(self.words.next())
    }

    pub(crate) fn finish(self) -> Result<llm::Response> {
        self.outcome
    }
}
