//! The SDK as an author uses it, against the scripted host.
#![cfg(test)]

mod capabilities;
mod executor;
mod input;
mod results;
mod tool_loop;
mod typed_input_cases;
