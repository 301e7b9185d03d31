//! `keryx verify`.

use std::path::Path;

use keryx_io::file::read_text;
use keryx_meta_protocol::json;
use keryx_node::{Answer, Code, Did, Limits, Result};
use serde_json::{Value, json};

use super::{Invocation, receipt, vote};
use crate::{
    args::VerifyArgs,
    input,
    output::{Outcome, inline, rows},
};

pub(super) async fn verify(it: &Invocation, VerifyArgs { file, signer }: VerifyArgs) -> Outcome {
    let text = match file == Path::new("-") {
        true => input::text("-".into()).await?,
        false => match read_text(&file) {
            // Only receipts come in such numbers.
            Err(error) if error.code() == Code::TooLarge => {
                return receipt::verify_lines(it, &file, signer).await;
            }
            text => text?,
        },
    };
    if receipt::is_evidence(&text) {
        return receipt::verify(it, &text, &file, signer);
    }
    let wrong = |cause: &str| Code::InvalidInput.because(format_args!("{}: {cause}", file.display()));
    let fields: Value =
        serde_json::from_str(&text).map_err(|error| wrong(&format!("it is not JSON: {error}")))?;
    if fields.get("vote").is_some() {
        let vote = serde_json::from_str(&text)
            .map_err(|error| wrong(&format!("it is not a vote's result: {error}")))?;
        let tally = vote::verify(vote).map_err(|error| wrong(error.message()))?;
        expect(it, signer, tally.closed_by.unwrap_or(tally.from))?;
        return it.output.item(&tally, |tally| vote::describe(tally, it.namer()));
    }
    let answer = serde_json::from_str::<Answer>(&text)
        .ok()
        .and_then(|answer| Some((answer.proof?, answer.result, answer.protocol)));
    let (proof, result, protocol) = answer.ok_or_else(|| {
        wrong("it is not what `keryx call --signed --json` or `keryx vote show --json` prints, nor a receipt or a statement")
    })?;
    let proved = proof.verify().map_err(|error| wrong(error.message()))?;
    let parse = |text: &str| Limits::default().parse_json("it", text.as_bytes());
    if !json::equal(&parse(&proof.reply)?, &result)
        || proved.protocol.is_some_and(|signed| protocol != Some(signed))
    {
        return Err(
            wrong("its `result` is not the reply that was signed, or its `protocol` is another").into()
        );
    }
    expect(it, signer, proved.signer)?;
    let mut line = json!(proved);
    (line["request"], line["result"]) = (parse(&proof.request)?, result);
    it.output.item(&line, |_| {
        let sections = [
            rows("Signed by", [format!("{} at {}", proved.signer, proved.at.to_the_second())]),
            rows("Replica", proved.replica.map(|key| key.to_string())),
            rows("Caller", [proved.caller.to_string()]),
            rows("Skill", proved.skill.as_deref().map(inline)),
            rows("Request", [inline(&proof.request)]),
            rows("Reply", [inline(&proof.reply)]),
        ];
        sections.concat().join("\n")
    })
}

pub(super) fn expect(it: &Invocation, wanted: Option<String>, signer: Did) -> Result<()> {
    match wanted.map(|wanted| Result::<Did>::Ok(it.address(&wanted)?.to_string().parse()?)).transpose()? {
        Some(wanted) if wanted != signer => {
            Err(Code::InvalidInput.because(format_args!("it is signed by {signer}, and not by {wanted}")))
        }
        _ => Ok(()),
    }
}
