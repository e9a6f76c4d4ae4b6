//! A run's events, for a person to read.

use islet_host::Event;
use serde::Deserialize;

/// An event in words. The text is the guest's, so escape it for the place where it is shown.
pub fn describe(event: &Event) -> String {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Progress {
        content: String,
        tool_name: Option<String>,
    }
    match (event.kind.as_str(), serde_json::from_str(event.data.get())) {
        ("data-tool-progress", Ok(Progress { content, tool_name: Some(tool) })) if tool != "agent" => {
            format!("{tool}: {content}")
        }
        ("data-tool-progress" | "data-intent", Ok(Progress { content, .. })) => content,
        (kind, _) => format!("{kind}: {}", event.data),
    }
}
