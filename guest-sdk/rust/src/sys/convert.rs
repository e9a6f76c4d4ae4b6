//! Between the SDK's types and the generated ones, which authors never see.

use std::time::Duration;

use super::bindings::exports::islet::agent::guest;
use super::bindings::islet::agent::types::{CallError, ToolDefinition};
use super::bindings::islet::agent::{self as wit, report};
use crate::export::{EnvVar, LlmDefaults, Metadata};
use crate::{
    ArtifactRef, Context, Error, ErrorKind, Input, Json, OutlineRef, Session, Skill, Zone, http, llm, tools,
};

/// Rounds up, so that a wait never ends before its timer is due.
pub(super) fn millis(duration: Duration) -> u32 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u32::MAX)
}

pub(super) fn each<A: Into<B>, B>(items: impl IntoIterator<Item = A>) -> Vec<B> {
    items.into_iter().map(Into::into).collect()
}

fn text(json: Json) -> String {
    json.text().to_owned()
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Denied(message) => Self::new(ErrorKind::Denied, message),
            CallError::OverBudget(message) => Self::new(ErrorKind::OverBudget, message),
            CallError::TimedOut(message) => Self::new(ErrorKind::TimedOut, message),
            CallError::InvalidRequest(message) => Self::new(ErrorKind::InvalidRequest, message),
            CallError::Unsupported(message) => Self::new(ErrorKind::Unsupported, message),
            CallError::Upstream(failure) => Self::upstream(failure.status, failure.message),
            CallError::Interrupted(message) => Self::new(ErrorKind::Interrupted, message),
            CallError::OutcomeUnknown(message) => Self::new(ErrorKind::OutcomeUnknown, message),
            CallError::Other(message) => Self::new(ErrorKind::Other, message),
        }
    }
}

impl From<guest::Context> for Context {
    fn from(given: guest::Context) -> Self {
        let mut ctx = Self {
            config: Json::from_text(given.config),
            session: given.session.map(Into::into),
            output_schema: given.output_schema.map(Json::from_text),
            skills: each(given.skills),
            input: Input::new(Json::from_text(given.input), tools::Tools::default()),
            ..Self::default()
        };
        ctx.env.vars = given.env;
        ctx
    }
}

impl From<guest::Session> for Session {
    fn from(session: guest::Session) -> Self {
        let guest::Session { id, workspace_id, user_id, datetime, zone } = session;
        Self { id, workspace_id, user_id, datetime, zone: zone.map(Into::into) }
    }
}

impl From<guest::Zone> for Zone {
    fn from(zone: guest::Zone) -> Self {
        let guest::Zone { timezone, local_date, local_time, timezone_offset, latitude, longitude } = zone;
        Self { timezone, local_date, local_time, timezone_offset, latitude, longitude }
    }
}

impl From<guest::Skill> for Skill {
    fn from(skill: guest::Skill) -> Self {
        Self { name: skill.name, description: skill.description, instructions: skill.instructions }
    }
}

impl From<ArtifactRef> for report::ArtifactRef {
    fn from(artifact: ArtifactRef) -> Self {
        Self { id: artifact.id, kind: artifact.kind, summary: artifact.summary }
    }
}

impl From<OutlineRef> for report::OutlineRef {
    fn from(outline: OutlineRef) -> Self {
        let OutlineRef { service, title, content, artifact_id, artifact_label, kind } = outline;
        Self { service, title, content, artifact_id, artifact_label, kind }
    }
}

impl From<Metadata> for guest::AgentMetadata {
    fn from(agent: Metadata) -> Self {
        let server = |(id, config): (&str, String)| guest::McpServer { id: id.into(), config };
        Self {
            id: agent.id.into(),
            version: agent.version.into(),
            description: agent.description.into(),
            display_name: agent.display_name.map(Into::into),
            summary: agent.summary.map(Into::into),
            constraints: agent.constraints.map(Into::into),
            examples: each(agent.examples.iter().copied()),
            input_schema: agent.input_schema,
            output_schema: agent.output_schema,
            use_workspace_skills: agent.use_workspace_skills,
            llm: agent.llm.map(Into::into),
            environment: each(agent.env),
            mcp: agent.mcp.into_iter().map(server).collect(),
            http_hosts: each(agent.http.iter().copied()),
            tools: each(agent.tools.iter().copied()),
        }
    }
}

impl From<LlmDefaults> for guest::LlmDefaults {
    fn from(llm: LlmDefaults) -> Self {
        let LlmDefaults { provider, model, temperature, max_tokens } = llm;
        Self { provider: provider.map(Into::into), model: model.map(Into::into), temperature, max_tokens }
    }
}

impl From<EnvVar> for guest::EnvVar {
    fn from(var: EnvVar) -> Self {
        Self {
            name: var.name.into(),
            description: var.description.map(Into::into),
            required: var.required,
            default_value: var.default.map(Into::into),
            validation: var.validation.map(Into::into),
            link_ref: var
                .link
                .map(|(provider, key)| guest::LinkRef { provider: provider.into(), key: key.into() }),
        }
    }
}

impl From<http::Request> for wit::http::Request {
    fn from(request: http::Request) -> Self {
        let http::Request { method, url, query, headers, body, timeout, retries, follow_redirects } = request;
        Self { method, url, query, headers, body, timeout_ms: timeout.map(millis), retries, follow_redirects }
    }
}

impl From<tools::Request> for wit::tools::Request {
    fn from(request: tools::Request) -> Self {
        Self {
            name: request.name,
            arguments: text(request.arguments),
            timeout_ms: request.timeout.map(millis),
        }
    }
}

impl From<wit::tools::SplitReply> for tools::Reply {
    fn from(reply: wit::tools::SplitReply) -> Self {
        let raw = match reply.text_at {
            Some(at) => Json::with_string_at(reply.raw, at as usize, reply.text.clone()),
            None => Json::from_text(reply.raw),
        };
        Self { text: reply.text, raw, is_error: reply.is_error, value: reply.value }
    }
}

impl From<ToolDefinition> for tools::Definition {
    fn from(tool: ToolDefinition) -> Self {
        Self {
            name: tool.name,
            description: tool.description,
            input_schema: Json::from_text(tool.input_schema),
        }
    }
}

impl From<tools::Definition> for ToolDefinition {
    fn from(tool: tools::Definition) -> Self {
        Self { name: tool.name, description: tool.description, input_schema: text(tool.input_schema) }
    }
}

impl From<llm::Request> for wit::llm::Request {
    fn from(request: llm::Request) -> Self {
        Self {
            messages: each(request.messages),
            model: request.model,
            max_tokens: request.max_tokens,
            temperature: request.temperature,
            output_schema: request.output_schema.map(text),
            tools: each(request.tools),
            tool_choice: match request.tool_choice {
                llm::ToolChoice::Auto => wit::llm::ToolChoice::Auto,
                llm::ToolChoice::Forbidden => wit::llm::ToolChoice::Forbidden,
                llm::ToolChoice::Required => wit::llm::ToolChoice::Required,
                llm::ToolChoice::Named(name) => wit::llm::ToolChoice::Named(name),
            },
            provider_options: request.provider_options.map(text),
            streaming: false,
            timeout_ms: request.timeout.map(millis),
        }
    }
}

impl From<wit::llm::Response> for llm::Response {
    fn from(response: wit::llm::Response) -> Self {
        let message = llm::Message::from(response.message);
        let wit::llm::Usage { prompt_tokens, completion_tokens } = response.usage;
        Self {
            text: message.text(),
            object: (),
            object_json: response.object,
            message,
            model: response.model,
            usage: llm::Usage { prompt_tokens, completion_tokens },
            finish_reason: match response.finish_reason {
                wit::llm::FinishReason::Stop => llm::FinishReason::Stop,
                wit::llm::FinishReason::Length => llm::FinishReason::Length,
                wit::llm::FinishReason::ContentFilter => llm::FinishReason::ContentFilter,
                wit::llm::FinishReason::ToolCalls => llm::FinishReason::ToolCalls,
                wit::llm::FinishReason::Error => llm::FinishReason::Error,
                wit::llm::FinishReason::Other => llm::FinishReason::Other,
            },
        }
    }
}

impl From<llm::Message> for wit::llm::Message {
    fn from(message: llm::Message) -> Self {
        let role = match message.role {
            llm::Role::System => wit::llm::Role::System,
            llm::Role::User => wit::llm::Role::User,
            llm::Role::Assistant => wit::llm::Role::Assistant,
            llm::Role::Tool => wit::llm::Role::Tool,
        };
        Self { role, parts: each(message.parts), signature: message.signature }
    }
}

impl From<wit::llm::Message> for llm::Message {
    fn from(message: wit::llm::Message) -> Self {
        // The host answers only as the assistant.
        Self { role: llm::Role::Assistant, parts: each(message.parts), signature: message.signature }
    }
}

impl From<llm::Part> for wit::llm::Part {
    fn from(part: llm::Part) -> Self {
        match part {
            llm::Part::Text(text) => Self::Text(text),
            llm::Part::Image { media_type, data } => Self::Image(wit::llm::Image { media_type, data }),
            llm::Part::ToolCall(llm::ToolCall { id, name, arguments }) => {
                Self::ToolCall(wit::llm::ToolCall { id, name, arguments: text(arguments) })
            }
            llm::Part::ToolResult(llm::ToolResult { call_id, name, content, is_error }) => {
                Self::ToolResult(wit::llm::ToolResult { call_id, name, content, is_error })
            }
        }
    }
}

impl From<wit::llm::Part> for llm::Part {
    fn from(part: wit::llm::Part) -> Self {
        match part {
            wit::llm::Part::Text(text) => Self::Text(text),
            wit::llm::Part::Image(wit::llm::Image { media_type, data }) => Self::Image { media_type, data },
            wit::llm::Part::ToolCall(wit::llm::ToolCall { id, name, arguments }) => {
                Self::ToolCall(llm::ToolCall { id, name, arguments: Json::from_text(arguments) })
            }
            wit::llm::Part::ToolResult(wit::llm::ToolResult { call_id, name, content, is_error }) => {
                Self::ToolResult(llm::ToolResult { call_id, name, content, is_error })
            }
        }
    }
}
