//! Removing, moving and restoring agents: none of it loses mail unasked.

use std::{collections::BTreeMap, fs};

use keryx_identity::Hash;
use keryx_messaging::{
    Content, Path,
    inbox::{self, Arrival, SenderStatus},
    outbox::{self, Draft},
    store::Txn,
};

use super::{files::contents, *};
use crate::{
    Document, Message, MessageId, SkillSet,
    archive::format::rewrite_as_first_format,
    discovery::{DOCUMENTS, LENT},
    lifecycle::REMOVED,
};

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

    async fn back_up(&self) {
        self.node.backup(self.home.path().join("backup")).await.unwrap();
    }

    /// Restores its [backup](Self::back_up) over it. Returns it, started again, and the restore's notes.
    async fn restored(self) -> (Self, String) {
        let home = self.stop().await;
        let backup = home.path().join("backup");
        let restored = crate::Node::restore_with(home.path(), backup, None, || Ok(None), false).await;
        (Self::start_in(home, |node| node.listen("127.0.0.1:0")).await, restored.unwrap().notes.join("\n"))
    }

    fn served(&self) -> Vec<String> {
        let agents = self.node.agents().into_iter().filter(|agent| agent.state().is_serving());
        agents.map(|agent| agent.name().to_owned()).collect()
    }

    /// Queues a durable call under a private document, for an agent that is nowhere. Returns the loan.
    async fn queue_call(&self) -> (Hash, Did) {
        let terms = Document::parse(b"Private terms.").unwrap();
        let to = keryx_identity::AgentKey::generate().did();
        self.add_protocol(&terms, None).await.unwrap();
        self.send(to, Message::call_protocol(terms.hash(), &json!("now"))).await.unwrap();
        (terms.hash(), to)
    }

    async fn lends(&self, loan: (Hash, Did)) -> bool {
        let lends = self
            .core()
            .store
            .read(move |db| Ok(LENT.get(db, &loan)?.is_some() && DOCUMENTS.get(db, &loan.0)?.is_some()));
        lends.await.unwrap()
    }
}

async fn unread(agent: &Agent) -> Vec<Incoming> {
    agent.unread().map(Result::unwrap).collect().await
}

/// As a live channel would, on the writer's thread.
fn take_a_message(txn: &mut Txn<'_>, arrival: &Arrival) {
    let disk = BTreeMap::new();
    let mut sender = Txn::new(&disk);
    let draft = Draft {
        to: arrival.to,
        to_name: None,
        content: Content::default(),
        ttl: PATIENCE,
        key: None,
        spool: None,
    };
    outbox::enqueue(&mut sender, arrival.from, draft, &Hash::of(b"run"), u64::MAX, Timestamp::now()).unwrap();
    let (messages, _) = outbox::batch(&sender, arrival.from, arrival.to, 0).unwrap();
    inbox::receive(txn, arrival, messages, Timestamp::now()).unwrap();
}

#[tokio::test]
async fn a_message_that_is_being_synced_stops_a_removal() {
    let bob = Member::alone().await;
    let shop = bob.add_open("shop").await;
    let room = bob.node.limits().inbox(u64::MAX);
    let arrival = Arrival {
        from: bob.did(),
        to: shop.did(),
        path: Path::Direct,
        admission: SenderStatus::Allowed,
        room,
        was_sent: keryx_messaging::outbox::was_sent,
    };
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
async fn an_agent_that_is_not_served_keeps_its_mail() {
    let bob = Member::alone().await;
    for name in ["revoked", "exported"] {
        bob.deliver(bob.add_open(name).await.did(), "unread").await;
    }
    bob.node.agent("revoked").unwrap().revoke().await.unwrap();
    bob.assert_keeps("revoked").await;
    bob.node.remove_agent("revoked", true).await.unwrap();
    let file = bob.home.path().join("export");
    bob.node.export_agent("exported", &file).await.unwrap();
    fs::remove_file(&file).unwrap();
    bob.assert_keeps("exported").await;
    bob.node.export_agent("exported", &file).await.unwrap();
    bob.node.remove_agent("exported", true).await.unwrap();
    assert_eq!(texts(&unread(&bob.node.import_agent(&file, None).await.unwrap()).await), ["unread"]);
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

    bob.core().agents.give_up(shop.state(), "another node serves it".into()).await.unwrap();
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
    let to = bob.did();
    let absent = away.did();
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
    let restored = crate::Node::restore_with(home.path(), backup, None, || Ok(None), false).await.unwrap();
    assert_eq!(restored.kept, 2, "{restored:?}");
    let joined = |node: Builder| node.listen("127.0.0.1:0").join(&alice.address());
    let bob = Member::start_in(home, joined).await.ready().await;
    alice.deliver(to, "next").await;
    let mut mail = unread(&bob).await;
    bob.acknowledge(mail.iter().map(|mail| mail.id)).await.unwrap();
    assert_eq!(contents(&mail.remove(2)), b"bytes");
    assert_eq!(texts(&mail), ["before", "after", "next"]);
    assert_eq!(bob.core().store.read(move |db| inbox::weight(db, to)).await, Ok(0));
    assert_eq!(texts(&unread(&bob.node.agent("shop").unwrap()).await), ["for a later agent"]);
    assert!(bob.node.agent("idle").is_err() && restored.notes.concat().contains("The agent idle"));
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

#[tokio::test]
async fn a_restore_reopens_nothing_that_was_closed_after_the_backup() {
    let bob = Member::alone().await;
    let shop = bob.add_open("shop").await;
    let ann = bob.add_open("ann").await.did();
    let foe = bob.add_open("foe").await.did();
    shop.allow(ann).await.unwrap();
    shop.deny(foe).await.unwrap();
    bob.back_up().await;
    shop.allow_skills(ann, SkillSet::only(["echo"])).await.unwrap();
    shop.forget(Who::Anyone).await.unwrap();
    shop.allow(foe).await.unwrap();

    let (bob, notes) = bob.restored().await;
    assert!(notes.starts_with("The agent shop") && notes.lines().count() == 1, "{notes}");
    let [shop, ann, foe] = ["shop", "ann", "foe"].map(|name| bob.node.agent(name).unwrap());
    shop.serve(echo()).await.unwrap();
    shop.serve(Skill::new("diary", "", async |request, _| Ok(request))).await.unwrap();
    assert_eq!(refusal(&ann, shop.did(), "echo").await, None);
    for (caller, skill) in [(&ann, "diary"), (&bob.agent, "echo"), (&foe, "echo")] {
        assert_eq!(refusal(caller, shop.did(), skill).await, Some(Code::Refused));
    }
}

#[tokio::test]
async fn a_restore_keeps_the_nodes_later_settings() {
    let bob = Member::alone().await;
    let config = bob.home.path().join("keryx.toml");
    fs::write(&config, "serve = ['relay']").unwrap();
    bob.back_up().await;
    fs::write(&config, "serve = []").unwrap();
    let (_bob, notes) = bob.restored().await;
    assert!(notes.contains("keryx.toml stays"), "{notes}");
    assert_eq!(fs::read_to_string(config).unwrap(), "serve = []");
}

#[tokio::test]
async fn a_restore_names_an_agent_that_it_brings_back_and_serves_none_that_was_given_up() {
    let mut bob = Member::alone().await;
    for name in ["removed", "exported", "exported-removed", "revoked", "revoked-removed"] {
        bob.add_open(name).await;
    }
    bob.back_up().await;
    for name in ["exported", "exported-removed"] {
        bob.node.export_agent(name, bob.home.path().join(name)).await.unwrap();
    }
    for name in ["revoked", "revoked-removed"] {
        bob.node.agent(name).unwrap().revoke().await.unwrap();
    }
    for name in ["removed", "exported-removed", "revoked-removed"] {
        bob.node.remove_agent(name, false).await.unwrap();
    }
    for is_first in [true, false] {
        let notes;
        (bob, notes) = bob.restored().await;
        assert_eq!(bob.served(), ["default", "removed"]);
        assert_eq!(notes.contains("The agent removed"), is_first, "{notes}");
        assert_eq!(notes.matches("is not served").count(), 4, "{notes}");
    }
}

#[tokio::test]
async fn a_restore_keeps_the_keys_that_replaced_those_of_the_backup() {
    let bob = Member::alone().await;
    let shop = bob.add_open("shop").await;
    let leaked = bob.add_open("leaked").await;
    bob.deliver(shop.did(), "to the first key").await;
    bob.back_up().await;
    let newest = shop.rotate().await.unwrap().rotate().await.unwrap().did();
    let safe = leaked.rotate().await.unwrap().did();
    bob.node.agent("leaked.former-1").unwrap().revoke().await.unwrap();
    bob.node.remove_agent("leaked.former-1", false).await.unwrap();

    let (bob, _) = bob.restored().await;
    assert_eq!(bob.served(), ["default", "leaked", "shop", "shop.former-1", "shop.former-2"]);
    assert_eq!(["shop", "leaked"].map(|name| bob.node.agent(name).unwrap().did()), [newest, safe]);
    assert_eq!(texts(&unread(&bob.node.agent("shop").unwrap()).await), ["to the first key"]);
}

#[tokio::test]
async fn a_restore_and_an_import_migrate_files_of_the_first_format() {
    let alice = Member::alone().await;
    let loan = alice.queue_call().await;
    let [backup, export] = ["backup", "export"].map(|name| alice.home.path().join(name));
    alice.back_up().await;
    alice.node.export_agent("default", &export).await.unwrap();
    rewrite_as_first_format(&backup);
    rewrite_as_first_format(&export);

    let home = tempfile::tempdir().unwrap();
    Node::restore(home.path(), backup, None).await.unwrap();
    assert!(Member::start_in(home, |node| node.listen("none")).await.lends(loan).await);
    let other = Member::alone().await;
    other.node.import_agent(export, Some("moved")).await.unwrap();
    assert!(other.lends(loan).await);
}

#[tokio::test]
async fn a_queued_call_keeps_its_document_through_a_restore_and_a_move() {
    let alice = Member::alone().await;
    alice.back_up().await;
    let loan = alice.queue_call().await;
    let (alice, _) = alice.restored().await;
    assert!(alice.lends(loan).await);

    let export = alice.home.path().join("export");
    alice.node.export_agent("default", &export).await.unwrap();
    let other = Member::alone().await;
    other.node.import_agent(export, Some("moved")).await.unwrap();
    assert!(other.lends(loan).await);
}

#[tokio::test]
async fn a_removed_agent_has_no_mailbox_until_a_restore_brings_it_back() {
    let host = [Member::host().await];
    let bob = Member::hidden(&host).await;
    let shop = bob.add_open("shop").await;
    soon(shop.published()).await.unwrap();
    bob.back_up().await;
    let did = bob.node.remove_agent("shop", false).await.unwrap();
    let alice = Member::hidden(&host).await;
    let findings = alice.diagnose(&did.into()).await.unwrap();
    let mailbox = findings.iter().rfind(|finding| finding.check == "mailbox").unwrap();
    assert!(mailbox.detail.contains("it has none"), "{findings:?}");

    let home = bob.stop().await;
    Node::restore(home.path(), home.path().join("backup"), None).await.unwrap();
    let bob = Member::start_in(home, |node| with_mailboxes(node, &[host[0].address()])).await;
    let shop = bob.node.agent("shop").unwrap();
    soon(shop.published()).await.unwrap();
    Member::hidden(&host).await.store(did, vec!["again".into()]).await;
    assert_eq!(soon(shop.inbox().next()).await.unwrap().unwrap().text(), Some("again"));
}
