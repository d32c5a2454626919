//! Why a step of the operator or of an init container failed.

/// No variant quotes a key.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A request to the host cluster failed.
    #[error("a request to the host cluster failed: {0}")]
    Host(#[from] federate_client::Error),
    /// A request to a member of etcd failed.
    #[error("etcd at {0}: {1}")]
    Etcd(String, String),
    /// A key or certificate could not be made.
    #[error("cannot make a certificate: {0}")]
    Signing(#[from] rcgen::Error),
    /// Someone has to act. The text gives the cause and the remedy.
    #[error("{0}")]
    Refused(String),
}
