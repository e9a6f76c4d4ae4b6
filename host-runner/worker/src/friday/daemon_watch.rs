//! Noticing that the daemon has died, which it cannot say.

use std::future::pending;
use std::io::{self, ErrorKind, stdin};
use std::os::fd::AsFd;
use std::time::Duration;

use futures::FutureExt;
use rustix::fs::{FileType, fstat};
use rustix::process::getppid;
use tokio::io::Interest;
use tokio::net::unix::pipe::Receiver;

const PARENT_CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// Node and Deno may give a child a socket where a pipe is asked for.
pub fn stdin_is_pipe() -> bool {
    let kind = fstat(stdin()).map(|file| FileType::from_raw_mode(file.st_mode));
    matches!(kind, Ok(FileType::Fifo | FileType::Socket))
}

/// The two signs of the daemon's death. Stdin closes even where `uv` stands between it and this process.
pub struct DaemonWatch {
    parent: Option<rustix::process::Pid>,
    stdin: Option<Receiver>,
}

impl DaemonWatch {
    pub fn new() -> Self {
        // Unchecked, since it is only watched and never read.
        let watch = || Receiver::from_owned_fd_unchecked(stdin().as_fd().try_clone_to_owned()?);
        Self { parent: getppid(), stdin: stdin_is_pipe().then(watch).and_then(Result::ok) }
    }

    /// Resolves when the daemon is gone. A stdin that was closed from the start says nothing, and the runtime
    /// must have had a turn since `new` to know of that.
    pub fn exited(self) -> impl Future<Output = ()> {
        let stdin = self.stdin.filter(|stdin| closed(Some(stdin)).now_or_never().is_none());
        let orphaned = async move {
            while getppid() == self.parent {
                tokio::time::sleep(PARENT_CHECK_INTERVAL).await;
            }
        };
        async move {
            tokio::select! {
                () = closed(stdin.as_ref()) => {}
                () = orphaned => {}
            }
        }
    }
}

async fn closed(stdin: Option<&Receiver>) {
    let Some(stdin) = stdin else { return pending().await };
    while stdin.ready(Interest::READABLE).await.is_ok_and(|ready| !ready.is_read_closed()) {
        // Data means nothing here: wait for the next change.
        let _ = stdin.try_io(|| io::Result::<()>::Err(ErrorKind::WouldBlock.into()));
    }
}
