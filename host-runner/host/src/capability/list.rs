//! All that follows from the list of capabilities.

use super::{Capabilities, KINDS, Reply};
use crate::budget::Counter;
use crate::text::counted;
use crate::usage::Usage;

/// A capability's place in the list. Only the list implements this, so one that is left out does not compile.
pub(crate) trait Listed {
    /// Its key in a journal's requests and replies.
    const KEY: &str;
    /// What a call gives.
    type Reply: Send + 'static;

    fn among(all: &Capabilities) -> &Self;
    fn wrap(reply: Self::Reply) -> Reply;
    fn unwrap(reply: Reply) -> Option<Self::Reply>;
}

/// What reports need of a capability, without its type.
pub(crate) struct Kind {
    pub key: &'static str,
    pub label: &'static str,
    pub counter: Counter,
    pub describe_request: fn(&str) -> serde_json::Result<String>,
}

macro_rules! capabilities {
    ($($(#[$when:meta])* $key:ident: $capability:ty => $variant:ident($reply:ty),)*) => {
        /// Every capability, bound to one agent's grants.
        pub(crate) struct Capabilities {
            $($(#[$when])* $key: $capability,)*
        }

        /// The reply to a call of any capability, as a journal holds it.
        #[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "snake_case")]
        #[allow(missing_docs, reason = "wit/ is the reference")]
        pub enum Reply {
            $($(#[$when])* $variant($reply),)*
        }

        pub(crate) const KINDS: &[list::Kind] = &[$(
            $(#[$when])*
            list::Kind {
                key: stringify!($key),
                label: <$capability>::LABEL,
                counter: <$capability>::COUNTER,
                describe_request: <$capability>::describe_request,
            },
        )*];

        $(
            $(#[$when])*
            impl Listed for $capability {
                const KEY: &str = stringify!($key);
                type Reply = $reply;

                fn among(all: &Capabilities) -> &Self {
                    &all.$key
                }

                fn wrap(reply: $reply) -> Reply {
                    Reply::$variant(reply)
                }

                fn unwrap(reply: Reply) -> Option<$reply> {
                    if let Reply::$variant(reply) = reply { Some(reply) } else { None }
                }
            }
        )*

        impl Reply {
            pub(crate) fn describe(&self) -> Ending {
                match self {
                    $($(#[$when])* Self::$variant(reply) => <$capability>::describe_reply(reply),)*
                }
            }
        }

        impl Capabilities {
            /// Gives `None` for a function that no capability has.
            pub fn link(import: &mut impl Import, interface: &str, name: &str) -> Option<wasmtime::Result<()>> {
                $(
                    $(#[$when])*
                    if let Some(linked) = <$capability>::link(import, interface, name) {
                        return Some(linked);
                    }
                )*
                None
            }

            pub fn asks(&self) -> Vec<crate::grants::Ask> {
                [$($(#[$when])* self.$key.asks(),)*].concat()
            }

            pub fn idle_grants(&self) -> Vec<String> {
                [$($(#[$when])* self.$key.idle_grants(),)*].concat()
            }

            pub fn credentials(&self) -> Vec<(String, String)> {
                [$($(#[$when])* self.$key.credentials(),)*].concat()
            }

            pub async fn shutdown(&self) {
                $($(#[$when])* self.$key.shutdown().await;)*
            }
        }
    };
}

pub(super) use capabilities;

/// How many calls a run made to one capability.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CallCount {
    /// As in `--max-http-calls`, and in metrics.
    pub name: &'static str,
    /// As in "3 HTTP calls".
    pub noun: &'static str,
    /// How many.
    pub count: u32,
}

impl Usage {
    /// The calls of every capability that counts them, always in the same order.
    pub fn calls(mut self) -> impl Iterator<Item = CallCount> {
        KINDS.iter().filter_map(move |kind| match kind.counter {
            Counter::Reported { name, noun, count, .. } => {
                Some(CallCount { name, noun, count: *count(&mut self) })
            }
            Counter::Unreported { .. } => None,
        })
    }

    /// Each kind of spending that there was, such as `1 LLM call` and `16 tokens`.
    pub fn in_words(self) -> Vec<String> {
        let tokens = [self.prompt_tokens, self.completion_tokens, self.estimated_tokens];
        let mut counts: Vec<_> =
            self.calls().map(|it| (it.count.into(), format!("{} call", it.noun))).collect();
        // After the LLM calls, which spend them.
        counts.insert(1, (tokens.into_iter().fold(0, u64::saturating_add), "token".to_owned()));
        counts
            .into_iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| counted(count, &what))
            .collect()
    }
}
