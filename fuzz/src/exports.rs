//! Files that one person hands another: audit logs, signed replies and backups.

use std::{path::Path, sync::LazyLock};

use keryx_identity::Hash;
use keryx_node::{AuditCheck, Proof, unstable::files_in_backup};
use minicbor::Encoder;
use serde_json::{Value, json};

use crate::signer::{NOW, OWN, PEER};

static LOG: LazyLock<Vec<Value>> = LazyLock::new(|| chained(entries()));
static PROOF: LazyLock<Proof> = LazyLock::new(|| proof(&claims()));

/// No change passes a signature, and a backup writes only within its folder.
pub fn check(input: &[u8]) -> bool {
    let (names, is_backup) = files_in_backup(input);
    for name in names {
        assert!(Path::new("/home").join(&name).starts_with("/home"));
        assert!(name.split('/').all(|part| part != ".."));
    }
    [is_backup, check_log(input), check_proof(input)].contains(&true)
}

fn check_log(input: &[u8]) -> bool {
    let lines = || input.split(|byte| *byte == b'\n');
    let read: Vec<Value> = lines().take(16).map_while(|line| serde_json::from_slice(line).ok()).collect();
    let is_whole = verifies(lines());
    if is_whole {
        assert_eq!(
            read.iter().map(canonical).collect::<Vec<_>>(),
            LOG.iter().map(canonical).collect::<Vec<_>>()
        );
    }
    let signed: Vec<_> = chained(read).iter().map(canonical).collect();
    is_whole | verifies(signed.iter().map(Vec::as_slice))
}

fn verifies<'a>(mut lines: impl Iterator<Item = &'a [u8]>) -> bool {
    let mut check = AuditCheck::default();
    lines.try_for_each(|line| check.line(line)).and_then(|()| check.finish()).is_ok()
}

fn check_proof(input: &[u8]) -> bool {
    let given = serde_json::from_slice::<Proof>(input).ok().filter(|given| given.verify().is_ok());
    if let Some(given) = &given {
        assert_eq!((&given.request, &given.reply), (&PROOF.request, &PROOF.reply));
        assert_eq!(given.verify().unwrap(), PROOF.verify().unwrap());
    }
    let signed = proof(input).verify().inspect(|proved| assert_eq!(proved.signer, PEER.did()));
    given.is_some() || signed.is_ok()
}

/// A log and a reply, before and after they are signed, and a backup of each format.
pub fn seeds() -> Vec<Vec<u8>> {
    let text = |lines: &[Value]| lines.iter().map(canonical).collect::<Vec<_>>().join(&b'\n');
    vec![text(&entries()), text(&LOG), claims(), serde_json::to_vec(&*PROOF).unwrap(), backup(1), backup(2)]
}

fn canonical(line: &Value) -> Vec<u8> {
    serde_json_canonicalizer::to_vec(line).unwrap_or_default()
}

fn entries() -> Vec<Value> {
    vec![
        json!({"seq": 7, "at": NOW, "event": "call", "caller": OWN.did()}),
        json!({"seq": 8, "at": NOW, "event": "end", "first": 7}),
    ]
}

/// Gives each line the hash of the one before it, and signs the last.
fn chained(mut lines: Vec<Value>) -> Vec<Value> {
    lines.retain(Value::is_object);
    for at in 1..lines.len() {
        lines[at]["prev"] = json!(Hash::of(&canonical(&lines[at - 1])));
    }
    if let Some(last) = lines.last_mut() {
        last["signature"] = PEER.sign_jws("keryx-audit+json", &canonical(last)).into();
    }
    lines
}

fn claims() -> Vec<u8> {
    canonical(&json!({
        "signer": PEER.did(), "caller": OWN.did(), "skill": "count", "protocol": Hash::of(b"protocol"), "at": NOW,
        "request_sha256": Hash::of(b"[1]"), "reply_sha256": Hash::of(b"2"),
    }))
}

fn proof(claims: &[u8]) -> Proof {
    let signature = PEER.sign_jws("keryx-reply+json", claims);
    serde_json::from_value(json!({"request": "[1]", "reply": "2", "signature": signature})).unwrap()
}

fn backup(format: u32) -> Vec<u8> {
    let mut file = format!("keryx backup {format}\n").into_bytes();
    let mut checksum = Hash::of(b"");
    for part in ["header", "row", "piece", "end"].into_iter().skip(usize::from(format == 1)) {
        let mut item = Encoder::new(Vec::new());
        match part {
            "header" => item.map(1).and_then(|e| e.u8(0)?.encode(Hash::of(b"node"))),
            "row" => item.array(3).and_then(|e| e.u8(0)?.bytes(b"key")?.bytes(b"value")),
            "piece" => item.array(4).and_then(|e| e.u8(1)?.str("keys/a.b/c")?.u8(0)?.bytes(b"secret")),
            _ => item.array(2).and_then(|e| e.u8(2)?.encode(checksum)),
        }
        .unwrap();
        let item = item.into_writer();
        checksum = Hash::tagged("keryx/archive", &[checksum.as_bytes(), &item]);
        file.extend((item.len() as u32).to_be_bytes().into_iter().chain(item));
    }
    file
}
