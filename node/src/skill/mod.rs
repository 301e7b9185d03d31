//! Skills: typed things that an agent can do, and the back ends that do them.

mod context;
pub(crate) mod file;
mod gate;
mod handling;
mod program;
mod shares;
mod tokens;

use std::{fmt, sync::Arc, time::Duration};

pub use context::Context;
pub(crate) use context::{Chain, LONGEST_CALL, Rights};
pub(crate) use file::{Programs, Skills};
use futures::{
    Stream, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
pub use gate::Capacity;
use gate::{Gate, Source};
pub(crate) use handling::{Handling, Holding};
use keryx_discovery::TUNNEL_PREFIX;
use keryx_identity::Price;
use keryx_messaging::{Code, Error, Result};
use keryx_meta_protocol::Interface;
use keryx_text::check_name;
pub(crate) use program::Program;
use serde_json::{Value, json};
pub(crate) use shares::{JobPlaces, Share};

use crate::protocol::Protocol;

/// Any error. Its text goes to the caller as `skill_failed`.
pub type SkillError = Box<dyn std::error::Error + Send + Sync>;

/// A [`SkillError`] that is an outcome, such as `sold_out`, rather than a fault. It counts as one only if
/// the skill [declares](Skill::errors) its name.
#[derive(Debug, Clone, PartialEq, Eq, serde::Deserialize)]
pub struct DeclaredError {
    pub(crate) name: String,
    #[serde(default)]
    pub(crate) message: String,
}

impl DeclaredError {
    /// The error with this name. The caller reads the message too.
    pub fn new(name: &str, message: &str) -> Self {
        Self { name: name.into(), message: message.into() }
    }
}

impl fmt::Display for DeclaredError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.message)
    }
}

impl std::error::Error for DeclaredError {}

/// A [`SkillError`] of the back end itself, whose code the caller gets in place of `skill_failed`.
///
/// Callers act on that code. It is `outcome_unknown` if the skill may have had an effect, and any other only if
/// calling again is harmless.
#[derive(Debug)]
pub struct Interruption(pub Error);

impl fmt::Display for Interruption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.message())
    }
}

impl std::error::Error for Interruption {}

/// What runs a skill.
pub trait Backend: Send + Sync + 'static {
    /// Answers a request that has passed the policy and the schema, with one reply unless the skill
    /// [streams](Skill::streams). The stream is polled only as fast as the caller reads, and is
    /// dropped at the deadline or when the caller gives up.
    fn call(&self, request: Value, context: Context) -> BoxStream<'static, Result<Value, SkillError>>;

    /// For a back end that can be away, a short wait until it can take a call. If that fails, a live
    /// call is `unreachable` and a durable one waits.
    fn ready(&self) -> Option<BoxFuture<'_, Result<(), SkillError>>> {
        None
    }

    /// In place of [`Backend::ready`] when a call is about to run, a wait that may depend on the call's deadline.
    /// Its error is the call's own.
    fn ready_by<'a>(&'a self, _context: &'a Context) -> Option<BoxFuture<'a, Result<()>>> {
        None
    }

    /// For a back end that needs room for each caller, a wait until this one has it. Its error is the
    /// call's own, and the skill has not run.
    fn ready_for<'a>(&'a self, _context: &'a Context) -> Option<BoxFuture<'a, Result<()>>> {
        None
    }
}

/// A call's places at a skill's gates. It must be held while the skill runs.
#[derive(Default)]
pub(crate) struct Slots {
    _places: Vec<gate::Slot>,
}

/// A named, described and typed thing that an agent can do.
#[derive(Clone)]
#[must_use]
pub struct Skill {
    pub(crate) interface: Interface,
    pub(crate) idempotent: bool,
    pub(crate) streams: bool,
    pub(crate) approval: bool,
    pub(crate) is_tunnel: bool,
    pub(crate) price: Option<Price>,
    pub(crate) errors: Vec<String>,
    labels: Vec<String>,
    clearance: Vec<String>,
    is_untrusted: bool,
    is_read_only: bool,
    is_hidden: bool,
    pub(crate) backend: Arc<dyn Backend>,
    /// Its back end again, if that is a program.
    pub(crate) program: Option<Program>,
    /// For its [concurrency](Self::concurrency).
    own_gate: Option<Arc<Gate>>,
    /// For a program, the one that all of the node's programs pass.
    shared_gate: Option<Arc<Gate>>,
    /// How jobs divide that one's places.
    job_shares: Option<Arc<shares::Shares>>,
}

impl Skill {
    /// A skill that an async function answers. It takes and gives any JSON until it has schemas.
    ///
    /// The function must not block, or other calls wait for it. Give such work to `tokio::task::spawn_blocking`.
    pub fn new<F, R>(name: &str, description: &str, handler: F) -> Self
    where
        F: Fn(Value, Context) -> R + Send + Sync + 'static,
        R: Future<Output = Result<Value, SkillError>> + Send + 'static,
    {
        Self::with_backend(
            name,
            description,
            Handler(move |request, context| stream::once(handler(request, context))),
        )
    }

    /// A skill that answers with any number of replies.
    pub fn streaming<F, S>(name: &str, description: &str, handler: F) -> Self
    where
        F: Fn(Value, Context) -> S + Send + Sync + 'static,
        S: Stream<Item = Result<Value, SkillError>> + Send + 'static,
    {
        Self::with_backend(name, description, Handler(handler)).streams(true)
    }

    /// A skill with a back end of its own kind.
    pub fn with_backend(name: &str, description: &str, backend: impl Backend) -> Self {
        let interface = Interface {
            name: name.into(),
            description: description.into(),
            input: json!({}),
            output: json!({}),
        };
        Self {
            interface,
            idempotent: false,
            streams: false,
            approval: false,
            is_tunnel: false,
            price: None,
            errors: Vec::new(),
            labels: Vec::new(),
            clearance: Vec::new(),
            is_untrusted: false,
            is_read_only: false,
            is_hidden: false,
            backend: Arc::new(backend),
            program: None,
            own_gate: None,
            shared_gate: None,
            job_shares: None,
        }
    }

    /// A skill that carries another protocol's own requests. Its name starts with [`TUNNEL_PREFIX`], and it streams.
    ///
    /// Whoever may call any of the agent's skills reaches a tunnel, so its back end must [clear](Context::clear)
    /// whatever it runs. No model is offered one.
    pub fn tunnel(name: &str, description: &str, backend: impl Backend) -> Self {
        Self { is_tunnel: true, streams: true, ..Self::with_backend(name, description, backend) }
    }

    /// Sets the JSON Schema that a request must satisfy before the skill runs.
    pub fn input(mut self, schema: Value) -> Self {
        self.interface.input = schema;
        self
    }

    /// Sets the JSON Schema that each reply must satisfy before it is sent.
    pub fn output(mut self, schema: Value) -> Self {
        self.interface.output = schema;
        self
    }

    /// Says whether running it twice is harmless. Only then do callers repeat a call whose
    /// connection broke.
    pub fn idempotent(mut self, idempotent: bool) -> Self {
        self.idempotent = idempotent;
        self
    }

    /// Names the [errors](DeclaredError) that are outcomes of it. A model or a routine can make a reply of one.
    pub fn errors<S: Into<String>>(mut self, names: impl IntoIterator<Item = S>) -> Self {
        self.errors = names.into_iter().map(Into::into).collect();
        self
    }

    /// Says whether its back end gives any number of replies rather than one.
    pub fn streams(mut self, streams: bool) -> Self {
        self.streams = streams;
        self
    }

    /// Says whether each run must wait for a person's [approval](crate::Agent::decide).
    pub fn approval(mut self, needed: bool) -> Self {
        self.approval = needed;
        self
    }

    /// Labels all that it is given and returns, and clears it for those labels. A schema labels one field with
    /// `"x-keryx-label"`.
    pub fn labels<S: Into<String>>(mut self, labels: impl IntoIterator<Item = S>) -> Self {
        self.labels = labels.into_iter().map(Into::into).collect();
        self
    }

    /// Lets a model, a routine or another agent give it data with these labels.
    pub fn clearance<S: Into<String>>(mut self, labels: impl IntoIterator<Item = S>) -> Self {
        self.clearance = labels.into_iter().map(Into::into).collect();
        self
    }

    /// Says whether outsiders write its results. Once the model has read one, a skill that is not
    /// [read-only](Self::read_only) waits for a person, unless the model has planned it beforehand.
    pub fn untrusted(mut self, untrusted: bool) -> Self {
        self.is_untrusted = untrusted;
        self
    }

    /// Says whether it changes and sends nothing. Such a skill is also [idempotent](Self::idempotent).
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.is_read_only = read_only;
        self
    }

    /// With `false`, the model is not told of it, and never sees its results.
    pub fn model(mut self, model: bool) -> Self {
        self.is_hidden = !model;
        self
    }

    /// Sets what each successful call costs. The caller must [offer](crate::Call::max_price) that much.
    pub fn price(mut self, price: impl Into<Option<Price>>) -> Self {
        self.price = price.into();
        self
    }

    /// Runs at most so many calls at once, and at least one. The callers of the others take turns, and a
    /// call that has waited for half of its time is refused as `overloaded`.
    pub fn concurrency(mut self, calls: usize) -> Self {
        self.own_gate = Some(Gate::new(calls.max(1)));
        self
    }

    /// As [`Skill::concurrency`], with a number that can change.
    pub fn capacity(mut self, capacity: &Capacity) -> Self {
        self.own_gate = Some(capacity.0.clone());
        self
    }

    /// Checks its name and its schemas, as serving it does.
    pub fn check(&self) -> Result<()> {
        ServedSkill::new(self.clone()).map(drop)
    }

    pub(crate) async fn turn(&self, source: Source, patience: Duration) -> Result<Slots> {
        if self.own_gate.is_none() && self.shared_gate.is_none() {
            return Ok(Slots::default());
        }
        let name = &self.interface.name;
        // Its own first, so that a call which waits there keeps no other skill from running.
        let enter = async {
            let mut places = Vec::new();
            for gate in self.own_gate.iter().chain(&self.shared_gate) {
                places.extend(gate.enter(source).await);
            }
            Slots { _places: places }
        };
        let busy = |_| {
            Code::Overloaded
                .because(format_args!("more calls wait than can run, so the skill {name} did not"))
        };
        Box::pin(tokio::time::timeout(patience, enter)).await.map_err(busy)
    }

    pub(crate) async fn ready_for(&self, context: &Context) -> Result<()> {
        let not_now =
            |error: Error| error.about(format_args!("the skill {} cannot run now", self.interface.name));
        match self.backend.ready_by(context) {
            Some(ready) => ready.await.map_err(not_now)?,
            None => self.ready().await?,
        }
        let Some(ready) = self.backend.ready_for(context) else { return Ok(()) };
        ready.await.map_err(not_now)
    }

    pub(crate) async fn ready(&self) -> Result<()> {
        let Some(ready) = self.backend.ready() else { return Ok(()) };
        let name = &self.interface.name;
        ready.await.map_err(|cause| {
            Code::Unreachable.because(format_args!("the skill {name} cannot run now: {cause}"))
        })
    }
}

impl fmt::Debug for Skill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Skill").field("name", &self.interface.name).finish_non_exhaustive()
    }
}

struct Handler<F>(F);

impl<F, S> Backend for Handler<F>
where
    F: Fn(Value, Context) -> S + Send + Sync + 'static,
    S: Stream<Item = Result<Value, SkillError>> + Send + 'static,
{
    fn call(&self, request: Value, context: Context) -> BoxStream<'static, Result<Value, SkillError>> {
        (self.0)(request, context).boxed()
    }
}

/// A skill with the document that it renders to.
pub(crate) struct ServedSkill {
    pub(crate) skill: Skill,
    pub(crate) protocol: Arc<Protocol>,
    /// Without what the policy adds.
    pub(crate) handling: Handling,
}

impl ServedSkill {
    pub(crate) fn new(mut skill: Skill) -> Result<Arc<Self>> {
        skill.idempotent |= skill.is_read_only;
        let name = skill.interface.name.clone();
        check_name("a skill", &name)?;
        if name.starts_with(TUNNEL_PREFIX) != skill.is_tunnel {
            return Err(Code::InvalidInput.because(format_args!(
                "rename the skill {name}: a name starts with {TUNNEL_PREFIX:?} if, and only if, it is a bridge's tunnel"
            )));
        }
        skill.errors.iter().try_for_each(|error| check_name("an error", error))?;
        let about = |error: Error| error.about(format_args!("the skill {name}"));
        let protocol = Protocol::of_skill(&skill.interface).map_err(about)?;
        let handling = Handling::of(&skill).map_err(about)?;
        Ok(Arc::new(Self { skill, protocol, handling }))
    }

    /// To a model or a routine, the replies of a stream come as one array.
    pub(crate) fn interface_as_tool(&self) -> Interface {
        let mut interface = self.skill.interface.clone();
        if self.skill.streams {
            interface.output = serde_json::json!({"type": "array", "items": interface.output});
        }
        declaring(interface, &self.skill.errors)
    }
}

/// An interface that tells a model of its skill's declared errors.
pub(crate) fn declaring(mut interface: Interface, errors: &[String]) -> Interface {
    if !errors.is_empty() {
        interface.description += &format!(" Its declared errors: {}.", errors.join(", "));
    }
    interface
}
