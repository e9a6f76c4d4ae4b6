//! Running the other programs that a build needs.

use std::io::ErrorKind;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use islet_host::STEP_SPANS;

/// Shows progress until it is dropped: a spinner on a terminal, and one line otherwise.
pub fn step(label: &str) -> tracing::Span {
    tracing::info_span!(target: STEP_SPANS, "step", label)
}

/// Runs a program and gives its stdout. `how_to_install` is for when it is missing; if it fails, the error is what it printed.
pub fn run(command: &mut Command, how_to_install: &str) -> Result<Vec<u8>> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = match command.stdin(Stdio::null()).output() {
        Err(error) if error.kind() == ErrorKind::NotFound => bail!("cannot find {program}; {how_to_install}"),
        output => output.with_context(|| format!("cannot run {program}"))?,
    };
    if output.status.success() {
        return Ok(output.stdout);
    }
    match String::from_utf8_lossy(if output.stderr.is_empty() { &output.stdout } else { &output.stderr })
        .trim()
    {
        "" => bail!("{program} failed: {}", output.status),
        printed => bail!("{printed}"),
    }
}
