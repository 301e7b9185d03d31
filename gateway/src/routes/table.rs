//! Each route is declared once. That gives its handler, its guard and its part of the OpenAPI document.

use std::{collections::HashMap, sync::Arc};

use axum::{
    Json, Router,
    body::Body,
    extract::{Query, RawPathParams, Request},
    handler::Handler,
    http::Method,
    middleware::{Next, from_fn},
    routing::{MethodFilter, on},
};
use keryx_node::{Code, Result};
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use super::params::{JsonBody, Params};
use crate::{
    api::Failed,
    http::{Failure, LINES, Replies, Reply},
    state::Shared,
    tokens::Access,
};

/// Who may use a route.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    Admin,
    /// Any token, and where the path names an agent, that agent's.
    Own,
    /// The admin token, and the console.
    Operator,
    /// As for `Own`, and the console.
    Shown,
}

/// A query parameter's name, JSON type and meaning.
pub(super) type Parameter = (&'static str, &'static str, &'static str);
type Describe = fn(&mut SchemaGenerator) -> Value;

const TIMEOUT: Parameter = ("timeout", "number", "The seconds to wait, where the route waits for anything.");

#[derive(Default)]
pub(super) struct Table {
    router: Router<Shared>,
    routes: Vec<Route>,
}

struct Route {
    method: Method,
    path: &'static str,
    scope: Scope,
    summary: &'static str,
    query: &'static [Parameter],
    request: Describe,
    reply: Describe,
}

/// A body, as OpenAPI's map from media types to schemas.
pub(super) trait Content {
    fn describe(schemas: &mut SchemaGenerator) -> Value;
}

/// The bodies that a handler takes and gives.
pub(super) trait Signature<Request> {
    type Reply: Content;
}

impl Scope {
    fn is_for_agents(self) -> bool {
        matches!(self, Self::Own | Self::Shown)
    }
}

impl Table {
    /// `line` is a method and a path.
    pub(super) fn add<H, T, B>(
        mut self,
        (scope, line): (Scope, &'static str),
        handler: H,
        summary: &'static str,
        query: &'static [Parameter],
    ) -> Self
    where
        H: Handler<T, Shared> + Signature<B>,
        T: 'static,
        B: Content,
    {
        let (method, path) = line.split_once(' ').unwrap_or_default();
        let method = method.parse().unwrap_or(Method::GET);
        let guard = from_fn(move |path: RawPathParams, request: Request, next: Next| async move {
            admit(scope, query, &path, &request)?;
            Ok::<_, Failure>(next.run(request).await)
        });
        let filter = MethodFilter::try_from(method.clone()).unwrap_or(MethodFilter::GET);
        self.router = self.router.route(path, on(filter, handler).route_layer(guard));
        let request = B::describe as Describe;
        let reply = H::Reply::describe as Describe;
        self.routes.push(Route { method, path, scope, summary, query, request, reply });
        self
    }

    pub(super) fn into_router(self) -> Router<Shared> {
        let routes = Arc::new(self.routes);
        self.router.route(
            "/v1/openapi.json",
            axum::routing::get(move || std::future::ready(Json(document(&routes)))),
        )
    }
}

fn admit(scope: Scope, query: &[Parameter], path: &RawPathParams, request: &Request) -> Result<()> {
    let named = path.iter().find_map(|(name, value)| (name == "agent").then_some(value));
    match request.extensions().get() {
        Some(Access::Admin) => {}
        Some(Access::Agent { agent, .. })
            if scope.is_for_agents() && named.is_none_or(|name| name == agent.name()) => {}
        Some(Access::Console) if matches!(scope, Scope::Operator | Scope::Shown) => {}
        Some(Access::Console) => {
            return Err(Code::Refused.because("the console may not do this; it needs the token in api.token"));
        }
        _ => {
            return Err(Code::Refused
                .because("this token acts only as its own agent; this needs the one in api.token"));
        }
    }
    let given = Query::<HashMap<String, String>>::try_from_uri(request.uri()).unwrap_or_default();
    match given.keys().find(|name| ![TIMEOUT].iter().chain(query).any(|(known, ..)| known == name)) {
        Some(name) => Err(Code::InvalidInput.because(format_args!("the route has no parameter {name:?}"))),
        None => Ok(()),
    }
}

fn document(routes: &[Route]) -> Value {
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
        let in_query = route.query.iter().chain([&TIMEOUT]).map(|(name, kind, meaning)| {
            json!({"name": name, "in": "query", "description": meaning, "schema": {"type": kind}})
        });
        let method = route.method.as_str().to_lowercase();
        let mut operation = json!({
            "operationId": format!("{method}{}", route.path.replace("/v1", "").replace(['{', '}'], "").replace('/', "_")),
            "summary": route.summary,
            "tags": [if route.scope.is_for_agents() { "any token" } else { "admin token" }],
            "parameters": in_path.chain(in_query).collect::<Vec<_>>(),
            "responses": {"200": {"description": "Success.", "content": (route.reply)(&mut replies)}, "default": failure},
        });
        if let content @ Value::Object(_) = (route.request)(&mut requests) {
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

impl<F: Fn(Params) -> R, R: Future<Output: Content>> Signature<()> for F {
    type Reply = R::Output;
}

impl<F: Fn(Params, B) -> R, B, R: Future<Output: Content>> Signature<(B,)> for F {
    type Reply = R::Output;
}

impl Content for () {
    fn describe(_: &mut SchemaGenerator) -> Value {
        Value::Null
    }
}

impl Content for (Body,) {
    fn describe(_: &mut SchemaGenerator) -> Value {
        json!({"application/octet-stream": {}})
    }
}

impl<T: JsonSchema> Content for (JsonBody<T>,) {
    fn describe(schemas: &mut SchemaGenerator) -> Value {
        Reply::<T>::describe(schemas)
    }
}

impl<T: JsonSchema> Content for Reply<T> {
    fn describe(schemas: &mut SchemaGenerator) -> Value {
        json!({"application/json": {"schema": schemas.subschema_for::<T>()}})
    }
}

impl<T: JsonSchema> Content for Replies<T> {
    fn describe(schemas: &mut SchemaGenerator) -> Value {
        let item = json!({"schema": schemas.subschema_for::<T>()});
        json!({LINES: item, "text/event-stream": item})
    }
}
