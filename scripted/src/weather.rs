//! A forecast skill, and a model that serves tasks with it without mistakes.

use serde_json::{Value, json};

use crate::{Asked, Purpose, Says};

/// The schema of an object with these required fields, each of a simple type.
pub fn object(fields: &[(&str, &str)]) -> Value {
    let properties: Value = fields.iter().map(|(name, kind)| (*name, json!({"type": kind}))).collect();
    json!({"type": "object", "properties": properties, "required": fields.iter().map(|(name, _)| name).collect::<Vec<_>>()})
}

/// Those of [`forecast`]'s input and output.
pub fn forecast_schemas() -> (Value, Value) {
    (object(&[("city", "string"), ("days", "integer")]), object(&[("celsius", "number"), ("sky", "string")]))
}

/// Made-up weather that differs with its input.
pub fn forecast(input: &Value) -> Value {
    let city = input["city"].as_str().unwrap_or("");
    let days = input["days"].as_i64().unwrap_or(0);
    json!({"celsius": 10 + 5 * days + 10 * city.len() as i64, "sky": format!("clear over {}", city.to_uppercase())})
}

/// Serves one task with the skill `forecast`.
#[derive(Clone)]
pub struct Clerk {
    /// The task's description.
    pub description: &'static str,
    /// The schemas of its request and reply.
    pub schemas: (Value, Value),
    /// The reply, from the skill's result.
    pub reply: fn(&Value) -> Value,
    /// What it writes when asked for a routine.
    pub routine: &'static str,
}

impl Clerk {
    /// A task that differs from the skill only in its names.
    pub fn renaming() -> Self {
        Self {
            description: "The weather in a place, some days ahead",
            schemas: (
                object(&[("place", "string"), ("ahead", "integer")]),
                object(&[("temperature", "number"), ("outlook", "string")]),
            ),
            reply: |result| json!({"temperature": result["celsius"], "outlook": result["sky"]}),
            routine: "",
        }
    }

    /// A task in other units.
    pub fn converting() -> Self {
        Self {
            description: "The temperature in a place in Fahrenheit, some days ahead",
            schemas: (Self::renaming().schemas.0, object(&[("fahrenheit", "number")])),
            reply: |result| json!({"fahrenheit": result["celsius"].as_f64().map(|celsius| celsius * 9.0 / 5.0 + 32.0)}),
            routine: "function handle(request, skills) {
                const { celsius } = skills.forecast({ city: request.place, days: request.ahead });
                return { fahrenheit: celsius * 9 / 5 + 32 };
            }",
        }
    }

    /// The task's request with this number. Neighbours differ in every field.
    pub fn request(number: usize) -> Value {
        let places = ["Oslo", "Paris", "Lisbon", "Nairobi", "Santiago", "Ulm", "Melbourne"];
        json!({"place": places[number % places.len()], "ahead": 1 + number % 9})
    }

    /// The skill's input for a request.
    pub fn input(request: &Value) -> Value {
        json!({"city": request["place"], "days": request["ahead"]})
    }

    /// The right reply to a request.
    pub fn expected(&self, request: &Value) -> Value {
        (self.reply)(&forecast(&Self::input(request)))
    }

    /// What it says.
    pub fn answer(&self, asked: &Asked) -> Says {
        match (asked.purpose(), asked.results().last()) {
            (Purpose::Answer, None) => Says::Call("forecast", Self::input(&asked.request())),
            (Purpose::Answer, Some(result)) => Says::Text((self.reply)(result).to_string()),
            (Purpose::Routine, _) => Says::Text(format!("Here it is:\n```js\n{}\n```", self.routine)),
            (Purpose::Examples, _) => {
                let example = |(place, ahead)| {
                    let request = json!({"place": place, "ahead": ahead});
                    let step = json!({"skill": "forecast", "input": Self::input(&request), "output": forecast(&Self::input(&request))});
                    json!({"request": request, "steps": [step], "reply": self.expected(&request), "refused": false})
                };
                Says::Text(json!({"examples": ([("Rome", 1), ("Quito", 3), ("Dublin", 7), ("Hanoi", 14)].map(example))}).to_string())
            }
            (Purpose::Negotiation, _) => Says::Text(json!({"move": "ratify", "text": ""}).to_string()),
            (Purpose::Judgement, _) => Says::Text(json!({"reason": "", "yes": false}).to_string()),
            (Purpose::Clarification, _) => Says::Text("Whole days from today.".into()),
        }
    }
}
