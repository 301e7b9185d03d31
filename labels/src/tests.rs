use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::*;

const SSN: &str = "078-05-1120";

fn labels(names: &[&str]) -> Labels {
    Labels::new(names.iter().copied()).unwrap()
}

fn personal() -> Value {
    json!({"type": "string", "x-keryx-label": "personal"})
}

fn of_schema(schema: &Value) -> Places {
    Places::of_schema(schema, &[]).unwrap()
}

fn by_path(written: Value) -> Places {
    Places::deserialize(written).unwrap()
}

fn redacted(places: &Places, value: &Value) -> Value {
    let mut marks = places.mark(value);
    marks.add_repeats(value, &Value::Null);
    marks.redact(value, &Labels::NONE)
}

fn mask_for(stand_ins: &mut StandIns, places: &Places, value: &Value, key: u8, caller: &Clearance) -> Value {
    let source = Source::Skill("record".into());
    let view = View { key: [key; 32], source: &source, places, model: &Labels::NONE, caller };
    stand_ins.mask(value, &places.mark(value), &view).0
}

#[test]
fn a_label_is_found_wherever_a_schema_can_put_it() {
    let person = json!({"properties": {"ssn": personal()}});
    let node = json!({"properties": {"ssn": personal(), "next": {"$ref": "#/$defs/node"}}});
    for (schema, value) in [
        (personal(), json!(SSN)),
        (json!({"items": person}), json!([{"ssn": SSN}])),
        (json!({"prefixItems": [{}, person]}), json!([1, {"ssn": SSN}])),
        (json!({"additionalProperties": person}), json!({"a": {"ssn": SSN}})),
        (json!({"patternProperties": {"^a": personal()}}), json!({"a": SSN})),
        (json!({"propertyNames": personal()}), json!({SSN: 1})),
        (json!({"anyOf": [{"type": "null"}, person]}), json!({"ssn": SSN})),
        (json!({"if": {}, "then": person}), json!({"ssn": SSN})),
        (json!({"properties": {"default": person}}), json!({"default": {"ssn": SSN}})),
        (json!({"$ref": "#/$defs/node", "$defs": {"node": node}}), json!({"next": {"next": {"ssn": SSN}}})),
        (json!({"$ref": "#who", "$defs": {"p": {"$anchor": "who", "allOf": [person]}}}), json!({"ssn": SSN})),
        (person.clone(), json!(json!({"ssn": SSN}).to_string())),
        (person.clone(), json!(format!("ssn: {SSN}"))),
        (json!({"properties": {"snn": personal()}}), json!({"ssn": SSN})),
        (json!({"items": person}), json!([{"ssn": "other"}, {"SSN": SSN}])),
        (person.clone(), json!({"ssn": SSN, "note": format!("has {SSN}."), SSN: 1})),
    ] {
        let shown = redacted(&of_schema(&schema), &value).to_string();
        assert!(!shown.contains(SSN) && shown.contains("[withheld:personal]"), "{schema}: {shown}");
    }
    let value = json!({"ssn": SSN, "city": "Oslo"});
    assert_eq!(redacted(&of_schema(&person), &value), json!({"ssn": "[withheld:personal]", "city": "Oslo"}));
}

#[test]
fn a_schema_that_refers_to_itself_many_times_is_read_quickly_and_labelled_whole() {
    let mut defs = json!({"d40": personal()});
    for level in 0..40 {
        let next = json!({"$ref": format!("#/$defs/d{}", level + 1)});
        defs[format!("d{level}")] = json!({"properties": {"a": next, "b": next}});
    }
    let places = of_schema(&json!({"$ref": "#/$defs/d0", "$defs": defs}));
    let value = (0..40).fold(json!(SSN), |inner, _| json!({"b": inner}));
    assert!(!redacted(&places, &value).to_string().contains(SSN));
}

#[test]
fn a_misspelt_keyword_is_refused() {
    for schema in [
        json!({"x-keryx-labels": "personal"}),
        json!({"properties": {"ssn": {"X_Keryx_Label": "personal"}}}),
        json!({"properties": {"ssn": {}, "x-keryx-label": "personal"}}),
        json!({"x-keryx-label": true}),
        json!({"x-keryx-label": "very personal"}),
    ] {
        assert!(Places::of_schema(&schema, &[]).is_err(), "{schema}");
    }
}

#[test]
fn a_path_goes_through_arrays_and_one_that_is_not_found_labels_everything() {
    let value = json!({"cards": [{"number": 4111, "kind": "visa"}]});
    let expected = json!({"cards": [{"number": "[withheld:financial]", "kind": "visa"}]});
    for written in [
        json!({"cards.number": "financial"}),
        json!({"cards.*.number": "financial"}),
        json!({"cards": {"number": ["financial"]}}),
    ] {
        assert_eq!(redacted(&by_path(written), &value), expected);
    }
    assert_eq!(redacted(&by_path(json!({"card.number": "financial"})), &value), "[withheld:financial]");
    assert_eq!(
        redacted(&by_path(json!({"cards.number": "financial"})), &json!({"cards": []})),
        json!({"cards": []})
    );
    assert!(Places::deserialize(json!({"cards[0].number": "financial"})).is_err());
}

#[test]
fn a_stand_in_is_the_same_for_one_value_and_caller_and_otherwise_not() {
    let places =
        of_schema(&json!({"items": {"x-keryx-label": "personal", "anyOf": [{"enum": ["yes"]}, {}]}}));
    let value = json!([SSN, SSN, "other", true, true, "yes", "yes"]);
    let mask = |key, caller| mask_for(&mut StandIns::default(), &places, &value, key, &caller);
    let shown = mask(1, Clearance::All);
    assert_eq!(shown[0], shown[1]);
    for (one, other) in [(0, 2), (3, 4), (5, 6)] {
        assert_ne!(shown[one], shown[other]);
    }
    assert_ne!(shown[0], mask(2, Clearance::All)[0]);
    assert_ne!(shown[0], mask(1, Clearance::Only(Labels::NONE))[0]);
}

#[test]
fn a_caller_that_is_not_cleared_is_not_told_the_shape_either() {
    let places = of_schema(&json!({"x-keryx-label": "medical", "items": {"properties": {"name": {}}}}));
    let mask = |value, caller| mask_for(&mut StandIns::default(), &places, &value, 1, &caller);
    assert!(mask(json!([{"name": "flu"}]), Clearance::All)[0]["name"].is_string());
    assert!(mask(json!([{"flu": 1}]), Clearance::All)[0].is_string());
    assert!(mask(json!([]), Clearance::Only(Labels::NONE)).is_string());
}

#[test]
fn a_stand_in_that_was_made_up_or_changed_is_caught() {
    let mut stand_ins = StandIns::default();
    let shown = mask_for(&mut stand_ins, &of_schema(&personal()), &json!(SSN), 1, &Clearance::All);
    let shown = shown.as_str().unwrap();
    let id = &shown[shown.len() - 13..shown.len() - 1];
    assert_eq!(
        stand_ins.restore(&json!(format!("It is {shown}.")), true).unwrap().value,
        format!("It is {SSN}.")
    );
    for changed in [
        shown.to_uppercase(),
        shown.replace("personal", "public"),
        shown.replace(id, "000000000000"),
        shown[1..].into(),
        shown[..shown.len() - 3].into(),
        id.into(),
        format!("ab{id}"),
        "[masked:personal:ssn]".into(),
        "[withheld:personal]".into(),
    ] {
        assert!(stand_ins.restore(&json!({"a": [changed]}), false).is_err(), "{changed}");
    }
    assert!(stand_ins.restore(&json!("The masked ball, commit 0123456789abcdef."), false).is_ok());
}

#[test]
fn a_labelled_field_takes_only_a_whole_value_and_only_there() {
    let request =
        of_schema(&json!({"properties": {"to": personal(), "body": {}}, "additionalProperties": personal()}));
    let mail = SkillLabels { request, ..SkillLabels::default() };
    let check = |path: Option<&str>| {
        let path = path.map(|key| vec![key.to_owned()]);
        mail.check_value("mail", path.as_deref(), &Source::Request, &labels(&["personal"]))
    };
    assert!(check(Some("to")).is_ok() && check(None).is_err());
    assert_eq!(
        check(Some("body")).unwrap_err().message(),
        "personal data from the request may not go to the skill mail, which is not cleared for it (the skill's `clearance`)"
    );
    let mut taint = Taint::default();
    taint.add(&Source::Request, &labels(&["personal"]));
    assert!(mail.check_written("mail", &json!({"to": "a"}), &taint).is_ok());
    for written in [json!({"to": "a", "body": "b"}), json!({})] {
        assert!(mail.check_written("mail", &written, &taint).is_err());
    }
}

#[test]
fn a_fields_pattern_finds_only_ids_in_a_sentence() {
    let field = |pattern| json!({"x-keryx-label": "personal", "anyOf": [{"pattern": pattern}]});
    let schema = json!({"properties": {"a": field(r"^[\d-]+$"), "b": field("^[A-Za-z ]+$")}});
    let patterns = Patterns::of_schema(&schema).unwrap();
    let text = json!(format!("Book 3 nights from 2027-05-01 for {SSN}."));
    let mut marks = Marks::default();
    marks.add_matches(&text, &patterns);
    assert_eq!(marks.redact(&text, &Labels::NONE), "Book 3 nights from 2027-05-01 for [withheld:personal].");
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        "[a-c\"\\\\é ]{0,6}".prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 24, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec(("[a-c]", inner), 0..4).prop_map(|fields| fields.into_iter().collect()),
        ]
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn what_was_masked_is_restored_exactly(value in any_json(), path in "[a-c*](\\.[a-c*]){0,2}") {
        let mut places = of_schema(&json!({"properties": {"a": {}, "b": {}}}));
        places.add(by_path(json!({path: "personal"})).list());
        let mut stand_ins = StandIns::default();
        let shown = mask_for(&mut stand_ins, &places, &value, 1, &Clearance::All);
        prop_assert_eq!(stand_ins.restore(&shown, false).unwrap().value, value);
    }

    #[test]
    fn a_labelled_value_does_not_change_what_is_shown_around_it(one in any_json(), other in any_json()) {
        let places = of_schema(&json!({"properties": {"a": {"x-keryx-label": "personal"}}}));
        let shown = |secret| {
            let value = json!({"a": secret, "b": 1});
            let shown = mask_for(&mut StandIns::default(), &places, &value, 1, &Clearance::Only(Labels::NONE));
            let text = shown.to_string();
            text.replace(stand_ins_in(&text).next().unwrap(), "")
        };
        prop_assert_eq!(shown(one), shown(other));
    }
}
