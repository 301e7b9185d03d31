//! Parsing the text that people write. It is internal to Keryx, and does no I/O.

mod encoding;
mod names;
mod parse;
mod values;

pub use encoding::*;
pub use names::*;
pub use parse::*;
pub use values::*;
