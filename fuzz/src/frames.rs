//! A link's frames, what a live channel carries in them, the settings that replicas get, and a relay's answer.

use std::{fs, path::Path};

use keryx_identity::cbor;
use keryx_node::unstable::{relay_status, rewrite_link, rewrite_sealed, rewrite_shared};
use minicbor::Encoder;

use crate::envelopes::parcel;

/// How the bytes are cut up on the way makes no difference, and what is understood survives being passed on.
pub fn check(input: &[u8]) -> bool {
    let whole = rewrite_link(input, usize::MAX);
    assert_eq!(rewrite_link(input, 1 + input.len() % 13), whole);
    assert_eq!(rewrite_link(&whole, usize::MAX), whole);
    let sealed = [true, false].map(|forward| {
        let once = rewrite_sealed(input, forward)?;
        assert_eq!(rewrite_sealed(&once, forward).as_ref(), Some(&once));
        Some(once)
    });
    let shared = rewrite_shared(input).inspect(|once| assert_eq!(rewrite_shared(once).as_ref(), Some(once)));
    !whole.is_empty()
        || sealed.iter().any(Option::is_some)
        || shared.is_some()
        || relay_status(input).is_some()
}

/// Each captured frame after its hello, a delivery, a call and an answer.
pub fn seeds() -> Vec<Vec<u8>> {
    let captured = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/1/links");
    let mut paths: Vec<_> = fs::read_dir(captured).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "frames"));
    paths.sort();
    let mut seeds = Vec::new();
    for stream in paths.iter().map(|path| fs::read(path).unwrap()) {
        let mut rest = &stream[..];
        let mut frames = Vec::new();
        while let Some(length) = rest.first_chunk() {
            let frame;
            (frame, rest) = rest.split_at(4 + u32::from_be_bytes(*length) as usize);
            frames.push(frame);
        }
        seeds.extend(frames[1..].iter().map(|frame| [frames[0], frame].concat()));
    }
    let mut call = Encoder::new(Vec::new());
    let mut answer = Encoder::new(Vec::new());
    call.array(2).and_then(|e| e.u8(1)?.map(5)?.u8(1)?.bytes(b"{}")?.u8(2)?.u32(1000)).unwrap();
    call.u8(4).and_then(|e| e.bool(false)?.u8(6)?.bool(true)?.u8(8)?.bool(false)).unwrap();
    answer.array(2).and_then(|e| e.u8(3)?.map(1)?.u8(0)?.bytes(b"{}")).unwrap();
    seeds.extend([cbor::to_vec(&(0, parcel())), call.into_writer(), answer.into_writer()]);
    let mut shared = Encoder::new(Vec::new());
    shared
        .map(4)
        .and_then(|e| e.u8(2)?.encode(keryx_policy::Rules::default())?.u8(3)?.u8(1)?.u8(4)?.array(0))
        .unwrap();
    shared
        .u8(5)
        .and_then(|e| e.map(3)?.u8(0)?.map(1)?.u8(2)?.array(0)?.u8(1)?.array(0)?.u8(2)?.array(0))
        .unwrap();
    seeds.push(shared.into_writer());
    // A relay's `OK`.
    seeds.push(vec![4, 0x08, 2, 0x28, 100]);
    seeds
}
