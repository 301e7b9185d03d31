//! Reading the flows of an `agents.json`: their sources, their actions and their fields.

use std::collections::{HashMap, HashSet};

use keryx_text::list_names;
use serde_json::{Value, json};

use super::{Documents, Listed, Reader, fields, is_true, links, operation, prose, schemas::described};
use crate::{
    backend::skill_name,
    json::items,
    openapi::{
        Cause,
        catalog::{BODY, Flow, Input, Offer, Origin, Source, Step, Work},
        field,
    },
};

/// One call of a flow makes this many requests at most.
const MOST_STEPS: usize = 32;
/// Each is a whole API.
const MOST_SOURCES: usize = 32;

/// A source's place in the catalog and its operations, by its id.
type Sources<'a> = HashMap<&'a str, Result<(usize, Vec<Listed<'a>>), Cause>>;

/// Adds an offer for each flow.
pub(super) fn read_all<'a>(reader: &mut Reader<'a>, file: &'a Value) -> Result<Vec<Source>, Cause> {
    let documents = reader.documents;
    if items(&file["flows"]).is_empty() {
        return Err("it has no `flows`".into());
    }
    if !(1..=MOST_SOURCES).contains(&items(&file["sources"]).len()) {
        return Err(format!("it must have from 1 to {MOST_SOURCES} `sources`"));
    }
    let mut stored = Vec::new();
    let mut sources = Sources::new();
    for source in items(&file["sources"]) {
        let id = source["id"].as_str().unwrap_or_default();
        let index =
            source["index"].as_u64().ok_or("its `path` is no URL, and no JSON or YAML file".to_owned());
        let read = index.and_then(|index| reader.source(index as usize, documents.get(index as usize)?));
        let read = match read.map_err(|cause| format!("the source {id:?}: {cause}")) {
            Ok((source, operations)) => {
                stored.push(source);
                Ok((stored.len() - 1, operations))
            }
            // The operator's server and headers are for the first, so no other may take its place.
            Err(cause) if stored.is_empty() => return Err(cause),
            Err(cause) => Err(cause),
        };
        sources.entry(id).or_insert(read);
    }

    let mut taken = HashSet::new();
    let mut unused = Vec::new();
    for flow in items(&file["flows"]) {
        let id = flow["id"].as_str().unwrap_or_default();
        let mut actions = items(&flow["actions"]).iter().take(MOST_STEPS);
        let mut offer = Offer {
            name: skill_name(id),
            id: id.into(),
            description: prose(&[&flow["title"], &flow["description"]]),
            // One that is not found counts, so that the operator is told of it.
            only_reads: !actions
                .any(|action| find(&sources, action).is_ok_and(|(_, listed)| !listed.only_reads())),
            inputs: inputs(reader, &flow["fields"]),
            output: None,
            work: Work::Unusable("it has no `id` of its own".into()),
        };
        if !id.is_empty() && taken.insert(offer.name.clone()) {
            offer.work = match read(documents, flow, &offer.inputs, &sources, &file["overrides"]) {
                Ok(read) => {
                    // To take a value and drop it would give a wrong result.
                    let (used, idle) = offer.inputs.into_iter().partition(|input| uses(&read, &input.key));
                    offer.inputs = used;
                    unused.extend(idle.iter().map(|input: &Input| format!("{}.{}", offer.name, input.key)));
                    let documented = flow["fields"]["responses"].get("success");
                    offer.output = documented.map(|schema| reader.replies.translate(schema));
                    Work::Flow(read)
                }
                Err(cause) => Work::Unusable(cause),
            };
        }
        reader.add(offer)?;
    }
    if !unused.is_empty() {
        let names = list_names(unused.iter().map(String::as_str));
        reader.notes.push(format!("leaves out the fields that no link uses: {}", prose(&[&names.into()])));
    }
    Ok(stored)
}

fn inputs(reader: &mut Reader<'_>, declared: &Value) -> Vec<Input> {
    let mut inputs = Vec::new();
    let mut keys = HashSet::new();
    let body = &declared["requestBody"];
    let content = fields(&body["content"]).next().map_or(body, |(_, content)| content);
    if let Some(schema) = content.get("schema").or(body.get("content").map(|_| &Value::Null)) {
        keys.insert(BODY);
        let schema = described(reader.requests.translate(schema), body);
        inputs.push(Input { key: BODY.into(), schema, is_required: is_true(&body["required"]) });
    }
    for parameter in items(&declared["parameters"]) {
        let Some(name) = parameter["name"].as_str() else { continue };
        let key = if name == BODY { links::BODY_PARAMETER } else { name };
        if keys.insert(key) {
            // Its `type`, `description` and any `enum` or `items` are written as in a schema.
            let schema = reader.requests.translate(parameter.get("schema").unwrap_or(parameter));
            let is_required = is_true(&parameter["required"]);
            inputs.push(Input { key: key.into(), schema: described(schema, parameter), is_required });
        }
    }
    inputs
}

fn read(
    documents: &Documents,
    flow: &Value,
    inputs: &[Input],
    sources: &Sources<'_>,
    overrides: &Value,
) -> Result<Flow, Cause> {
    let actions = items(&flow["actions"]);
    if !(1..=MOST_STEPS).contains(&actions.len()) {
        return Err(format!("it must have from 1 to {MOST_STEPS} actions"));
    }
    let mut steps: Vec<Step> = Vec::new();
    for action in actions {
        let id = action["id"].as_str().ok_or("an action has no `id`")?;
        if steps.iter().any(|step| step.id == id) {
            return Err(format!("two actions are named {id:?}"));
        }
        let (source, listed) = find(sources, action)?;
        let changed = overridden(documents, listed.operation, action, overrides)?;
        let mut listed = listed.clone();
        listed.operation = &changed;
        // The flow's own fields type its skill, so this one's schemas are not kept.
        let read = operation::read(&mut Reader::new(documents), &listed, source);
        let operation = read.map_err(|cause| format!("the action {id:?}: {cause}"))?.operation;
        steps.push(Step { id: id.into(), operation, links: Vec::new() });
    }
    links::connect(flow, inputs, steps)
}

fn find<'s, 'a>(sources: &'s Sources<'a>, action: &Value) -> Result<(usize, &'s Listed<'a>), Cause> {
    let source = action["sourceId"].as_str().unwrap_or_default();
    let id = action["operationId"].as_str().unwrap_or_default();
    let found = sources.get(source).ok_or_else(|| format!("there is no source {source:?}"))?;
    let (index, operations) = found.as_ref().map_err(Clone::clone)?;
    let listed = operations.iter().find(|listed| listed.id() == Some(id));
    Ok((*index, listed.ok_or_else(|| format!("the source {source:?} has no operation {id:?}"))?))
}

fn overridden(documents: &Documents, operation: &Value, action: &Value, all: &Value) -> Result<Value, Cause> {
    // Each may copy a part of the document into the operation.
    const MOST_OVERRIDES: usize = 64;
    let mut operation = operation.clone();
    let applies = |change: &&Value| ["sourceId", "operationId"].iter().all(|key| change[key] == action[key]);
    for (count, change) in items(all).iter().filter(applies).enumerate() {
        if count == MOST_OVERRIDES {
            return Err(format!("an operation has over {MOST_OVERRIDES} overrides"));
        }
        let mut place = &mut operation;
        for part in field::parse(&change["fieldPath"])? {
            if place.get("$ref").is_some() {
                *place = documents.resolve(place)?.clone();
            }
            place = field::enter(place, &part);
        }
        *place = json!(change["value"]);
    }
    Ok(operation)
}

fn uses(flow: &Flow, key: &str) -> bool {
    let mut links = flow.steps.iter().flat_map(|step| &step.links).chain(&flow.reply);
    links.any(|link| link.origin == Origin::Caller && link.from.first().is_some_and(|first| first == key))
}
