//! Islet.
