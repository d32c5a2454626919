//! A keyed delay queue with backoff.
