//! A model's replies on disk, one to a line, so that a run can be replayed or resumed.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
};

use keryx_io::file::io_error;
use keryx_node::{Code, Hash, Result, model::Completion};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::recorded::Reply;

const VERSION: u32 = 1;

pub(crate) struct Tape {
    /// By prompt. Of several, the last in the file.
    replies: Mutex<HashMap<Hash, Line>>,
    /// None if it is only replayed.
    recording: Option<(PathBuf, Mutex<File>)>,
}

/// What gave a reply.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Source {
    Scripted { errors: f64 },
    Model { name: String },
}

#[derive(Serialize, Deserialize)]
struct Line {
    version: u32,
    prompt: Hash,
    source: Source,
    reply: Result<Reply>,
}

impl Tape {
    pub(crate) fn replay(path: &Path) -> Result<Self> {
        Ok(Self { replies: Mutex::new(read(path)?), recording: None })
    }

    /// With `resume`, the replies that the file has are used again.
    pub(crate) fn record(path: PathBuf, resume: bool) -> Result<Self> {
        let mut replies = if resume && path.exists() { read(&path)? } else { HashMap::new() };
        // A failure may be what interrupted the run.
        replies.retain(|_, line| line.reply.is_ok());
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

    /// A replay takes the reply of any source. A run that is resumed takes only its `own` model's.
    pub(super) fn take(&self, prompt: Hash, own: &Source) -> Option<(Source, Result<Completion>)> {
        let line =
            self.replies.lock().remove(&prompt).filter(|line| self.is_replay() || line.source == *own)?;
        Some((line.source, line.reply.map(Into::into)))
    }

    pub(super) fn keep(&self, prompt: Hash, source: &Source, reply: &Result<Completion>) -> Result<()> {
        let Some((path, file)) = &self.recording else { return Ok(()) };
        let source = source.clone();
        let reply = reply.clone().map(Into::into);
        let line = format!("{}\n", json!(Line { version: VERSION, prompt, source, reply }));
        file.lock().write_all(line.as_bytes()).map_err(|error| io_error(path, error))
    }
}

/// A line that an interruption cut off is left out.
fn read(path: &Path) -> Result<HashMap<Hash, Line>> {
    let mut replies = HashMap::new();
    for (line, number) in
        BufReader::new(File::open(path).map_err(|error| io_error(path, error))?).split(b'\n').zip(1..)
    {
        match serde_json::from_slice(&line.map_err(|error| io_error(path, error))?) {
            Ok(line @ Line { version: VERSION, .. }) => drop(replies.insert(line.prompt, line)),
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
