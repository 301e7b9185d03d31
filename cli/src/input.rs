//! Reading bodies from standard input and files, never more than a limit.

use std::{io::Cursor, path::Path};

use keryx_gateway::api::TaskSpec;
use keryx_io::file::{io_error, read_text};
use keryx_node::{Code, Document, Result, parse_document};
use keryx_text::parse_json;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use crate::client::{
    remote,
    transfer::{self, Direction},
};

/// Marks a path or a command as one of the node's machine.
pub(crate) const ON_NODE: &str = "node:";

/// The most that a node can be set to take as one body. It checks its own limit.
const LARGEST_BODY: u64 = 256 << 20;

const BUFFER: usize = 256 * 1024;
const BOM: &str = "\u{feff}";

/// The argument itself, or standard input for `-`, byte for byte.
pub(crate) async fn bytes(text: String) -> Result<Vec<u8>> {
    if text == "-" { all(tokio::io::stdin(), "standard input").await } else { Ok(text.into_bytes()) }
}

/// The argument itself, or for `-` standard input, read as a saved text file is.
pub(crate) async fn text(text: String) -> Result<String> {
    match text.as_str() {
        "-" => keryx_text::decode(bytes(text).await?, "standard input"),
        _ => Ok(text.trim_start_matches(BOM).into()),
    }
}

/// Prepares a source for [`line`]: skips a byte order mark, and converts UTF-16 that has one to UTF-8.
/// Other input is streamed unchanged, since a line may be any bytes.
pub(crate) async fn lines(
    source: impl AsyncRead + Unpin + 'static,
    name: &str,
) -> Result<BufReader<Box<dyn AsyncRead + Unpin>>> {
    let buffered = |source: Box<dyn AsyncRead + Unpin>| BufReader::with_capacity(BUFFER, source);
    let mut source = buffered(Box::new(source));
    let start = source.fill_buf().await.map_err(|error| io_error(name.as_ref(), error))?;
    if start.starts_with(BOM.as_bytes()) {
        source.consume(BOM.len());
    } else if matches!(start, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
        return Ok(buffered(Box::new(Cursor::new(keryx_text::decode(all(source, name).await?, name)?))));
    }
    Ok(source)
}

async fn all(source: impl AsyncRead + Unpin, name: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source
        .take(LARGEST_BODY + 1)
        .read_to_end(&mut bytes)
        .await
        .map_err(|error| io_error(name.as_ref(), error))?;
    bounded(bytes, name)
}

/// The next line without its ending, or `None` at the end.
pub(crate) async fn line(source: &mut (impl AsyncBufRead + Unpin)) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    let read = source.take(LARGEST_BODY + 1).read_until(b'\n', &mut bytes).await;
    if read.map_err(|error| io_error("standard input".as_ref(), error))? == 0 {
        return Ok(None);
    }
    if bytes.pop_if(|last| *last == b'\n').is_some() {
        bytes.pop_if(|last| *last == b'\r');
    }
    bounded(bytes, "a line of standard input").map(Some)
}

/// A document's exact bytes are its identity, so unlike other files it is never converted.
pub(crate) async fn document(path: &Path) -> Result<Document> {
    let file = tokio::fs::File::open(path).await.map_err(|error| io_error(path, error))?;
    let bytes = all(file.take(Document::MAX_BYTES as u64 + 1), &path.to_string_lossy()).await?;
    parse_document(&bytes).map_err(|error| error.about(path.display()))
}

pub(crate) fn task(path: &Path) -> Result<TaskSpec> {
    parse_json(&read_text(path)?, path).map_err(|mut error| {
        error.cause += " (a task is a JSON object with description, input and output)";
        error.into()
    })
}

/// As OpenTelemetry's tools and a skill's program find it. One that is malformed is ignored.
pub(crate) fn trace() -> Option<keryx_node::Trace> {
    std::env::var("TRACEPARENT").ok()?.parse().ok()
}

/// A path that the node itself will open. For a node elsewhere it must be written `node:/PATH`, so that a
/// file of this machine is never mistaken for one of that.
pub(crate) fn absolute(path: &Path) -> Result<String> {
    absolute_in(Path::new(""), path)
}

/// The same for a path that is relative to `folder`.
pub(crate) fn absolute_in(folder: &Path, path: &Path) -> Result<String> {
    match on_node(path) {
        Some(there) if there.starts_with('/') => Ok(there.into()),
        Some(_) => Err(Code::InvalidInput
            .because(format_args!("{}: write the whole path, as {ON_NODE}/PATH", path.display()))),
        None if remote::is_chosen() => Err(Code::InvalidInput.because(format_args!(
            "{} is a path of this machine, which the node of KERYX_URL cannot read; put the file on the node's machine, and write {ON_NODE}/PATH",
            path.display()
        ))),
        None => whole(&folder.join(path)),
    }
}

/// The path of a file that the node reads or writes once, such as a backup. If the node is elsewhere, a
/// request that has this as its `file` carries the file there or back.
pub(crate) fn carried(path: &Path, direction: Direction) -> Result<String> {
    if !remote::is_chosen() || on_node(path).is_some() {
        return absolute(path);
    }
    whole(path).inspect(|path| transfer::mark(path, direction))
}

/// A path that the node has given, as this machine's user must read it.
pub(crate) fn from_node(path: &mut String) {
    if remote::is_chosen() {
        path.insert_str(0, ON_NODE);
    }
}

fn on_node(path: &Path) -> Option<&str> {
    path.to_str()?.strip_prefix(ON_NODE)
}

/// A path of this machine, for a process that runs in another folder.
pub(crate) fn whole(path: &Path) -> Result<String> {
    let absolute = std::path::absolute(path).map_err(|error| io_error(path, error))?;
    absolute
        .into_os_string()
        .into_string()
        .map_err(|_| Code::InvalidInput.because("a path must be valid UTF-8"))
}

fn bounded(bytes: Vec<u8>, name: &str) -> Result<Vec<u8>> {
    if bytes.len() as u64 > LARGEST_BODY {
        return Err(Code::TooLarge.because(format_args!(
            "{name} is larger than any body may be (limits.body_bytes); use `send --file`"
        )));
    }
    Ok(bytes)
}
