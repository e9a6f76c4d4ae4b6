//! Tests an agent natively, with scripted replies in place of the host.
//!
//! A handler stays an ordinary function, so a test calls it. Time is simulated: sleeps, timeouts and
//! scripted delays keep their order and take no time.
//!
//! ```
//! use islet_sdk::prelude::*;
//! use islet_sdk::testing::{FakeHost, block_on};
//!
//! async fn greet(name: &str, ctx: &Context) -> AgentResult<String> {
//!     ok(ctx.llm.generate(format!("Greet {name}")).await?.text)
//! }
//!
//! let host = FakeHost::new();
//! host.llm.reply("Hello, Ada!");
//! assert_eq!(block_on(greet("Ada", &host.context())), ok("Hello, Ada!".into()));
//! assert_eq!(host.llm.calls()[0].messages, [Message::user("Greet Ada")]);
//! ```

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;

use crate::sys::{self, Host};
use crate::{Context, Env, Error, ErrorKind, Input, Json, Result, Stream, executor, http, json, llm, tools};

/// Runs a future to its end, as `#[islet_sdk::test]` does. Panics if nothing could ever wake it.
#[track_caller]
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    json::or_panic(executor::run(future.into_future()))
}

/// The simulated time that has passed on this thread.
pub fn elapsed() -> Duration {
    sys::now()
}

/// Answers an agent's calls from a script, and records them. Clones share their state.
#[derive(Clone, Default)]
pub struct FakeHost {
    /// Takes text, a `json!` object or an [`llm::Response`]. A streamed reply comes word by word.
    pub llm: Script<llm::Request, llm::Response>,
    /// Takes a `json!` body or an [`http::Response`].
    pub http: Script<http::Request, http::Response>,
    /// Takes text, a `json!` value or a [`tools::Reply`].
    pub tools: Script<tools::Request, tools::Reply>,
    pub(crate) definitions: Rc<RefCell<Vec<tools::Definition>>>,
    pub(crate) events: Rc<RefCell<Vec<Event>>>,
}

impl FakeHost {
    /// A host with nothing scripted, so that any call fails.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty context whose calls come here.
    pub fn context(&self) -> Context {
        let host = || Host(Some(self.clone()));
        Context {
            env: Env { vars: Vec::new(), host: host() },
            input: Input::new(Json::default(), tools::Tools(host())),
            llm: llm::Llm(host()),
            http: http::Http(host()),
            tools: tools::Tools(host()),
            stream: Stream(host()),
            ..Context::default()
        }
    }

    /// Adds a tool to those that `ctx.tools.list` gives. [`tools`](Self::tools) scripts its replies.
    pub fn offer_tool(&self, name: &str, description: &str, input_schema: Value) -> &Self {
        let (name, description) = (name.to_owned(), description.to_owned());
        self.definitions.borrow_mut().push(tools::Definition {
            name,
            description,
            input_schema: input_schema.into(),
        });
        self
    }

    /// What the agent has sent to `ctx.stream`, in order.
    pub fn events(&self) -> Vec<Event> {
        self.events.borrow().clone()
    }
}

impl fmt::Debug for FakeHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FakeHost").finish_non_exhaustive()
    }
}

/// A stream event, as the caller would see it.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// Such as `data-tool-progress`.
    pub kind: String,
    /// Such as `{"toolName": "agent", "content": "..."}`.
    pub data: Json,
}

/// The answers `A` to one capability's requests `Q`: first the queued ones, then the responder's.
pub struct Script<Q, A>(Rc<RefCell<ScriptState<Q, A>>>);

type Responder<Q, A> = Rc<dyn Fn(&Q) -> Result<A>>;

struct ScriptState<Q, A> {
    queue: VecDeque<(Result<A>, Duration)>,
    responder: Option<Responder<Q, A>>,
    delay: Duration,
    calls: Vec<Q>,
}

impl<Q, A> Script<Q, A> {
    /// Queues an answer.
    pub fn reply(&self, answer: impl Into<A>) -> &Self {
        self.push(Ok(answer.into()))
    }

    /// Queues a failure.
    pub fn fail(&self, error: Error) -> &Self {
        self.push(Err(error))
    }

    /// Answers whatever the queue does not.
    pub fn respond<R: Into<A>>(&self, responder: impl Fn(&Q) -> Result<R> + 'static) -> &Self {
        self.0.borrow_mut().responder = Some(Rc::new(move |request| responder(request).map(Into::into)));
        self
    }

    /// Sets how much simulated time the responder takes, and each answer that is queued from now on.
    pub fn delay(&self, delay: Duration) -> &Self {
        self.0.borrow_mut().delay = delay;
        self
    }

    /// The requests so far, in the order that they started.
    pub fn calls(&self) -> Vec<Q>
    where
        Q: Clone,
    {
        self.0.borrow().calls.clone()
    }

    fn push(&self, outcome: Result<A>) -> &Self {
        let state = &mut *self.0.borrow_mut();
        state.queue.push_back((outcome, state.delay));
        self
    }

    pub(crate) fn answer(&self, request: Q) -> (Result<A>, Duration) {
        let queued = self.0.borrow_mut().queue.pop_front();
        let answer = queued.unwrap_or_else(|| {
            let state = self.0.borrow();
            let unscripted = || {
                let (number, kind) = (state.calls.len() + 1, std::any::type_name::<Q>());
                Err(Error::new(
                    ErrorKind::Other,
                    format!("FakeHost has no reply for call {number} of {kind}"),
                ))
            };
            (state.responder.as_ref().map_or_else(unscripted, |respond| respond(&request)), state.delay)
        });
        self.0.borrow_mut().calls.push(request);
        answer
    }
}

impl<Q, A> Clone for Script<Q, A> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<Q, A> Default for Script<Q, A> {
    fn default() -> Self {
        let state =
            ScriptState { queue: VecDeque::new(), responder: None, delay: Duration::ZERO, calls: Vec::new() };
        Self(Rc::new(RefCell::new(state)))
    }
}

/// For tests. The other fields can be assigned.
impl Context {
    /// Sets a variable. Defaults that the agent declares are the host's to fill in, so set those too.
    #[must_use]
    pub fn with_env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let sorted: BTreeMap<_, _> = self.env.vars.into_iter().chain([(name.into(), value.into())]).collect();
        self.env.vars = sorted.into_iter().collect();
        self
    }

    /// Sets the config object.
    #[must_use]
    pub fn with_config(self, config: Value) -> Self {
        Self { config: config.into(), ..self }
    }

    /// Sets the input object.
    #[must_use]
    pub fn with_input(mut self, input: Value) -> Self {
        self.input = Input::new(input.into(), self.tools.clone());
        self
    }
}
