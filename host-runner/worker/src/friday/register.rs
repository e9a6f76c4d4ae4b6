//! Registration: the agent's metadata in the daemon's form, where an absent field is left out, never `null`.

use islet_host::config::{Config, McpServer};
use islet_host::protocol::{EnvVar, LlmDefaults, Metadata, ModelId, Provider};
use islet_host::{Failure, Host, HostOptions};
use serde_json::{Map, Value, json};

use super::bridge::{Bridge, bridge_failure, connect, load_options};
use super::daemon::over_max_payload;
use crate::broker::round_trip;

/// The daemon rejects any other `llm.provider`, although the others work as a model's prefix.
const PROVIDERS: [Provider; 4] =
    [Provider::Anthropic, Provider::OpenAi, Provider::Google, Provider::ClaudeCode];

impl Bridge {
    /// Tells the daemon the agent's metadata, or why the agent cannot be loaded.
    pub async fn register(&self, id: &str) -> Result<(), Failure> {
        let client = connect().await?;
        let described = self.describe(client.max_payload()).await;
        // The daemon does not watch for an exit. It rejects this at once, where silence would cost it a minute.
        let rejected = |failure: &Failure| json!({ "error": failure.message }).to_string();
        let message = described.as_ref().map_or_else(rejected, String::clone);
        client.publish(format!("agents.validate.{id}"), message.into()).await.map_err(bridge_failure)?;
        if !round_trip(&client).await {
            return Err(bridge_failure("the broker did not take the registration"));
        }
        described.map(drop)
    }

    async fn describe(&self, max_payload: usize) -> Result<String, Failure> {
        let options = load_options(self.read_config()?);
        let agent = Host::new(HostOptions::default())?.load(&self.component, options).await?;
        let message = registration(agent.metadata(), agent.config()).map_err(bridge_failure)?.to_string();
        match over_max_payload(message.len(), max_payload) {
            Some(excess) => Err(bridge_failure(format!("the agent's metadata {excess}"))),
            None => Ok(message),
        }
    }
}

/// An object without its members that are `null`, or `null` if that leaves none.
fn present(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|members| members.retain(|_, value| !value.is_null()));
    if object.as_object().is_some_and(Map::is_empty) { Value::Null } else { object }
}

fn if_any<T>(items: &[T]) -> Option<&[T]> {
    Some(items).filter(|items| !items.is_empty())
}

fn registration(metadata: &Metadata, config: &Config) -> serde_json::Result<Value> {
    let schema = |text: &Option<String>| text.as_deref().map(serde_json::from_str::<Value>).transpose();
    let variables = |required: bool| -> Vec<Value> {
        metadata.environment.iter().filter(|it| it.required == required).map(variable).collect()
    };
    // Only what was granted, since the daemon starts whatever is here.
    let servers = config.mcp.iter().map(|(id, granted)| (id.clone(), server(granted)));
    Ok(present(json!({
        "id": metadata.id,
        "version": metadata.version,
        "description": metadata.description,
        "displayName": metadata.display_name,
        "summary": metadata.summary,
        "constraints": metadata.constraints,
        "expertise": present(json!({ "examples": if_any(&metadata.examples) })),
        "inputSchema": schema(&metadata.input_schema)?,
        "outputSchema": schema(&metadata.output_schema)?,
        "useWorkspaceSkills": metadata.use_workspace_skills.then_some(true),
        "llm": llm(metadata.llm.clone().unwrap_or_default(), config.model.clone()),
        "environment": present(json!({
            "required": if_any(&variables(true)),
            "optional": if_any(&variables(false)),
        })),
        "mcp": present(servers.collect()),
    })))
}

fn llm(defaults: LlmDefaults, forced_model: Option<String>) -> Value {
    let declared = defaults.provider.as_deref().and_then(Provider::from_prefix);
    let provider = declared.filter(|provider| PROVIDERS.contains(provider));
    // The daemon takes any name with a colon for a qualified one.
    let model = forced_model.or(defaults.model).map(|name| match ModelId::resolve(&name, declared) {
        Ok(id) if provider.is_none() || name.contains(':') => id.to_string(),
        _ => name,
    });
    present(json!({
        "provider": provider.map(Provider::prefix),
        "model": model,
        "temperature": defaults.temperature,
        "max_tokens": defaults.max_tokens,
    }))
}

fn variable(declared: &EnvVar) -> Value {
    present(json!({
        "name": declared.name,
        "description": declared.description.as_deref().or(declared.required.then_some("")),
        "default": declared.default_value,
        "validation": declared.validation,
        "linkRef": declared.link_ref,
    }))
}

fn server(granted: &McpServer) -> Value {
    let transport = match &granted.url {
        Some(url) => json!({ "type": "http", "url": url }),
        None => {
            present(json!({ "type": "stdio", "command": granted.command, "args": if_any(&granted.args) }))
        }
    };
    let values = granted.env.iter().map(|(name, value)| (name.clone(), json!(value)));
    let links = granted.friday_links.iter().map(|(name, link)| {
        let link = json!({ "from": "link", "key": link.key, "id": link.id, "provider": link.provider });
        (name.clone(), present(link))
    });
    // The daemon takes one list or the other, never both.
    let tools = match &granted.only_tools {
        Some(only) => json!({ "allow": only.iter().filter(|name| granted.offers(name)).collect::<Vec<_>>() }),
        None => present(json!({ "deny": if_any(&granted.except_tools) })),
    };
    present(json!({
        "transport": transport,
        "env": present(values.chain(links).collect()),
        "auth": granted.token_env.as_ref().map(|name| json!({ "type": "bearer", "token_env": name })),
        "tools": tools,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_is_published_as_the_daemon_would_resolve_it() {
        let published = |provider: &str, model: &str| {
            let (provider, model) = (Some(provider.to_owned()), Some(model.to_owned()));
            llm(LlmDefaults { provider, model, ..LlmDefaults::default() }, None)
        };
        assert_eq!(published("openai", "m"), json!({ "provider": "openai", "model": "m" }));
        assert_eq!(published("openai", "ft:m"), json!({ "provider": "openai", "model": "openai:ft:m" }));
        assert_eq!(published("groq", "m"), json!({ "model": "groq:m" }));
    }
}
