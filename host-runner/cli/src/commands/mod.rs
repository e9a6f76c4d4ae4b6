//! One module for each command: its arguments, and what it prints.

pub mod build;
pub mod cache;
pub mod call;
pub mod dev;
pub mod friday;
pub mod inspect;
pub mod jobs;
pub mod mcp;
pub mod new;
pub mod package;
pub mod run;
pub mod serve;
pub mod trace;
