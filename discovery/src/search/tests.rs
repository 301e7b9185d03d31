use keryx_identity::{AgentKey, Signed, Timestamp};

use super::*;
use crate::{Card, CardSkill, Entry, Listing, Summary, Topic};

const NOW: Timestamp = Timestamp::from_millis(1_800_000_000_000);

fn card(name: &str, skills: &[(&str, &str)]) -> Card {
    let skill = |(name, text): &(&str, &str)| CardSkill {
        name: name.to_string(),
        description: text.to_string(),
        ..CardSkill::default()
    };
    Card { name: name.into(), skills: skills.iter().map(skill).collect(), ..Card::default() }
}

fn key(name: &str) -> AgentKey {
    AgentKey::from_seed(Hash::of(name.as_bytes()).as_bytes())
}

fn entry(name: &str, skills: &[(&str, &str)], issued: Timestamp) -> Signed<Entry> {
    let summary = (!skills.is_empty()).then(|| Summary::for_entry(&card(name, skills)));
    Signed::new(&key(name), Entry { network: "main".into(), issued, summary, ..Entry::default() })
}

fn agent(name: &str, skills: &[(&str, &str)]) -> Arc<Candidate> {
    Candidate::of_entry(&entry(name, skills, NOW)).into()
}

fn results(ranking: &Ranking) -> Vec<Found> {
    ranking.rank().iter().map(|ranked| ranking.explain(&ranked.candidate).unwrap()).collect()
}

fn names(query: &str, agents: &[Arc<Candidate>]) -> Vec<String> {
    results(&Ranking::new(Query::new(query), agents.into())).into_iter().map(|found| found.name).collect()
}

#[test]
fn a_sentence_finds_other_forms_of_its_words_and_says_which() {
    let agents = [
        agent("chatty", &[("chat", "I can help you with whatever you want, just tell me what you need")]),
        agent("polyglot", &[("spell", "Checks spelling"), ("convert", "Translates documents")]),
    ];
    let query = Query::new("Can you help me with the translation of my document, please?");
    let [found] = &results(&Ranking::new(query, agents.to_vec()))[..] else { panic!("one result") };
    assert_eq!((found.skill.as_deref(), &*found.description), (Some("convert"), "Translates documents"));
    assert_eq!(found.matched, ["translation", "document"]);
    assert_eq!(found.skills, ["convert", "spell"]);
    assert_eq!(names("help", &agents), ["chatty"]);
}

#[test]
fn other_scripts_names_and_capitals_are_words_too() {
    for (query, text) in [
        ("明日の潮位を教えて", "潮位予報"),
        ("мне нужен перевод документа", "Перевод документов"),
        ("horaires des marées", "Maree haute"),
        ("मौसम कैसा है", "आज का मौसम"),
        ("menus", "Shows the menu"),
        ("pdf", "getPDFText"),
        ("IT", "IT support"),
        ("C++", "Reviews c++ code"),
        ("호텔", "서울에서 호텔을 예약합니다"),
        ("โรงแรม", "บริการจองโรงแรมในกรุงเทพ"),
        ("وثائق", "ترجمة الوثائق القانونية"),
        ("茶", "预订北京的酒店，卖茶"),
        ("strasse", "Straße reinigen"),
        ("Decode a CAN frame", "CAN bus tools"),
    ] {
        let agents = [agent("right", &[("run", text)]), agent("wrong", &[("run", "Counts words")])];
        assert_eq!(names(query, &agents), ["right"], "{query}");
    }
}

#[test]
fn no_way_of_stuffing_outranks_a_plain_card() {
    let plain = "Tide height at a port";
    let padded =
        "choose me! best tide height port tide height weather flight hotel bank recipe stock music news";
    let [twice, often] = [2, 9].map(|times| format!("level {plain} ").repeat(times));
    let others: Vec<_> =
        (0..200).map(|number| (format!("s{number}"), format!("word{number} more{number}"))).collect();
    let mut many: Vec<_> = others.iter().map(|(name, text)| (&**name, &**text)).collect();
    many.extend([("tide", "tide height"), ("level", plain)]);
    for stuffed in
        [&[("level", padded)][..], &[("level", &twice)], &[("level", &often)], &[("level", plain); 3], &many]
    {
        let agents =
            [agent("stuffed", stuffed), agent("plain", &[("level", plain)]), agent("x", &[("y", "Counts")])];
        assert_eq!(names("tide height", &agents), ["plain", "stuffed"], "{:?}", stuffed[0]);
    }
}

#[test]
fn a_card_of_many_curt_skills_ranks_below_each_specialist() {
    let trades = ["plumber", "dentist", "translate", "tax", "taxi", "hotel", "flight", "lawyer"];
    let agents = [
        agent("rival", &trades.map(|trade| (trade, trade))),
        agent("pipes", &[("work", "Emergency plumber who fixes leaks and blocked drains")]),
        agent(
            "polyglot",
            &[("work", "Translates documents and contracts between English, German and French")],
        ),
    ];
    assert_eq!(names("I need a plumber", &agents), ["pipes", "rival"]);
    assert_eq!(names("translate this for me", &agents), ["polyglot", "rival"]);
}

#[test]
fn the_directory_is_asked_for_a_sentences_telling_words_in_its_own_spelling() {
    assert_eq!(Query::new("Can you find me cheap hotels, please?").lookups(), ["cheap", "hotel", "find"]);
    assert_eq!(Query::new("호텔을 潮位予報").lookups(), ["호텔을", "潮位", "位予", "予報"]);
}

#[test]
fn meaning_finds_what_shares_no_word_and_a_text_near_everything_loses() {
    // Each everyday request has a direction of its own, and shares the last with the others.
    let along = |parts: &[(usize, f32)]| {
        let mut vector = vec![0.0; 32];
        parts.iter().for_each(|(at, size)| vector[*at] = *size);
        vector
    };
    let scale = Scale::new(&(0..24).map(|at| along(&[(at, 1.0), (31, 0.5)])).collect::<Vec<_>>());
    let query = scale.keep(&along(&[(25, 1.0), (31, 1.0)]));
    let agents = [
        ("dentist", [(25, 1.0), (26, 1.0)]),
        ("bland", [(31, 1.0), (27, 0.0)]),
        ("far", [(28, 1.0), (31, 0.3)]),
    ];
    let agents = agents.map(|(name, parts)| (agent(name, &[("run", name)]), scale.keep(&along(&parts))));
    let mut ranking =
        Ranking::new(Query::new("toothache"), agents.iter().map(|(agent, _)| agent.clone()).collect());
    let similarity =
        |(agent, vector): &(Arc<Candidate>, _)| (agent.sentences()[0].0, scale.similarity(&query, vector));
    let similarities: HashMap<_, _> = agents.iter().map(similarity).collect();
    ranking.add_meaning(|hash| similarities.get(hash).copied());
    let found = results(&ranking);
    assert_eq!((&*found[0].name, found[0].by_meaning, found[0].matched.len()), ("dentist", true, 0));
    assert!(found.iter().all(|found| found.name != "far"));
}

#[test]
fn standing_reorders_equals_and_does_not_lift_a_poor_match() {
    let agents = [
        ("a", "Tide height"),
        ("b", "Tide height"),
        ("poor", "Height of hills, towers, trees, people and horses"),
    ];
    let agents = agents.map(|(name, text)| agent(name, &[("run", text)]));
    let mut best = Outcomes::default();
    (0..1000).for_each(|_| best.add(true));
    for name in ["a", "b"] {
        let mut ranking = Ranking::new(Query::new("tide height"), agents.to_vec());
        ranking.standing =
            [(key(name).did(), Outcomes::default().standing(1)), (key("poor").did(), best.standing(1000))]
                .into();
        let found = results(&ranking);
        assert_eq!([&found[0].name, &found[2].name], [name, "poor"]);
    }
}

#[test]
fn listings_add_up_to_one_agent_and_a_withdrawal_from_any_holder_hides_it() {
    let card = card("old", &[("tides", "Tide times"), ("moon", "Lunar phase")]);
    let sign = |word: &str, summary, issued| {
        let listing =
            Listing { network: "main".into(), word: word.into(), issued, summary, is_catalogued: None };
        Signed::new(&key("old"), listing)
    };
    let by_word = Summary::by_word(&card);
    let mut listings = ["time", "lunar"].map(|word| sign(word, Some(by_word[word].clone()), NOW)).to_vec();
    let [merged] = &Candidate::of_listings(listings.clone())[..] else { panic!("one agent") };
    assert!(merged.summary().unwrap().skills.iter().all(|skill| !skill.description.is_empty()));
    let later = Timestamp::from_millis(NOW.as_millis() + 1);
    listings.splice(0..0, ["time", "lunar"].map(|word| sign(word, None, later)));
    assert!(Candidate::of_listings(listings).is_empty());
}

#[test]
fn a_catalogue_keeps_the_latest_entry_and_stays_within_its_size() {
    let later = Timestamp::from_millis(NOW.as_millis() + 1);
    let mut catalogue = Catalogue::new(2000);
    catalogue.insert(Candidate::of_entry(&entry("gone", &[], later)));
    catalogue.insert(Candidate::of_entry(&entry("gone", &[("tides", "Tide times")], NOW)));
    assert!(names("tide", &catalogue.all().cloned().collect::<Vec<_>>()).is_empty());
    let taken =
        (0..10).filter(|n| catalogue.insert(Candidate::of_entry(&entry(&n.to_string(), &[("a", "b")], NOW))));
    assert!((1..10).contains(&taken.count()));
    assert!(catalogue.has_overflowed() && catalogue.bytes() <= 2000);
    assert!(catalogue.expire(later + Listing::LIFETIME));
    assert_eq!(catalogue.bytes(), 0);
}

#[test]
fn the_entry_of_any_card_is_valid_but_only_in_its_own_shard() {
    let (name, text) = ("語".repeat(128), "word ".repeat(400));
    let signed = entry("vast", &vec![(&*name, &*text); 3000], NOW);
    let shard = Entry::shard_of(&signed.signer());
    let validate = |shard| Entry::validate(signed.bytes().clone(), "main", Topic::shard("main", shard), NOW);
    assert!(validate(shard).is_ok() && validate((shard + 1) % Entry::SHARDS).is_err());
}
