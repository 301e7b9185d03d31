//! Running a skill: from its request to HTTP requests, and from their responses to its reply.

mod body;
mod flow;
pub(super) mod path;
mod reply;
mod request;
mod secrets;
mod style;

use std::sync::Arc;

use flow::FlowCall;
use futures::{
    StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use indexmap::IndexSet;
use keryx_node::{Context, DeclaredError, Limits, Result, SkillError};
use reqwest::{Method, Url};
use secrets::Secrets;
use serde_json::Value;

use super::{
    Cause,
    catalog::{Operation, Source, Work},
    servers::{Host, Servers},
};
use crate::backend::{Backend, CallerInfo};

/// What runs one skill.
#[derive(Clone)]
pub(super) enum Runner {
    Operation(Arc<Call>),
    Flow(Arc<FlowCall>),
}

/// What the runners of one agent are made from.
pub(super) struct Setup<'a> {
    servers: Servers<'a>,
    service: Arc<Service>,
}

/// An operation, with the server that it is sent to.
pub(super) struct Call {
    operation: Operation,
    base: Url,
    host: Arc<Host>,
    service: Arc<Service>,
}

struct Service {
    sources: Vec<Source>,
    secrets: Secrets,
    limits: Limits,
}

struct Failure {
    /// The name of a declared error.
    name: Option<String>,
    message: String,
}

impl<'a> Setup<'a> {
    pub(super) fn new(backend: &'a Backend, sources: &'a [Source], limits: Limits) -> Result<Self> {
        let secrets = Secrets::new(backend, sources)?;
        Ok(Self {
            servers: Servers::new(backend, sources)?,
            service: Arc::new(Service { sources: sources.into(), secrets, limits }),
        })
    }

    fn call(&mut self, operation: &Operation) -> Result<Call, Cause> {
        let (base, host) = self.servers.find(operation)?;
        Ok(Call { operation: operation.clone(), base, host, service: self.service.clone() })
    }
}

impl Runner {
    pub(super) fn new(work: &Work, setup: &mut Setup<'_>) -> Result<Self, Cause> {
        match work {
            Work::Operation(operation) => Ok(Self::Operation(Arc::new(setup.call(operation)?))),
            Work::Flow(flow) => Ok(Self::Flow(Arc::new(FlowCall::new(flow, setup)?))),
            Work::Unusable(cause) => Err(cause.clone()),
        }
    }

    /// Whether a field is one that the operator's settings fill, and so no caller.
    pub(super) fn operator_sets(&self, key: &str) -> bool {
        let Self::Operation(call) = self else { return false };
        call.operation.parameters.iter().any(|one| one.key == key && call.is_fixed(one.place, &one.name))
    }

    pub(super) fn errors(&self) -> IndexSet<String> {
        self.calls().iter().flat_map(|call| reply::errors(&call.operation)).collect()
    }

    fn calls(&self) -> &[Call] {
        match self {
            Self::Operation(call) => std::slice::from_ref(call),
            Self::Flow(flow) => &flow.calls,
        }
    }
}

impl keryx_node::Backend for Runner {
    fn call(&self, request: Value, context: Context) -> BoxStream<'static, Result<Value, SkillError>> {
        let runner = self.clone();
        let caller = CallerInfo::from(&context);
        let run = async move {
            let reply = match runner {
                Self::Operation(call) => call.run(&request, caller).await,
                Self::Flow(flow) => flow.run(&request, caller).await,
            };
            reply.map_err(|Failure { name, message }| match name {
                Some(name) => SkillError::from(DeclaredError::new(&name, &message)),
                None => message.into(),
            })
        };
        stream::once(run).boxed()
    }

    fn ready(&self) -> Option<BoxFuture<'_, Result<(), SkillError>>> {
        Some(Box::pin(async {
            let mut hosts: Vec<_> = self.calls().iter().map(|call| call.host.clone()).collect();
            hosts.dedup_by(|one, other| Arc::ptr_eq(one, other));
            for host in hosts {
                if !host.is_up().await {
                    return Err("its service takes no connection".into());
                }
            }
            Ok(())
        }))
    }
}

impl Call {
    async fn run(&self, request: &Value, caller: CallerInfo) -> Result<Value, Failure> {
        let request::Prepared { url, headers, body } = self.prepare(request)?;
        let method =
            Method::from_bytes(self.operation.method.as_bytes()).map_err(|error| error.to_string())?;
        let web = &self.host.web;
        let sent = web.send(method, url, Some(caller), |request| request.headers(headers).body(body)).await;
        self.host.note_answer(sent.is_ok());
        let failed = |error: keryx_node::Error| format!("its service: {}", error.message());
        web.in_time(self.read_reply(sent.map_err(failed)?)).await.map_err(failed)?
    }
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self { name: None, message }
    }
}
