//! Running a flow: its steps in order, each with what the links bring it.

use serde_json::{Value, json};

use super::{Call, Failure, Setup};
use crate::{
    backend::CallerInfo,
    json::depth,
    openapi::{
        Cause,
        catalog::{BODY, BodyKind, Flow, Link, Origin},
        field,
    },
};

pub(in crate::openapi) struct FlowCall {
    flow: Flow,
    /// One for each step.
    pub(super) calls: Vec<Call>,
}

/// What links can read.
struct History<'a> {
    caller: &'a Value,
    requests: Vec<Value>,
    replies: Vec<Value>,
}

impl FlowCall {
    /// Fails now for what would otherwise fail each call, after its first steps had run.
    pub(super) fn new(flow: &Flow, setup: &mut Setup<'_>) -> Result<Self, Cause> {
        let mut calls = Vec::new();
        for step in &flow.steps {
            let id = &step.id;
            let call = setup.call(&step.operation).map_err(|cause| format!("the action {id:?}: {cause}"))?;
            let required = step.operation.parameters.iter().filter(|parameter| parameter.is_required);
            for parameter in required.filter(|parameter| !call.is_fixed(parameter.place, &parameter.name)) {
                if !step.links.iter().any(|link| link.to.first() == Some(&parameter.key)) {
                    return Err(format!(
                        "no link gives the action {id:?} its parameter {:?}",
                        parameter.name
                    ));
                }
            }
            calls.push(call);
        }
        Ok(Self { flow: flow.clone(), calls })
    }

    pub(super) async fn run(&self, request: &Value, caller: CallerInfo) -> Result<Value, Failure> {
        let mut history = History { caller: request, requests: Vec::new(), replies: Vec::new() };
        for (index, (step, call)) in self.flow.steps.iter().zip(&self.calls).enumerate() {
            let at_step = |failure: Failure| self.at_step(index, failure);
            let mut request =
                self.assemble(&step.links, &history, true).map_err(|cause| at_step(cause.into()))?;
            let needs_object = step
                .operation
                .body
                .as_ref()
                .is_some_and(|body| body.is_required && body.kind <= BodyKind::Form);
            if needs_object && request.get(BODY).is_none() {
                crate::json::set(&mut request, BODY, json!({}));
            }
            history.replies.push(call.run(&request, caller).await.map_err(at_step)?);
            history.requests.push(request);
        }
        if self.flow.reply.is_empty() {
            return Ok(history.replies.pop().unwrap_or_default());
        }
        Ok(self
            .assemble(&self.flow.reply, &history, false)
            .map_err(|cause| format!("every action ran, but {cause}"))?)
    }

    /// A request must get all that its links promise from earlier replies: without a filter, it could touch everything.
    fn assemble(&self, links: &[Link], history: &History<'_>, is_request: bool) -> Result<Value, Cause> {
        let limits = &self.calls.first().ok_or("it has no action")?.service.limits;
        let mut assembled = json!({});
        let mut bytes = 0;
        for Link { origin, from, to } in links {
            let root = match *origin {
                Origin::Caller => Some(history.caller),
                Origin::RequestOf(step) => history.requests.get(step),
                Origin::ReplyOf(step) => history.replies.get(step),
            };
            let found = root.and_then(|root| field::get(root, from));
            // A parameter has no way to say null.
            let is_parameter = to.first().is_some_and(|key| key != BODY);
            if let Origin::ReplyOf(step) = *origin
                && is_request
                && found.is_none_or(|value| value.is_null() && is_parameter)
            {
                let earlier = self.flow.steps.get(step).map_or("", |step| &step.id);
                return Err(format!("the reply of {earlier} has no {:?}", from.join(".")));
            }
            let Some(value) = found else { continue };
            bytes += value.to_string().len();
            if bytes > limits.body_bytes || to.len() + depth(value) > limits.json_depth {
                return Err("its links build too large a value (limits.body_bytes, limits.json_depth)".into());
            }
            field::put(&mut assembled, to, value.clone());
        }
        Ok(assembled)
    }

    /// Nothing is undone, so the caller must know what has run.
    fn at_step(&self, index: usize, mut failure: Failure) -> Failure {
        let ids: Vec<_> = self.flow.steps.iter().map(|step| step.id.as_str()).collect();
        let after =
            if index == 0 { String::new() } else { format!(", after {} had run", ids[..index].join(", ")) };
        failure.message = format!("at the action {}{after}: {}", ids[index], failure.message);
        failure
    }
}
