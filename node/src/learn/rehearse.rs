//! Trying the operator's routine on made-up values before it is added, to see where it sends labelled data.

use keryx_labels::Source;
use keryx_messaging::{Code, Result};
use keryx_meta_protocol::{Script, SkillFailure, samples, worker::Report};
use serde_json::{Value, json};

use super::reading::Reading;
use crate::{
    agents::Profile,
    protocol::Protocol,
    workers::{Execution, Workers},
};

/// Fails if the routine gives a skill what that is not cleared for. No skill runs. A branch that these values
/// do not reach is checked only when a request does.
pub(crate) async fn rehearse(
    workers: &Workers,
    profile: &Profile,
    protocol: &Protocol,
    script: &Script,
) -> Result<()> {
    if !profile.labels.is_in_use && protocol.labelled.is_empty() {
        return Ok(());
    }
    let text = json!({"type": "string"});
    let schema = protocol.document.schemas().map_or(&text, |schemas| &schemas.request);
    for (variant, request) in samples(schema).iter().enumerate() {
        let mut reading = Reading::default();
        let watched = reading.watch(&Source::Request, &protocol.labelled.mark(request));
        let skills = profile.tools().map(|(name, _)| name.clone()).collect();
        let (mut execution, mut report) =
            Execution::start(workers, script, Some(request), watched, skills).await?;
        while let Report::Call(skill, input) = report {
            reading.note(std::mem::take(&mut execution.read));
            let served = profile.skill(&skill)?;
            let Some(handling) = profile.labels.of(&skill) else { return Ok(()) };
            let refused = |error: keryx_messaging::Error| {
                Code::InvalidInput.because(format_args!("the routine was refused: {}", error.message()))
            };
            handling.labels.check_written(&skill, &input, &reading.taint).map_err(refused)?;
            let result = samples(&served.interface_as_tool().output)[variant].take();
            // Without a schema the value is a text, and all of it would count as read.
            let marks = if result.is_object() || result.is_array() || handling.labels.result.is_whole() {
                handling.labels.result.mark(&result)
            } else {
                Default::default()
            };
            let answer = (Ok::<Value, SkillFailure>(result), reading.watch(&Source::Skill(skill), &marks));
            report = execution.resume(&answer).await?;
        }
        execution.finish(workers);
    }
    Ok(())
}
