//! The host: the real one in a component, and a scripted one anywhere else.
//!
//! The choice is made when compiling, not through a trait object, so that a component holds the code and
//! the imports of only those capabilities that it uses.

#[cfg(target_family = "wasm")]
mod convert;
#[cfg(not(target_family = "wasm"))]
mod native;
#[cfg(target_family = "wasm")]
mod wasm;

#[cfg(not(target_family = "wasm"))]
pub(crate) use native::{Host, Pieces, RawCall, now, wait, wait_alone};
#[cfg(target_family = "wasm")]
pub use wasm::{Exported, bindings};
#[cfg(target_family = "wasm")]
pub(crate) use wasm::{Host, Pieces, RawCall, now, wait, wait_alone};
