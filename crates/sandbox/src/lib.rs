//! A local hub and members on real Kubernetes binaries.
