//! The OpenAPI document, from the types of each handler's arguments and reply.

use axum::{body::Body, extract::State, http::Method};
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use super::{
    extract::{JsonBody, PathAgent, PathGroup, PathParam, Query, Timeout, Traceparent},
    files::Download,
};
use crate::{
    api::Failed,
    http::{Failure, LINES, Replies, Reply},
    input,
};

/// What the document says of one route.
pub(super) struct Route {
    pub(super) method: Method,
    pub(super) path: &'static str,
    pub(super) is_for_agents: bool,
    pub(super) summary: &'static str,
    pub(super) query: Vec<Parameter>,
    pub(super) request: fn(&mut SchemaGenerator) -> Option<Value>,
    pub(super) reply: fn(&mut SchemaGenerator) -> Value,
}

/// A parameter of a query.
pub(super) struct Parameter {
    pub(super) name: String,
    json_type: String,
    description: String,
}

/// A handler with these arguments.
pub(super) trait Signature<Arguments> {
    type Reply: Content;
}

/// What a handler's argument, or a tuple of them, adds to the document.
pub(super) trait Argument {
    fn query() -> Vec<Parameter> {
        Vec::new()
    }

    fn body(_: &mut SchemaGenerator) -> Option<Value> {
        None
    }
}

/// A reply's body, as OpenAPI's map from media types to schemas.
pub(super) trait Content {
    fn describe(schemas: &mut SchemaGenerator) -> Value;
}

impl Parameter {
    pub(super) fn timeout() -> Self {
        Self {
            name: "timeout".into(),
            json_type: "number".into(),
            description: "The seconds to wait, where the route waits for anything.".into(),
        }
    }
}

pub(super) fn document(routes: &[Route]) -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut requests = settings.clone().with(|settings| settings.inline_subschemas = true).into_generator();
    let mut replies = settings.for_serialize().into_generator();
    let mut paths = json!({});
    let failure = json!({"description": "A failure.", "content": Reply::<Failed>::describe(&mut replies)});
    for route in routes {
        let in_path = route.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let in_path = in_path
            .map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}));
        let in_query = route.query.iter().map(|Parameter { name, json_type, description }| {
            json!({"name": name, "in": "query", "description": description, "schema": {"type": json_type}})
        });
        let method = route.method.as_str().to_lowercase();
        let mut operation = json!({
            "operationId": format!("{method}{}", route.path.replace("/v1", "").replace(['{', '}'], "").replace('/', "_")),
            "summary": route.summary,
            "tags": [if route.is_for_agents { "any token" } else { "admin token" }],
            "parameters": in_path.chain(in_query).collect::<Vec<_>>(),
            "responses": {"200": {"description": "Success.", "content": (route.reply)(&mut replies)}, "default": failure},
        });
        if let Some(content) = (route.request)(&mut requests) {
            operation["requestBody"] = json!({"required": true, "content": content});
        }
        paths[route.path][method] = operation;
    }
    let about = "A list or a stream is one JSON object a line, or with `Accept: text/event-stream` one event each. \
        Its schema is that of one item. A failure in its course is a last item with an `error` field.";
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Keryx local API", "version": env!("CARGO_PKG_VERSION"), "description": about},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": replies.take_definitions(true),
        },
    })
}

macro_rules! signature {
    ($($argument:ident),+) => {
        impl<F: Fn($($argument),+) -> R, R: Future<Output: Content>, $($argument),+> Signature<($($argument,)+)> for F {
            type Reply = R::Output;
        }

        impl<$($argument: Argument),+> Argument for ($($argument,)+) {
            fn query() -> Vec<Parameter> {
                [$($argument::query()),+].into_iter().flatten().collect()
            }

            fn body(schemas: &mut SchemaGenerator) -> Option<Value> {
                [$($argument::body(schemas)),+].into_iter().flatten().next()
            }
        }
    };
}

signature!(A);
signature!(A, B);
signature!(A, B, C);
signature!(A, B, C, D);
signature!(A, B, C, D, E);

// The path's parameters are read from its pattern, and every route has `timeout`.
impl<T> Argument for State<T> {}
impl<T> Argument for axum::Extension<T> {}
impl<T> Argument for PathParam<T> {}
impl Argument for PathAgent {}
impl Argument for PathGroup {}
impl Argument for Timeout {}
impl Argument for Traceparent {}

impl<T: JsonSchema> Argument for Query<T> {
    fn query() -> Vec<Parameter> {
        let parameter = |(name, field): (&String, &Value)| Parameter {
            name: name.clone(),
            json_type: input::types(field).next().unwrap_or("string").into(),
            description: field["description"].as_str().unwrap_or_default().into(),
        };
        input::properties(&input::schema_of::<T>()).map(parameter).collect()
    }
}

impl Argument for Body {
    fn body(_: &mut SchemaGenerator) -> Option<Value> {
        Some(json!({"application/octet-stream": {}}))
    }
}

impl<T: JsonSchema> Argument for JsonBody<T> {
    fn body(schemas: &mut SchemaGenerator) -> Option<Value> {
        Some(Reply::<T>::describe(schemas))
    }
}

impl<T: JsonSchema> Content for Reply<T> {
    fn describe(schemas: &mut SchemaGenerator) -> Value {
        json!({"application/json": {"schema": schemas.subschema_for::<T>()}})
    }
}

impl Content for Result<Download, Failure> {
    fn describe(_: &mut SchemaGenerator) -> Value {
        json!({"application/octet-stream": {}})
    }
}

impl<T: JsonSchema> Content for Replies<T> {
    fn describe(schemas: &mut SchemaGenerator) -> Value {
        let item = json!({"schema": schemas.subschema_for::<T>()});
        json!({LINES: item, "text/event-stream": item})
    }
}
