//! Topics, as rules name them: among the skills, as `topic:NAME`.

use keryx_messaging::Result;
use keryx_text::check_name;

/// No skill's name has a colon.
const PREFIX: &str = "topic:";

/// What a rule lists to let its callers subscribe to a topic.
pub fn topic_right(topic: &str) -> String {
    format!("{PREFIX}{topic}")
}

/// The topic that a name in a list of skills stands for, if it stands for one.
pub fn topic_of(name: &str) -> Option<&str> {
    name.strip_prefix(PREFIX)
}

/// Checks a name in a list of skills.
pub(crate) fn check_right(name: &str) -> Result<()> {
    topic_of(name).map_or_else(|| check_name("a skill", name), |topic| check_name("a topic", topic))
}
