//! Writing to a stderr that may have no reader. A write that blocked would stop every run and timer with it,
//! so lines are dropped instead.

use std::io::{ErrorKind, IsTerminal, Stderr, Write};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The reader may keep the process waiting for this long in each `PERIOD`.
const MAX_WAIT: Duration = Duration::from_secs(2);
const PERIOD: Duration = Duration::from_secs(20);

struct Backlog {
    period_start: Option<Instant>,
    waited: Duration,
    dropped_lines: usize,
    /// Whether only the start of the last line went out.
    is_mid_line: bool,
}

/// `warning_line` puts the notice of dropped lines in the same format as `line`.
pub fn write(line: &str, warning_line: fn(&str) -> String) {
    static BACKLOG: Mutex<Backlog> = Mutex::new(Backlog {
        period_start: None,
        waited: Duration::ZERO,
        dropped_lines: 0,
        is_mid_line: false,
    });
    let mut backlog = BACKLOG.lock();
    let dropped = backlog.dropped_lines;
    let notice = || warning_line(&format!("{dropped} lines were dropped, since stderr was not being read"));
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
        let end_of_cut_line = self.is_mid_line.then_some(b"\n".as_slice());
        // A pipe that polls as writable takes this much without blocking.
        end_of_cut_line.into_iter().chain(text.as_bytes().chunks(libc::PIPE_BUF)).all(|part| {
            let is_sent = self.has_room(&stderr) && stderr.write_all(part).is_ok();
            if is_sent {
                self.is_mid_line = !part.ends_with(b"\n");
            }
            is_sent
        })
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
        let has_room = is_writable(stderr, MAX_WAIT.saturating_sub(self.waited));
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
