//! Taking a message of the outbox to an ANP agent's message service.

use std::time::Duration;

use futures::future::BoxFuture;
use keryx_io::{fetch::Fetcher, http};
use keryx_node::{Carrier, Code, Error, Host, Letter, Limits, Node, Result};
use reqwest::{StatusCode, Url};
use serde_json::{Value, json};

use super::{
    client::Client,
    content,
    direct::{self, SEND},
    e2ee, rpc, signature,
};
use crate::{json::items, tunnel::Fault};

/// Enough for the largest message on a slow line.
const PATIENCE: Duration = Duration::from_mins(1);

pub(crate) struct AnpCarrier {
    /// For an endpoint at the recipient's own host and port. Any other must be public, since a stranger names it.
    fetcher: Fetcher,
    public: Fetcher,
    limits: Limits,
}

/// One try at one message.
pub(super) struct Delivery<'a> {
    pub(super) letter: &'a Letter,
    /// The DID of the recipient's message service.
    pub(super) service_did: String,
    url: Url,
    client: Client,
}

impl AnpCarrier {
    pub(crate) fn new(node: &Node) -> Self {
        Self {
            fetcher: Fetcher::new(node.fetch_from(), node.proxy()),
            public: Fetcher::new(&[], node.proxy()),
            limits: node.limits().clone(),
        }
    }

    async fn send(&self, letter: &Letter) -> Result<()> {
        let recipient = &letter.recipient;
        let service = recipient.service_entry("ANPMessageService").unwrap_or(&Value::Null);
        let url = service["serviceEndpoint"].as_str().and_then(|url| http::parse_url("it", url).ok());
        let url = url.filter(|url| url.scheme() == "https").ok_or_else(|| {
            Code::NotFound.because("the recipient's document has no ANPMessageService with an https URL")
        })?;
        let fetcher = if is_at(&url, recipient.name().host()) { &self.fetcher } else { &self.public };
        let delivery = Delivery {
            letter,
            service_did: service["serviceDid"]
                .as_str()
                .map_or_else(|| recipient.name().to_string(), Into::into),
            url,
            client: Client {
                fetcher: fetcher.clone(),
                signer: Some(letter.signer.clone()),
                limits: self.limits.clone(),
                trace: None,
            },
        };
        let (content_type, body) = content::write(letter, &self.limits)?;
        let devices =
            recipient.devices().map_err(|error| Code::Refused.because(error).about("the recipient"))?;
        // What can be encrypted is never sent in the clear, whatever fails.
        if !devices.is_empty() {
            return e2ee::send(&delivery, &devices, &content_type, body).await;
        }
        if takes_only_encrypted(recipient.json(), service) {
            return Err(Code::Refused.because(format_args!(
                "the recipient takes only encrypted messages, and lists no device with {}",
                e2ee::PROFILE
            )));
        }
        let mut meta = delivery.meta(direct::PROFILE, direct::SECURITY, &letter.id.to_string());
        meta["content_type"] = content_type.into();
        let mut params = json!({"meta": meta, "body": body});
        params["auth"] = signature::origin_proof(&letter.signer, &params)?;
        Delivery::accepted(delivery.call(SEND, &params).await?)
    }
}

impl Carrier for AnpCarrier {
    fn carry<'a>(&'a self, letter: &'a Letter) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.send(letter))
    }
}

impl Delivery<'_> {
    /// The `meta` of a `direct.send`, but for its content type. It is the same at each try.
    pub(super) fn meta(&self, profile: &str, security: &str, id: &str) -> Value {
        json!({
            "profile": profile,
            "security_profile": security,
            "sender_did": self.letter.signer.device().name(),
            "target": {"kind": "agent", "did": self.letter.recipient.json()["id"]},
            "operation_id": id,
            "message_id": id,
            "created_at": self.letter.sent_at.to_the_second(),
        })
    }

    /// The service's answer in JSON-RPC. The outer error is for anything else, as a [`Carrier`] gives it.
    pub(super) async fn call(&self, method: &str, params: &Value) -> Result<Result<Value, Fault>> {
        let request = rpc::request(method, params);
        let exchange =
            tokio::time::timeout(PATIENCE, self.client.fetch(&self.url, Some(&request), true, None));
        let reply = match exchange.await {
            Ok(Ok(reply)) => reply,
            // A name that does not resolve is refused like a private one, so this may pass too.
            Ok(Err(error))
                if error.code() == Code::Refused
                    && !is_at(&self.url, self.letter.recipient.name().host()) =>
            {
                return Err(Code::Unreachable.because(
                    "the recipient's server is not a public host that can be found, and --fetch-from counts only \
                     for the host and port of the recipient's DID",
                ));
            }
            Ok(Err(error)) if error.retry() || error.code() == Code::Refused => {
                return Err(Code::Unreachable.because(error.message()).about("the recipient's server"));
            }
            Ok(Err(error)) => {
                return Err(Code::OutcomeUnknown.because(error.message()).about("the recipient's server"));
            }
            Err(_) => {
                return Err(
                    Code::OutcomeUnknown.because("the recipient's server did not answer within a minute")
                );
            }
        };
        let said = format!("the recipient's server answered {}", reply.summary());
        let code = match reply.status {
            // It may only have failed to fetch the sender's document.
            StatusCode::UNAUTHORIZED | StatusCode::REQUEST_TIMEOUT => Code::Unreachable,
            StatusCode::TOO_MANY_REQUESTS => Code::RateLimited,
            StatusCode::SERVICE_UNAVAILABLE => Code::Overloaded,
            status if status.is_server_error() => Code::OutcomeUnknown,
            status => match reply.json.and_then(rpc::outcome) {
                Ok(outcome) => return Ok(outcome),
                Err(error) if status.is_success() => {
                    return Err(Code::OutcomeUnknown.because(error.message()));
                }
                Err(_) if status == StatusCode::PAYLOAD_TOO_LARGE => Code::TooLarge,
                Err(_) => Code::Refused,
            },
        };
        Err(code.because(said))
    }

    /// What the answer to a `direct.send` means for the message.
    pub(super) fn accepted(answer: Result<Value, Fault>) -> Result<()> {
        match answer {
            Ok(result) if result["accepted"] == true => Ok(()),
            Ok(_) => {
                Err(Code::Refused.because("the recipient's server did not say that it accepted the message"))
            }
            // No other message has this operation id, so an earlier try has arrived.
            Err(fault) if fault.code == rpc::CONFLICT.0 => Ok(()),
            Err(fault) => Err(rpc::delivery_error(fault)),
        }
    }
}

/// Whether the node will try again.
pub(super) fn is_passing(error: &Error) -> bool {
    error.retry() || error.code() == Code::OutcomeUnknown
}

fn is_at(url: &Url, host: &Host) -> bool {
    let named = format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(443));
    named.parse::<Host>().is_ok_and(|named| named == *host)
}

/// Whether a document announces encryption of direct messages, and not that it takes them in the clear too.
fn takes_only_encrypted(document: &Value, service: &Value) -> bool {
    let entries = items(&document["deviceManifest"]["devices"]).iter().chain([service]);
    let profiles: Vec<_> =
        entries.flat_map(|entry| items(&entry["profiles"])).filter_map(Value::as_str).collect();
    let encrypts = profiles.iter().any(|profile| profile.starts_with("anp.direct.e2ee."));
    let security: Vec<_> = items(&service["securityProfiles"]).iter().filter_map(Value::as_str).collect();
    (encrypts && !profiles.contains(&direct::PROFILE))
        || (security.contains(&e2ee::SECURITY) && !security.contains(&direct::SECURITY))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_is_the_recipients_own_only_at_its_host_and_port() {
        for (url, host, expected) in [
            ("https://a.example/rpc", "a.example", true),
            ("https://a.example:8443/rpc", "a.example:8443", true),
            ("https://a.example:8443/rpc", "a.example", false),
            ("https://b.a.example/rpc", "a.example", false),
        ] {
            assert_eq!(is_at(&url.parse().unwrap(), &host.parse().unwrap()), expected, "{url}");
        }
    }

    #[test]
    fn whoever_announces_only_encryption_gets_no_plaintext() {
        let old = "anp.direct.e2ee.v1";
        for (of_device, service, expected) in [
            (json!([]), json!({}), false),
            (json!([old]), json!({}), true),
            (json!([]), json!({"profiles": [old]}), true),
            (json!([old, direct::PROFILE]), json!({}), false),
            (json!([old]), json!({"profiles": [direct::PROFILE]}), false),
            (json!([old, direct::PROFILE]), json!({"securityProfiles": [e2ee::SECURITY]}), true),
        ] {
            let document = json!({"deviceManifest": {"devices": [{"profiles": of_device}]}});
            assert_eq!(takes_only_encrypted(&document, &service), expected, "{document} {service}");
        }
    }
}
