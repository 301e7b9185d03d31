//! A policy that is another program.

use std::{
    io,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use futures::future::BoxFuture;
use keryx_io::program::{INHERITED, locate};
use keryx_messaging::{Code, Result};
use keryx_meta_protocol::json;
use keryx_text::cut;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, ChildStdout, Command},
    sync::Mutex,
    time::timeout,
};

use super::policy::{Candidate, Choice, Method, Policy, Turn, Usage};

/// A call waits for each decision.
const PATIENCE: Duration = Duration::from_secs(5);
/// Room for a largest document in JSON.
const LONGEST_LINE: u64 = 2 * 1024 * 1024;

/// A [`Policy`] that a program decides: it reads one JSON object a line, whose `decide` is the name of
/// the method, and prints one JSON value for each.
///
/// It is started at the first decision, and again after a failure. A failure counts as no.
#[derive(Debug)]
pub struct Program {
    program: PathBuf,
    arguments: Vec<String>,
    folder: PathBuf,
    running: Mutex<Option<(Child, ChildStdin, BufReader<ChildStdout>)>>,
    last_failure: parking_lot::Mutex<Option<String>>,
}

impl Program {
    /// The program and its arguments, to run in `folder`. No shell reads them.
    pub fn new(command: &[String], folder: impl Into<PathBuf>) -> Result<Self> {
        let folder = folder.into();
        let name = command.first().map_or("", String::as_str);
        // The folder of a bare file name is empty.
        let folder = std::path::absolute(Path::new(".").join(&folder)).unwrap_or(folder);
        let program = locate(name, &folder).ok_or_else(|| {
            Code::InvalidInput
                .because(format_args!("the policy {name:?} is not keryx, paper, never or an executable file"))
        })?;
        Ok(Self {
            program,
            arguments: command.iter().skip(1).cloned().collect(),
            folder,
            running: Mutex::default(),
            last_failure: parking_lot::Mutex::default(),
        })
    }

    async fn decide<T: DeserializeOwned>(&self, method: &str, about: impl Serialize, otherwise: T) -> T {
        let mut question = json!(about);
        question["decide"] = method.into();
        let late = |_| io::Error::other(format!("it did not answer within {PATIENCE:?}"));
        let answer = timeout(PATIENCE, self.exchange(&question)).await.map_err(late).flatten();
        let read = |answer: Value| {
            let wanted = if method == "play" { "a move" } else { "true or false" };
            T::deserialize(&answer).map_err(|_| {
                io::Error::other(format!("it answered {}, and not {wanted}", cut(&answer.to_string())))
            })
        };
        answer.and_then(read).unwrap_or_else(|error| {
            tracing::warn!(%error, method, "the policy's program failed, which counts as no");
            *self.last_failure.lock() = Some(format!(
                "{} has failed to decide on `{method}`, which counts as no: {error}",
                self.program.display()
            ));
            otherwise
        })
    }

    async fn exchange(&self, question: &Value) -> io::Result<Value> {
        let mut running = self.running.lock().await;
        // Out of its place meanwhile, so that a cancelled exchange ends the program and not its order.
        let (child, mut input, mut output) = running.take().map_or_else(|| self.start(), Ok)?;
        input.write_all(format!("{question}\n").as_bytes()).await?;
        let mut line = Vec::new();
        (&mut output).take(LONGEST_LINE).read_until(b'\n', &mut line).await?;
        if line.is_empty() {
            return Err(io::Error::other("it ended without an answer"));
        }
        let answer = json::parse(&line, 8).map_err(|_| {
            io::Error::other(format!(
                "it printed {:?}, which is not JSON",
                cut(String::from_utf8_lossy(&line).trim())
            ))
        })?;
        *running = Some((child, input, output));
        Ok(answer)
    }

    fn start(&self) -> io::Result<(Child, ChildStdin, BufReader<ChildStdout>)> {
        let mut child = Command::new(&self.program)
            .args(&self.arguments)
            .current_dir(&self.folder)
            .env_clear()
            .envs(INHERITED.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        Ok((child, input, BufReader::new(output)))
    }
}

impl Policy for Program {
    fn negotiate<'a>(&'a self, usage: &'a Usage) -> BoxFuture<'a, bool> {
        Box::pin(self.decide("negotiate", usage, false))
    }

    fn play<'a>(&'a self, turn: &'a Turn) -> BoxFuture<'a, Choice> {
        Box::pin(self.decide("play", turn, Choice::Reject("the agent's policy failed".into())))
    }

    fn learn<'a>(&'a self, usage: &'a Usage, method: Method) -> BoxFuture<'a, bool> {
        let mut question = json!(usage);
        question["method"] = json!(method);
        Box::pin(self.decide("learn", question, false))
    }

    fn promote<'a>(&'a self, candidate: &'a Candidate) -> BoxFuture<'a, bool> {
        Box::pin(self.decide("promote", candidate, false))
    }

    fn warning(&self) -> Option<String> {
        self.last_failure.lock().clone()
    }
}
