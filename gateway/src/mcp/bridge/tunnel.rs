//! The skill that carries MCP: which right each method needs, and what the caller is told meanwhile.

use std::sync::Arc;

use futures::{
    StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use keryx_node::Context;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{Mcp, exchange::Exchange, listen::Wanted, params};
use crate::{
    backend::skill_name,
    json::take,
    mcp::{
        ANSWER, CLOSE, DESCRIBE, Event, TUNNEL,
        client::{Said, Sink},
        event,
        host::Host,
        no_method, no_tool,
        rpc::{self, CALL, LISTEN, Outcome, ROOTS_CHANGED, SET_LEVEL},
    },
};

/// What a server has said and a slow caller has yet to take. More is dropped.
const WAITING: usize = 1024;
const ABOUT_RESOURCES_AND_PROMPTS: [&str; 6] = [
    "resources/list",
    "resources/templates/list",
    "resources/read",
    "prompts/list",
    "prompts/get",
    "completion/complete",
];
/// They would get round the accepted tools, or change the connection that the node keeps.
const NEVER_PASSED: [&str; 6] =
    ["initialize", "server/", "tools/", "resources/subscribe", "resources/unsubscribe", "notifications/"];

struct Running {
    said: mpsc::Receiver<Said>,
    work: Option<BoxFuture<'static, Outcome>>,
    outcome: Option<Outcome>,
}

/// The tunnel's replies to one request.
pub(super) fn serve(mcp: Arc<Mcp>, context: Context, mut request: Value) -> BoxStream<'static, Value> {
    let method: String = request["method"].as_str().unwrap_or_default().into();
    let mut params = request["params"].take();
    params::drop_lookalikes(&mut params);
    let host = Host::of(&params);
    if host.is_none() {
        // Its node carries none of the methods that extensions bring.
        take(&mut rpc::meta(&mut params)[rpc::CAPABILITIES], "extensions");
    }
    let is_listener = method == LISTEN;
    let wanted = if is_listener { Wanted::new(&mcp, &context, &params) } else { Wanted::default() };
    // A modern host can be asked only by the result of some methods.
    let takes_questions = host.as_ref().is_some_and(|host| {
        host.is_legacy || host.has_capabilities() && rpc::ASKING.contains(&method.as_str())
    });
    let (sender, said) = mpsc::channel(WAITING);
    let sink = Some(Sink { sender, is_listener, takes_questions });

    let caller = context.caller();
    let has_host = host.is_some();
    let exchange = Exchange { mcp: mcp.clone(), context, host, sink };
    let listened = wanted.clone();
    let work: BoxFuture<'static, Outcome> =
        Box::pin(async move { dispatch(&exchange, &method, params, listened).await });
    let steps = stream::unfold(Running { said, work: Some(work), outcome: None }, Running::next);
    let replies = steps.flat_map(move |step| {
        let event = match step {
            Step::End(outcome) => Some(outcome.into()),
            Step::Said(Said::Progress(progress)) => Some(Event::Progress(progress)),
            Step::Said(_) if !has_host => None,
            Step::Said(Said::Notification(told)) => {
                wanted.lets_through(&mcp, &told).then_some(Event::Notification(told))
            }
            Step::Said(Said::Question(question)) => Some(mcp.questions.put(caller, question)),
        };
        let replies =
            event.map(|event| if has_host { event::split(&event, &mcp.limits) } else { vec![json!(event)] });
        stream::iter(replies.unwrap_or_default())
    });
    replies.boxed()
}

enum Step {
    Said(Said),
    End(Outcome),
}

impl Running {
    /// All that was said before the outcome comes before it.
    async fn next(mut self) -> Option<(Step, Self)> {
        if let Some(work) = &mut self.work {
            tokio::select! {
                biased;
                Some(said) = self.said.recv() => return Some((Step::Said(said), self)),
                outcome = work => self.outcome = Some(outcome),
            }
            self.work = None;
            self.said.close();
        }
        let step = match self.said.try_recv() {
            Ok(said) => Step::Said(said),
            Err(_) => Step::End(self.outcome.take()?),
        };
        Some((step, self))
    }
}

/// Anyone who may call some skill gets here, so each method must be cleared for itself.
async fn dispatch(exchange: &Exchange, method: &str, params: Value, wanted: Wanted) -> Outcome {
    let Exchange { mcp, context, host, .. } = exchange;
    match method {
        DESCRIBE => return mcp.describe(context, host.as_ref()).await,
        ANSWER => return mcp.questions.answer(context.caller(), &mcp.roots, params),
        LISTEN => return exchange.listen(wanted, params).await,
        CLOSE | ROOTS_CHANGED | SET_LEVEL => return tell_session(exchange, method).await,
        "tasks/get" | "tasks/result" | "tasks/update" | "tasks/cancel" => {
            exchange.check_task(&params["taskId"]).await?
        }
        "tasks/list" => {}
        CALL => {
            let tool = params["name"].as_str().ok_or_else(|| no_tool(&params["name"]))?;
            context.clear(&skill_name(tool), &params["arguments"]).await?;
        }
        _ if ABOUT_RESOURCES_AND_PROMPTS.contains(&method) => context.clear(TUNNEL, &params).await?,
        _ if NEVER_PASSED.iter().any(|start| method.to_lowercase().starts_with(start)) => {
            return Err(no_method(method));
        }
        // A method of some extension could reach anything that the server has.
        _ if mcp.exposure.is_everything() && !method.to_lowercase().starts_with("tasks/") => {
            context
                .clear_any("a method of an MCP extension", &json!({"method": method, "params": params}))
                .await?;
        }
        _ => return Err(no_method(method)),
    }
    let result = exchange.pass(method, params).await?;
    // A tool that has failed costs nothing, and one that needs more input is called again.
    if result["isError"] != true && result["resultType"] != "input_required" {
        context.charge();
    }
    Ok(result)
}

/// For what only a session that is already open needs to know.
async fn tell_session(exchange: &Exchange, method: &str) -> Outcome {
    let Exchange { mcp, context, host, .. } = exchange;
    let kind = mcp.kind_for(host.as_ref()).await?;
    if method == CLOSE {
        mcp.sessions.close(context, kind);
    } else if let Some(connection) = mcp.sessions.open_connection(context, kind) {
        match host.as_ref().and_then(|host| host.log_level.as_ref()) {
            Some(level) if method == SET_LEVEL => connection.set_level(level).await?,
            _ if method == ROOTS_CHANGED => connection.notify(method),
            _ => {}
        }
    }
    Ok(json!({}))
}
