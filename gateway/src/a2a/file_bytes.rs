//! A file's bytes in 0.3's HTTP+JSON, on which the SDKs disagree.
//!
//! The JavaScript SDK writes them in base64, as ProtoJSON says. The Python SDK writes that base64 in
//! base64 again. `ZEdWemRBPT0=` is a file to both, and not the same one, so the other side must say which it is.

use data_encoding::BASE64;
use serde_json::Value;

use super::Dialect;
use crate::{
    api::FileBytes,
    json::{items_mut, set},
};

pub(super) const HEADER: &str = "keryx-file-bytes";
/// The fields of 1.0's requests and results that lead to parts.
const HOLDERS: [&str; 9] = [
    "message",
    "task",
    "tasks",
    "history",
    "status",
    "artifact",
    "artifacts",
    "statusUpdate",
    "artifactUpdate",
];

/// How one client or server writes files.
#[derive(Clone, Copy)]
pub(super) struct Files {
    encoding: Option<FileBytes>,
    /// How to say which, for an error.
    remedy: &'static str,
}

impl Files {
    pub(super) fn of_client(dialect: Dialect, declared: Option<FileBytes>) -> Self {
        let remedy = "send the header `Keryx-File-Bytes: once` (JavaScript SDK) or `twice` (Python SDK), or use JSON-RPC";
        Self::new(dialect, declared, remedy)
    }

    pub(super) fn of_server(dialect: Dialect, declared: Option<FileBytes>) -> Self {
        let remedy = "the agent's operator must run `keryx agent update NAME --file-bytes once` (for a server on the JavaScript SDK) or `twice` (Python SDK)";
        Self::new(dialect, declared, remedy)
    }

    /// Puts the files of a value that is in 1.0's form as the other side reads them.
    pub(super) fn write(self, value: &mut Value) -> Result<(), String> {
        self.convert(value, |raw| Some(BASE64.encode(raw.as_bytes())))
    }

    /// The reverse.
    pub(super) fn read(self, value: &mut Value) -> Result<(), String> {
        self.convert(value, |raw| {
            let mut inner = String::from_utf8(BASE64.decode(raw.as_bytes()).ok()?).ok()?;
            inner.retain(|c| !c.is_ascii_whitespace());
            inner.chars().all(|c| c.is_ascii_alphanumeric() || "+/-_=".contains(c)).then_some(inner)
        })
    }

    fn new(dialect: Dialect, declared: Option<FileBytes>, remedy: &'static str) -> Self {
        let encoding = if dialect == Dialect::OldRest { declared } else { Some(FileBytes::Once) };
        Self { encoding, remedy }
    }

    fn convert(self, value: &mut Value, twice: fn(&str) -> Option<String>) -> Result<(), String> {
        if self.encoding == Some(FileBytes::Once) {
            return Ok(());
        }
        if let Value::Array(list) = value {
            return list.iter_mut().try_for_each(|item| self.convert(item, twice));
        }
        let refusal = |cause: &str| format!("{cause}; {}", self.remedy);
        for part in items_mut(value, "parts") {
            let Some(raw) = part["raw"].as_str().filter(|raw| !raw.is_empty()) else { continue };
            if self.encoding.is_none() {
                return Err(refusal(
                    "A2A's SDKs encode a file's bytes differently in 0.3's HTTP+JSON, and which way is meant is unknown",
                ));
            }
            let raw =
                twice(raw).ok_or_else(|| refusal("a file's bytes are not in base64 twice, as was said"))?;
            set(part, "raw", raw);
        }
        for name in HOLDERS {
            if let Some(holder) = value.get_mut(name) {
                self.convert(holder, twice)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// "test" in base64, and that in base64 again.
    const ONCE: &str = "dGVzdA==";
    const TWICE: &str = "ZEdWemRBPT0=";

    /// A result with a file in each place that can hold one, and a look-alike in data.
    fn with_files(raw: &str) -> Value {
        let holder = json!({"parts": [{"raw": raw}, {"data": {"parts": [{"raw": ONCE}]}}]});
        let task = json!({"status": {"message": holder}, "history": [holder], "artifacts": [holder]});
        json!({"message": holder, "task": task, "tasks": [task], "artifactUpdate": {"artifact": holder}})
    }

    #[test]
    fn the_python_sdks_files_are_encoded_twice() {
        let files = Files::of_client(Dialect::OldRest, Some(FileBytes::Twice));
        let mut value = with_files(ONCE);
        files.write(&mut value).unwrap();
        assert_eq!(value, with_files(TWICE));
        files.read(&mut value).unwrap();
        assert_eq!(value, with_files(ONCE));
    }

    #[test]
    fn all_other_files_are_left_as_they_are() {
        for files in [
            Files::of_client(Dialect::OldRest, Some(FileBytes::Once)),
            Files::of_client(Dialect::OldRpc, Some(FileBytes::Twice)),
            Files::of_server(Dialect::Rest, None),
        ] {
            let mut value = with_files(TWICE);
            files.read(&mut value).unwrap();
            assert_eq!(value, with_files(TWICE));
            files.write(&mut value).unwrap();
            assert_eq!(value, with_files(TWICE));
        }
    }

    #[test]
    fn an_unknown_encoding_is_refused_with_the_way_to_name_it() {
        let client = Files::of_client(Dialect::OldRest, None);
        let server = Files::of_server(Dialect::OldRest, None);
        assert!(client.read(&mut with_files(TWICE)).unwrap_err().contains("Keryx-File-Bytes"));
        assert!(server.write(&mut with_files(ONCE)).unwrap_err().contains("--file-bytes"));
        // An empty file is the same either way.
        client.read(&mut with_files("")).unwrap();
    }

    #[test]
    fn bytes_that_are_not_encoded_twice_as_promised_are_refused() {
        let files = Files::of_client(Dialect::OldRest, Some(FileBytes::Twice));
        // The bytes FF D8 FF, the text "hi!", and no base64 at all.
        for raw in ["/9j/", "aGkh", "?"] {
            assert!(files.read(&mut with_files(raw)).unwrap_err().contains("not in base64 twice"), "{raw}");
        }
    }
}
