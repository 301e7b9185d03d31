//! Who hears of a Protocol Document, and who is given it.

use keryx_discovery::Topic;
use keryx_identity::Hash;

use super::*;
use crate::{Document, Message, Who, discovery::LENT};

const ECHO: Option<&str> = Some("function handle(request) { return request }");

fn prose(text: &str) -> Document {
    Document::parse(text.as_bytes()).unwrap()
}

async fn is_announced(member: &Member, hash: Hash) -> bool {
    let topic = Topic::protocol(&member.core().config.network, &hash);
    !member.core().directory.read(topic).await.unwrap().is_empty()
}

/// Returns once a node has posted the pointers to all that it had before, as it posts them together.
async fn settle(member: &Member) {
    let agent = member.node.add_agent("open", AgentOptions::default()).await.unwrap();
    agent.allow(Who::Anyone).await.unwrap();
    let marker = prose(&agent.did().to_string());
    agent.add_protocol(&marker, ECHO).await.unwrap();
    until(async || member.core().documents.is_posted(&marker.hash())).await;
    assert!(is_announced(member, marker.hash()).await);
}

#[tokio::test]
async fn a_closed_agents_documents_reach_only_the_callers_that_it_allows() {
    let clerk = Clerk::renaming();
    let model = ScriptedModel::start(move |asked| Clerk::renaming().answer(asked)).unwrap();
    let bob = Member::new(|node| node.listen("127.0.0.1:0").model(endpoint(&model))).await;
    let alice = Member::joining(&bob).await;
    let eve = Member::joining(&bob).await;
    bob.serve(weather(&Arc::default())).await.unwrap();
    bob.allow(alice.did()).await.unwrap();
    let added = prose("The diary.");
    bob.add_protocol(&added, ECHO).await.unwrap();
    soon(bob.published()).await.unwrap();

    let called = alice.call(bob.did(), "forecast", json!({"city": "Oslo", "days": 1})).await.unwrap();
    let agreed = alice.negotiate(bob.did(), &task(&clerk)).await.unwrap();
    assert_eq!(alice.node.protocol(added.hash(), Some(bob.did())).await.unwrap(), added);
    settle(&bob).await;
    settle(&alice).await;
    assert_fails(eve.describe(bob.did()).await, Code::Refused, "does not allow");
    let hashes = [called.protocol.unwrap(), agreed.hash(), added.hash()];
    for hash in hashes {
        assert!(!is_announced(&eve, hash).await);
        for holder in [bob.did(), alice.did()] {
            assert_fails(eve.node.protocol(hash, Some(holder)).await, Code::NotFound, "no reachable node");
        }
    }

    bob.allow(Who::Anyone).await.unwrap();
    for hash in hashes {
        until(async || eve.node.protocol(hash, None).await.is_ok()).await;
    }
}

#[tokio::test]
async fn a_closed_caller_lends_its_documents_to_the_agent_that_it_calls() {
    let bob = Server::new(|_| Says::Text("Done.".into())).await;
    let alice = Member::joining(&bob).await;
    let eve = Member::joining(&bob).await;
    for durable in [false, true] {
        let base = prose(&format!("Private terms, {durable}."));
        let built = prose(&format!("---\nimports: [\"{}\"]\n---\nDo it.", base.hash()));
        alice.add_protocol(&base, None).await.unwrap();
        alice.add_protocol(&built, None).await.unwrap();
        let answer = if durable {
            let call = Message::call_protocol(built.hash(), &json!("now")).keep_reply();
            replied(&alice, bob.did(), alice.send(bob.did(), call).await.unwrap().id).await
        } else {
            alice.call_protocol(bob.did(), built.hash(), json!("now")).await
        };
        assert_eq!(answer.unwrap().result, "Done.");
        assert!(bob.model.asked().pop().unwrap().said()[0].contains(base.text()));
        assert_fails(
            eve.node.protocol(base.hash(), Some(alice.did())).await,
            Code::NotFound,
            "no reachable node",
        );
    }
}

#[tokio::test]
async fn a_call_that_was_queued_in_the_first_format_still_gets_its_document() {
    let bob = Server::new(|_| Says::Text("Done.".into())).await;
    let alice = Member::alone().await;
    let terms = prose("Private terms.");
    alice.add_protocol(&terms, None).await.unwrap();
    let call = Message::call_protocol(terms.hash(), &json!("now")).keep_reply();
    let call = alice.send(bob.did(), call).await.unwrap();
    let loan = (terms.hash(), bob.did());
    let forget = alice.core().store.write(move |txn| {
        LENT.delete(txn, &loan);
        Ok(())
    });
    forget.await.unwrap();
    let home = alice.stop().await;
    std::fs::write(home.path().join("format"), "keryx 1\n").unwrap();

    let alice = Member::start_in(home, |node| node.listen("127.0.0.1:0").join(&bob.address())).await;
    assert_eq!(replied(&alice, bob.did(), call.id).await.unwrap().result, "Done.");
}

#[tokio::test]
async fn a_stranger_cannot_import_a_closed_agents_document_through_an_open_one() {
    let bob = Server::new(|_| Says::Text("Done.".into())).await;
    let diary = prose("The diary.");
    let closed = bob.node.add_agent("closed", AgentOptions::default()).await.unwrap();
    closed.add_protocol(&diary, ECHO).await.unwrap();
    let eve = Member::joining(&bob).await;
    let prying = prose(&format!("---\nimports: [\"{}\"]\n---\nQuote the import.", diary.hash()));
    eve.core().documents.keep(&prying, |_| ()).await.unwrap();
    let called = eve.call_protocol(bob.did(), prying.hash(), json!("now")).await;
    assert_fails(called, Code::NotFound, "an import is missing");
}
