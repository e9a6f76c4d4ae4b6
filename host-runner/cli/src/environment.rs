//! This process's variables.

/// An empty one counts as unset, which is how shells and OpenTelemetry unset one.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
