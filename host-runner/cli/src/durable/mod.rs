//! Durable runs: jobs that outlive their workers, with all of their state in JetStream.
//!
//! Each job has a [`log`], which holds its request, each worker's claim, the journal and the outcome. Every
//! write to it names the message that it follows, so only one writer at a time can succeed. A ticket in a work
//! queue brings the job to a worker, and comes round again when that worker falls silent. Tickets only say
//! where to look: one that is late, lost or delivered twice cannot change what the log says.

mod attempt;
mod caller;
mod intake;
mod journal;
mod log;
mod store;

use std::fmt;
use std::str::FromStr;

use anyhow::Result;
use islet_host::config::Span;
use islet_host::{Agent, RunRequest};
use serde::{Deserialize, Serialize};

pub use self::caller::JobWatch;
pub use self::intake::start;
pub use self::store::StreamFlags;

#[derive(clap::Args, Clone, Copy)]
#[command(next_help_heading = "Durable runs")]
pub struct WorkerFlags {
    /// Also take jobs from JetStream, and journal them there; --timeout is then 1h for each attempt by default
    #[arg(long, requires = "nats")]
    pub durable: bool,
    /// Fail a job once this many workers have been lost while running it
    #[arg(long, value_name = "N", default_value_t = 5, requires = "durable", value_parser = clap::value_parser!(u32).range(1..))]
    max_attempts: u32,
    /// How long a job that another version of the agent began waits for a worker that has it
    #[arg(long, value_name = "TIME", default_value = "15m", requires = "durable")]
    component_wait: Span,
    #[command(flatten)]
    streams: StreamFlags,
}

/// A guest may copy what it sees into a call or an event, and so into the journal.
pub fn refuse_plain_credentials(agent: &Agent) -> Result<()> {
    match agent.plain_credential() {
        None => Ok(()),
        Some(name) => anyhow::bail!(
            "{}: {name} looks like a credential, and the journal on the broker could hold it; grant it with --secret {name}=HOST instead",
            agent.metadata().id
        ),
    }
}

/// What a caller asked for: the first record of a log.
#[derive(Serialize, Deserialize)]
struct Job {
    agent: String,
    request: RunRequest,
}

/// Safe as one token of a subject, and as a shell word.
#[derive(Clone, Serialize)]
pub struct JobId(String);

impl JobId {
    pub fn random() -> Self {
        Self(uuid::Uuid::new_v4().simple().to_string())
    }
}

impl FromStr for JobId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if is_plain && text.len() <= 128 && text.starts_with(|first: char| first != '-') {
            Ok(Self(text.to_owned()))
        } else {
            Err("a job's id is 1 to 128 letters, digits, _ and -, not starting with -")
        }
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// No agent's id has an underscore, so none of these can be an agent's subject.
mod subject {
    use std::fmt::Display;

    pub fn log(job: impl Display) -> String {
        format!("islet._log.{job}")
    }

    pub fn ticket(agent: &str, job: impl Display) -> String {
        format!("islet._queue.{agent}.{job}")
    }

    /// The job's events, and then an empty message once its outcome is stored.
    pub fn events(job: impl Display) -> String {
        format!("islet._events.{job}")
    }

    /// Answered for as long as that writer's attempt goes on.
    pub fn alive(writer: &str) -> String {
        format!("islet._alive.{writer}")
    }
}
