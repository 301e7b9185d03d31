//! A benchmark only prints its errors, so any error will do.

pub(crate) type Result<T> = std::result::Result<T, keryx_node::SkillError>;
