//! A journal in memory and a scripted outside, which outlive the seams that use them.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::BoxFuture;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use crate::capability::scripted::{Outside, Request, Scripted};
use crate::capability::{Backends, Capabilities, Listed, Shared};
use crate::capacity::{Account, Share};
use crate::config::Config;
use crate::journal::{Cursor, Entry, JournalSink};
use crate::pipeline::{Access, RunAccess};
use crate::reporter::Reporter;
use crate::seam::{Calling, Seam};
use crate::secrets::SecretStore;
use crate::{Attempt, Failure, Outcome, Success};

pub const SECRET: &str = "open sesame";

#[derive(Clone)]
pub struct Rig {
    config: Arc<Config>,
    started: Timestamp,
    pub log: Arc<Log>,
}

/// What has happened since the last crash.
#[derive(Default)]
pub struct Log {
    lines: Mutex<Vec<String>>,
    /// How many lines are safe from a crash. Only a flush that has been awaited stores any.
    stored: Arc<Mutex<usize>>,
    /// Each request that went out, with how many lines were stored by then.
    pub sends: Mutex<Vec<(Request, usize)>>,
    /// The data of each event that went out.
    pub events: Mutex<Vec<String>>,
    nobody_answers: bool,
}

impl JournalSink for Log {
    fn append(&self, entry: &Entry<'_>) -> Result<(), Failure> {
        self.lines.lock().push(String::from_utf8(entry.to_line()?).unwrap());
        Ok(())
    }

    fn flush(&self) -> BoxFuture<'static, Result<(), Failure>> {
        let (wanted, stored) = (self.length(), self.stored.clone());
        Box::pin(async move {
            tokio::task::yield_now().await;
            let mut stored = stored.lock();
            *stored = wanted.max(*stored);
            Ok(())
        })
    }
}

impl Outside for Log {
    fn send(&self, request: &Request) {
        self.sends.lock().push((request.clone(), self.stored()));
    }

    fn answers(&self) -> bool {
        !self.nobody_answers
    }
}

impl Log {
    pub fn length(&self) -> usize {
        self.lines.lock().len()
    }

    pub fn stored(&self) -> usize {
        *self.stored.lock()
    }
}

impl Default for Rig {
    fn default() -> Self {
        Self::with_config("")
    }
}

impl Rig {
    pub fn with_config(toml: &str) -> Self {
        let config = toml::from_str(&format!("{toml}\nsecrets.KEY.hosts = ['a.invalid']")).unwrap();
        let started = Timestamp::from_microsecond(Timestamp::now().as_microsecond()).unwrap();
        Self { config: Arc::new(config), started, log: Arc::default() }
    }

    pub fn reconfigured(&self, toml: &str) -> Self {
        Self { config: Self::with_config(toml).config, ..self.clone() }
    }

    pub fn unanswered(self) -> Self {
        Self { log: Arc::new(Log { nobody_answers: true, ..Log::default() }), ..self }
    }

    pub fn an_hour_later(&self) -> Self {
        Self { started: self.started - SignedDuration::from_hours(1), ..self.clone() }
    }

    /// What a successor finds if only this many lines were stored.
    pub fn crashed_after(&self, lines: usize) -> Self {
        let lines: Vec<_> = self.log.lines.lock().iter().take(lines).cloned().collect();
        let log = Log { stored: Arc::new(lines.len().into()), lines: lines.into(), ..Log::default() };
        Self { log: Arc::new(log), ..self.clone() }
    }

    pub fn text(&self) -> String {
        self.log.lines.lock().concat()
    }

    pub fn entries(&self) -> Vec<Entry<'static>> {
        self.log.lines.lock().iter().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn sent(&self) -> Vec<String> {
        self.log.sends.lock().iter().map(|(request, _)| request.name.clone()).collect()
    }

    pub fn fresh(&self) -> Seam {
        self.seam(Cursor::new(self.started, Some(self.log.clone())))
    }

    pub fn resumed(&self) -> Seam {
        self.seam(Cursor::with_past(self.started, self.entries(), Some(self.log.clone())))
    }

    pub fn replayed(&self) -> Seam {
        self.seam(Cursor::with_past(self.started, self.entries(), None))
    }

    fn seam(&self, journal: Cursor) -> Seam {
        let (metadata, backends, shared) = (Arc::default(), Backends::default(), Shared::default());
        let capabilities = Capabilities::bind(&metadata, &self.config, backends, &shared);
        *Scripted::among(&capabilities).0.lock() = Some(self.log.clone());
        let access = Arc::new(Access::new(capabilities, self.config.limits));
        let secrets = SecretStore::new(&self.config.secrets, &[("KEY".into(), SECRET.into())].into());
        let calling = Calling {
            metadata: Some(metadata),
            access: Some(RunAccess {
                agent: access,
                secrets: secrets.for_run(&BTreeMap::new()).unwrap(),
                caller: Default::default(),
            }),
        };
        let log = self.log.clone();
        let events = Arc::new(move |event: crate::Event| log.events.lock().push(event.data.to_string()));
        let account = Account::new(&Share::unbounded(), Default::default(), true);
        Seam::new(journal, [7; 32], calling, Reporter::new("test", Some(events)), account)
    }
}

/// Ends a run whose guest has returned.
pub async fn finished(seam: Seam) -> Outcome {
    match seam.end(Ok(Success { data: Box::default(), extras: Default::default() })).await {
        Attempt::Finished(outcome) => outcome,
        Attempt::Suspended(suspension) => panic!("{suspension:?}"),
    }
}
