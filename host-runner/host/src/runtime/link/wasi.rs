//! WASI 0.2 for a guest with no files, sockets, arguments or environment.
//!
//! Time, polling and randomness must pass the journal, and the rest is empty, so `wasmtime-wasi` would
//! have little left to do. Without it, the host holds no code that could open a file or socket for a guest.

use wasmtime::Result;
use wasmtime::component::{ComponentType, Lift, Lower, Resource, ResourceType};

use super::{Instance, Store};
use crate::seam::{Waitable, misuse};
use crate::{Failure, FailureKind};

const MAX_RANDOM_BYTES: u64 = 16 << 20;
/// Far above DNS's own limit.
const MAX_NAME_BYTES: usize = 4096;
const WRITE_PERMIT: u64 = 1 << 20;
const STDOUT: u32 = 1;
const STDERR: u32 = 2;

/// Its representation indexes the run's pollables.
struct Pollable;
/// Its representation is `STDOUT` or `STDERR`.
struct OutputStream;
/// Every other resource. They have no state, and of most no instance can ever exist.
struct Inert;

#[derive(ComponentType, Lower)]
#[component(record)]
struct Datetime {
    seconds: u64,
    nanoseconds: u32,
}

#[derive(ComponentType, Lower)]
#[component(variant)]
enum StreamError {
    #[component(name = "last-operation-failed")]
    #[expect(dead_code, reason = "the type needs the case")]
    Failed(Resource<Inert>),
    #[component(name = "closed")]
    Closed,
}

type Written = (Result<(), StreamError>,);

/// Gives `None` for an interface that this host does not have.
pub(super) fn define(
    instance: &mut Instance<'_>,
    interface: &str,
    name: &str,
    is_resource: bool,
) -> Option<Result<()>> {
    let (package, _) = interface.split_once('/')?;
    if !matches!(package, "cli" | "clocks" | "filesystem" | "io" | "random" | "sockets") {
        return None;
    }
    if is_resource {
        return Some(define_resource(instance, name));
    }
    let defined = match package {
        "cli" => define_cli(instance, name),
        "clocks" => define_clock(instance, interface, name),
        "io" => define_poll(instance, name).or_else(|| define_stream(instance, name)),
        "random" => define_random(instance, name),
        _ => define_refusal(instance, name),
    };
    // What is left needs a file, socket or error, and nothing gives the guest one.
    let function = format!("wasi:{interface} {}", crate::text::brief(name));
    Some(defined.unwrap_or_else(|| {
        instance.func_new(name, move |_, _, _, _| {
            Err(misuse(&format!("it called {function}, which agents do not have")).into())
        })
    }))
}

fn define_resource(instance: &mut Instance<'_>, name: &str) -> Result<()> {
    match name {
        "pollable" => instance.resource(name, ResourceType::host::<Pollable>(), |mut store, key| {
            store.data_mut().pollables.try_remove(key as usize);
            Ok(())
        }),
        "output-stream" => instance.resource(name, ResourceType::host::<OutputStream>(), |_, _| Ok(())),
        _ => instance.resource(name, ResourceType::host::<Inert>(), |_, _| Ok(())),
    }
}

/// A function that ignores its parameters `P`.
fn constant<P, R: Lower + 'static>(instance: &mut Instance<'_>, name: &str, value: fn() -> R) -> Result<()>
where
    P: wasmtime::component::ComponentNamedList + Lift + 'static,
{
    instance.func_wrap(name, move |_: Store<'_>, _: P| Ok((value(),)))
}

fn define_cli(instance: &mut Instance<'_>, name: &str) -> Option<Result<()>> {
    let exited = |status: u8| -> Result<()> {
        Err(Failure::new(
            FailureKind::Trap,
            format!("the agent exited with status {status} instead of returning a result"),
        )
        .into())
    };
    Some(match name {
        "get-environment" => constant::<(), Vec<(String, String)>>(instance, name, Vec::new),
        "get-arguments" => constant::<(), Vec<String>>(instance, name, Vec::new),
        "initial-cwd" => constant::<(), Option<String>>(instance, name, || None),
        "exit" => instance.func_wrap(name, move |_: Store<'_>, (status,): (Result<(), ()>,)| {
            exited(status.is_err().into())
        }),
        "exit-with-code" => instance.func_wrap(name, move |_: Store<'_>, (status,): (u8,)| exited(status)),
        "get-stdin" => constant::<(), Resource<Inert>>(instance, name, || Resource::new_own(0)),
        "get-stdout" => constant::<(), Resource<OutputStream>>(instance, name, || Resource::new_own(STDOUT)),
        "get-stderr" => constant::<(), Resource<OutputStream>>(instance, name, || Resource::new_own(STDERR)),
        "get-terminal-stdin" | "get-terminal-stdout" | "get-terminal-stderr" => {
            constant::<(), Option<Resource<Inert>>>(instance, name, || None)
        }
        _ => return None,
    })
}

fn define_clock(instance: &mut Instance<'_>, interface: &str, name: &str) -> Option<Result<()>> {
    const RESOLUTION: u64 = 1000;
    fn datetime(nanos: u64) -> Datetime {
        Datetime { seconds: nanos / 1_000_000_000, nanoseconds: (nanos % 1_000_000_000) as u32 }
    }
    Some(match (interface, name) {
        ("clocks/wall-clock", "now") => instance
            .func_wrap(name, |mut store: Store<'_>, (): ()| Ok((datetime(store.data_mut().seam.now()?),))),
        ("clocks/wall-clock", "resolution") => constant::<(), _>(instance, name, || datetime(RESOLUTION)),
        (_, "now") => {
            instance.func_wrap(name, |mut store: Store<'_>, (): ()| Ok((store.data_mut().seam.now()?,)))
        }
        (_, "resolution") => constant::<(), _>(instance, name, || RESOLUTION),
        (_, "subscribe-instant") => instance.func_wrap(name, |store, (when,): (u64,)| pollable(store, when)),
        (_, "subscribe-duration") => instance.func_wrap(name, |mut store: Store<'_>, (nanos,): (u64,)| {
            let now = store.data_mut().seam.now()?;
            pollable(store, now.saturating_add(nanos))
        }),
        _ => return None,
    })
}

/// A deadline of 0 is always ready.
fn pollable(mut store: Store<'_>, deadline: u64) -> Result<(Resource<Pollable>,)> {
    Ok((Resource::new_own(store.data_mut().pollables.insert(Waitable::Time(deadline)).try_into()?),))
}

fn waitable(store: &Store<'_>, pollable: &Resource<Pollable>) -> Waitable {
    store.data().pollables.get(pollable.rep() as usize).copied().unwrap_or(Waitable::Time(0))
}

async fn poll(mut store: Store<'_>, pollables: &[Resource<Pollable>]) -> Result<Vec<u32>> {
    if pollables.is_empty() {
        return Err(misuse("it polls an empty list").into());
    }
    store.data_mut().pace().await;
    let waits: Vec<_> = pollables.iter().map(|pollable| waitable(&store, pollable)).collect();
    Ok(store.data_mut().seam.wait(&waits, None).await?)
}

fn define_poll(instance: &mut Instance<'_>, name: &str) -> Option<Result<()>> {
    Some(match name {
        "poll" => instance.func_wrap_async(name, |store, (pollables,): (Vec<Resource<Pollable>>,)| {
            Box::new(async move { Ok((poll(store, &pollables).await?,)) })
        }),
        "[method]pollable.block" => {
            instance.func_wrap_async(name, |store, (pollable,): (Resource<Pollable>,)| {
                Box::new(async move { poll(store, &[pollable]).await.map(drop) })
            })
        }
        "[method]pollable.ready" => {
            instance.func_wrap(name, |mut store: Store<'_>, (pollable,): (Resource<Pollable>,)| {
                let waits_for = waitable(&store, &pollable);
                Ok((store.data_mut().seam.is_ready(waits_for)?,))
            })
        }
        _ => return None,
    })
}

fn write(mut store: Store<'_>, stream: &Resource<OutputStream>, bytes: &[u8]) -> Result<Written> {
    store.data_mut().seam.reporter.output(stream.rep() == STDERR, bytes)?;
    Ok((Ok(()),))
}

fn define_stream(instance: &mut Instance<'_>, name: &str) -> Option<Result<()>> {
    type Input = Resource<Inert>;
    type Output = Resource<OutputStream>;
    let (stream, method) = name.strip_prefix("[method]")?.split_once('.')?;
    Some(match (stream, method.trim_start_matches("blocking-").trim_end_matches("-and-flush")) {
        ("input-stream", "read") => {
            constant::<(Input, u64), Result<Vec<u8>, _>>(instance, name, || Err(StreamError::Closed))
        }
        ("input-stream", "skip") => {
            constant::<(Input, u64), Result<u64, _>>(instance, name, || Err(StreamError::Closed))
        }
        ("input-stream", "subscribe") => instance.func_wrap(name, |store, _: (Input,)| pollable(store, 0)),
        ("output-stream", "subscribe") => instance.func_wrap(name, |store, _: (Output,)| pollable(store, 0)),
        ("output-stream", "check-write") => {
            constant::<(Output,), Result<u64, StreamError>>(instance, name, || Ok(WRITE_PERMIT))
        }
        ("output-stream", "flush") => {
            constant::<(Output,), Result<(), StreamError>>(instance, name, || Ok(()))
        }
        ("output-stream", "splice") => {
            constant::<(Output, Input, u64), Result<u64, _>>(instance, name, || Err(StreamError::Closed))
        }
        ("output-stream", "write") => instance
            .func_wrap(name, |store, (stream, bytes): (Output, Vec<u8>)| write(store, &stream, &bytes)),
        ("output-stream", "write-zeroes") => {
            instance.func_wrap(name, |store, (stream, count): (Output, u64)| {
                write(store, &stream, &vec![0; count.min(WRITE_PERMIT) as usize])
            })
        }
        _ => return None,
    })
}

fn random_u64(store: &mut Store<'_>) -> u64 {
    let mut bytes = [0; 8];
    store.data_mut().seam.fill_random(&mut bytes);
    u64::from_le_bytes(bytes)
}

fn define_random(instance: &mut Instance<'_>, name: &str) -> Option<Result<()>> {
    Some(match name {
        "get-random-bytes" | "get-insecure-random-bytes" => {
            instance.func_wrap(name, |mut store: Store<'_>, (count,): (u64,)| {
                if count > MAX_RANDOM_BYTES {
                    return Err(Failure::new(
                        FailureKind::Limit,
                        "the agent asked for over 16 MiB of random bytes at once",
                    )
                    .into());
                }
                let mut bytes = vec![0; count as usize];
                store.data_mut().seam.fill_random(&mut bytes);
                Ok((bytes,))
            })
        }
        "get-random-u64" | "get-insecure-random-u64" => {
            instance.func_wrap(name, |mut store: Store<'_>, (): ()| Ok((random_u64(&mut store),)))
        }
        "insecure-seed" => instance.func_wrap(name, |mut store: Store<'_>, (): ()| {
            Ok(((random_u64(&mut store), random_u64(&mut store)),))
        }),
        _ => return None,
    })
}

/// The ways in to files and sockets, each of which leads nowhere.
fn define_refusal(instance: &mut Instance<'_>, name: &str) -> Option<Result<()>> {
    use wasmtime::component::Val;
    Some(match name {
        "get-directories" => constant::<(), Vec<(Resource<Inert>, String)>>(instance, name, Vec::new),
        "instance-network" => constant::<(), Resource<Inert>>(instance, name, || Resource::new_own(0)),
        "create-tcp-socket" | "create-udp-socket" | "resolve-addresses" => {
            instance.func_new(name, |mut store, _, parameters, results| {
                store.data_mut().seam.reporter.warn_once(
                    "the agent tried to use a socket; agents reach the network through the SDK's http",
                );
                // The guest declares this function's type, so only what WASI passes is let through.
                for parameter in parameters {
                    match parameter {
                        // Untyped functions must hand back what they borrow.
                        Val::Resource(network) => _ = network.try_into_resource::<Inert>(&mut store)?,
                        Val::String(name) if name.len() * parameters.len() <= MAX_NAME_BYTES => {}
                        Val::Enum(_) => {}
                        _ => return Err(misuse("it passed a socket function an impossible argument").into()),
                    }
                }
                results.fill(Val::Result(Err(Some(Box::new(Val::Enum("access-denied".to_owned()))))));
                Ok(())
            })
        }
        _ => return None,
    })
}
