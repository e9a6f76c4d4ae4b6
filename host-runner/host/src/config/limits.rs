//! The limits of one run, with their defaults.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Size, Span};

macro_rules! limits {
    ($($(#[$doc:meta])* $name:ident: $kind:ty = $default:expr,)*) => {
        /// The `[limits]` table. An unset limit has its default.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
        pub struct Limits {$(
            $(#[$doc])*
            #[serde(skip_serializing_if = "Option::is_none")]
            pub $name: Option<$kind>,
        )*}

        impl Limits {
            $(
                $(#[$doc])*
                pub fn $name(&self) -> $kind {
                    self.$name.unwrap_or($default)
                }
            )*

            /// These limits, with `fallback`'s in place of the unset ones.
            pub fn or(self, fallback: Self) -> Self {
                Self { $($name: self.$name.or(fallback.$name)),* }
            }
        }
    };
}

limits! {
    /// Time for the whole run, waiting included.
    timeout: Span = Span(Duration::from_secs(180)),
    /// Time that the guest spends computing.
    max_cpu: Span = Span(Duration::from_secs(30)),
    /// All of the guest's memories and tables.
    max_memory: Size = Size(256 << 20),
    /// Requests in flight and unread replies, which the host holds for the run.
    max_buffered: Size = Size(256 << 20),
    /// LLM calls. A repair counts, and a transport retry does not.
    max_llm_calls: u32 = 100,
    /// Prompt and completion tokens.
    max_tokens_total: u64 = 1_000_000,
    /// HTTP calls. Redirects and retries do not count.
    max_http_calls: u32 = 1_000,
    /// Tool calls. Listing tools does not count.
    max_tool_calls: u32 = 1_000,
}
