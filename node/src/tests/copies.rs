//! One agent, or one whole home folder, on two nodes: exactly one serves, and the other says why it does not.

use std::process::Command;

use super::*;
use crate::Verdict;

/// How the two nodes use their host.
#[derive(Debug, Clone, Copy)]
enum Way {
    RelayAndMailbox,
    MailboxOnly,
    /// They listen, and the host serves nothing.
    Direct,
}

impl Way {
    async fn host(self) -> Member {
        match self {
            Self::Direct => Member::alone().await,
            _ => Member::host().await,
        }
    }

    async fn start(self, home: TempDir, host: &Member) -> Member {
        let address = host.address();
        Member::start_in(home, |node| match self {
            Self::RelayAndMailbox => node.listen("none").join(&address),
            Self::MailboxOnly => node.listen("none").mailbox(&address),
            Self::Direct => node.listen("127.0.0.1:0").join(&address),
        })
        .await
    }

    async fn member(self, host: &Member) -> Member {
        self.start(tempfile::tempdir().unwrap(), host).await.ready().await
    }
}

fn copy_of(home: &TempDir) -> TempDir {
    let copy = tempfile::tempdir().unwrap();
    assert!(
        Command::new("cp").arg("-a").arg(home.path().join(".")).arg(copy.path()).status().unwrap().success()
    );
    copy
}

async fn warns(member: &Member, text: &str) -> bool {
    member.node.status().await.unwrap().warnings.concat().contains(text)
}

async fn unread(agent: &Agent) -> Vec<String> {
    texts(&agent.unread().map(Result::unwrap).collect::<Vec<_>>().await)
}

async fn deliver(sender: &Member, to: Did, text: &str) {
    let sent = sender.send(to, text).await.unwrap();
    soon(sender.wait(sent.id, State::Delivered)).await.unwrap();
}

async fn import(member: &Member, file: &std::path::Path) -> Agent {
    let agent = member.node.import_agent(file, None).await.unwrap();
    soon(agent.published()).await.unwrap();
    agent
}

async fn imported_twice(way: Way) {
    const MOVED: &str = "a newer record names";
    let host = way.host().await;
    let (alice, source, first, second) =
        tokio::join!(way.member(&host), way.member(&host), way.member(&host), way.member(&host));
    let to = source.did();
    let file = source.home.path().join("agent");
    source.node.export_agent("default", &file).await.unwrap();
    let earlier = import(&first, &file).await;
    deliver(&alice, to, "first").await;

    let later = import(&second, &file).await;
    until(async || warns(&first, MOVED).await).await;
    deliver(&alice, to, "second").await;
    assert_eq!(unread(&earlier).await, ["first"]);
    assert_eq!(unread(&later).await, ["second"]);

    let second = second.stop().await;
    let first = way.start(first.stop().await, &host).await;
    assert!(warns(&first, MOVED).await, "it took over while the other was off");
    let second = way.start(second, &host).await.ready().await;
    deliver(&alice, to, "third").await;
    assert_eq!(unread(&second).await, ["second", "third"]);

    // As its warning advises.
    let again = source.home.path().join("again");
    first.node.export_agent("default", &again).await.unwrap();
    let back = import(&first, &again).await;
    until(async || warns(&second, MOVED).await).await;
    deliver(&alice, to, "fourth").await;
    assert_eq!(unread(&back).await, ["first", "fourth"]);
}

#[tokio::test]
async fn of_two_imports_the_later_serves_when_only_a_mailbox_can_tell_the_earlier() {
    imported_twice(Way::MailboxOnly).await;
}

#[tokio::test]
async fn of_two_imports_the_later_serves_with_no_mailbox() {
    imported_twice(Way::Direct).await;
}

const COPIED: &str = "a copy of this home folder";

async fn copied(way: Way) {
    let host = way.host().await;
    let (alice, bob) = tokio::join!(way.member(&host), way.member(&host));
    let to = bob.did();
    deliver(&alice, to, "before").await;
    let home = bob.stop().await;
    let copy = copy_of(&home);

    let bob = way.start(home, &host).await.ready().await;
    let twin = way.start(copy, &host).await;
    until(async || warns(&twin, COPIED).await && twin.node.peers().is_empty()).await;
    let findings = twin.node.diagnose().await.unwrap();
    assert!(
        findings.iter().any(|finding| finding.verdict == Verdict::Failed && finding.detail.contains(COPIED))
    );
    assert!(twin.node.check_readiness().await.is_err());
    deliver(&alice, to, "after").await;
    assert_eq!(unread(&bob).await, ["before", "after"]);
    assert_eq!(unread(&twin).await, ["before"]);
    assert!(!warns(&bob, COPIED).await);

    let home = bob.stop().await;
    let twin = way.start(twin.stop().await, &host).await;
    assert!(warns(&twin, COPIED).await, "it took over while the other was off");
    assert!(twin.send(alice.did(), "hello").await.unwrap_err().message().contains(COPIED));
    assert!(twin.core().net.dial(&host.peer()).await.is_err());

    // As its warning advises. The network now holds records from a run that this folder has never seen.
    let copy = twin.stop().await;
    std::fs::remove_file(copy.path().join("standby")).unwrap();
    let twin = way.start(copy, &host).await.ready().await;
    let bob = way.start(home, &host).await;
    until(async || warns(&bob, COPIED).await).await;
    let sent = twin.send(alice.did(), "from the twin").await.unwrap();
    soon(twin.wait(sent.id, State::Delivered)).await.unwrap();
}

#[tokio::test]
async fn of_two_copies_of_a_home_folder_the_first_to_start_serves_behind_a_relay() {
    copied(Way::RelayAndMailbox).await;
}

#[tokio::test]
async fn of_two_copies_of_a_home_folder_the_first_to_start_serves_with_no_mailbox() {
    copied(Way::Direct).await;
}

#[tokio::test]
async fn a_folder_that_is_put_back_from_a_snapshot_is_no_copy() {
    let way = Way::RelayAndMailbox;
    let host = way.host().await;
    let (alice, bob) = tokio::join!(way.member(&host), way.member(&host));
    let to = bob.did();
    let mut home = bob.stop().await;
    let snapshot = copy_of(&home);
    for _ in 0..2 {
        home = way.start(home, &host).await.ready().await.stop().await;
    }
    let bob = way.start(snapshot, &host).await.ready().await;
    deliver(&alice, to, "hello").await;
    assert_eq!(unread(&bob).await, ["hello"]);
}

#[tokio::test]
async fn a_node_notices_a_dial_by_its_own_copy() {
    let home = Member::alone().await.stop().await;
    let twin = Member::start_in(copy_of(&home), |node| node.listen("none")).await;
    let bob = Member::start_in(home, |node| node.listen("127.0.0.1:0")).await;
    let mut doubts = bob.core().net.doubts.subscribe();
    for address in bob.peer().addresses {
        assert!(twin.core().net.dial(&Peer { addresses: vec![address], ..bob.peer() }).await.is_err());
        soon(doubts.changed()).await.unwrap();
    }
}
