//! Language models. The host holds the keys, picks the provider and retries passing faults.
//!
//! ```
//! # use islet_sdk::prelude::*;
//! #[data]
//! struct Verdict {
//!     /// Whether the message is unsolicited advertising.
//!     spam: bool,
//! }
//!
//! # async fn run(mail: String, ctx: &Context) -> AgentResult<bool> {
//! let verdict = ctx.llm.generate_object::<Verdict>(mail).temperature(0.0).await?.object;
//! # ok(verdict.spam) }
//! ```

mod message;
mod request;
mod response;
mod text_stream;
mod tool_loop;

pub use message::{IntoMessages, Message, Part, Role, ToolCall, ToolResult};
pub use request::{Generate, Request, ToolChoice};
pub use response::{FinishReason, Response, Usage};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
pub use text_stream::TextStream;
pub use tool_loop::{ToolRun, Toolbox};

use crate::sys::Host;
use crate::{Call, json};

/// Generates text and objects. Each method takes a prompt, a [`Message`] or a list of messages, and gives
/// a [`Generate`] on which to chain options.
#[derive(Clone, Debug, Default)]
pub struct Llm(pub(crate) Host);

impl Llm {
    /// Generates one reply.
    pub fn generate(&self, messages: impl IntoMessages) -> Generate<'_, Response> {
        Call::new(Request::new(messages), async |request| self.0.generate(request).await)
    }

    /// Generates a `T`. The host checks the reply against `T`'s schema, or the one given to
    /// [`schema`](Call::schema), and lets the model repair it once.
    pub fn generate_object<T: DeserializeOwned + JsonSchema>(
        &self,
        messages: impl IntoMessages,
    ) -> Generate<'_, Response<T>> {
        Call::new(Request::new(messages), async |mut request: Request| {
            request.output_schema.get_or_insert_with(|| json::schema_of::<T>(false).into());
            self.0.generate(request).await?.decode()
        })
    }

    /// Generates one reply, piece by piece.
    pub fn stream(&self, messages: impl IntoMessages) -> Generate<'_, TextStream> {
        Call::new(Request::new(messages), async |request| Ok(TextStream::new(self.0.stream(request))))
    }

    /// Lets the model call `tools` until it answers, for at most [`max_steps`](Call::max_steps) turns.
    ///
    /// The calls of one turn overlap. If one fails, the model is told why and may try something else.
    pub fn run_tools<'a>(
        &'a self,
        messages: impl IntoMessages,
        tools: &'a Toolbox<'_>,
    ) -> Generate<'a, ToolRun> {
        Call::new(Request::new(messages), async |request| tool_loop::run(&self.0, request, tools).await)
    }
}
