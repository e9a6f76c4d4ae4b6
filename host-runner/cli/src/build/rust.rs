//! Rust agents, built by Cargo.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::{Built, Form, tools};

pub fn build(source: &Path, _form: Form) -> Result<Built> {
    let _step = tools::step(&format!("Building {}", source.display()));
    let arguments =
        ["build", "--release", "--target", "wasm32-wasip2", "--message-format", "json-render-diagnostics"];
    let messages = tools::run(
        Command::new("cargo").args(arguments).current_dir(source),
        "install Rust from https://rustup.rs",
    )?;
    let messages = serde_json::Deserializer::from_slice(&messages).into_iter::<serde_json::Value>().flatten();
    let files = messages.filter_map(|message| message.get("filenames")?.as_array().cloned()).flatten();
    let component = files
        .filter_map(|file| file.as_str().map(str::to_owned))
        .filter(|file| file.ends_with(".wasm"))
        .last();
    Ok(Built {
        component: component.context("Cargo made no component; set crate-type = [\"cdylib\"]")?.into(),
        source: None,
    })
}
