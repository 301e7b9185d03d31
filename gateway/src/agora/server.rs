//! Serving each open agent at `/agora/NAME`.

use std::{
    cmp::Reverse,
    collections::HashMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use axum::{
    Extension, Json, Router,
    body::Body,
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use data_encoding::{BASE64, Encoding, HEXLOWER};
use hashlink::LruCache;
use keryx_io::fetch::Fetcher;
use keryx_node::{Answer, Code, ConversationId, Document, Error, Guest, Node, Result, parse_document};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Sha1, data_uri, parse_hash, read_data_uri};
use crate::{
    guest,
    http::{Origin, read_json},
};

/// As long as the node keeps a conversation.
const IDLE: Duration = Duration::from_mins(30);
/// Conversations, and outsiders' documents, that are remembered. Each may hold 256 KiB.
const REMEMBERED: usize = 512;
const MOST_FETCHES: usize = 2;

struct Server {
    node: Node,
    fetcher: Fetcher,
    conversations: Mutex<LruCache<ConversationKey, Conversation>>,
    /// For each origin alone, since SHA-1 collisions can be made.
    documents: Mutex<LruCache<(Origin, Sha1), Arc<Document>>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct ConversationKey {
    agent: String,
    origin: Origin,
    id: String,
}

#[derive(Clone)]
struct Conversation {
    topic: Topic,
    /// The node's, while the model has one.
    id: Option<ConversationId>,
    expires: SystemTime,
}

#[derive(Clone)]
enum Topic {
    Words,
    Negotiation,
    Document(Arc<Document>),
}

/// Agora sends most failures with status 200.
struct Failure {
    status: StatusCode,
    error: Error,
}

type Reply = Result<Json<Value>, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { status: StatusCode::OK, error }
    }
}

impl IntoResponse for Failure {
    /// The draft reads `error`, and the library `message`.
    fn into_response(self) -> Response {
        let message = self.error.message();
        let code = self.error.code();
        (self.status, Json(json!({"status": "failure", "error": message, "message": message, "code": code})))
            .into_response()
    }
}

pub(crate) fn router(node: Node) -> Router {
    let conversations = Mutex::new(LruCache::new(REMEMBERED));
    let documents = Mutex::new(LruCache::new(REMEMBERED));
    // The paper's path goes with the library's encoding, and the draft's with its own.
    let listing =
        |encoding: Encoding| get(move |state, agent, origin| list(state, agent, origin, encoding.clone()));
    Router::new()
        .route("/agora/{agent}", post(open))
        .route("/agora/{agent}/", post(open))
        .route("/agora/{agent}/conversations/{id}", post(continue_conversation).delete(close))
        .route("/agora/{agent}/.wellknown", listing(BASE64))
        .route("/agora/{agent}/wellknown", listing(HEXLOWER))
        .with_state(Arc::new(Server {
            fetcher: Fetcher::new(node.fetch_from(), node.proxy()),
            node,
            conversations,
            documents,
        }))
}

async fn list(
    State(server): State<Arc<Server>>,
    Path(agent): Path<String>,
    Extension(origin): Extension<Origin>,
    encoding: Encoding,
) -> Reply {
    let documents = server.guest(&agent, &origin, &HeaderMap::new())?.protocols()?;
    Ok(Json(
        documents
            .iter()
            .map(|document| (encoding.encode(&document.sha1()), json!([data_uri(document)])))
            .collect(),
    ))
}

async fn open(
    State(server): State<Arc<Server>>,
    Path(agent): Path<String>,
    Extension(origin): Extension<Origin>,
    head: HeaderMap,
    body: Body,
) -> Reply {
    let guest = server.guest(&agent, &origin, &head)?;
    let request = server.read(body).await?;
    let topic = match &request["protocolHash"] {
        Value::Null => Topic::Words,
        hash if hash == "negotiation" => Topic::Negotiation,
        hash => Topic::Document(server.document(&guest, &origin, hash, &request["protocolSources"]).await?),
    };
    let id = (request["multiround"] == true).then(|| HEXLOWER.encode(&rand::random::<[u8; 16]>()));
    server
        .round(&guest, id.map(|id| ConversationKey { agent, origin, id }), topic, None, &request["body"])
        .await
}

async fn continue_conversation(
    State(server): State<Arc<Server>>,
    Path((agent, id)): Path<(String, String)>,
    Extension(origin): Extension<Origin>,
    head: HeaderMap,
    body: Body,
) -> Reply {
    let guest = server.guest(&agent, &origin, &head)?;
    let request = server.read(body).await?;
    let key = ConversationKey { agent, origin, id };
    let unknown =
        || Failure { status: StatusCode::NOT_FOUND, error: Code::NotFound.because("Conversation not found") };
    let conversation = server.conversations.lock().get(&key).cloned().ok_or_else(unknown)?;
    if conversation.expires < SystemTime::now() {
        return Err(Code::Expired.because("Conversation expired").into());
    }
    server.round(&guest, Some(key), conversation.topic, conversation.id, &request["body"]).await
}

/// The library raises an error unless this succeeds.
async fn close(
    State(server): State<Arc<Server>>,
    Path((agent, id)): Path<(String, String)>,
    Extension(origin): Extension<Origin>,
) -> Reply {
    let guest = server.guest(&agent, &origin, &HeaderMap::new())?;
    let closed = server.conversations.lock().remove(&ConversationKey { agent, origin, id });
    closed.and_then(|conversation| conversation.id).inspect(|id| guest.end(*id));
    Ok(Json(json!({"status": "success"})))
}

impl Server {
    fn guest(&self, agent: &str, origin: &Origin, head: &HeaderMap) -> Result<Guest, Failure> {
        match guest::admit(&self.node, agent, origin, head) {
            Ok((_, guest)) => Ok(guest),
            Err(error) => Err(Failure { status: StatusCode::NOT_FOUND, error }),
        }
    }

    /// When there is no room, one that has expired goes, or else the oldest of the origin that has the most.
    fn keep(&self, key: ConversationKey, conversation: Conversation) {
        let mut all = self.conversations.lock();
        if all.len() >= REMEMBERED && !all.contains_key(&key) {
            let mut counts = HashMap::<Origin, usize>::new();
            for (ConversationKey { origin, .. }, _) in all.iter() {
                *counts.entry(*origin).or_default() += 1;
            }
            let now = SystemTime::now();
            let first = all.iter().min_by_key(|(ConversationKey { origin, .. }, kept)| {
                (kept.expires >= now, Reverse(counts.get(origin)), kept.expires)
            });
            if let Some(first) = first.map(|(key, _)| key.clone()) {
                all.remove(&first);
            }
        }
        all.insert(key, conversation);
    }

    async fn read(&self, body: Body) -> Result<Value, Failure> {
        let invalid = |error: Error| match error.code() {
            Code::Timeout => Failure { status: StatusCode::REQUEST_TIMEOUT, error },
            Code::TooLarge => Failure { status: StatusCode::PAYLOAD_TOO_LARGE, error },
            _ => Failure { status: StatusCode::BAD_REQUEST, error },
        };
        let request = read_json(self.node.limits(), body).await.map_err(invalid)?.unwrap_or_default();
        if request["body"].is_null() {
            Err(invalid(Code::InvalidInput.because("the request must be a JSON object with a `body`")))
        } else {
            Ok(request)
        }
    }

    async fn document(
        &self,
        guest: &Guest,
        origin: &Origin,
        hash: &Value,
        sources: &Value,
    ) -> Result<Arc<Document>> {
        let unsupported =
            |cause: &str| Code::NotUnderstood.because(format_args!("Unsupported protocol: {cause}"));
        let hash = hash
            .as_str()
            .and_then(parse_hash)
            .ok_or_else(|| unsupported("its hash is not a SHA-1 in hex or base64"))?;
        let own = guest.protocols()?;
        let known = own.iter().find(|document| document.sha1() == hash).cloned().map(Arc::new);
        if let Some(document) = known.or_else(|| self.documents.lock().get(&(*origin, hash)).cloned()) {
            return Ok(document);
        }
        let mut problem = "no source was given".to_owned();
        let mut fetches = 0;
        for source in sources.as_array().into_iter().flatten().filter_map(Value::as_str) {
            let is_url = ["http://", "https://"].iter().any(|scheme| source.starts_with(scheme));
            fetches += usize::from(is_url);
            let bytes = match is_url {
                true if fetches > MOST_FETCHES => continue,
                true => self
                    .fetcher
                    .get(source, Document::MAX_BYTES)
                    .await
                    .map_err(|error| error.about("its source was not fetched")),
                false => Ok(read_data_uri(source).unwrap_or_else(|| source.into())),
            };
            match bytes.and_then(|bytes| parse_document(&bytes)) {
                Ok(sent) if sent.sha1() == hash => {
                    // The library trims a document that its model has copied from ours.
                    let document = Arc::new(
                        own.into_iter().find(|own| own.text().trim() == sent.text().trim()).unwrap_or(sent),
                    );
                    self.documents.lock().insert((*origin, hash), document.clone());
                    return Ok(document);
                }
                Ok(_) => problem = "its source has another hash".into(),
                Err(error) => problem = error.message().into(),
            }
        }
        Err(unsupported(&problem))
    }

    /// Answers one round, and with a `key` keeps the conversation for the next.
    async fn round(
        &self,
        guest: &Guest,
        key: Option<ConversationKey>,
        topic: Topic,
        id: Option<ConversationId>,
        body: &Value,
    ) -> Reply {
        let text = body.as_str().map_or_else(|| body.to_string(), str::to_owned);
        let document = if let Topic::Document(document) = &topic { Some(&**document) } else { None };
        let typed = document.is_some_and(|document| document.schemas().is_some());
        let Answer { result, question, conversation: next, .. } = match topic {
            Topic::Negotiation => guest.discuss(&text, id).await?,
            _ if typed && id.is_none() => {
                guest
                    .call(document, &self.node.limits().parse_json("the body", text.as_bytes())?, None)
                    .await?
            }
            _ => guest.call(document, &text.into(), id).await?,
        };
        let mut reply = match (question, typed && body.is_string()) {
            // No document has a place for a question.
            (Some(question), _) if document.is_some() => {
                json!({"status": "failure", "error": question.text, "message": question.text, "question": question})
            }
            (_, true) => json!({"status": "success", "body": result.to_string()}),
            (_, false) => json!({"status": "success", "body": result}),
        };
        match key {
            Some(key) => {
                let expires = SystemTime::now() + IDLE;
                reply["conversationId"] = key.id.as_str().into();
                reply["conversationExpires"] =
                    expires.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs().into();
                self.keep(key, Conversation { topic, id: next, expires });
            }
            None => next.into_iter().for_each(|id| guest.end(id)),
        }
        Ok(Json(reply))
    }
}
