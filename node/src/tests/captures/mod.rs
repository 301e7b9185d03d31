//! Links as each release spoke them, which every later one must understand.
//!
//! With `KERYX_FIXTURES=write`, these tests save a capture for a format that has none, and rewrite the
//! transcripts. See `docs/compatibility.md`.

mod reading;
mod recording;
mod tap;

use std::{collections::BTreeMap, fs, path::Path};

use serde::{Deserialize, Serialize};
pub(crate) use tap::tap;

use crate::{Timestamp, home::FORMAT};

/// What the scene in [`recording`] must make the nodes say.
const KINDS: &str = "Open( Sealed( Post( Page( Document( Register( Deposit( Missing( Watch Fetch( Acknowledge( \
    Standing( Notice( Notices( Mail( Envelopes( Item( Credit( Cancel( Deliver( Call( Negotiate( Card( Present( \
    Receipts( Answer( Move( Failed( Manifest Chunk Login Listing Pointer( Letter Credential \
    Enter( Changes( Entry FirstCall( Agreed(";

/// Every link between some nodes, and what it takes to read them.
#[derive(Serialize, Deserialize)]
struct Capture {
    time: Timestamp,
    /// By name, each node's peer id and its agent's key file, in hex.
    nodes: BTreeMap<String, (String, String)>,
    links: Vec<Link>,
}

#[derive(Serialize, Deserialize)]
struct Link {
    opener: String,
    acceptor: String,
    /// What each of them wrote.
    #[serde(skip)]
    streams: [Vec<u8>; 2],
}

impl Capture {
    fn load(folder: &Path) -> Self {
        let mut capture: Self =
            serde_json::from_slice(&fs::read(folder.join("capture.json")).unwrap()).unwrap();
        for (number, link) in capture.links.iter_mut().enumerate() {
            link.streams = files(number).map(|name| fs::read(folder.join(name)).unwrap());
        }
        capture
    }

    fn save(&self, folder: &Path) {
        fs::create_dir_all(folder).unwrap();
        fs::write(folder.join("capture.json"), serde_json::to_string_pretty(self).unwrap() + "\n").unwrap();
        for (number, link) in self.links.iter().enumerate() {
            for (name, stream) in files(number).iter().zip(&link.streams) {
                fs::write(folder.join(name), stream).unwrap();
            }
        }
    }
}

fn files(link: usize) -> [String; 2] {
    ["opener", "acceptor"].map(|side| format!("{link}-{side}.frames"))
}

fn fixtures() -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures")
}

fn may_write() -> bool {
    std::env::var("KERYX_FIXTURES").is_ok_and(|value| value == "write")
}

#[tokio::test]
async fn a_capture_made_now_is_understood_and_has_each_kind_of_frame() {
    let capture = recording::record().await;
    let transcript = reading::transcript(&capture);
    let missing: Vec<_> = KINDS.split(' ').filter(|kind| !transcript.contains(kind)).collect();
    assert_eq!(missing, [""; 0]);
    let folder = fixtures().join(format!("{FORMAT}/links"));
    if may_write() && !folder.exists() {
        capture.save(&folder);
        fs::write(folder.join("transcript.txt"), transcript).unwrap();
    }
}

/// The transcript shows a field that has changed its meaning, which reading and writing alone would not.
#[test]
fn the_captures_of_every_release_are_understood() {
    for format in 1..=FORMAT {
        let folder = fixtures().join(format!("{format}/links"));
        let (transcript, path) =
            (reading::transcript(&Capture::load(&folder)), folder.join("transcript.txt"));
        if may_write() {
            fs::write(&path, &transcript).unwrap();
        }
        let expected = fs::read_to_string(&path).unwrap();
        transcript.lines().zip(expected.lines()).for_each(|(now, then)| assert_eq!(now, then));
        assert_eq!(transcript.lines().count(), expected.lines().count());
    }
}
