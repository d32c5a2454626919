//! What a sandbox remembers between runs. Change it only under the directory's lock.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::binaries::Binaries;
use crate::error::{Error, Result, cannot};
use crate::layout::{self, Layout};

pub(crate) const VERSION: u32 = 1;
pub(crate) const HUB: &str = "hub";
/// The name of the kubeconfig for the hub's API server. The hub's own kubeconfig is for the gateway.
pub const HUB_DIRECT: &str = "hub-direct";

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct State {
    pub version: u32,
    pub binaries: Binaries,
    /// The executable that provides the controller, `join` and the node simulator.
    pub federate: PathBuf,
    pub bare_members: bool,
    pub audit: bool,
    pub etcd_port: u16,
    pub etcd_peer_port: u16,
    pub controller_port: u16,
    pub dns_port: u16,
    /// Absent in a directory of format 1, until `up` picks one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway_port: Option<u16>,
    /// The same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tunnel_port: Option<u16>,
    /// The extra flags with which the controller last became ready.
    pub controller_args: Vec<String>,
    pub hub: Cluster,
    pub members: Vec<Cluster>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Cluster {
    /// 0 for the hub; members count from 1.
    pub number: u8,
    pub port: u16,
    /// Part of the etcd prefix, so raising it empties the cluster.
    pub wipes: u32,
    /// Whether `up` ever joined the member. This stays set, so that a resume does not undo the user's `unjoin`.
    pub joined: bool,
    /// The federation that the member dials in to, if `up` has joined it through an agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent_of: Option<String>,
    /// A directory with its own Kubernetes servers, of another version than the rest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub servers: Option<PathBuf>,
}

impl Cluster {
    pub fn new(number: u8, port: u16) -> Self {
        Self { number, port, wipes: 0, joined: false, agent_of: None, servers: None }
    }

    /// One of the Kubernetes servers, in this cluster's version.
    pub fn server(&self, usual: &Path) -> PathBuf {
        self.servers
            .as_ref()
            .zip(usual.file_name())
            .map_or_else(|| usual.to_owned(), |(dir, name)| dir.join(name))
    }

    pub fn is_hub(&self) -> bool {
        self.number == 0
    }

    pub fn name(&self) -> String {
        if self.is_hub() { HUB.to_owned() } else { format!("member-{}", self.number) }
    }
}

impl State {
    pub fn load(layout: &Layout) -> Result<Self> {
        Self::load_if_present(layout)?.ok_or_else(|| Error::NoSandbox(layout.root().to_owned()))
    }

    pub fn load_if_present(layout: &Layout) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }

        let path = layout.state();
        let text = match std::fs::read_to_string(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(cannot("read", &path))?,
        };
        let unusable = |reason| Error::State { path: path.clone(), reason };
        let Versioned { version } = serde_json::from_str(&text).map_err(|e| unusable(e.to_string()))?;
        if version != VERSION {
            return Err(unusable(format!("it has version {version}, and this program reads {VERSION}")));
        }
        serde_json::from_str(&text).map_err(|e| unusable(e.to_string()))
    }

    pub fn save(&self, layout: &Layout) -> Result<()> {
        let text = serde_json::to_string_pretty(self)
            .map_err(|error| Error::State { path: layout.state(), reason: error.to_string() })?;
        layout::write(&layout.state(), &text)
    }

    pub fn clusters(&self) -> impl Iterator<Item = &Cluster> {
        std::iter::once(&self.hub).chain(&self.members)
    }

    pub fn ports(&self) -> Vec<u16> {
        let shared = [self.etcd_port, self.etcd_peer_port, self.controller_port, self.dns_port];
        self.clusters()
            .map(|cluster| cluster.port)
            .chain(shared)
            .chain(self.gateway_port)
            .chain(self.tunnel_port)
            .collect()
    }

    /// A member's place in `members`.
    pub fn position(&self, name: &str) -> Result<usize> {
        self.members.iter().position(|member| member.name() == name).ok_or_else(|| Error::UnknownMember {
            name: name.to_owned(),
            known: self.members.iter().map(Cluster::name).collect::<Vec<_>>().join(", "),
        })
    }

    pub fn member(&self, name: &str) -> Result<&Cluster> {
        Ok(&self.members[self.position(name)?])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_releases_state_opens_whole() {
        let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../e2e/compatibility/1/sandbox");
        let layout = Layout::new(&dir).unwrap();
        let stored: serde_json::Value =
            serde_json::from_slice(&std::fs::read(layout.state()).unwrap()).unwrap();
        assert_eq!(serde_json::json!(State::load(&layout).unwrap()), stored);
    }
}
