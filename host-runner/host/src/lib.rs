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
//! Each run gets a fresh instance, and each of its calls flows one way:
//! guest, [`journal`], policy, budget, [`backend`].

mod agent;
pub mod backend;
mod budget;
mod cache;
mod capacity;
pub mod config;
mod cpu;
mod engine;
mod failure;
mod gateway;
mod host;
pub mod journal;
pub mod json;
mod layout;
mod link;
mod outcome;
mod policy;
mod program;
pub mod protocol;
mod reporter;
mod request;
mod run;
mod seam;
mod text;

pub use agent::{Agent, Ask, LoadOptions, RunOptions};
pub use budget::Usage;
pub use cache::{CACHE_RETENTION, default_cache_dir};
pub use capacity::{Capacity, Held, Permit};
pub use failure::{Failure, FailureKind};
pub use host::{Host, HostOptions};
pub use outcome::{Envelope, Outcome, Success};
pub use policy::looks_like_credential;
pub use reporter::{Event, EventSink};
pub use request::{RequestContext, RunRequest};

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
