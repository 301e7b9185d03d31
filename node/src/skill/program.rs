//! A back end that runs a program: the request as JSON on standard input, the reply on standard output.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use keryx_io::{
    confine::{Confinement, Needs},
    program::{ErrorOutput, INHERITED, LAST_WORDS, is_executable, locate, own_keryx, path_with},
};
use keryx_messaging::{Code, Result};
use keryx_meta_protocol::json;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdout, Command},
    time::{Instant, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Backend, DeclaredError, SkillError,
    context::Context,
    tokens::{RunToken, RunTokens},
};
use crate::limits::Limits;

/// In a live call a program gets this long unless its file says otherwise, whatever its caller would wait.
const DEFAULT_TIMEOUT: Duration = Duration::from_mins(5);
/// Longer than any job's time to live, which then ends it.
const LONGEST_TIMEOUT: Duration = Duration::from_hours(24 * 365);

#[derive(Clone)]
pub(crate) struct Program(Arc<Spec>);

/// How a skills file says to start a program.
pub(super) struct Launch<'a> {
    pub(super) command: Vec<String>,
    pub(super) file: &'a Path,
    pub(super) env: Vec<String>,
    pub(super) needs: Option<Needs>,
    /// The node's home folder.
    pub(super) home: &'a Path,
    pub(super) tokens: &'a Arc<RunTokens>,
}

struct Spec {
    name: String,
    program: PathBuf,
    arguments: Vec<String>,
    folder: PathBuf,
    env: Vec<String>,
    confinement: Option<Confinement>,
    /// Absent for a program that gets no token.
    tokens: Option<Arc<RunTokens>>,
    timeout: Option<Duration>,
    streams: bool,
    errors: Vec<String>,
    max_bytes: usize,
    max_depth: usize,
    failure: parking_lot::Mutex<Option<String>>,
}

impl Program {
    /// Why it cannot be started, as of the last try or check.
    pub(crate) fn failure(&self) -> Option<String> {
        self.0.failure.lock().clone()
    }

    /// Looks at its file again, without running it.
    pub(crate) fn check(&self) {
        self.0.note(flaw(&self.0.program).as_deref());
    }

    pub(super) fn new(
        limits: &Limits,
        launch: Launch<'_>,
        timeout: Option<Duration>,
        streams: bool,
        errors: Vec<String>,
    ) -> Result<Self> {
        let Launch { mut command, file, env, needs, home, tokens } = launch;
        let folder = file.parent().map(Path::to_path_buf).unwrap_or_default();
        if command.is_empty() {
            return Err(Code::InvalidInput.because("command is empty; name the program and its arguments"));
        }
        let name = command.remove(0);
        let program = locate(&name, &folder).ok_or_else(|| {
            Code::InvalidInput.because(format_args!(
                "the program {name:?} is not an executable file, beside the skills file or on the node's PATH"
            ))
        })?;
        if let Some(flaw) = flaw(&program) {
            return Err(Code::InvalidInput.because(format_args!("the program {name:?} cannot start: {flaw}")));
        }
        let has_own_token = env.iter().any(|name| name == "KERYX_TOKEN" || name == "KERYX_URL");
        let gets_token = !has_own_token && needs.as_ref().is_none_or(|needs| needs.keryx);
        let confinement =
            needs.map(|needs| Confinement::new(needs, &program, &folder, Some(file), home)).transpose()?;

        let max_bytes = limits.body_bytes;
        let max_depth = limits.json_depth;
        Ok(Self(Arc::new(Spec {
            name,
            program,
            arguments: command,
            folder,
            env,
            confinement,
            tokens: gets_token.then(|| tokens.clone()),
            timeout,
            streams,
            errors,
            max_bytes,
            max_depth,
            failure: parking_lot::Mutex::default(),
        })))
    }
}

impl Spec {
    /// The error that a program has printed, if its skill declares it.
    fn declared_error(&self, output: &[u8]) -> Option<DeclaredError> {
        if self.errors.is_empty() {
            return None;
        }
        let mut printed = json::parse(keryx_text::to_text(output).ok()?.as_bytes(), self.max_depth).ok()?;
        let error: DeclaredError = serde_json::from_value(printed.get_mut("error")?.take()).ok()?;
        self.errors.contains(&error.name).then_some(error)
    }

    fn note(&self, cause: Option<&str>) {
        *self.failure.lock() = cause.map(|cause| format!("cannot start {}: {cause}", self.program.display()));
    }
}

/// What keeps a file from being run. The system says "No such file" of a script that is there.
fn flaw(program: &Path) -> Option<String> {
    if !is_executable(program) {
        return Some("it is missing, or not executable".into());
    }
    let mut start = Vec::new();
    File::open(program).ok()?.take(256).read_to_end(&mut start).ok()?;
    if [&b"\xef\xbb\xbf"[..], b"\xff\xfe", b"\xfe\xff"].iter().any(|mark| start.starts_with(mark)) {
        return Some("it starts with a byte order mark; save it as UTF-8 without one".into());
    }
    let line = str::from_utf8(start.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?).ok()?;
    if line.ends_with('\r') {
        return Some("its lines end in CRLF; save it with LF".into());
    }
    let interpreter = Path::new(line.split_whitespace().next()?);
    (interpreter.is_absolute() && !is_executable(interpreter))
        .then(|| format!("its first line names {interpreter:?}, which is not installed"))
}

impl Backend for Program {
    fn call(&self, request: Value, context: Context) -> BoxStream<'static, Result<Value, SkillError>> {
        let replies = |run| {
            stream::try_unfold(
                run,
                |mut run: Run| async move { Ok(run.next().await?.map(|reply| (reply, run))) },
            )
        };
        stream::once(Run::start(self.0.clone(), request, context)).map_ok(replies).try_flatten().boxed()
    }
}

/// A running program. Dropping it ends the program and all that it started.
struct Run {
    spec: Arc<Spec>,
    context: Context,
    child: Child,
    group: Option<Pid>,
    output: BufReader<ChildStdout>,
    errors: ErrorOutput,
    timeout: Duration,
    deadline: Instant,
    done: bool,
    _input: AbortOnDropHandle<io::Result<()>>,
    _token: Option<RunToken>,
}

impl Run {
    async fn start(spec: Arc<Spec>, request: Value, context: Context) -> Result<Self, SkillError> {
        let names = INHERITED.into_iter().chain(spec.env.iter().map(String::as_str));
        let token = spec.tokens.as_ref().and_then(|tokens| tokens.issue(&context));
        let mut command = Command::new(&spec.program);
        command
            .args(&spec.arguments)
            .current_dir(&spec.folder)
            .env_clear()
            .envs(names.filter_map(|name| Some((name, std::env::var_os(name)?))))
            .envs(own_keryx().and_then(|keryx| Some(("PATH", path_with(&keryx)?))))
            .env("KERYX_CALLER", context.caller.to_string())
            .env("KERYX_CHAIN", context.chain())
            .envs(token.iter().flat_map(|token| [("KERYX_URL", &token.url), ("KERYX_TOKEN", &token.token)]))
            .envs(context.trace.map(|trace| ("TRACEPARENT", trace.to_string())))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .kill_on_drop(true);
        let spawned = match (&spec.confinement, &token) {
            (Some(confinement), Some(token)) => confinement.with_port(token.port).spawn(&mut command),
            (Some(confinement), None) => confinement.spawn(&mut command),
            (None, _) => command.spawn(),
        };
        let spawned =
            spawned.map_err(|error| flaw(&spec.program).unwrap_or_else(|| error.to_string())).inspect_err(
                |cause| tracing::warn!(program = spec.name, cause, "a skill's program did not start"),
            );
        spec.note(spawned.as_ref().err().map(String::as_str));
        let mut child = spawned.map_err(|cause| format!("its program could not be started: {cause}"))?;
        let (Some(mut input), Some(output), Some(errors)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err("its program has no pipes".into());
        };
        // Apart from the reading, or a program that writes before it reads would deadlock.
        let write = tokio::spawn(async move { input.write_all(format!("{request}\n").as_bytes()).await });
        let usual = if context.is_job() { LONGEST_TIMEOUT } else { DEFAULT_TIMEOUT };
        let timeout = spec.timeout.unwrap_or(usual).min(LONGEST_TIMEOUT);
        Ok(Self {
            group: child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)),
            child,
            output: BufReader::new(output),
            errors: ErrorOutput::read(errors),
            timeout,
            deadline: Instant::now() + timeout,
            done: false,
            spec,
            context,
            _input: AbortOnDropHandle::new(write),
            _token: token,
        })
    }

    async fn next(&mut self) -> Result<Option<Value>, SkillError> {
        let cause = match timeout_at(self.deadline, self.reply()).await {
            Ok(Ok(reply)) => return Ok(reply),
            Ok(Err(error)) if error.is::<DeclaredError>() => return Err(error),
            Ok(Err(cause)) => cause.to_string(),
            Err(_) => format!(
                "its program did not finish within its timeout of {:?}, and was stopped",
                self.timeout
            ),
        };
        self.kill();
        // Error output can hold anything, so it goes to the operator and not to the caller.
        let words = self.errors.last_words().await;
        let stderr = self.context.for_log(words.clone());
        tracing::warn!(program = self.spec.name, cause, stderr, "a skill's program failed");
        let hint = if stderr == words { "; the serving node's log has its error output" } else { "" };
        Err(format!("{cause}{hint}").into())
    }

    async fn reply(&mut self) -> Result<Option<Value>, SkillError> {
        while !self.done {
            let bytes = self.read().await?;
            let blank = bytes.trim_ascii().is_empty();
            let declared = self.spec.declared_error(&bytes);
            if bytes.is_empty() || !self.spec.streams || declared.is_some() {
                self.done = true;
                let status = self.child.wait().await.map_err(|error| error.to_string())?;
                // A program that a signal has ended may have done anything since.
                if let Some(error) = declared
                    && status.code().is_some_and(|code| code != 0)
                {
                    return Err(error.into());
                }
                if !status.success() {
                    return Err(format!("its program ended with {status}").into());
                }
                if blank && !self.spec.streams {
                    return Err("its program printed nothing; it must print its reply as JSON".into());
                }
            }
            if !blank {
                let text = keryx_text::to_text(&bytes).map_err(|error| {
                    format!("its program's output was refused: {error}; it must print UTF-8")
                })?;
                return json::parse(text.as_bytes(), self.spec.max_depth)
                    .map(Some)
                    .map_err(|error| format!("its program's output was refused: {error}").into());
            }
        }
        Ok(None)
    }

    /// One line of a stream, or else all of the output.
    async fn read(&mut self) -> Result<Vec<u8>, String> {
        let mut bytes = Vec::new();
        let limit = self.spec.max_bytes;
        let streams = self.spec.streams;
        let mut output = (&mut self.output).take(limit as u64 + 2);
        let read = async {
            if streams {
                output.read_until(b'\n', &mut bytes).await
            } else {
                output.read_to_end(&mut bytes).await
            }
        };
        let ended = async {
            let _ = self.child.wait().await;
            tokio::time::sleep(LAST_WORDS).await;
        };
        tokio::select! {
            biased;
            read = read => drop(read.map_err(|error| format!("its program's output could not be read: {error}"))?),
            () = ended => {}
        }
        if bytes.len() > limit + 1 {
            return Err(format!("its program printed more than {limit} bytes (limits.body_bytes)"));
        }
        Ok(bytes)
    }

    fn kill(&mut self) {
        if let Some(group) = self.group.take() {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.kill();
    }
}
