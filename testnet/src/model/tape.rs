//! A model's replies on disk, one to a line, so that a run can be replayed or resumed.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
};

use keryx_node::{Code, Hash, Result, model::Completion, support::io_error};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;

const VERSION: u32 = 1;

pub(crate) struct Tape {
    replies: Mutex<HashMap<Hash, Result<Completion>>>,
    /// None if it is only replayed.
    recording: Option<(PathBuf, Mutex<File>)>,
}

#[derive(Serialize, Deserialize)]
struct Line {
    version: u32,
    prompt: Hash,
    reply: Result<Completion>,
}

impl Tape {
    pub(crate) fn replay(path: &Path) -> Result<Self> {
        Ok(Self { replies: Mutex::new(read(path)?), recording: None })
    }

    /// With `resume`, the replies that the file has are used again.
    pub(crate) fn record(path: PathBuf, resume: bool) -> Result<Self> {
        let mut replies = if resume && path.exists() { read(&path)? } else { HashMap::new() };
        // A failure may be what interrupted the run.
        replies.retain(|_, reply| reply.is_ok());
        let opened = File::options().create(true).write(true).append(resume).truncate(!resume).open(&path);
        // The last line may have been cut off.
        let file =
            opened.and_then(|mut file| file.write_all(if resume { b"\n" } else { b"" }).map(|()| file));
        let file = file.map_err(|error| io_error(&path, error))?;
        Ok(Self { replies: Mutex::new(replies), recording: Some((path, Mutex::new(file))) })
    }

    pub(crate) fn is_replay(&self) -> bool {
        self.recording.is_none()
    }

    pub(super) fn take(&self, prompt: Hash) -> Option<Result<Completion>> {
        self.replies.lock().remove(&prompt)
    }

    pub(super) fn keep(&self, prompt: Hash, reply: &Result<Completion>) -> Result<()> {
        let Some((path, file)) = &self.recording else { return Ok(()) };
        let line = format!("{}\n", json!(Line { version: VERSION, prompt, reply: reply.clone() }));
        file.lock().write_all(line.as_bytes()).map_err(|error| io_error(path, error))
    }
}

/// A line that an interruption cut off is left out.
fn read(path: &Path) -> Result<HashMap<Hash, Result<Completion>>> {
    let mut replies = HashMap::new();
    for (line, number) in
        BufReader::new(File::open(path).map_err(|error| io_error(path, error))?).split(b'\n').zip(1..)
    {
        match serde_json::from_slice(&line.map_err(|error| io_error(path, error))?) {
            Ok(Line { version: VERSION, prompt, reply }) => drop(replies.insert(prompt, reply)),
            Err(error) if error.is_eof() => {}
            _ => {
                let cause =
                    format!("{}, line {number}: it is no model's reply of version {VERSION}", path.display());
                return Err(Code::InvalidInput.because(cause));
            }
        }
    }
    Ok(replies)
}
