//! Keys, names and credentials, against other implementations and published vectors.
#![allow(clippy::unwrap_used)]

mod did;
mod owners;
mod pasted;
mod web;

fn vector(name: &str) -> Option<serde_json::Value> {
    let path = format!("{}/../../shared/vectors/{name}", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(&path).inspect_err(|_| eprintln!("skipped: {path} is absent")).ok()?;
    Some(serde_json::from_str(&text).unwrap())
}
