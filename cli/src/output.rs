//! Printing for people or for programs. Whatever a peer wrote stays text in both.

use std::{
    fmt::Write as _,
    io::{self, IsTerminal, Write},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use keryx_node::{Code, Error};
use serde::Serialize;
use serde_json::json;

/// Why a command did not succeed.
#[derive(Debug)]
pub(crate) enum Exit {
    Error(Error),
    /// The failure has been printed already.
    Reported,
    PipeClosed,
}

pub(crate) type Outcome = Result<(), Exit>;

impl<E: Into<Error>> From<E> for Exit {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Output {
    pub(crate) json: bool,
}

impl Output {
    pub(crate) fn new(json: bool) -> Self {
        Self { json }
    }

    /// Prints one result. Text in `human` that is not our own must have gone through [`inline`] or
    /// [`block`].
    pub(crate) fn item<T: Serialize>(self, item: &T, human: impl FnOnce(&T) -> String) -> Outcome {
        self.raw(&self.line(item, human)?)
    }

    /// Prints several with one write.
    pub(crate) fn items<'a, T: Serialize + 'a>(
        self,
        items: impl IntoIterator<Item = &'a T>,
        human: impl Fn(&T) -> String,
    ) -> Outcome {
        self.raw(&items.into_iter().map(|item| self.line(item, &human)).collect::<Result<String, _>>()?)
    }

    fn line<T: Serialize>(self, item: &T, human: impl FnOnce(&T) -> String) -> Result<String, Error> {
        let json = || serde_json::to_string(item).map_err(|error| Code::Internal.because(error));
        Ok(if self.json { escape_json(&json()?) } else { human(item) } + "\n")
    }

    pub(crate) fn raw(self, text: &str) -> Outcome {
        let mut stdout = io::stdout().lock();
        stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
            io::ErrorKind::BrokenPipe => Exit::PipeClosed,
            _ => Code::Internal.because(format_args!("cannot write to standard output: {error}")).into(),
        })
    }

    /// A remark for people, apart from the result.
    pub(crate) fn note(self, text: &str) {
        if !self.json {
            let _ = writeln!(io::stderr(), "{text}");
        }
    }

    pub(crate) fn error(self, error: &Error) {
        self.error_about(error, &json!({}));
    }

    /// `message` is the one that failed.
    pub(crate) fn error_about(self, error: &Error, message: &impl Serialize) {
        if !self.json {
            return self.note(&format!(
                "error ({}): {}",
                error.code(),
                block(error.message(), "  ").trim_start()
            ));
        }
        let mut line = json!(message);
        line["error"] = json!(error);
        if let Some(id) = line.get("id").cloned() {
            line["error"]["id"] = id;
        }
        let _ = self.item(&line, |_| String::new());
    }

    /// Shown only to a person at a terminal, and cleared when dropped.
    pub(crate) fn spinner(self, message: String) -> ProgressBar {
        if self.json || !io::stderr().is_terminal() {
            return ProgressBar::hidden();
        }
        let spinner = ProgressBar::new_spinner().with_message(message);
        spinner.set_style(
            ProgressStyle::with_template("{spinner} {wide_msg}")
                .unwrap_or_else(|_| ProgressStyle::default_spinner()),
        );
        spinner.enable_steady_tick(Duration::from_millis(120));
        spinner
    }
}

/// Turns a spinner into a bar over `total` bytes.
pub(crate) fn as_bar(spinner: &ProgressBar, total: u64) {
    let style = ProgressStyle::with_template("{bar:30} {bytes}/{total_bytes} {bytes_per_sec} {wide_msg}");
    spinner.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    spinner.set_length(total);
}

/// Outside text for one line: no escape sequence, line break or change of direction survives.
pub(crate) fn inline(text: &str) -> String {
    text.chars().fold(String::new(), |mut out, c| {
        match c {
            '\n' => out.push_str("\\n"),
            c if c != '\t' && is_unsafe(c) => out.extend(c.escape_unicode()),
            c => out.push(c),
        }
        out
    })
}

/// Outside text on lines of its own, indented so that none can pass for ours.
pub(crate) fn block(text: &str, indent: &str) -> String {
    text.lines().map(|line| format!("{indent}{}", inline(line))).collect::<Vec<_>>().join("\n")
}

/// A labelled list; nothing if it is empty.
pub(crate) fn rows(label: &str, values: impl IntoIterator<Item = String>) -> Vec<String> {
    values
        .into_iter()
        .enumerate()
        .map(|(index, value)| format!("{:<11}{value}", if index == 0 { label } else { "" }))
        .collect()
}

pub(crate) fn pretty(value: &impl Serialize) -> String {
    escape_json(&format!("{:#}", json!(value)))
}

/// JSON allows these raw inside strings, but terminals and line splitters act on them.
pub(crate) fn escape_json(json: &str) -> String {
    if json.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        return json.into();
    }
    json.chars().fold(String::with_capacity(json.len() + 1), |mut out, c| {
        if c != '\n' && is_unsafe(c) {
            let _ = write!(out, "\\u{:04x}", u32::from(c));
        } else {
            out.push(c);
        }
        out
    })
}

/// Also spells out what Unicode lets a terminal leave undrawn, for a text that a person must see whole.
pub(crate) fn visible(text: &str) -> String {
    let is_undrawn = |c: char| {
        matches!(u32::from(c), 0xad | 0x34f | 0x61c | 0x115f | 0x1160 | 0x17b4 | 0x17b5 | 0x180b..=0x180f)
            || matches!(u32::from(c), 0x200b..=0x200f | 0x2060..=0x206f | 0x3164 | 0xfe00..=0xfe0f | 0xfeff | 0xffa0)
            || matches!(u32::from(c), 0xfff0..=0xfff8 | 0x1bca0..=0x1bca3 | 0x1d173..=0x1d17a | 0xe0000..=0xe0fff)
    };
    text.chars().map(|c| if is_undrawn(c) { c.escape_unicode().to_string() } else { c.into() }).collect()
}

fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_to_be_approved_hides_nothing() {
        assert_eq!(visible("é\u{200b}\u{e0041}\u{200f}"), r"é\u{200b}\u{e0041}\u{200f}");
    }

    #[test]
    fn a_peers_text_cannot_drive_the_terminal_or_forge_a_line() {
        let hostile = "a\u{1b}[2J\u{9b}\r\u{202e}\u{85}é\nerror: forged";
        assert_eq!(inline(hostile), r"a\u{1b}[2J\u{9b}\u{d}\u{202e}\u{85}é\nerror: forged");
        assert!(
            block(hostile, "  ").lines().all(|line| line.starts_with("  ") && !line.chars().any(is_unsafe))
        );
        let line = escape_json(&json!(hostile).to_string());
        assert!(!line.chars().any(is_unsafe));
        assert_eq!(serde_json::from_str::<String>(&line).unwrap(), hostile);
    }
}
