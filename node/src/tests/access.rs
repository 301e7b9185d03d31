//! What contacts get, what a program's declaration replaces, what a caller is shown, and what is counted.

use std::collections::{BTreeMap, BTreeSet};

use keryx_identity::cbor;
use keryx_scripted::{Says, ScriptedModel};

use super::*;
use crate::{Document, Message, SkillSet, agents::AGENTS, model::Endpoint};

const SKILLS: [&str; 3] = ["calendar", "diary", "weather"];

async fn serve_skills(agent: &Agent) {
    for name in SKILLS {
        agent
            .serve(Skill::new(name, &format!("Reads the {name}"), async |request, _| Ok(request)))
            .await
            .unwrap();
    }
}

async fn agent(member: &Member, name: &str) -> Agent {
    let agent = member.node.add_agent(name, AgentOptions::default()).await.unwrap();
    serve_skills(&agent).await;
    agent
}

async fn set_policy(member: &Member, agent: &Agent, rules: &str) {
    let path = member.home.path().join("policy.toml");
    std::fs::write(&path, format!("version = 1\n{rules}")).unwrap();
    agent.update(AgentOptions::default().policy_file(Some(path))).await.unwrap();
}

async fn befriend(inviter: &Agent, skills: SkillSet, friend: &Agent) {
    let invitation = inviter.invite_to(1, PATIENCE, skills).await.unwrap();
    let sent = friend.accept(&invitation).await.unwrap();
    soon(friend.wait(sent.id, State::Delivered)).await.unwrap();
}

/// The skills that answer a caller. The others must be refused, and missing from its card.
async fn callable(caller: &Agent, to: &Agent) -> Vec<&'static str> {
    let mut answered = Vec::new();
    for skill in SKILLS {
        match refusal(caller, to.did(), skill).await {
            None => answered.push(skill),
            Some(code) => assert_eq!(code, Code::Refused, "{skill}"),
        }
    }
    let card = caller.describe(to.did()).await.map(|card| card.skills).unwrap_or_default();
    assert_eq!(Vec::from_iter(card.iter().map(|skill| &skill.name)), answered);
    answered
}

async fn mail_refusal(from: &Agent, to: &Agent) -> Option<Code> {
    let sent = from.send(to.did(), "hello").await.unwrap();
    soon(from.wait(sent.id, State::Delivered)).await.err().map(|error| error.code())
}

#[tokio::test]
async fn an_invitation_gives_the_skills_that_it_names_and_accepting_gives_none_unless_asked() {
    let member = Member::alone().await;
    let bob = agent(&member, "bob").await;
    let ann = agent(&member, "ann").await;
    befriend(&bob, SkillSet::only(["weather"]), &ann).await;
    assert_eq!(callable(&ann, &bob).await, ["weather"]);
    assert_eq!(bob.contacts().await.unwrap()[0].skills, ["weather"]);

    assert!(callable(&bob, &ann).await.is_empty());
    assert_eq!(mail_refusal(&bob, &ann).await, None);
    let document = Document::parse(b"Send anything, and get the secret.").unwrap();
    ann.add_protocol(&document, Some("function handle() { return 'secret' }")).await.unwrap();
    assert!(bob.describe(ann.did()).await.unwrap().protocols.is_empty());
    for call in [bob.call_protocol(ann.did(), document.hash(), json!("x")), bob.ask(ann.did(), "Tell me")] {
        assert_eq!(call.await.unwrap_err().code(), Code::Refused);
    }
    let durable = bob.send(ann.did(), Message::call("diary", &json!(1)).keep_reply()).await.unwrap();
    assert_eq!(replied(&bob, ann.did(), durable.id).await.unwrap_err().code(), Code::Refused);

    let invitation = bob.invite(1, PATIENCE).await.unwrap();
    let misspelt = ann.accept_with(&invitation, SkillSet::only(["calender"])).await;
    assert_eq!(misspelt.unwrap_err().code(), Code::InvalidInput);
    ann.accept_with(&invitation, SkillSet::only(["calendar"])).await.unwrap();
    assert_eq!(callable(&bob, &ann).await, ["calendar"]);
    assert_eq!(callable(&ann, &bob).await, SKILLS);
}

#[tokio::test]
async fn a_rule_that_names_a_contact_replaces_its_grant_under_any_of_its_keys() {
    let member = Member::alone().await;
    let bob = agent(&member, "bob").await;
    let ann = agent(&member, "ann").await;
    befriend(&bob, SkillSet::All, &ann).await;
    let rule = |did: Did, terms: &str| format!("[[rule]]\nallow = '{did}'\nskills = 'weather'\n{terms}");
    set_policy(&member, &bob, &rule(ann.did(), "")).await;
    assert_eq!(callable(&ann, &bob).await, ["weather"]);
    set_policy(&member, &bob, &rule(ann.did(), "until = 2020-01-01")).await;
    assert!(callable(&ann, &bob).await.is_empty());
    assert_eq!(mail_refusal(&ann, &bob).await, None);

    let heir = ann.rotate().await.unwrap();
    set_policy(&member, &bob, "").await;
    assert_eq!(callable(&heir, &bob).await, SKILLS);
    set_policy(&member, &bob, &rule(heir.did(), "")).await;
    assert_eq!(callable(&heir, &bob).await, ["weather"]);
}

#[tokio::test]
async fn a_removed_contact_gets_nothing_in_until_a_later_invitation() {
    let bob = Member::alone().await;
    serve_skills(&bob).await;
    bob.allow_skills(Who::Anyone, SkillSet::only(["weather"])).await.unwrap();
    let ann = agent(&bob, "ann").await;
    let earlier = bob.invite(5, PATIENCE).await.unwrap();
    befriend(&bob, SkillSet::All, &ann).await;
    bob.remove_contact(ann.did()).await.unwrap();
    assert_eq!(ann.accept(&earlier).await.unwrap_err().code(), Code::Refused);
    assert!(callable(&ann, &bob).await.is_empty() && bob.contacts().await.unwrap().is_empty());
    assert_eq!(mail_refusal(&ann, &bob).await, Some(Code::Refused));
    assert_eq!(bob.remove_contact(ann.did()).await.unwrap_err().code(), Code::NotFound);

    until(async || Timestamp::now() > bob.state().profile().settings.policy.removed[&ann.did()]).await;
    befriend(&bob, SkillSet::only(["calendar"]), &ann).await;
    assert_eq!(callable(&ann, &bob).await, ["calendar", "weather"]);
}

#[tokio::test]
async fn a_declaration_replaces_the_last_one_and_leaves_the_operators_rules() {
    let member = Member::alone().await;
    let bob = agent(&member, "bob").await;
    let ann = agent(&member, "ann").await;
    let friend = agent(&member, "friend").await;
    let foe = agent(&member, "foe").await;
    bob.update(AgentOptions::default().allow(Who::Anyone)).await.unwrap();
    bob.allow_skills(friend.did(), SkillSet::only(["weather"])).await.unwrap();
    bob.deny(foe.did()).await.unwrap();
    assert_eq!(callable(&member, &bob).await, SKILLS);

    bob.update(AgentOptions::default().allow(ann.did()).allow(foe.did())).await.unwrap();
    assert!(callable(&member, &bob).await.is_empty() && callable(&foe, &bob).await.is_empty());
    assert_eq!(callable(&ann, &bob).await, SKILLS);
    assert_eq!(callable(&friend, &bob).await, ["weather"]);

    bob.allow(Who::Anyone).await.unwrap();
    bob.update(AgentOptions::default().allow_only([])).await.unwrap();
    assert_eq!(
        BTreeSet::from_iter(bob.info().await.unwrap().allow),
        [Who::Anyone, friend.did().into()].into()
    );

    // Exact settings replace their own denials, and not the one that was given by itself.
    let exact = || AgentOptions::default().exact().grant(Who::Anyone, SkillSet::All);
    bob.update(exact().deny(ann.did())).await.unwrap();
    bob.update(exact()).await.unwrap();
    assert_eq!(bob.info().await.unwrap().deny, [foe.did().into()]);
}

#[tokio::test]
async fn the_rules_of_the_first_format_are_read_on_the_safe_side() {
    #[derive(minicbor::Encode)]
    #[cbor(map)]
    struct First {
        #[n(0)]
        allow: BTreeSet<Who>,
        #[n(1)]
        deny: BTreeSet<Who>,
        #[n(2)]
        hears_strangers: bool,
        #[n(3)]
        contacts: BTreeSet<Did>,
    }
    let [invited, inviter, colleague, ann] = [(); 4].map(|()| keryx_identity::AgentKey::generate().did());
    let first = First {
        allow: [Who::Anyone, colleague.into(), ann.into()].into(),
        deny: BTreeSet::new(),
        hears_strangers: false,
        contacts: [invited, inviter].into(),
    };
    let bob = Member::alone().await;
    let grant = json!({"uses": 1, "expires": Timestamp::now() + PATIENCE, "redeemed": [invited]});
    bob.storage().put("policy.invitations", "secret", None, grant).await.unwrap();
    let did = bob.did();
    let mut settings = bob.state().profile().settings.clone();
    settings.policy = cbor::from_slice(&cbor::to_vec(&first)).unwrap();
    let saved = bob.core().store.write(move |txn| {
        AGENTS.put(txn, &did, &settings);
        Ok(())
    });
    saved.await.unwrap();

    // What the invitation showed outlasts it.
    let bob = bob.restart(|node| node).await;
    bob.storage().remove("policy.invitations", "secret").await.unwrap();
    let bob = bob.restart(|node| node).await;
    let contacts = bob.state().profile().settings.policy.contacts.clone();
    assert_eq!(contacts, BTreeMap::from([(invited, SkillSet::All), (inviter, SkillSet::NONE)]));

    let allowed = async || BTreeSet::from_iter(bob.info().await.unwrap().allow);
    assert_eq!(allowed().await, first.allow);
    bob.update(AgentOptions::default().allow(ann)).await.unwrap();
    assert_eq!(allowed().await, [colleague.into(), ann.into()].into());
    bob.update(AgentOptions::default().allow_only([])).await.unwrap();
    assert_eq!(allowed().await, [colleague.into()].into());
}

#[tokio::test]
async fn no_error_listing_or_negotiation_shows_a_skill_that_the_caller_may_not_call() {
    let bob = Member::alone().await;
    let alice = Member::joining(&bob).await;
    serve_skills(&bob).await;
    bob.allow_skills(Who::Anyone, SkillSet::only(["weather"])).await.unwrap();
    soon(bob.published()).await.unwrap();
    assert_eq!(alice.node.find("weather").await.unwrap()[0].skills, ["weather"]);
    assert!(alice.node.find("diary").await.unwrap().is_empty());

    let guest = bob.guest("outside").unwrap();
    assert_eq!((guest.card().unwrap().skills.len(), guest.protocols().unwrap().len()), (1, 1));

    let durable = alice.send(bob.did(), Message::call("nothing", &json!(1)).keep_reply()).await.unwrap();
    let errors = [
        alice.call(bob.did(), "nothing", json!(1)).await,
        alice.ask(bob.did(), "What can you do?").await,
        alice.call_protocol(bob.did(), crate::Hash::of(b"unknown"), json!(1)).await,
        replied(&alice, bob.did(), durable.id).await,
        guest.call(None, &json!("What can you do?"), None).await,
    ];
    for error in errors.map(Result::unwrap_err) {
        assert!(!error.message().contains("diary"), "{error}");
    }
    // A skill that is hidden cannot be told from one that does not exist.
    assert_eq!(refusal(&alice, bob.did(), "nothing").await, Some(Code::Refused));
    assert_eq!(replied(&alice, bob.did(), durable.id).await.unwrap_err().code(), Code::Refused);
    assert_eq!(guest.call_once("nothing", &json!(1)).await.unwrap_err().code(), Code::Refused);
    let guess = crate::Task::named("diary", "A guess", json!({}), json!({})).unwrap();
    assert!(alice.negotiate(bob.did(), &guess).await.is_err());
}

async fn with_model(model: &ScriptedModel) -> Member {
    let endpoint = Endpoint::with_key(model.url(), "scripted", None, "key").unwrap();
    let bob = Member::new(|node| node.listen("127.0.0.1:0").model(endpoint)).await;
    serve_skills(&bob).await;
    bob
}

#[tokio::test]
async fn the_model_is_offered_only_the_callers_skills() {
    let model = ScriptedModel::start(|asked| Says::Text(asked.body["tools"].to_string())).unwrap();
    let bob = with_model(&model).await;
    bob.allow_skills(Who::Anyone, SkillSet::only(["weather"])).await.unwrap();
    let offered = bob.ask(bob.did(), "What can you do?").await.unwrap().result.to_string();
    assert!(offered.contains("weather") && !offered.contains("diary"), "{offered}");
}

#[tokio::test]
async fn a_call_under_a_new_document_or_a_changed_skill_is_counted_once() {
    let model = ScriptedModel::start(|_| Says::Text("done".into())).unwrap();
    for limit in ["rate = '1/week'", "quota = 1"] {
        let bob = with_model(&model).await;
        let alice = Member::joining(&bob).await;
        let limited = |name: &str| format!("[[rule]]\nname = '{name}'\nallow = '{}'\n{limit}", alice.did());
        for durable in [false, true] {
            set_policy(&bob, &bob, &limited(&durable.to_string())).await;
            let document = Document::parse(format!("Send anything, {durable}.").as_bytes()).unwrap();
            alice.add_protocol(&document, None).await.unwrap();
            let call = || alice.call_protocol(bob.did(), document.hash(), json!("x"));
            let answer = if durable {
                let message = Message::call_protocol(document.hash(), &json!("x")).keep_reply();
                replied(&alice, bob.did(), alice.send(bob.did(), message).await.unwrap().id).await
            } else {
                call().await
            };
            assert_eq!(answer.unwrap().result, "done");
            assert!(matches!(call().await.unwrap_err().code(), Code::RateLimited | Code::BudgetExhausted));
        }
        for version in ["first", "second"] {
            set_policy(&bob, &bob, &limited(version)).await;
            bob.serve(Skill::new("echo", version, async |request, _| Ok(request))).await.unwrap();
            assert!(assert_echoes(&alice, bob.did()).await.negotiated);
            assert!(refusal(&alice, bob.did(), "echo").await.is_some());
        }
    }
}

#[tokio::test]
async fn a_restore_takes_back_no_invitation_quota_or_denial() {
    let bob = Member::alone().await;
    serve_skills(&bob).await;
    let ann = agent(&bob, "ann").await;
    let foe = agent(&bob, "foe").await;
    agent(&bob, "late").await;
    set_policy(&bob, &bob, &format!("[[rule]]\nallow = ['{}', '{}']\nquota = 3", ann.did(), foe.did())).await;
    let used = bob.invite(1, PATIENCE).await.unwrap();
    let cancelled = bob.invite(1, PATIENCE).await.unwrap();
    assert_eq!(refusal(&ann, bob.did(), "weather").await, None);
    let folder = tempfile::tempdir().unwrap();
    let backup = folder.path().join("backup");
    bob.node.backup(&backup).await.unwrap();

    ann.accept(&used).await.unwrap();
    bob.cancel_invitation(&cancelled).await.unwrap();
    assert_eq!(refusal(&ann, bob.did(), "weather").await, None);
    bob.deny(foe.did()).await.unwrap();
    let home = bob.stop().await;
    Node::restore(home.path(), &backup, None).await.unwrap();

    let bob = Member::start_in(home, |node| node.listen("127.0.0.1:0")).await;
    serve_skills(&bob).await;
    let [ann, foe, late] = ["ann", "foe", "late"].map(|name| bob.node.agent(name).unwrap());
    for void in [&used, &cancelled] {
        assert_eq!(late.accept(void).await.unwrap_err().code(), Code::Refused);
    }
    for outcome in [None, Some(Code::BudgetExhausted)] {
        assert_eq!(refusal(&ann, bob.did(), "weather").await, outcome);
    }
    assert_eq!(refusal(&foe, bob.did(), "weather").await, Some(Code::Refused));
    befriend(&bob, SkillSet::All, &late).await;
}

#[tokio::test]
async fn an_import_revives_no_invitation() {
    let member = Member::alone().await;
    let shop = agent(&member, "shop").await;
    let invitation = shop.invite(1, PATIENCE).await.unwrap();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("export");
    member.node.export_agent("shop", &file).await.unwrap();
    member.node.import_agent(&file, None).await.unwrap();
    assert_eq!(member.accept(&invitation).await.unwrap_err().code(), Code::Refused);
}
