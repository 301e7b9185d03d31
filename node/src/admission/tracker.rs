//! How a job stands while the node has it in hand.

use keryx_messaging::jobs::MAX_PROGRESS;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// Shared by a job's task, its skill, and whoever looks at the job or cancels it.
#[derive(Default)]
pub(crate) struct Tracker {
    pub(crate) stage: Mutex<Stage>,
    /// The latest report, as JSON text.
    pub(crate) progress: watch::Sender<Option<String>>,
    /// Set once its skill has been called, or will not be. The next job of its line may then start.
    pub(crate) begun: CancellationToken,
    pub(crate) cancelled: CancellationToken,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Stage {
    #[default]
    Queued,
    NeedsApproval,
    Running,
}

impl Tracker {
    /// Replaces the last report. One that is too long becomes a string with its beginning.
    pub(crate) fn report(&self, progress: &Value) {
        let mut text = progress.to_string();
        if text.len() > MAX_PROGRESS {
            // Quoting at most doubles JSON text, and the quotes and the ellipsis take five bytes.
            let end = text.floor_char_boundary((MAX_PROGRESS - 5) / 2);
            text = Value::from(format!("{}…", &text[..end])).to_string();
        }
        self.progress.send_replace(Some(text));
    }

    pub(crate) fn latest(&self) -> Option<String> {
        self.progress.borrow().clone()
    }
}
