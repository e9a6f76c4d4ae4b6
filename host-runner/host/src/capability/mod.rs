//! What an agent can call on the host. Each capability is a folder here, and a line in the list below.

mod backends;
mod bind;
mod context;
mod contract;
pub mod http;
mod list;
pub mod llm;
#[cfg(test)]
pub(crate) mod scripted;
pub mod tools;

pub use self::backends::Backends;
pub(crate) use self::bind::Shared;
pub(crate) use self::context::{CallContext, Caller, RunContext, call_span};
pub(crate) use self::contract::{Admission, Capability, Import, Wait, Weight};
pub use self::contract::{Answer, Ending};
pub use self::list::CallCount;
pub(crate) use self::list::Listed;
use self::list::capabilities;

// The first word is the capability's key in journals, so it never changes.
capabilities! {
    llm: llm::Llm => Llm(llm::types::Response),
    http: http::Http => Http(http::types::Response),
    tool: tools::ToolCall => Tool(tools::output::ToolOutput),
    tool_list: tools::ToolList => ToolList(Vec<crate::world::ToolDefinition>),
    #[cfg(test)]
    scripted: scripted::Scripted => Scripted(String),
}
