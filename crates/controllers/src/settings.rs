//! How the operator wants the controller to behave.

use federate_api::Mode;
use federate_informer::Timing;

/// The controller's flags.
#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    /// For objects whose Namespace does not say.
    pub default_placement: Mode,
    /// What a DELETE with no options does to the copies.
    pub default_deletion: DefaultDeletion,
    /// When a member counts as offline.
    pub timing: Timing,
}

/// What a DELETE with no options does to the copies. kubectl and Helm always say which they want.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DefaultDeletion {
    /// They stay, and are released.
    #[default]
    Orphan,
    /// They are deleted.
    Cascade,
}
