//! What a run is given besides its prompt.

use serde::{Deserialize, Deserializer, Serialize};
use wasmtime::component::{ComponentType, Lower};

use crate::json;

#[derive(Debug, Clone, PartialEq, ComponentType, Lower, Serialize, Deserialize)]
#[component(record)]
pub struct Context {
    pub env: Vec<(String, String)>,
    #[serde(with = "json::inline")]
    pub config: String,
    #[serde(with = "json::inline")]
    pub input: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<Session>,
    #[component(name = "output-schema")]
    #[serde(default, with = "json::inline_option", skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<String>,
    pub skills: Vec<Skill>,
}

#[derive(Debug, Clone, PartialEq, ComponentType, Lower, Serialize, Deserialize)]
#[component(record)]
pub struct Session {
    pub id: String,
    #[component(name = "workspace-id")]
    pub workspace_id: String,
    #[component(name = "user-id")]
    pub user_id: String,
    pub datetime: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<Zone>,
}

#[derive(Debug, Clone, PartialEq, ComponentType, Lower, Serialize, Deserialize)]
#[component(record)]
pub struct Zone {
    pub timezone: String,
    #[component(name = "local-date")]
    pub local_date: String,
    #[component(name = "local-time")]
    pub local_time: String,
    #[component(name = "timezone-offset")]
    pub timezone_offset: String,
    pub latitude: Option<String>,
    pub longitude: Option<String>,
}

#[derive(Debug, Clone, PartialEq, ComponentType, Lower, Serialize, Deserialize)]
#[component(record)]
pub struct Skill {
    pub name: String,
    #[serde(default, deserialize_with = "empty_if_null")]
    pub description: String,
    #[serde(default, deserialize_with = "empty_if_null")]
    pub instructions: String,
}

fn empty_if_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
