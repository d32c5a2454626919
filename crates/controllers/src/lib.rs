//! The sync engine and the cluster controller.
