//! The fifteen services, and the right answer to any request.
//!
//! They keep no state, so that the right answer does not depend on earlier mistakes.

use serde_json::{Value, json};

use super::tasks::{self, *};
use crate::dice::Dice;

/// Each one's name, and the tasks that it can do.
pub(crate) static SERVICES: [(&str, &[usize]); 15] = [
    ("weather", &[WEATHER]),
    ("traffic", &[TRAFFIC]),
    ("delivery", &[DELIVERY]),
    ("restaurant-1", &[TABLE, OPENING, FOOD]),
    ("restaurant-2", &[TABLE, OPENING, FOOD]),
    ("restaurant-3", &[TABLE, OPENING]),
    ("hotel-1", &[ROOM, SUGGESTION]),
    ("hotel-2", &[ROOM]),
    ("hotel-3", &[ROOM]),
    ("resort-1", &[ROOM, SKIS, SUGGESTION]),
    ("resort-2", &[ROOM, SKIS]),
    ("cinema-1", &[FILM_LIST, TICKETS]),
    ("cinema-2", &[FILM_LIST, TICKETS]),
    ("taxi-1", &[TAXI]),
    ("taxi-2", &[TAXI]),
];

/// A request, in the task's shape, to one service.
pub(crate) struct Query {
    pub(crate) service: usize,
    pub(crate) task: usize,
    pub(crate) request: Value,
}

pub(crate) fn dialect(service: usize) -> Dialect {
    if service.is_multiple_of(2) { Dialect::Scaled } else { Dialect::Renamed }
}

impl Query {
    /// What the service must ask another first.
    pub(crate) fn needs(&self) -> Option<Self> {
        let date = &self.request["date"];
        let address = &self.request["address"];
        let (service, task, request) = match self.task {
            ROOM if SERVICES[self.service].0.starts_with("resort") => {
                (0, WEATHER, json!({"place": "Davos", "date": date}))
            }
            SUGGESTION => (3 + self.service % 2, OPENING, json!({"date": date})),
            FOOD => (2, DELIVERY, json!({"address": address, "date": date})),
            DELIVERY | TAXI => (1, TRAFFIC, json!({"address": address, "date": date})),
            _ => return None,
        };
        Some(Self { service, task, request })
    }

    /// The reply, given that to what it [needs](Self::needs).
    pub(crate) fn reply(&self, heard: &Value) -> Value {
        let job = &JOBS[self.task];
        let request = &self.request;
        let said = tasks::translate(job.request, request, Dialect::Task, Dialect::Task).to_string();
        let mut reply = tasks::draw(job.reply, &mut Dice::new(self.task as u64, &said, self.service));
        let is_jammed = heard["level"] == "heavy" || heard["level"] == "accident";
        match self.task {
            WEATHER => {
                reply["celsius"] =
                    json!(reply["celsius"].as_f64().map(|drawn| drawn / 2.0 - 12.0).map(f64::round))
            }
            ROOM if !heard.is_null() => {
                reply["confirmed"] =
                    heard["celsius"].as_f64().is_some_and(|cold| (-10.0..=1.0).contains(&cold)).into()
            }
            SUGGESTION if heard["open"] == true => {
                reply["restaurant"] = ["The Larch", "The Old Forge"][self.service % 2].into()
            }
            SUGGESTION => reply["restaurant"] = "Our own kitchen".into(),
            FOOD => reply["confirmed"] = heard["confirmed"].clone(),
            DELIVERY => reply["confirmed"] = (!is_jammed).into(),
            TAXI => {
                let is_evening = request["hour"].as_u64() >= Some(19);
                reply["price"] = json!(12.5 + 2.5 * f64::from(u8::from(is_jammed) + u8::from(is_evening)));
            }
            _ => {}
        }
        reply
    }

    /// The reply if nobody along the way makes a mistake.
    pub(crate) fn truth(&self) -> Value {
        self.reply(&self.needs().map(|needed| needed.truth()).unwrap_or_default())
    }
}
