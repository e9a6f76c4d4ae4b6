//! From a request and a journal to what the guest is given.

use std::sync::Arc;

use jiff::Timestamp;

use super::Agent;
use crate::capability::Caller;
use crate::capacity::Account;
use crate::env::GrantedEnv;
use crate::journal::{Cursor, Entry, FORMAT_VERSION, Header, Input, Journal, Recording};
use crate::pipeline::RunAccess;
use crate::reporter::Reporter;
use crate::request::{bad_input, check_input_size};
use crate::runtime::state::RunState;
use crate::seam::{Calling, Seam};
use crate::secrets::{Scrubber, Secrets, is_placeholder_in};
use crate::world::Context;
use crate::{EventSink, Failure, FailureKind, Permit, RunRequest};

/// A request after policy.
struct Granted {
    input: Input,
    secrets: Option<Arc<Secrets>>,
    withheld: Option<Vec<String>>,
}

impl Agent {
    pub(super) fn prepare(
        &self,
        request: RunRequest,
        journal: Journal,
        events: Option<EventSink>,
        account: Arc<Account>,
        permit: Permit,
    ) -> Result<(Input, RunState), Failure> {
        let (granted, cursor, seed) = match journal {
            Journal::Replay(Recording { header, entries }) => {
                let cursor = Cursor::with_past(header.start_time()?, entries, None);
                let input = header.input.ok_or_else(|| {
                    bad_input("this is the journal of a durable run, which holds no prompt or context")
                })?;
                (Granted { input: *input, secrets: None, withheld: None }, cursor, header.seed)
            }
            Journal::Resume(Some(Recording { header, entries }), sink) => {
                let started = header.start_time()?;
                let granted = self.grant(request, started, header.variables)?;
                (granted, Cursor::with_past(started, entries, Some(sink)), header.seed)
            }
            fresh => {
                // The journal keeps microseconds, and a resumed run must see the same start.
                let started =
                    Timestamp::from_microsecond(Timestamp::now().as_microsecond()).unwrap_or_default();
                let (granted, seed) = (self.grant(request, started, None)?, rand::random());
                let (sink, input) = match fresh {
                    Journal::Record(sink) => {
                        (Some(sink), Some(Box::new(self.fit_to_record(&granted.input)?)))
                    }
                    Journal::Resume(_, sink) => (Some(sink), None),
                    _ => (None, None),
                };
                if let Some(sink) = &sink {
                    let (agent, component) = (self.metadata().id.clone(), self.digest().to_owned());
                    let header = Header {
                        version: FORMAT_VERSION,
                        agent,
                        component,
                        started: started.as_microsecond(),
                        seed,
                        variables: input.is_none().then(|| granted.input.context.env.clone()),
                        input,
                        parent: None,
                    };
                    sink.append(&Entry::IsletJournal(Box::new(header)))?;
                }
                (granted, Cursor::new(started, sink), seed)
            }
        };
        let caller = granted.input.context.session.as_ref().map_or_else(Caller::default, |session| Caller {
            workspace: session.workspace_id.clone(),
            user: session.user_id.clone(),
            ..Caller::default()
        });
        let access =
            granted.secrets.map(|secrets| RunAccess { agent: self.0.access.clone(), secrets, caller });
        let calling = Calling { metadata: Some(self.0.metadata.clone()), access };
        let seam = Seam::new(cursor, seed, calling, Reporter::new(&self.metadata().id, events), account);
        let env = granted.withheld.map(|withheld| (self.0.env.clone(), withheld));
        Ok((granted.input, RunState::new(seam, env, self.config().limits.max_memory(), Some(permit))))
    }

    /// `pinned` is the variables that an earlier attempt began with.
    fn grant(
        &self,
        request: RunRequest,
        started: Timestamp,
        pinned: Option<Vec<(String, String)>>,
    ) -> Result<Granted, Failure> {
        let mut requested = request.context.unwrap_or_default();
        let offered = requested.take_env()?;
        let secrets = self.0.secrets.for_run(&offered)?;
        let GrantedEnv { variables, withheld } = match pinned {
            Some(variables) => GrantedEnv { variables, withheld: Vec::new() },
            None => self.0.env.grant(offered)?,
        };
        let mut input =
            Input { prompt: request.prompt, context: requested.into_context(variables, started)? };
        check_input_size(&input.prompt, &input.context)?;
        scrub(&mut input, &secrets.scrubber);
        Ok(Granted { input, secrets: Some(secrets), withheld: Some(withheld) })
    }

    fn fit_to_record(&self, input: &Input) -> Result<Input, Failure> {
        let credential = input.context.env.iter().find(|(name, value)| self.0.env.is_credential(name, value));
        let Some((name, _)) = credential else { return Ok(input.clone()) };
        let message = format!(
            "{name} looks like a credential, and a recording would hold it; grant it with --secret {name}=HOST instead or, if it is none, add --plain-env {name}"
        );
        Err(Failure::new(FailureKind::Config, message))
    }
}

/// A secret may also come in with the request, as in a webhook's headers or under a second name.
fn scrub(input: &mut Input, scrubber: &Scrubber) {
    if scrubber.is_empty() {
        return;
    }
    let Context { env, config, input: data, output_schema, skills, .. } = &mut input.context;
    let skills = skills.iter_mut().flat_map(|skill| [&mut skill.description, &mut skill.instructions]);
    let values = env.iter_mut().map(|(_, value)| value).filter(|value| !is_placeholder_in(value));
    values
        .chain(skills)
        .chain(output_schema)
        .chain([config, data, &mut input.prompt])
        .for_each(|text| scrubber.clean(text));
}
