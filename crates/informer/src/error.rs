//! Why a request failed.

use std::time::Duration;

use kube::core::Status;

/// A failed request. Only [`Error::Refused`] can quote what was sent.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The server answered with an error.
    #[error("{}", .0.message.trim())]
    Refused(Box<Status>),
    /// No connection, or a broken one. A write may have happened all the same.
    #[error("{0}")]
    Unreachable(String),
    /// No answer in time. A write may have happened all the same.
    #[error("no answer within {0:?}")]
    Timeout(Duration),
    /// The answer was not what an API server sends.
    #[error("the answer is not a Kubernetes API server's")]
    Malformed,
}

impl Error {
    /// The HTTP status, if the server answered.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused(status) => Some(status.code),
            _ => None,
        }
    }

    /// Whether this tells of the server's state, and nothing of the request.
    pub fn is_outage(&self) -> bool {
        matches!(self.code(), None | Some(401 | 410 | 429 | 502..=504))
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(mut status) => {
                // kube puts a body that is no Status, such as a proxy's web page, in the message.
                if status.reason == "Failed to parse error data" {
                    let phrase =
                        http::StatusCode::from_u16(status.code).ok().and_then(|c| c.canonical_reason());
                    status.message = format!("HTTP {} {}", status.code, phrase.unwrap_or_default());
                }
                // Members are not trusted to be brief, and an Event holds 1 kB.
                status.message.truncate(status.message.floor_char_boundary(700));
                Self::Refused(status)
            }
            // These messages quote the body, which may be a Secret.
            kube::Error::SerdeError(_) | kube::Error::FromUtf8(_) => Self::Malformed,
            other => {
                let mut cause: &dyn std::error::Error = &other;
                while let Some(source) = cause.source() {
                    cause = source;
                }
                Self::Unreachable(cause.to_string())
            }
        }
    }
}
