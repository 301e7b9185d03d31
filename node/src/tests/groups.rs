//! Groups under the node's own limits. Their rules have a simulation of their own, in `keryx-groups`.

use keryx_discovery::record_key;

use super::{Member, numbered, soon, texts, until};
use crate::{
    Group, Limits, Message, State,
    net::{Lookup, LookupKind},
};

async fn form(admin: &Member, other: &Member) -> Group {
    other.allow(admin.did()).await.unwrap();
    let group = admin.create_group("club", false).await.unwrap();
    group.add([other.did()]).await.unwrap();
    until(async || group.info().await.unwrap().members.len() == 2).await;
    group
}

#[tokio::test]
async fn what_finds_no_room_in_the_outbox_holds_up_no_mail_and_comes_by_comparing() {
    let limits = Limits { outbox_bytes: 64 * 1024, ..Limits::default() };
    let ann = Member::new(|node| node.listen("127.0.0.1:0").limits(limits)).await;
    let bob = Member::joining(&ann).await;
    let group = form(&ann, &bob).await;
    let to = bob.did();
    let bob = bob.stop().await;
    let long: Vec<_> = numbered(0..100).iter().map(|number| format!("{number:>1000}")).collect();
    let mut ids = Vec::new();
    for text in &long {
        ids.push(group.send(text.as_str()).await.unwrap().id);
    }
    let from = ann.did();
    let queued = ann.core().store.read(move |db| keryx_messaging::outbox::unsettled(db, from, to));
    assert!(queued.await.unwrap() < 64);
    ann.send(to, long[0].as_str()).await.unwrap();

    let bob = Member::start_in(bob, |node| node.listen("127.0.0.1:0").join(&ann.address())).await;
    let mut mail = bob.receive(101).await;
    mail.retain(|mail| mail.group.is_some());
    assert_eq!(texts(&mail), long);
    soon(group.wait_all(&ids, State::Delivered)).await.unwrap();
}

#[tokio::test]
async fn messages_that_are_waited_for_together_each_have_their_own_state() {
    let ann = Member::alone().await;
    let bob = Member::joining(&ann).await;
    let group = form(&ann, &bob).await;
    let sent = group.send_all(numbered(0..20).into_iter().map(Message::from)).await.unwrap();
    let mut ids: Vec<_> = sent.iter().map(|sent| sent.id).collect();
    let delivered = soon(group.wait_all(&ids, State::Delivered)).await.unwrap();
    assert_eq!(delivered.iter().map(|sent| sent.id).collect::<Vec<_>>(), ids);
    assert_eq!(texts(&bob.receive(20).await), numbered(0..20));

    let to = bob.did();
    bob.stop().await;
    ids.push(group.send("late").await.unwrap().id);
    let all = group.wait_all(&ids, State::Queued).await.unwrap();
    assert_eq!((all[19].state, all[20].state), (State::Delivered, State::Queued));
    assert_eq!(all[20].waiting_for, [to]);
}

#[tokio::test]
async fn the_first_lookup_of_a_member_ends_at_the_first_copy() {
    let mut members = vec![Member::alone().await];
    for _ in 1..8 {
        members.push(Member::joining(&members[0]).await);
    }
    let newcomer = Member::new(|node| node.listen("none").join(&members[0].address())).await;
    let did = members[7].did();
    let asked_by = async |kind| {
        let mut peers = 0;
        let count = |report| peers += if let Lookup::Done { asked, .. } = report { asked } else { 0 };
        newcomer.core().net.lookup(record_key("keryx", &did), kind, count).await.unwrap();
        peers
    };
    until(async || asked_by(LookupKind::Newest).await == 8).await;
    until(async || asked_by(LookupKind::First).await <= 3).await;
    assert_eq!(soon(newcomer.core().resolver.last_known(did)).await.unwrap().did(), did);
}
