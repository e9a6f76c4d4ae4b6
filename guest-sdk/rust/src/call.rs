//! A request that can be adjusted until it is awaited.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures::future::LocalBoxFuture;

use crate::{Error, ErrorKind, Result};

type Start<'a, R, T> = Box<dyn FnOnce(R) -> LocalBoxFuture<'a, Result<T>> + 'a>;

/// A request `R` that gives a `T`. Chain options on it, then await it.
///
/// It is a plain future: it starts when first polled, overlaps with others under `join_all`, `join!`
/// or `select`, and is cancelled when dropped. Options set after it has started have no effect.
#[must_use = "a call does nothing until it is awaited"]
pub struct Call<'a, R, T> {
    draft: Option<(Result<R>, Start<'a, R, T>)>,
    running: Option<LocalBoxFuture<'a, Result<T>>>,
}

impl<'a, R, T> Call<'a, R, T> {
    pub(crate) fn new(request: R, run: impl AsyncFnOnce(R) -> Result<T> + 'a) -> Self
    where
        R: 'a,
    {
        let start: Start<'a, R, T> = Box::new(|request| Box::pin(async move { run(request).await }));
        Self { draft: Some((Ok(request), start)), running: None }
    }

    pub(crate) fn with(self, edit: impl FnOnce(&mut R)) -> Self {
        self.try_with(|request| {
            edit(request);
            Ok(())
        })
    }

    /// Keeps the first error for `await`, so that options chain without `?`.
    pub(crate) fn try_with(mut self, edit: impl FnOnce(&mut R) -> Result<()>) -> Self {
        if let Some((draft, _)) = &mut self.draft
            && let Ok(request) = draft
            && let Err(error) = edit(request)
        {
            *draft = Err(error);
        }
        self
    }
}

// The request is never pinned, and the running future has its own box.
impl<R, T> Unpin for Call<'_, R, T> {}

impl<R, T> Future for Call<'_, R, T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some((request, start)) = self.draft.take() {
            self.running = Some(start(request?));
        }
        let Some(running) = &mut self.running else {
            return Poll::Ready(Err(Error::new(ErrorKind::Other, "this call has already given its outcome")));
        };
        let outcome = std::task::ready!(running.as_mut().poll(cx));
        self.running = None;
        Poll::Ready(outcome)
    }
}

/// Lets `futures::select!` take a call as it is.
impl<R, T> futures::future::FusedFuture for Call<'_, R, T> {
    fn is_terminated(&self) -> bool {
        self.draft.is_none() && self.running.is_none()
    }
}
