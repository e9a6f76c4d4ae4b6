//! Drives one future on the host's `wait`.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use crate::sys::{self, RawCall};
use crate::{Error, ErrorKind, Result};

/// The host runs 64 calls at a time, oldest first, so the next to finish is nearly always among the
/// oldest. Waiting on those alone keeps the cost of a turn from growing with the queue.
const WINDOW: usize = 128;
/// How long the window may stay quiet before every call is waited on.
const WINDOW_PATIENCE: Duration = Duration::from_millis(50);
/// How often a future may wake itself before calls and timers get a turn.
const MAX_BUSY_POLLS: u32 = 64;

/// What the future is waiting for.
struct Reactor {
    calls: RefCell<BTreeMap<u64, (Rc<RawCall>, Waker)>>,
    timers: RefCell<BTreeMap<(Duration, u64), Waker>>,
    last_key: Cell<u64>,
    running: Cell<bool>,
}

thread_local! {
    static REACTOR: Reactor = const {
        Reactor {
            calls: RefCell::new(BTreeMap::new()),
            timers: RefCell::new(BTreeMap::new()),
            last_key: Cell::new(0),
            running: Cell::new(false),
        }
    };
}

impl Reactor {
    fn next_key(&self) -> u64 {
        self.last_key.set(self.last_key.get() + 1);
        self.last_key.get()
    }

    fn is_idle(&self) -> bool {
        self.calls.borrow().is_empty() && self.timers.borrow().is_empty()
    }

    /// Another executor would never be woken, so say so instead of hanging.
    fn assert_running(&self) {
        assert!(self.running.get(), "await Islet's calls and timers under #[agent] or #[islet_sdk::test]");
    }

    fn until_next_timer(&self) -> Option<Duration> {
        self.timers.borrow().first_key_value().map(|((due, _), _)| due.saturating_sub(sys::now()))
    }

    /// Wakes what is ready. If `block`, waits until something is.
    fn turn(&self, block: bool) {
        if block && let Some((call, waker)) = self.take_lone_call() {
            sys::wait_alone(&call);
            drop(call);
            return waker.wake();
        }
        let timeout = || if block { self.until_next_timer() } else { Some(Duration::ZERO) };
        if self.calls.borrow().len() <= WINDOW {
            self.wake_calls(WINDOW, timeout());
        } else {
            let limit = timeout().unwrap_or(Duration::MAX);
            if !self.wake_calls(WINDOW, Some(limit.min(WINDOW_PATIENCE))) && limit > WINDOW_PATIENCE {
                self.wake_calls(usize::MAX, timeout());
            }
        }
        self.wake_timers();
    }

    /// The call, if nothing else could wake the future.
    fn take_lone_call(&self) -> Option<(Rc<RawCall>, Waker)> {
        let mut calls = self.calls.borrow_mut();
        let is_alone = calls.len() == 1 && self.timers.borrow().is_empty();
        is_alone.then(|| calls.pop_first()).flatten().map(|(_, lone)| lone)
    }

    /// Waits on the oldest `count` calls, and says whether any was ready.
    fn wake_calls(&self, count: usize, timeout: Option<Duration>) -> bool {
        let mut calls = self.calls.borrow_mut();
        let (keys, raw): (Vec<u64>, Vec<&RawCall>) =
            calls.iter().take(count).map(|(key, (call, _))| (*key, &**call)).unzip();
        let ready = sys::wait(&raw, timeout);
        let woken: Vec<_> = ready.iter().filter_map(|at| calls.remove(keys.get(*at as usize)?)).collect();
        drop(calls);
        woken.into_iter().for_each(|(_, waker)| waker.wake());
        !ready.is_empty()
    }

    fn wake_timers(&self) {
        if self.timers.borrow().is_empty() {
            return;
        }
        let now = sys::now();
        let pop_due = || Some(self.timers.borrow_mut().first_entry().filter(|t| t.key().0 <= now)?.remove());
        std::iter::from_fn(pop_due).for_each(Waker::wake);
    }
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// Runs `future` to its end, or fails once nothing is left that could wake it.
pub(crate) fn run<F: Future>(future: F) -> Result<F::Output> {
    let mut future = pin!(future);
    let mut output = None;
    drive(&mut |cx| future.as_mut().poll(cx).map(|value| output = Some(value)));
    output.ok_or_else(|| {
        Error::new(
            ErrorKind::Other,
            "the agent is waiting for something that can never happen: no call or timer is pending \
             (look for a channel with an idle sender, or a lock that it already holds)",
        )
    })
}

/// Not generic, so that it is compiled once with the SDK and not with each edit of an agent.
fn drive(poll: &mut dyn FnMut(&mut Context<'_>) -> Poll<()>) {
    let woken = Arc::new(Woken(AtomicBool::new(false)));
    let waker = Waker::from(woken.clone());
    let mut busy_polls = 0;
    REACTOR.with(|reactor| {
        let was_running = reactor.running.replace(true);
        while poll(&mut Context::from_waker(&waker)).is_pending() {
            if woken.0.load(Relaxed) {
                busy_polls = (busy_polls + 1) % MAX_BUSY_POLLS;
                if busy_polls == 0 && !reactor.is_idle() {
                    reactor.turn(false);
                }
            }
            while !woken.0.load(Relaxed) && !reactor.is_idle() {
                reactor.turn(true);
            }
            if !woken.0.swap(false, Relaxed) {
                break;
            }
        }
        reactor.running.set(was_running);
    });
}

/// A call that the host is working on. Dropping it cancels the work.
pub(crate) struct InFlight {
    call: Rc<RawCall>,
    interest: Interest,
}

/// A place in the reactor. The reactor gives the place up when the call is ready.
struct Interest {
    key: u64,
    registered: bool,
}

impl Drop for Interest {
    fn drop(&mut self) {
        if self.registered {
            REACTOR.with(|reactor| reactor.calls.borrow_mut().remove(&self.key));
        }
    }
}

impl InFlight {
    pub(crate) fn new(call: RawCall) -> Self {
        let key = REACTOR.with(Reactor::next_key);
        Self { call: Rc::new(call), interest: Interest { key, registered: false } }
    }

    /// Ready once for each time that `wait` reports the call.
    pub(crate) fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<&RawCall> {
        let Interest { key, registered } = &mut self.interest;
        REACTOR.with(|reactor| {
            reactor.assert_running();
            let mut calls = reactor.calls.borrow_mut();
            *registered = !*registered || calls.contains_key(key);
            if *registered {
                calls.insert(*key, (self.call.clone(), cx.waker().clone()));
            }
        });
        if *registered { Poll::Pending } else { Poll::Ready(&self.call) }
    }

    pub(crate) fn into_raw(self) -> RawCall {
        drop(self.interest);
        Rc::into_inner(self.call).unwrap_or_else(|| unreachable!("the reactor has let go of the call"))
    }
}

/// Gives `call` back once its `finish` would hold up nothing else.
pub(crate) async fn ready(call: RawCall) -> RawCall {
    let mut call = InFlight::new(call);
    std::future::poll_fn(|cx| call.poll_ready(cx).map(drop)).await;
    call.into_raw()
}

/// Ends a fixed time after it was made.
pub(crate) struct Timer {
    key: (Duration, u64),
    registered: bool,
}

impl Timer {
    pub(crate) fn after(duration: Duration) -> Self {
        Self {
            key: (sys::now().saturating_add(duration), REACTOR.with(Reactor::next_key)),
            registered: false,
        }
    }
}

impl Future for Timer {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        REACTOR.with(|reactor| {
            reactor.assert_running();
            let mut timers = reactor.timers.borrow_mut();
            if self.registered && !timers.contains_key(&self.key) {
                return Poll::Ready(());
            }
            self.registered = true;
            timers.insert(self.key, cx.waker().clone());
            Poll::Pending
        })
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        REACTOR.with(|reactor| reactor.timers.borrow_mut().remove(&self.key));
    }
}
