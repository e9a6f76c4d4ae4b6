//! Model names, which are `provider:model`.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Provider {
    Anthropic,
    OpenAi,
    Google,
    Groq,
    OpenRouter,
    Local,
    ClaudeCode,
}

impl Provider {
    pub(crate) const ALL: [Self; 7] = [
        Self::Anthropic,
        Self::OpenAi,
        Self::Google,
        Self::Groq,
        Self::OpenRouter,
        Self::Local,
        Self::ClaudeCode,
    ];

    /// Friday's prefix for this provider.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Anthropic => "anthropic",
            Self::OpenAi => "openai",
            Self::Google => "google",
            Self::Groq => "groq",
            Self::OpenRouter => "openrouter",
            Self::Local => "local",
            Self::ClaudeCode => "claude-code",
        }
    }

    pub fn from_prefix(prefix: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|provider| provider.prefix() == prefix)
    }

    pub(crate) fn choices() -> String {
        Self::ALL.map(Self::prefix).join(", ")
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ModelId {
    pub provider: Provider,
    pub name: String,
}

impl ModelId {
    /// Reads `provider:model`, or else a model of `default_provider`: names such as `llama3:8b` hold colons too.
    pub fn resolve(text: &str, default_provider: Option<Provider>) -> Result<Self, String> {
        let prefixed =
            text.split_once(':').and_then(|(prefix, name)| Some((Provider::from_prefix(prefix)?, name)));
        let shown = || crate::text::brief(text);
        let Some((provider, name)) = prefixed.or(default_provider.map(|provider| (provider, text))) else {
            return Err(format!(
                "model {:?} names no provider; write provider:model, with one of {}",
                shown(),
                Provider::choices()
            ));
        };
        // Some providers take the name in the URL's path, where it must not lead elsewhere.
        let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:/@+[]".contains(&byte));
        if name.is_empty() || name.len() > 256 || !plain || name.contains("..") {
            return Err(format!("{:?} is not a model name", shown()));
        }
        Ok(Self { provider, name: name.to_owned() })
    }

    /// `provider:model`. Each call needs it, and `Display` takes several times as long.
    pub(crate) fn text(&self) -> String {
        [self.provider.prefix(), ":", &self.name].concat()
    }
}

impl fmt::Display for ModelId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_prefix_is_a_provider() {
        let resolve = |text| ModelId::resolve(text, Some(Provider::Local)).unwrap().to_string();
        assert_eq!(resolve("llama3:8b"), "local:llama3:8b");
        assert_eq!(resolve("openrouter:a/b:free"), "openrouter:a/b:free");
        assert!(ModelId::resolve("gpt-5", None).unwrap_err().contains("names no provider"));
    }

    #[test]
    fn a_name_cannot_steer_a_url() {
        for text in ["google:", "google:../files", "google:m?key=1", "google:m#", "google:m%2f", "google:a b"]
        {
            assert!(ModelId::resolve(text, None).is_err(), "{text}");
        }
    }
}
