//! An agent that stands for an ANP agent outside the network.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use keryx_io::{fetch::Fetcher, http};
use keryx_node::{
    Code, Limits, RequestSigner, Result, Skill,
    bridge::{Bridge, Server, Site},
};
use serde_json::{Value, json};

use super::{
    client::{Client, Described},
    openrpc::Method,
};
use crate::backend::{Backend, late, skill_name};

pub(crate) struct AnpBridge;

struct Anp {
    /// None in a dry run, which reads no description.
    described: Option<Described>,
    fetcher: Fetcher,
    limits: Limits,
    timeout: Duration,
}

/// Reads the agent's description and interface.
pub(crate) async fn inspect(
    backend: &Backend,
    limits: &Limits,
    signer: Option<RequestSigner>,
) -> Result<Value> {
    let client = Client { fetcher: fetcher(backend)?, signer, limits: limits.clone(), trace: None };
    let described = client
        .describe(&backend.source)
        .await
        .map_err(|error| Code::InvalidInput.because(error.message()))?;
    if described.methods.is_empty() {
        let causes: String = described.problems.iter().flat_map(|problem| ["; ", problem]).collect();
        return Err(Code::InvalidInput
            .because(format_args!("the ANP agent has no OpenRPC method that this node can call{causes}")));
    }
    Ok(json!(described))
}

/// The operator has named this host, so it may be private.
fn fetcher(backend: &Backend) -> Result<Fetcher> {
    let url = http::parse_url("the description's URL", &backend.source)?;
    Ok(Fetcher::new(&[url.host_str().unwrap_or_default().into()], &backend.proxy))
}

impl Bridge for AnpBridge {
    fn open(&self, settings: &str, site: Site) -> Result<Arc<dyn Server>> {
        let backend = Backend::open(settings, &site)?;
        let fetcher = fetcher(&backend)?;
        let timeout = backend.timeout();
        Ok(Arc::new(Anp {
            described: crate::json::read(&backend.pinned).ok(),
            fetcher,
            limits: site.limits,
            timeout,
        }))
    }
}

impl Server for Anp {
    fn skills(self: Arc<Self>) -> Vec<Skill> {
        let mut skills = BTreeMap::new();
        for method in self.described.iter().flat_map(|described| &described.methods) {
            let untyped = self.skill(Arc::new(method.clone())).approval(method.needs_person);
            // A schema that does not compile is left for the agent to enforce.
            let usable = [untyped.clone().input(method.input.clone()), untyped]
                .into_iter()
                .find(|skill| skill.check().is_ok());
            usable.map(|skill| skills.entry(skill_name(&method.name)).or_insert(skill));
        }
        skills.into_values().collect()
    }

    fn description(&self) -> Option<String> {
        self.described.as_ref().map(|described| format!("{}: {}", described.name, described.description))
    }

    fn warning(&self) -> Option<String> {
        let problems = &self.described.as_ref()?.problems;
        (!problems.is_empty())
            .then(|| format!("leaves out methods of its ANP agent: {}", problems.join("; ")))
    }
}

impl Anp {
    /// Its reply has no schema: ANP's SDK says "object" of whatever a method returns.
    fn skill(self: &Arc<Self>, method: Arc<Method>) -> Skill {
        let bridge = self.clone();
        let about = method.clone();
        Skill::new(&skill_name(&about.name), &about.description, move |request, context| {
            let client = Client {
                fetcher: bridge.fetcher.clone(),
                signer: context.request_signer(),
                limits: bridge.limits.clone(),
                trace: context.trace(),
            };
            let method = method.clone();
            let timeout = bridge.timeout;
            async move {
                let answer =
                    tokio::time::timeout(timeout, client.call(&method, request, Some(context.caller())))
                        .await;
                answer
                    .unwrap_or_else(|_| Err(late(timeout)))
                    .map_err(|error| format!("the ANP agent: {}", error.message()).into())
            }
        })
    }
}
