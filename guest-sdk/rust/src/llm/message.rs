//! The turns of a conversation.

use crate::Json;

/// Who a message is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Instructions.
    System,
    /// Text and images from the person or the agent.
    User,
    /// Text and tool calls from the model.
    Assistant,
    /// Tool results.
    Tool,
}

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    /// Who it is from.
    pub role: Role,
    /// What it holds.
    pub parts: Vec<Part>,
    /// A provider's proof of its reasoning, which must go back unchanged.
    pub signature: Option<String>,
}

/// A piece of a message.
#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    /// Plain text.
    Text(String),
    /// A picture.
    Image {
        /// Such as `image/png`.
        media_type: String,
        /// The file's bytes.
        data: Vec<u8>,
    },
    /// The model asks for a tool.
    ToolCall(ToolCall),
    /// The answer to such a request.
    ToolResult(ToolResult),
}

/// A model's request to use a tool.
#[derive(Clone, Debug, PartialEq)]
pub struct ToolCall {
    /// Ties the result to this call.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// A JSON object.
    pub arguments: Json,
}

/// The answer to a [`ToolCall`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolResult {
    /// The id of the call.
    pub call_id: String,
    /// The tool's name.
    pub name: String,
    /// What the model reads.
    pub content: String,
    /// Whether the tool failed.
    pub is_error: bool,
}

impl ToolCall {
    /// Answers this call.
    pub fn result(&self, content: impl Into<String>) -> ToolResult {
        ToolResult {
            call_id: self.id.clone(),
            name: self.name.clone(),
            content: content.into(),
            is_error: false,
        }
    }

    /// Answers this call with a failure.
    pub fn error(&self, content: impl Into<String>) -> ToolResult {
        ToolResult { is_error: true, ..self.result(content) }
    }
}

impl Message {
    pub(crate) fn new(role: Role, parts: impl IntoIterator<Item = Part>) -> Self {
        Self { role, parts: parts.into_iter().collect(), signature: None }
    }

    /// Instructions for the model.
    pub fn system(text: impl Into<String>) -> Self {
        Self::new(Role::System, [Part::Text(text.into())])
    }

    /// A turn of the user.
    pub fn user(text: impl Into<String>) -> Self {
        Self::new(Role::User, [Part::Text(text.into())])
    }

    /// A turn of the model.
    pub fn assistant(text: impl Into<String>) -> Self {
        Self::new(Role::Assistant, [Part::Text(text.into())])
    }

    /// The answers to the tool calls of the turn before.
    pub fn tool_results(results: impl IntoIterator<Item = ToolResult>) -> Self {
        Self::new(Role::Tool, results.into_iter().map(Part::ToolResult))
    }

    /// Adds an image to a user's turn.
    #[must_use]
    pub fn image(mut self, media_type: impl Into<String>, data: impl Into<Vec<u8>>) -> Self {
        self.parts.push(Part::Image { media_type: media_type.into(), data: data.into() });
        self
    }

    /// The text parts, joined.
    pub fn text(&self) -> String {
        self.parts
            .iter()
            .filter_map(|part| if let Part::Text(text) = part { Some(&**text) } else { None })
            .collect()
    }

    /// The tools that this turn asks for.
    pub fn tool_calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.parts.iter().filter_map(|part| if let Part::ToolCall(call) = part { Some(call) } else { None })
    }
}

/// A conversation: a string (one turn of the user), a [`Message`], or a list of messages.
pub trait IntoMessages {
    /// The turns, in order.
    fn into_messages(self) -> Vec<Message>;
}

macro_rules! conversions {
    ($(for $from:ty, |$value:ident| $messages:expr;)*) => {$(
        impl IntoMessages for $from {
            fn into_messages(self) -> Vec<Message> {
                let $value = self;
                $messages
            }
        }
    )*};
}

conversions! {
    for &str, |text| vec![Message::user(text)];
    for String, |text| vec![Message::user(text)];
    for &String, |text| vec![Message::user(text)];
    for Message, |message| vec![message];
    for Vec<Message>, |messages| messages;
    for &Vec<Message>, |messages| messages.clone();
    for &[Message], |messages| messages.to_vec();
}

impl<const N: usize> IntoMessages for [Message; N] {
    fn into_messages(self) -> Vec<Message> {
        self.into()
    }
}
