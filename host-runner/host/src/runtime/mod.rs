//! Wasmtime: from a file to compiled code, and from that to one fresh instance within its limits.

pub mod cache;
mod checks;
pub mod engine;
pub mod instance;
mod link;
mod memory;
pub mod program;
pub mod state;
