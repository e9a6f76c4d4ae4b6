//! Running the other programs that a build needs.

use std::io::{BufRead, BufReader, ErrorKind, Read, Seek};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

use super::workshop::Step;

/// Runs a program and gives its stdout, less the lines that start with `progress: `, which go to `step` as they come.
/// `how_to_install` is for when it is missing; if it fails, the error is what it printed.
pub fn run(command: &mut Command, step: Option<&Step>, how_to_install: &str) -> Result<Vec<u8>> {
    let program = command.get_program().to_string_lossy().into_owned();
    // A file cannot fill up and stall the program while its stdout is being read.
    let mut errors = tempfile::tempfile().context("cannot make a temporary file")?;
    let mut child =
        match command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(errors.try_clone()?).spawn() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("cannot find {program}; {how_to_install}")
            }
            spawned => spawned.with_context(|| format!("cannot run {program}"))?,
        };
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    for line in child.stdout.take().into_iter().flat_map(|pipe| BufReader::new(pipe).split(b'\n')) {
        let line = line?;
        match step.zip(line.strip_prefix(b"progress: ")) {
            Some((step, progress)) => step.report(&String::from_utf8_lossy(progress)),
            None => stdout.extend([line.as_slice(), b"\n"].concat()),
        }
    }
    let status = child.wait()?;
    if status.success() {
        return Ok(stdout);
    }
    errors.rewind().and_then(|()| errors.read_to_end(&mut stderr))?;
    match String::from_utf8_lossy(if stderr.is_empty() { &stdout } else { &stderr }).trim() {
        "" => bail!("{program} failed: {status}"),
        printed => bail!("{printed}"),
    }
}
