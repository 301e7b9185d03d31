//! The servers' questions that callers have been given and have yet to answer.

use std::collections::HashMap;

use keryx_node::Did;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::roots::Roots;
use crate::{
    json::take,
    mcp::{
        Event, Fault,
        client::Question,
        rpc::{self, Outcome},
    },
    tunnel::INVALID_PARAMS,
};

/// Each connection bounds its own questions, and so these.
#[derive(Default)]
pub(super) struct Questions(Mutex<HashMap<(Did, String), oneshot::Sender<Outcome>>>);

impl Questions {
    pub(super) fn put(&self, caller: Did, question: Question) -> Event {
        let Question { id, method, params, answer } = question;
        let mut open = self.0.lock();
        open.retain(|_, answer| !answer.is_closed());
        open.insert((caller, id.clone()), answer);
        Event::Question { id, method, params }
    }

    pub(super) fn answer(&self, caller: Did, roots: &Roots, mut params: Value) -> Outcome {
        let id = params["id"].as_str().unwrap_or_default().to_owned();
        let outcome = match take(&mut params, "result") {
            Some(mut result) => {
                roots.narrow(&mut result);
                Ok(result)
            }
            None => Err(rpc::read_fault(params["error"].take())),
        };
        let asker = self.0.lock().remove(&(caller, id));
        match asker.map(|asker| asker.send(outcome)) {
            Some(Ok(())) => Ok(json!({})),
            _ => Err(Fault::new(INVALID_PARAMS, "the server no longer waits for that answer")),
        }
    }
}
