//! Asking a server that has no preset what it can do. Each kind has a route of its own for that.

use std::time::Duration;

use serde_json::{Value, json};

use super::endpoint::Client;

/// A server that lacks a route says so at once.
const PATIENCE: Duration = Duration::from_secs(5);
/// For Ollama to read a model from disk.
const LOADING: Duration = Duration::from_secs(100);
/// The smallest that Ollama gives a model by default.
const OLLAMA_CONTEXT: u32 = 4096;

/// What a server says of its model.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Abilities {
    pub(super) context: Option<u32>,
    pub(super) tools: Option<bool>,
}

/// `base` is the path of the API, such as `/v1`.
pub(super) async fn describe(client: &Client, base: &str, model: &str) -> Abilities {
    let root = base.trim_end_matches("/v1");
    let routes = [format!("{base}/models"), format!("{root}/props"), format!("{root}/api/ps")];
    let [models, llama, ollama] = routes.each_ref().map(|route| client.fetch(route, None, PATIENCE));
    let (models, llama, ollama) = tokio::join!(models, llama, ollama);
    if ollama["models"].is_array() {
        return describe_ollama(client, root, model, ollama).await;
    }
    let listed = models["data"].as_array().into_iter().flatten().find(|listed| listed["id"] == model);
    let listed_context = listed.and_then(|listed| {
        ["max_model_len", "context_length", "context_window"].iter().find_map(|key| tokens(&listed[key]))
    });
    Abilities {
        context: tokens(&llama["default_generation_settings"]["n_ctx"]).or(listed_context),
        // llama.cpp silently drops tools that its model's template lacks.
        tools: llama["chat_template_caps"]["supports_tools"].as_bool(),
    }
}

/// Ollama silently cuts a prompt to its context, and tells that only for a model that is loaded.
async fn describe_ollama(client: &Client, root: &str, model: &str, mut loaded: Value) -> Abilities {
    let named = json!({"model": model, "stream": false});
    let context = |loaded: &Value| {
        let is_ours = |one: &&Value| {
            one["name"]
                .as_str()
                .is_some_and(|name| name == model || name.strip_suffix(":latest") == Some(model))
        };
        tokens(&loaded["models"].as_array()?.iter().find(is_ours)?["context_length"])
    };
    if context(&loaded).is_none() {
        // A request with no prompt only loads the model.
        client.fetch(&format!("{root}/api/generate"), Some(&named), LOADING).await;
        loaded = client.fetch(&format!("{root}/api/ps"), None, PATIENCE).await;
    }
    let shown = client.fetch(&format!("{root}/api/show"), Some(&named), PATIENCE).await;
    // A model that Ollama runs in its cloud is never loaded here, and has all of its own context.
    let own_context = || {
        let mut facts = shown["model_info"].as_object()?.iter();
        facts.find_map(|(key, value)| if key.ends_with(".context_length") { tokens(value) } else { None })
    };
    let unloaded = if model.ends_with("cloud") { own_context() } else { Some(OLLAMA_CONTEXT) };
    Abilities {
        context: context(&loaded).or(unloaded),
        tools: shown["capabilities"].as_array().map(|all| all.iter().any(|one| one == "tools")),
    }
}

fn tokens(count: &Value) -> Option<u32> {
    count.as_u64().and_then(|count| u32::try_from(count).ok()).filter(|count| *count > 0)
}
