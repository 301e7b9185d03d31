//! Reading one operation.

use indexmap::IndexSet;
use serde_json::Value;

use super::{Documents, Reader, body, fields, parameters, prose, servers};
use crate::openapi::{
    Cause,
    catalog::{BodyKind, Input, Operation},
};

const METHODS: [&str; 8] = ["get", "head", "post", "put", "patch", "delete", "options", "trace"];

/// An operation where its document has it.
#[derive(Clone)]
pub(super) struct Listed<'a> {
    pub(super) method: &'static str,
    /// The key of its path item.
    key: &'a str,
    pub(super) item: &'a Value,
    pub(super) operation: &'a Value,
}

pub(super) struct Read {
    pub(super) operation: Operation,
    pub(super) inputs: Vec<Input>,
    pub(super) output: Option<Value>,
}

impl<'a> Listed<'a> {
    pub(super) fn all(documents: &'a Documents, key: &'a str, item: &'a Value) -> Vec<Self> {
        let listed = |(method, operation): (&String, &'a Value)| {
            let method = METHODS.into_iter().find(|known| known.eq_ignore_ascii_case(method))?;
            Some(Self { method, key, item, operation: documents.resolve(operation).unwrap_or(operation) })
        };
        fields(item).filter_map(listed).collect()
    }

    pub(super) fn id(&self) -> Option<&'a str> {
        self.operation["operationId"].as_str().filter(|id| !id.is_empty())
    }

    pub(super) fn path(&self) -> &'a str {
        self.key.split(['?', '#']).next().unwrap_or_default()
    }

    /// Such as `get_pets_id`.
    pub(super) fn route_name(&self) -> String {
        let words = self.key.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        std::iter::once(self.method).chain(words).collect::<Vec<_>>().join("_")
    }

    pub(super) fn only_reads(&self) -> bool {
        matches!(self.method, "get" | "head")
    }

    pub(super) fn description(&self) -> String {
        let own = prose(&[&self.operation["summary"], &self.operation["description"]]);
        if own.is_empty() { prose(&[&self.item["summary"], &self.item["description"]]) } else { own }
    }
}

pub(super) fn read(reader: &mut Reader<'_>, listed: &Listed<'_>, source: usize) -> Result<Read, Cause> {
    let documents = reader.documents;
    let operation = documents.resolve(listed.operation)?;
    if !operation.is_object() {
        return Err("it is not an object".into());
    }
    if listed.method == "trace" {
        return Err("TRACE would show callers the operator's headers".into());
    }
    if !listed.path().starts_with('/') {
        return Err("its path does not start with `/`".into());
    }
    // A URL drops tabs and line breaks, which could join two dots.
    if listed.path().contains(char::is_control) {
        return Err("its path has a control character".into());
    }
    let (parameters, mut inputs) = parameters::read(reader, listed)?;
    let body = body::read(reader, &operation["requestBody"])?.map(|(body, input)| {
        inputs.push(input);
        body
    });

    // What is wrong with a response costs only its schema.
    let responses = documents.resolve(&operation["responses"]).unwrap_or(&Value::Null);
    let mut successes: Vec<_> = fields(responses).filter(|(status, _)| status.starts_with('2')).collect();
    if successes.is_empty() {
        successes.extend(fields(responses).filter(|(status, _)| *status == "default"));
    }
    let successes = successes.into_iter().filter_map(|(_, response)| documents.resolve(response).ok());
    let contents: Vec<_> = successes.flat_map(|response| fields(&response["content"])).collect();
    let json = contents.iter().find(|(media_type, _)| BodyKind::of(media_type) == BodyKind::Json);
    let output =
        json.and_then(|(_, content)| content.get("schema")).map(|schema| reader.replies.translate(schema));
    // A service that has several forms should give JSON, and one that has others should not answer 406.
    let accept = json.map(|(media_type, _)| format!("{media_type}, */*;q=0.1"));

    let statuses = fields(responses).filter_map(|(status, _)| status.parse().ok());
    let statuses: IndexSet<u16> = statuses.filter(|status| (300..500).contains(status)).collect();
    let own_servers = [operation, listed.item].map(|owner| servers(&owner["servers"]));
    let query = listed.key.split('#').next().and_then(|key| key.split_once('?'));
    let operation = Operation {
        source,
        servers: own_servers.into_iter().find(|servers| !servers.is_empty()).unwrap_or_default(),
        method: listed.method.to_uppercase(),
        path: listed.path().into(),
        // A pair with a variable only repeats a parameter.
        query: query.map_or_else(String::new, |(_, query)| {
            query.split('&').filter(|pair| !pair.contains('{')).collect::<Vec<_>>().join("&")
        }),
        parameters,
        body,
        accept,
        statuses: statuses.into_iter().collect(),
    };
    Ok(Read {
        operation,
        inputs,
        output: output.filter(|schema| schema.as_object().is_some_and(|all| !all.is_empty())),
    })
}
