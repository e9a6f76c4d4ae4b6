//! The subjects of jobs. No agent's id has an underscore, so none of these can be an agent's subject.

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
