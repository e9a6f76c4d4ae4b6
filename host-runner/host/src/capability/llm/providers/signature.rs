//! A message's `signature`: `v1:PROVIDER:JSON`, holding whatever that provider wants back with the turn.
//!
//! It passes through the guest, so each wire format reads it into types that can spell nothing but reasoning.

use serde::Deserialize;
use serde_json::Value;

use crate::capability::llm::types::Message;
use crate::world::{CallError, Provider};

fn label(provider: Provider) -> String {
    format!("v1:{}:", provider.prefix())
}

pub(super) fn seal(provider: Provider, proof: &Value) -> String {
    format!("{}{proof}", label(provider))
}

/// `None` also for another provider's signature, so that a conversation can change models.
pub(super) fn open<'a, T: Deserialize<'a>>(
    provider: Provider,
    message: &'a Message,
) -> Result<Option<T>, CallError> {
    let json = message.signature.as_ref().and_then(|signature| signature.strip_prefix(&label(provider)));
    let altered =
        |_| CallError::InvalidRequest("a message's signature was altered; send it back unchanged".to_owned());
    json.map(serde_json::from_str).transpose().map_err(altered)
}
