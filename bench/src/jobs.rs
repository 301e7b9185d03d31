//! Many durable calls that each take a second, against the time that their skill alone needs.

use std::time::Instant;

use futures::StreamExt;
use keryx_node::{JobState, Message};
use serde_json::json;

use crate::{
    error::Result,
    report::{Aim, heading, row},
    server::{JOB_CONCURRENCY, JOB_TIME, Server, TCP},
};

const JOBS: usize = 1000;

pub(crate) async fn run() -> Result<()> {
    let title = format!("{JOBS} jobs of a second each, with a concurrency of {JOB_CONCURRENCY}");
    heading(&title, "the skill's own time, with no gap between jobs");
    let folder = tempfile::tempdir()?;
    let server = Server::start(folder.path(), TCP, None).await?;
    let node = server.client(&folder.path().join("caller")).await?;
    let agent = node.default_agent();

    let started = Instant::now();
    let calls = (0..JOBS).map(|number| Message::call("job", &json!({"n": number, "text": ""})));
    agent.send_all(server.did, calls).await?;
    let replies = agent.inbox().take(JOBS).count().await;
    let seconds = started.elapsed().as_secs_f64();

    let jobs: Vec<_> = agent.jobs().collect().await;
    let done = jobs.iter().flatten().filter(|job| job.state == JobState::Done).count();
    if replies != JOBS || done != JOBS {
        return Err(format!("{replies} replies came, and {done} jobs are done").into());
    }
    let floor = JOB_TIME.as_secs_f64() * (JOBS / JOB_CONCURRENCY) as f64;
    row("from the first call to the last reply", (seconds, floor), "s", Aim::Under(15.0));
    node.close().await;
    Ok(())
}
