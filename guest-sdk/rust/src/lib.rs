//! Write an AI agent as one `async fn`, and run it in the Islet sandbox.
//!
//! ```
//! use islet_sdk::prelude::*;
//!
//! #[agent(id = "haiku", description = "Writes a haiku", llm(model = "anthropic:claude-haiku-4-5"))]
//! async fn haiku(topic: String, ctx: &Context) -> AgentResult<String> {
//!     ctx.stream.progress("Counting syllables");
//!     let reply = ctx.llm.generate(topic).system("Answer with one haiku.").await?;
//!     ok(reply.text)
//! }
//! # fn main() {}
//! ```
//!
//! Give the crate `crate-type = ["cdylib"]`, then use `islet run .` or
//! `cargo build --target wasm32-wasip2`. Start at [`agent`] and [`Context`]; `cargo test` runs
//! natively, with the `testing` module in place of the host.

mod call;
mod context;
mod error;
mod executor;
#[doc(hidden)]
mod export;
pub mod http;
mod input;
mod json;
pub mod llm;
mod result;
mod stream;
mod sys;
#[cfg(not(target_family = "wasm"))]
pub mod testing;
mod time;
pub mod tools;

pub use call::Call;
pub use context::{Context, Env, Session, Skill, Zone};
pub use error::{Error, ErrorKind, Result};
pub use futures;
pub use input::Input;
pub use islet_sdk_macros::{agent, data, test};
pub use json::Json;
pub use result::{AgentResult, ArtifactRef, Failure, OutlineRef, Success, err, ok};
pub use schemars;
pub use serde;
pub use serde_json::{self, Value};
pub use stream::Stream;
pub use time::{sleep, timeout};

/// What most agents need: `use islet_sdk::prelude::*;`.
pub mod prelude {
    pub use std::time::Duration;

    pub use futures::future::{Either, join_all, select, try_join_all};
    pub use futures::{StreamExt as _, TryStreamExt as _, join, try_join};
    pub use serde::Serialize;

    pub use crate::llm::{Message, Toolbox};
    pub use crate::{
        AgentResult, ArtifactRef, Context, ErrorKind, Failure, OutlineRef, Success, Value, agent, data, err,
        json, ok, sleep, timeout,
    };
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Manual;

/// What the macros expand to. Not a stable interface.
#[doc(hidden)]
pub mod __private {
    pub use crate::export::*;
    pub use crate::json::to_value;
    #[cfg(target_family = "wasm")]
    pub use crate::sys::{Exported, bindings};
}
