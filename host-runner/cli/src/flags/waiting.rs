//! How long a caller waits for an outcome.

use islet_host::config::Span;
use islet_worker::GiveUp;

use super::broker::BrokerFlags;
use crate::signals;

#[derive(clap::Args)]
pub struct WaitFlags {
    /// How long to wait for the outcome, or `off`
    #[arg(long, value_name = "TIME", default_value = "5m")]
    deadline: Span,
    #[command(flatten)]
    pub broker: BrokerFlags,
}

impl WaitFlags {
    /// Resolves at the deadline, or at a signal from now on.
    pub fn give_up(&self) -> std::io::Result<impl Future<Output = GiveUp> + use<>> {
        let (deadline, terminated) = (self.deadline, signals::termination()?);
        Ok(async move {
            match tokio::time::timeout(deadline.0, terminated).await {
                Ok(()) => GiveUp::Cancel,
                Err(_) => GiveUp::Leave(format!("the --deadline of {deadline} passed")),
            }
        })
    }
}
