//! Finding and calling ANP agents that are outside the network.

use std::time::Duration;

use futures::{StreamExt, stream};
use keryx_io::{fetch::Fetcher, http};
use keryx_node::{Agent, Code, Did, Host, Limits, Located, Node, RequestSigner, Result, Trace, WebDid};
use reqwest::{Response, StatusCode, Url, header};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{COLLECTION, CREDENTIAL, challenge, interfaces::Interfaces, openrpc::Method, rpc, signature};
use crate::{backend::with_context, json::items};

const READING: Duration = Duration::from_secs(10);
const LARGEST_DOCUMENT: usize = 1 << 20;
/// These bound what one domain can make a search download.
const MOST_PAGES: usize = 16;
const MOST_AGENTS: usize = 128;
const AT_ONCE: usize = 8;
/// A URL is copied into each method, and into each link that is relative to it.
pub(super) const LONGEST_URL: usize = 2_048;

pub(crate) struct Client {
    pub(crate) fetcher: Fetcher,
    pub(crate) signer: Option<RequestSigner>,
    pub(crate) limits: Limits,
    pub(crate) trace: Option<Trace>,
}

/// An ANP agent, in its own words.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Described {
    pub(crate) url: String,
    pub(crate) did: Option<String>,
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) methods: Vec<Method>,
    /// Why other methods cannot be called.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) problems: Vec<String>,
}

/// A server's response.
pub(super) struct Reply {
    pub(super) status: StatusCode,
    pub(super) json: Result<Value>,
}

impl Client {
    /// Calls ANP agents in a local agent's name.
    pub(crate) fn for_agent(node: &Node, fetcher: &Fetcher, agent: &Agent, trace: Option<Trace>) -> Self {
        Self {
            fetcher: fetcher.clone(),
            signer: agent.request_signer(),
            limits: node.limits().clone(),
            trace,
        }
    }

    /// The one agent at a URL, or those that a domain lists and that can be read.
    pub(crate) async fn agents(&self, place: &Located) -> Result<Vec<Described>> {
        let host = match place {
            Located::Description(url) if url.ends_with(COLLECTION) => return self.crawl(url).await,
            Located::Description(url) => return Ok(vec![self.describe(url).await?]),
            Located::Domain(host) => host,
            Located::Network(did) => {
                return Err(Code::InvalidInput
                    .because(format_args!("{did} is an agent of this network; use `describe`")));
            }
        };
        self.crawl(&format!("https://{host}{COLLECTION}")).await.map_err(|error| unlisted(host, &error))
    }

    /// Calls the one agent there that has this method.
    pub(crate) async fn call_at(&self, place: &Located, name: &str, params: Value) -> Result<Value> {
        let agents = self.agents(place).await?;
        let offers = |agent: &Described| {
            Some((agent.url.clone(), agent.methods.iter().find(|method| method.name == name)?.clone()))
        };
        match agents.iter().filter_map(offers).collect::<Vec<_>>().as_slice() {
            // Whoever calls may be a program, and only an agent of this node can have a call wait for a person.
            [(url, method)] if method.needs_person => Err(Code::Refused.because(format_args!(
                "a person must authorize each call of {name:?}. Add the agent with `keryx agent add NAME --anp {url}` \
                 and call that: the call then waits for approval"
            ))),
            [(_, method)] => self.call(method, params, None).await,
            [] => {
                let mut problems = agents.iter().flat_map(|agent| &agent.problems);
                let quoted = format!("{name:?} ");
                Err(match problems.find(|problem| problem.starts_with(&quoted)) {
                    Some(problem) => Code::NotUnderstood.because(format_args!("the method {problem}")),
                    None => Code::NotFound.because(format_args!(
                        "no agent there offers this one a method {name:?}; `keryx find` lists them"
                    )),
                })
            }
            [(first, _), (second, _), ..] => Err(Code::InvalidInput.because(format_args!(
                "several agents there have that method; call one by its URL, such as {first} or {second}"
            ))),
        }
    }

    pub(super) async fn call(&self, method: &Method, params: Value, caller: Option<Did>) -> Result<Value> {
        let request = rpc::request(&method.name, &method.params(params)?);
        let url = http::parse_url("its URL", &method.url)?;
        rpc::outcome(self.exchange(&url, Some(&request), method.signed, caller).await?)?.map_err(rpc::error)
    }

    pub(super) async fn describe(&self, url: &str) -> Result<Described> {
        let url = http::parse_url("the description's URL", url)?;
        self.describe_for(url.clone(), &url).await
    }

    /// `home` is the URL that the user named. Requests are signed only within its domain.
    async fn describe_for(&self, url: Url, home: &Url) -> Result<Described> {
        let ad = self
            .read(&url, is_within(&url, home))
            .await
            .map_err(|error| error.about("the ANP agent's description"))?;
        let text = |field: &str| ad[field].as_str().map(str::to_owned);
        let name = text("name")
            .ok_or_else(|| Code::InvalidInput.because("that URL has no ANP agent's description"))?;
        let (methods, problems) = Interfaces::new(self, &ad, &url, home).read().await?;
        // OpenANP has the DID under another name.
        let did = text("did").or_else(|| text("identifier"));
        let is_its_own = |name: WebDid| name.host().to_string().split(':').next() == url.host_str();
        let did = did.filter(|did| did.parse().is_ok_and(is_its_own));
        Ok(Described {
            url: url.into(),
            did,
            name,
            description: text("description").unwrap_or_default(),
            methods,
            problems,
        })
    }

    async fn crawl(&self, first: &str) -> Result<Vec<Described>> {
        let first = http::parse_url("it", first)?;
        let mut urls = Vec::new();
        let mut next = Some(first.clone());
        for _ in 0..MOST_PAGES {
            let url = match next {
                Some(url) if urls.len() < MOST_AGENTS => url,
                _ => break,
            };
            let page = self.read(&url, is_within(&url, &first)).await?;
            let listed = items(&page["items"]).iter().filter_map(|item| link(&url, item["@id"].as_str()?));
            for agent in listed.take(MOST_AGENTS) {
                urls.extend((!urls.contains(&agent)).then_some(agent));
            }
            next = page["next"].as_str().and_then(|next| link(&url, next)).filter(|next| *next != url);
        }
        urls.truncate(MOST_AGENTS);
        let read: Vec<_> = urls.into_iter().map(|url| self.describe_for(url, &first)).collect();
        let read: Vec<_> = stream::iter(read).buffered(AT_ONCE).collect().await;
        if read.iter().any(Result::is_ok) {
            Ok(read.into_iter().flatten().collect())
        } else {
            read.into_iter().collect()
        }
    }

    pub(super) async fn read(&self, url: &Url, signed: bool) -> Result<Value> {
        let late = |_| Code::Unreachable.because("it did not answer within 10 seconds");
        tokio::time::timeout(READING, self.exchange(url, None, signed, None)).await.map_err(late)?
    }

    /// One request, a POST if it has a body. It is sent again if the server asks for a nonce of its own.
    pub(super) async fn fetch(
        &self,
        url: &Url,
        body: Option<&str>,
        signed: bool,
        caller: Option<Did>,
    ) -> Result<Reply> {
        let signer = if signed { self.signer.as_ref() } else { None };
        let mut response = self.send(url, body, signer, None, caller).await?;
        if response.status() == StatusCode::UNAUTHORIZED
            && signer.is_some()
            && let Some(nonce) = challenge::nonce(response.headers())
        {
            response = self.send(url, body, signer, Some(&nonce), caller).await?;
        }
        let status = response.status();
        let limit = if body.is_some() { self.limits.body_bytes } else { LARGEST_DOCUMENT };
        Ok(Reply { status, json: self.limits.parse_json("its answer", &http::read(response, limit).await?) })
    }

    async fn send(
        &self,
        url: &Url,
        body: Option<&str>,
        signer: Option<&RequestSigner>,
        nonce: Option<&str>,
        caller: Option<Did>,
    ) -> Result<Response> {
        let verb = if body.is_some() { reqwest::Method::POST } else { reqwest::Method::GET };
        let signature =
            signer.map(|signer| signature::sign(signer, verb.as_str(), url, body.map(str::as_bytes), nonce));
        let credential = signer.and_then(RequestSigner::credential).map(|text| (CREDENTIAL, text.to_owned()));
        let mut request = with_context(self.fetcher.request(verb, url).await?, caller, self.trace);
        for (name, value) in signature.into_iter().flatten().chain(credential) {
            request = request.header(name, value);
        }
        if let Some(body) = body {
            request = request.header(header::CONTENT_TYPE, "application/json").body(body.to_owned());
        }
        Fetcher::send(request).await
    }

    async fn exchange(
        &self,
        url: &Url,
        body: Option<&str>,
        signed: bool,
        caller: Option<Did>,
    ) -> Result<Value> {
        let reply = self.fetch(url, body, signed, caller).await?;
        let failed = if body.is_some() { Code::SkillFailed } else { Code::NotFound };
        let code = match reply.status {
            StatusCode::UNAUTHORIZED if self.signer.is_none() => {
                return Err(Code::Refused.because(
                    "it takes only callers with a domain name; give this agent one with `keryx agent domain`",
                ));
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Code::Refused,
            StatusCode::TOO_MANY_REQUESTS => Code::RateLimited,
            StatusCode::SERVICE_UNAVAILABLE => Code::Overloaded,
            status if status.is_success() => {
                return reply.json.map_err(|error| failed.because(error.message()));
            }
            _ => failed,
        };
        Err(code.because(format_args!("it answered {}", reply.summary())))
    }
}

impl Reply {
    /// Its status, and the cause that it gives.
    pub(super) fn summary(&self) -> String {
        let json = self.json.as_ref().ok();
        match json.and_then(|json| json["error"]["message"].as_str().or(json["detail"].as_str())) {
            Some(text) => format!("{}: {}", self.status, &text[..text.floor_char_boundary(512)]),
            None => self.status.to_string(),
        }
    }
}

/// What came over TLS never leads to a URL without it.
pub(super) fn link(base: &Url, named: &str) -> Option<Url> {
    if named.len() > LONGEST_URL {
        return None;
    }
    let url = base.join(named).ok().filter(|url| url.as_str().len() <= LONGEST_URL)?;
    (url.scheme() == "https" || base.scheme() != "https").then_some(url)
}

/// A description must not have us sign a request to some third party, where we may have rights.
pub(super) fn is_within(url: &Url, base: &Url) -> bool {
    url.host_str()
        .zip(base.host_str())
        .is_some_and(|(host, base)| host == base || host.ends_with(&format!(".{base}")))
}

fn unlisted(host: &Host, error: &keryx_node::Error) -> keryx_node::Error {
    error.clone().about(format_args!("{host} is no handle that resolves, and lists no agents"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_is_never_long_even_in_steps() {
        let step = format!("{}/", "a".repeat(LONGEST_URL / 2));
        let first = link(&Url::parse("https://a.example/").unwrap(), &step).unwrap();
        assert_eq!(link(&first, &step), None);
    }
}
