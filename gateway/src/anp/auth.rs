//! Who has sent an ANP request: by its signature, or by the token that an earlier one earned.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use hashlink::LruCache;
use keryx_identity::PublicKey;
use keryx_node::{Address, Agent, Code, Did, Error, Guest, Hash, Timestamp, WebDid, WebDocument, WebKey};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Semaphore;

use super::{
    CREDENTIAL, Service, rpc,
    signature::{self, AuthError, Signature},
};
use crate::{
    http::{Failure, bearer, header_text, new_secret},
    tunnel::Fault,
};

const SEEN: &str = "anp.signatures";
const USED: AuthError = AuthError { code: "invalid_nonce", cause: "this signature has been used" };
const FORGOTTEN: AuthError = AuthError {
    code: "invalid_nonce",
    cause: "the server was just restored from a backup; sign again in a minute",
};
const TOKEN_LIFE: Duration = Duration::from_hours(1);
const TOKENS: usize = 4096;
/// Outsiders choose these fetches, so they get only a part of those that the node makes at once.
const RESOLVING: usize = 24;

/// The tokens that have been issued. One that is forgotten costs its holder a signature.
pub(super) struct Tokens {
    issued: Mutex<LruCache<Hash, Issued>>,
    /// The latest signatures. Those that were refused, or brought a message, are not on disk.
    seen: Mutex<LruCache<Hash, ()>>,
    resolving: Semaphore,
}

#[derive(Clone)]
struct Issued {
    key_id: String,
    public: PublicKey,
    at: Instant,
}

/// The DID that has authenticated a request.
pub(super) struct Sender {
    name: WebDid,
    key: Did,
    public: PublicKey,
    /// The signature and its id, unless the request had a token instead.
    signed: Option<(Hash, Signature)>,
}

pub(super) enum Refusal {
    Unauthentic(AuthError),
    Failed(Error),
}

impl Default for Tokens {
    fn default() -> Self {
        Self {
            issued: Mutex::new(LruCache::new(TOKENS)),
            seen: Mutex::new(LruCache::new(16 * TOKENS)),
            resolving: Semaphore::new(RESOLVING),
        }
    }
}

/// Resolves a key's id to its name and key. The error is vague, so that callers cannot probe other hosts.
pub(super) async fn key(service: &Service, key_id: &str) -> Result<WebKey, AuthError> {
    if WebDid::has_foreign_fingerprint(key_id) {
        return Err(AuthError {
            code: "invalid_did",
            cause: "the DID's fingerprint cannot be checked: only e1_ (Ed25519) and k1_ (secp256k1) are supported",
        });
    }
    let _turn = service.tokens.resolving.acquire().await;
    service.node.web_key(key_id).await.map_err(|error| {
        tracing::debug!(error = ?error.message(), "an ANP caller's DID was not resolved");
        match error.code() {
            Code::Revoked => AuthError { code: "invalid_did", cause: "the DID is deactivated" },
            _ => AuthError {
                code: "invalid_did",
                cause: "the DID's document was not fetched, or lists no such Ed25519 or secp256k1 key for authentication",
            },
        }
    })
}

/// The document of a message's sender, whose name must be in use. The error is vague for the same reason.
pub(super) async fn document(service: &Service, did: &str) -> Result<Arc<WebDocument>, Fault> {
    let name: WebDid = did.parse().map_err(|error| rpc::fault(rpc::SHAPE, error))?;
    let _turn = service.tokens.resolving.acquire().await;
    match service.node.web_document(&Address::Web(name.clone())).await {
        Ok(document) if *document.name() == name => Ok(document),
        Err(error) if error.code() != Code::Revoked => {
            Err(rpc::passing(rpc::UNAVAILABLE, "the sender's DID document was not fetched, or is not valid"))
        }
        _ => Err(rpc::fault(rpc::POLICY, "the sender's DID is deactivated")),
    }
}

pub(super) async fn sender(service: &Service, head: &Parts, body: &[u8]) -> Result<Sender, AuthError> {
    let Some(signature) = Signature::of_request(&service.public_url, head, body, Timestamp::now())? else {
        return by_token(service, bearer(&head.headers)).await;
    };
    let WebKey { name, key, public, .. } = key(service, &signature.key_id).await?;
    let id = signature.check(public)?;
    if service.tokens.seen.lock().insert(id, ()).is_some() {
        return Err(USED);
    }
    Ok(Sender { name, key, public, signed: Some((id, signature)) })
}

/// The DID's document is checked for each request, so a token ends with its key.
async fn by_token(service: &Service, token: &str) -> Result<Sender, AuthError> {
    if token.is_empty() {
        return Err(AuthError {
            code: "invalid_request",
            cause: "sign the request as in RFC 9421, with a did:wba or a did:web",
        });
    }
    let invalid_token = AuthError {
        code: "invalid_access_token",
        cause: "the token is unknown or has expired; sign the request",
    };
    let issued = service.tokens.issued.lock().get(&Hash::of(token.as_bytes())).cloned();
    let issued = issued.filter(|issued| issued.at.elapsed() < TOKEN_LIFE).ok_or(invalid_token)?;
    let WebKey { name, key, public, .. } = key(service, &issued.key_id).await?;
    if public != issued.public {
        return Err(invalid_token);
    }
    Ok(Sender { name, key, public, signed: None })
}

/// The credential that came with a request.
pub(super) fn credential(head: &Parts) -> Option<&str> {
    header_text(&head.headers, CREDENTIAL)
}

impl Sender {
    /// Applies the agent's policy, and takes a signature only once. Returns the header with a token too.
    pub(super) async fn admit(
        self,
        service: &Service,
        agent: &Agent,
        head: &Parts,
    ) -> Result<(Guest, Option<HeaderValue>), Refusal> {
        let guest = agent.visitor(self.key, Some(self.name), credential(head)).await?;
        // Every request is checked anyway. This keeps a refused caller from filling the record of signatures.
        guest.enter().await?;
        let Some((id, signature)) = self.signed else { return Ok((guest, None)) };
        // On disk, so that no restart lets a request be replayed.
        let storage = agent.storage().charged_to(self.key);
        let count = |seen: Option<u8>| Some(seen.map_or(1, |_| 2));
        if storage.restored_at().await?.is_some_and(|restored| signature.was_usable_by(restored)) {
            return Err(FORGOTTEN.into());
        }
        if storage.update(SEEN, &id.to_string(), Some(signature::WINDOW), count).await? != Some(1) {
            return Err(USED.into());
        }
        let token = new_secret();
        service.tokens.issued.lock().insert(
            Hash::of(token.as_bytes()),
            Issued { key_id: signature.key_id, public: self.public, at: Instant::now() },
        );
        let info =
            format!("access_token=\"{token}\", token_type=\"Bearer\", expires_in={}", TOKEN_LIFE.as_secs());
        Ok((guest, info.try_into().ok()))
    }
}

impl From<AuthError> for Refusal {
    fn from(error: AuthError) -> Self {
        Self::Unauthentic(error)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let AuthError { code, cause } = match self {
            Self::Unauthentic(error) => error,
            Self::Failed(error) => return Failure(error).into_response(),
        };
        let headers = [
            (
                header::WWW_AUTHENTICATE.as_str(),
                format!("DIDWba realm=\"anp\", error=\"{code}\", error_description=\"{cause}\""),
            ),
            (
                "accept-signature",
                r#"sig1=("@method" "@target-uri" "@authority" "content-digest");created;expires;nonce;keyid"#
                    .into(),
            ),
        ];
        (StatusCode::UNAUTHORIZED, headers, Json(json!({"error": Code::Refused.because(cause)})))
            .into_response()
    }
}
