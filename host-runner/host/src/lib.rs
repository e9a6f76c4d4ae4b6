//! Runs Islet agents: WebAssembly components with only the access that their operator granted.
//!
//! ```no_run
//! use islet_host::{Host, HostOptions, LoadOptions, RunOptions, RunRequest};
//!
//! # async fn example() -> Result<(), islet_host::Failure> {
//! let host = Host::new(HostOptions::default())?;
//! let agent = host.load("echo.wasm".as_ref(), LoadOptions::default()).await?;
//! let outcome = agent.run(RunRequest::new("hello"), RunOptions::default()).await;
//! assert_eq!(outcome.result?.data.get(), r#""hello""#);
//! # Ok(())
//! # }
//! ```
//!
//! Each run gets a fresh instance. Each of its calls passes the [`journal`], the grants and the budget on its way
//! to a [`backend`], which you may wrap or replace.

mod agent;
pub mod backend;
mod budget;
pub mod cache;
mod capability;
mod capacity;
pub mod config;
mod control;
mod cpu;
mod env;
mod failure;
mod grants;
mod host;
pub mod journal;
pub mod json;
mod net;
mod outcome;
mod pauses;
mod pipeline;
pub mod protocol;
mod reporter;
mod request;
mod runtime;
mod schema;
mod seam;
mod secrets;
mod text;
mod usage;
mod world;

pub use agent::{Agent, LoadOptions, RunOptions};
pub use cache::{CACHE_RETENTION, default_cache_dir};
pub use capability::CallCount;
pub use capacity::{Capacity, Held, Permit};
pub use control::RunControl;
pub use failure::{Failure, FailureKind};
pub use grants::Ask;
pub use host::{Host, HostOptions};
pub use outcome::{Attempt, Envelope, Outcome, Success, Suspension};
pub use reporter::{Event, EventSink};
pub use request::{RequestContext, RunRequest, StorageRules};
pub use runtime::compile_process::compile_in_child_processes;
pub use secrets::looks_like_credential;
pub use usage::Usage;

/// The largest request, body, reply or result, in bytes.
pub const MAX_PAYLOAD: usize = 32 << 20;

/// The `tracing` target of the lines that a guest writes to stdout and stderr.
pub const GUEST_LOG: &str = "islet::guest";

/// The `tracing` target of spans that mark slow work, with a `label` for a progress display.
pub const STEP_SPANS: &str = "islet::step";

/// The `tracing` target of the debug-level span of each run and call, and of the event at the end of a run
/// that has a span. They hold no prompt or secret.
pub const TELEMETRY_SPANS: &str = "islet::runs";

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(0x15_1e7),
        failure_persistence: None,
        ..Default::default()
    }
}
