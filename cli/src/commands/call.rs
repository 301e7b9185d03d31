//! `keryx call` and `keryx ask`.

use futures::TryStreamExt;
use keryx_gateway::api::{AskRequest, CallRequest, NamedAgent, Outgoing};
use keryx_node::{Address, Answer, AnsweredBy, Card, Code, Hash, Path, Result};
use keryx_text::explain_json;
use serde_json::{Value, json, value::RawValue};

use super::{Invocation, protocol, send};
use crate::{
    args::{CallArgs, Terms},
    client::Request,
    input,
    output::{Outcome, block, inline, pretty},
};

pub(super) async fn run(it: &Invocation, args: CallArgs) -> Outcome {
    let (to, first) = match args.first {
        Some(first) => (Some(it.address(&args.did)?), first),
        None => (None, args.did),
    };
    let delivery = &args.delivery;
    if !args.durable && (delivery.id.is_some() || delivery.ttl.is_some() || delivery.wait.is_some()) {
        return Err(Code::InvalidInput
            .because("--id, --ttl and --wait are for a call with --durable")
            .into());
    }
    let conversation = args.conversation.as_deref().map(str::parse).transpose()?;
    let max_price: Option<keryx_node::Price> = args.terms.max_price.as_deref().map(str::parse).transpose()?;
    let asked = |request| CallRequest {
        max_price: max_price.clone(),
        to: to.clone(),
        among: args.any.then(|| args.among.clone()),
        skill: None,
        protocol: None,
        request,
        task: None,
        conversation,
        collect: false,
        within: chain(),
        trace: input::trace(),
        budget: args.terms.budget,
        signed: args.terms.signed,
    };
    let (call, prose) = match (args.protocol, args.task) {
        (None, Some(file)) => {
            let task = Some(input::task(&file)?);
            (CallRequest { task, ..asked(json(input::text(first).await?)?) }, false)
        }
        (None, None) => {
            let request = json(input::text(args.request.unwrap_or_else(|| "{}".into())).await?)?;
            (CallRequest { skill: Some(first), ..asked(request) }, false)
        }
        (Some(hash), _) => {
            let hash = hash.parse::<Hash>()?;
            let body = input::text(first).await?;
            let is_typed = match &to {
                Some(to) => protocol::fetch(it, hash, Some(to)).await?.typed,
                None => is_typed_at_any(it, hash, &args.among).await?,
            };
            let request = if is_typed { json(body)? } else { json(Value::from(body).to_string())? };
            (CallRequest { protocol: Some(hash), ..asked(request) }, !is_typed)
        }
    };
    if let Some(to) = to.clone().filter(|_| args.durable) {
        let body = call.request.get().as_bytes().to_vec().into();
        let message = Outgoing {
            body,
            skill: call.skill,
            protocol: call.protocol,
            within: call.within,
            max_price: call.max_price,
            ..send::template(delivery)
        };
        send::one(it, to, message, delivery).await?;
        it.output.note("The reply will come to `keryx inbox`, with this id as its reply_to. `keryx job show ID` follows it.");
        return Ok(());
    }
    print(it, to.as_ref(), it.client()?.post(&["agents", &it.agent, "calls"], &call), prose, false).await
}

/// Whether the document has schemas. One that is not public is known only to the agents that serve it.
async fn is_typed_at_any(it: &Invocation, hash: Hash, among: &[String]) -> Result<bool> {
    match protocol::fetch(it, hash, None).await {
        Err(error) if error.code() == Code::NotFound => {}
        fetched => return Ok(fetched?.typed),
    }
    let client = it.client()?;
    let providers = it.timed(client.get(&["agents", &it.agent, "providers", &hash.to_string()]));
    let providers =
        providers.with("among", (!among.is_empty()).then(|| among.join(","))).with("limit", Some(1));
    // The call itself will say that there is none.
    let Some(NamedAgent { did }) = providers.all().await?.pop() else { return Ok(false) };
    let card: Card = it.timed(client.get(&["agents", &it.agent, "cards", &did.to_string()])).one().await?;
    if card.skills.iter().any(|skill| skill.protocol == Some(hash)) {
        return Ok(true);
    }
    Ok(protocol::fetch(it, hash, Some(&did)).await?.typed)
}

pub(super) async fn ask(
    it: &Invocation,
    did: &str,
    text: String,
    conversation: Option<String>,
    Terms { budget, signed, max_price }: Terms,
) -> Outcome {
    let to = it.address(did)?;
    let conversation = conversation.as_deref().map(str::parse).transpose()?;
    let asked = AskRequest {
        max_price: max_price.as_deref().map(str::parse).transpose()?,
        to: to.clone(),
        text: input::text(text).await?,
        conversation,
        within: chain(),
        trace: input::trace(),
        budget,
        signed,
    };
    print(it, Some(&to), it.client()?.post(&["agents", &it.agent, "asks"], &asked), true, true).await
}

/// In `prose`, a string is shown as it is. `with_text` adds the field `text`.
async fn print(
    it: &Invocation,
    to: Option<&Address>,
    request: Request,
    prose: bool,
    with_text: bool,
) -> Outcome {
    let spinner = it.output.spinner(to.map_or_else(|| "calling".into(), |to| format!("calling {to}")));
    let replies = it.timed(request).lines::<Answer>().await;
    drop(spinner);
    let mut replies = replies?;
    let mut last = None;
    while let Some(answer) = replies.try_next().await? {
        let text = answer.question.as_ref().map(|question| question.text.as_str()).or(if prose {
            answer.result.as_str()
        } else {
            None
        });
        let mut line = json!(answer);
        if with_text {
            line["text"] = text.map_or_else(|| answer.result.to_string(), str::to_owned).into();
        }
        let options = answer.question.iter().flat_map(|question| &question.options);
        let options: String = options.map(|option| format!("\n  - {}", inline(option))).collect();
        it.output.item(&line, |_| {
            text.map_or_else(|| pretty(&answer.result), |text| block(text, "")) + &options
        })?;
        last = Some(answer);
    }
    it.output
        .note(&last.map_or_else(|| "The stream ended with no reply.".into(), |answer| summary(to, &answer)));
    Ok(())
}

fn summary(to: Option<&Address>, answer: &Answer) -> String {
    let to = to.map(ToString::to_string).or(answer.served_by.map(|did| did.to_string())).unwrap_or_default();
    if answer.path == Path::Https {
        return "answered by an ANP agent outside the network, path https: protected by TLS only".into();
    }
    let by = if answer.answered_by == AnsweredBy::Routine { "a routine" } else { "a model" };
    let protocol = answer.protocol.map_or_else(String::new, |hash| format!(", protocol {hash}"));
    let negotiated = if answer.negotiated { " (negotiated just now)" } else { "" };
    let tokens = if answer.tokens > 0 { format!(" ({} tokens)", answer.tokens) } else { String::new() };
    let calls =
        format!("{} model call{}", answer.model_calls, if answer.model_calls == 1 { "" } else { "s" });
    let verb = if answer.question.is_some() { "answer" } else { "go on" };
    let lines = [
        answer.served_by.map(|did| format!("served by {did}")),
        Some(format!("answered by {by}, {calls}{tokens}, path {}{protocol}{negotiated}", answer.path)),
        answer
            .proof
            .as_ref()
            .map(|_| "the reply is signed; --json prints the proof for `keryx verify`".into()),
        answer
            .receipt
            .as_ref()
            .map(|receipt| format!("it cost {}, and the receipt is signed", receipt.terms.price)),
        answer.suggested_protocol.map(|hash| format!("suggested protocol {hash}")),
        answer.conversation.map(|id| format!("{verb} with: keryx ask {to} --conversation {id} TEXT")),
    ];
    lines.into_iter().flatten().collect::<Vec<_>>().join("\n")
}

/// Set for a skill's program, whose own calls then belong to the call that it serves.
fn chain() -> Option<String> {
    std::env::var("KERYX_CHAIN").ok().filter(|chain| !chain.is_empty())
}

fn json(text: String) -> Result<Box<RawValue>> {
    serde_json::from_str(&text).map_err(|error| {
        Code::InvalidInput.because(format_args!(
            "the request is not valid JSON: {}; in a shell, quote it like '{{\"text\": \"hello\"}}'",
            explain_json(&text, &error)
        ))
    })
}
