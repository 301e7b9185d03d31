//! The arguments that set agents up, and those that let other programs in.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use keryx_gateway::api::FileBytes;
use keryx_node::{Audit, Did, SkillSet};

use super::{DomainArgs, seconds, trust::skill_set, word};

#[derive(Subcommand)]
pub(crate) enum AgentCommand {
    /// Make an agent with a new DID
    Add(Box<AgentArgs>),
    /// Change an agent's settings, and read its skills file again
    Update(Box<AgentArgs>),
    /// Let someone call the agent and send it messages
    Allow {
        #[command(flatten)]
        rule: RuleArgs,
        /// Only these skills, in place of an earlier rule's or an invitation's; none is only messages [default: all]
        #[arg(long, value_name = "A,B", value_parser = skill_set)]
        skills: Option<SkillSet>,
    },
    /// Shut someone out; deny beats allow
    Deny(RuleArgs),
    /// Drop the allow or deny rule for someone
    Forget(RuleArgs),
    /// Say why a caller would be let in or refused
    Explain {
        name: String,
        /// Its DID or handle
        caller: String,
        /// The skill that it would call
        skill: Option<String>,
        /// The credential that it would show [default: the one that it last showed]
        #[arg(long, value_name = "FILE")]
        credential: Option<PathBuf>,
    },
    /// Show what the model's provider would be sent for a request; nothing is sent or run
    Preview(PreviewArgs),
    /// Give the agent a did:wba or did:web, or show the one that it has
    Domain(DomainArgs),
    /// Give the agent a new key and DID; its contacts and its mail follow
    Rotate { name: String },
    /// Tell the network, for good, that the agent's key is not to be trusted
    Revoke { name: String },
    /// List this node's agents
    List,
    /// Show an agent's skills and rules
    Show { name: Option<String> },
    /// Start new decryption keys, so that a stolen backup opens no later traffic
    Rekey { name: Option<String> },
    /// Stop serving an agent, and write it to a file with its keys and mail
    Export { name: String, file: PathBuf },
    /// Write a file that makes another node a replica, which shares the agent's live calls
    Replicate { name: String, file: PathBuf },
    /// List an agent's replicas, or revoke one
    Replicas {
        name: String,
        /// Cut the replica with this key off, for good
        #[arg(long, value_name = "KEY")]
        revoke: Option<Did>,
    },
    /// Make this node the home of an agent that it has a replica of
    Promote {
        name: String,
        /// A backup of the home, or an export of the agent
        file: PathBuf,
        /// Go on even if the home answers
        #[arg(long)]
        force: bool,
    },
    /// Become the home of an exported agent, or a replica
    Import {
        file: PathBuf,
        /// Another name for it on this node
        #[arg(long)]
        name: Option<String>,
        /// A TOML file of programs to serve here, in place of the one that it had
        #[arg(long, value_name = "FILE")]
        skills: Option<PathBuf>,
    },
    /// Delete an agent and its key from this node
    Remove {
        name: String,
        /// Also discard its unacknowledged and undelivered messages, and its audit log
        #[arg(long)]
        force: bool,
    },
}

/// Together they replace the command's earlier confinement.
#[derive(Args)]
pub(crate) struct ConfineArgs {
    /// Give an MCP command only the system's folders, and what the next three options list
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    pub(crate) confine: Option<bool>,
    /// Confine it, and let it read and run these files and folders
    #[arg(long, value_name = "PATHS", value_delimiter = ',')]
    pub(crate) confine_read: Vec<PathBuf>,
    /// Confine it, and let it change these
    #[arg(long, value_name = "PATHS", value_delimiter = ',')]
    pub(crate) confine_write: Vec<PathBuf>,
    /// Confine it, and let it connect to these TCP ports; all is any network
    #[arg(long, value_name = "PORTS", value_delimiter = ',')]
    pub(crate) confine_network: Vec<String>,
}

#[derive(Args)]
pub(crate) struct PreviewArgs {
    pub(crate) name: String,
    /// The DID or handle of the agent that would ask
    pub(crate) caller: String,
    /// What it would ask, or with --task the request as JSON
    pub(crate) request: String,
    /// The file of the task that the request is for
    #[arg(long, value_name = "FILE")]
    pub(crate) task: Option<PathBuf>,
    /// Go on as if this skill had returned this JSON; - reads it from standard input
    #[arg(long, num_args = 2, value_names = ["SKILL", "JSON"], allow_hyphen_values = true)]
    pub(crate) result: Vec<String>,
}

#[derive(Args)]
pub(crate) struct AgentArgs {
    pub(crate) name: String,
    /// A DID, a nickname, a domain, owner:DID, role:NAME@DID, or anyone. Until someone is allowed, the agent answers nobody
    #[arg(long, value_name = "WHO")]
    pub(crate) allow: Vec<String>,
    /// A TOML file of rules for skills, rates and periods, which is read again when it changes; none drops it
    #[arg(long, value_name = "FILE")]
    pub(crate) policy: Option<PathBuf>,
    /// Its owner's credential, from `keryx owner issue`; none drops it
    #[arg(long, value_name = "FILE")]
    pub(crate) credential: Option<PathBuf>,
    /// Keep an audit log: off, on, or bodies for requests and replies too
    #[arg(long, value_name = "WHAT", value_parser = word::<Audit>)]
    pub(crate) audit: Option<Audit>,
    /// A TOML file of programs to serve as skills
    #[arg(long, value_name = "FILE", group = "source")]
    pub(crate) skills: Option<PathBuf>,
    /// Run this command line for each message, or post it to this URL; the output is the reply; none turns it off
    #[arg(long, value_name = "CMD_OR_URL")]
    pub(crate) on_message: Option<String>,
    /// How long that may take for one message [default: 300]
    #[arg(long, value_name = "SECS", value_parser = seconds, requires = "on_message")]
    pub(crate) on_message_timeout: Option<f64>,
    /// A variable for that command; NAME alone takes its value from here
    #[arg(long, value_name = "NAME[=VALUE]", requires = "on_message")]
    pub(crate) on_message_env: Vec<String>,
    /// A header for that URL; ${NAME} in it is replaced by that variable
    #[arg(long, value_name = "NAME: VALUE", requires = "on_message")]
    pub(crate) on_message_header: Vec<String>,
    /// What the agent is for
    #[arg(long, value_name = "TEXT")]
    pub(crate) description: Option<String>,
    /// What its model must and must not do; routines are written from this too
    #[arg(long, value_name = "TEXT")]
    pub(crate) rules: Option<String>,
    /// Stand for an MCP server: its URL, or its command line in quotes
    #[arg(long, value_name = "CMD_OR_URL", group = "source")]
    pub(crate) mcp: Option<String>,
    /// Stand for the A2A server at this URL
    #[arg(long, value_name = "URL", group = "source")]
    pub(crate) a2a: Option<String>,
    /// Stand for the ANP agent whose description is at this URL
    #[arg(long, value_name = "URL", group = "source")]
    pub(crate) anp: Option<String>,
    /// Stand for the Agora server at this URL
    #[arg(long, value_name = "URL", group = "source")]
    pub(crate) agora: Option<String>,
    /// Stand for the REST service with this OpenAPI document, or for the flows of this agents.json
    #[arg(long, value_name = "URL_OR_FILE", group = "source")]
    pub(crate) openapi: Option<String>,
    /// That service's URL, in place of its document's; ${NAME} in it is replaced by that variable
    #[arg(long, value_name = "URL")]
    pub(crate) server: Option<String>,
    /// Expose only these MCP tools (and no resource or prompt that is not named), or REST operations; * is all
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub(crate) tools: Option<Vec<String>>,
    /// The same for MCP resources, by URI or template
    #[arg(long, value_name = "URIS", value_delimiter = ',')]
    pub(crate) resources: Option<Vec<String>>,
    /// The same for MCP prompts
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub(crate) prompts: Option<Vec<String>>,
    /// The folders of this machine within which a host's MCP roots may lie; * is any root [default: none]
    #[arg(long, value_name = "FOLDERS", value_delimiter = ',')]
    pub(crate) roots: Option<Vec<String>>,
    #[command(flatten)]
    pub(crate) login: LoginArgs,
    /// Give all callers one MCP process or session, and so each other's state
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    pub(crate) share_session: Option<bool>,
    /// How a server of A2A 0.3's HTTP+JSON puts files in base64: once (JavaScript SDK) or twice (Python SDK)
    #[arg(long, value_name = "HOW", value_parser = word::<FileBytes>)]
    pub(crate) file_bytes: Option<FileBytes>,
    /// A variable for an MCP command; NAME alone takes its value from here
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub(crate) env: Vec<String>,
    #[command(flatten)]
    pub(crate) confine: ConfineArgs,
    /// A header for a server's URL; ${NAME} in it is replaced by that variable
    #[arg(long, value_name = "NAME: VALUE")]
    pub(crate) header: Vec<String>,
    /// How long the server may stay silent [default: 300]
    #[arg(long, value_name = "SECS", value_parser = seconds)]
    pub(crate) backend_timeout: Option<f64>,
    /// Pass a repeated A2A messageId on to the server again
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    pub(crate) rerun_repeats: Option<bool>,
    /// Take the server's tools, its card or its OpenAPI document as they are now
    #[arg(long)]
    pub(crate) accept: bool,
    /// Stand for no server or program any more
    #[arg(long, conflicts_with_all = ["mcp", "a2a", "anp", "agora", "openapi"])]
    pub(crate) detach: bool,
}

#[derive(Args)]
pub(crate) struct RuleArgs {
    pub(crate) name: String,
    /// A DID, a nickname, a domain, owner:DID, role:NAME@DID, wba://HANDLE, or anyone
    #[arg(required = true)]
    pub(crate) who: Vec<String>,
}

#[derive(Subcommand)]
pub(crate) enum TokenCommand {
    /// Make a token that acts only as the --as agent; it is shown once
    Add {
        /// A note on whom it is for
        label: Option<String>,
        /// Let it do everything on this node, which includes running programs
        #[arg(long)]
        admin: bool,
    },
    /// List the --as agent's tokens
    List,
    /// Revoke a token, and end what is running under it
    Remove { id: String },
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("kind").required(true))]
pub(crate) struct ConnectArgs {
    pub(crate) did: String,
    /// As an MCP server
    #[arg(long, group = "kind")]
    pub(crate) mcp: bool,
    /// As an A2A server
    #[arg(long, group = "kind")]
    pub(crate) a2a: bool,
    /// Also offer it to other machines, on the --public address and behind a token
    #[arg(long)]
    pub(crate) share: bool,
    /// Take the agent's tools as they are now
    #[arg(long, conflicts_with = "a2a")]
    pub(crate) accept: bool,
    #[command(flatten)]
    pub(crate) start: Start,
}

#[derive(Args, Clone)]
pub(crate) struct Start {
    /// If no node runs, the one that is started enters the network through this peer
    #[arg(long, value_name = "ADDR")]
    pub(crate) join: Vec<String>,
}

/// OAuth for an MCP server.
#[derive(Args, Default)]
pub(crate) struct LoginArgs {
    /// Log in to the MCP server in a browser; the node then renews the tokens
    #[arg(long, requires = "mcp")]
    pub(crate) login: bool,
    /// The scopes to log in with [default: those that the server names]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', requires = "login")]
    pub(crate) scopes: Option<Vec<String>>,
    /// The OAuth client that you have registered, for a server that registers none by itself
    #[arg(long, value_name = "ID", requires = "login")]
    pub(crate) client_id: Option<String>,
    /// That client's secret; ${NAME} in it is replaced by that variable
    #[arg(long, value_name = "SECRET", requires = "client_id")]
    pub(crate) client_secret: Option<String>,
    /// The port on loopback that the browser comes back to [default: any]
    #[arg(long, value_name = "PORT", requires = "login")]
    pub(crate) login_port: Option<u16>,
}
