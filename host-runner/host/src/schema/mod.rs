//! Checking a model's JSON against a guest's schema. The guest writes the one and steers the other, so both are hostile.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use jsonschema::error::ValidationErrorKind;
use jsonschema::{Draft, PatternOptions, ValidationError, Validator};
use serde_json::Value;
use tokio::sync::Semaphore;

use self::keywords::{REQUIRED, Required, UniqueItems};
use self::meter::{METER, Meter};
use crate::cpu::CpuMeter;
use crate::text::brief;

mod guard;
mod keywords;
mod meter;
mod pattern;
#[cfg(test)]
mod tests;

/// Processor time for a check, and as much again for each MiB of JSON.
const CHECK_TIME: Duration = Duration::from_millis(500);

/// Processor time to find out where JSON misses. It is short because faults take memory as they pile up.
const EXPLAIN_TIME: Duration = Duration::from_millis(100);
const MAX_FAULTS: usize = 10;

/// A compiled JSON Schema.
pub(crate) struct Schema(Arc<Validator>, Arc<CpuMeter>);

impl Schema {
    /// The error says why the schema is unusable.
    pub async fn compile(schema: Value, cpu: Arc<CpuMeter>) -> Result<Self, String> {
        Ok(Self(Arc::new(off_the_executor(cpu.clone(), move || compile(&schema)).await?), cpu))
    }

    /// The error says, for the model to read, how `json` misses the schema.
    pub async fn check(&self, json: &str) -> Result<(), String> {
        let (validator, json) = (self.0.clone(), json.to_owned());
        off_the_executor(self.1.clone(), move || check(&validator, &json)).await
    }
}

fn compile(schema: &Value) -> Result<Validator, String> {
    let patterns =
        PatternOptions::fancy_regex().backtrack_limit(10_000).size_limit(8 << 20).dfa_size_limit(256 << 10);
    let options = jsonschema::options()
        .with_draft(Draft::Draft202012)
        .offline()
        .should_validate_formats(true)
        .with_pattern_options(patterns)
        .with_keyword("uniqueItems", |_, _, _| Ok(Box::new(UniqueItems)))
        .with_keyword(REQUIRED, |_, names, _| {
            let names = serde_json::from_value(names.clone())
                .map_err(|_| ValidationError::schema("it must be a list of names"))?;
            Ok(Box::new(Required(names)))
        })
        .with_keyword(METER, |_, limits, _| {
            let limit = |name| limits.get(name)?.as_u64()?.try_into().ok();
            Ok(Box::new(Meter { max_string: limit("string"), max_keys: limit("keys") }))
        });
    // Paths in the rewritten schema would mean nothing to its author, but their last step does.
    options.build(&guard::guarded(schema)?).map_err(|error| {
        let keyword =
            error.instance_path().as_str().rsplit('/').next().unwrap_or_default().trim_start_matches("x-");
        brief(&format!("its {keyword:?} is invalid: {error}"))
    })
}

fn check(validator: &Validator, json: &str) -> Result<(), String> {
    let instance: Value = serde_json::from_str(json).map_err(|error| error.to_string())?;
    let time = CHECK_TIME.mul_f64(1.0 + json.len() as f64 / f64::from(1 << 20));
    if meter::within(time, || validator.is_valid(&instance))
        .map_err(|spent| format!("it cannot be checked: {spent}"))?
    {
        return Ok(());
    }
    let all = || {
        validator
            .iter_errors(&instance)
            .take(MAX_FAULTS)
            .map(|fault| describe(&fault))
            .collect::<Vec<_>>()
            .join("; ")
    };
    let first = || validator.validate(&instance).err().map(|fault| describe(&fault));
    let faults =
        meter::within(EXPLAIN_TIME, all).ok().or_else(|| meter::within(EXPLAIN_TIME, first).ok().flatten());
    Err(faults.unwrap_or_else(|| "it is too large or intricate to say where".to_owned()))
}

fn describe(fault: &ValidationError<'_>) -> String {
    let what = match fault.kind() {
        // Of the alternatives, the one that the value got furthest into is most likely the one that was meant.
        ValidationErrorKind::AnyOf { context } | ValidationErrorKind::OneOfNotValid { context } => {
            let depth = |fault: &ValidationError<'_>| fault.instance_path().as_str().matches('/').count();
            let nearest = context
                .iter()
                .filter_map(|faults| Some((faults.len(), faults.iter().min_by_key(|fault| depth(fault))?)));
            let nearest = nearest.min_by_key(|&(count, fault)| (std::cmp::Reverse(depth(fault)), count));
            match nearest {
                Some((_, inner)) if depth(inner) > depth(fault) => return describe(inner),
                Some((_, inner)) => {
                    format!("it fits no alternative, such as this: {}", inner.masked_with("the value"))
                }
                None => "it fits no alternative".to_owned(),
            }
        }
        // The library would quote the rewritten schema.
        ValidationErrorKind::Not { .. } => "the value fits a schema that it must not".to_owned(),
        // A long value would crowd out the reason.
        _ if fault.instance().to_string().len() > 80 => fault.masked_with("the value").to_string(),
        _ => fault.to_string(),
    };
    format!("at \"{}\": {}", brief(fault.instance_path().as_str()), brief(&what))
}

/// Work that has begun cannot be cancelled, so only a few pieces run at once and the rest wait where they can be.
async fn off_the_executor<T: Send + 'static>(
    cpu: Arc<CpuMeter>,
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    static TURNS: LazyLock<Semaphore> =
        LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from) + 1));
    let turn = TURNS.acquire().await;
    let in_turn = move || {
        let _turn = turn;
        cpu.time(work)
    };
    tokio::task::spawn_blocking(in_turn).await.map_err(|error| error.to_string())?
}
