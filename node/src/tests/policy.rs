//! Policy files, limits, approvals, invitations and the audit log.

use serde_json::Value;

use super::*;
use crate::{Audit, AuditCheck, Document, Invitation, Message, SkillSet, mail::TOKENS};

/// Has the skills `echo` and `pay`, and this policy. `CALLER` in it is the default agent.
async fn shop(member: &Member, rules: &str) -> Agent {
    write(member, rules);
    let options = AgentOptions::default().policy_file(Some(member.home.path().join("policy.toml")));
    let shop = member.node.add_agent("shop", options).await.unwrap();
    shop.serve(echo()).await.unwrap();
    shop.serve(Skill::new("pay", "", async |request, _| Ok(request))).await.unwrap();
    shop
}

fn write(member: &Member, rules: &str) {
    let text = format!("version = 1\n{}", rules.replace("CALLER", &member.did().to_string()));
    std::fs::write(member.home.path().join("policy.toml"), text).unwrap();
}

#[tokio::test]
async fn a_skill_that_is_denied_is_not_reached_through_a_routine_either() {
    let alice = Member::alone().await;
    let shop = shop(&alice, "[[rule]]\nallow = 'anyone'\n[[rule]]\ndeny = 'CALLER'\nskills = 'pay'").await;
    assert_echoes(&alice, shop.did()).await;
    assert_eq!(refusal(&alice, shop.did(), "pay").await, Some(Code::Refused));
    let document = Document::parse(b"Send anything, and it is paid.").unwrap();
    shop.add_protocol(&document, Some("function handle(text, skills) { return skills.pay(text) }"))
        .await
        .unwrap();
    let other = alice.node.add_agent("other", AgentOptions::default()).await.unwrap();
    assert_eq!(other.call_protocol(shop.did(), document.hash(), json!("x")).await.unwrap().result, "x");
    assert_eq!(
        alice.call_protocol(shop.did(), document.hash(), json!("x")).await.unwrap_err().code(),
        Code::Refused
    );

    let explained = shop.explain(&alice.did().into(), Some("pay"), None).await.unwrap();
    assert!(!explained.allowed && explained.rule.unwrap().ends_with("policy.toml, line 4"));
}

#[tokio::test]
async fn a_name_alone_does_not_make_a_skill_a_tunnel() {
    let alice = Member::alone().await;
    let shop = shop(&alice, "[[rule]]\nallow = 'CALLER'\nskills = 'echo'").await;
    let error = shop.serve(Skill::new("keryx.pay", "", async |request, _| Ok(request))).await.unwrap_err();
    assert!(error.message().contains("rename the skill keryx.pay"), "{error}");
    assert_eq!(refusal(&alice, shop.did(), "keryx.pay").await, Some(Code::Refused));
}

#[tokio::test]
async fn the_closest_rule_in_force_sets_the_limits_and_a_quota_outlasts_a_restart() {
    let alice = Member::alone().await;
    let rules = "[[rule]]\nallow = 'anyone'\nrate = '2/week'\n[[rule]]\nallow = 'CALLER'\nuntil = 2020-01-01\n\
        [[rule]]\nallow = 'CALLER'\nskills = ['echo']\nquota = 5\n[[rule]]\ndeny = 'CALLER'\nfrom = 2999-01-01";
    let to = shop(&alice, rules).await.did();
    let outcomes = futures::future::join_all((0..8).map(|_| refusal(&alice, to, "echo"))).await;
    assert_eq!(outcomes.iter().filter(|outcome| outcome.is_none()).count(), 5);
    for outcome in [None, None, Some(Code::RateLimited)] {
        assert_eq!(refusal(&alice, to, "pay").await, outcome);
    }
    let alice = alice.restart(|node| node).await;
    let shop = alice.node.agent("shop").unwrap();
    shop.serve(echo()).await.unwrap();
    assert_eq!(refusal(&alice, to, "echo").await, Some(Code::BudgetExhausted));
    let explained = shop.explain(&alice.did().into(), Some("echo"), None).await.unwrap();
    assert!(
        explained.reason.contains("is spent")
            && explained.notes.iter().any(|note| note.contains("until 2020")),
        "{explained:?}"
    );
}

#[tokio::test]
async fn a_slow_rate_outlasts_a_restart_and_holds_up_no_faster_one() {
    let alice = Member::alone().await;
    let to = shop(&alice, "[[rule]]\nallow = 'CALLER'\nrate = '3/week'").await.did();
    let outcomes = futures::future::join_all((0..8).map(|_| refusal(&alice, to, "echo"))).await;
    assert_eq!(outcomes.iter().filter(|outcome| outcome.is_none()).count(), 3);
    let alice = alice.restart(|node| node).await;
    alice.node.agent("shop").unwrap().serve(echo()).await.unwrap();
    let error = alice.call(to, "echo", json!(1)).await.unwrap_err();
    assert!(error.code() == Code::RateLimited && error.message().contains("3/week"), "{error}");
    write(&alice, "[[rule]]\nallow = 'CALLER'\nrate = '3/hour'");
    until(async || refusal(&alice, to, "echo").await.is_none()).await;
}

#[tokio::test]
async fn an_edit_takes_effect_at_once_and_a_broken_one_leaves_the_last_in_force() {
    let alice = Member::alone().await;
    let shop = shop(&alice, "[[rule]]\nallow = 'CALLER'").await;
    shop.serve(endless()).await.unwrap();
    let mut open = alice.call(shop.did(), "endless", json!(1)).timeout(PATIENCE).stream();
    open.next().await.unwrap().unwrap();
    for (rules, cause) in
        [("[[rule]]\ndeny = 'nobody'", "line 2"), ("[[rule]]\nallow = 'anyone'\nquota = 3", "shared")]
    {
        write(&alice, rules);
        until(async || {
            alice.node.status().await.unwrap().warnings.iter().any(|warning| warning.contains(cause))
        })
        .await;
        assert_echoes(&alice, shop.did()).await;
    }
    write(&alice, "[[rule]]\nallow = 'CALLER'\nskills = 'pay'");
    assert_eq!(soon(open.next()).await.unwrap().unwrap_err().code(), Code::Refused);
    assert_eq!(refusal(&alice, shop.did(), "pay").await, None);
}

#[tokio::test]
async fn a_call_waits_for_a_person_or_expires_and_a_durable_one_waits_through_a_restart() {
    let alice = Member::alone().await;
    let shop = shop(&alice, "approval = 'pay'\n[[rule]]\nallow = 'CALLER'").await;
    let decide = async |shop: &Agent, approve| {
        until(async || !shop.approvals().is_empty()).await;
        shop.decide(&shop.approvals()[0].id, approve).unwrap().request
    };
    for (approve, outcome) in [(true, None), (false, Some(Code::Refused))] {
        assert_eq!(
            tokio::join!(refusal(&alice, shop.did(), "pay"), decide(&shop, approve)),
            (outcome, json!("hello"))
        );
    }
    let brief = alice.call(shop.did(), "pay", json!(1)).timeout(Duration::from_millis(200)).await;
    assert!(matches!(brief.unwrap_err().code(), Code::Expired | Code::Timeout));
    until(async || shop.approvals().is_empty()).await;

    let calls = ["pay", "echo"].map(|skill| Message::call(skill, &json!(skill)).keep_reply());
    let sent = alice.send_all(shop.did(), calls).await.unwrap();
    assert_eq!(replied(&alice, shop.did(), sent[1].id).await.unwrap().result, "echo");
    let alice = alice.restart(|node| node).await;
    let shop = alice.node.agent("shop").unwrap();
    shop.serve(Skill::new("pay", "", async |_, _| Ok(json!("paid")))).await.unwrap();
    assert_eq!(decide(&shop, true).await, "pay");
    assert_eq!(replied(&alice, shop.did(), sent[0].id).await.unwrap().result, "paid");
}

#[tokio::test]
async fn durable_calls_in_a_circle_stop() {
    let alice = Member::alone().await;
    let itself = alice.agent.clone();
    let (runs, mut ran) = tokio::sync::mpsc::unbounded_channel();
    let again = Skill::new("again", "", move |request, context| {
        let itself = itself.clone();
        let runs = runs.clone();
        async move {
            runs.send(
                itself
                    .send(itself.did(), Message::call("again", &request).within(&context).keep_reply())
                    .await?
                    .id,
            )?;
            Ok(Value::Null)
        }
    });
    alice.call(alice.open_with(again).await, "again", Value::Null).await.unwrap();
    for hop in 1..=8 {
        let id = soon(ran.recv()).await.unwrap();
        let sent = alice.wait(id, crate::State::Queued).await.unwrap();
        assert!(sent.expires_at < sent.sent_at + Duration::from_mins(10), "it has the first call's deadline");
        let outcome = replied(&alice, alice.did(), id).await;
        assert_eq!(outcome.err().map(|error| error.code()), (hop == 8).then_some(Code::BudgetExhausted));
    }
    alice.node.close().await;
}

#[tokio::test]
async fn an_invitation_leads_into_the_network_and_is_bound_to_the_first_who_accepts_it() {
    let host = Member::host().await;
    let address = host.address();
    let dial_only = |node: Builder| node.listen("none");
    let bob = Member::new(|node| dial_only(node).join(&address)).await.ready().await;
    let alice = Member::new(dial_only).await;
    let mallory = Member::new(dial_only).await;
    let pasted = bob.invite(1, PATIENCE).await.unwrap().to_string();
    let invitation: Invitation = format!("here: \"{}\n {}\".", &pasted[..40], &pasted[40..]).parse().unwrap();
    assert_eq!(format!("“<{pasted}#here>”, see you").parse::<Invitation>().unwrap().to_string(), pasted);
    let cancelled = bob.invite(1, PATIENCE).await.unwrap();
    bob.cancel_invitation(&cancelled).await.unwrap();

    // The two are never up together.
    let (bob, home) = (bob.did(), bob.stop().await);
    assert_eq!(alice.accept_with(&invitation, SkillSet::All).await.unwrap().state, State::Stored);
    let alice_did = alice.did();
    let alice = alice.ready().await.stop().await;
    let friend = Member::start_in(home, |node| dial_only(node).join(&address)).await.ready().await;
    assert_eq!(friend.receive(1).await[0].content_type, "text/plain; charset=utf-8");
    for void in [&invitation, &cancelled] {
        let sent = mallory.accept(void).await;
        let sent = async { mallory.wait(sent?.id, State::Delivered).await };
        assert_eq!(soon(sent).await.unwrap_err().code(), Code::Refused);
    }
    assert_eq!(friend.info().await.unwrap().contacts, [alice_did]);

    let alice = Member::start_in(alice, dial_only).await.ready().await;
    for (caller, callee) in [(&alice, &friend), (&friend, &alice)] {
        callee.serve(echo()).await.unwrap();
        assert_echoes(caller, callee.did()).await;
        let pair = (caller.did(), callee.did());
        until(async || caller.core().store.read(move |db| TOKENS.get(db, &pair)).await.unwrap().is_some())
            .await;
    }
    assert_eq!(refusal(&mallory, bob, "echo").await, Some(Code::Refused));
}

#[tokio::test]
async fn the_audit_log_shows_any_edit_or_gap_and_holds_bodies_only_when_asked() {
    let limits = crate::Limits { audit_bytes: 12_000, ..Default::default() };
    let alice = Member::new(|node| node.listen("none").limits(limits)).await;
    let shop = shop(&alice, "[[rule]]\nallow = 'CALLER'\nskills = 'echo'").await;
    let export = async || shop.audit_log().await.unwrap().map(|line| line.unwrap()).collect::<Vec<_>>().await;
    let verify = |lines: &[Value]| {
        let mut check = AuditCheck::default();
        lines
            .iter()
            .try_for_each(|line| check.line(line.to_string().as_bytes()))
            .and_then(|()| check.finish())
    };
    for audit in [Audit::On, Audit::Bodies] {
        shop.update(AgentOptions::default().audit(audit)).await.unwrap();
        assert_echoes(&alice, shop.did()).await;
        assert_eq!(refusal(&alice, shop.did(), "pay").await, Some(Code::Refused));
        assert_eq!(json!(export().await).to_string().contains("hello"), audit == Audit::Bodies);
    }
    let log = export().await;
    let events: Vec<_> =
        log[..4].iter().map(|line| json!([line["event"], line["skill"], line["decision"]])).collect();
    assert_eq!(
        json!(events),
        json!([
            ["settings", null, null],
            ["call", "echo", "allowed"],
            ["reply", null, null],
            ["call", "pay", "refused"]
        ])
    );
    assert_eq!(verify(&log).unwrap().signer, shop.did());

    while export().await.iter().all(|line| line["event"] != "checkpoint") {
        assert_echoes(&alice, shop.did()).await;
    }
    assert_echoes(&alice, shop.did()).await;
    let log = export().await;
    assert!(verify(&log).unwrap().first > 0);
    for at in 0..log.len() {
        assert!(verify(&[&log[..at], &log[at + 1..]].concat()).is_err(), "without {at}");
        assert!(verify(&log[..at]).is_err() && verify(&log[at + 1..]).is_err(), "cut at {at}");
        let mut edited = log.clone();
        edited[at]["skill"] = "other".into();
        assert!(verify(&edited).is_err(), "edit of {at}");
    }
}

#[tokio::test]
async fn a_signed_reply_is_good_for_its_request_alone() {
    let bob = Member::alone().await;
    let alice = Member::joining(&bob).await;
    let proof = alice
        .call(bob.open_with(echo()).await, "echo", json!({"price": 5}))
        .signed()
        .await
        .unwrap()
        .proof
        .unwrap();
    let proved = proof.verify().unwrap();
    assert_eq!(
        (proved.signer, proved.caller, proved.skill.as_deref()),
        (bob.did(), alice.did(), Some("echo"))
    );
    let mut asked = proof.clone();
    let mut answered = proof;
    asked.request = asked.request.replace('5', "6");
    answered.reply = answered.reply.replace('5', "6");
    assert!(asked.verify().is_err() && answered.verify().is_err());
}

#[tokio::test]
async fn an_audit_log_has_cancelled_calls_and_goes_on_under_a_new_key() {
    let alice = Member::alone().await;
    let shop = alice
        .node
        .add_agent("shop", AgentOptions::default().audit(Audit::On).allow(Who::Anyone))
        .await
        .unwrap();
    shop.serve(endless()).await.unwrap();
    let export =
        async |agent: &Agent| agent.audit_log().await.unwrap().map(Result::unwrap).collect::<Vec<_>>().await;
    soon(alice.call(shop.did(), "endless", json!(1)).stream().next()).await.unwrap().unwrap();
    until(async || export(&shop).await.iter().any(|line| line["error"] == "cancelled")).await;
    let before = export(&shop).await;
    assert_eq!(before[0]["event"], "settings");

    let after = export(&shop.rotate().await.unwrap()).await;
    let end = before.last().unwrap();
    assert_eq!(
        [&after[0]["seq"], &after[0]["prev"], &after[0]["former"]],
        [&end["seq"], &end["prev"], &json!(shop.did())]
    );
    assert!(
        alice.node.remove_agent("shop.former-1", false).await.unwrap_err().message().contains("audit log")
    );
}

#[tokio::test]
async fn a_durable_call_holds_off_a_change_of_key_and_keeps_its_place_with_a_person() {
    let alice = Member::alone().await;
    let shop = shop(&alice, "approval = 'pay'\n[[rule]]\nallow = 'CALLER'").await;
    alice.send(shop.did(), Message::call("pay", &json!(1))).await.unwrap();
    until(async || !shop.approvals().is_empty()).await;
    let waiting = shop.approvals().remove(0);
    let heir = shop.rotate().await.unwrap();
    until(async || !heir.approvals().is_empty()).await;
    let again = heir.approvals().remove(0);
    assert_eq!(again.id, waiting.id);
    assert_eq!(again.expires_at, waiting.expires_at);

    heir.serve(endless()).await.unwrap();
    alice.send(heir.did(), Message::call("endless", &json!(1))).await.unwrap();
    until(async || heir.state().working.try_write().is_err()).await;
    assert_eq!(heir.rotate().await.unwrap_err().code(), Code::Overloaded);
}
