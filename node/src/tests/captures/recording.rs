//! Three real nodes that do a little of everything, while their links are tapped.

use data_encoding::HEXLOWER;
use keryx_wire::{Frame, Request, WINDOW};

use super::{
    Capture, Link,
    tap::{NETWORK, TAPES},
};
use crate::{Document, Message, Task, link::offline, tests::*};

pub(super) async fn record() -> Capture {
    let host = Member::new(|node| node.network(NETWORK).listen("127.0.0.1:0").serve(Service::Mailbox)).await;
    let address = host.address();
    let joined = |node: Builder| node.network(NETWORK).listen("127.0.0.1:0").join(&address);
    let alice = Member::new(joined).await.ready().await;
    let bob = Member::new(joined).await.ready().await;
    let owner = OwnerKey::generate(None);
    let to = bob.did();
    employ(&owner, &alice, "buyer").await;
    live(&alice, &bob).await;

    let away = bob.stop().await;
    let first = alice.send(to, "while you were away").await.unwrap();
    alice.send(to, Message::call("echo", &json!("later"))).await.unwrap();
    let file = alice.send_bytes(to, "note.txt", b"a file by mailbox").await;
    soon(alice.wait(file.id, State::Stored)).await.unwrap();
    until(async || has_asked_what_is_missing()).await;
    let bob = Member::start_in(away, joined).await;
    soon(alice.wait(first.id, State::Delivered)).await.unwrap();
    until(async || !host.has_mail_for(to).await).await;
    host.node.publish(owner.revoke(alice.did(), Timestamp::now())).await.unwrap();
    until(async || refusal(&alice, to, "echo").await == Some(Code::Revoked)).await;

    let members = [("host", host), ("alice", alice), ("bob", bob)];
    let describe = |(name, member): &(&str, Member)| {
        let peer = member.core().net.id.to_bytes();
        let keys = member.state().secrets().encode();
        (name.to_string(), (HEXLOWER.encode(&peer), HEXLOWER.encode(&keys)))
    };
    Capture { links: links(&members), nodes: members.iter().map(describe).collect(), time: Timestamp::now() }
}

async fn live(alice: &Member, bob: &Member) {
    let to = bob.open_with(echo()).await;
    let count =
        |_, _| futures::stream::iter((0..2 * WINDOW).map(|n| Ok(json!(n)))).chain(futures::stream::pending());
    bob.serve(Skill::streaming("count", "", count)).await.unwrap();
    let document = Document::parse(b"Say it again.").unwrap();
    bob.add_protocol(&document, Some("function handle(request) { return request }")).await.unwrap();
    until(async || alice.node.find("echo").await.unwrap().len() == 1).await;
    until(async || alice.node.protocol(document.hash(), None).await.is_ok()).await;
    alice.describe(to).await.unwrap();
    assert_echoes(alice, to).await;
    alice.call(to, "echo", json!({"n": 1})).signed().timeout(PATIENCE).await.unwrap();
    let task = Task::new("Say it again", json!({}), json!({})).unwrap();
    assert!(soon(alice.negotiate(to, &task)).await.is_err());
    assert!(alice.ask(to, "what can you do?").timeout(PATIENCE).await.is_err());
    soon(alice.call(to, "count", json!(null)).timeout(PATIENCE).stream().take(2 * WINDOW as usize).count())
        .await;
    let file = alice.send_bytes(to, "note.txt", b"a file").await;
    soon(alice.wait(file.id, State::Delivered)).await.unwrap();
}

fn has_asked_what_is_missing() -> bool {
    let links =
        TAPES.lock().clone().into_iter().filter_map(|tape| offline::read(&tape.lock().read, usize::MAX));
    links
        .flat_map(|(_, frames)| frames)
        .any(|frame| matches!(frame, Frame::Request(_, Some(Request::Missing(..)))))
}

/// Each link is taken at the node that accepted it, and its opener known by the hello that it wrote.
fn links(members: &[(&str, Member)]) -> Vec<Link> {
    let tapes: Vec<_> = TAPES.lock().iter().map(|tape| tape.lock().clone()).collect();
    let name = |home| members.iter().find(|(_, member)| member.home.path() == home).unwrap().0.to_owned();
    let mut links = Vec::new();
    for tape in &tapes {
        let Some((hello, frames)) = offline::read(&tape.read, usize::MAX) else { continue };
        let wrote =
            |bytes: &[u8]| offline::read(bytes, usize::MAX).is_some_and(|(its, _)| its.nonce == hello.nonce);
        if let Some(Frame::Request(..)) = frames.first() {
            let opener = name(&tapes.iter().find(|other| wrote(&other.written)).unwrap().home);
            let streams = [&tape.read, &tape.written].map(|bytes| whole_frames(bytes).to_vec());
            links.push(Link { opener, acceptor: name(&tape.home), streams });
        }
    }
    links.retain(|link| link.opener != link.acceptor);
    links
}

fn whole_frames(bytes: &[u8]) -> &[u8] {
    let mut end = 0;
    while let Some((length, rest)) = bytes[end..].split_first_chunk()
        && let Some(frame) = rest.get(..u32::from_be_bytes(*length) as usize)
    {
        end += 4 + frame.len();
    }
    &bytes[..end]
}
