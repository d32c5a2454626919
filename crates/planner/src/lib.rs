//! Divides replicas among clusters.
