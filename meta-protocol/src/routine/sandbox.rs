//! JavaScript routines in QuickJS. Each has an engine of its own, frozen so that no run leaves a
//! trace for the next: a fresh engine would take many times as long as a run.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Instant,
};

use rquickjs::{
    CatchResultExt, CaughtError, Coerced, Context, Ctx, Exception, Function, Object, Persistent, Runtime,
    context::{EvalOptions, intrinsic},
    promise::MaybePromise,
};
use serde_json::Value;

use super::{
    RoutineError, SandboxLimits, Script, SkillFailure,
    numbers::{self, Given},
    watch::Watch,
    zones::{self, Unconverted},
};
use crate::json;

/// Engines kept ready, at about 300 KiB each.
const ENGINES: usize = 16;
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

/// Runs scripts on this thread.
#[derive(Default)]
pub struct Sandbox {
    /// The latest used last.
    engines: Vec<Engine>,
    pub(crate) watch: Rc<Watch>,
}

struct Engine {
    /// What `prelude.js` returned. It must be dropped before the context.
    entry: Persistent<Object<'static>>,
    context: Context,
    script: Script,
    limits: SandboxLimits,
    meter: Rc<Meter>,
}

/// What a run has left, shared with the engine's callbacks.
struct Meter {
    steps: Cell<u64>,
    deadline: Cell<Instant>,
    skill_calls: Cell<u32>,
    /// Once set, the run has failed whatever the script catches or returns.
    stopped: RefCell<Option<RoutineError>>,
    skill_error: RefCell<Option<String>>,
    given: RefCell<Given>,
}

impl Sandbox {
    /// Loads a script without calling it.
    pub fn check(&mut self, script: &Script, limits: SandboxLimits) -> Result<(), RoutineError> {
        self.with(script, limits, |_, entry, _| entry.get::<_, Function<'_>>("load")?.call(()))
    }

    /// Runs `handle` on the JSON text `request`. The thread blocks while `call_skill` does.
    pub fn run(
        &mut self,
        script: &Script,
        request: &str,
        skills: Vec<String>,
        limits: SandboxLimits,
        call_skill: impl Fn(&str, Value) -> Result<Value, SkillFailure> + 'static,
    ) -> Result<Value, RoutineError> {
        let reply: String = self.with(script, limits, |ctx, entry, meter| {
            let host = move |ctx: Ctx<'_>, name: String, input: String| {
                let input = json::parse(input.as_bytes(), limits.json_depth).map_err(|error| {
                    Exception::throw_type(&ctx, &format!("the input for {name}: {error}"))
                })?;
                let reply = meter.skill_call(|| call_skill(&name, input));
                reply.map(|reply| reply.to_string()).map_err(|failure| throw(&ctx, failure))
            };
            let run = entry.get::<_, Function<'_>>("run")?;
            let host = Function::new(ctx.clone(), host)?;
            run.call::<_, MaybePromise<'_>>((request, skills, host))?.finish()
        })?;
        json::parse(reply.as_bytes(), limits.json_depth)
            .map_err(|error| RoutineError::Threw(format!("its reply: {error}")))
    }

    fn with<T>(
        &mut self,
        script: &Script,
        limits: SandboxLimits,
        work: impl for<'js> FnOnce(&Ctx<'js>, &Object<'js>, Rc<Meter>) -> rquickjs::Result<T>,
    ) -> Result<T, RoutineError> {
        let ready =
            self.engines.iter().position(|engine| engine.script == *script && engine.limits == limits);
        let engine = match ready {
            Some(at) => self.engines.remove(at),
            None => Engine::new(script, limits, &self.watch)?,
        };
        engine.meter.reset(limits);
        engine.meter.given.borrow_mut().take_in_source(script.source());
        let (output, clean) = engine.meter.run(&engine.context, |ctx| {
            let entry = engine.entry.clone().restore(ctx)?;
            Ok((
                work(ctx, &entry, engine.meter.clone())?,
                entry.get::<_, Function<'_>>("sweep")?.call::<_, bool>(())?,
            ))
        })?;
        // An engine that failed, or holds anything of this run, is not used again.
        if clean && !engine.context.runtime().is_job_pending() {
            self.engines.drain(..self.engines.len().saturating_sub(ENGINES - 1));
            self.engines.push(engine);
        }
        Ok(output)
    }
}

impl Engine {
    fn new(script: &Script, limits: SandboxLimits, watch: &Rc<Watch>) -> Result<Self, RoutineError> {
        let runtime = Runtime::new().map_err(|_| RoutineError::Memory)?;
        let context = || Context::custom::<Intrinsics>(&runtime).map_err(|_| RoutineError::Memory);
        let trial = context()?;
        let context = context()?;
        let meter = Rc::new(Meter::new(limits));
        let polled = meter.clone();
        let deferring = meter.clone();
        let source = script.source();
        runtime.set_memory_limit(limits.memory);
        runtime.set_max_stack_size(STACK_BYTES);
        runtime.set_interrupt_handler(Some(Box::new(move || polled.should_stop())));
        let options = || {
            let mut options = EvalOptions::default();
            options.strict = false;
            options.filename = Some("routine".into());
            options
        };
        // What parses by itself cannot break out of the function around it. The throw keeps it from running.
        meter.run(&trial, |ctx| {
            match ctx.eval_with_options::<(), _>(format!("throw 0;{source}"), options()) {
                Err(rquickjs::Error::Exception) => {
                    let thrown = ctx.catch();
                    if thrown.is_int() { Ok(()) } else { Err(ctx.throw(thrown)) }
                }
                other => other,
            }
        })?;
        let entry = meter.run(&context, |ctx| {
            let defer = move |ctx: Ctx<'_>| -> rquickjs::Result<()> {
                deferring.stopped.borrow_mut().get_or_insert(RoutineError::Deferred);
                Err(Exception::throw_message(&ctx, "deferred"))
            };
            // Called for each run, so that its top-level variables start afresh.
            let body =
                format!("() => {{{source}\n;return typeof handle === 'function' ? handle : undefined}}");
            let body: Function<'_> = ctx.eval_with_options(body, options())?;
            let prelude: Function<'_> = ctx.eval(include_str!("prelude.js"))?;
            let entry: Object<'_> = prelude.call((
                body,
                Function::new(ctx.clone(), defer)?,
                number_checks(ctx, &meter)?,
                time_converter(ctx, &meter)?,
                watcher(ctx, watch)?,
            ))?;
            Ok(Persistent::save(ctx, entry))
        })?;
        Ok(Self { entry, context, script: script.clone(), limits, meter })
    }
}

fn throw(ctx: &Ctx<'_>, SkillFailure { message, name }: SkillFailure) -> rquickjs::Error {
    let thrown = Exception::from_message(ctx.clone(), &message).and_then(|error| {
        if let Some(name) = name {
            error.as_object().set("name", name)?;
        }
        Ok(error.throw())
    });
    thrown.unwrap_or_else(|error| error)
}

fn time_converter<'js>(ctx: &Ctx<'js>, meter: &Rc<Meter>) -> rquickjs::Result<Function<'js>> {
    let meter = meter.clone();
    Function::new(ctx.clone(), move |ctx: Ctx<'_>, time: String, to: String, from: Option<String>| {
        zones::convert(&time, &to, from.as_deref()).map_err(|error| match error {
            Unconverted::Misused(cause) => Exception::throw_type(&ctx, cause),
            Unconverted::Unclear => {
                meter.stopped.borrow_mut().get_or_insert(RoutineError::Deferred);
                Exception::throw_message(&ctx, "deferred")
            }
        })
    })
}

/// What `prelude.js` knows as `watch`.
fn watcher<'js>(ctx: &Ctx<'js>, watch: &Rc<Watch>) -> rquickjs::Result<Object<'js>> {
    let watcher = Object::new(ctx.clone())?;
    let shared = watch.clone();
    watcher.set("takeParts", Function::new(ctx.clone(), move || shared.take_parts())?)?;
    let shared = watch.clone();
    watcher.set("noteRead", Function::new(ctx.clone(), move |number: usize| shared.note_read(number))?)?;
    Ok(watcher)
}

/// What `prelude.js` knows as `numbers`.
fn number_checks<'js>(ctx: &Ctx<'js>, meter: &Rc<Meter>) -> rquickjs::Result<Object<'js>> {
    let checks = Object::new(ctx.clone())?;
    let shared = meter.clone();
    let take_in = move |json: String| shared.given.borrow_mut().take_in(&json);
    checks.set("takeIn", Function::new(ctx.clone(), take_in)?)?;
    let shared = meter.clone();
    let lets_out = move |json: String| shared.given.borrow().lets_out(&json);
    checks.set("letsOut", Function::new(ctx.clone(), lets_out)?)?;
    checks.set("holdsFirst", Function::new(ctx.clone(), |text: String| numbers::holds_first(&text))?)?;
    let shared = meter.clone();
    let stop = move |ctx: Ctx<'_>| -> rquickjs::Result<()> {
        shared.stopped.borrow_mut().get_or_insert(RoutineError::Inexact);
        Err(Exception::throw_message(&ctx, "inexact"))
    };
    checks.set("inexact", Function::new(ctx.clone(), stop)?)?;
    Ok(checks)
}

impl Meter {
    fn new(limits: SandboxLimits) -> Self {
        Self {
            steps: Cell::new(limits.steps),
            deadline: Cell::new(Instant::now() + limits.time),
            skill_calls: Cell::new(limits.skill_calls),
            stopped: RefCell::new(None),
            skill_error: RefCell::new(None),
            given: RefCell::default(),
        }
    }

    fn reset(&self, limits: SandboxLimits) {
        self.steps.set(limits.steps);
        self.deadline.set(Instant::now() + limits.time);
        self.skill_calls.set(limits.skill_calls);
        self.skill_error.take();
        self.given.take();
    }

    fn run<T>(
        &self,
        context: &Context,
        work: impl for<'js> FnOnce(&Ctx<'js>) -> rquickjs::Result<T>,
    ) -> Result<T, RoutineError> {
        let outcome = context.with(|ctx| work(&ctx).catch(&ctx).map_err(|caught| self.explain(caught)));
        self.stopped.take().map_or(outcome, Err)
    }

    fn should_stop(&self) -> bool {
        self.steps.set(self.steps.get().saturating_sub(STEPS_PER_POLL));
        let mut stopped = self.stopped.borrow_mut();
        if self.steps.get() == 0 || Instant::now() > self.deadline.get() {
            stopped.get_or_insert(RoutineError::Steps);
        }
        stopped.is_some()
    }

    fn skill_call(&self, call: impl FnOnce() -> Result<Value, SkillFailure>) -> Result<Value, SkillFailure> {
        let left = self.skill_calls.get();
        if left == 0 || self.stopped.borrow().is_some() {
            return Err(self
                .stopped
                .borrow_mut()
                .get_or_insert(RoutineError::SkillCalls)
                .to_string()
                .as_str()
                .into());
        }
        self.skill_calls.set(left - 1);
        let started = Instant::now();
        let reply = call();
        self.deadline.set(self.deadline.get() + started.elapsed());
        reply.inspect_err(|failure| *self.skill_error.borrow_mut() = Some(failure.message.clone()))
    }

    fn explain(&self, caught: CaughtError<'_>) -> RoutineError {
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
        if let Some(error) = self.skill_error.take().filter(|error| *error == message) {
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
