//! Who gets in, to which skills, and how often. It is internal to Keryx, and has no socket, disk or clock.
//!
//! An agent's stored [`Rules`] are indexed as a [`Policy`]. [`Policy::at`] then decides on a [`Principal`] at a given time.

mod account;
mod decision;
mod file;
mod limit;
mod nicknames;
mod overview;
mod policy;
mod principal;
mod rule;
mod rules;
mod skill_set;
mod topic;
mod who;

pub use account::Account;
pub use decision::Access;
pub use limit::{Bucket, Limit, StoredBucket};
pub use nicknames::Nicknames;
pub use overview::AccessRule;
pub use policy::Policy;
pub use principal::Principal;
pub use rule::{Act, Rule, RuleSource, Verdict};
pub use rules::Rules;
pub use skill_set::SkillSet;
pub use topic::{topic_of, topic_right};
pub use who::{Owner, Who};
