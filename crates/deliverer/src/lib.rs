//! A keyed delay queue with backoff.
//!
//! Producers name a key and how soon it needs attention; consumers take keys as they fall due.
//!
//! - A key is pending at most once, and its earliest deadline wins. A burst of changes costs one
//!   reconcile, and the queue is never longer than the number of keys.
//! - A key is held by at most one consumer. Delivered again while held, it waits for the release,
//!   so no change is missed and none is worked on twice at once.
//! - A key that is neither pending nor held costs no memory.
//!
//! The queue runs no task of its own, and reads tokio's clock.
//!
//! ```
//! use std::time::Duration;
//!
//! use federate_deliverer::{Backoff, Deliverer};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() {
//! let backoff = Backoff { first: Duration::from_secs(1), max: Duration::from_secs(60) };
//! let queue = Deliverer::new();
//! queue.deliver_after("shop/web", Duration::from_secs(30));
//! queue.deliver("shop/web");
//! assert_eq!(queue.len(), 1);
//!
//! // The first attempt fails, so the key comes back within a second.
//! queue.next().await.retry(&backoff);
//!
//! let delivery = queue.next().await;
//! assert_eq!(*delivery.key(), "shop/web");
//! drop(delivery);
//! assert!(queue.is_empty());
//! # }
//! ```

mod backoff;
mod deliverer;
mod schedule;

pub use backoff::Backoff;
pub use deliverer::{Deliverer, Delivery};
