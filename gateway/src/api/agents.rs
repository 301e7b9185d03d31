//! The JSON that sets agents up: their settings, tokens and connections.

use std::collections::BTreeMap;

use keryx_node::{Address, Audit, Did, SkillSet, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Makes an agent, or changes one. It has no `Debug`, as it may hold secrets.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AgentSettings {
    /// The name of a new agent.
    pub name: String,
    /// What it is for.
    pub description: Option<String>,
    /// The absolute path of its skills file.
    pub skills_file: Option<String>,
    /// What its model must and must not do.
    pub rules: Option<String>,
    /// The URL or the command line of the MCP server that it stands for. No shell reads a command.
    pub mcp: Option<String>,
    /// The URL of the A2A server that it stands for, or of that server's card.
    pub a2a: Option<String>,
    /// The URL of the description of the ANP agent that it stands for.
    pub anp: Option<String>,
    /// The URL of the Agora server that it stands for.
    pub agora: Option<String>,
    /// The URL or the absolute path of the OpenAPI document, or the `agents.json`, of the REST service that it stands for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub openapi: Option<String>,
    /// The URL of that service, in place of the one in its document.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// The folder in which an MCP command runs, and that of `on_message`.
    pub folder: Option<String>,
    /// Variables for an MCP command.
    pub env: BTreeMap<String, String>,
    /// Gives an MCP command only these folders and this network. Paths are relative to `folder`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confine: Option<Confine>,
    /// Headers for a server that has a URL.
    pub headers: BTreeMap<String, String>,
    /// The MCP tools to expose. With any of `tools`, `resources` and `prompts`, only what they name is; `*` names all.
    /// For a REST service, its operations or flows; the default is those that only read.
    pub tools: Option<Vec<String>>,
    /// The MCP resources to expose, by URI or by template.
    pub resources: Option<Vec<String>>,
    /// The MCP prompts to expose.
    pub prompts: Option<Vec<String>>,
    /// The absolute paths of the folders within which a host's MCP roots may lie; `*` allows any root.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub roots: Option<Vec<String>>,
    /// What `keryx agent add --login` has got from an MCP server behind OAuth.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub login: Option<super::Login>,
    /// Gives all callers one process or session of the MCP server, and so each other's state.
    pub share_session: Option<bool>,
    /// How a server of A2A 0.3's HTTP+JSON encodes files. Without it, file bytes are refused.
    pub file_bytes: Option<FileBytes>,
    /// The seconds for which its server may stay silent. The default is 300.
    pub backend_timeout: Option<f64>,
    /// Passes a repeated A2A `messageId` on to the server again.
    pub rerun_repeats: Option<bool>,
    /// Takes the server's tools, its card or its OpenAPI document as they are now.
    pub accept: bool,
    /// Has it stand for no server or program any more.
    pub detach: bool,
    /// The absolute path of its policy file. An empty one drops the file's rules.
    pub policy_file: Option<String>,
    /// Its owner's credential. An empty one has it show none.
    pub credential: Option<String>,
    /// Only when applying: a token that acts as it. That is its name, a dot, and at least 32 characters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// What its audit log is to hold.
    pub audit: Option<Audit>,
    /// The command line to run for each message, or the URL to post it to. No shell reads a command. An empty one
    /// turns that off. It replaces the three settings that follow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_message: Option<String>,
    /// The seconds that it may take for one message. The default is 300.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_message_timeout: Option<f64>,
    /// Variables for that command.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub on_message_env: BTreeMap<String, String>,
    /// Headers for that URL.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub on_message_headers: BTreeMap<String, String>,
    /// Whom to allow: each a DID, a nickname, a domain, `owner:DID`, `role:NAME@DID` or `anyone`.
    pub allow: Vec<String>,
    /// The skills that `allow` gives. The default is all.
    pub allow_skills: Option<SkillSet>,
    /// Whom the agent's program allows. It replaces the program's last list, and leaves the operator's rules.
    pub declared: Option<Vec<String>>,
    /// Whom to deny.
    pub deny: Vec<String>,
    /// Whose rules to drop, when an agent is changed.
    pub forget: Vec<String>,
}

/// How often a file's bytes are put in base64, in A2A 0.3's HTTP+JSON.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FileBytes {
    /// As the JavaScript SDK does.
    Once,
    /// As the Python SDK does.
    Twice,
}

/// Agents as they should be. Others are left alone.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Apply {
    /// Each one's whole settings.
    pub agents: Vec<AgentSettings>,
    /// Only says what would change.
    #[serde(default)]
    pub dry_run: bool,
    /// Fails as `unreachable`, and not as `invalid_input`, if an agent's server cannot be read.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tell_outages: bool,
}

/// What applying does to one agent.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Applied {
    /// Its name.
    pub name: String,
    /// Its address, once it exists.
    pub did: Option<Did>,
    /// `created`, `updated` or `unchanged`.
    pub action: String,
    /// The settings that differ.
    pub changes: Vec<String>,
}

/// A backup or an export to write, on the node's machine.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Archive {
    /// Its absolute path.
    pub file: String,
    /// What to encrypt it with. The default is the node's own passphrase, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passphrase: Option<String>,
}

/// A backup that was written.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Written {
    /// Its absolute path.
    pub file: String,
}

/// An export to read, on the node's machine.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Import {
    /// Its absolute path.
    pub file: String,
    /// Another name for the agent.
    pub name: Option<String>,
    /// The export's passphrase, if it is encrypted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passphrase: Option<String>,
    /// The absolute path of a skills file, in place of the one that the agent had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skills_file: Option<String>,
}

/// What makes a replica's node the agent's home.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Promotion {
    /// The absolute path of a backup of the home, or of an export of the agent, on the node's machine.
    pub file: String,
    /// Its passphrase, if it is encrypted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passphrase: Option<String>,
    /// Goes on even if the home answers.
    #[serde(default)]
    pub force: bool,
}

/// An agent that was removed or exported.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Removed {
    /// The name it had.
    pub name: String,
    /// The address it had.
    pub did: Did,
}

/// Asks for a token.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    /// Lets it do everything on this node, as the token in `api.token` can.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub admin: bool,
    /// A note on whom it is for.
    pub label: Option<String>,
}

/// A token that can be revoked.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Token {
    /// What to remove it by.
    pub id: String,
    /// The agent's name.
    pub agent: String,
    /// A note on whom it is for.
    pub label: Option<String>,
    /// When it was made.
    pub created: Timestamp,
    /// Whether it can do everything on the node that made it.
    #[serde(default)]
    pub admin: bool,
    /// The token, shown only when it is made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

/// A protocol in which a remote agent can be offered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// The Model Context Protocol.
    Mcp,
    /// Agent2Agent.
    A2a,
}

/// Asks for an endpoint that stands for a remote agent.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Connect {
    /// The remote agent.
    pub to: Address,
    /// The endpoint's protocol.
    pub kind: Kind,
    /// Also offers it on the public address, behind a token.
    #[serde(default)]
    pub share: bool,
    /// Takes the agent's MCP tools as they are now.
    #[serde(default)]
    pub accept: bool,
}

/// An endpoint that stands for a remote agent.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Connection {
    /// The remote agent.
    pub to: Did,
    /// The endpoint's protocol.
    pub kind: Kind,
    /// For programs on this machine. Its last part is a secret.
    pub url: String,
    /// For other machines, if it is shared.
    pub shared_url: Option<String>,
    /// What they send as `Authorization: Bearer`.
    pub token: Option<String>,
    /// MCP tools that have changed, and are withheld until they are accepted.
    pub changes: Vec<Change>,
    /// Why the agent could not be asked just now.
    pub problem: Option<String>,
}

/// A difference between what the operator accepted of an MCP server and what it says now.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    /// The tool's name, or none for the server's instructions.
    pub tool: Option<String>,
    /// As it was accepted; null for a new tool.
    pub before: Value,
    /// As it is now.
    pub after: Value,
}

/// One request of MCP.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct McpRequest {
    /// The agent that is to answer. Without one, the network's own tools do.
    pub to: Option<Address>,
    /// Such as `tools/call`.
    pub method: String,
    /// As in MCP.
    #[serde(default)]
    pub params: serde_json::Map<String, Value>,
}

/// What an MCP command is confined to.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected true, false, or a table of read, write and network")]
pub enum Confine {
    /// With `true`, to the system's own folders. With `false`, it is not confined.
    Wholly(bool),
    /// To those, and to what is listed.
    To(keryx_io::confine::Needs),
}
