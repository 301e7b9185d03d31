//! Each route is declared once. That gives its handler, its access check and its part of the OpenAPI document.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{RawPathParams, Request},
    handler::Handler,
    http::{Method, Uri},
    middleware::{Next, from_fn},
    routing::{MethodFilter, MethodRouter, get, on},
};
use keryx_node::{Code, Result};

use super::{
    extract::{agent_name, query_pairs},
    openapi::{self, Argument, Content, Parameter, Route, Signature},
};
use crate::{http::Failure, state::Shared, tokens::Access};

/// Who may use a route, besides the holder of the admin token.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    /// Nobody else.
    Admin,
    /// An agent's token. If the path names an agent, it must be that agent's.
    Agent,
    /// The same, but not the token of a skill's program.
    Serving,
    /// The console.
    Console,
    /// Both of those.
    AgentOrConsole,
}

#[derive(Default)]
pub(super) struct Table {
    router: Router<Shared>,
    routes: Vec<Route>,
}

impl Scope {
    fn is_for_agents(self) -> bool {
        matches!(self, Self::Agent | Self::Serving | Self::AgentOrConsole)
    }

    fn is_for_console(self) -> bool {
        matches!(self, Self::Console | Self::AgentOrConsole)
    }
}

impl Table {
    /// `line` is a method and a path.
    pub(super) fn add<H, T, A>(
        mut self,
        scope: Scope,
        line: &'static str,
        handler: H,
        summary: &'static str,
    ) -> Self
    where
        H: Handler<T, Shared> + Signature<A>,
        T: 'static,
        A: Argument,
    {
        let (method, path) = line.split_once(' ').unwrap_or_default();
        let method = method.parse().unwrap_or(Method::GET);
        let filter = MethodFilter::try_from(method.clone()).unwrap_or(MethodFilter::GET);
        let mut query = A::query();
        query.push(Parameter::timeout());
        let route = Route {
            method,
            path,
            is_for_agents: scope.is_for_agents(),
            summary,
            query,
            request: A::body,
            reply: H::Reply::describe,
        };
        self.router = self.router.route(path, guarded(on(filter, handler), scope, &route.query));
        self.routes.push(route);
        self
    }

    pub(super) fn into_router(self) -> Router<Shared> {
        let routes = Arc::new(self.routes);
        self.router
            .route("/v1/openapi.json", get(move || std::future::ready(Json(openapi::document(&routes)))))
    }
}

/// This is apart from [`Table::add`] so that it is compiled once, and not for each handler.
fn guarded(handler: MethodRouter<Shared>, scope: Scope, query: &[Parameter]) -> MethodRouter<Shared> {
    let known: Arc<[String]> = query.iter().map(|parameter| parameter.name.clone()).collect();
    handler.route_layer(from_fn(move |path: RawPathParams, request: Request, next: Next| {
        let checked = check_access(scope, request.extensions().get(), agent_name(&path))
            .and_then(|()| check_labels(&request))
            .and_then(|()| check_query(&known, request.uri()));
        async move {
            checked?;
            Ok::<_, Failure>(next.run(request).await)
        }
    }))
}

/// A program that has labelled data may read, and send only where the node checks who gets it.
fn check_labels(request: &Request) -> Result<()> {
    const CHECKED: [&str; 4] = ["calls", "asks", "outbox", "outbox/wait"];
    let Some(Access::Program { agent, .. }) = request.extensions().get() else { return Ok(()) };
    let below_agent = request.uri().path().splitn(5, '/').nth(4);
    let is_search = matches!(request.uri().path().rsplit('/').next(), Some("search" | "anp"));
    if (request.method() == Method::GET && !is_search)
        || below_agent.is_some_and(|rest| CHECKED.contains(&rest))
    {
        return Ok(());
    }
    agent.check_unlabelled(None, "this way; it may call, ask and send messages to a cleared agent")
}

fn check_access(scope: Scope, access: Option<&Access>, path_agent: Option<&str>) -> Result<()> {
    match access {
        Some(access) if access.is_admin() => Ok(()),
        Some(Access::Program { .. }) if scope == Scope::Serving => Err(Code::Refused
            .because("a skill's program may not serve its agent; that needs a token from `keryx token add`")),
        Some(Access::Agent { agent, .. } | Access::Program { agent, .. })
            if scope.is_for_agents() && path_agent.is_none_or(|name| name == agent.name()) =>
        {
            Ok(())
        }
        Some(Access::Console(_)) if scope.is_for_console() => Ok(()),
        Some(Access::Console(_)) => {
            Err(Code::Refused.because("the console may not do this; it needs the token in api.token"))
        }
        _ => {
            let cause = "this token acts only as its own agent, which `--as` names; anything else needs the one in api.token, or one from `keryx token add --admin`";
            Err(Code::Refused.because(cause))
        }
    }
}

fn check_query(known: &[String], uri: &Uri) -> Result<()> {
    match query_pairs(uri).keys().find(|name| !known.contains(name)) {
        Some(name) => Err(Code::InvalidInput
            .because(format_args!("the route has no parameter {name:?}; it takes: {}", known.join(", ")))),
        None => Ok(()),
    }
}
