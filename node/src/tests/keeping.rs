//! Removing, moving and restoring agents: none of it loses mail unasked.

use std::{collections::BTreeMap, fs};

use keryx_identity::Hash;
use keryx_messaging::{
    Content, Path,
    inbox::{self, Admission, Arrival},
    outbox::{self, Draft},
    store::Txn,
};

use super::{files::contents, *};
use crate::{MessageId, store::tables::REMOVED};

impl Member {
    async fn add_open(&self, name: &str) -> Agent {
        self.node.add_agent(name, AgentOptions::default().allow(Who::Anyone)).await.unwrap()
    }

    async fn deliver(&self, to: Did, text: &str) -> MessageId {
        let sent = self.send(to, text).await.unwrap();
        soon(self.wait(sent.id, State::Delivered)).await.unwrap().id
    }

    async fn assert_keeps(&self, name: &str) {
        assert!(self.node.remove_agent(name, false).await.unwrap_err().message().contains("--force"));
    }
}

async fn unread(agent: &Agent) -> Vec<Incoming> {
    agent.unread().map(Result::unwrap).collect().await
}

/// As a live channel would, on the writer's thread.
fn take_a_message(txn: &mut Txn<'_>, arrival: &Arrival) {
    let disk = BTreeMap::new();
    let mut sender = Txn::new(&disk);
    let draft = Draft { to: arrival.to, content: Content::default(), ttl: PATIENCE, key: None, spool: None };
    outbox::enqueue(&mut sender, arrival.from, draft, &Hash::of(b"run"), u64::MAX, Timestamp::now()).unwrap();
    let (messages, _) = outbox::batch(&sender, arrival.from, arrival.to, 0).unwrap();
    inbox::receive(txn, arrival, messages, Timestamp::now()).unwrap();
}

#[tokio::test]
async fn a_message_that_is_being_synced_stops_a_removal() {
    let bob = Member::alone().await;
    let shop = bob.add_open("shop").await;
    let room = bob.node.limits().inbox(u64::MAX);
    let arrival =
        Arrival { from: bob.did(), to: shop.did(), path: Path::Direct, admission: Admission::Allowed, room };
    let (release, held) = std::sync::mpsc::channel();
    bob.core().store.write_behind(move |txn| {
        take_a_message(txn, &arrival);
        held.recv().unwrap()
    });
    let sync_late = async {
        // A removal that looked only at what is synced would stop the agent meanwhile.
        let _ = tokio::time::timeout(Duration::from_millis(200), shop.closed()).await;
        release.send(()).unwrap();
    };
    tokio::join!(bob.assert_keeps("shop"), sync_late);
    assert_eq!(unread(&shop).await.len(), 1);
    bob.deliver(shop.did(), "it is still served").await;
}

#[tokio::test]
async fn an_agent_that_is_not_served_keeps_its_mail_unless_an_export_has_it() {
    let bob = Member::alone().await;
    for name in ["revoked", "exported"] {
        bob.deliver(bob.add_open(name).await.did(), "unread").await;
    }
    bob.node.agent("revoked").unwrap().revoke().await.unwrap();
    bob.assert_keeps("revoked").await;
    bob.node.remove_agent("revoked", true).await.unwrap();
    bob.node.export_agent("exported", bob.home.path().join("export")).await.unwrap();
    bob.node.remove_agent("exported", false).await.unwrap();
}

#[tokio::test]
async fn an_older_export_does_not_replace_a_copy_with_later_mail() {
    let bob = Member::alone().await;
    let did = bob.add_open("shop").await.did();
    let [older, newer] = ["older", "newer"].map(|name| bob.home.path().join(name));
    bob.node.export_agent("shop", &older).await.unwrap();
    bob.node.import_agent(&older, None).await.unwrap();
    bob.deliver(did, "later").await;
    bob.node.export_agent("shop", &newer).await.unwrap();
    assert!(bob.node.import_agent(&older, None).await.unwrap_err().message().contains("may lack"));
    let shop = bob.node.import_agent(&newer, None).await.unwrap();
    assert_eq!(texts(&unread(&shop).await), ["later"]);

    crate::agent::give_up(bob.core(), shop.state(), "another node serves it".into()).await.unwrap();
    assert!(bob.node.import_agent(&newer, None).await.unwrap_err().message().contains("may lack"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_import_that_races_a_removal_keeps_its_key() {
    let bob = Member::alone().await;
    let did = bob.add_open("shop").await.did();
    let file = bob.home.path().join("export");
    bob.node.export_agent("shop", &file).await.unwrap();
    bob.node.import_agent(&file, None).await.unwrap();
    // Deleting these takes longer than an import.
    let spools = bob.core().home.files(did).join("sending");
    for number in 0..3000 {
        fs::create_dir_all(spools.join(number.to_string())).unwrap();
    }
    let import = until(async || bob.node.import_agent(&file, None).await.is_ok());
    tokio::join!(bob.node.remove_agent("shop", true), import).0.unwrap();
    assert_eq!(bob.restart(|node| node).await.node.agent("shop").unwrap().did(), did);
}

#[tokio::test]
async fn the_key_of_a_removal_that_was_cut_off_is_deleted_at_the_next_start() {
    let bob = Member::alone().await;
    let secrets = bob.add_open("gone").await.state().secrets();
    let gone = bob.node.remove_agent("gone", false).await.unwrap();
    let key = bob.core().home.secrets_path(gone);
    assert!(!key.exists());
    bob.core().home.save_secrets(&secrets).unwrap();
    let living = bob.did();
    let note = move |txn: &mut Txn<'_>| {
        [gone, living].iter().for_each(|did| REMOVED.put(txn, did, &()));
        Ok(())
    };
    bob.core().store.write(note).await.unwrap();
    let bob = bob.restart(|node| node).await;
    assert!(!key.exists() && bob.core().home.secrets_path(living).exists());
}

#[tokio::test]
async fn an_agent_that_is_started_anew_on_its_node_is_published_and_gets_stored_mail() {
    let host = [Member::host().await];
    let alice = Member::hidden(&host).await;
    let bob = Member::hidden(&host).await;
    let shop = bob.add_open("shop").await;
    soon(shop.published()).await.unwrap();
    let file = bob.home.path().join("export");
    bob.node.export_agent("shop", &file).await.unwrap();
    alice.store(shop.did(), vec!["meanwhile".into()]).await;
    alice.stop().await;

    let shop = bob.node.import_agent(&file, None).await.unwrap();
    soon(shop.published()).await.unwrap();
    assert_eq!(soon(shop.inbox().next()).await.unwrap().unwrap().text(), Some("meanwhile"));
    shop.rotate().await.unwrap();
    soon(bob.node.agent("shop.former-1").unwrap().published()).await.unwrap();
}

#[tokio::test]
async fn a_restore_keeps_the_mail_that_came_and_went_after_the_backup() {
    let alice = Member::alone().await;
    let bob = Member::joining(&alice).await;
    let away = Member::joining(&alice).await;
    let (to, absent) = (bob.did(), away.did());
    let away = away.stop().await;
    bob.allow(alice.did()).await.unwrap();
    alice.deliver(to, "before").await;
    let withdrawn = bob.send(absent, "cancelled after the backup").await.unwrap();
    let backup = alice.home.path().join("backup");
    bob.node.backup(&backup).await.unwrap();

    bob.cancel(withdrawn.id).await.unwrap();
    bob.send(absent, "queued after the backup").await.unwrap();
    bob.acknowledge([alice.deliver(to, "read").await]).await.unwrap();
    alice.deliver(to, "after").await;
    soon(alice.wait(alice.send_bytes(to, "file", b"bytes").await.id, State::Delivered)).await.unwrap();
    let shop = bob.add_open("shop").await;
    bob.deliver(shop.did(), "for a later agent").await;
    bob.add_open("idle").await;

    let home = bob.stop().await;
    let restored = crate::support::restore(home.path().into(), backup, None).await.unwrap();
    assert_eq!((restored.kept, restored.notes.len()), (2, 1), "{restored:?}");
    let joined = |node: Builder| node.listen("127.0.0.1:0").join(&alice.address());
    let bob = Member::start_in(home, joined).await.ready().await;
    alice.deliver(to, "next").await;
    let mut mail = unread(&bob).await;
    bob.acknowledge(mail.iter().map(|mail| mail.id)).await.unwrap();
    assert_eq!(contents(&mail.remove(2)), b"bytes");
    assert_eq!(texts(&mail), ["before", "after", "next"]);
    assert_eq!(bob.core().store.read(move |db| inbox::weight(db, to)).await, Ok(0));
    assert_eq!(texts(&unread(&bob.node.agent("shop").unwrap()).await), ["for a later agent"]);
    assert!(bob.node.agent("idle").is_err());
    let away = Member::start_in(away, joined).await;
    assert_eq!(texts(&away.receive(1).await), ["queued after the backup"]);
}

#[tokio::test]
async fn a_restored_host_keeps_the_mail_that_it_took_after_the_backup() {
    let host = [Member::host().await];
    let backup = host[0].home.path().join("backup");
    host[0].node.backup(&backup).await.unwrap();
    let alice = Member::hidden(&host).await;
    let bob = Member::hidden(&host).await;
    let to = bob.did();
    let bob = bob.stop().await;
    alice.store(to, numbered(0..3)).await;
    alice.stop().await;

    let [host] = host;
    let home = host.stop().await;
    Node::restore(home.path(), backup, None).await.unwrap();
    let host = Member::start_in(home, |node| node.listen("127.0.0.1:0").serve(Service::Mailbox)).await;
    let bob = Member::start_in(bob, |node| with_mailboxes(node, &[host.address()])).await;
    assert_eq!(texts(&bob.receive(3).await), numbered(0..3));
}

#[tokio::test]
async fn a_restore_keeps_prekeys_that_were_made_after_the_backup() {
    let host = [Member::host().await];
    let bob = Member::hidden(&host).await;
    let to = bob.did();
    let backup = bob.home.path().join("backup");
    bob.node.backup(&backup).await.unwrap();
    bob.rekey().await.unwrap();
    let home = bob.ready().await.stop().await;
    let alice = Member::hidden(&host).await;
    alice.store(to, vec!["sealed to the new chain".into()]).await;
    alice.stop().await;
    Node::restore(home.path(), backup, None).await.unwrap();
    let bob = Member::start_in(home, |node| with_mailboxes(node, &[host[0].address()])).await;
    assert_eq!(texts(&bob.receive(1).await), ["sealed to the new chain"]);
}
