//! Members that dial in. `invite` stores an `invitation` and prints a `manifest`, and a controller calls `enrol` when the
//! agent arrives.

mod enrol;
mod invitation;
mod invite;
mod keys;
mod manifest;
mod objects;

pub use enrol::enrol;
pub use invitation::{Stored as StoredInvitation, discard as discard_invitation, list as invitations};
pub use invite::{Invite, Invited, invite};
pub use keys::{Revoked, revoke, rotate};
pub use objects::AgentObjects;
