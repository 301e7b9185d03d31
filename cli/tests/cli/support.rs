//! Nodes as child processes, and commands against them.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) const LOOPBACK: [&str; 2] = ["--listen", "127.0.0.1:0"];
/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

/// Counts the words of a request, and notes each caller in `runs`.
pub(crate) const COUNTER: &str = r#"
[[skill]]
name = "count-words"
description = "Counts the words in a text"
command = ["sh", "-c", 'echo "$KERYX_CALLER" >> runs; echo "{\"words\": $(wc -w)}"']
input = { type = "object", properties = { text = { type = "string" } }, required = ["text"] }
output = { type = "object", properties = { words = { type = "integer" } }, required = ["words"] }
"#;

pub(crate) fn keryx() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_keryx"));
    for name in ["KERYX_HOME", "KERYX_PASSPHRASE_FILE", "RUST_LOG", "TRACEPARENT"] {
        command.env_remove(name);
    }
    command
}

pub(crate) fn until<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub(crate) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string")).to_owned()
}

pub(crate) fn json_lines(output: &[u8]) -> Vec<Value> {
    String::from_utf8_lossy(output).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Every file under a folder, end to end.
pub(crate) fn all_bytes(path: &Path) -> Vec<u8> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| all_bytes(&entry.unwrap().path())).collect(),
        Err(_) => fs::read(path).unwrap_or_default(),
    }
}

pub(crate) fn contains(haystack: &[u8], needle: &str) -> bool {
    haystack.windows(needle.len()).any(|window| window == needle.as_bytes())
}

/// A home folder with a working folder beside it, and the node that may be running there.
pub(crate) struct Node {
    folder: TempDir,
    child: Option<Child>,
    /// What it printed when it last started.
    pub(crate) ready: Value,
}

impl Node {
    pub(crate) fn stopped() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), child: None, ready: Value::Null }
    }

    pub(crate) fn new(arguments: &[&str]) -> Self {
        let mut node = Self::stopped();
        node.start(arguments);
        node
    }

    pub(crate) fn host() -> Self {
        Self::new(&["--listen", "127.0.0.1:0", "--serve", "relay,mailbox"])
    }

    /// A listening node that has joined `host` and is published.
    pub(crate) fn joining(host: &Self) -> Self {
        let node = Self::new(&["--listen", "127.0.0.1:0", "--join", &host.address()]);
        node.published();
        node
    }

    pub(crate) fn start(&mut self, arguments: &[&str]) {
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        let mut command = self.command(&["run", "--json"]);
        let mut child = command
            .args(arguments)
            .env("SECRET_KEY", "hunter2")
            .env("KERYX_MODEL_KEY", "sk-model-key")
            .stdout(Stdio::piped())
            .stderr(log)
            .spawn()
            .unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        self.child = Some(child);
        self.ready = serde_json::from_str(&line).unwrap();
        assert!(self.ready["peer_id"].is_string(), "{line}");
    }

    /// Starts it again on the ports that it had.
    pub(crate) fn start_in_place(&mut self, arguments: &[&str]) {
        let addresses: Vec<_> = self.ready["addresses"].as_array().unwrap().iter().map(text).collect();
        let listen = addresses.iter().flat_map(|address| ["--listen", address]);
        self.start(&listen.chain(arguments.iter().copied()).collect::<Vec<_>>());
    }

    pub(crate) fn pid(&self) -> i32 {
        self.child.as_ref().unwrap().id() as i32
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.child.as_ref().unwrap()), signal).unwrap();
    }

    pub(crate) fn stop_with(&mut self, signal: Signal) {
        self.signal(signal);
        let status = self.wait();
        assert!(signal == Signal::KILL || status.success(), "{status}");
    }

    pub(crate) fn wait(&mut self) -> std::process::ExitStatus {
        self.child.take().unwrap().wait().unwrap()
    }

    pub(crate) fn stop(&mut self) {
        self.stop_with(Signal::TERM);
    }

    pub(crate) fn kill(&mut self) {
        self.stop_with(Signal::KILL);
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub(crate) fn address(&self) -> String {
        text(&self.ready["addresses"][0])
    }

    pub(crate) fn did(&self) -> String {
        text(&self.ready["agents"][0]["did"])
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = keryx();
        command
            .current_dir(self.folder.path())
            .env("KERYX_HOME", self.path("home"))
            .stdin(Stdio::null())
            .args(arguments);
        command
    }

    /// Runs a command with `--json`, and with a bound on any wait that has none.
    pub(crate) fn run(&self, arguments: &[&str], input: &[u8]) -> Output {
        let mut command = self.command(arguments);
        command.arg("--json");
        if !arguments.contains(&"--timeout") {
            command.args(["--timeout", &PATIENCE.as_secs().to_string()]);
        }
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input));
            child.wait_with_output().unwrap()
        })
    }

    #[track_caller]
    pub(crate) fn feed(&self, arguments: &[&str], input: &[u8]) -> Vec<Value> {
        let output = self.run(arguments, input);
        assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stdout));
        json_lines(&output.stdout)
    }

    #[track_caller]
    pub(crate) fn lines(&self, arguments: &[&str]) -> Vec<Value> {
        self.feed(arguments, b"")
    }

    #[track_caller]
    pub(crate) fn ok(&self, arguments: &[&str]) -> Value {
        let mut lines = self.lines(arguments);
        assert_eq!(lines.len(), 1, "{arguments:?}: {lines:?}");
        lines.remove(0)
    }

    /// Checks that a command fails with this code and names this cause. Returns the error's line.
    #[track_caller]
    pub(crate) fn fails(&self, arguments: &[&str], code: &str, cause: &str) -> Value {
        self.fails_on(arguments, b"", code, cause)
    }

    #[track_caller]
    pub(crate) fn fails_on(&self, arguments: &[&str], input: &[u8], code: &str, cause: &str) -> Value {
        let output = self.run(arguments, input);
        let line = json_lines(&output.stdout).pop().unwrap_or_default();
        assert!(!output.status.success() && line["error"]["retry"].is_boolean(), "{line}");
        assert!(line["error"]["code"] == code && text(&line["error"]["message"]).contains(cause), "{line}");
        line
    }

    pub(crate) fn published(&self) {
        until("every agent is published", || {
            self.ok(&["status"])["agents"]
                .as_array()
                .unwrap()
                .iter()
                .all(|agent| agent["published"] == true)
                .then_some(())
        });
    }

    /// Adds an agent with these skills, and returns its DID once it is published.
    pub(crate) fn add(&self, name: &str, skills: &str, allow: &str) -> String {
        self.write("skills.toml", skills);
        let did = text(&self.ok(&["agent", "add", name, "--skills", "skills.toml", "--allow", allow])["did"]);
        self.published();
        did
    }

    /// The same, open to anyone, on a node that has no peer to publish it to.
    pub(crate) fn add_alone(&self, name: &str, skills: &str) -> String {
        self.write("skills.toml", skills);
        text(&self.ok(&["agent", "add", name, "--skills", "skills.toml", "--allow", "anyone"])["did"])
    }

    pub(crate) fn await_inbox(&self, count: usize) -> Vec<Value> {
        until("the mail has come", || {
            Some(self.lines(&["inbox", "--all"])).filter(|mail| mail.len() >= count)
        })
    }

    pub(crate) fn await_state(&self, id: &Value, state: &str) -> Value {
        until(state, || Some(self.ok(&["outbox", &text(id)])).filter(|entry| entry["state"] == state))
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
        let log = self.read("log");
        if std::thread::panicking() {
            eprintln!("--- log of {}\n{log}", self.ready["peer_id"]);
        } else {
            assert!(!log.contains("panicked"), "{log}");
        }
    }
}
