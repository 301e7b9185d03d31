//! Learning routines from what a model did: recorded exchanges, the mappings that explain them, and
//! the guards that keep a routine to inputs like those it was verified on.

mod derive;
mod doubt;
mod frame;
mod guard;
mod lesson;
mod tolerance;

pub use derive::{MAJORITY, derive, derive_despite_mistakes};
pub use doubt::doubt;
pub use frame::Frame;
pub use guard::{Fit, Guard};
pub use lesson::{Evidence, Learned, Lesson, MOST_TRIES, Origin, State};
pub use tolerance::{Rewording, Tolerance, freely_worded, rewordings};

pub use crate::{
    exchange::{Exchange, Outcome, Step, close, same},
    mapping::{Mapping, Transfer},
};
