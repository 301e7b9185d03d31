//! `keryx demo`: three real nodes on loopback. Every DID, path, hash and time shown is this run's.

mod group;
mod process;

use std::{
    path::Path,
    time::{Duration, Instant},
};

use keryx_gateway::api::{AgentSettings, CallRequest, Outgoing, Received, SendRequest, WaitRequest, Waited};
use keryx_io::file::{io_error, write_private};
use keryx_node::{AgentInfo, Answer, Code, Did, Error, Found, Result, Sent, State, Who};
use process::Process;
use rustix::process::Signal;
use serde_json::{Value, json, value::to_raw_value};

use crate::{
    input,
    output::{Exit, Outcome, Output},
    signals::stop_signal,
};

/// Far more than the demo needs, so that only a real fault reaches it.
const GIVE_UP: Duration = Duration::from_secs(120);
const SECRET: &str = "The tide turns at six.";

pub(crate) async fn run(output: Output) -> Outcome {
    let folder = tempfile::Builder::new()
        .prefix("keryx-demo-")
        .tempdir()
        .map_err(|error| io_error(&std::env::temp_dir(), error))?;
    let mut demo = Demo { output, folder: folder.path(), started: Instant::now(), step: 0 };
    tokio::select! {
        outcome = tokio::time::timeout(GIVE_UP, demo.play()) => outcome.map_err(|_| failed("it did not finish"))?,
        () = stop_signal()? => Err(Code::Cancelled.because("the demo was stopped").into()),
    }
}

/// The program that Bob turns into an agent.
pub(crate) async fn count_words(output: Output) -> Outcome {
    let request = serde_json::from_slice::<Value>(&input::bytes("-".into()).await?)
        .map_err(|error| Code::InvalidInput.because(error))?;
    output.raw(
        &json!({"words": request["text"].as_str().unwrap_or_default().split_whitespace().count()})
            .to_string(),
    )
}

struct Demo<'a> {
    output: Output,
    folder: &'a Path,
    started: Instant,
    step: u32,
}

impl Demo<'_> {
    async fn play(&mut self) -> Outcome {
        self.title("A host, and two nodes that know only its address")?;
        let (host, ms) =
            timed(self.node("host", &["--listen", "127.0.0.1:0", "--serve", "relay,mailbox"])).await?;
        let address =
            host.status.node.addresses.last().cloned().ok_or_else(|| failed("the host has no address"))?;
        self.say(format!("host   {address}"), ms)?;
        let listening = ["--listen", "127.0.0.1:0", "--join", &address];
        let ((alice, ms), (bob, bob_ms)) =
            tokio::try_join!(timed(self.node("alice", &listening)), timed(self.node("bob", &listening)))?;
        self.say(format!("Alice  {}", alice.did()?), ms)?;
        self.say(format!("Bob    {}", bob.did()?), bob_ms)?;

        let counter = self.find_and_call(&alice, &bob).await?;
        self.hold_a_vote([&alice, &bob, &host]).await?;
        tokio::try_join!(alice.stop(Signal::TERM), bob.stop(Signal::TERM))?;

        self.title("Alice and Bob restart with no open port. Bob is reached through the host's relay")?;
        let hidden = ["--listen", "none", "--mailbox", &address, "--relay", &address];
        let (alice, bob) = tokio::try_join!(self.node("alice", &hidden[..4]), self.node("bob", &hidden))?;
        tokio::try_join!(alice.published(), bob.published())?;
        self.call(&alice, counter, "still the same protocol").await?;
        let (sent, ms) = timed(send(&alice, counter, "x".repeat(4 << 20), State::Delivered)).await?;
        self.say(format!("a message of 4 MiB is {}, path {}", sent.state, path_of(&sent)), ms)?;

        self.title("Bob is off. Alice writes to his other agent, which she has never spoken to")?;
        let bob_did = bob.did()?;
        let listen = host.status.node.addresses.clone();
        bob.stop(Signal::TERM).await?;
        let (sent, ms) = timed(send(&alice, bob_did, SECRET.into(), State::Stored)).await?;
        self.say(format!("{SECRET:?} is {}. Alice stops", sent.state), ms)?;
        alice.stop(Signal::TERM).await?;
        host.stop(Signal::KILL).await?;
        let same_ports =
            listen.iter().flat_map(|address| ["--listen", address]).chain(["--serve", "relay,mailbox"]);
        let (host, ms) = timed(self.node("host", &Vec::from_iter(same_ports))).await?;
        self.say("the host is killed with SIGKILL, and restarted".into(), ms)?;
        self.read_mail(&hidden, &sent).await?;
        let (bytes, ms) = timed(async { search(&host.home, SECRET.as_bytes()) }).await?;
        self.say(format!("the text is nowhere in the host's {} KiB of files and logs", bytes / 1024), ms)?;
        host.stop(Signal::TERM).await?;
        self.print(
            format!(
                "\nDone in {:.1} s. Start your own node with `keryx run`.",
                self.started.elapsed().as_secs_f64()
            ),
            None,
        )
    }

    async fn find_and_call(&mut self, alice: &Process, bob: &Process) -> Result<Did, Exit> {
        self.title("Bob turns a program into an agent. Alice finds it by a word")?;
        let skills = self.folder.join("skills.toml");
        write_private(&skills, skills_file()?.as_bytes())?;
        let skills_file = Some(skills.to_string_lossy().into_owned());
        let settings = AgentSettings {
            name: "counter".into(),
            skills_file,
            allow: vec![Who::Anyone.to_string()],
            ..AgentSettings::default()
        };
        let (agent, ms) = timed(async {
            tokio::try_join!(bob.client.post(&["agents"], &settings).one::<AgentInfo>(), bob.published())
        })
        .await?;
        bob.published().await?;
        self.say(format!("agent add counter: {}", agent.0.card.did), ms)?;
        let (found, ms) =
            timed(alice.client.get(&["search"]).with("q", Some("words")).all::<Found>()).await?;
        let found = found.first().ok_or_else(|| failed("the search found nothing"))?;
        self.say(format!("find words: {} offers {}", found.name, found.skills.join(", ")), ms)?;
        let (document, ms) =
            timed(alice.client.get(&["dids", &found.did.to_string()]).one::<Value>()).await?;
        let services: Vec<_> = document["service"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|service| service["type"].as_str())
            .collect();
        self.say(format!("resolve: a W3C DID document with the services {}", services.join(", ")), ms)?;

        self.title("Alice calls it. The nodes agree on a Protocol Document once; no model runs")?;
        self.call(alice, found.did, "the quick brown fox").await?;
        self.call(alice, found.did, "and again").await?;
        let (refused, ms) =
            timed(async { Ok(call(alice, found.did, json!({"text": 7})).await.err()) }).await?;
        let refused = refused.ok_or_else(|| failed("a request that breaks the schema was answered"))?;
        self.say(
            format!("{}: {}", refused.code(), refused.message().rsplit(": ").next().unwrap_or_default()),
            ms,
        )?;
        Ok(found.did)
    }

    async fn read_mail(&self, hidden: &[&str], sent: &Sent) -> Outcome {
        let read = async {
            let bob = self.node("bob", hidden).await?;
            let mail = until(async || {
                let inbox = bob.client.get(&["agents", "default", "inbox"]).all::<Received>().await?;
                Ok(inbox.into_iter().find(|mail| mail.id == sent.id))
            })
            .await?;
            Ok((bob, mail))
        };
        let ((bob, mail), ms) = timed(read).await?;
        self.say(
            format!("Bob starts and reads {:?}, path {}", mail.body.text.unwrap_or_default(), mail.path),
            ms,
        )?;
        let check = async {
            let alice = self.node("alice", &hidden[..4]).await?;
            Ok((wait(&alice, sent, State::Delivered).await?, alice))
        };
        let ((sent, alice), ms) = timed(check).await?;
        self.say(format!("Alice starts and sees that it is {}", sent.state), ms)?;
        tokio::try_join!(alice.stop(Signal::TERM), bob.stop(Signal::TERM))?;
        Ok(())
    }

    async fn call(&self, alice: &Process, to: Did, text: &str) -> Outcome {
        let (answer, ms) = timed(call(alice, to, json!({"text": text}))).await?;
        if answer.negotiated
            && let Some(hash) = answer.protocol
        {
            self.print(format!("   negotiated {hash}"), None)?;
        }
        let by = json!(answer.answered_by);
        let by = by.as_str().unwrap_or_default();
        self.say(
            format!(
                "{text:?} → {} by {by}, {} model calls, path {}",
                answer.result, answer.model_calls, answer.path
            ),
            ms,
        )
    }

    async fn node(&self, name: &str, arguments: &[&str]) -> Result<Process> {
        Process::start(&self.folder.join(name), arguments).await
    }

    fn title(&mut self, text: &str) -> Outcome {
        self.step += 1;
        self.print(format!("{}{}. {text}", if self.step > 1 { "\n" } else { "" }, self.step), None)
    }

    fn say(&self, text: String, ms: u128) -> Outcome {
        self.print(format!("   {text}"), Some(ms))
    }

    fn print(&self, text: String, ms: Option<u128>) -> Outcome {
        let line = json!({"step": self.step, "text": text.trim(), "ms": ms});
        self.output.item(&line, |_| ms.map_or_else(|| text.clone(), |ms| format!("{text}  ({ms} ms)")))
    }
}

fn skills_file() -> Result<String> {
    let program = std::env::current_exe().map_err(|error| failed(&error.to_string()))?;
    Ok(format!(
        r#"[[skill]]
name = "count-words"
description = "Counts the words in a text"
command = [{}, "demo", "--count-words"]
input = {{ type = "object", properties = {{ text = {{ type = "string" }} }}, required = ["text"] }}
output = {{ type = "object", properties = {{ words = {{ type = "integer" }} }}, required = ["words"] }}
"#,
        json!(program.to_string_lossy())
    ))
}

async fn call(from: &Process, to: Did, request: Value) -> Result<Answer> {
    let request = to_raw_value(&request).map_err(|error| failed(&error.to_string()))?;
    let call = CallRequest {
        collect: false,
        within: None,
        trace: None,
        budget: None,
        signed: false,
        max_price: None,
        task: None,
        conversation: None,
        to: Some(to.into()),
        among: None,
        skill: Some("count-words".into()),
        protocol: None,
        request,
    };
    from.client.post(&["agents", "default", "calls"], &call).one().await
}

async fn send(from: &Process, to: Did, text: String, goal: State) -> Result<Sent> {
    let request = SendRequest {
        trace: None,
        wait: None,
        to: to.into(),
        messages: vec![Outgoing { body: text.into_bytes().into(), ..Outgoing::default() }],
    };
    wait(from, &from.client.post(&["agents", "default", "outbox"], &request).one().await?, goal).await
}

async fn wait(from: &Process, sent: &Sent, state: State) -> Result<Sent> {
    let request = WaitRequest { ids: vec![sent.id], state };
    let Waited { message, failure } =
        from.client.post(&["agents", "default", "outbox", "wait"], &request).one().await?;
    failure.map_or(Ok(message), Err)
}

fn path_of(sent: &Sent) -> String {
    sent.path.map_or_else(|| "unknown".into(), |path| path.to_string())
}

/// Returns how many bytes under `path` it searched, and fails if `secret` is among them.
fn search(path: &Path, secret: &[u8]) -> Result<usize> {
    if let Ok(entries) = std::fs::read_dir(path) {
        return entries.flatten().map(|entry| search(&entry.path(), secret)).sum();
    }
    let bytes = std::fs::read(path).unwrap_or_default();
    if bytes.windows(secret.len()).any(|window| window == secret) {
        return Err(failed(&format!("the text is readable in {}", path.display())));
    }
    Ok(bytes.len())
}

async fn timed<T>(work: impl Future<Output = Result<T>>) -> Result<(T, u128)> {
    let started = Instant::now();
    Ok((work.await?, started.elapsed().as_millis()))
}

async fn until<T>(check: impl AsyncFn() -> Result<Option<T>>) -> Result<T> {
    loop {
        if let Some(found) = check().await? {
            return Ok(found);
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

fn failed(cause: &str) -> Error {
    Code::Internal.because(format_args!("the demo failed: {cause}"))
}
