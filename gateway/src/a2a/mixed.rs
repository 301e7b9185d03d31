//! The client of fasta2a 1 and 2, which has the methods and enums of 0.3 but the objects of 1.0.
//!
//! It ignores unknown fields, so to it an answer of 0.3 is an empty success. Its requests can also be
//! those of a lax client of 0.3. So such a request gets an answer with the fields of both.

use serde_json::Value;

use super::{
    Dialect, Method,
    legacy::{Convert, PAYLOADS},
};
use crate::json::{items, items_mut, set};

/// Whether a request in 0.3's JSON-RPC may be that client's. `id` is JSON-RPC's.
pub(super) fn may_be(method: Method, id: &Value, params: &Value) -> bool {
    let message = &params["message"];
    if method.sends() {
        return message["kind"].is_null()
            && items(&message["parts"]).iter().all(|part| part["kind"].is_null());
    }
    method == Method::GetTask && id.is_null()
}

/// Adds the fields of 1.0 to a result of 0.3.
pub(super) fn widen(method: Method, result: &mut Value) {
    widen_files(result);
    if method.sends()
        && let Some((field, _)) = PAYLOADS.into_iter().find(|(_, kind)| result["kind"] == *kind)
    {
        let payload = result.clone();
        set(result, field, payload);
    }
}

fn widen_files(holder: &mut Value) {
    for part in items_mut(holder, "parts") {
        for (new, old) in Convert::to(Dialect::OldRpc).file_fields() {
            if let Some(value) = part["file"].get(old).cloned() {
                set(part, new, value);
            }
        }
    }
    for name in ["history", "artifacts"] {
        items_mut(holder, name).for_each(widen_files);
    }
    for name in ["status", "message", "artifact"] {
        if let Some(inner) = holder.get_mut(name) {
            widen_files(inner);
        }
    }
}
