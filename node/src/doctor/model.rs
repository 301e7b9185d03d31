//! Trying a model with what the node needs of it: a tool call, that call's result, and a constrained reply.

use futures::future::join_all;
use keryx_identity::Did;
use keryx_messaging::Error;
use keryx_meta_protocol::{
    Interface,
    prompts::{Action, Toolbox},
};
use serde_json::json;

use super::{Finding, Verdict};
use crate::{
    core::Core,
    model::{Bill, Completion, Meter, Payer, Prompt, Role, ToolResult, ToolUse, Turn},
    skill::Chain,
};

const CHECK: &str = "model";
/// No model would guess it.
const LOCKER_CODE: u32 = 48_213;

/// Why a trial ended early.
enum Flaw {
    Failed(Error),
    Unfit { what: &'static str, advice: &'static str },
}

/// The trials count towards the day's budget, as the calls of `payer`.
pub(super) async fn try_all(core: &Core, payer: Did) -> Vec<Finding> {
    let trials = core.models.roles().map(|role| try_one(core, payer, role));
    join_all(trials).await.into_iter().flatten().collect()
}

async fn try_one(core: &Core, payer: Did, role: Role) -> Option<Finding> {
    let model = core.models.of(role)?;
    let name = model.name();
    // What callers' requests have shown may be about one skill's schema alone.
    model.advice();
    Some(match (trial(core, payer, role).await, model.advice()) {
        (Ok(()), None) => Finding::new(
            CHECK,
            Verdict::Ok,
            format_args!("{name} called a tool, and gave a constrained reply"),
        ),
        (Ok(()), Some(advice)) => {
            let detail = format_args!("{name} works, but only after it has refused a request");
            Finding::new(CHECK, Verdict::Warning, detail).advise(format_args!("At first {advice}"))
        }
        (Err(Flaw::Unfit { what, advice }), _) => {
            Finding::new(CHECK, Verdict::Warning, format_args!("{name} {what}")).advise(advice)
        }
        (Err(Flaw::Failed(error)), _) => {
            let cause = core.models.problem().unwrap_or_else(|| error.message().into());
            Finding::new(CHECK, Verdict::Failed, format_args!("{name}: {cause}")).advise(
                "Check its URL, name and key. If it names a parameter, change that in its settings in keryx.toml.",
            )
        }
    })
}

async fn trial(core: &Core, payer: Did, role: Role) -> Result<(), Flaw> {
    let meter = Meter::default();
    let chain = Chain::whole(&core.config.limits);
    let bill = Bill { payer: Payer::Own(payer), meter: &meter, chain: &chain };
    let ask = async |prompt: Prompt| match core.models.complete(bill, role, prompt).await {
        Ok(Completion { cut_off: true, .. }) => Err(Flaw::Unfit {
            what: "ran out of tokens in a short reply",
            advice: "Raise limits.model_reply_tokens, or set a lower `reasoning-effort` in its settings.",
        }),
        answer => answer.map_err(Flaw::Failed),
    };
    let object = |field: &str| json!({"type": "object", "properties": {field: {"type": "integer"}}, "required": [field], "additionalProperties": false});
    let toolbox = Toolbox::new(vec![Interface {
        name: "locker_code".into(),
        description: "Looks up the code of a locker.".into(),
        input: object("locker"),
        output: object("code"),
    }]);
    let question = r#"Look up the code of locker 7. Then write only JSON of the form {"code": NUMBER}."#;
    let mut prompt = Prompt::new("You answer with the help of tools.".into(), question.into());
    prompt.tools = toolbox.tools();
    prompt.tool_use = ToolUse::Required;

    let said = ask(prompt.clone()).await?;
    if !said.calls.iter().any(|call| matches!(toolbox.read(call), Ok(Action::Run(..)))) {
        return Err(Flaw::Unfit {
            what: "did not call the tool that it was asked to",
            advice: "Choose a model that is trained for tools, or set `tools = false` in its settings in keryx.toml.",
        });
    }
    let expected = json!({"code": LOCKER_CODE});
    let results = said.calls.iter().map(|call| ToolResult::new(&call.id, expected.to_string())).collect();
    prompt.turns.extend([Turn::Model(said), Turn::Results(results)]);
    prompt.tool_use = ToolUse::Closed;
    prompt.schema = Some(object("code"));
    if ask(prompt).await?.json().ok() != Some(expected) {
        return Err(Flaw::Unfit {
            what: "called a tool, but did not give its result in the JSON that it was asked for",
            advice: "Choose a stronger model, or a server that can constrain replies to a JSON Schema.",
        });
    }
    Ok(())
}
