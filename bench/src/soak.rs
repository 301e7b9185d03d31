//! Calls, mail and peers that come and go. What a node holds must stop growing.

use std::{
    fs,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use futures::StreamExt;
use keryx_node::{Did, Node, State};
use serde_json::json;

use crate::{
    error::Result,
    load::PAYLOAD,
    process::Process,
    report::{Aim, heading, row},
};

/// `SOAK` gives another number.
const MINUTES: u64 = 10;
const ROUND: Duration = Duration::from_secs(2);
const MESSAGES: usize = 200;
const CALLS: usize = 10;
const SKILLS: &str = "[[skill]]\nname = 'echo'\ndescription = 'Returns its request'\ncommand = ['cat']\n";
/// RocksDB's buffers and logs fill and empty, so two peaks are never quite the same.
const SLACK_MB: f64 = 4.0;

pub(crate) async fn run() -> Result<()> {
    let minutes = std::env::var("SOAK").map_or(Ok(MINUTES), |minutes| minutes.parse())?;
    let time = Duration::from_mins(minutes);
    let folder = tempfile::tempdir()?;
    let path = |name: &str| folder.path().join(name);
    let host = Process::node(&path("host"), &["--serve", "relay,mailbox"]).await?;
    let address = host.text("/addresses/0")?;
    let sender = Process::node(&path("sender"), &["--listen", "none", "--join", address]).await?;
    let recipient = Process::node(&path("recipient"), &["--listen", "none", "--join", address]).await?;
    fs::write(path("skills.toml"), SKILLS)?;
    fs::write(
        path("lines"),
        (0..MESSAGES).map(|number| format!("{number:0PAYLOAD$}\n")).collect::<String>(),
    )?;
    let skills = path("skills.toml").to_string_lossy().into_owned();
    let shop = recipient.ask(&["agent", "add", "shop", "--allow", "anyone", "--skills", &skills]).await?;
    let shop = shop["did"].as_str().ok_or("no DID")?;
    // History grows up to its limit, which the soak does not reach.
    sender.ask(&["history", "off"]).await?;
    recipient.ask(&["history", "off", "--as", "shop"]).await?;
    let _reader =
        recipient.command(&["inbox", "--all", "--follow", "--ack"]).stdout(Stdio::null()).spawn()?;

    let nodes = [("sender", &sender), ("recipient", &recipient), ("host", &host)];
    // The most of each node's figures, in each quarter of the run.
    let started = Instant::now();
    let mut peaks = [[[0.0f64; 3]; 3]; 4];
    let mut rounds = 0;
    while started.elapsed() < time {
        let quarter = (4 * started.elapsed().as_secs() / time.as_secs()).min(3) as usize;
        let mut send = sender.command(&["send", shop, "--lines", "--wait", "processed", "--timeout", "60"]);
        if !send.stdin(fs::File::open(path("lines"))?).stdout(Stdio::null()).status().await?.success() {
            return Err("some messages were not processed".into());
        }
        tokio::time::timeout(Duration::from_mins(2), visit(address, &sender, shop.parse()?)).await??;
        for ((name, node), peaks) in nodes.iter().zip(&mut peaks[quarter]) {
            let now = [node.resident()?, node.descriptors()?, megabytes(&path(name))];
            peaks.iter_mut().zip(now).for_each(|(peak, now)| *peak = peak.max(now));
        }
        rounds += 1;
        tokio::time::sleep_until((started + ROUND * rounds).into()).await;
    }
    let title = format!(
        "The last quarter of {minutes} minutes, with {} messages of 1 KiB and {rounds} visiting nodes in all",
        MESSAGES as u32 * rounds
    );
    heading(&title, "the second quarter; each figure is the highest in its quarter");
    for ((name, _), (early, late)) in nodes.iter().zip(peaks[1].into_iter().zip(peaks[3])) {
        let kinds = [("memory", "MB", SLACK_MB), ("descriptors", "", 4.0), ("disk", "MB", SLACK_MB)];
        for (at, (kind, unit, slack)) in kinds.into_iter().enumerate() {
            let aim = format!("grows by at most {slack} {unit}");
            row(
                &format!("{name}'s {kind}"),
                (late[at], early[at]),
                unit,
                Aim::Other(aim.trim(), late[at] <= early[at] + slack),
            );
        }
    }
    Ok(())
}

/// A new node is sent mail while it is off, collects it, calls and writes by relay, and leaves for good.
async fn visit(host: &str, sender: &Process, shop: Did) -> Result<()> {
    let home = tempfile::tempdir()?;
    let start = || Node::builder(home.path()).listen("none").join(host).start();
    let node = start().await?;
    node.default_agent().published().await?;
    node.close().await;
    let did = node.default_agent().did().to_string();
    let sent =
        sender.ask(&["send", &did, &"k".repeat(16 * PAYLOAD), "--wait", "stored", "--timeout", "60"]).await?;
    let node = start().await?;
    let visitor = node.default_agent();
    let mail = visitor.inbox().next().await.ok_or("the inbox has ended")??;
    if sent["id"] != mail.id.to_string() {
        return Err("the visitor got another message".into());
    }
    visitor.acknowledge([mail.id]).await?;
    for number in 0..CALLS {
        if visitor.call(shop, "echo", json!(number)).await?.result != number {
            return Err("a reply differs from its request".into());
        }
    }
    visitor.wait(visitor.send(shop, "hello").await?.id, State::Processed).await?;
    while sender.ask(&["outbox", &mail.id.to_string()]).await?["state"] != "processed" {}
    node.close().await;
    Ok(())
}

fn megabytes(path: &Path) -> f64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| megabytes(&entry.path())).sum(),
        Err(_) => fs::metadata(path).map_or(0.0, |file| file.len() as f64 / 1e6),
    }
}
