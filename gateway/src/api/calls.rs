//! The JSON of searches, calls and Protocol Documents.

use std::collections::BTreeMap;

use data_encoding::{BASE64, HEXLOWER};
use keryx_node::{Address, ConversationId, Credential, Document, Hash, Trace, WebDid};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

/// An agent that a search has found. Its name, skills and description are its own word.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Match {
    /// Its address. That of an ANP agent outside the network is its own word too.
    pub did: String,
    /// Its name.
    pub name: String,
    /// The names of some of its skills, best match first.
    pub skills: Vec<String>,
    /// The description that matches best.
    pub description: String,
    /// Its domain name, if that domain agrees.
    pub web_did: Option<WebDid>,
    /// Its owner's credential, if that holds.
    pub credential: Option<Credential>,
    /// Whether it is open to the searcher by that agent's role, owner or domain.
    #[serde(default)]
    pub partner: bool,
    /// The skill that matches best, if any does.
    #[serde(default)]
    pub skill: Option<String>,
    /// The query's words that its best text has, in some form.
    #[serde(default)]
    pub matched: Vec<String>,
    /// Whether the search model finds that text near the query.
    #[serde(default)]
    pub by_meaning: bool,
    /// Whether its node answers now. Only the first results of a page are checked.
    #[serde(default)]
    pub online: Option<bool>,
    /// Those that vouch for it, of the searcher and its contacts.
    #[serde(default)]
    pub vouched_by: Vec<keryx_node::Did>,
    /// How this node's latest calls to it have ended. An agent's token is not shown that.
    #[serde(default)]
    pub outcomes: Option<keryx_node::Outcomes>,
    /// Whether more agents match after this page.
    #[serde(default)]
    pub more: bool,
    /// Why the search model has not had its full say, if so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// For an ANP agent outside the network, the URL of its description.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// For the same, the JSON Schema of each skill's request.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub inputs: BTreeMap<String, Value>,
}

impl Match {
    pub(crate) fn of_page(page: keryx_node::SearchPage, shows_outcomes: bool) -> Vec<Self> {
        let of = |found: keryx_node::Found| Self {
            did: found.did.to_string(),
            name: found.name,
            skills: found.skills,
            description: found.description,
            web_did: found.web_did,
            credential: found.credential,
            partner: found.partner,
            skill: found.skill,
            matched: found.matched,
            by_meaning: found.by_meaning,
            online: found.online,
            vouched_by: found.vouched_by,
            outcomes: found.outcomes.filter(|_| shows_outcomes),
            more: page.more,
            warning: page.warning.clone(),
            ..Self::default()
        };
        page.found.into_iter().map(of).collect()
    }
}

/// An agent that is vouched for, or that serves a document.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NamedAgent {
    /// Its address.
    pub did: Address,
}

/// A call: to a skill by name, under a Protocol Document, or with a task.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallRequest {
    /// The agent to call, unless `among` is given.
    pub to: Option<Address>,
    /// Calls any agent that serves `protocol` and is among these, as a rule names them. An empty list stands for
    /// the caller's contacts and its owner's agents. Only `anyone` lets the request go to a stranger.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub among: Option<Vec<String>>,
    /// The skill's name.
    pub skill: Option<String>,
    /// The document's hash.
    pub protocol: Option<Hash>,
    /// Any JSON; a string under a prose-only document.
    pub request: Box<RawValue>,
    /// Gives a stream's replies as one array, in one line.
    #[serde(default)]
    pub collect: bool,
    /// What the caller wants, in its own shape.
    pub task: Option<TaskSpec>,
    /// The most that it may cost, such as `0.25 EUR`. The default is what the agent's policy pays, or else nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_price: Option<keryx_node::Price>,
    /// The conversation that it is the next round of.
    pub conversation: Option<ConversationId>,
    /// The id of the call that this agent's program is serving, or its `KERYX_CHAIN`. It then shares that
    /// call's deadline, hops and model budget.
    pub within: Option<String>,
    /// The W3C `traceparent` that it is part of. The header of that name does the same.
    pub trace: Option<Trace>,
    /// The most model tokens for it, and for all calls that are made for it.
    pub budget: Option<u64>,
    /// Asks for a reply with a `proof`.
    #[serde(default)]
    pub signed: bool,
}

/// A task, as its file has it.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TaskSpec {
    /// Its name; the default is `task`.
    pub name: Option<String>,
    /// What is to be done.
    pub description: String,
    /// The JSON Schema of a request.
    pub input: Box<RawValue>,
    /// The JSON Schema of a reply.
    pub output: Box<RawValue>,
}

/// A request in natural language, or the answer to a question.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AskRequest {
    /// The agent to ask.
    pub to: Address,
    /// What is said.
    pub text: String,
    /// The most that it may cost, such as `0.25 EUR`. The default is what the agent's policy pays, or else nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_price: Option<keryx_node::Price>,
    /// The conversation that it is the next round of.
    pub conversation: Option<ConversationId>,
    /// The id of the call that this agent's program is serving, or its `KERYX_CHAIN`. It then shares that
    /// call's deadline, hops and model budget.
    pub within: Option<String>,
    /// The W3C `traceparent` that it is part of. The header of that name does the same.
    pub trace: Option<Trace>,
    /// The most model tokens for it, and for all calls that are made for it.
    pub budget: Option<u64>,
    /// Asks for a reply with a `proof`.
    #[serde(default)]
    pub signed: bool,
}

/// Negotiates a task's document now.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NegotiateRequest {
    /// The agent to negotiate with.
    pub to: Address,
    /// The task.
    pub task: TaskSpec,
}

/// A Protocol Document for an agent to serve.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewProtocol {
    /// Its exact text.
    pub text: String,
    /// JavaScript that defines `function handle(request, skills)`.
    pub routine: Option<String>,
}

/// A Protocol Document.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Protocol {
    /// Its name on the network.
    pub sha256: Hash,
    /// Its alias in Agora's library.
    pub sha1_base64: String,
    /// Its alias in Agora's draft.
    pub sha1_hex: String,
    /// From its front matter.
    pub name: String,
    /// From its front matter.
    pub description: String,
    /// Whether it has schemas, so that requests and replies are JSON rather than strings.
    pub typed: bool,
    /// Its exact text, when one document is asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

impl From<&Document> for Protocol {
    fn from(document: &Document) -> Self {
        Self {
            sha256: document.hash(),
            sha1_base64: BASE64.encode(&document.sha1()),
            sha1_hex: HEXLOWER.encode(&document.sha1()),
            name: document.name().into(),
            description: document.description().into(),
            typed: document.schemas().is_some(),
            text: None,
        }
    }
}
