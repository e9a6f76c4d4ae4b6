//! What can go wrong with a provider, as errors that name the cause and say whether to try again.

use std::time::Duration;

use http::HeaderMap;
use serde_json::Value;

use super::endpoint::Endpoint;
use crate::net::{BackendError, retry_after};
use crate::text::with_causes;
use crate::world::CallError;

/// How much of a provider's words goes into a message.
const MAX_QUOTE: usize = 1000;

#[derive(Debug)]
pub(super) enum Fault {
    /// The connection failed, other than in a stream.
    Transport(reqwest::Error),
    /// The status was not a success.
    Refused { status: u16, headers: Box<HeaderMap>, body: Vec<u8> },
    /// A reply that began well holds this `error` member.
    Reported(Value),
    /// The reply is not in the provider's format.
    Garbled(String),
    /// The stream ended before the turn did.
    Cut,
    /// The reply passed this many bytes.
    TooLarge(usize),
    /// The reader of the stream gave up.
    Sink(CallError),
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        Self::Garbled(error.to_string())
    }
}

impl Fault {
    pub(super) fn explain(self, endpoint: &Endpoint) -> BackendError {
        let name = endpoint.name();
        let check_url = if endpoint.is_providers_own() {
            String::new()
        } else {
            format!("; check {}", endpoint.url_variable())
        };
        match self {
            Self::Transport(error) => {
                let hint = if error.is_connect() { check_url.as_str() } else { "" };
                let message =
                    format!("the request to {name} failed: {}{hint}", with_causes(&error.without_url()));
                BackendError::transient(CallError::upstream(None, message), None)
            }
            Self::Refused { status, headers, body } => {
                let error = error_member(&body);
                let hint = match status {
                    401 => format!("; check {}", endpoint.key_variable()),
                    300..=399 | 404 | 405 => check_url,
                    _ => String::new(),
                };
                let message = format!("{name} answered {status}: {}{hint}", reason(&error));
                BackendError {
                    error: CallError::upstream(Some(status), message),
                    transient: is_transient(status, &error),
                    retry_after: requested_delay(&headers, &error),
                    billed: None,
                }
            }
            Self::Reported(error) => {
                let status = implied_status(&error);
                BackendError {
                    error: CallError::upstream(
                        status,
                        format!("{name} failed while answering: {}", reason(&error)),
                    ),
                    transient: is_transient(status.unwrap_or(500), &error),
                    retry_after: None,
                    billed: None,
                }
            }
            Self::Garbled(detail) => CallError::upstream(
                None,
                format!("{name} sent a reply that cannot be read: {}{check_url}", quote(&detail)),
            )
            .into(),
            Self::Cut => BackendError::transient(
                CallError::Interrupted(format!("the stream from {name} ended before the reply did")),
                None,
            ),
            Self::TooLarge(limit) => {
                CallError::upstream(None, format!("the reply from {name} is larger than {} MiB", limit >> 20))
                    .into()
            }
            Self::Sink(error) => error.into(),
        }
    }
}

/// The part of an error body that describes the error. Google's may come in a list.
fn error_member(body: &[u8]) -> Value {
    let Ok(mut whole) = serde_json::from_slice::<Value>(body) else {
        return String::from_utf8_lossy(body).into();
    };
    ["/error", "/0/error"].iter().find_map(|path| whole.pointer_mut(path).map(Value::take)).unwrap_or(whole)
}

fn reason(error: &Value) -> String {
    let text = |path| error.pointer(path).and_then(Value::as_str);
    match (text("/message").or(text("/detail")).or(text("")), text("/metadata/raw")) {
        // OpenRouter's own message says only that the provider behind it failed.
        (Some(message), Some(cause)) => quote(&format!("{message}: {cause}")),
        (Some(message), None) => quote(message),
        (None, _) => quote(&error.to_string()),
    }
}

/// Cuts only between words: half of an echoed key would get past the scrubbing of whole ones.
fn quote(text: &str) -> String {
    if text.len() > MAX_QUOTE {
        let whole_words = text[..text.floor_char_boundary(MAX_QUOTE)]
            .rsplit_once(char::is_whitespace)
            .unwrap_or_default()
            .0;
        return format!("{}…", whole_words.trim());
    }
    Some(text.trim().trim_end_matches('.'))
        .filter(|text| !text.is_empty())
        .unwrap_or("no reason given")
        .to_owned()
}

/// The status that an error would have had, had it come before the reply began.
fn implied_status(error: &Value) -> Option<u16> {
    let code = ["code", "status_code"].iter().find_map(|name| error.get(name)?.as_u64()?.try_into().ok());
    code.filter(|code| (400..600).contains(code)).or(match error.get("type").and_then(Value::as_str) {
        Some("invalid_request_error") => Some(400),
        Some("rate_limit_error") => Some(429),
        Some("api_error" | "server_error") => Some(500),
        Some("overloaded_error") => Some(529),
        _ => None,
    })
}

fn is_transient(status: u16, error: &Value) -> bool {
    // OpenAI reports an empty account as a rate limit.
    let out_of_credit = error.get("code").is_some_and(|code| code == "insufficient_quota");
    // 498 is Groq's "no capacity".
    matches!(status, 408 | 409 | 429 | 498 | 500 | 502..) && !out_of_credit
}

fn requested_delay(headers: &HeaderMap, error: &Value) -> Option<Duration> {
    let seconds =
        |text: &str, scale: f64| Duration::try_from_secs_f64(text.parse::<f64>().ok()? * scale).ok();
    let precise = || seconds(headers.get("retry-after-ms")?.to_str().ok()?, 0.001);
    let googles_detail =
        |detail: &Value| seconds(detail.get("retryDelay")?.as_str()?.strip_suffix('s')?, 1.0);
    precise()
        .or_else(|| retry_after(headers))
        .or_else(|| error.get("details")?.as_array()?.iter().find_map(googles_detail))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_delay_is_read_wherever_a_provider_puts_it() {
        let headers = |pairs: &[(&'static str, &str)]| {
            pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
        };
        let google = json!({"details": [{"reason": "x"}, {"retryDelay": "1.5s"}]});
        assert_eq!(requested_delay(&headers(&[]), &google), Some(Duration::from_millis(1500)));
        assert_eq!(
            requested_delay(&headers(&[("retry-after", "2")]), &Value::Null),
            Some(Duration::from_secs(2))
        );
        assert_eq!(
            requested_delay(&headers(&[("retry-after", "1"), ("retry-after-ms", "250")]), &google),
            Some(Duration::from_millis(250))
        );
        assert_eq!(
            requested_delay(
                &headers(&[("retry-after-ms", "-1")]),
                &json!({"details": [{"retryDelay": "1e99s"}]})
            ),
            None
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_quote_holds_all_of_a_key_or_none(before in "[é a]{600,900}", after in "[ a]{0,300}") {
            let quoted = quote(&format!("{before}KEY-0123456789-0123456789-0123456789{after}"));
            prop_assert!(!quoted.contains('K') || quoted.contains("KEY-0123456789-0123456789-0123456789"));
            prop_assert!(quoted.len() <= MAX_QUOTE + '…'.len_utf8());
        }
    }
}
