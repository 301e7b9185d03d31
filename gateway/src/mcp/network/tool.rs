//! One tool: how it is shown to a host, and how it is run.

use futures::{FutureExt, future::BoxFuture};
use keryx_node::Result;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Assistant;
use crate::{input, json::items};

/// What a tool does to the world. Hosts go by it to decide when to ask the user.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    /// It changes nothing.
    Reads,
    /// It adds something each time that it runs.
    Adds,
    /// It adds something, and running it again changes nothing more.
    Ensures,
    /// It may take something away or replace it, or do whatever another agent's skill does.
    Destroys,
}

type Run = Box<dyn Fn(Assistant, Value) -> BoxFuture<'static, Result<Value>> + Send + Sync>;

pub(super) struct Tool {
    pub(super) name: &'static str,
    effect: Effect,
    description: &'static str,
    schema: fn() -> Value,
    run: Run,
}

impl Tool {
    /// The doc comments of `T`'s fields describe the parameters.
    pub(super) fn new<T, F>(
        name: &'static str,
        effect: Effect,
        run: fn(Assistant, T) -> F,
        description: &'static str,
    ) -> Self
    where
        T: DeserializeOwned + JsonSchema + 'static,
        F: Future<Output = Result<Value>> + Send + 'static,
    {
        let run: Run = Box::new(move |assistant, arguments| {
            match input::parse("the tool's input", arguments.to_string().as_bytes()) {
                Ok(arguments) => run(assistant, arguments).boxed(),
                Err(error) => std::future::ready(Err(error)).boxed(),
            }
        });
        Self { name, effect, description, schema: input::schema_of::<T>, run }
    }

    pub(super) fn run(&self, assistant: Assistant, arguments: Value) -> BoxFuture<'static, Result<Value>> {
        (self.run)(assistant, arguments)
    }

    pub(super) fn definition(&self) -> Value {
        // Some hosts take only one type for a parameter, and few other keywords.
        let plain = |(name, schema): (&String, &Value)| {
            let mut plain = json!({"type": "string", "description": schema["description"]});
            if schema["type"] == "array" {
                plain["type"] = "array".into();
                plain["items"] = json!({"type": "string"});
            }
            (name.clone(), plain)
        };
        let schema = (self.schema)();
        let properties: serde_json::Map<_, _> = input::properties(&schema).map(plain).collect();
        let only_reads = self.effect == Effect::Reads;
        json!({
            "name": self.name,
            "description": self.description,
            "inputSchema": {"type": "object", "properties": properties, "required": items(&schema["required"])},
            "annotations": {
                "readOnlyHint": only_reads,
                "destructiveHint": self.effect == Effect::Destroys,
                "idempotentHint": only_reads || self.effect == Effect::Ensures,
                // What this node holds was written by others too.
                "openWorldHint": true,
            },
        })
    }
}
