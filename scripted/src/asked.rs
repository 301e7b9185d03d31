//! A request to the model, read the same way in each format.

use serde_json::Value;

/// One HTTP request.
#[derive(Debug, Clone)]
pub struct Asked {
    /// Its request line and headers.
    pub head: String,
    /// Its JSON.
    pub body: Value,
}

/// What the node wants of the model.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A step towards a reply.
    Answer,
    /// A routine.
    Routine,
    /// Examples.
    Examples,
    /// A move.
    Negotiation,
    /// The answer to a question about a task.
    Clarification,
    /// A yes or no about a routine.
    Judgement,
}

impl Asked {
    /// Whether it is in Anthropic's format.
    pub fn is_anthropic(&self) -> bool {
        self.path().ends_with("/messages")
    }

    pub(crate) fn is_responses(&self) -> bool {
        self.path().ends_with("/responses")
    }

    pub(crate) fn path(&self) -> &str {
        self.head.split(' ').nth(1).unwrap_or("")
    }

    /// The system prompt.
    pub fn instructions(&self) -> &str {
        let places = ["/system", "/instructions", "/messages/0/content"];
        places.iter().find_map(|place| self.body.pointer(place)?.as_str()).unwrap_or("")
    }

    /// Told by how the instructions start.
    pub fn purpose(&self) -> Purpose {
        let starts = [
            ("Write a JavaScript", Purpose::Routine),
            ("Make up", Purpose::Examples),
            ("A caller proposes", Purpose::Negotiation),
            ("You proposed", Purpose::Clarification),
            ("Judge", Purpose::Judgement),
        ];
        starts
            .into_iter()
            .find(|(start, _)| self.instructions().starts_with(start))
            .map_or(Purpose::Answer, |(_, purpose)| purpose)
    }

    /// The text of each user's turn.
    pub fn said(&self) -> Vec<&str> {
        self.texts("user", "text")
    }

    /// The request, under a protocol.
    pub fn request(&self) -> Value {
        let first = self.said().first().and_then(|text| serde_json::from_str::<Value>(text).ok());
        first.unwrap_or_default()["request"].clone()
    }

    /// The result of each tool call that is JSON.
    pub fn results(&self) -> Vec<Value> {
        self.texts("tool", "content").into_iter().filter_map(|text| serde_json::from_str(text).ok()).collect()
    }

    /// OpenAI's messages or items of a `role`, or the field `key` of Anthropic's blocks.
    fn texts(&self, role: &str, key: &str) -> Vec<&str> {
        let mut texts = Vec::new();
        for message in self.body["messages"].as_array().into_iter().flatten() {
            match &message["content"] {
                Value::String(text) if message["role"] == role => texts.push(text.as_str()),
                Value::Array(blocks) if message["role"] == "user" => {
                    texts.extend(blocks.iter().filter_map(|block| block[key].as_str()))
                }
                _ => {}
            }
        }
        for item in self.body["input"].as_array().into_iter().flatten() {
            let text = if role == "tool" {
                &item["output"]
            } else if item["role"] == role {
                &item["content"]
            } else {
                continue;
            };
            texts.extend(text.as_str());
        }
        texts
    }
}
