//! Wasmtime: from a file to compiled code, and from that to one fresh instance within its limits.

mod checks;
pub mod compile_process;
pub mod compiler;
pub mod engine;
pub mod image;
pub mod instance;
mod link;
mod linked;
mod memory;
mod metering;
pub mod program;
pub mod snapshot;
pub mod state;
