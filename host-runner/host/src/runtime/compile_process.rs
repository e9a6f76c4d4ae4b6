//! Cranelift in a process of its own, where the kernel bounds its time and memory.
//!
//! A few kilobytes of crafted code can take minutes and gigabytes to compile, and a thread cannot be stopped.

use std::io::{self, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use wasmtime::Engine;
use wasmtime::component::Component;

use super::engine;
use crate::config::{Size, Span};

const PROCESS_NAME: &str = "islet-compile";
/// The exit status for a component that does not compile. The reason is on stdout.
const REFUSED: i32 = 2;

static IS_ENABLED: AtomicBool = AtomicBool::new(false);

/// Why compiling stopped short, through no fault that the compiler found in the component.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Stopped(String);

/// Makes every [`Host`](crate::Host) of this program compile in a child process that is bounded in time and memory.
///
/// Call it first in `main`. The child is this same program, in which this call does the work and then exits.
pub fn compile_in_child_processes() {
    if std::env::args_os().next().is_some_and(|name| name == PROCESS_NAME) {
        let (status, output) = match compile_stdin() {
            Ok(code) => (0, code),
            Err(error) => (REFUSED, format!("{error:#}").into_bytes()),
        };
        let mut stdout = io::stdout();
        std::process::exit(stdout.write_all(&output).and_then(|()| stdout.flush()).map_or(1, |()| status));
    }
    IS_ENABLED.store(true, Ordering::Relaxed);
}

fn setting<T: FromStr<Err: std::fmt::Display>>(name: &str, default: T) -> Result<T, Stopped> {
    let chosen = std::env::var_os(name).filter(|value| !value.is_empty());
    let parsed = chosen.map_or(Ok(default), |value| value.to_string_lossy().parse());
    parsed.map_err(|fault| Stopped(format!("{name}: {fault}")))
}

/// The defaults are over ten times what CPython takes.
fn limits() -> Result<(Span, Size), Stopped> {
    let time = setting("ISLET_COMPILE_CPU", Span(Duration::from_mins(3)))?;
    Ok((time, setting("ISLET_COMPILE_MEMORY", Size(4 << 30))?))
}

fn lower(resource: Resource, wanted: u64) -> io::Result<()> {
    let Rlimit { current, maximum } = getrlimit(resource);
    Ok(setrlimit(resource, Rlimit { current: Some(wanted.min(current.unwrap_or(u64::MAX))), maximum })?)
}

fn compile_stdin() -> wasmtime::Result<Vec<u8>> {
    let (time, memory) = limits()?;
    lower(Resource::Cpu, time.0.as_secs().clamp(1, u32::MAX.into()))?;
    lower(Resource::Data, memory.0)?;
    lower(Resource::Core, 0)?;
    // If the machine or container runs out first, the kernel should pick this process. Only Linux has the file.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");

    let mut length = [0; 8];
    io::stdin().read_exact(&mut length)?;
    let mut wasm = vec![0; u64::from_le_bytes(length).try_into()?];
    io::stdin().read_exact(&mut wasm)?;
    // The parent keeps the pipe open for as long as it wants the code.
    std::thread::spawn(|| {
        let _ = io::stdin().read(&mut [0]);
        std::process::exit(1)
    });
    engine::build(None)?.precompile_component(&wasm)
}

/// It blocks until the code is ready.
pub(super) fn compile(engine: &Engine, wasm: &[u8]) -> wasmtime::Result<Component> {
    if !IS_ENABLED.load(Ordering::Relaxed) {
        return Component::from_binary(engine, wasm);
    }
    let (time, memory) = limits()?;
    let output = run_child(wasm).map_err(|error| Stopped(format!("cannot start the compiler: {error}")))?;
    let stopped = |why| Err(Stopped(why).into());
    match (output.status.code(), output.status.signal().and_then(Signal::from_named_raw)) {
        // SAFETY: this program wrote the bytes just now, with the same settings, to a pipe that only we read.
        #[allow(unsafe_code)]
        (Some(0), _) => unsafe { Component::deserialize(engine, output.stdout) },
        (Some(REFUSED), _) => Err(wasmtime::Error::msg(String::from_utf8_lossy(&output.stdout).into_owned())),
        (_, Some(Signal::XCPU)) => {
            stopped(format!("compiling it took over {time} of processor time; raise ISLET_COMPILE_CPU"))
        }
        _ => stopped(format!(
            "the compiler ended with {}, as it does when it needs over {memory}; raise ISLET_COMPILE_MEMORY",
            output.status
        )),
    }
}

fn run_child(wasm: &[u8]) -> io::Result<std::process::Output> {
    // On Linux, this is the running program even after an upgrade has replaced its file.
    let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new(program);
    // A group of its own, so that Ctrl-C is for the parent to handle.
    command
        .arg0(PROCESS_NAME)
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut child = command.spawn()?;
    let mut stdin = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
    // If the child ends early, its status says why.
    let _ = stdin.write_all(&(wasm.len() as u64).to_le_bytes()).and_then(|()| stdin.write_all(wasm));
    child.wait_with_output()
}
