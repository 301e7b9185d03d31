//! Keeping a login's access token fresh.

use std::{
    sync::{Arc, LazyLock, Weak},
    time::{Duration, Instant},
};

use keryx_identity::Timestamp;
use keryx_io::proxy::Proxy;
use keryx_node::{Code, Error, Result, bridge::Storage};
use serde::{Deserialize, Serialize};
use weak_table::WeakValueHashMap;

use crate::api::{Login, LoginTokens};

const SPACE: &str = "mcp.login";
const KEY: &str = "renewed";

/// After a renewal has failed, so that requests do not queue behind one attempt each.
const RENEWAL_PAUSE: Duration = Duration::from_secs(10);

type Latest = tokio::sync::Mutex<State>;

#[derive(Default)]
struct State {
    grant: Option<LoginTokens>,
    failure: Option<(Instant, Error)>,
}

/// By the login's id. An agent's old and new settings can be in use at once, and a server takes a refresh token
/// that comes twice for a stolen one.
static LATEST: LazyLock<parking_lot::Mutex<WeakValueHashMap<String, Weak<Latest>>>> =
    LazyLock::new(Default::default);

#[derive(Clone)]
pub(crate) struct Tokens {
    login: Arc<Login>,
    /// `None` for an agent that does not exist yet.
    storage: Option<Storage>,
    latest: Arc<Latest>,
    proxy: Proxy,
}

#[derive(Serialize, Deserialize)]
struct Renewed {
    login: String,
    grant: LoginTokens,
}

impl Tokens {
    pub(crate) fn new(login: Login, storage: Option<Storage>, proxy: &Proxy) -> Self {
        let latest = LATEST.lock().entry(login.id.clone()).or_insert_with(Arc::default);
        Self { login: login.into(), storage, latest, proxy: proxy.clone() }
    }

    /// The access token to send. `refused` is one that the server has just turned down.
    pub(crate) async fn current(&self, refused: Option<&str>) -> Result<String> {
        let tokens = self.clone();
        let refused = refused.map(String::from);
        // On a task of its own: a renewal that was dropped halfway would lose the only refresh token.
        let current = tokio::spawn(async move { tokens.current_or_renewed(refused.as_deref()).await });
        current.await.map_err(|error| Code::Internal.because(error))?
    }

    async fn current_or_renewed(&self, refused: Option<&str>) -> Result<String> {
        let login = &self.login;
        let mut state = self.latest.lock().await;
        let State { grant: latest, failure } = &mut *state;
        // With nowhere to keep a new refresh token, the first must stay unused.
        let Some(storage) = &self.storage else { return Ok(login.grant.access_token.clone()) };
        let grant = match latest {
            Some(grant) => grant,
            None => {
                let stored =
                    storage.get::<Renewed>(SPACE, KEY).await?.filter(|stored| stored.login == login.id);
                latest.insert(stored.map_or_else(|| login.grant.clone(), |stored| stored.grant))
            }
        };
        let is_refused = refused == Some(&grant.access_token);
        if !is_refused && grant.renew_at.is_none_or(|time| Timestamp::now() < time) {
            return Ok(grant.access_token.clone());
        }
        let renewed = match failure {
            Some((failed, error)) if failed.elapsed() < RENEWAL_PAUSE => Err(error.clone()),
            _ => {
                self.renew(grant).await.inspect_err(|error| *failure = Some((Instant::now(), error.clone())))
            }
        };
        match renewed {
            Ok(renewed) => *grant = renewed,
            Err(error) if is_refused => return Err(error),
            // The old one may last a little longer.
            Err(_) => return Ok(grant.access_token.clone()),
        }
        storage.put(SPACE, KEY, None, Renewed { login: login.id.clone(), grant: grant.clone() }).await?;
        Ok(grant.access_token.clone())
    }

    async fn renew(&self, old: &LoginTokens) -> Result<LoginTokens> {
        let expired = |cause: &str| -> Error {
            Code::Refused.because(format_args!(
                "its login has ended ({cause}); log in again with `keryx agent update NAME --mcp URL --login`"
            ))
        };
        let refresh_token =
            old.refresh_token.as_deref().ok_or_else(|| expired("it gave no refresh token"))?;
        let endpoint = keryx_io::http::parse_url("the token endpoint", &self.login.token_endpoint)?;
        let fields = [("grant_type", "refresh_token"), ("refresh_token", refresh_token)];
        match self.login.client.grant(&self.proxy, &endpoint, &self.login.resource, &fields).await {
            Ok(new) => Ok(LoginTokens {
                refresh_token: new.refresh_token.or_else(|| old.refresh_token.clone()),
                ..new
            }),
            Err(error) if error.code() == Code::Refused => Err(expired(error.message())),
            Err(error) => Err(error),
        }
    }
}
