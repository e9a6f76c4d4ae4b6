//! Reading a stream's messages newest first.
//!
//! JetStream searches only forward, and a caller may make no consumer. So this halves the range of sequence numbers
//! until the newest part is small, which takes about one request for each message, however large the stream is.

use async_nats::jetstream::message::StreamMessage;
use islet_host::Failure;

use super::store::Store;

/// A range this short is read from end to end.
const SHORT_RANGE: u64 = 32;

pub struct Backward<'a> {
    store: &'a Store,
    stream: &'static str,
    filter: String,
    /// What is left to search, oldest first. A range's end is not in it. Its first match may be known.
    ranges: Vec<(u64, u64, Option<StreamMessage>)>,
    /// Oldest first.
    found: Vec<StreamMessage>,
}

impl<'a> Backward<'a> {
    /// The messages on `filter` whose sequence numbers are below `before`.
    pub async fn new(
        store: &'a Store,
        stream: &'static str,
        filter: String,
        before: u64,
    ) -> Result<Self, Failure> {
        let last = store.last(stream, &filter).await?;
        let ranges = last.map(|last| (1, before.min(last.sequence + 1), None)).into_iter().collect();
        Ok(Self { store, stream, filter, ranges, found: Vec::new() })
    }

    async fn first_within(&self, start: u64, end: u64) -> Result<Option<StreamMessage>, Failure> {
        if start >= end {
            return Ok(None);
        }
        Ok(self.store.next(self.stream, &self.filter, start).await?.filter(|message| message.sequence < end))
    }

    pub async fn peek(&mut self) -> Result<Option<&StreamMessage>, Failure> {
        while self.found.is_empty()
            && let Some((start, end, known)) = self.ranges.pop()
        {
            let mut next = if known.is_some() { known } else { self.first_within(start, end).await? };
            if let Some(first) = next.take_if(|first| end - first.sequence > SHORT_RANGE) {
                let middle = first.sequence.midpoint(end);
                self.ranges.extend([(first.sequence, middle, Some(first)), (middle, end, None)]);
            }
            while let Some(message) = next {
                next = self.first_within(message.sequence + 1, end).await?;
                self.found.push(message);
            }
        }
        Ok(self.found.last())
    }

    /// The message that [`peek`](Self::peek) gave.
    pub fn take(&mut self) -> Option<StreamMessage> {
        self.found.pop()
    }
}
