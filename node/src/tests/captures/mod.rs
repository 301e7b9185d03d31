//! Links as each release spoke them, which every later one must understand.

mod tap;

pub(crate) use tap::tap;
