//! What a run tells the outside besides its result: events for the caller, and output and refusals for the log.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::world::CallError;
use crate::{Failure, FailureKind, GUEST_LOG};

const MAX_EVENTS: usize = 100_000;
const MAX_EVENT_BYTES: usize = 1 << 20;
const MAX_EVENT_BYTES_IN_ALL: usize = 64 << 20;
const MAX_OUTPUT_BYTES: usize = 16 << 20;
const MAX_OUTPUT_LINES: usize = 100_000;
/// A longer line is logged in parts, so that it is not held in memory.
const MAX_LINE_BYTES: usize = 16 << 10;
const MAX_WARNINGS: usize = 100;

/// A stream event, in Friday's form.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Event {
    /// Such as `data-tool-progress` or `data-intent`. It is the guest's text.
    #[serde(rename = "type")]
    pub kind: String,
    /// Compact JSON.
    pub data: Box<RawValue>,
}

impl Event {
    /// The event in words. The text is the guest's, so escape it for the place where it is shown.
    pub fn describe(&self) -> String {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Progress {
            content: String,
            tool_name: Option<String>,
        }
        match (self.kind.as_str(), serde_json::from_str(self.data.get())) {
            ("data-tool-progress", Ok(Progress { content, tool_name: Some(tool) })) if tool != "agent" => {
                format!("{tool}: {content}")
            }
            ("data-tool-progress" | "data-intent", Ok(Progress { content, .. })) => content,
            (kind, _) => format!("{kind}: {}", self.data),
        }
    }
}

/// Takes each event as it is sent. It must not block; a run's events are bounded, so it may queue them.
pub type EventSink = Arc<dyn Fn(Event) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Reporter {
    /// Unknown until the agent has given its metadata.
    agent: Option<String>,
    sink: Option<EventSink>,
    events: usize,
    event_bytes: usize,
    /// The unfinished lines of stdout and stderr.
    lines: [Vec<u8>; 2],
    output_bytes: usize,
    output_lines: usize,
    warned: HashSet<String>,
}

fn past_limit(what: &str) -> Result<(), Failure> {
    Err(Failure::new(FailureKind::Limit, format!("the agent {what}")))
}

/// It is worth checking an event's text before it becomes JSON, which can be six times as long.
pub(crate) fn check_event_size(bytes: usize) -> Result<(), Failure> {
    if bytes > MAX_EVENT_BYTES { past_limit("sent an event of over 1 MiB") } else { Ok(()) }
}

impl Reporter {
    pub fn new(agent: &str, sink: Option<EventSink>) -> Self {
        Self { agent: Some(agent.to_owned()), sink, ..Self::default() }
    }

    pub fn count_event(&mut self, event: &Event) -> Result<(), Failure> {
        let bytes = event.kind.len() + event.data.get().len();
        self.events += 1;
        self.event_bytes += bytes;
        check_event_size(bytes)?;
        if self.events > MAX_EVENTS || self.event_bytes > MAX_EVENT_BYTES_IN_ALL {
            past_limit("sent over 100,000 events or 64 MiB of them")
        } else {
            Ok(())
        }
    }

    pub fn send(&self, event: Event) {
        if let Some(sink) = &self.sink {
            sink(event);
        }
    }

    /// Logs whole lines of stdout or stderr.
    pub fn output(&mut self, is_stderr: bool, bytes: &[u8]) -> Result<(), Failure> {
        self.output_bytes += bytes.len();
        self.output_lines += memchr::memchr_iter(b'\n', bytes).count();
        if self.output_bytes > MAX_OUTPUT_BYTES || self.output_lines > MAX_OUTPUT_LINES {
            return past_limit("wrote over 100,000 lines or 16 MiB to stdout and stderr");
        }
        let [stdout, stderr] = &mut self.lines;
        let line = if is_stderr { stderr } else { stdout };
        for part in bytes.split_inclusive(|&byte| byte == b'\n').flat_map(|part| part.chunks(MAX_LINE_BYTES))
        {
            line.extend_from_slice(part);
            if line.ends_with(b"\n") || line.len() >= MAX_LINE_BYTES {
                log_line(self.agent.as_deref(), line);
            }
        }
        Ok(())
    }

    pub fn flush_output(&mut self) {
        self.lines
            .iter_mut()
            .filter(|line| !line.is_empty())
            .for_each(|line| log_line(self.agent.as_deref(), line));
    }

    /// Guests often swallow errors, so the operator hears of each refusal from the host.
    pub fn failed_call(&mut self, error: &CallError) {
        if let CallError::Denied(message) | CallError::OverBudget(message) = error {
            self.warn_once(message);
        }
    }

    pub fn warn_once(&mut self, message: &str) {
        if self.warned.len() < MAX_WARNINGS && self.warned.insert(message.to_owned()) {
            tracing::warn!(agent = self.agent, "{message}");
        }
    }
}

fn log_line(agent: Option<&str>, line: &mut Vec<u8>) {
    tracing::info!(target: GUEST_LOG, agent, "{}", String::from_utf8_lossy(line).trim_end_matches(['\n', '\r']));
    line.clear();
}
