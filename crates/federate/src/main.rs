//! One Kubernetes API for many clusters.
fn main() {}
