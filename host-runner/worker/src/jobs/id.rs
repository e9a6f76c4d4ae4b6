//! The name of a job.

use std::fmt;
use std::str::FromStr;

use islet_host::{Failure, FailureKind};
use serde::Serialize;

/// The name of a job. It is safe as one token of a subject, and as a shell word.
#[derive(Debug, Clone, Serialize)]
pub struct JobId(String);

impl JobId {
    /// An id that no other job has.
    pub fn random() -> Self {
        Self(uuid::Uuid::new_v4().simple().to_string())
    }
}

impl FromStr for JobId {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if is_plain && text.len() <= 128 && text.starts_with(|first: char| first != '-') {
            Ok(Self(text.to_owned()))
        } else {
            let rule = "a job's id is 1 to 128 letters, digits, _ and -, not starting with -";
            Err(Failure::new(FailureKind::Input, rule))
        }
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
