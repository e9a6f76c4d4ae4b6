//! What goes with the data of a successful run. The serde form is Friday's.

use serde::{Deserialize, Serialize};
use wasmtime::component::{ComponentType, Lift};

use super::size_of_texts;

#[derive(Debug, Clone, Default, PartialEq, ComponentType, Lift)]
#[component(record)]
pub struct Extras {
    pub reasoning: Option<String>,
    #[component(name = "artifact-refs")]
    pub artifact_refs: Vec<ArtifactRef>,
    #[component(name = "outline-refs")]
    pub outline_refs: Vec<OutlineRef>,
}

#[derive(Debug, Clone, PartialEq, ComponentType, Lift, Serialize, Deserialize)]
#[component(record)]
pub struct ArtifactRef {
    pub id: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub summary: String,
}

#[derive(Debug, Clone, PartialEq, ComponentType, Lift, Serialize, Deserialize)]
#[component(record)]
#[serde(rename_all = "camelCase")]
pub struct OutlineRef {
    pub service: String,
    pub title: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
    #[component(name = "artifact-id")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub artifact_id: Option<String>,
    #[component(name = "artifact-label")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub artifact_label: Option<String>,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
}

impl Extras {
    pub(crate) fn size(&self) -> usize {
        let artifacts = self.artifact_refs.iter().flat_map(|it| [&it.id, &it.kind, &it.summary]);
        let outlines = self.outline_refs.iter().flat_map(|it| {
            let optional = [&it.content, &it.artifact_id, &it.artifact_label, &it.kind];
            optional.into_iter().flatten().chain([&it.service, &it.title])
        });
        size_of_texts(artifacts.chain(outlines).chain(&self.reasoning))
    }
}
