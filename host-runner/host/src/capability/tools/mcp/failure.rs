//! rmcp's errors, sorted by what they say about a request's fate.

use std::io;

use rmcp::ServiceError;
use rmcp::model::{ErrorCode, ErrorData};
use rmcp::service::ClientInitializeError;
use rmcp::transport::DynamicTransportError;
use rmcp::transport::streamable_http_client::StreamableHttpError;

use crate::MAX_PAYLOAD;
use crate::text::with_causes;
use crate::world::CallError;

pub(in crate::capability::tools) enum CallFailure {
    /// The server certainly did not act, and its session is of no more use.
    NotDelivered(CallError),
    Final(CallError),
}

/// The text in it may hold anything that the server chose to send.
pub(super) enum Fault {
    /// The request did not reach the server, or reached one that no longer knows the session.
    NotDelivered(String),
    /// The connection broke, perhaps after the server acted.
    Lost(String),
    /// The server answered with a JSON-RPC error.
    Refused(ErrorData),
    /// The server answered with a bad HTTP status, or with something unusable.
    BadAnswer(Option<u16>, String),
}

impl Fault {
    pub fn oversized() -> Self {
        Self::BadAnswer(None, format!("it sent a message of over {} MiB", MAX_PAYLOAD >> 20))
    }

    pub fn closed() -> Self {
        Self::Lost("the connection closed".to_owned())
    }

    /// Whether the server's version of MCP is one without `initialize`.
    pub fn rejects_handshake(&self) -> bool {
        let codes = [ErrorCode::UNSUPPORTED_PROTOCOL_VERSION, ErrorCode::METHOD_NOT_FOUND];
        matches!(self, Self::Refused(error) if codes.contains(&error.code))
    }

    pub fn status(&self) -> Option<u16> {
        if let Self::BadAnswer(status, _) = self { *status } else { None }
    }

    pub fn cause(&self) -> String {
        match self {
            Self::NotDelivered(cause) | Self::Lost(cause) | Self::BadAnswer(_, cause) => cause.clone(),
            Self::Refused(error) => format!("{} (error {})", error.message, error.code.0),
        }
    }
}

impl From<ServiceError> for Fault {
    fn from(error: ServiceError) -> Self {
        match error {
            // rmcp makes up this error for a call whose stream broke and could not be resumed.
            ServiceError::McpError(error) if error.message == "Session expired (HTTP 404)" => Self::closed(),
            ServiceError::McpError(error) => Self::Refused(error),
            ServiceError::TransportSend(error) => error.into(),
            ServiceError::TransportClosed | ServiceError::Cancelled { .. } => Self::closed(),
            other => Self::BadAnswer(None, format!("its reply is not valid MCP: {other}")),
        }
    }
}

impl From<ClientInitializeError> for Fault {
    fn from(error: ClientInitializeError) -> Self {
        match error {
            ClientInitializeError::JsonRpcError(error) => Self::Refused(error),
            ClientInitializeError::TransportError { error, .. } => error.into(),
            ClientInitializeError::ConnectionClosed(_) => Self::closed(),
            other => Self::BadAnswer(None, other.to_string()),
        }
    }
}

impl From<DynamicTransportError> for Fault {
    fn from(DynamicTransportError { error, .. }: DynamicTransportError) -> Self {
        match error.downcast::<StreamableHttpError<reqwest::Error>>() {
            Ok(error) => (*error).into(),
            // A message on stdio counts only once its last byte, the newline, is written.
            Err(error) if error.is::<io::Error>() => {
                Self::NotDelivered(format!("cannot write to it: {error}"))
            }
            Err(error) => Self::Lost(with_causes(&*error)),
        }
    }
}

impl From<StreamableHttpError<reqwest::Error>> for Fault {
    fn from(error: StreamableHttpError<reqwest::Error>) -> Self {
        use StreamableHttpError as Http;
        let refused = |status| {
            Self::BadAnswer(Some(status), format!("HTTP {status}; check the token that token-env names"))
        };
        match error {
            Http::Client(error) if error.is_connect() || error.is_builder() => {
                Self::NotDelivered(with_causes(&error.without_url()))
            }
            Http::Client(error) => Self::Lost(with_causes(&error.without_url())),
            Http::SessionExpired => Self::NotDelivered("it does not know the session".to_owned()),
            Http::AuthRequired(_) => refused(401),
            Http::InsufficientScope(_) => refused(403),
            Http::HttpStatus(error) => Self::BadAnswer(Some(error.status), format!("HTTP {}", error.status)),
            Http::ResponseBodyTooLarge { .. } => Self::oversized(),
            // rmcp gives any other status only as text. Without one, the body was broken, as when it is cut short.
            Http::UnexpectedServerResponse(text) => {
                match text.strip_prefix("HTTP ").and_then(|rest| rest.get(..3)?.parse().ok()) {
                    Some(status) => Self::BadAnswer(Some(status), text.into_owned()),
                    None => Self::Lost(text.into_owned()),
                }
            }
            Http::UnexpectedContentType(_) | Http::Deserialize(_) => Self::BadAnswer(None, error.to_string()),
            other => Self::Lost(other.to_string()),
        }
    }
}
