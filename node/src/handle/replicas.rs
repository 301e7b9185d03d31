//! Serving one agent from several nodes.

use std::path::PathBuf;

use keryx_identity::Did;
use keryx_messaging::Result;

use super::{agent::Agent, node::Node};
use crate::{
    archive,
    status::replicas::{self, Replica},
};

impl Agent {
    /// The DID that others call it by. That is [`Agent::did`], except for a replica, which has a key of its own.
    pub fn address(&self) -> Did {
        self.state.profile().address()
    }

    /// Writes a file that [`Node::import_agent`] on another node makes a replica of, which then shares this agent's
    /// live calls. The file holds the replica's secret key, and not the agent's. It is encrypted with `passphrase`, or
    /// else with the node's, if that has one.
    pub async fn replicate(&self, file: impl Into<PathBuf>, passphrase: Option<&str>) -> Result<Replica> {
        let core = self.core().clone();
        let agent = self.at_home("has no replicas of its own")?.clone();
        let file = file.into();
        let passphrase = archive::passphrase(passphrase);
        let write = async move { archive::replica::write(&core, &agent, file, passphrase).await };
        let key = self.core().tasks.to_the_end(write).await?;
        self.replica(key)
    }

    /// Its replicas. Of a replica, this is only itself.
    pub fn replicas(&self) -> Vec<Replica> {
        replicas::of(Some(self.core().net.id), &self.state)
    }

    /// Cuts one replica off, for good. Returns how many other nodes hold the notice; with none, the node goes on trying.
    pub async fn revoke_replica(&self, key: Did) -> Result<usize> {
        let core = self.core().clone();
        let agent = self.at_home("has no replicas of its own")?.clone();
        self.core().tasks.to_the_end(async move { core.replication.revoke(&agent, key).await }).await
    }

    fn replica(&self, key: Did) -> Result<Replica> {
        self.replicas().into_iter().find(|replica| replica.key == key).ok_or_else(crate::tasks::stopping)
    }
}

impl Node {
    /// Imports a [replica's file](Agent::replicate), unless this node has that replica already, served or not. So it
    /// can be called at each start. An encrypted file opens with `passphrase`.
    pub async fn import_replica(&self, file: impl Into<PathBuf>, passphrase: Option<&str>) -> Result<()> {
        let core = self.core().clone();
        let file = file.into();
        let passphrase = archive::passphrase(passphrase);
        let import = async move { archive::agent::import_replica(&core, file, passphrase).await };
        self.core().tasks.to_the_end(import).await
    }

    /// Makes this node the home of an agent that it has a replica of. `file` is a backup of the home, or an export of
    /// the agent. Unless `force`, it refuses while the home answers. A former home that comes back gives the agent up.
    pub async fn promote(
        &self,
        name: &str,
        file: impl Into<PathBuf>,
        passphrase: Option<&str>,
        force: bool,
    ) -> Result<Agent> {
        let core = self.core().clone();
        let name = name.to_owned();
        let file = file.into();
        let passphrase = archive::passphrase(passphrase);
        let promote = async move { archive::promotion::promote(&core, &name, file, passphrase, force).await };
        Ok(Agent::new(self.clone(), self.core().tasks.to_the_end(promote).await?))
    }
}
