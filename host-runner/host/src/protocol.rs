//! The types of the WIT world. `wit/` documents each field.

pub use crate::capability::Reply;
pub use crate::capability::http::types as http;
pub use crate::capability::llm::types as llm;
pub use crate::capability::tools::types as tools;
pub use crate::world::{
    ArtifactRef, CallError, Context, DeclaredServer, EnvVar, Extras, LinkRef, LlmDefaults, Metadata, ModelId,
    OutlineRef, Provider, Session, Skill, UpstreamFailure, Zone, is_agent_id,
};
