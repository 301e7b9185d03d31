//! Running routines for another thread or process, over lines of JSON.
//!
//! The other side writes a [`Job`]. The worker answers with [`Report`]s, each with the numbers of the [`Watched`] parts
//! that the routine has read since the last. Each call among them is answered with a `(Result<Value, SkillFailure>, Watched)`.

use std::{
    cell::RefCell,
    io::{self, BufRead, Write},
    rc::Rc,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{RoutineError, Sandbox, SandboxLimits, Script, SkillFailure, Watched};

/// One run of a routine.
#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    /// Its JavaScript.
    pub script: Script,
    /// The request's JSON. Without one, the routine is only loaded.
    pub request: Option<String>,
    /// The request's labelled parts.
    pub watched: Watched,
    /// The skills that it may call.
    pub skills: Vec<String>,
    /// What it may use.
    pub limits: SandboxLimits,
}

/// What a worker says.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// The routine calls this skill with this request.
    Call(String, Value),
    /// The routine's reply, or why there is none.
    Done(Result<Value, RoutineError>),
}

struct Lines<R, W>(R, W);

impl<R: BufRead, W: Write> Lines<R, W> {
    fn read<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }

    fn write(&mut self, report: &Report, read: &[usize]) -> io::Result<()> {
        let mut line = serde_json::to_vec(&(report, read))?;
        line.push(b'\n');
        self.1.write_all(&line)?;
        self.1.flush()
    }
}

/// Runs jobs one after another, until the input ends.
pub fn serve(input: impl BufRead + 'static, output: impl Write + 'static) -> io::Result<()> {
    let lines = Rc::new(RefCell::new(Lines(input, output)));
    let mut sandbox = Sandbox::default();
    while !lines.borrow_mut().0.fill_buf()?.is_empty() {
        let Job { script, request, watched, skills, limits } = lines.borrow_mut().read()?;
        let host = lines.clone();
        let watch = sandbox.watch.clone();
        watch.expect(watched);
        let call_skill = move |name: &str, input| {
            let mut lines = host.borrow_mut();
            let answered = lines
                .write(&Report::Call(name.into(), input), &watch.take_reads())
                .and_then(|()| lines.read::<(Result<Value, SkillFailure>, Watched)>());
            let (result, watched) = answered.map_err(|_| SkillFailure::from("the call has ended"))?;
            watch.expect(watched);
            result
        };
        let outcome = match request {
            Some(request) => sandbox.run(&script, &request, skills, limits, call_skill),
            None => sandbox.check(&script, limits).map(|()| Value::Null),
        };
        lines.borrow_mut().write(&Report::Done(outcome), &sandbox.watch.take_reads())?;
    }
    Ok(())
}
