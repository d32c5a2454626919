//! What the Helm chart runs beside a hub: the operator, and the init containers of etcd and the API server.
//!
//! The chart renders no secret value and needs nothing from the host cluster to be rendered, so any GitOps tool can
//! deploy it. The [`Operator`] fills in its Secrets, and maintains etcd.

mod certificates;
mod error;
pub mod etcd;
mod keys;
mod operator;
mod pki;
mod release;
mod state;

pub use error::Error;
pub use operator::Operator;
pub use release::Release;
