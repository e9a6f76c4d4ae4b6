//! Durable jobs as their callers see them, and as JetStream holds them.
//!
//! [`Jobs`] queues, reads, lists, cancels and retries them. [`Worker::serve_jobs`](crate::Worker::serve_jobs) runs them.
//!
//! A caller writes a request, a command or a ticket, and nothing else. Workers write each job's log, which holds
//! their claims, the journal and the outcome. Every write to a log names the message that it follows, so only one
//! writer at a time can succeed. A ticket brings a job to a worker, and comes round again when that worker falls
//! silent. Tickets only say where to look: one that is late, forged or delivered twice cannot change what the log says.

mod client;
pub(crate) mod command;
mod gauge;
mod id;
pub(crate) mod index;
mod list;
pub(crate) mod log;
mod options;
pub(crate) mod record;
pub(crate) mod request;
mod scan;
pub(crate) mod store;
mod stream_info;
pub(crate) mod streams;
pub(crate) mod subject;
pub(crate) mod submit;
pub(crate) mod summary;
pub(crate) mod ticket;
pub(crate) mod watch;

pub use self::client::Jobs;
pub use self::id::JobId;
pub use self::list::{JobFilter, JobPage};
pub use self::options::{JobOptions, StreamOptions};
pub use self::summary::{JobReport, JobStatus, JobSummary};
pub use self::watch::JobWatch;
