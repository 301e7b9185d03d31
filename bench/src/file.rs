//! A large file between two nodes: how fast, and in how much memory.

use std::{
    fs::File,
    io::{BufReader, Read, Write},
    path::{Path, PathBuf},
    time::Instant,
};

use crate::{
    error::Result,
    floor::Floor,
    load::{cores, on_threads},
    process::Process,
    report::{Aim, heading, row},
    server::TCP,
};

const MIB: usize = 1 << 20;
const MEBIBYTES: usize = 1024;

pub(crate) async fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let source = folder.path().join("source");
    let started = Instant::now();
    let mut file = File::create(&source)?;
    (0..MEBIBYTES).try_for_each(|index| file.write_all(&block(index)))?;
    file.sync_all()?;
    let rate = |started: Instant| (MEBIBYTES * MIB) as f64 / 1e6 / started.elapsed().as_secs_f64();
    let disk = rate(started);
    let pour = |place: PathBuf| async move { Floor::start(&place, TCP).await?.pour(MEBIBYTES * MIB).await };
    let floor = pour(folder.path().into())
        .await?
        .max(on_threads(cores().div_ceil(2), pour(folder.path().into())).await?);

    let bob = Process::node(&folder.path().join("bob"), &[]).await?;
    let alice = Process::node(&folder.path().join("alice"), &["--join", bob.text("/addresses/1")?]).await?;
    bob.ask(&["agent", "allow", "default", alice.did()?]).await?;
    alice.ask(&["resolve", bob.did()?]).await?;
    let idle = (alice.resident()?, bob.resident()?);

    let started = Instant::now();
    alice.ask(&["send", bob.did()?, "--file", &source.to_string_lossy(), "--wait", "delivered"]).await?;
    let ours = rate(started);
    verify(Path::new(bob.ask(&["inbox"]).await?["file"].as_str().ok_or("no file arrived")?))?;

    heading(
        "A 1 GiB file, from `send --file` to delivered, compared byte by byte",
        "the floor is a bare libp2p stream with one seal and one open; each node before the transfer",
    );
    row("A 1 GiB file : floor", (ours, floor), "MB/s", Aim::RatioOver(0.6));
    row("the same : writing and syncing it once", (ours, disk), "MB/s", Aim::None);
    for (name, peak, idle) in
        [("sender's peak memory", alice.peak()?, idle.0), ("recipient's peak memory", bob.peak()?, idle.1)]
    {
        row(name, (peak, idle), "MB", Aim::Under(150.0));
    }
    Ok(())
}

/// Differs in every chunk, so that one in the wrong place shows.
fn block(index: usize) -> Vec<u8> {
    let mut block = vec![0x5a; MIB];
    for (part, bytes) in block.chunks_mut(4096).enumerate() {
        bytes[..8].copy_from_slice(&((index * MIB + part) as u64).to_le_bytes());
    }
    block
}

fn verify(path: &Path) -> Result<()> {
    let mut file = BufReader::new(File::open(path)?);
    let mut bytes = vec![0; MIB];
    for index in 0..MEBIBYTES {
        file.read_exact(&mut bytes)?;
        if bytes != block(index) {
            return Err(format!("the received file differs in MiB {index}").into());
        }
    }
    if file.read(&mut bytes)? > 0 { Err("the received file is too long".into()) } else { Ok(()) }
}
