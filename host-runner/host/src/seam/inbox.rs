//! Where the tasks of a run's calls leave what has arrived, until the guest next waits.

use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;

use crate::capacity::Charge;
use crate::journal::{Item, Stored};

pub(super) struct Delivery {
    pub call: u32,
    pub item: Item,
    pub held: Option<Charge>,
    /// For a call that may go on only once the item is stored.
    pub receipt: Option<oneshot::Sender<Stored>>,
}

pub(super) struct Inbox {
    // Boxed, since a channel allocates room for 32 messages at a time.
    sender: UnboundedSender<Box<Delivery>>,
    receiver: UnboundedReceiver<Box<Delivery>>,
    /// Taken from the channel by a sweep, and still wanted.
    #[expect(clippy::vec_box, reason = "they come and go in boxes")]
    kept: Vec<Box<Delivery>>,
}

/// One call's way into the inbox.
pub(super) struct Sender {
    call: u32,
    inbox: UnboundedSender<Box<Delivery>>,
}

impl Sender {
    fn deliver(&self, item: Item, held: Option<Charge>, receipt: Option<oneshot::Sender<Stored>>) {
        // The inbox closes only with the run, which then wants nothing more.
        let _ = self.inbox.send(Box::new(Delivery { call: self.call, item, held, receipt }));
    }

    pub fn send(&self, item: Item, held: Option<Charge>) {
        self.deliver(item, held, None);
    }

    /// Resolves once the seam has written the item to the journal.
    pub fn send_with_receipt(&self, item: Item) -> oneshot::Receiver<Stored> {
        let (receipt, written) = oneshot::channel();
        self.deliver(item, None, Some(receipt));
        written
    }
}

impl Inbox {
    pub fn new() -> Self {
        let (sender, receiver) = unbounded_channel();
        Self { sender, receiver, kept: Vec::new() }
    }

    pub fn sender(&self, call: u32) -> Sender {
        Sender { call, inbox: self.sender.clone() }
    }

    /// Frees what has piled up for calls that were dropped, since a guest need never wait.
    pub fn sweep(&mut self, is_wanted: impl Fn(u32) -> bool) {
        if self.receiver.len() > 1000 {
            self.kept.extend(std::iter::from_fn(|| self.receiver.try_recv().ok()));
            self.kept.retain(|delivery| is_wanted(delivery.call));
        }
    }

    /// All that has arrived, after waiting up to `timeout` for the first. Safe to cancel.
    pub async fn receive(&mut self, timeout: Option<Duration>) -> Vec<Box<Delivery>> {
        let (deliveries, receiver) = (&mut self.kept, &mut self.receiver);
        match if deliveries.is_empty() { timeout } else { Some(Duration::ZERO) } {
            // A timer would round this up to a millisecond. Yielding lets the calls make progress.
            Some(Duration::ZERO) => {
                tokio::task::yield_now().await;
                deliveries.extend(std::iter::from_fn(|| receiver.try_recv().ok()));
            }
            Some(timeout) => {
                drop(tokio::time::timeout(timeout, receiver.recv_many(deliveries, usize::MAX)).await)
            }
            None => drop(receiver.recv_many(deliveries, usize::MAX).await),
        }
        std::mem::take(deliveries)
    }
}
