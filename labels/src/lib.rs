//! Which data may go where. It is internal to Keryx, and has no socket, disk or clock.
//!
//! [`Places`] say which parts of a value have [`Labels`], and [`Marks`] are those parts of one value. A reader that
//! is not cleared for them gets [`StandIns`]. A reader that is cleared has a [`Taint`] on all that it then writes.

mod flow;
mod marks;
mod patterns;
mod places;
mod schema;
mod set;
mod skill;
mod stand_ins;
#[cfg(test)]
mod tests;
mod words;

pub use flow::{Chained, Sink, Source, Taint};
pub use marks::{Marks, withheld};
pub use patterns::Patterns;
pub use places::{Place, Places};
pub use set::{Clearance, Labels};
pub use skill::SkillLabels;
pub use stand_ins::{Restored, Secret, StandIns, Use, View, has_stand_in, stand_ins_in};
