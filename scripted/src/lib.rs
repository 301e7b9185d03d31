//! A scripted language model behind a real HTTP endpoint, in OpenAI's and Anthropic's formats.
//! It is for tests and benchmarks only; figures made with it are simulated.

mod asked;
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
    asked: Arc<Mutex<Vec<Asked>>>,
}

impl ScriptedModel {
    /// Answers each request as `script` says.
    pub fn start(script: impl Fn(&Asked) -> Says + Send + Sync + 'static) -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let model = Self { url: format!("http://{}/v1", listener.local_addr()?), asked: Arc::default() };
        let log = model.asked.clone();
        let script = Arc::new(move |asked: &Asked| {
            log.lock().push(asked.clone());
            script(asked)
        });
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let script = script.clone();
                thread::spawn(move || serve(&stream, &*script));
            }
        });
        Ok(model)
    }

    /// Its base URL.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Every request so far.
    pub fn asked(&self) -> Vec<Asked> {
        self.asked.lock().clone()
    }

    /// How many of them had this purpose.
    pub fn count(&self, purpose: Purpose) -> usize {
        self.asked.lock().iter().filter(|asked| asked.purpose() == purpose).count()
    }
}

fn serve(mut stream: &TcpStream, script: &dyn Fn(&Asked) -> Says) -> io::Result<()> {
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
        says => (200, "", completion(&says, asked.is_anthropic()).to_string()),
    };
    let response = format!(
        "HTTP/1.1 {status} Scripted\r\n{headers}Connection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(response.as_bytes())
}

fn completion(says: &Says, anthropic: bool) -> Value {
    let (says, cut) = if let Says::CutOff(inner) = says { (&**inner, true) } else { (says, false) };
    let (block, message, stops) = match says {
        Says::Call(name, input) => {
            let call = json!({"id": "call_1", "type": "function", "function": {"name": name, "arguments": input.to_string()}});
            let block = json!({"type": "tool_use", "id": "toolu_1", "name": name, "input": input});
            (
                block,
                json!({"role": "assistant", "content": null, "tool_calls": [call]}),
                ["tool_use", "tool_calls"],
            )
        }
        Says::Text(text) => (
            json!({"type": "text", "text": text}),
            json!({"role": "assistant", "content": text}),
            ["end_turn", "stop"],
        ),
        _ => Default::default(),
    };
    let [stop_reason, finish_reason] = if cut { ["max_tokens", "length"] } else { stops };
    let (read, written) = TOKENS;
    match anthropic {
        true => {
            json!({"type": "message", "role": "assistant", "content": [block], "stop_reason": stop_reason, "usage": {"input_tokens": read, "output_tokens": written}})
        }
        false => {
            json!({"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}], "usage": {"prompt_tokens": read, "completion_tokens": written}})
        }
    }
}
