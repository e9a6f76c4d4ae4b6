//! Serves Islet agents from your own program: on HTTP, on NATS, as durable jobs, as MCP tools or under Friday.
//!
//! [`islet_host`] loads an agent and runs it once. A [`Worker`] takes loaded agents and answers callers with them.
//!
//! ```no_run
//! use islet_host::{Host, HostOptions, LoadOptions};
//! use islet_worker::http::{HttpListener, HttpOptions};
//! use islet_worker::jobs::JobOptions;
//! use islet_worker::{CapacityOptions, DEFAULT_DRAIN_TIMEOUT, Worker, broker};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let capacity = CapacityOptions::default().resolve()?;
//! let host = Host::new(HostOptions { capacity: Some(capacity), ..HostOptions::default() })?;
//! let agent = host.load("echo.wasm".as_ref(), LoadOptions::default()).await?;
//! let worker = Worker::new(host, vec![agent])?;
//!
//! let address = worker.serve_http(HttpListener::bind(HttpOptions::default())?)?;
//! println!("POST http://{address}/agents/echo/run");
//!
//! let client = broker::connect("nats://localhost:4222", broker::worker_options()).await?;
//! worker.serve_jobs(&client, JobOptions::default()).await?;
//! worker.serve_nats(&client).await?;
//!
//! tokio::signal::ctrl_c().await?;
//! worker.drain(DEFAULT_DRAIN_TIMEOUT).await;
//! # Ok(())
//! # }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Serve each agent as soon as it is loaded | [`Worker::expect_agents`] |
//! | Deploy a new version of an agent | [`Worker::replace`], or [`reload`] to follow a file |
//! | Run an agent that a worker serves on NATS | [`call()`] |
//! | Queue, list, cancel or retry jobs | [`jobs::Jobs`] |
//! | Offer agents as MCP tools | [`mcp::serve`] |
//! | Run an agent for Friday's daemon | [`friday::Bridge`] |
//! | Continue a caller's OpenTelemetry trace | [`trace_context`] |
//!
//! The process stays yours: this library prints nothing, handles no signal, and logs through `tracing`.

mod agents;
mod backoff;
pub mod broker;
mod call;
mod capacity;
pub mod friday;
mod health;
pub mod http;
mod job_runner;
pub mod jobs;
pub mod mcp;
mod metrics;
mod nats;
pub mod reload;
pub mod trace_context;
mod wire;
mod worker;

pub use agents::AgentInfo;
pub use async_nats;
pub use call::{GiveUp, call};
pub use capacity::CapacityOptions;
pub use worker::{Arrivals, DEFAULT_DRAIN_TIMEOUT, Worker};
