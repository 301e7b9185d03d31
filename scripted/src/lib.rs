//! A scripted language model behind a real HTTP endpoint, in each of the formats that the node speaks.
//! It is for tests and benchmarks only; figures made with it are simulated.

mod asked;
mod strict;
mod weather;

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
};

pub use asked::{Asked, Purpose};
use parking_lot::Mutex;
use serde_json::{Value, json};
pub use strict::{CONTEXT, Like, THINKING};
pub use weather::{Clerk, forecast, forecast_schemas, object};

/// What every completion says it read and wrote.
pub const TOKENS: (u64, u64) = (400, 50);

/// What the model does.
#[derive(Debug, Clone)]
pub enum Says {
    /// Answers in text.
    Text(String),
    /// Calls a tool.
    Call(&'static str, Value),
    /// Runs out of tokens in the middle of that.
    CutOff(Box<Says>),
    /// Sends this status, these header lines and this body.
    Http(u16, &'static str, String),
    /// Never answers.
    Nothing,
}

/// A running endpoint on loopback. It ends with the process.
pub struct ScriptedModel {
    url: String,
    log: Arc<Mutex<Log>>,
}

#[derive(Default)]
struct Log {
    asked: Vec<Asked>,
    refusals: Vec<String>,
}

impl ScriptedModel {
    /// Answers each request as `script` says.
    pub fn start(script: impl Fn(&Asked) -> Says + Send + Sync + 'static) -> io::Result<Self> {
        Self::like(Like::Nobody, script)
    }

    /// The same, for the requests that this provider takes.
    pub fn like(provider: Like, script: impl Fn(&Asked) -> Says + Send + Sync + 'static) -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let model = Self { url: format!("http://{}/v1", listener.local_addr()?), log: Arc::default() };
        let log = model.log.clone();
        let answer = Arc::new(move |asked: &Asked| {
            if ["/v1/models", "/props", "/api/ps", "/api/show"].contains(&asked.path()) {
                let facts = provider.describe(asked.path());
                return Says::Http(if facts.is_some() { 200 } else { 404 }, "", json!(facts).to_string());
            }
            if let Some(refusal) = provider.refusal(asked) {
                log.lock().refusals.push(refusal.to_string());
                return Says::Http(400, "", refusal.to_string());
            }
            log.lock().asked.push(asked.clone());
            script(asked)
        });
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let answer = answer.clone();
                thread::spawn(move || serve(&stream, provider, &*answer));
            }
        });
        Ok(model)
    }

    /// The error of each request that the provider did not take.
    pub fn refusals(&self) -> Vec<String> {
        self.log.lock().refusals.clone()
    }

    /// Its base URL.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Every request that it has taken.
    pub fn asked(&self) -> Vec<Asked> {
        self.log.lock().asked.clone()
    }

    /// How many of them had this purpose.
    pub fn count(&self, purpose: Purpose) -> usize {
        self.log.lock().asked.iter().filter(|asked| asked.purpose() == purpose).count()
    }
}

fn serve(mut stream: &TcpStream, provider: Like, script: &dyn Fn(&Asked) -> Says) -> io::Result<()> {
    let mut input = BufReader::new(stream);
    let mut head = String::new();
    while input.read_line(&mut head)? > 2 {}
    let length =
        head.to_lowercase().lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    input.read_exact(&mut body)?;
    let asked = Asked { head, body: serde_json::from_slice(&body).unwrap_or_default() };
    let (status, headers, body) = match script(&asked) {
        Says::Http(status, headers, body) => (status, headers, body),
        Says::Nothing => return input.read_to_end(&mut Vec::new()).map(drop),
        says => {
            let mut completion = completion(&says, &asked);
            provider.sign(&asked, &mut completion);
            (200, "", completion.to_string())
        }
    };
    let response = format!(
        "HTTP/1.1 {status} Scripted\r\n{headers}Connection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(response.as_bytes())
}

fn completion(says: &Says, asked: &Asked) -> Value {
    let (says, is_cut) = if let Says::CutOff(inner) = says { (&**inner, true) } else { (says, false) };
    let text = if let Says::Text(text) = says { text.as_str() } else { "" };
    let call = if let Says::Call(name, input) = says { Some((name, input)) } else { None };
    let (read, written) = TOKENS;
    let usage = json!({"input_tokens": read, "output_tokens": written});
    if asked.is_anthropic() {
        let (block, stop) = match call {
            Some((name, input)) => {
                (json!({"type": "tool_use", "id": "toolu_1", "name": name, "input": input}), "tool_use")
            }
            None => (json!({"type": "text", "text": text}), "end_turn"),
        };
        let stop = if is_cut { "max_tokens" } else { stop };
        return json!({"type": "message", "role": "assistant", "content": [block], "stop_reason": stop, "usage": usage});
    }
    if asked.is_responses() {
        let item = match call {
            Some((name, input)) => {
                json!({"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": name, "arguments": input.to_string()})
            }
            None => {
                json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]})
            }
        };
        return json!({"status": if is_cut { "incomplete" } else { "completed" }, "output": [item], "usage": usage});
    }
    let (message, stop) = match call {
        Some((name, input)) => {
            let call = json!({"id": "call_1", "type": "function", "function": {"name": name, "arguments": input.to_string()}});
            (json!({"role": "assistant", "content": null, "tool_calls": [call]}), "tool_calls")
        }
        None => (json!({"role": "assistant", "content": text}), "stop"),
    };
    let choice =
        json!({"index": 0, "message": message, "finish_reason": if is_cut { "length" } else { stop }});
    json!({"choices": [choice], "usage": {"prompt_tokens": read, "completion_tokens": written}})
}
