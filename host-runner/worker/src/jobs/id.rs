//! The name of a job.

use std::fmt;
use std::str::FromStr;

use islet_host::{Failure, FailureKind};
use serde::{Deserialize, Serialize};

/// The name of a job. It is safe as one token of a subject, and as a shell word.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct JobId(String);

impl JobId {
    /// An id that no other job has.
    pub fn random() -> Self {
        Self(uuid::Uuid::new_v4().simple().to_string())
    }

    /// The job that a subject of ours ends with.
    pub(crate) fn in_subject(subject: &str) -> Option<Self> {
        subject.rsplit('.').next()?.parse().ok()
    }
}

impl TryFrom<String> for JobId {
    type Error = Failure;

    fn try_from(text: String) -> Result<Self, Failure> {
        text.parse()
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
