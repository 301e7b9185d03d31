//! The arguments for groups and their votes.

use clap::{Subcommand, ValueEnum};

use super::seconds;

#[derive(Subcommand)]
pub(crate) enum GroupCommand {
    /// Make a group, with the --as agent as its admin
    Create {
        name: String,
        /// Whom to invite
        #[arg(value_name = "WHO")]
        members: Vec<String>,
        /// Let newcomers read what was said before they were added
        #[arg(long)]
        share_history: bool,
    },
    /// Invite agents, or change the role of members
    Add {
        group: String,
        #[arg(required = true)]
        who: Vec<String>,
        /// What they may do [default: member]
        #[arg(long, value_enum)]
        role: Option<MemberRole>,
    },
    /// Take members out, and give the rest new keys
    Remove {
        group: String,
        #[arg(required = true)]
        who: Vec<String>,
    },
    /// Accept an invitation
    Join { group: String },
    /// Leave a group, or decline an invitation
    Leave { group: String },
    /// List the groups and invitations
    List {
        /// Also the groups that the agent has left or was removed from
        #[arg(long)]
        all: bool,
    },
    /// Show a group's members, and what waits
    Show { group: String },
    /// Change a group's name, its deputy, or what newcomers may read
    #[command(arg_required_else_help = true)]
    Update {
        group: String,
        /// Its new name
        #[arg(long)]
        name: Option<String>,
        /// Whether those who are added from now on may read what came before
        #[arg(long, value_enum, value_name = "on|off")]
        share_history: Option<Switch>,
        /// The member that can take over from a lost admin, or none
        #[arg(long, value_name = "WHO")]
        deputy: Option<String>,
    },
    /// Make another member the admin
    HandOver { group: String, who: String },
    /// Become the admin of a group whose deputy the agent is
    TakeOver { group: String },
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum MemberRole {
    /// Writes and votes
    Member,
    /// Only reads
    Reader,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Switch {
    On,
    Off,
}

#[derive(Subcommand)]
pub(crate) enum VoteCommand {
    /// Put a question to a group
    Open {
        group: String,
        question: String,
        /// What a ballot can be for; give at least two
        #[arg(long = "option", required = true, num_args = 1.., value_name = "TEXT")]
        options: Vec<String>,
        /// A member's weight, if it is not 1
        #[arg(long = "weight", value_name = "WHO=N", value_parser = weight)]
        weights: Vec<(String, u64)>,
        /// The weight that must be cast for there to be a winner
        #[arg(long, default_value_t = 0, value_name = "N")]
        quorum: u64,
        /// The time to the deadline, unless all vote sooner [default: 7 days]
        #[arg(long, value_name = "SECS", value_parser = seconds)]
        ttl: Option<f64>,
    },
    /// Cast a signed ballot, in place of any earlier one
    Cast {
        vote: String,
        #[arg(allow_negative_numbers = true)]
        option: String,
    },
    /// Show how a vote stands; with --json, a result that `keryx verify` checks
    Show { vote: String },
    /// List a group's votes
    List { group: String },
}

fn weight(text: &str) -> Result<(String, u64), String> {
    let parsed =
        text.rsplit_once('=').and_then(|(who, weight)| Some((who.into(), weight.trim().parse().ok()?)));
    parsed.ok_or_else(|| "write a member and a whole number, such as ann=3".into())
}
