//! What an operator sees of a running node besides its status: peers, refusals, negotiations, figures.

mod calls;
pub(crate) mod metrics;
pub(crate) mod peers;
mod refusals;
mod timelines;

pub(crate) use calls::{Calls, Serving};
pub use peers::Connected;
pub use refusals::Refusal;
pub(crate) use refusals::Refusals;
pub(crate) use timelines::Timelines;
pub use timelines::{Step, Timeline};

/// A peer's text is cut here, as hundreds are kept.
const LONGEST_TEXT: usize = 512;

fn cut(text: &str) -> String {
    text[..text.floor_char_boundary(LONGEST_TEXT)].into()
}
