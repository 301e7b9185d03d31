//! JavaScript routines in QuickJS. Each run gets a new runtime, so nothing carries over.

use std::{
    cell::{Cell, RefCell},
    fmt::Display,
    rc::Rc,
    sync::Arc,
    time::Instant,
};

use rquickjs::{
    CatchResultExt, CaughtError, Coerced, Context, Ctx, Exception, Function, Runtime,
    context::{EvalOptions, intrinsic},
    promise::MaybePromise,
};
use serde_json::Value;

use super::{RoutineError, SandboxLimits};
use crate::json;

/// A quarter of the smallest thread stack that a caller is likely to run this on.
const STACK_BYTES: usize = 512 * 1024;
/// QuickJS asks whether to stop once in this many steps.
const STEPS_PER_POLL: u64 = 10_000;
const LONGEST_MESSAGE: usize = 500;

/// The language without timers, weak references or anything else whose result can vary.
type Intrinsics = (
    intrinsic::Date,
    intrinsic::Eval,
    intrinsic::RegExpCompiler,
    intrinsic::RegExp,
    intrinsic::Json,
    intrinsic::Proxy,
    intrinsic::MapSet,
    intrinsic::TypedArrays,
    intrinsic::Promise,
);

/// JavaScript that defines `function handle(request, skills)`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Script(Arc<str>);

/// What a run has left, shared with the engine's callbacks.
struct Meter<E> {
    steps: Cell<u64>,
    deadline: Cell<Instant>,
    skill_calls: Cell<u32>,
    /// Once set, the run has failed whatever the script catches or returns.
    stopped: RefCell<Option<RoutineError<E>>>,
    skill_error: RefCell<Option<E>>,
}

impl Script {
    /// Wraps source text. [`Script::check`] says whether it is usable.
    pub fn new(source: &str) -> Self {
        Self(source.into())
    }

    /// Its source text.
    pub fn source(&self) -> &str {
        &self.0
    }

    /// Loads the script without calling it.
    pub fn check(&self, limits: SandboxLimits) -> Result<(), RoutineError<String>> {
        self.load(limits, |_, _, _| Ok(String::new())).map(drop)
    }

    /// Runs `handle` on this thread, which blocks while `call_skill` does.
    pub fn run<E: Display + 'static>(
        &self,
        request: &Value,
        skills: Vec<String>,
        limits: SandboxLimits,
        call_skill: impl Fn(&str, Value) -> Result<Value, E> + 'static,
    ) -> Result<Value, RoutineError<E>> {
        let reply = self.load(limits, |ctx, (invoke, handle), meter| {
            let host = move |ctx: Ctx<'_>, name: String, input: String| {
                let input = json::parse(input.as_bytes(), limits.json_depth).map_err(|error| {
                    Exception::throw_type(&ctx, &format!("the input for {name}: {error}"))
                })?;
                let reply = meter.skill_call(|| call_skill(&name, input));
                reply.map(|reply| reply.to_string()).map_err(|cause| Exception::throw_message(&ctx, &cause))
            };
            let host = Function::new(ctx.clone(), host)?;
            invoke.call::<_, MaybePromise<'_>>((handle, request.to_string(), skills, host))?.finish()
        })?;
        json::parse(reply.as_bytes(), limits.json_depth)
            .map_err(|error| RoutineError::Threw(format!("its reply: {error}")))
    }

    fn load<E: Display + 'static>(
        &self,
        limits: SandboxLimits,
        then: impl for<'js> FnOnce(
            &Ctx<'js>,
            (Function<'js>, Function<'js>),
            Rc<Meter<E>>,
        ) -> rquickjs::Result<String>,
    ) -> Result<String, RoutineError<E>> {
        let runtime = Runtime::new().map_err(|_| RoutineError::Memory)?;
        let context = Context::custom::<Intrinsics>(&runtime).map_err(|_| RoutineError::Memory)?;
        let meter = Rc::new(Meter::new(limits));
        let polled = meter.clone();
        runtime.set_memory_limit(limits.memory);
        runtime.set_max_stack_size(STACK_BYTES);
        runtime.set_interrupt_handler(Some(Box::new(move || polled.should_stop())));

        let outcome = context.with(|ctx| {
            let run = || {
                let invoke = ctx.eval(include_str!("prelude.js"))?;
                let mut options = EvalOptions::default();
                (options.strict, options.filename) = (false, Some("routine".into()));
                ctx.eval_with_options::<(), _>(&*self.0, options)?;
                let handle: Option<Function<'_>> =
                    ctx.eval("typeof handle === 'function' ? handle : undefined")?;
                let missing =
                    || Exception::throw_message(&ctx, "it must define function handle(request, skills)");
                then(&ctx, (invoke, handle.ok_or_else(missing)?), meter.clone())
            };
            run().catch(&ctx).map_err(|caught| meter.explain(caught))
        });
        meter.stopped.take().map_or(outcome, Err)
    }
}

impl<E: Display> Meter<E> {
    fn new(limits: SandboxLimits) -> Self {
        Self {
            steps: Cell::new(limits.steps),
            deadline: Cell::new(Instant::now() + limits.time),
            skill_calls: Cell::new(limits.skill_calls),
            stopped: RefCell::new(None),
            skill_error: RefCell::new(None),
        }
    }

    fn should_stop(&self) -> bool {
        self.steps.set(self.steps.get().saturating_sub(STEPS_PER_POLL));
        let mut stopped = self.stopped.borrow_mut();
        if self.steps.get() == 0 || Instant::now() > self.deadline.get() {
            stopped.get_or_insert(RoutineError::Steps);
        }
        stopped.is_some()
    }

    fn skill_call(&self, call: impl FnOnce() -> Result<Value, E>) -> Result<Value, String> {
        let Some(left) = self.skill_calls.get().checked_sub(1).filter(|_| self.stopped.borrow().is_none())
        else {
            return Err(self.stopped.borrow_mut().get_or_insert(RoutineError::SkillCalls).to_string());
        };
        self.skill_calls.set(left);
        let started = Instant::now();
        let reply = call();
        self.deadline.set(self.deadline.get() + started.elapsed());
        reply.map_err(|error| self.skill_error.borrow_mut().insert(error).to_string())
    }

    fn explain(&self, caught: CaughtError<'_>) -> RoutineError<E> {
        let (message, place) = match caught {
            CaughtError::Exception(exception) => (exception.message().unwrap_or_default(), exception.stack()),
            // With no room left even for an error object, QuickJS throws null.
            CaughtError::Value(value) if value.is_null() => return RoutineError::Memory,
            CaughtError::Value(value) => {
                (value.get::<Coerced<String>>().map(|text| text.0).unwrap_or_default(), None)
            }
            CaughtError::Error(rquickjs::Error::Allocation) => return RoutineError::Memory,
            CaughtError::Error(rquickjs::Error::WouldBlock) => {
                ("it waits for a promise that never settles".into(), None)
            }
            CaughtError::Error(error) => (error.to_string(), None),
        };
        if message.contains("out of memory")
            || message == "invalid string length"
            || message == "string too long"
        {
            return RoutineError::Memory;
        }
        if let Some(error) = self.skill_error.take().filter(|error| error.to_string() == message) {
            return RoutineError::Skill(error);
        }
        let line = place
            .as_deref()
            .and_then(|stack| stack.split("routine:").nth(1)?.split(':').next()?.parse::<u32>().ok());
        let message = &message[..message.floor_char_boundary(LONGEST_MESSAGE)];
        RoutineError::Threw(
            line.map_or_else(|| message.to_owned(), |line| format!("{message} (line {line})")),
        )
    }
}
