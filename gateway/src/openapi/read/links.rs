//! Reading a flow's links, as copies between the requests and replies of its steps.

use serde_json::Value;

use crate::{
    json::items,
    openapi::{
        Cause,
        catalog::{BODY, Flow, Input, Link, Operation, Origin, Step},
        field,
    },
};

/// The field for a flow's parameter that is named like the body.
pub(super) const BODY_PARAMETER: &str = "parameter_body";
/// Several for each field of the largest real request.
const MOST_LINKS: usize = 1_024;

/// One end of a link.
#[derive(Clone)]
struct End {
    /// `None` for the flow itself.
    step: Option<usize>,
    section: Section,
    path: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Section {
    Parameters,
    Body,
    Reply,
}

pub(super) fn connect(flow: &Value, inputs: &[Input], steps: Vec<Step>) -> Result<Flow, Cause> {
    let mut ends = Vec::new();
    for link in items(&flow["links"]) {
        let origin = End::read(&link["origin"], flow, &steps)?;
        let target = End::read(&link["target"], flow, &steps)?;
        if origin.step.is_none() && origin.section == Section::Parameters && origin.path.is_empty() {
            let names = items(&flow["fields"]["parameters"]).iter().filter_map(|one| one["name"].as_str());
            ends.extend(names.map(|name| (origin.below(name), target.below(name))));
        } else {
            ends.push((origin, target));
        }
        if ends.len() > MOST_LINKS {
            return Err(format!("it has over {MOST_LINKS} links"));
        }
    }

    let mut flow = Flow { steps, reply: Vec::new() };
    for (origin, target) in ends {
        if let (Some(from), Some(to)) = (origin.step, target.step)
            && from >= to
        {
            return Err(format!(
                "the action {:?} needs a value from itself or a later one",
                flow.steps[to].id
            ));
        }
        let (origin, from) = match (origin.step, origin.section) {
            (None, Section::Reply) => return Err("a link starts at the flow's own reply".into()),
            (None, _) => match origin.in_flow(inputs) {
                Some(from) => (Origin::Caller, from),
                // No caller can give it.
                None => continue,
            },
            (Some(step), Section::Reply) => (Origin::ReplyOf(step), origin.path),
            (Some(step), _) => (Origin::RequestOf(step), origin.in_request(&flow.steps[step])?),
        };
        match (target.step, target.section) {
            (None, Section::Reply) => flow.reply.push(Link { origin, from, to: target.path }),
            (Some(step), Section::Parameters | Section::Body) => {
                let step = &mut flow.steps[step];
                let to = target.in_request(step)?;
                step.links.push(Link { origin, from, to });
            }
            _ => return Err("a link ends at an action's reply, or at the flow's own request".into()),
        }
    }
    Ok(flow)
}

impl End {
    fn read(end: &Value, flow: &Value, steps: &[Step]) -> Result<Self, Cause> {
        let mut path = field::parse(&end["fieldPath"])?;
        let section = match path.remove(0).as_str() {
            "parameters" => Section::Parameters,
            "requestBody" => Section::Body,
            "responses" if path.first().is_some_and(|outcome| outcome == "success") => {
                path.remove(0);
                Section::Reply
            }
            "responses" | "response" => Section::Reply,
            _ => {
                let path = &end["fieldPath"];
                return Err(format!("{path} does not start with `parameters`, `requestBody` or `responses`"));
            }
        };
        // The format's schema names the flow by null, and published files by its id.
        let id = &end["actionId"];
        let step = steps.iter().position(|step| *id == step.id);
        if step.is_none() && !id.is_null() && *id != flow["id"] {
            return Err(format!("a link names {id}, which is none of its actions"));
        }
        Ok(Self { step, section, path })
    }

    fn below(&self, name: &str) -> Self {
        let mut below = self.clone();
        below.path.push(name.into());
        below
    }

    /// Its path in the flow's request.
    fn in_flow(&self, inputs: &[Input]) -> Option<Vec<String>> {
        if self.section == Section::Body {
            return inputs.iter().any(|input| input.key == BODY).then(|| self.under(BODY, 0));
        }
        self.parameter(|name| {
            let key = if name == BODY { BODY_PARAMETER } else { name };
            inputs.iter().find(|input| input.key == key).map(|input| input.key.as_str())
        })
    }

    /// Its path in a step's request. Published files often put a field of the body under `parameters`, as the
    /// format's own runner passes both to one function.
    fn in_request(&self, step: &Step) -> Result<Vec<String>, Cause> {
        let Operation { parameters, body, .. } = &step.operation;
        let parameter =
            self.parameter(|name| Some(parameters.iter().find(|one| one.name == name)?.key.as_str()));
        let in_body = body.as_ref().map(|_| self.under(BODY, 0));
        let found = match self.section {
            Section::Body => in_body.or(parameter),
            _ if self.path.is_empty() => None,
            _ => parameter.or(in_body),
        };
        found.ok_or_else(|| format!("the action {:?} has no place for {:?}", step.id, self.path.join(".")))
    }

    /// A parameter's own name may have dots.
    fn parameter<'a>(&self, key_of: impl Fn(&str) -> Option<&'a str>) -> Option<Vec<String>> {
        (1..=self.path.len())
            .rev()
            .find_map(|parts| Some(self.under(key_of(&self.path[..parts].join("."))?, parts)))
    }

    fn under(&self, key: &str, skipped: usize) -> Vec<String> {
        std::iter::once(key.to_owned()).chain(self.path[skipped..].iter().cloned()).collect()
    }
}
