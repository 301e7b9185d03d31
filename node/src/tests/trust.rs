//! Owners, revocation and changes of key.

use keryx_identity::{Notice, Presentation};

use super::*;
use crate::{Message, trust::Claims};

/// Serves `echo` and `endless` to these.
async fn supplier(host: &Member, who: impl Into<Who>) -> Member {
    let supplier = Member::joining(host).await;
    supplier.serve(echo()).await.unwrap();
    supplier.serve(endless()).await.unwrap();
    supplier.allow(who).await.unwrap();
    supplier
}

fn buyers(owner: &OwnerKey) -> Who {
    format!("role:buyer@{}", owner.did()).parse().unwrap()
}

#[tokio::test]
async fn only_an_unexpired_credential_of_the_callers_own_with_the_right_role_lets_it_in() {
    let host = Member::host().await;
    let owner = OwnerKey::generate(None);
    let bob = supplier(&host, buyers(&owner)).await;
    let alice = Member::joining(&host).await;
    assert_eq!(refusal(&alice, bob.did(), "echo").await, Some(Code::Refused));
    for (owner, role, outcome) in [
        (&owner, "clerk", Some(Code::Refused)),
        (&OwnerKey::generate(None), "buyer", Some(Code::Refused)),
        (&owner, "buyer", None),
    ] {
        employ(owner, &alice, role).await;
        assert_eq!(refusal(&alice, bob.did(), "echo").await, outcome);
    }

    let stolen = alice.state().profile().settings.credential.clone();
    host.edit(move |_, parts| {
        parts.settings.credential = stolen;
        Ok(())
    })
    .await
    .unwrap();
    assert!(host.call(bob.did(), "echo", json!(1)).await.unwrap_err().message().contains("another agent's"));

    let brief = issue(&owner, alice.did(), "buyer", Duration::from_secs(1));
    alice
        .edit(|_, parts| {
            parts.settings.credential = Some(brief);
            Ok(())
        })
        .await
        .unwrap();
    until(async || {
        alice
            .call(bob.did(), "echo", json!(1))
            .await
            .is_err_and(|error| error.message().contains("expired at"))
    })
    .await;
}

#[tokio::test]
async fn a_skill_is_shown_the_credential_that_let_its_caller_in() {
    let host = Member::host().await;
    let owner = OwnerKey::generate(None);
    let bob = supplier(&host, buyers(&owner)).await;
    let alice = Member::joining(&host).await;
    let tell = async |_: serde_json::Value, context: crate::Context| {
        let shown = context.credential().map(|credential| (credential.owner, &credential.roles));
        Ok(json!([shown, context.caller_name()]))
    };
    bob.serve(Skill::new("who", "", tell)).await.unwrap();
    employ(&owner, &alice, "buyer").await;
    let answer = alice.call(bob.did(), "who", json!(1)).timeout(PATIENCE).await.unwrap();
    assert_eq!(answer.result, json!([[owner.did(), ["buyer"]], null]));
}

#[tokio::test]
async fn a_revocation_ends_open_calls_and_outlasts_restarts_and_hiding_the_credential() {
    let host = Member::host().await;
    let owner = OwnerKey::generate(None);
    let bob = supplier(&host, buyers(&owner)).await;
    let alice = Member::joining(&host).await;
    employ(&owner, &alice, "buyer").await;
    let mut open = alice.call(bob.did(), "endless", json!(1)).timeout(PATIENCE).stream();
    open.next().await.unwrap().unwrap();

    host.node.publish(OwnerKey::generate(None).revoke(alice.did(), Timestamp::now())).await.unwrap();
    assert_echoes(&alice, bob.did()).await;
    assert!(host.node.publish(owner.revoke(alice.did(), Timestamp::now())).await.unwrap() > 0);
    assert_eq!(soon(open.next()).await.unwrap().unwrap_err().code(), Code::Revoked);

    // One that was not there at the time finds out before anything runs.
    let late = supplier(&host, buyers(&owner)).await;
    assert_eq!(refusal(&alice, late.did(), "echo").await, Some(Code::Revoked));

    let address = host.address();
    let bob = bob.restart(|node| node.join(&address)).await.ready().await;
    bob.serve(echo()).await.unwrap();
    bob.allow(alice.did()).await.unwrap();
    alice.update(AgentOptions::default().credential(None)).await.unwrap();
    assert_eq!(refusal(&alice, bob.did(), "echo").await, Some(Code::Revoked));
    let sent = alice.send(bob.did(), "let me in").await.unwrap();
    assert_eq!(soon(alice.wait(sent.id, State::Delivered)).await.unwrap_err().code(), Code::Revoked);
}

#[tokio::test]
async fn a_key_that_has_revoked_itself_is_not_called_whatever_record_a_thief_publishes() {
    let host = Member::host().await;
    let bob = supplier(&host, Who::Anyone).await;
    let alice = Member::joining(&host).await;
    let mut open = alice.call(bob.did(), "endless", json!(1)).timeout(PATIENCE).stream();
    open.next().await.unwrap().unwrap();
    // Bob's node plays the thief, and goes on as if it had not heard.
    let notice = Notice::revocation(&bob.state().secrets().key, bob.did(), Timestamp::now());
    host.node.publish(notice).await.unwrap();
    assert_eq!(soon(open.next()).await.unwrap().unwrap_err().code(), Code::Revoked);
    soon(bob.rekey()).await.unwrap();
    let bob = bob.ready().await;
    let carol = Member::joining(&host).await;
    assert_eq!(carol.node.resolve(bob.did()).await.unwrap_err().code(), Code::Revoked);
    assert_eq!(refusal(&carol, bob.did(), "echo").await, Some(Code::Revoked));
    assert_eq!(carol.send(bob.did(), "secret").await.unwrap_err().code(), Code::Revoked);

    assert!(alice.revoke().await.unwrap() > 0);
    let sent = carol.send(alice.did(), "secret").await.unwrap();
    assert_eq!(soon(carol.wait(sent.id, State::Delivered)).await.unwrap_err().code(), Code::Revoked);
}

#[tokio::test]
async fn a_credential_travels_with_mail_and_decides_a_durable_call() {
    let hosts = [Member::host().await];
    let owner = OwnerKey::generate(None);
    let bob = Member::hidden(&hosts).await;
    let alice = Member::hidden(&hosts).await;
    bob.serve(echo()).await.unwrap();
    bob.allow(buyers(&owner)).await.unwrap();
    for (role, outcome) in [("clerk", Err(Code::Refused)), ("buyer", Ok(json!(7)))] {
        employ(&owner, &alice, role).await;
        let sent = alice.send(bob.did(), Message::call("echo", &json!(7)).keep_reply()).await.unwrap();
        assert_eq!(
            replied(&alice, bob.did(), sent.id)
                .await
                .map(|answer| answer.result)
                .map_err(|error| error.code()),
            outcome
        );
    }
}

#[tokio::test]
async fn a_new_key_keeps_its_contacts_its_mail_and_its_storage() {
    let host = Member::host().await;
    let alice = Member::joining(&host).await;
    let bob = supplier(&host, alice.did()).await;
    let carol = Member::joining(&host).await;
    alice.serve(echo()).await.unwrap();
    alice.allow(bob.did()).await.unwrap();
    bob.storage().put("space", "key", None, 5).await.unwrap();
    let old = bob.did();
    let before = alice.send(bob.did(), "before").await.unwrap();
    soon(alice.wait(before.id, State::Delivered)).await.unwrap();

    let following = bob.inbox();
    let new = bob.rotate().await.unwrap();
    assert_ne!(new.did(), old);
    assert_eq!((new.name(), new.storage().get("space", "key").await.unwrap()), ("default", Some(5)));
    assert_echoes(&alice, old).await;
    assert_echoes(&new, alice.did()).await;
    assert_eq!(alice.send(old, "after").await.unwrap().to, new.did());
    // She has not heard, and writes to the old key.
    assert_eq!(carol.send(old, "meanwhile").await.unwrap().to, old);
    let mail: Vec<_> = soon(new.inbox().take(3).map(Result::unwrap).collect()).await;
    let mut all = texts(&mail);
    all.sort();
    assert_eq!(all, ["after", "before", "meanwhile"]);
    let mut followed = texts(&soon(following.take(3).map(Result::unwrap).collect::<Vec<_>>()).await);
    followed.sort();
    assert_eq!(followed, all);
    new.acknowledge(mail.iter().map(|mail| mail.id)).await.unwrap();
    soon(alice.wait(before.id, State::Processed)).await.unwrap();

    bob.node.remove_agent("default.former-1", true).await.unwrap();
    let dave = Member::joining(&host).await;
    new.allow(dave.did()).await.unwrap();
    assert_echoes(&dave, old).await;
}

#[tokio::test]
async fn an_agent_cannot_escape_its_owner_by_an_earlier_key_or_a_second_successor() {
    let host = Member::host().await;
    let owner = OwnerKey::generate(None);
    let bob = supplier(&host, buyers(&owner)).await;
    let alice = Member::joining(&host).await;
    employ(&owner, &alice, "buyer").await;
    let first = alice.state().secrets().key.clone();
    let presentation = alice.state().profile().card.presentation.clone();
    let second = alice.rotate().await.unwrap();
    assert_echoes(&second, bob.did()).await;
    host.node.publish(owner.revoke(second.did(), Timestamp::now())).await.unwrap();
    until(async || refusal(&second, bob.did(), "echo").await == Some(Code::Revoked)).await;

    let fork = keryx_identity::AgentKey::generate();
    let lineage = vec![Notice::succession(&first, &fork, Timestamp::now()).bytes];
    let back = Claims::new(first.did(), presentation.clone()).confirm(&bob.core().trust, false).await;
    assert_eq!(back.unwrap_err().code(), Code::Revoked);
    let forked = Claims::new(fork.did(), Presentation { lineage, ..presentation })
        .confirm(&bob.core().trust, false)
        .await
        .unwrap();
    assert_eq!((&forked.credential, forked.ancestors.len()), (&None, 0));
    assert_eq!(second.rotate().await.unwrap_err().code(), Code::Revoked);
}

#[tokio::test]
async fn an_open_agent_refuses_a_revoked_key_and_its_heir_across_a_restart() {
    let host = Member::host().await;
    let owner = OwnerKey::generate(None);
    let bob = supplier(&host, Who::Anyone).await;
    let alice = Member::joining(&host).await;
    employ(&owner, &alice, "buyer").await;
    let heir = alice.rotate().await.unwrap();
    assert_echoes(&heir, bob.did()).await;
    host.node.publish(owner.revoke(alice.did(), Timestamp::now())).await.unwrap();
    until(async || refusal(&heir, bob.did(), "echo").await == Some(Code::Revoked)).await;

    host.node.close().await;
    alice.node.close().await;
    let bob = bob.restart(|node| node).await;
    let refused = Claims::none(alice.did()).vet(&bob.core().trust, &bob.state().profile().policy).await;
    assert_eq!(refused.unwrap_err().code(), Code::Revoked);
}

#[tokio::test]
async fn a_contacts_new_key_names_it_to_deny_and_to_forget() {
    let host = Member::host().await;
    let alice = Member::joining(&host).await;
    let bob = supplier(&host, alice.did()).await;
    let heir = alice.rotate().await.unwrap();
    let former = alice.node.agent("default.former-1").unwrap();
    assert_echoes(&heir, bob.did()).await;
    until(async || bob.core().trust.stored_notice(former.did()).await.unwrap().is_some()).await;

    bob.update(AgentOptions::default().deny(heir.did())).await.unwrap();
    assert_eq!(refusal(&former, bob.did(), "echo").await, Some(Code::Refused));
    bob.forget(heir.did()).await.unwrap();
    assert_eq!(refusal(&heir, bob.did(), "echo").await, Some(Code::Refused));
    assert_eq!(bob.forget(heir.did()).await.unwrap_err().code(), Code::NotFound);
}

#[tokio::test]
async fn denying_a_new_key_keeps_the_denial_of_the_old_one() {
    let bob = Member::alone().await;
    let alice = bob.node.add_agent("alice", AgentOptions::default()).await.unwrap();
    bob.deny(alice.did()).await.unwrap();
    let heir = alice.rotate().await.unwrap();
    until(async || bob.core().trust.stored_notice(alice.did()).await.unwrap().is_some()).await;

    bob.deny(heir.did()).await.unwrap();
    let denied = || bob.state().profile().settings.policy.deny.clone();
    assert_eq!(denied(), [alice.did(), heir.did()].map(Who::Did).into());
    bob.forget(heir.did()).await.unwrap();
    assert!(denied().is_empty());
}

#[tokio::test]
async fn a_credential_counts_only_for_ten_minutes_after_a_holder_has_answered() {
    let host = Member::host().await;
    let owner = OwnerKey::generate(None);
    let bob = supplier(&host, buyers(&owner)).await;
    let alice = bob.node.add_agent("alice", AgentOptions::default()).await.unwrap();
    employ(&owner, &alice, "buyer").await;
    assert_echoes(&alice, bob.did()).await;

    let addresses = host.node.addresses();
    let home = host.stop().await;
    bob.core().trust.statuses.age_by(Duration::from_mins(9));
    assert_echoes(&alice, bob.did()).await;
    bob.core().trust.statuses.age_by(Duration::from_mins(2));
    assert_eq!(refusal(&alice, bob.did(), "echo").await, Some(Code::Unreachable));
    let explained = bob.explain(&alice.did().into(), Some("echo"), None).await.unwrap();
    assert!(!explained.allowed && explained.reason.contains("ten minutes"), "{explained:?}");

    // Mail waits, and is not refused.
    let sent = alice.send(bob.did(), Message::call("echo", &json!(7)).keep_reply()).await.unwrap();
    let caller = Claims::new(alice.did(), alice.state().profile().card.presentation.clone());
    let profile = bob.state().profile();
    let caller = caller.vet(&bob.core().trust, &profile.policy).await.unwrap();
    assert!(matches!(profile.access().admit(&caller), keryx_messaging::inbox::SenderStatus::Deferred(_)));
    let _host =
        Member::start_in(home, |node| addresses.iter().fold(node, |node, address| node.listen(address)))
            .await;
    assert_eq!(replied(&alice, bob.did(), sent.id).await.unwrap().result, 7);
}

#[tokio::test]
async fn the_only_holder_of_a_small_network_goes_by_its_own_notices() {
    let bob = Member::alone().await;
    let owner = OwnerKey::generate(None);
    bob.serve(echo()).await.unwrap();
    bob.allow(buyers(&owner)).await.unwrap();
    let alice = Member::new(|node| node.listen("none").join(&bob.address())).await.ready().await;
    employ(&owner, &alice, "buyer").await;
    assert_echoes(&alice, bob.did()).await;
    alice.node.publish(owner.revoke(alice.did(), Timestamp::now())).await.unwrap();
    until(async || bob.core().trust.statuses.known(alice.did()).is_err()).await;
}

#[tokio::test]
async fn a_revoked_key_does_not_get_its_first_request_into_an_open_agent() {
    let host = Member::host().await;
    let bob = supplier(&host, Who::Anyone).await;
    let thief = keryx_identity::AgentKey::generate();
    host.node.publish(Notice::revocation(&thief, thief.did(), Timestamp::now())).await.unwrap();
    let first = Claims::none(thief.did()).vet(&bob.core().trust, &bob.state().profile().policy).await;
    assert_eq!(first.unwrap_err().code(), Code::Revoked);
}
