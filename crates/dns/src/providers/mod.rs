//! The DNS services that we can publish to.

#[cfg(any(feature = "aws", feature = "google"))]
mod cloud;
mod embedded;
mod external_dns;
#[cfg(feature = "google")]
mod google;
mod rfc2136;
#[cfg(feature = "aws")]
mod route53;
pub(crate) mod wire;

pub use embedded::Embedded;
pub use external_dns::ExternalDns;
#[cfg(feature = "google")]
pub use google::CloudDns;
pub use rfc2136::{Rfc2136, TsigKey};
#[cfg(feature = "aws")]
pub use route53::Route53;
