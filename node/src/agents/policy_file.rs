//! Reading a policy file again when it changes.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use keryx_io::file::read_text;
use keryx_messaging::Result;

use super::{registry::Agents, state::AgentState};
use crate::{home::NICKNAMES, nicknames};

/// A file is read once it has been the same at two looks, so never while it is being written.
const LOOK: Duration = Duration::from_millis(250);

/// Of a policy file and of the nicknames, which may be what it lacks.
type Stamp = (PathBuf, [Option<(SystemTime, u64)>; 2]);

impl Agents {
    pub(crate) async fn watch_policy_files(self: Arc<Self>) {
        let mut last: HashMap<_, (Stamp, bool)> = HashMap::new();
        loop {
            tokio::time::sleep(LOOK).await;
            let mut now = HashMap::new();
            let files = self.with_policy_files();
            let names = if files.is_empty() { None } else { look(&self.home.path().join(NICKNAMES)).await };
            for (agent, path) in files {
                let own = look(&path).await;
                let stamp = (path, [own, names]);
                let was_read = last
                    .remove(&agent.did)
                    .filter(|(before, _)| *before == stamp)
                    .map(|(_, was_read)| was_read);
                if was_read == Some(false) {
                    let problem = self.reload_policy(&agent, stamp.0.clone()).await.err();
                    problem.iter().for_each(|error| {
                        tracing::warn!(
                            agent = agent.name,
                            error = error.message(),
                            "the policy file cannot be used"
                        )
                    });
                    *agent.policy_problem.lock() = problem.map(|error| error.message().into());
                }
                now.insert(agent.did, (stamp, was_read.is_some()));
            }
            last = now;
        }
    }

    async fn reload_policy(self: &Arc<Self>, agent: &Arc<AgentState>, path: PathBuf) -> Result<()> {
        let reading = path.clone();
        let source = self.tasks.blocking(move || read_text(&reading)).await?;
        if agent.profile().settings.policy.file.as_ref().is_some_and(|(_, text)| *text == source) {
            return Ok(());
        }
        let change = self.edit(agent, move |agents, parts| match parts.settings.policy.file.clone() {
            Some((current, _)) if Path::new(&current) == path => {
                parts.settings.policy.set_file(current, source, || nicknames::read(agents.home.path()))
            }
            _ => Ok(()),
        });
        change.await.inspect(|()| tracing::info!(agent = agent.name, "read the policy file again"))
    }
}

async fn look(path: &Path) -> Option<(SystemTime, u64)> {
    let file = tokio::fs::metadata(path).await.ok()?;
    Some((file.modified().ok()?, file.len()))
}
