//! A reply that arrives piece by piece.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::{Stream, StreamExt};

use super::Response;
use crate::Result;
use crate::sys::Pieces;

/// The pieces of a reply's text. A reply that fails or closes early ends with an error, so `?` on each
/// piece never takes a part for the whole. Dropping the stream cancels the generation.
///
/// ```
/// # use islet_sdk::prelude::*;
/// # async fn run(ctx: &Context) -> AgentResult<String> {
/// let mut story = ctx.llm.stream("Tell a story").await?;
/// while let Some(piece) = story.next().await {
///     ctx.stream.progress(piece?);
/// }
/// ok(story.finish().await?.text)
/// # }
/// ```
#[must_use = "dropping a stream cancels it"]
pub struct TextStream {
    pieces: Option<Pieces>,
    outcome: Option<Result<Response>>,
}

impl TextStream {
    pub(super) fn new(pieces: Pieces) -> Self {
        Self { pieces: Some(pieces), outcome: None }
    }

    /// Waits for the end, and gives the whole reply, read or not, with its usage and finish reason.
    pub async fn finish(mut self) -> Result<Response> {
        loop {
            if let Some(outcome) = self.outcome {
                return outcome;
            }
            self.next().await;
        }
    }
}

impl Stream for TextStream {
    type Item = Result<String>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Some(pieces) = &mut self.pieces else { return Poll::Ready(None) };
        if let Some(piece) = ready!(pieces.poll_next(cx)) {
            return Poll::Ready(Some(Ok(piece)));
        }
        self.outcome = self.pieces.take().map(Pieces::finish);
        Poll::Ready(self.outcome.as_ref().and_then(|outcome| outcome.as_ref().err()).cloned().map(Err))
    }
}
