//! Who gets in, to which skills, how often, and at what price. It is internal to Keryx, and has no socket, disk or clock.
//!
//! An agent's stored [`Rules`] are indexed as a [`Policy`]. [`Policy::at`] then decides on a [`Principal`] at a given time.

mod account;
mod decision;
mod file;
mod labels;
mod lease;
mod limit;
mod nicknames;
mod overview;
mod partners;
mod policy;
mod principal;
mod receipt;
mod rule;
mod rules;
mod skill_set;
mod statement;
mod topic;
mod who;

pub use account::Account;
pub use decision::Access;
pub use labels::{LabelRules, Sinks, SkillRule};
pub use lease::{Count, Lease, Loan};
pub use limit::{Bucket, Limit, StoredBucket};
pub use nicknames::Nicknames;
pub use overview::AccessRule;
pub use policy::Policy;
pub use principal::Principal;
pub use receipt::{Receipt, Trade};
pub use rule::{Act, Rule, RuleSource, Verdict};
pub use rules::Rules;
pub use skill_set::SkillSet;
pub use statement::{Period, Statement, StatementLine};
pub use topic::{topic_of, topic_right};
pub use who::{Owner, Who};
