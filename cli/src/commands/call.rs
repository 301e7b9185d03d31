//! `keryx call`.

use futures::TryStreamExt;
use keryx_gateway::api::{CallRequest, Outgoing, Protocol};
use keryx_node::{Answer, AnsweredBy, Code, Did, Hash, Result};
use serde_json::{Value, value::RawValue};

use super::{Invocation, send};
use crate::{
    args::CallArgs,
    input,
    output::{Outcome, block, pretty},
};

pub(super) async fn run(it: &Invocation, args: CallArgs) -> Outcome {
    let to: Did = args.did.parse()?;
    let delivery = &args.delivery;
    if !args.durable && (delivery.id.is_some() || delivery.ttl.is_some() || delivery.wait.is_some()) {
        return Err(Code::InvalidInput
            .because("--id, --ttl and --wait are for a call with --durable")
            .into());
    }
    let (call, prose) = match args.protocol {
        None => {
            let request = json(input::argument(args.request.unwrap_or_else(|| "{}".into())).await?)?;
            (CallRequest { to, skill: Some(args.first), protocol: None, request }, false)
        }
        Some(hash) => {
            let (hash, body) = (hash.parse::<Hash>()?, input::argument(args.first).await?);
            let document: Protocol = it
                .timed(it.client()?.get(&["protocols", &hash.to_string()]))
                .with("holder", Some(to))
                .one()
                .await?;
            let request = if document.typed {
                json(body)?
            } else {
                json(Value::from(utf8(body)?).to_string().into_bytes())?
            };
            (CallRequest { to, skill: None, protocol: Some(hash), request }, !document.typed)
        }
    };
    if args.durable {
        let body = call.request.get().as_bytes().to_vec().into();
        let message =
            Outgoing { body, skill: call.skill, protocol: call.protocol, ..send::template(delivery) };
        send::one(it, to, message, delivery).await?;
        it.output.note("The reply will come to `keryx inbox`, with this id as its reply_to.");
        return Ok(());
    }
    let spinner = it.output.spinner(format!("calling {to}"));
    let replies = it.timed(it.client()?.post(&["agents", &it.agent, "calls"], &call)).lines::<Answer>().await;
    drop(spinner);
    let (mut replies, mut last) = (replies?, None);
    while let Some(answer) = replies.try_next().await? {
        it.output.item(&answer, |answer| match &answer.result {
            Value::String(text) if prose => block(text, ""),
            result => pretty(result),
        })?;
        last = Some(answer);
    }
    it.output.note(&last.as_ref().map_or_else(|| "The stream ended with no reply.".into(), summary));
    Ok(())
}

fn summary(answer: &Answer) -> String {
    let by = if answer.answered_by == AnsweredBy::Routine { "a routine" } else { "a model" };
    let protocol = answer.protocol.map_or_else(String::new, |hash| format!(", protocol {hash}"));
    let negotiated = if answer.negotiated { " (negotiated just now)" } else { "" };
    format!(
        "answered by {by}, {} model calls, path {}{protocol}{negotiated}",
        answer.model_calls, answer.path
    )
}

fn utf8(bytes: Vec<u8>) -> Result<String> {
    String::from_utf8(bytes).map_err(|_| Code::InvalidInput.because("the request is not UTF-8 text"))
}

fn json(bytes: Vec<u8>) -> Result<Box<RawValue>> {
    RawValue::from_string(utf8(bytes)?.trim_start_matches('\u{feff}').into()).map_err(|error| {
        Code::InvalidInput.because(format_args!(
            "the request is not valid JSON: {error}; in a shell, quote it like '{{\"text\": \"hello\"}}'"
        ))
    })
}
