//! What an agent says about itself, and the rules that it must meet.

use serde::{Deserialize, Serialize};
use wasmtime::component::{ComponentType, Lift};

use super::Provider;
use crate::json;
use crate::text::brief;

#[derive(Debug, Clone, Default, PartialEq, ComponentType, Lift, Serialize, Deserialize)]
#[component(record)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub id: String,
    pub version: String,
    pub description: String,
    #[component(name = "display-name")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub display_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub constraints: Option<String>,
    pub examples: Vec<String>,
    #[component(name = "input-schema")]
    #[serde(default, with = "json::inline_option", skip_serializing_if = "Option::is_none")]
    pub input_schema: Option<String>,
    #[component(name = "output-schema")]
    #[serde(default, with = "json::inline_option", skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<String>,
    #[component(name = "use-workspace-skills")]
    pub use_workspace_skills: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub llm: Option<LlmDefaults>,
    pub environment: Vec<EnvVar>,
    pub mcp: Vec<DeclaredServer>,
    #[component(name = "http-hosts")]
    pub http_hosts: Vec<String>,
    pub tools: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, ComponentType, Lift, Serialize, Deserialize)]
#[component(record)]
#[serde(rename_all = "camelCase")]
pub struct LlmDefaults {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    #[component(name = "max-tokens")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<u32>,
}

#[derive(Debug, Clone, Default, PartialEq, ComponentType, Lift, Serialize, Deserialize)]
#[component(record)]
#[serde(rename_all = "camelCase")]
pub struct EnvVar {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    pub required: bool,
    #[component(name = "default-value")]
    #[serde(rename = "default", skip_serializing_if = "Option::is_none")]
    pub default_value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub validation: Option<String>,
    #[component(name = "link-ref")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link_ref: Option<LinkRef>,
}

#[derive(Debug, Clone, PartialEq, ComponentType, Lift, Serialize, Deserialize)]
#[component(record)]
pub struct LinkRef {
    pub provider: String,
    pub key: String,
}

#[derive(Debug, Clone, PartialEq, ComponentType, Lift, Serialize, Deserialize)]
#[component(record)]
pub struct DeclaredServer {
    pub id: String,
    #[serde(with = "json::inline")]
    pub config: String,
}

/// Far above real use, and low enough that compiling each one's pattern stays quick.
const MAX_VARIABLES: usize = 256;
/// Three bytes of a pattern, such as `\pL`, can take kilobytes to parse.
const MAX_PATTERN_BYTES: usize = 8 << 10;

impl Metadata {
    /// Ids and versions become subjects, URLs and folder names, so they are held to plain characters.
    pub(crate) fn check(&self) -> Result<(), String> {
        if !is_agent_id(&self.id) {
            return Err(format!(
                "id {:?} must be 1 to 64 characters of a-z, 0-9 and -, not starting with -",
                brief(&self.id)
            ));
        }
        if !is_name(&self.version, b".+_-") {
            return Err(format!(
                "version {:?} must be 1 to 64 letters, digits and . + _ -, starting with a letter or digit",
                brief(&self.version)
            ));
        }
        if self.description.trim().is_empty() {
            return Err("description is blank".to_owned());
        }
        for (name, schema) in [("input", &self.input_schema), ("output", &self.output_schema)] {
            schema
                .clone()
                .map(json::checked_object)
                .transpose()
                .map_err(|fault| format!("{name} schema {fault}"))?;
        }
        if self.environment.len() > MAX_VARIABLES {
            return Err(format!("environment has over {MAX_VARIABLES} variables"));
        }
        if let Some(variable) = self.environment.iter().find(|variable| !is_variable_name(&variable.name)) {
            return Err(format!("environment has {:?}, which is not a variable name", brief(&variable.name)));
        }
        let patterns = self.environment.iter().filter_map(|variable| variable.validation.as_ref());
        if patterns.map(String::len).sum::<usize>() > MAX_PATTERN_BYTES {
            return Err("the variables' validation patterns are over 8 KiB in all".to_owned());
        }
        let mut ids = std::collections::HashSet::new();
        for server in &self.mcp {
            if !is_server_id(&server.id) || !ids.insert(&server.id) {
                return Err(format!(
                    "MCP server id {:?} must be unique, and letters, digits, _ and - only",
                    brief(&server.id)
                ));
            }
        }
        self.llm.as_ref().map_or(Ok(()), |llm| llm.check().map_err(|fault| format!("llm {fault}")))
    }
}

impl LlmDefaults {
    pub(crate) fn check(&self) -> Result<(), String> {
        if let Some(provider) =
            self.provider.as_deref().filter(|prefix| Provider::from_prefix(prefix).is_none())
        {
            return Err(format!("provider {:?} is not one of {}", brief(provider), Provider::choices()));
        }
        if let Some(temperature) = self.temperature.filter(|value| !(0.0..=2.0).contains(value)) {
            return Err(format!("temperature must be from 0 to 2, not {temperature}"));
        }
        if self.max_tokens == Some(0) { Err("max_tokens must be above 0".to_owned()) } else { Ok(()) }
    }
}

fn is_name(text: &str, punctuation: &[u8]) -> bool {
    text.len() <= 64
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || punctuation.contains(&byte))
}

/// Whether an agent could have this id.
pub fn is_agent_id(text: &str) -> bool {
    is_name(text, b"-") && !text.bytes().any(|byte| byte.is_ascii_uppercase())
}

pub(crate) fn is_server_id(text: &str) -> bool {
    is_name(text, b"_-")
}

pub(crate) fn is_variable_name(text: &str) -> bool {
    text.len() <= 256
        && text.starts_with(|first: char| !first.is_ascii_digit())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
