//! Rounds of one conversation that overlap, or are given up.

use futures::future::join_all;
use tokio::sync::Semaphore;

use super::*;

/// Asks where, then books unless it has a result, then says how many rounds it has heard.
async fn booking(gate: &Arc<Semaphore>) -> Server {
    let bob = Server::new(|asked| match asked.said().len() {
        1 => Says::Call("ask_caller", json!({"question": "Where?"})),
        _ if !asked.results().iter().any(Value::is_object) => Says::Call("book", json!({})),
        rounds => Says::Text(rounds.to_string()),
    })
    .await;
    let runs = bob.runs.clone();
    let gate = gate.clone();
    let book = move |request, _| {
        runs.lock().push(request);
        let gate = gate.clone();
        async move { Ok(json!({"booked": gate.acquire().await.is_ok()})) }
    };
    bob.serve(Skill::new("book", "Books a room", book)).await.unwrap();
    bob
}

#[tokio::test]
async fn rounds_at_the_same_moment_take_turns() {
    let bob = booking(&Arc::new(Semaphore::new(8))).await;
    let alice = Member::joining(&bob).await;
    let id = alice.ask(bob.did(), "A room").await.unwrap().conversation.unwrap();
    let answers = join_all((0..4).map(|_| alice.ask(bob.did(), "Oslo").conversation(id).into_future())).await;
    let mut heard: Vec<_> = answers.into_iter().map(|answer| answer.unwrap().result).collect();
    heard.sort_by_key(Value::to_string);
    assert_eq!(heard, ["2", "3", "4", "5"]);
    assert_eq!(bob.runs.lock().len(), 1);
}

#[tokio::test]
async fn a_round_that_is_given_up_while_its_skill_runs_is_remembered() {
    let gate = Arc::new(Semaphore::new(0));
    let bob = booking(&gate).await;
    let alice = Member::joining(&bob).await;
    let id = alice.ask(bob.did(), "A room").await.unwrap().conversation.unwrap();
    tokio::select! {
        answer = alice.ask(bob.did(), "Oslo").conversation(id) => panic!("{answer:?}"),
        () = until(async || bob.runs.lock().len() == 1) => {}
    }
    soon(alice.ask(bob.did(), "Oslo").conversation(id).into_future()).await.unwrap();
    assert_eq!(bob.runs.lock().len(), 1);
    assert!(bob.model.asked().pop().unwrap().body.to_string().contains("may have had its effect"));
}
