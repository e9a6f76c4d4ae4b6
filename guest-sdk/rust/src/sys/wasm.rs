//! The component's imports and exports.

use std::marker::PhantomData;
use std::sync::LazyLock;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bindings::exports::islet::agent::guest;
pub(crate) use bindings::islet::agent::calls::Call as RawCall;
use bindings::islet::agent::{self as wit, report};

use super::convert::{each, millis};
use crate::executor::{InFlight, ready};
use crate::export::Agent;
use crate::{Result, Success, http, llm, tools};

#[allow(unsafe_code, missing_docs, clippy::all, clippy::restriction)]
pub mod bindings {
    wit_bindgen::generate!({
        path: "wit",
        world: "agent",
        pub_export_macro: true,
        export_macro_name: "export",
        default_bindings_module: "::islet_sdk::__private::bindings",
    });
}

#[doc(hidden)]
#[macro_export]
macro_rules! __export {
    ($agent:ty) => {
        type Exported = $crate::__private::Exported<$agent>;
        $crate::__private::bindings::export!(Exported);
    };
}

/// The exports of the component whose agent is `A`.
pub struct Exported<A>(PhantomData<A>);

impl<A: Agent> guest::Guest for Exported<A> {
    fn metadata() -> Result<guest::AgentMetadata, String> {
        report_panics();
        Ok(A::metadata().into())
    }

    fn execute(prompt: String, context: guest::Context) -> guest::AgentResult {
        report_panics();
        match A::execute(prompt, context.into()) {
            Ok(success) => guest::AgentResult::Ok(report_extras(success)),
            Err(failure) => guest::AgentResult::Err(failure.message),
        }
    }
}

fn report_panics() {
    std::panic::set_hook(Box::new(|panic| {
        let message = panic.payload_as_str().unwrap_or("a panic with no message");
        match panic.location() {
            Some(location) => report::panic(&format!("{message} (at {location})")),
            None => report::panic(message),
        }
    }));
}

/// Hands over the extras, and gives back the data.
fn report_extras(Success { data, reasoning, artifact_refs, outline_refs }: Success<String>) -> String {
    if reasoning.is_some() || !artifact_refs.is_empty() || !outline_refs.is_empty() {
        let (artifact_refs, outline_refs) = (each(artifact_refs), each(outline_refs));
        report::set_extras(&report::Extras { reasoning, artifact_refs, outline_refs });
    }
    data
}

pub(crate) fn now() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}

pub(crate) fn wait(calls: &[&RawCall], timeout: Option<Duration>) -> Vec<u32> {
    wit::calls::wait(calls, timeout.map(millis))
}

/// The call's own `finish` or `next` blocks just as `wait` would, which saves a crossing.
pub(crate) fn wait_alone(_call: &RawCall) {}

#[derive(Clone, Debug, Default)]
pub(crate) struct Host {}

impl Host {
    pub(crate) async fn generate(&self, request: llm::Request) -> Result<llm::Response> {
        let call = wit::llm::start(&request.into());
        Ok(wit::llm::finish(ready(call).await)?.into())
    }

    pub(crate) fn stream(&self, request: llm::Request) -> Pieces {
        Pieces(InFlight::new(wit::llm::start(&wit::llm::Request { streaming: true, ..request.into() })))
    }

    pub(crate) async fn fetch(&self, request: http::Request) -> Result<http::Response> {
        let call = wit::http::start(&request.into());
        let wit::http::Response { status, headers, body, url } = wit::http::finish(ready(call).await)?;
        Ok(http::Response { status, headers, body, url })
    }

    pub(crate) async fn call_tool(&self, request: tools::Request) -> Result<tools::Reply> {
        let call = wit::tools::start(&request.into());
        Ok(wit::tools::finish_split(ready(call).await)?.into())
    }

    pub(crate) async fn list_tools(&self) -> Result<Vec<tools::Definition>> {
        Ok(each(wit::tools::finish_list(ready(wit::tools::start_list()).await)?))
    }

    pub(crate) fn progress(&self, content: &str, tool_name: Option<&str>) {
        wit::stream::progress(content, tool_name);
    }

    pub(crate) fn intent(&self, content: &str) {
        wit::stream::intent(content);
    }

    pub(crate) fn emit(&self, event_type: &str, data: &str) {
        wit::stream::emit(event_type, data);
    }

    pub(crate) fn missing_env(&self, name: &str) {
        report::missing_env(name);
    }
}

/// A streamed generation.
pub(crate) struct Pieces(InFlight);

impl Pieces {
    pub(crate) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<String>> {
        self.0.poll_ready(cx).map(wit::llm::next)
    }

    pub(crate) fn finish(self) -> Result<llm::Response> {
        Ok(wit::llm::finish(self.0.into_raw())?.into())
    }
}
