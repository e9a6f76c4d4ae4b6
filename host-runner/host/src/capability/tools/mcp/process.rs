//! A server's process and all that it starts, which end with the runner however the runner ends.

use std::io;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::environment::{Redactor, Resolved};

/// How long a server gets to exit after its input closes, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);
const MAX_LOG_LINE: u64 = 16 << 10;
const TAIL_BYTES: usize = 1000;

/// Reads a pipe that only the runner holds, so it wakes even if the runner dies by SIGKILL. The kernel's
/// parent-death signal would reach `npx` but not the server that `npx` starts.
const WATCHDOG: &str = "trap '' TERM HUP; read _; kill -TERM 0; sleep 1; kill -KILL 0";

/// Dropping it kills the server and its descendants.
pub(super) struct Process {
    exit: Shared<BoxFuture<'static, Option<String>>>,
    tail: Arc<Mutex<String>>,
}

impl Process {
    /// `ended` stands for the connection: cancelling it stops the process, and the process's exit cancels it.
    pub fn start(
        id: &str,
        program: &str,
        folder: Option<&Path>,
        resolved: &Resolved,
        ended: CancellationToken,
    ) -> Result<(Self, ChildStdout, ChildStdin), String> {
        let group =
            Group::new().map_err(|error| format!("cannot start /bin/sh to watch over it: {error}"))?;
        let base = folder.filter(|_| program.contains('/')).unwrap_or(Path::new(""));
        let mut command = Command::new(base.join(program));
        if let Some(folder) = folder {
            command.current_dir(folder);
        }
        let place = || folder.map(|folder| format!(" in {}", folder.display())).unwrap_or_default();
        let mut child = command
            .args(&resolved.args)
            .env_clear()
            .envs(&resolved.env)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(group.id.as_raw_pid())
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| format!("cannot run {program:?}{}: {error}", place()))?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err("it has no pipes".to_owned());
        };
        let tail = Arc::<Mutex<String>>::default();
        let log = tokio::spawn(log_lines(id.to_owned(), stderr, resolved.messages.clone(), tail.clone()));
        let task =
            AbortOnDropHandle::new(tokio::spawn(supervise(child, group, AbortOnDropHandle::new(log), ended)));
        Ok((Self { exit: task.map(|joined| joined.ok()?).boxed().shared(), tail }, stdout, stdin))
    }

    /// Waits for the end of the process. Gives its status, unless it had to be stopped.
    pub async fn exit(&self) -> Option<String> {
        self.exit.clone().await
    }

    /// The last of its stderr, fit for a message.
    pub fn tail(&self) -> String {
        self.tail.lock().trim().to_owned()
    }
}

/// A process group, led by a watchdog. The watchdog is reaped only after the last signal, so the id is never another's.
struct Group {
    id: Pid,
    _watchdog: Child,
}

impl Group {
    fn new() -> io::Result<Self> {
        let watchdog = Command::new("/bin/sh")
            .args(["-c", WATCHDOG, "islet-mcp-warden"])
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let id =
            watchdog.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)).ok_or(io::ErrorKind::NotFound)?;
        Ok(Self { id, _watchdog: watchdog })
    }

    fn signal(&self, signal: Signal) {
        // It fails only if nobody is left to signal.
        let _ = kill_process_group(self.id, signal);
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

async fn supervise(
    mut child: Child,
    group: Group,
    log: AbortOnDropHandle<()>,
    ended: CancellationToken,
) -> Option<String> {
    let _end_connection = ended.drop_guard_ref();
    let grace_over = ended.cancelled().then(|()| tokio::time::sleep(GRACE));
    let status = tokio::select! {
        status = child.wait() => status.ok(),
        () = grace_over => None,
    };
    if status.is_none() {
        group.signal(Signal::TERM);
        let _ = timeout(GRACE, child.wait()).await;
    }
    drop(group);
    // The pipes may still hold its last words, or be kept open by a descendant that left the group.
    let _ = timeout(GRACE, async { tokio::join!(log, ended.cancelled()) }).await;
    status.map(|status| status.to_string())
}

async fn log_lines(id: String, stderr: ChildStderr, redactor: Redactor, tail: Arc<Mutex<String>>) {
    let mut stderr = BufReader::new(stderr);
    let (mut bytes, mut overlong) = (Vec::new(), false);
    while let Ok(length @ 1..) = (&mut stderr).take(MAX_LOG_LINE).read_until(b'\n', &mut bytes).await {
        // No part of an overlong line is shown, since a cut could split a value that has to be hidden.
        if length as u64 == MAX_LOG_LINE && !bytes.ends_with(b"\n") {
            overlong = true;
        } else {
            let line = match std::mem::take(&mut overlong) {
                true => "[a long line]".to_owned(),
                false => redactor.line(String::from_utf8_lossy(&bytes).into_owned()),
            };
            tracing::debug!("MCP server {id}: {line}");
            let mut tail = tail.lock();
            tail.extend([" ", line.trim()]);
            let excess = tail.ceil_char_boundary(tail.len().saturating_sub(TAIL_BYTES));
            tail.drain(..excess);
        }
        bytes.clear();
    }
}
