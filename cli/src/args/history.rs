//! The arguments of `keryx history`.

use std::time::Duration;

use clap::{Args, Subcommand};
use keryx_node::Timestamp;

#[derive(Args)]
pub(crate) struct HistoryArgs {
    /// Only the conversation with this agent, or of this group
    #[arg(value_name = "WHO|GROUP")]
    pub(crate) with: Option<String>,
    /// Only the thread that this message is in
    #[arg(long, value_name = "ID")]
    pub(crate) thread: Option<String>,
    /// Only from this time on: 2030-01-31 (UTC), 2030-01-31T18:00:00+01:00, or an age such as 90m, 12h, 7d or 2w
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub(crate) since: Option<Timestamp>,
    /// Only up to this time, or to the end of this date
    #[arg(long, value_name = "TIME", value_parser = end_time)]
    pub(crate) until: Option<Timestamp>,
    /// Only messages with all of these words, whatever their case and accents
    #[arg(long, value_name = "WORDS")]
    pub(crate) search: Option<String>,
    /// Only the latest N
    #[arg(long, value_name = "N")]
    pub(crate) limit: Option<usize>,
    #[command(subcommand)]
    pub(crate) command: Option<HistoryCommand>,
}

#[derive(Subcommand)]
pub(crate) enum HistoryCommand {
    /// List the conversations, newest first
    List,
    /// Delete a conversation or one message, with the files that came in it
    Delete {
        #[arg(value_name = "WHO|GROUP|ID", required_unless_present = "all")]
        what: Option<String>,
        /// Delete the agent's whole history
        #[arg(long, conflicts_with = "what")]
        all: bool,
        /// Also acknowledge what is still in the inbox, which otherwise stays there
        #[arg(long)]
        ack: bool,
    },
    /// Keep the messages from now on
    On,
    /// Keep no new messages
    Off,
    /// Say whether history is on, and how large it is
    Status,
}

pub(super) fn end_time(text: &str) -> Result<Timestamp, String> {
    time(&format!("{}T23:59:59.999Z", text.trim())).or_else(|_| time(text))
}

pub(super) fn time(text: &str) -> Result<Timestamp, String> {
    let text = text.trim();
    for (unit, seconds) in [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400), ('w', 7 * 86_400)] {
        if let Some(count) = text.strip_suffix(unit).and_then(|count| count.parse::<u64>().ok()) {
            return Ok(Timestamp::now() - Duration::from_secs(count.saturating_mul(seconds)));
        }
    }
    let parse = |ending| serde_json::from_value(format!("{text}{ending}").into()).ok();
    ["", "Z", "T00:00:00Z"].into_iter().find_map(parse).ok_or_else(|| {
        "give a date such as 2030-01-31, a time such as 2030-01-31T18:00:00Z, or an age such as 12h or 7d"
            .into()
    })
}
