//! Checking a model's JSON against a guest's schema.

use std::sync::Arc;

use jsonschema::Validator;
use serde_json::Value;

use crate::text::brief;

/// A compiled JSON Schema.
pub(super) struct Schema(Arc<Validator>);

impl Schema {
    /// The error says why the schema is unusable.
    pub async fn compile(schema: Value) -> Result<Self, String> {
        let compiled = off_the_executor(move || {
            jsonschema::validator_for(&schema).map_err(|error| brief(&error.to_string()))
        });
        Ok(Self(Arc::new(compiled.await?)))
    }

    /// The error says, for the model to read, how `json` misses the schema.
    pub async fn check(&self, json: &str) -> Result<(), String> {
        let instance: Value = serde_json::from_str(json).map_err(|error| error.to_string())?;
        let validator = self.0.clone();
        off_the_executor(move || {
            let faults = validator.iter_errors(&instance).take(10);
            let faults: Vec<_> = faults
                .map(|fault| format!("at \"{}\": {}", fault.instance_path(), brief(&fault.to_string())))
                .collect();
            if faults.is_empty() { Ok(()) } else { Err(faults.join("; ")) }
        })
        .await
    }
}

async fn off_the_executor<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.map_err(|error| error.to_string())?
}
