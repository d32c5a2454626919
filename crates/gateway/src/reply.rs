//! Bodies, answers, and failures in the form of a Kubernetes Status.

use std::fmt::Display;

use bytes::Bytes;
use futures::{Stream, StreamExt};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::limits::{BODY_TIMEOUT, MAX_ANSWER_BYTES};

pub const JSON: &str = "application/json";

pub type Body = UnsyncBoxBody<Bytes, Failure>;
pub type Response = http::Response<Body>;
pub type Result<T = Response> = std::result::Result<T, Failure>;

pub fn boxed(body: impl hyper::body::Body<Data = Bytes, Error: Display> + Send + 'static) -> Body {
    body.map_err(Failure::unavailable).boxed_unsync()
}

pub fn full(bytes: impl Into<Bytes>) -> Body {
    boxed(Full::new(bytes.into()))
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    // Only a map with keys that are not strings fails, and no answer has one.
    serde_json::to_vec(value).unwrap_or_default()
}

fn of_json(body: Body) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(JSON));
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache, private"));
    response
}

pub fn json(value: &impl Serialize) -> Response {
    of_json(full(encode(value)))
}

/// JSON that is sent as it is made. A failure breaks the response off, so that it is not taken for complete.
pub fn streamed(chunks: impl Stream<Item = Result<Vec<u8>>> + Send + 'static) -> Response {
    of_json(boxed(StreamBody::new(chunks.map(|chunk| chunk.map(|bytes| Frame::data(Bytes::from(bytes)))))))
}

/// Adds warnings, which kubectl prints. They may quote a member, so control characters are dropped.
pub fn warn(mut response: Response, warnings: impl IntoIterator<Item = impl Display>) -> Response {
    const MAX_WARNINGS: usize = 10;
    for warning in warnings.into_iter().take(MAX_WARNINGS) {
        let text: String = warning.to_string().chars().filter(|c| !c.is_control()).take(600).collect();
        let quoted = format!("299 - \"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
        if let Ok(value) = HeaderValue::from_bytes(quoted.as_bytes()) {
            response.headers_mut().append(header::WARNING, value);
        }
    }
    response
}

/// The texts of the warnings in an answer.
pub fn warnings_in(headers: &HeaderMap) -> impl Iterator<Item = String> {
    let values = headers.get_all(header::WARNING).iter();
    values.filter_map(|value| serde_json::from_slice(value.as_bytes().strip_prefix(b"299 - ")?).ok())
}

/// Reads a whole body of at most `limit` bytes.
pub async fn read(body: Body, limit: usize) -> Result<Bytes> {
    match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, limit).collect()).await {
        Ok(Ok(collected)) => Ok(collected.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            let message = format!("the body is larger than {} MiB", limit >> 20);
            Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, "RequestEntityTooLarge", message))
        }
        Ok(Err(error)) => Err(Failure::unavailable(format!("the body broke off: {error}"))),
        Err(_) => Err(Failure::unavailable(format!("the body did not arrive within {BODY_TIMEOUT:?}"))),
    }
}

/// Turns an answer with an error code into its failure.
pub async fn check(response: Response) -> Result {
    let code = response.status();
    if code.is_success() {
        return Ok(response);
    }
    let retry_after = response.headers().get(header::RETRY_AFTER).cloned();
    let body = read(response.into_body(), 1 << 20).await?;
    let status = serde_json::from_slice(&body).ok().filter(|status: &Value| status["kind"] == "Status");
    let mut failure = Failure::new(code, "", format!("HTTP {code}"));
    failure.status = status.unwrap_or(failure.status);
    Err(Failure { retry_after, ..failure })
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|_| Failure::malformed())
}

/// The JSON in a successful answer.
pub async fn parse<T: DeserializeOwned>(response: Response) -> Result<T> {
    decode(&read(check(response).await?.into_body(), MAX_ANSWER_BYTES).await?)
}

/// Why a request is not carried out.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .status["message"].as_str().unwrap_or_default())]
pub struct Failure {
    pub code: StatusCode,
    pub status: Value,
    retry_after: Option<HeaderValue>,
}

impl Failure {
    pub fn new(code: StatusCode, reason: &str, message: impl Display) -> Self {
        let status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": message.to_string(), "reason": reason, "code": code.as_u16(),
        });
        Self { code, status, retry_after: None }
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "BadRequest", message)
    }

    pub fn forbidden(message: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, "Forbidden", message)
    }

    pub fn not_found(plural: &str, name: &str) -> Self {
        let mut failure =
            Self::new(StatusCode::NOT_FOUND, "NotFound", format!("{plural} {name:?} not found"));
        failure.status["details"] = json!({"name": name, "kind": plural});
        failure
    }

    pub fn not_allowed(message: impl Display) -> Self {
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", message)
    }

    pub fn conflict(message: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, "Conflict", message)
    }

    /// Makes an informer list again.
    pub fn expired() -> Self {
        Self::new(
            StatusCode::GONE,
            "Expired",
            "the resource version or continue token is too old; list again",
        )
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable", message)
    }

    pub fn malformed() -> Self {
        Self::unavailable("the answer is not a Kubernetes API server's")
    }

    /// Has client-go send the request again after a second.
    pub fn with_retry(self) -> Self {
        Self { retry_after: Some(HeaderValue::from_static("1")), ..self }
    }

    pub fn is_not_found(&self) -> bool {
        self.code == StatusCode::NOT_FOUND
    }

    pub fn into_response(self) -> Response {
        let mut response = json(&self.status);
        *response.status_mut() = self.code;
        response.headers_mut().extend(self.retry_after.map(|value| (header::RETRY_AFTER, value)));
        response
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_stays_one_quoted_line() {
        let response = warn(json(&()), ["a \"b\" \\ é\r\nSet-Cookie: x\u{1b}[2J"]);
        assert_eq!(Vec::from_iter(warnings_in(response.headers())), ["a \"b\" \\ éSet-Cookie: x[2J"]);
    }

    #[tokio::test]
    async fn a_body_past_its_limit_is_refused() {
        assert_eq!(read(full(vec![0; 11]), 10).await.unwrap_err().code, StatusCode::PAYLOAD_TOO_LARGE);
        assert_eq!(read(full(vec![0; 10]), 10).await.unwrap().len(), 10);
    }
}
