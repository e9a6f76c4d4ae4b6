//! Writing to a stderr that may have no reader. A write that blocked would stop every run and timer with it,
//! so lines are dropped instead.

use std::io::{ErrorKind, IsTerminal, Stderr, Write};
use std::os::fd::AsRawFd;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// The reader may keep the process waiting for this long in each `PERIOD`.
const PATIENCE: Duration = Duration::from_secs(2);
const PERIOD: Duration = Duration::from_secs(20);

struct Backlog {
    period_start: Option<Instant>,
    waited: Duration,
    dropped_lines: usize,
}

pub fn write(line: &str) {
    static BACKLOG: Mutex<Backlog> =
        Mutex::new(Backlog { period_start: None, waited: Duration::ZERO, dropped_lines: 0 });
    let mut backlog = BACKLOG.lock().unwrap_or_else(PoisonError::into_inner);
    let dropped = backlog.dropped_lines;
    let notice = || format!("\nwarning: {dropped} lines were dropped, since stderr was not being read\n");
    if dropped > 0 && backlog.send(&notice()) {
        backlog.dropped_lines = 0;
    }
    if backlog.dropped_lines > 0 || !backlog.send(line) {
        backlog.dropped_lines += 1;
    }
}

impl Backlog {
    fn send(&mut self, text: &str) -> bool {
        let mut stderr = std::io::stderr();
        // A pipe that polls as writable takes this much without blocking.
        text.as_bytes()
            .chunks(libc::PIPE_BUF)
            .all(|part| self.has_room(&stderr) && stderr.write_all(part).is_ok())
    }

    fn has_room(&mut self, stderr: &Stderr) -> bool {
        // A person who pauses a terminal means it.
        if is_writable(stderr, Duration::ZERO) || stderr.is_terminal() {
            return true;
        }
        let now = Instant::now();
        if self.period_start.is_none_or(|start| now - start > PERIOD) {
            (self.period_start, self.waited) = (Some(now), Duration::ZERO);
        }
        let has_room = is_writable(stderr, PATIENCE.saturating_sub(self.waited));
        self.waited += now.elapsed();
        has_room
    }
}

/// A stream that is closed or broken counts too, since writing to it fails at once.
fn is_writable(stderr: &Stderr, wait: Duration) -> bool {
    let (mut asked, started) =
        (libc::pollfd { fd: stderr.as_raw_fd(), events: libc::POLLOUT, revents: 0 }, Instant::now());
    loop {
        let millis = wait.saturating_sub(started.elapsed()).as_millis() as i32;
        // SAFETY: the pointer is to one `pollfd`, which outlives the call.
        #[allow(unsafe_code)]
        let ready = unsafe { libc::poll(&raw mut asked, 1, millis) };
        if ready >= 0 || std::io::Error::last_os_error().kind() != ErrorKind::Interrupted {
            return ready != 0;
        }
    }
}
