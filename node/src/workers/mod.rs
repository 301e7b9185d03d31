//! Where routines run: in worker processes that can be killed, or else on threads of this one.

mod confine;
mod execution;

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream as StdStream,
    },
    process::Stdio,
    sync::Arc,
};

pub(crate) use execution::Execution;
use keryx_messaging::{Code, Result};
use keryx_meta_protocol::worker::{self, Report};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
    process::{Child, Command},
    sync::{OwnedSemaphorePermit, Semaphore},
};

use crate::config::Config;

/// Starting a process takes many times as long as a routine does.
const KEPT_IDLE: usize = 4;

pub(crate) struct Workers {
    config: Arc<Config>,
    turns: Arc<Semaphore>,
    idle: Mutex<Vec<Worker>>,
    /// A thread cannot be killed, so it keeps one of these until it has really ended.
    threads: Arc<Semaphore>,
}

struct Worker {
    socket: BufReader<UnixStream>,
    longest_line: u64,
    /// Killed when dropped.
    process: Option<Child>,
    _turn: Option<OwnedSemaphorePermit>,
}

impl Workers {
    pub(crate) fn new(config: Arc<Config>) -> Self {
        let at_once = config.limits.concurrent_runs;
        if config.routine_worker.is_some() && !confine::IS_AVAILABLE {
            tracing::warn!(
                "this system has no seccomp: JavaScript routines run in processes of their own, but a flaw in \
                 the engine could reach this user's files and network"
            );
        }
        let permits = |count| Arc::new(Semaphore::new(count));
        Self {
            config,
            turns: permits(at_once),
            idle: Mutex::default(),
            threads: permits(2 * at_once + KEPT_IDLE),
        }
    }

    async fn take(&self) -> Result<Worker> {
        let turn = self.turns.clone().acquire_owned().await.ok();
        while let Some(mut worker) = self.idle.lock().pop() {
            if worker.process.as_mut().is_none_or(|process| matches!(process.try_wait(), Ok(None))) {
                return Ok(Worker { _turn: turn, ..worker });
            }
        }
        Worker::start(self, turn).map_err(|error| {
            Code::Overloaded.because(format_args!("cannot start a worker for the routine: {error}"))
        })
    }

    fn put_back(&self, worker: Worker) {
        let mut idle = self.idle.lock();
        if idle.len() < KEPT_IDLE {
            idle.push(Worker { _turn: None, ..worker });
        }
    }
}

impl Worker {
    fn start(workers: &Workers, turn: Option<OwnedSemaphorePermit>) -> io::Result<Self> {
        let (ours, theirs) = StdStream::pair()?;
        let process = match &workers.config.routine_worker {
            Some((program, arguments)) => {
                let mut command = Command::new(program);
                command
                    .args(arguments)
                    .env_clear()
                    .stdin(OwnedFd::from(theirs.try_clone()?))
                    .stdout(OwnedFd::from(theirs));
                // Its own group, so that Ctrl-C reaches only the node, which then ends it.
                Some(command.stderr(Stdio::null()).process_group(0).kill_on_drop(true).spawn()?)
            }
            None => {
                let alive = workers
                    .threads
                    .clone()
                    .try_acquire_owned()
                    .map_err(|_| io::Error::other("too many routines are still running"))?;
                let input = io::BufReader::new(theirs.try_clone()?);
                let serve = move || drop((worker::serve(input, theirs), alive));
                std::thread::Builder::new().name("keryx-routine".into()).spawn(serve)?;
                None
            }
        };
        ours.set_nonblocking(true)?;
        let longest_line = 2 * workers.config.limits.routine_memory_bytes as u64;
        Ok(Self { socket: BufReader::new(UnixStream::from_std(ours)?), longest_line, process, _turn: turn })
    }

    /// Sends a job or a skill's result, and returns what the worker says next.
    async fn exchange(&mut self, message: &(impl Serialize + Sync)) -> Option<(Report, Vec<usize>)> {
        let mut line = serde_json::to_vec(message).ok()?;
        line.push(b'\n');
        self.socket.write_all(&line).await.ok()?;
        line.clear();
        (&mut self.socket).take(self.longest_line).read_until(b'\n', &mut line).await.ok()?;
        serde_json::from_slice(&line).ok()
    }
}

/// Makes this process a routine worker, until its standard input ends. On Linux it can then open no
/// file or socket; call it before starting any thread. See
/// [`Builder::routine_worker`](crate::Builder::routine_worker).
pub fn serve_routines() -> io::Result<()> {
    // A file, since standard output would write a line in pieces.
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    confine::confine()?;
    worker::serve(io::stdin().lock(), output)
}
