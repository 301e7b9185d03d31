//! How agents are found: signed records and cards, the stores that validate them, lookups and skill search.
//!
//! Nothing here has a socket, a disk or a clock. The node hands in what it received and the time.

mod card;
mod directory;
mod entry;
mod listing;
mod record;
mod records;
mod replicas;
mod search;
mod tenure;
mod verdict;
mod walk;
mod words;

pub use card::{Card, CardProtocol, CardSkill, TUNNEL_PREFIX};
pub use directory::{Changes, Directory, DirectoryError, Posting, Slot};
pub use entry::Entry;
pub use listing::{Listing, ListingError, SkillSummary, Summary, Topic};
pub use record::{AgentRecord, Contact, Prekey, RecordError, record_key};
pub use records::{Held, RecordStore, Stored};
pub use replicas::{Replicas, Version};
pub use search::{Candidate, Catalogue, Found, Outcomes, Query, Ranked, Ranking, Scale, Vector};
pub use tenure::Tenure;
pub use verdict::Verdict;
pub use walk::Walk;
pub use words::{is_in_word, unaccented, words};
