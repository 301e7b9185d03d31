//! Private networks.

use super::*;
use crate::net::members::node_did;

const HOUR: Duration = Duration::from_hours(1);

/// A node that believes in `owner`'s network, and has its credential.
async fn member(owner: &OwnerKey, ttl: Duration, set: impl FnOnce(Builder) -> Builder) -> Member {
    let plain = Member::new(|node| node.listen("none")).await;
    let did = did_of(&plain);
    let home = plain.stop().await;
    let file = home.path().join("member.jwt");
    std::fs::write(&file, issue(owner, did, "member", ttl)).unwrap();
    Member::start_in(home, |node| set(node.private(owner.did(), file))).await
}

fn did_of(member: &Member) -> Did {
    node_did(&member.core().net.id).unwrap()
}

fn is_connected(a: &Member, b: &Member) -> bool {
    a.core().net.connections.best(&b.core().net.id).is_some()
}

async fn host(owner: &OwnerKey) -> Member {
    member(owner, HOUR, |node| node.listen("127.0.0.1:0").serve(Service::Relay).serve(Service::Mailbox)).await
}

#[tokio::test]
async fn members_are_served_on_every_transport_and_others_on_none() {
    let owner = OwnerKey::generate(None);
    let host = host(&owner).await;
    let mut members = Vec::new();
    assert_eq!(host.node.addresses().len(), 2);
    for address in host.node.addresses() {
        let through = |node: Builder| node.listen("none").relay(&address).mailbox(&address);
        members.push(member(&owner, HOUR, through).await.ready().await);
        for outsider in [Member::new(through).await, member(&OwnerKey::generate(None), HOUR, through).await] {
            until(async || outsider.node.status().await.unwrap().hosts[0].problem.is_some()).await;
            let status = outsider.node.status().await.unwrap();
            assert!(status.routing_peers == 0 && !status.hosts[0].relay && !status.agents[0].published);
            assert!(
                !is_connected(&host, &outsider) && outsider.node.resolve(members[0].did()).await.is_err()
            );
        }
    }
    let answer = assert_echoes(&members[0], members[1].open_with(echo()).await).await;
    assert_eq!(answer.path, crate::Path::Relay);
}

#[tokio::test]
async fn a_member_is_dropped_when_it_is_revoked_or_expires_and_is_back_once_renewed() {
    let owner = OwnerKey::generate(None);
    let host = host(&owner).await;
    let address = host.address();
    let to = |node: Builder| node.listen("127.0.0.1:0");
    let good = member(&owner, HOUR, |node| to(node).join(&address)).await.ready().await;
    let bad = member(&owner, HOUR, |node| to(node).join(&address)).await.ready().await;
    good.node.publish(owner.revoke(did_of(&bad), Timestamp::now())).await.unwrap();
    until(async || !is_connected(&host, &bad) && !is_connected(&good, &bad)).await;
    let credential = issue(&owner, did_of(&bad), "member", HOUR);
    let late = member(&owner, HOUR, |node| to(node).join(&address)).await.ready().await;
    until(async || late.core().net.members.as_ref().unwrap().admit(bad.core().net.id, &credential).is_err())
        .await;

    let brief = member(&owner, Duration::from_secs(8), |node| to(node).join(&address)).await;
    until(async || {
        brief.node.status().await.unwrap().warnings.iter().any(|warning| warning.contains("no member"))
    })
    .await;
    until(async || !is_connected(&host, &brief)).await;
    std::fs::write(brief.home.path().join("member.jwt"), issue(&owner, did_of(&brief), "member", HOUR))
        .unwrap();
    until(async || is_connected(&host, &brief)).await;
}
