//! The arguments for names, owners, invitations, approvals and evidence.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use keryx_node::{ProofForm, SkillSet};

use super::{seconds, word};

#[derive(Args)]
pub(crate) struct DomainArgs {
    pub(crate) name: String,
    /// Such as example.com
    pub(crate) domain: Option<String>,
    /// Make it a did:web, which stays the same when the key changes
    #[arg(long, requires = "domain")]
    pub(crate) web: bool,
    /// Where it is below the domain; / is the domain itself [default: agents/NAME]
    #[arg(long, requires = "domain")]
    pub(crate) path: Option<String>,
    /// Also give it the ANP handle HANDLE.DOMAIN
    #[arg(long, requires = "domain")]
    pub(crate) handle: Option<String>,
    /// How its document is signed: sdk, which every ANP SDK reads, or w3c [default: sdk]
    #[arg(long, value_name = "FORM", requires = "domain", value_parser = word::<ProofForm>)]
    pub(crate) proof: Option<ProofForm>,
    /// Give the name up
    #[arg(long, conflicts_with = "domain")]
    pub(crate) deactivate: bool,
    /// Write the documents below this folder, the root of a static web server
    #[arg(long, value_name = "DIR")]
    pub(crate) out: Option<PathBuf>,
}

#[derive(Subcommand)]
pub(crate) enum OwnerCommand {
    /// Make an owner's key file; needs no node
    New {
        key: PathBuf,
        /// Name the owner did:web:DOMAIN
        #[arg(long)]
        domain: Option<String>,
        /// Write its DID document below this folder, the root of that domain's web server
        #[arg(long, value_name = "DIR", requires = "domain")]
        out: Option<PathBuf>,
        /// Encrypt it with a passphrase
        #[arg(long)]
        encrypt: bool,
    },
    /// Print an owner's DIDs; needs no node
    Show {
        key: PathBuf,
        /// Write its DID document below this folder
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// Print a credential for an agent, or with --role member for a node; needs no node
    Issue {
        key: PathBuf,
        /// Its did:key; or its name, which a running node looks up
        did: String,
        #[arg(long, value_name = "NAME", value_delimiter = ',')]
        role: Vec<String>,
        /// How long it is valid [default: 90 days]
        #[arg(long, value_name = "SECS", value_parser = seconds)]
        ttl: Option<f64>,
    },
    /// Cut an agent or a node off, for good, and have the running node spread that
    Revoke {
        key: PathBuf,
        /// Its did:key; or its name, which a running node looks up
        did: String,
        /// Only print the revocation, for `keryx owner publish` on another machine
        #[arg(long)]
        offline: bool,
    },
    /// Have the running node spread a revocation that was made offline
    Publish {
        /// The revocation's text, or a file that holds it
        revocation: String,
    },
}

#[derive(Args)]
pub(crate) struct InviteArgs {
    /// How many agents may accept it [default: 1]
    #[arg(long, value_name = "N")]
    pub(crate) uses: Option<u32>,
    /// How long it can be accepted [default: 7 days]
    #[arg(long, value_name = "SECS", value_parser = seconds)]
    pub(crate) ttl: Option<f64>,
    /// The skills that it gives, or none for only messages and files [default: all]
    #[arg(long, value_name = "A,B|none", value_parser = skill_set)]
    pub(crate) skills: Option<SkillSet>,
    /// Make this invitation void instead
    #[arg(long, value_name = "INVITATION", conflicts_with_all = ["uses", "ttl", "skills"])]
    pub(crate) cancel: Option<String>,
}

#[derive(Args)]
pub(crate) struct AcceptArgs {
    /// The invitation; - reads it from standard input
    #[arg(required = true)]
    pub(crate) invitation: Vec<String>,
    /// A nickname for the inviter
    #[arg(long, value_name = "NICK")]
    pub(crate) name: Option<String>,
    /// What the inviter may call you, or none [default: the agent's name; for default, your login name]
    #[arg(long, value_name = "NAME")]
    pub(crate) my_name: Option<String>,
    /// The skills that the inviter may call, besides sending messages and files [default: none]
    #[arg(long, value_name = "A,B|all", value_parser = skill_set)]
    pub(crate) skills: Option<SkillSet>,
}

#[derive(Subcommand)]
pub(crate) enum ContactCommand {
    /// List the --as agent's contacts, and the skills that each may call
    List,
    /// Make the name that a contact has offered its nickname
    Adopt {
        /// Its DID, or the name that it has offered
        who: String,
        /// Give it this nickname instead
        #[arg(long, value_name = "NICK")]
        name: Option<String>,
    },
    /// Set the skills that a contact may call
    Limit {
        /// Its DID or nickname
        who: String,
        /// The skills, or none for only messages and files
        #[arg(long, value_name = "A,B|none|all", value_parser = skill_set)]
        skills: SkillSet,
    },
    /// End a contact, and let nothing of it in, mail included
    Remove {
        /// Its DID or nickname
        who: String,
    },
}

#[derive(Subcommand)]
pub(crate) enum ApprovalCommand {
    /// List the calls that wait, for every agent
    List,
    /// Let a call run
    Approve { id: String },
    /// Refuse a call
    Reject { id: String },
}

#[derive(Subcommand)]
pub(crate) enum AuditCommand {
    /// Print the --as agent's log as JSON Lines, with a signed end
    Export,
    /// Check an export for any edit or gap; needs no node
    Verify {
        /// The file, or one for each node of an agent with replicas; - is standard input
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Fail unless this did:key, or a replica of it, has signed each
        #[arg(long, value_name = "DID")]
        signer: Option<String>,
    },
}

#[derive(Args)]
pub(crate) struct VerifyArgs {
    /// The file; - is standard input
    pub(crate) file: PathBuf,
    /// Fail unless this did:key has signed it
    #[arg(long, value_name = "DID")]
    pub(crate) signer: Option<String>,
}

pub(super) fn skill_set(text: &str) -> Result<SkillSet, String> {
    text.parse().map_err(|error: keryx_node::Error| error.message().into())
}
