//! A large file between two nodes: how fast, and in how much memory.

use std::{
    fs::File,
    io::{BufReader, Read, Write},
    path::Path,
    time::Instant,
};

use crate::{
    error::Result,
    floor::Floor,
    load::{cores, micros, on_threads},
    process::Process,
    report::{Aim, heading, row},
    server::TCP,
};

const MIB: usize = 1 << 20;
const MEBIBYTES: usize = 1024;
const POURS: usize = 3;
pub(crate) const BYTES: usize = MEBIBYTES * MIB;

pub(crate) async fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let source = folder.path().join("source");
    let disk = write(&source)?;
    let pour = async || Floor::start(TCP).await?.pour(BYTES).await;
    // At times the system keeps both of its ends on one core, so the best counts.
    let mut stream = 0.0f64;
    for _ in 0..POURS {
        stream = stream.max(pour().await?).max(on_threads(cores().div_ceil(2), pour()).await?);
    }

    let bob = Process::node(&folder.path().join("bob"), &[]).await?;
    let alice = Process::node(&folder.path().join("alice"), &["--join", bob.text("/addresses/1")?]).await?;
    let idle = (alice.resident()?, bob.resident()?);
    let ours = send(&source, &alice, &bob).await?;

    heading(
        "A 1 GiB file, from `send --file` to delivered, compared byte by byte",
        "as named; each node before the transfer",
    );
    row("A 1 GiB file : the slower of these two", (ours, stream.min(disk)), "MB/s", Aim::RatioOver(0.6));
    row("the same : a bare stream with one seal and one open", (ours, stream), "MB/s", Aim::None);
    row("the same : writing and syncing it once", (ours, disk), "MB/s", Aim::None);
    for (name, peak, idle) in
        [("sender's peak memory", alice.peak()?, idle.0), ("recipient's peak memory", bob.peak()?, idle.1)]
    {
        row(name, (peak, idle), "MB", Aim::Under(150.0));
    }
    Ok(())
}

/// Writes and syncs the file to be sent. Returns the megabytes a second.
pub(crate) fn write(path: &Path) -> Result<f64> {
    let started = Instant::now();
    let mut file = File::create(path)?;
    (0..MEBIBYTES).try_for_each(|index| file.write_all(&block(index)))?;
    file.sync_all()?;
    Ok(BYTES as f64 / micros(started))
}

/// Sends it, and checks what arrived. Returns the megabytes a second.
pub(crate) async fn send(path: &Path, from: &Process, to: &Process) -> Result<f64> {
    to.ask(&["agent", "allow", "default", from.did()?]).await?;
    from.ask(&["resolve", to.did()?]).await?;
    let started = Instant::now();
    from.ask(&["send", to.did()?, "--file", &path.to_string_lossy(), "--wait", "delivered"]).await?;
    let rate = BYTES as f64 / micros(started);
    verify(Path::new(to.ask(&["inbox"]).await?["file"].as_str().ok_or("no file arrived")?))?;
    Ok(rate)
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
