//! A durable call that cannot run holds up no other.

use keryx_messaging::inbox;

use super::*;
use crate::Message;

#[tokio::test]
async fn an_unreadable_call_is_stepped_over() {
    let bob = Member::alone().await;
    let did = bob.did();
    let damage = bob.core().store.write(move |txn| {
        txn.set([&[0x29], did.as_bytes().as_slice(), &0u64.to_be_bytes()].concat(), Some(vec![0xff]));
        Ok(inbox::call(txn, did, 0).is_err())
    });
    assert!(damage.await.unwrap());
    // This takes the damaged row's order, so that the call does not overwrite it.
    bob.send(did, "first").await.unwrap();
    bob.receive(1).await;

    let call =
        bob.send(bob.open_with(echo()).await, Message::call("echo", &json!(1)).keep_reply()).await.unwrap();
    assert_eq!(replied(&bob, did, call.id).await.unwrap().result, 1);
}
