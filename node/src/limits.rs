//! Every bound that an operator can change.

use std::time::Duration;

use keryx_identity::Blob;
use keryx_messaging::{Code, Error, Result, inbox::Room, mailbox::Quota};
use keryx_meta_protocol::{
    SandboxLimits,
    json::{self, JsonError},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const MIB: u64 = 1024 * 1024;
/// What a frame holds besides one body: an envelope's keys and record, receipts, a page's slack.
const FRAME_OVERHEAD: usize = 2 * MIB as usize + 256 * 1024;

/// A node's limits: the `[limits]` table of `keryx.toml`. Errors name the one that was hit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// The body of a message, request or reply. Default 4 MiB: each is held whole in memory.
    pub body_bytes: usize,
    /// One file. Default 4 GiB, and at most 32 GiB; its manifest takes 128 KiB of a message for each GiB.
    pub file_bytes: u64,
    /// Nesting of JSON. Default 100, and at most 120, below what the parser itself allows.
    pub json_depth: usize,
    /// Unsettled messages of one agent. Default 1 GiB; beyond it, `send` is refused.
    pub outbox_bytes: u64,
    /// Unacknowledged messages from allowed senders, for one agent. Default 1 GiB; beyond it,
    /// messages wait with their senders and mailboxes.
    pub inbox_bytes: u64,
    /// The same for strangers, whom only the default agent hears. Default 64 MiB.
    pub stranger_bytes: u64,
    /// Unacknowledged files of one agent. Default 16 GiB; beyond it, a file is refused.
    pub inbox_file_bytes: u64,
    /// What the log of one group keeps, for members that were off and for newcomers. Default 512 MiB: sixteen
    /// of the largest files. The oldest entries go first.
    pub group_bytes: u64,
    /// One agent's history with its contacts, and as much again with groups and topics. Default 1 GiB: over a million
    /// short messages. The oldest go first. Files do not count.
    pub history_bytes: u64,
    /// Its history with those whom no rule names. Default 64 MiB, as much as they can put in an inbox.
    pub history_stranger_bytes: u64,
    /// How long history keeps a message. Default 365 days, so that a yearly matter can be looked up.
    pub history_days: u64,
    /// Disk space that new mail must leave free. Default 64 MiB, so that a full disk can still
    /// record the acknowledgements that empty it.
    pub disk_reserve_bytes: u64,
    /// How long a mailbox host keeps an envelope. Default 7 days: a holiday.
    pub mail_days: u64,
    /// What a mailbox host keeps for one agent. Default 256 MiB.
    pub mailbox_bytes_per_agent: u64,
    /// What a mailbox host keeps in all. Default 16 GiB; choose it by the disk.
    pub mailbox_bytes: u64,
    /// Agents that a mailbox host registers. Default 20,000.
    pub mailbox_agents: u64,
    /// Connections that others may open, which also bounds a relay's clients. Default 2,048; keep
    /// it under the process's limit of open files. Beyond it, the address that has the most loses its newest.
    pub connections: u32,
    /// Agent records held for the DHT. Default 20,000, at about 3 KiB of memory each.
    pub records: usize,
    /// Search listings held for the DHT. Default 64 MiB of memory.
    pub directory_bytes: usize,
    /// The catalogue's entries that are held for the DHT, and this node's own copy of it, each. Default 64 MiB of memory.
    pub catalogue_bytes: usize,
    /// Programs and JavaScript routines running at once, each. Default 32; more calls wait their turn.
    pub concurrent_runs: usize,
    /// Heap of one routine. Default 16 MiB: a largest request, its reply and room to work.
    pub routine_memory_bytes: usize,
    /// Jumps and calls of one routine. Default 5 million: about 100 ms.
    pub routine_steps: u64,
    /// Skill calls of one routine, or of the model for one request. Default 32.
    pub routine_skill_calls: u32,
    /// Rounds of one negotiation. Default 8; agreeing on a typed skill takes 2.
    pub negotiation_rounds: u32,
    /// Calls made on behalf of a call, in a chain. Default 8.
    pub hops: u32,
    /// Model tokens of one call and all that are made on its behalf. Default 200,000.
    pub chain_tokens: u64,
    /// How long a call waits for approval, if its own deadline is not sooner. Default 3 days: a weekend.
    pub approval_secs: u64,
    /// One agent's audit log. Default 1 GiB: about a million calls without bodies. The oldest entries go first.
    pub audit_bytes: u64,
    /// One agent's receipts. Default 4 GiB: over a million. When that is full, priced calls are refused.
    pub receipt_bytes: u64,
    /// How long a receipt is kept. Default 400: a year, and the time to close its books.
    pub receipt_days: u64,
    /// The receipts that one partner may leave unsigned. Default 100: more than a few crashes lose.
    pub unsigned_receipts: u64,
    /// Revocations and changes of key held for the network. Default 1 million, at 400 bytes of disk each.
    pub notices: u64,
    /// How long an unused connection is kept, and a link is pinged after a call; a silent link is kept twice that. Default 60: the steps of one task share it.
    pub idle_secs: u64,
    /// How long a stopping node waits for calls in progress. Default 20: Kubernetes kills at 30, systemd at 90.
    pub drain_secs: u64,
    /// Model tokens in a day (UTC), read and written. Default 2 million: a few dollars to a few tens.
    pub model_tokens_per_day: u64,
    /// Those of them that one caller may use. Default 200,000: about a hundred answers.
    pub model_tokens_per_caller: u64,
    /// Those that all callers together may use whom no rule names. Default 500,000, so that
    /// strangers cannot use up what the others need.
    pub model_tokens_for_strangers: u64,
    /// One reply of the model, thinking included. Default 16,384. The first try gets at most 4,096.
    pub model_reply_tokens: u32,
    /// One call of the model, with its retries. Default 120 seconds.
    pub model_timeout_secs: u64,
    /// Calls of the model at once. Default 8; more wait their turn.
    pub model_calls_at_once: usize,
    /// Calls of the model for one request. Default 12.
    pub model_steps: u32,
    /// Documents that one agent keeps learned routines and exchanges for. Default 256; those without
    /// a routine go first, then those unused longest.
    pub learned_protocols: usize,
    /// The use of a learned routine at which the model first checks it. Default 25, and then at 4, 16
    /// and every 64 times that. With 0 it never does.
    pub routine_check_calls: u64,
    /// What bridges keep for one agent, such as whose each A2A task is. Default 256 MiB: about 150,000 tasks.
    pub bridge_bytes: u64,
    /// Callers of one agent's MCP command, each with a process. Default 32: about 2 GiB of Python or Node.
    pub mcp_processes: usize,
    /// Callers of one agent's MCP URL, each with a session. Default 256: each may hold two connections open.
    pub mcp_sessions: usize,
    /// How long an unused one of either is kept. Default 30 minutes, as long as a conversation.
    pub mcp_idle_secs: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body_bytes: 4 * MIB as usize,
            file_bytes: 4096 * MIB,
            json_depth: 100,
            outbox_bytes: 1024 * MIB,
            inbox_bytes: 1024 * MIB,
            stranger_bytes: 64 * MIB,
            inbox_file_bytes: 16 * 1024 * MIB,
            group_bytes: 512 * MIB,
            history_bytes: 1024 * MIB,
            history_stranger_bytes: 64 * MIB,
            history_days: 365,
            disk_reserve_bytes: 64 * MIB,
            mail_days: 7,
            mailbox_bytes_per_agent: 256 * MIB,
            mailbox_bytes: 16 * 1024 * MIB,
            mailbox_agents: 20_000,
            connections: 2048,
            records: 20_000,
            directory_bytes: 64 * MIB as usize,
            catalogue_bytes: 64 * MIB as usize,
            concurrent_runs: 32,
            routine_memory_bytes: 16 * MIB as usize,
            routine_steps: 5_000_000,
            routine_skill_calls: 32,
            negotiation_rounds: 8,
            hops: 8,
            chain_tokens: 200_000,
            approval_secs: 3 * 86_400,
            audit_bytes: 1024 * MIB,
            receipt_bytes: 4096 * MIB,
            receipt_days: 400,
            unsigned_receipts: 100,
            notices: 1_000_000,
            idle_secs: 60,
            drain_secs: 20,
            model_tokens_per_day: 2_000_000,
            model_tokens_per_caller: 200_000,
            model_tokens_for_strangers: 500_000,
            model_reply_tokens: 16_384,
            model_timeout_secs: 120,
            model_calls_at_once: 8,
            model_steps: 12,
            learned_protocols: 256,
            routine_check_calls: 25,
            bridge_bytes: 256 * MIB,
            mcp_processes: 32,
            mcp_sessions: 256,
            mcp_idle_secs: 1800,
        }
    }
}

impl Limits {
    pub(crate) fn check(&self) -> Result<()> {
        let ranges = [
            ("body_bytes", self.body_bytes as u64, 1..=256 * MIB),
            ("file_bytes", self.file_bytes, 0..=32 * 1024 * MIB),
            ("group_bytes", self.group_bytes, 64 * MIB..=u64::MAX),
            ("history_days", self.history_days, 1..=36_500),
            ("receipt_days", self.receipt_days, 35..=36_500),
            ("unsigned_receipts", self.unsigned_receipts, 1..=u64::MAX),
            ("json_depth", self.json_depth as u64, 1..=120),
            ("mail_days", self.mail_days, 1..=30),
            ("concurrent_runs", self.concurrent_runs as u64, 1..=256),
            ("routine_memory_bytes", self.routine_memory_bytes as u64, MIB..=4096 * MIB),
            ("routine_steps", self.routine_steps, 100_000..=1 << 40),
            ("negotiation_rounds", self.negotiation_rounds.into(), 2..=100),
            ("approval_secs", self.approval_secs, 1..=30 * 86_400),
            ("idle_secs", self.idle_secs, 1..=400),
            ("drain_secs", self.drain_secs, 0..=86_400),
            ("notices", self.notices, 1..=u64::MAX),
            ("model_reply_tokens", self.model_reply_tokens.into(), 64..=1_000_000),
            ("model_timeout_secs", self.model_timeout_secs, 1..=86_400),
            ("model_calls_at_once", self.model_calls_at_once as u64, 1..=1024),
            ("model_steps", self.model_steps.into(), 2..=100),
            ("mcp_processes", self.mcp_processes as u64, 1..=4096),
            ("mcp_sessions", self.mcp_sessions as u64, 1..=65_536),
            ("mcp_idle_secs", self.mcp_idle_secs, 1..=30 * 86_400),
            ("learned_protocols", self.learned_protocols as u64, 1..=65_536),
        ];
        let Some((name, value, range)) = ranges.iter().find(|(_, value, range)| !range.contains(value))
        else {
            return Ok(());
        };
        let least = range.start();
        let most = range.end();
        Err(Code::InvalidInput
            .because(format_args!("limits.{name} is {value}; it must be from {least} to {most}")))
    }

    pub(crate) fn check_body(&self, what: &str, bytes: usize) -> Result<()> {
        if bytes <= self.body_bytes {
            return Ok(());
        }
        let limit = self.body_bytes;
        Err(Code::TooLarge
            .because(format_args!("{what} has {bytes} bytes; the limit is {limit} (limits.body_bytes)")))
    }

    pub(crate) fn frame_bytes(&self) -> usize {
        self.body_bytes + FRAME_OVERHEAD
    }

    pub(crate) fn inbox(&self, disk: u64) -> Room {
        Room {
            allowed: self.inbox_bytes,
            strangers: self.stranger_bytes,
            body: self.body_bytes,
            file: self.file_bytes,
            files: self.inbox_file_bytes,
            disk,
        }
    }

    pub(crate) fn mailbox(&self) -> Quota {
        Quota {
            agents: self.mailbox_agents,
            bytes_per_agent: self.mailbox_bytes_per_agent,
            bytes: self.mailbox_bytes,
            retention: Duration::from_hours(24 * self.mail_days),
        }
    }

    pub(crate) fn sandbox(&self) -> SandboxLimits {
        SandboxLimits {
            memory: self.routine_memory_bytes,
            steps: self.routine_steps,
            // Twenty times what ordinary steps take, so that a busy machine does not trip it.
            time: Duration::from_nanos(self.routine_steps.saturating_mul(400)).max(Duration::from_secs(1)),
            skill_calls: self.routine_skill_calls,
            json_depth: self.json_depth,
        }
    }
}

impl Limits {
    /// Parses JSON within the limits on size and nesting. `what` names it in an error.
    pub fn parse_json(&self, what: &str, body: &[u8]) -> Result<Value> {
        self.check_body(what, body.len())?;
        json::parse(body, self.json_depth).map_err(|error| json_error(what, error))
    }

    /// Writes JSON within the same limits.
    pub(crate) fn write_json(&self, what: &str, value: &Value) -> Result<Blob> {
        json::check_depth(value, self.json_depth).map_err(|error| json_error(what, error))?;
        let body = serde_json::to_vec(value).map_err(|error| Code::Internal.because(error))?;
        self.check_body(what, body.len()).map(|()| body.into())
    }
}

fn json_error(what: &str, error: JsonError) -> Error {
    match error {
        JsonError::TooDeep(_) => {
            Code::TooLarge.because(format_args!("{what} was refused: {error} (limits.json_depth)"))
        }
        _ => Code::InvalidInput.because(format_args!("{what} was refused: {error}")),
    }
}
