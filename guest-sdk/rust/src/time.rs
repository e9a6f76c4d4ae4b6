//! Sleeping and giving up.

use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{Either, FusedFuture, select};

use crate::executor::Timer;
use crate::{Error, ErrorKind, Result};

/// Ends `duration` from now. Other calls go on meanwhile, which they do not under `std::thread::sleep`.
pub fn sleep(duration: Duration) -> impl FusedFuture<Output = ()> + Unpin {
    Timer::after(duration).fuse()
}

/// Gives the output of `future`, or cancels it after `limit` and fails with [`ErrorKind::TimedOut`].
///
/// ```
/// # use islet_sdk::prelude::*;
/// # async fn run(ctx: &Context) -> AgentResult<String> {
/// let reply = timeout(Duration::from_secs(5), ctx.llm.generate("Be quick")).await??;
/// # ok(reply.text) }
/// ```
pub async fn timeout<F: IntoFuture>(limit: Duration, future: F) -> Result<F::Output> {
    match select(pin!(future.into_future()), sleep(limit)).await {
        Either::Left((output, _)) => Ok(output),
        Either::Right(_) => Err(Error::new(ErrorKind::TimedOut, format!("timed out after {limit:?}"))),
    }
}
