//! The bridge to Friday: the process that its daemon starts for one registration or one execution.
//!
//! The daemon speaks to that process through its environment and its stdin, so this module reads both.

mod bridge;
mod daemon;
mod daemon_watch;
mod execute;
mod http;
mod llm;
mod register;
mod surrogates;
mod tool_calling;
mod tools;
mod workspace_env;

pub use self::bridge::{Bridge, Task, load_options};
