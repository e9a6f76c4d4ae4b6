//! Requests to stop.

use tokio::signal::unix::{SignalKind, signal};

/// Catches SIGINT and SIGTERM from now on, and resolves at the first.
pub fn termination() -> std::io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
