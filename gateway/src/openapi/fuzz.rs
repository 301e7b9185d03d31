//! The document reader and the writer of requests without a network, for fuzzers.

use keryx_node::Limits;
use serde_json::Value;

use super::{
    bridge::Service,
    call::{Runner, Setup},
    catalog::Catalog,
    read::{Documents, read},
};
use crate::backend::Backend;

/// For each operation and each value, the URL of a request that has the value for every parameter. It is `None`
/// if the document gives no agent. That is served from `server`, and is also every document that it refers to.
pub fn openapi_urls(document: &[u8], server: &str, values: &[Value]) -> Option<Vec<Vec<Option<String>>>> {
    let mut documents = Documents::new(server.parse().ok()?);
    for _ in 0..3 {
        let Some(url) = documents.next_wanted() else { break };
        documents.add(Ok((url, document.into())));
    }
    let stored = serde_json::to_value(read(&documents).ok()?).ok()?;
    let catalog: Catalog = crate::json::read(&stored).ok()?;
    let mut backend = Backend::new(server);
    backend.server = Some(server.into());
    backend.tools = Some(vec!["*".into()]);
    Service::new(&backend, &catalog, Limits::default()).ok()?;

    let mut setup = Setup::new(&backend, &catalog.sources, Limits::default()).ok()?;
    let urls = catalog.offers.iter().filter_map(|offer| {
        let Runner::Operation(call) = Runner::new(&offer.work, &mut setup).ok()? else { return None };
        let url = |value: &Value| {
            let request = offer.inputs.iter().map(|input| (input.key.clone(), value.clone())).collect();
            Some(call.prepare(&request).ok()?.url.into())
        };
        Some(values.iter().map(url).collect())
    });
    Some(urls.collect())
}
