//! How a node reaches the testnet's shared model, whether that is in this process or its parent.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use keryx_node::{
    Result,
    model::{Completion, Model, Prompt},
};

/// A node's way to the model.
#[derive(Clone)]
pub(crate) struct ModelHandle(Arc<dyn Fn(Prompt) -> BoxFuture<'static, Result<Completion>> + Send + Sync>);

impl ModelHandle {
    pub(crate) fn new<F: Future<Output = Result<Completion>> + Send + 'static>(
        ask: impl Fn(Prompt) -> F + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(move |prompt| ask(prompt).boxed()))
    }
}

impl Model for ModelHandle {
    fn name(&self) -> &str {
        "testnet"
    }

    fn complete<'a>(&'a self, prompt: &'a Prompt) -> BoxFuture<'a, Result<Completion>> {
        self.0(prompt.clone())
    }
}
