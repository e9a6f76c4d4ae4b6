//! `echo` as an Extism plug-in.

use extism_pdk::{FnResult, Json, plugin_fn};

#[plugin_fn]
pub fn execute(prompt: String) -> FnResult<Json<String>> {
    Ok(Json(prompt))
}
