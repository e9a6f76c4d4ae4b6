//! Islet.
fn main() {}
