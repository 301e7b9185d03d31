//! Hands each of a server's messages to the request, or the host, that it is for.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use keryx_node::{Code, Limits};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    http::new_secret,
    mcp::{
        Fault, Notification,
        event::too_large,
        rpc::{self, Message, Outcome, Unreadable, bad_response},
    },
    tunnel::{INVALID_REQUEST, NO_METHOD, NOT_JSON},
};

/// For a person to fill in a form.
pub(in crate::mcp) const ANSWER_TIME: Duration = Duration::from_hours(1);
/// Questions of one connection that wait for their answers. A person has no use for more.
const QUESTIONS: usize = 64;
/// Answers and notifications that wait to be sent.
const OUTGOING: usize = 256;

/// What a server says, other than the outcome of a request.
pub(in crate::mcp) enum Said {
    Progress(Value),
    Notification(Notification),
    Question(Question),
}

/// A server's request of a host. Dropping it refuses it.
pub(in crate::mcp) struct Question {
    pub(in crate::mcp) id: String,
    pub(in crate::mcp) method: String,
    pub(in crate::mcp) params: Value,
    pub(in crate::mcp) answer: oneshot::Sender<Outcome>,
}

/// The way to one of a host's requests. What finds it full is dropped, so that no host holds up another.
#[derive(Clone)]
pub(in crate::mcp) struct Sink {
    pub(in crate::mcp) sender: mpsc::Sender<Said>,
    /// Whether the request is a subscription.
    pub(in crate::mcp) is_listener: bool,
    pub(in crate::mcp) takes_questions: bool,
}

/// Whom a connection serves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::mcp) enum Audience {
    /// What is tied to no request could be about any of them, so none gets it.
    Everyone,
    OneCaller,
    /// A question waits for it, if it has no request open.
    OneHost,
}

pub(super) struct Router {
    pub(super) limits: Limits,
    pub(super) closed: CancellationToken,
    /// Whether the tools have been listed since there was last a reason to doubt them.
    pub(super) listed: AtomicBool,
    audience: Audience,
    outgoing: mpsc::Sender<Value>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last_id: u64,
    pending: HashMap<u64, Pending>,
    /// The oldest first.
    recipients: Vec<Sink>,
    /// By the text of the server's id.
    asked: HashMap<String, Asked>,
    undelivered: Vec<Question>,
}

struct Pending {
    outcome: oneshot::Sender<Outcome>,
    sink: Option<Sink>,
    progressed: Arc<Notify>,
}

struct Asked {
    id: String,
    _waiting: DropGuard,
}

pub(super) struct Expected {
    pub(super) id: u64,
    pub(super) outcome: oneshot::Receiver<Outcome>,
    /// Notified at each sign that the request is coming along.
    pub(super) progressed: Arc<Notify>,
}

impl Router {
    /// The receiver has the messages that need no answer, for the transport to send.
    pub(super) fn new(limits: Limits, audience: Audience) -> (Arc<Self>, mpsc::Receiver<Value>) {
        let (outgoing, to_send) = mpsc::channel(OUTGOING);
        let closed = CancellationToken::new();
        let router =
            Self { limits, closed, listed: false.into(), audience, outgoing, state: Mutex::default() };
        (Arc::new(router), to_send)
    }

    pub(super) fn expect(&self, sink: Option<Sink>) -> Result<Expected, Fault> {
        let mut state = self.state.lock();
        if self.closed.is_cancelled() {
            return Err(turned_away("its connection has closed"));
        }
        state.last_id += 1;
        let id = state.last_id;
        let (sender, outcome) = oneshot::channel();
        let progressed = Arc::new(Notify::new());
        state.pending.insert(id, Pending { outcome: sender, sink, progressed: progressed.clone() });
        Ok(Expected { id, outcome, progressed })
    }

    pub(super) fn is_pending(&self, id: u64) -> bool {
        self.state.lock().pending.contains_key(&id)
    }

    /// Returns whether the request had no outcome yet.
    pub(super) fn forget(&self, id: u64) -> bool {
        self.state.lock().pending.remove(&id).is_some()
    }

    pub(super) fn settle(&self, id: u64, outcome: Outcome) {
        if let Some(pending) = self.state.lock().pending.remove(&id) {
            let _ = pending.outcome.send(outcome);
        }
    }

    pub(super) fn post(&self, message: Value) {
        let _ = self.outgoing.try_send(message);
    }

    /// From now on, the sink may get what is tied to no request.
    pub(super) fn attend(&self, sink: &Sink) {
        let mut state = self.state.lock();
        state.recipients.retain(|recipient| !recipient.sender.is_closed());
        state.recipients.push(sink.clone());
        if sink.takes_questions {
            for question in state.undelivered.drain(..) {
                let _ = sink.sender.try_send(Said::Question(question));
            }
        }
    }

    /// Whether the server has reason to be silent.
    pub(super) fn waits_for_host(&self) -> bool {
        let state = self.state.lock();
        state.asked.len() > state.undelivered.len()
    }

    /// Fails the requests that are open, and any later one.
    pub(super) fn close(&self, fault: &Fault) {
        self.closed.cancel();
        self.fail_all(fault);
        let mut state = self.state.lock();
        state.asked.clear();
        state.undelivered.clear();
        state.recipients.clear();
    }

    pub(super) fn fail_all(&self, fault: &Fault) {
        for (_, pending) in self.state.lock().pending.drain() {
            let _ = pending.outcome.send(Err(fault.clone()));
        }
    }

    /// `related` is the request in whose HTTP response the text came. An error is for text that is tied to no request.
    pub(super) fn receive(self: &Arc<Self>, text: &[u8], related: Option<u64>) -> Result<(), Fault> {
        match Message::parse(&self.limits, text) {
            Ok(Message::Response { id, outcome }) => match (own_id(&id).or(related), outcome) {
                (Some(id), outcome) => self.settle(id, outcome),
                (None, Err(fault)) if fault.code == NOT_JSON => self.fail_all(&fault),
                (None, _) => {}
            },
            Ok(Message::Request { id, method, params }) => self.ask(id, method, params, related),
            Ok(Message::Notification(notification)) => self.tell(notification, related),
            Err(Unreadable { id, has_method: true, error }) => {
                if !id.is_null() {
                    self.post(rpc::response(&id, Err(Fault::new(INVALID_REQUEST, error.message()))));
                }
            }
            Err(Unreadable { id, error, .. }) => {
                let is_too_large = text.len() > self.limits.body_bytes;
                let fault = if is_too_large { too_large() } else { bad_response(error.message()) };
                match own_id(&id).or(related) {
                    Some(id) => self.settle(id, Err(fault)),
                    None => return Err(fault),
                }
            }
        }
        Ok(())
    }

    fn tell(&self, mut notification: Notification, related: Option<u64>) {
        let method = notification.method.as_str();
        if method == rpc::TOOLS_CHANGED {
            self.listed.store(false, Ordering::Relaxed);
        }
        let is_change = method == rpc::UPDATED || rpc::LISTS.iter().any(|(_, changed)| *changed == method);
        let subscription = own_id(&notification.params["_meta"][rpc::SUBSCRIPTION]);
        let mut state = self.state.lock();
        let related = subscription.or(related).and_then(|id| state.pending.get(&id)?.sink.clone());
        let is_for_subscription =
            subscription.is_some() || related.as_ref().is_some_and(|sink| sink.is_listener);

        if method == rpc::PROGRESS {
            let Some((id, hosts_token)) = read_token(&notification.params["progressToken"]) else { return };
            if let Some(pending) = state.pending.get(&id) {
                pending.progressed.notify_one();
                if let Some(sink) = &pending.sink {
                    let _ = sink.sender.try_send(Said::Progress(notification.params));
                }
                return;
            }
            // A task goes on under the token of the request that began it.
            let Some(token) = hosts_token.and_then(|text| self.limits.parse_json("it", text.as_bytes()).ok())
            else {
                return;
            };
            notification.params["progressToken"] = token;
        } else if method == rpc::CANCELLED {
            let id = &notification.params["requestId"];
            let Some(asked) = state.asked.remove(&id.to_string()) else {
                let is_subscription = |id: &u64| {
                    state
                        .pending
                        .get(id)
                        .is_some_and(|open| open.sink.as_ref().is_some_and(|sink| sink.is_listener))
                };
                let ended = own_id(id).filter(is_subscription).and_then(|id| state.pending.remove(&id));
                if let Some(pending) = ended {
                    let _ = pending.outcome.send(Ok(json!({})));
                }
                return;
            };
            state.undelivered.retain(|question| question.id != asked.id);
            notification.params["requestId"] = asked.id.into();
        } else if is_change && !is_for_subscription {
            for listener in state.recipients.iter().filter(|sink| sink.is_listener) {
                let _ = listener.sender.try_send(Said::Notification(notification.clone()));
            }
            return;
        }
        let sink = match related {
            None if !is_for_subscription => {
                self.recipient(&state, |sink| !sink.is_listener || sink.takes_questions)
            }
            related => related,
        };
        if let Some(sink) = sink {
            let _ = sink.sender.try_send(Said::Notification(notification));
        }
    }

    fn ask(self: &Arc<Self>, id: Value, method: String, params: Value, related: Option<u64>) {
        let mut state = self.state.lock();
        if method == "ping" {
            return self.post(rpc::response(&id, Ok(json!({}))));
        }
        if state.asked.len() >= QUESTIONS {
            let busy =
                Code::Overloaded.because(format_args!("{QUESTIONS} requests already wait for the host"));
            return self.post(rpc::response(&id, Err(busy.into())));
        }
        let refusal = Fault::new(NO_METHOD, format_args!("the caller does not answer {method:?}"));
        let (answer, answered) = oneshot::channel();
        let question = Question { id: new_secret(), method, params, answer };
        let withdrawn = CancellationToken::new();
        let asked = Asked { id: question.id.clone(), _waiting: withdrawn.clone().drop_guard() };
        state.asked.insert(id.to_string(), asked);

        let related = related.and_then(|id| state.pending.get(&id)?.sink.clone());
        let related = related.filter(|sink| sink.takes_questions);
        match related.or_else(|| self.recipient(&state, |sink| sink.takes_questions)) {
            Some(sink) => drop(sink.sender.try_send(Said::Question(question))),
            None if self.audience == Audience::OneHost => {
                state.undelivered.retain(|question| !question.answer.is_closed());
                state.undelivered.push(question);
            }
            None => drop(question),
        }
        let router = self.clone();
        tokio::spawn(withdrawn.run_until_cancelled_owned(async move {
            let outcome = match tokio::time::timeout(ANSWER_TIME, answered).await {
                Ok(answer) => answer.unwrap_or(Err(refusal)),
                Err(_) => Err(unanswered()),
            };
            router.post(rpc::response(&id, outcome));
            let mut state = router.state.lock();
            state.asked.remove(&id.to_string());
            state.pending.values().for_each(|pending| pending.progressed.notify_one());
        }));
    }

    /// The newest open call, where it stays in order with the result, or else the newest subscription.
    fn recipient(&self, state: &State, fits: impl Fn(&Sink) -> bool) -> Option<Sink> {
        if self.audience == Audience::Everyone {
            return None;
        }
        let open = state.recipients.iter().filter(|sink| !sink.sender.is_closed() && fits(sink));
        open.max_by_key(|sink| !sink.is_listener).cloned()
    }
}

/// A request's progress token. It holds the host's own, which may be needed after the request has ended.
pub(super) fn token(id: u64, hosts: &Value) -> Value {
    if hosts.is_null() { id.into() } else { format!("{id}:{hosts}").into() }
}

fn read_token(token: &Value) -> Option<(u64, Option<String>)> {
    match token.as_str().and_then(|token| token.split_once(':')) {
        Some((id, hosts)) => Some((id.parse().ok()?, Some(hosts.into()))),
        None => Some((own_id(token)?, None)),
    }
}

/// Some servers give a number back as a string.
pub(super) fn own_id(id: &Value) -> Option<u64> {
    id.as_u64().or_else(|| id.as_str()?.parse().ok())
}

/// For a request that is known not to have run.
pub(super) fn turned_away(cause: impl std::fmt::Display) -> Fault {
    Code::Unreachable.because(format_args!("the MCP server did not take the request: {cause}")).into()
}

pub(super) fn broke_off() -> Fault {
    Code::OutcomeUnknown.because("the MCP server ended, or broke off, before it had answered").into()
}

pub(in crate::mcp) fn unanswered() -> Fault {
    Code::Timeout.because(format_args!("the host did not answer within {ANSWER_TIME:?}")).into()
}
