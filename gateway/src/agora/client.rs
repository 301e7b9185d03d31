//! Calling an Agora server for an agent that stands for it.

use std::sync::Arc;

use data_encoding::{BASE64, HEXLOWER};
use futures::future::BoxFuture;
use keryx_io::http;
use keryx_node::{
    Code, Context, Document, Result,
    bridge::{Bridge, Forwarded, Server, Site},
};
use reqwest::{Method, Url};
use serde_json::{Value, json};

use super::data_uri;
use crate::backend::{Backend, CallerInfo, Web};

pub(crate) struct AgoraBridge;

struct Agora {
    web: Web,
    site: Site,
}

impl Bridge for AgoraBridge {
    fn open(&self, settings: &str, site: Site) -> Result<Arc<dyn Server>> {
        Ok(Arc::new(Agora { web: Web::new(&Backend::open(settings, &site)?)?, site }))
    }
}

impl Agora {
    async fn post(&self, url: &Url, caller: CallerInfo, request: &Value) -> Result<Value> {
        let response =
            self.web.send(Method::POST, url.clone(), Some(caller), |post| post.json(request)).await?;
        let status = response.status();
        let limits = &self.site.limits;
        let body = self.web.in_time(http::read(response, limits.body_bytes)).await?;
        let reply = body.and_then(|body| limits.parse_json("its reply", &body)).ok();
        reply.filter(|reply| reply["status"].is_string()).ok_or_else(|| {
            Code::SkillFailed.because(format_args!(
                "it answered {status}, and not with an Agora reply within limits.body_bytes"
            ))
        })
    }

    async fn exchange(
        &self,
        caller: CallerInfo,
        document: Option<&Document>,
        request: Forwarded,
    ) -> Result<Forwarded> {
        let mut url = self.web.url.clone();
        let multiround = document.is_none_or(Document::is_multiround);
        let reply = if let Some(id) = &request.conversation {
            if let Ok(mut segments) = url.path_segments_mut() {
                segments.pop_if_empty().extend(["conversations", id]);
            }
            self.post(&url, caller, &json!({"status": "success", "body": request.text})).await?
        } else {
            let hash = document.map(Document::sha1);
            let sources = Vec::from_iter(document.map(data_uri));
            let first = |hash: Option<String>| json!({"protocolHash": hash, "protocolSources": sources, "body": request.text, "multiround": multiround});
            // The library knows only base64, and a server of the draft only hex.
            match self.post(&url, caller, &first(hash.map(|hash| BASE64.encode(&hash)))).await? {
                refusal if hash.is_some() && refuses_protocol(&refusal) => {
                    let second =
                        self.post(&url, caller, &first(hash.map(|hash| HEXLOWER.encode(&hash)))).await?;
                    if refuses_protocol(&second) { refusal } else { second }
                }
                reply => reply,
            }
        };
        if reply["status"] != "success" {
            let code = if refuses_protocol(&reply) { Code::NotUnderstood } else { Code::SkillFailed };
            return Err(code.because(complaint(&reply)));
        }
        let mut answer = Forwarded::default();
        answer.text = reply["body"].as_str().map_or_else(|| reply["body"].to_string(), str::to_owned);
        // The library leaves the id out of later replies.
        let id = reply["conversationId"].as_str().filter(|id| multiround && id.len() <= 256);
        answer.conversation = id.map(str::to_owned).or(request.conversation);
        Ok(answer)
    }
}

impl Server for Agora {
    fn understands(&self) -> bool {
        true
    }

    fn forward<'a>(
        &'a self,
        document: Option<&'a Document>,
        request: Forwarded,
        context: &'a Context,
    ) -> BoxFuture<'a, Result<Forwarded>> {
        let exchange = self.exchange(context.into(), document, request);
        Box::pin(async move { exchange.await.map_err(|error| error.about("the Agora server")) })
    }
}

fn complaint(reply: &Value) -> &str {
    ["error", "message", "status"].iter().find_map(|key| reply[key].as_str()).unwrap_or("")
}

/// Only these say that nothing ran.
fn refuses_protocol(reply: &Value) -> bool {
    let known = [
        "unsupported protocol",
        "failed to download protocol",
        "is not suitable for execution",
        "invalid protocol hash",
    ];
    reply["status"] == "rejected"
        || (reply["status"] != "success"
            && known.iter().any(|sign| complaint(reply).to_lowercase().contains(sign)))
}
