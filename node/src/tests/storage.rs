//! What bridges keep.

use keryx_identity::AgentKey;

use super::*;
use crate::{Code, Limits};

#[tokio::test]
async fn a_caller_that_floods_the_storage_loses_only_its_own_oldest_rows() {
    let bob =
        Member::new(|node| node.listen("none").limits(Limits { bridge_bytes: 64_000, ..Limits::default() }))
            .await;
    let storage = bob.storage();
    let filler = "x".repeat(1000);
    let caller = || storage.charged_to(AgentKey::generate().did());
    let alice = caller();
    let eve = caller();
    alice.put("rows", "hers", None, filler.clone()).await.unwrap();
    // Writing to another's row does not make it one's own.
    eve.update::<String>("rows", "hers", None, |row| row).await.unwrap();
    for number in 0..100 {
        eve.put("rows", &number.to_string(), None, filler.clone()).await.unwrap();
    }
    let has = async |key| storage.get::<String>("rows", key).await.unwrap().is_some();
    assert_eq!([has("hers").await, has("0").await, has("99").await], [true, false, true]);

    let mut refusal = None;
    for number in 100..200 {
        refusal = caller().put("rows", &number.to_string(), None, filler.clone()).await.err();
    }
    assert_eq!(refusal.map(|error| error.code()), Some(Code::StorageFull));
    storage.put("rows", "the operator's", None, filler).await.unwrap();
    assert!(has("hers").await && has("100").await);
}
