//! Why a request failed.

use std::{error::Error as StdError, io, time::Duration};

use http::StatusCode;
use kube::core::Status;
use rustls::AlertDescription;
use serde_json::json;

/// An API server asks for at most 32 s. The cap keeps one wrong header from silencing a member for a day.
const MAX_RETRY_AFTER_SECONDS: u32 = 60;

/// Why the client did not send a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WriteBlocked {
    /// The controller has lost its leadership, or the member has left the fleet.
    #[error("this controller may no longer write there")]
    Fenced,
    /// The controller that made the client has been dropped.
    #[error("the controller has stopped")]
    Stopped,
    /// The whole federation is paused.
    #[error("the federation is paused")]
    FederationPaused,
    /// The member that the write is for is paused.
    #[error("the member is paused")]
    MemberPaused,
    /// The object or its Namespace is paused.
    #[error("the object is paused")]
    ObjectPaused,
    /// The write had to wait out a 429, so the state that it was planned from may be a minute old.
    #[error("the server has asked for fewer requests")]
    Throttled,
}

/// A failed request. Only [`Error::Refused`] can quote what was sent.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The server answered with an error.
    #[error("{}", .0.message.trim())]
    Refused(Box<Status>),
    /// The connection failed or broke. A write may still have happened.
    #[error("{0}")]
    Unreachable(String),
    /// The server's certificate does not verify, or the server refuses the client's certificate.
    #[error("{0}")]
    Certificate(String),
    /// The client did not send a write, so the server is unchanged.
    #[error(transparent)]
    NotSent(#[from] WriteBlocked),
    /// No answer came in time. A write may still have happened.
    #[error("no answer within {0:?}")]
    Timeout(Duration),
    /// The answer was not what an API server sends.
    #[error("the answer is not a Kubernetes API server's")]
    Malformed,
    /// The answer exceeded the size limit.
    #[error("the answer is larger than any object can be")]
    TooLarge,
}

impl Error {
    /// The error for an answer with an error code. A body that is not a Status, such as a proxy's web page, is left
    /// out.
    pub(crate) fn refusal(code: StatusCode, body: &[u8], retry_after: Option<u32>) -> Self {
        let status = serde_json::from_slice::<Status>(body).ok().filter(|status| !status.message.is_empty());
        let mut status =
            status.unwrap_or_else(|| Status::failure(&format!("HTTP {code}"), "")).with_code(code.as_u16());
        if let Some(seconds) = retry_after.filter(|_| code == StatusCode::TOO_MANY_REQUESTS) {
            status.details = serde_json::from_value(json!({"retryAfterSeconds": seconds})).ok();
        }
        status.into()
    }

    /// For a 429, how long the server asks the client to wait.
    pub(crate) fn retry_after(&self) -> Option<Duration> {
        let Self::Refused(status) = self else { return None };
        let seconds = status.details.as_ref().map_or(0, |details| details.retry_after_seconds);
        (status.code == 429).then(|| Duration::from_secs(seconds.clamp(1, MAX_RETRY_AFTER_SECONDS).into()))
    }

    /// The HTTP status, if the server answered.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused(status) => Some(status.code),
            _ => None,
        }
    }

    /// Whether the server is down, starting or overloaded, so that the same request may succeed later.
    pub fn is_temporary(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Timeout(_)) || matches!(self.code(), Some(429 | 500..))
    }

    /// Whether the failure is down to the state of the server, the connection or the client, and says nothing about
    /// the request.
    pub fn is_outage(&self) -> bool {
        matches!(self.code(), None | Some(401 | 410 | 429 | 502..=504))
    }
}

impl From<Status> for Error {
    fn from(mut status: Status) -> Self {
        // A member may send a message of any length, and an Event holds 1 kB.
        status.message.truncate(status.message.floor_char_boundary(700));
        Self::Refused(status.boxed())
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => (*status).into(),
            // These messages quote the body, which may be a Secret.
            kube::Error::SerdeError(_) | kube::Error::FromUtf8(_) => Self::Malformed,
            other => {
                let mut cause: &(dyn StdError + 'static) = &other;
                while let Some(source) = cause.source() {
                    cause = source;
                }
                let message = cause.to_string();
                if is_certificate_error(cause) {
                    Self::Certificate(message)
                } else {
                    Self::Unreachable(message)
                }
            }
        }
    }
}

fn is_certificate_error(error: &(dyn StdError + 'static)) -> bool {
    use AlertDescription::*;

    // `io::Error::source` skips the error that the `io::Error` wraps.
    if let Some(wrapped) = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
        return is_certificate_error(wrapped);
    }
    matches!(
        error.downcast_ref(),
        Some(
            rustls::Error::InvalidCertificate(_)
                | rustls::Error::NoCertificatesPresented
                | rustls::Error::AlertReceived(
                    NoCertificate
                        | BadCertificate
                        | UnsupportedCertificate
                        | CertificateRevoked
                        | CertificateExpired
                        | CertificateUnknown
                        | CertificateUnobtainable
                        | CertificateRequired
                        | BadCertificateStatusResponse
                        | BadCertificateHashValue
                )
        )
    )
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rustls::{
        RootCertStore, ServerConfig, crypto::aws_lc_rs, pki_types::PrivateKeyDer,
        server::WebPkiClientVerifier,
    };
    use tokio::{io::AsyncWriteExt, net::TcpListener};
    use tokio_rustls::TlsAcceptor;

    use super::*;
    use crate::{Client, Request};

    fn self_signed() -> rcgen::CertifiedKey<rcgen::KeyPair> {
        rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap()
    }

    /// The error of a request without a client certificate to a server that requires one.
    async fn tls_failure(trusts_server: bool) -> Error {
        let (own, provider) = (self_signed(), Arc::new(aws_lc_rs::default_provider()));
        let mut roots = RootCertStore::empty();
        roots.add(own.cert.der().clone()).unwrap();
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap();
        let server = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier)
            .with_single_cert(
                vec![own.cert.der().clone()],
                PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into()),
            )
            .unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut config =
            kube::Config::new(format!("https://{}", listener.local_addr().unwrap()).parse().unwrap());
        config.root_cert = Some(vec![if trusts_server { own } else { self_signed() }.cert.der().to_vec()]);
        tokio::spawn(async move {
            let handshake = TlsAcceptor::from(Arc::new(server)).accept(listener.accept().await.unwrap().0);
            let Err((_, mut socket)) = handshake.into_fallible().await else { return };
            // Closing with unread data would reset the connection, and the client might miss the alert.
            let _ = socket.shutdown().await;
            let _ = tokio::io::copy(&mut socket, &mut tokio::io::sink()).await;
        });
        Client::connect(config).unwrap().send(Request::Path("/")).await.unwrap_err()
    }

    #[tokio::test]
    async fn a_certificate_that_either_side_refuses_is_a_certificate_error() {
        for (trusts_server, wanted) in [(false, "invalid peer certificate"), (true, "CertificateRequired")] {
            let error = tls_failure(trusts_server).await;
            assert!(matches!(&error, Error::Certificate(message) if message.contains(wanted)), "{error:?}");
        }
    }

    #[test]
    fn other_connection_failures_are_unreachable_whatever_their_text() {
        let handshake = rustls::Error::AlertReceived(AlertDescription::HandshakeFailure);
        for cause in [io::Error::other("no route to certificates.example"), io::Error::other(handshake)] {
            let error = Error::from(kube::Error::Service(cause.into()));
            assert!(matches!(error, Error::Unreachable(_)), "{error:?}");
        }
    }
}
