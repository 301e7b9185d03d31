//! `keryx send --file`: handing the file to the node, and showing how far it has come.

use std::{path::Path, time::Duration};

use futures::TryStreamExt;
use indicatif::ProgressBar;
use keryx_gateway::api::Outgoing;
use keryx_io::file::io_error;
use keryx_node::{Code, Limits, Result, Sent};
use tokio_util::io::ReaderStream;

use super::{
    Invocation,
    target::{Target, Tracked},
};
use crate::{client::Client, output::as_bar};

/// Each read is a trip to another thread.
const READ_BYTES: usize = 1024 * 1024;
const REDRAW: Duration = Duration::from_millis(200);

/// Returns once the node has its own synced copy.
pub(super) async fn upload<T: Tracked>(
    it: &Invocation,
    client: &Client,
    to: &Target,
    path: &Path,
    options: Outgoing,
) -> Result<T> {
    let file = tokio::fs::File::open(path).await.map_err(|error| io_error(path, error))?;
    let metadata = file.metadata().await.map_err(|error| io_error(path, error))?;
    if metadata.is_dir() {
        return Err(Code::InvalidInput
            .because(format_args!("{} is a folder; pack it into one file first", path.display())));
    }
    if it.is_remote() {
        // Over a slow line, the node's refusal of an upload can be lost behind the file's bytes.
        client.get(&["agents", &it.agent]).one::<serde_json::Value>().await?;
    }
    let limit = client.get(&["limits"]).one::<Limits>().await?.file_bytes;
    if metadata.len() > limit {
        let cause = format!(
            "{} has {} bytes; the limit is {limit} (limits.file_bytes)",
            path.display(),
            metadata.len()
        );
        return Err(Code::TooLarge.because(cause));
    }
    let bar = it.output.spinner("copying it to the node".into());
    as_bar(&bar, metadata.len());
    let counted = bar.downgrade();
    let bytes = ReaderStream::with_capacity(file, READ_BYTES)
        .inspect_ok(move |bytes| counted.upgrade().iter().for_each(|bar| bar.inc(bytes.len() as u64)));
    let request = client.upload(&to.route(it, "file"), reqwest::Body::wrap_stream(bytes));
    let to = if let Target::Agent(address) = to { Some(address) } else { None };
    let request = request.with("to", to).with("name", path.file_name().map(|name| name.to_string_lossy()));
    request
        .with("content_type", options.content_type)
        .with("key", options.key)
        .with("ttl", options.ttl)
        .with("reply_to", options.reply_to)
        .one()
        .await
}

/// Keeps a bar up to date for as long as it is polled.
pub(super) async fn show_progress(
    it: &Invocation,
    client: &Client,
    message: Option<&Sent>,
    bar: &ProgressBar,
) -> std::convert::Infallible {
    if let Some((id, progress)) =
        message.and_then(|message| Some((message.id.to_string(), message.progress?)))
        && !bar.is_hidden()
    {
        as_bar(bar, progress.total);
        while let Ok(message) = client.get(&["agents", &it.agent, "outbox", &id]).one::<Sent>().await {
            bar.set_position(message.progress.map_or(0, |progress| progress.done));
            tokio::time::sleep(REDRAW).await;
        }
    }
    std::future::pending().await
}
