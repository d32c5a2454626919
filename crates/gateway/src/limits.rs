//! The gateway's limits. docs/gateway.md states them for users.

use std::time::Duration;

/// Connections on which the hub has not yet accepted a caller. A new one closes the oldest.
pub const MAX_UNAUTHENTICATED: usize = 512;
/// Connections of callers that the hub has accepted. Further ones count as unauthenticated.
pub const MAX_CONNECTIONS: usize = 4096;
/// Requests at once on one HTTP/2 connection. An API server allows as many.
pub const MAX_REQUESTS_PER_CONNECTION: u32 = 250;
/// Upgraded connections, such as those of `exec` and `port-forward`.
pub const MAX_UPGRADES: usize = 1024;
/// Leaves room for an OIDC token that lists hundreds of groups.
pub const MAX_HEADER_BYTES: u32 = 128 << 10;
/// A request body that the gateway reads. An API server takes 3 MiB, and its own refusal is the clearer one.
pub const MAX_BODY_BYTES: usize = 4 << 20;
/// One answer of a member or the hub that the gateway reads, such as a page of a list.
pub const MAX_ANSWER_BYTES: usize = 64 << 20;
/// The objects that one list holds in memory at a time.
pub const MAX_PAGE_ITEMS: usize = 5000;
/// The events that a watch reads ahead of its client.
pub const WATCH_BUFFER: usize = 16;

/// For a TLS handshake, and for closing a connection.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Above the 90 s for which client-go keeps an idle connection, so that the client closes it first.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// The silence after which a client is asked whether it is still there.
pub const KEEP_ALIVE: Duration = Duration::from_secs(30);
/// For reading a whole body.
pub const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// For the hub to begin its answer. An API server gives up after 60 s itself.
pub const HUB_TIMEOUT: Duration = Duration::from_secs(75);
/// For a member to begin its answer to a read.
pub const MEMBER_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a DELETE waits for our finalizer.
pub const DELETE_WAIT: Duration = Duration::from_secs(10);
/// How long versions and owners are remembered once nobody lists or watches.
pub const MEMORY: Duration = Duration::from_secs(300);
