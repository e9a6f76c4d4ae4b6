//! The streams and subjects of jobs. No agent's id starts with an underscore, so none of these is an agent's.

use std::fmt::Display;

pub const INTAKE: &str = "ISLET_INTAKE";
pub const QUEUE: &str = "ISLET_QUEUE";
pub const LOGS: &str = "ISLET_LOGS";
pub const INDEX: &str = "ISLET_INDEX";
pub const CODE: &str = "ISLET_CODE";

pub struct Stream {
    pub name: &'static str,
    pub subjects: &'static str,
    /// Its part of the total size.
    pub percent: u64,
}

/// The index comes first, as it holds the settings.
pub const STREAMS: [Stream; 5] = [
    Stream { name: INDEX, subjects: "islet._index.>", percent: 5 },
    Stream { name: LOGS, subjects: "islet._log.*", percent: 50 },
    Stream { name: QUEUE, subjects: "islet._queue.*.*", percent: 5 },
    Stream { name: INTAKE, subjects: "islet._intake.>", percent: 15 },
    Stream { name: CODE, subjects: "islet._code.>", percent: 25 },
];

impl Stream {
    pub fn holds(&self, subject: &str) -> bool {
        self.subjects.split(['*', '>']).next().is_some_and(|prefix| subject.starts_with(prefix))
    }
}

/// The queue of tickets for commands, which any worker takes however full it is.
pub const COMMANDS: &str = "_commands";
/// Asks a worker to make room in a full store. It answers `1` if it did.
pub const ROOM: &str = "islet._room";
/// Written to see whether the broker takes writes.
pub const PROBE: &str = "islet._index.probe";

pub fn request(job: impl Display) -> String {
    format!("islet._intake.request.{job}")
}

pub fn command(job: impl Display) -> String {
    format!("islet._intake.command.{job}")
}

pub fn ticket(queue: &str, job: impl Display) -> String {
    format!("islet._queue.{queue}.{job}")
}

pub fn log(job: impl Display) -> String {
    format!("islet._log.{job}")
}

pub fn ended(agent: &str, status: &str, job: impl Display) -> String {
    format!("islet._index.ended.{agent}.{status}.{job}")
}

pub fn storage_rules(agent: &str) -> String {
    format!("islet._index.agent.{agent}")
}

pub fn code(agent: &str, digest: &str, part: impl Display) -> String {
    format!("islet._code.{agent}.{digest}.{part}")
}

/// The job's events, and then a notice once its outcome is stored.
pub fn events(job: impl Display) -> String {
    format!("islet._events.{job}")
}

/// Questions to one worker about the jobs that it holds.
pub fn alive(worker: &str) -> String {
    format!("islet._alive.{worker}")
}
