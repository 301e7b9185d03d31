//! Finding and calling ANP agents that are outside the network.

use std::time::Duration;

use futures::{StreamExt, stream};
use keryx_io::{fetch::Fetcher, http};
use keryx_node::{Agent, Code, Did, Host, Limits, Located, Node, RequestSigner, Result, Trace, WebDid};
use reqwest::{StatusCode, Url, header};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{COLLECTION, CREDENTIAL, rpc, signature};
use crate::{backend::with_context, json::items};

const READING: Duration = Duration::from_secs(10);
const LARGEST_DOCUMENT: usize = 1 << 20;
/// These bound what one domain can make a search download.
const MOST_PAGES: usize = 16;
const MOST_AGENTS: usize = 128;
/// ANP's SDK can give each method an interface of its own.
const MOST_INTERFACES: usize = 64;
const LARGEST_INTERFACES: usize = 4 * LARGEST_DOCUMENT;
const AT_ONCE: usize = 8;
/// Each request has its own exchange, so one id serves all.
const ID: &str = "1";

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
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Method {
    pub(crate) name: String,
    pub(crate) description: String,
    /// The JSON Schema of its parameters, as one object.
    pub(crate) input: Value,
    url: String,
    /// Whether its URL is at the domain that the user named.
    signed: bool,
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
            [(_, method)] => self.call(method, params, None).await,
            [] => Err(Code::NotFound.because(format_args!(
                "no agent there offers this one a method {name:?}; `keryx find` lists them"
            ))),
            [(first, _), (second, _), ..] => Err(Code::InvalidInput.because(format_args!(
                "several agents there have that method; call one by its URL, such as {first} or {second}"
            ))),
        }
    }

    pub(super) async fn call(&self, method: &Method, params: Value, caller: Option<Did>) -> Result<Value> {
        let request =
            json!({"jsonrpc": "2.0", "id": ID, "method": method.name, "params": params}).to_string();
        let mut response = self
            .exchange(&http::parse_url("its URL", &method.url)?, Some(request), method.signed, caller)
            .await?;
        let junk = || Code::SkillFailed.because("the ANP agent's answer is not one of JSON-RPC");
        // A server that could not read the request fails it with no id.
        if response["id"] != ID && (response["error"].is_null() || !response["id"].is_null()) {
            return Err(Code::SkillFailed.because("the ANP agent's answer does not have the request's id"));
        }
        match response.get("error").filter(|error| !error.is_null()) {
            Some(error) => Err(crate::json::read(error).map_or_else(|_| junk(), rpc::error)),
            None => response.get_mut("result").map(Value::take).ok_or_else(junk),
        }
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
        let mut methods = Vec::new();
        let interfaces: Vec<_> =
            items(&ad["interfaces"]).iter().filter(|interface| interface["protocol"] == "openrpc").collect();
        let too_many = || {
            Code::TooLarge.because(format_args!(
                "the ANP agent has {} OpenRPC interfaces; a node reads at most {MOST_INTERFACES}, of 4 MiB in all", interfaces.len()
            ))
        };
        if interfaces.len() > MOST_INTERFACES {
            return Err(too_many());
        }
        let mut bytes = 0;
        for interface in &interfaces {
            let document = match interface["url"].as_str().and_then(|named| link(&url, named)) {
                Some(named) if !interface["content"].is_object() => self
                    .read(&named, is_within(&named, home))
                    .await
                    .map_err(|error| error.about("the ANP agent's interface"))?,
                _ => interface["content"].clone(),
            };
            bytes += document.to_string().len();
            if bytes > LARGEST_INTERFACES {
                return Err(too_many());
            }
            methods.extend(
                items(&document["methods"])
                    .iter()
                    .filter_map(|method| Method::read(method, &document, &ad, &url, home)),
            );
        }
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

    async fn read(&self, url: &Url, signed: bool) -> Result<Value> {
        let late = |_| Code::Unreachable.because("it did not answer within 10 seconds");
        tokio::time::timeout(READING, self.exchange(url, None, signed, None)).await.map_err(late)?
    }

    async fn exchange(
        &self,
        url: &Url,
        body: Option<String>,
        signed: bool,
        caller: Option<Did>,
    ) -> Result<Value> {
        let (verb, limit) = if body.is_some() {
            (reqwest::Method::POST, self.limits.body_bytes)
        } else {
            (reqwest::Method::GET, LARGEST_DOCUMENT)
        };
        let signer = if signed { self.signer.as_ref() } else { None };
        let signature = signer
            .map(|signer| signature::sign(signer, verb.as_str(), url, body.as_deref().map(str::as_bytes)));
        let credential = signer.and_then(RequestSigner::credential).map(|text| (CREDENTIAL, text.to_owned()));
        let mut request = with_context(self.fetcher.request(verb, url).await?, caller, self.trace);
        for (name, value) in signature.into_iter().flatten().chain(credential) {
            request = request.header(name, value);
        }
        let failed = if body.is_some() { Code::SkillFailed } else { Code::NotFound };
        let request = body.into_iter().fold(request, |request, body| {
            request.header(header::CONTENT_TYPE, "application/json").body(body)
        });
        let response = Fetcher::send(request).await?;
        let status = response.status();
        let answer = self.limits.parse_json("its answer", &http::read(response, limit).await?);
        let said = answer
            .as_ref()
            .ok()
            .and_then(|answer| answer["error"]["message"].as_str().or(answer["detail"].as_str()));
        let said =
            said.map(|text| format!(": {}", &text[..text.floor_char_boundary(512)])).unwrap_or_default();
        match status {
            StatusCode::UNAUTHORIZED if self.signer.is_none() => Err(Code::Refused.because(
                "it takes only callers with a domain name; give this agent one with `keryx agent domain`",
            )),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                Err(Code::Refused.because(format_args!("it answered {status}{said}")))
            }
            StatusCode::TOO_MANY_REQUESTS => {
                Err(Code::RateLimited.because(format_args!("it answered {status}{said}")))
            }
            StatusCode::SERVICE_UNAVAILABLE => {
                Err(Code::Overloaded.because(format_args!("it answered {status}{said}")))
            }
            _ if status.is_success() => answer.map_err(|error| failed.because(error.message())),
            _ => Err(failed.because(format_args!("it answered {status}{said}"))),
        }
    }
}

impl Method {
    fn read(method: &Value, document: &Value, description: &Value, base: &Url, home: &Url) -> Option<Self> {
        let server = [method, document, description]
            .into_iter()
            .find_map(|holder| holder["servers"][0]["url"].as_str())?;
        let url = link(base, server)?;
        let mut properties = Map::new();
        let mut required = Vec::new();
        for parameter in items(&method["params"]) {
            let name = parameter["name"].as_str()?;
            properties.insert(name.into(), parameter.get("schema").cloned().unwrap_or_else(|| json!({})));
            required.extend((parameter["required"] == true).then_some(name));
        }
        let mut input = json!({"type": "object", "properties": properties, "required": required});
        // Each method gets a copy, so a large one would multiply.
        if input.to_string().contains("\"$ref\"")
            && document["components"].to_string().len() * items(&document["methods"]).len()
                <= LARGEST_DOCUMENT
        {
            input["components"] = document["components"].clone();
        }
        let about = method["description"].as_str().or(method["summary"].as_str()).unwrap_or_default();
        Some(Self {
            name: method["name"].as_str()?.into(),
            description: about.into(),
            input,
            signed: is_within(&url, home),
            url: url.into(),
        })
    }
}

/// What came over TLS never leads to a URL without it.
fn link(base: &Url, named: &str) -> Option<Url> {
    base.join(named).ok().filter(|url| url.scheme() == "https" || base.scheme() != "https")
}

/// A description must not have us sign a request to some third party, where we may have rights.
fn is_within(url: &Url, base: &Url) -> bool {
    url.host_str()
        .zip(base.host_str())
        .is_some_and(|(host, base)| host == base || host.ends_with(&format!(".{base}")))
}

fn unlisted(host: &Host, error: &keryx_node::Error) -> keryx_node::Error {
    error.clone().about(format_args!("{host} is no handle that resolves, and lists no agents"))
}
