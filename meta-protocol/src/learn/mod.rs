//! Learning routines from what a model did: recorded exchanges, the mappings that explain them, and
//! the guards that keep a routine to inputs like those it was verified on.

mod derive;
mod guard;
mod lesson;

pub use derive::{MAJORITY, derive, derive_despite_mistakes};
pub use guard::{Fit, Guard};
pub use lesson::{Evidence, Learned, Lesson, Origin, State};

pub use crate::{
    exchange::{Exchange, Outcome, Step, close, same},
    mapping::Mapping,
};
