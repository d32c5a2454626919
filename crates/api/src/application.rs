//! The default placement, and what the mode `auto` records of a workload's application.

use std::{collections::BTreeSet, fmt, ops::Not, str::FromStr};

use serde::{Deserialize, Serialize};

/// How objects are placed when no policy says how.
#[derive(Serialize, Deserialize, Clone, Copy, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum DefaultPlacement {
    /// Each application is placed as its [`Shape`] requires.
    #[default]
    Auto,
    /// Each workload's replicas are divided on their own.
    Divided,
    /// Every member gets every object whole.
    Duplicated,
    /// Objects stay on the hub, unless a placed workload depends on them.
    None,
}

/// Text that names no [`DefaultPlacement`].
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a placement; use auto, divided, duplicated or none")]
pub struct InvalidPlacement(String);

impl FromStr for DefaultPlacement {
    type Err = InvalidPlacement;

    fn from_str(text: &str) -> Result<Self, InvalidPlacement> {
        match text {
            "auto" => Ok(Self::Auto),
            "divided" => Ok(Self::Divided),
            "duplicated" => Ok(Self::Duplicated),
            "none" => Ok(Self::None),
            _ => Err(InvalidPlacement(text.chars().take(64).collect())),
        }
    }
}

/// How an application must be spread to work as it would on one cluster.
#[derive(Serialize, Deserialize, Clone, Copy, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum Shape {
    /// It serves the cluster that it is in, so every member runs all of it.
    AddOn,
    /// It has one set of data, so one member runs it.
    Stateful,
    /// Its workloads may call each other, so each of its members runs some of every workload behind a Service.
    Together,
    /// Its workloads are divided on their own.
    #[default]
    Independent,
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::AddOn => "add-on",
            Self::Stateful => "stateful",
            Self::Together => "together",
            Self::Independent => "independent",
        })
    }
}

/// The part of a workload's placement record that describes its application.
///
/// Each workload stores its own. While they differ, the one with the highest revision counts.
#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq, Eq)]
pub struct ApplicationRecord {
    /// How the application is spread.
    pub shape: Shape,
    /// The members that run an application that is stateful or together, or whose policy has a count.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub members: BTreeSet<String>,
    /// The members that the last change of `members` left because they were lost, drained, full or exchanged. Workloads leave
    /// those without approval.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub vacated: BTreeSet<String>,
    /// The replicas of the smallest workload behind a Service. The application takes more members when this grows.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub width: u32,
    /// `KIND/NAME` of a workload that keeps the application from having more members. The application does not take more
    /// because this one is deleted or scaled to zero, since it may return.
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "limitedBy")]
    pub limited_by: Option<String>,
    /// Counts the changes of the other fields.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub revision: u32,
    /// This workload stays where it is until its move is approved.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub held: bool,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}
