//! Deriving mappings and fitting guards.
#![allow(clippy::unwrap_used)]

use keryx_meta_protocol::{
    Interface,
    learn::{Exchange, Fit, Guard, Mapping, Outcome, Step, derive, derive_despite_mistakes},
};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

fn skills() -> [Interface; 1] {
    [Interface {
        name: "s".into(),
        description: "Prices are in EUR".into(),
        input: json!({}),
        output: json!({}),
    }]
}

/// `make` gives the request, the skill's input, its result and the reply, for a number and a word.
fn exchanges(make: impl Fn(i64, &str) -> [Value; 4]) -> Vec<Exchange> {
    let one = |(number, word)| {
        let [request, input, output, reply] = make(number, word);
        Exchange {
            request,
            steps: vec![Step { skill: "s".into(), error: None, input, output }],
            outcome: Outcome::Reply(reply),
        }
    };
    [(2, "Oslo"), (3, "Rome"), (5, "Lima"), (7, "Baku")].map(one).into()
}

fn derived(all: &[Exchange]) -> Option<Mapping> {
    derive(&all.iter().collect::<Vec<_>>(), &skills(), &Value::Null)
}

fn guard(verified: &[Exchange], contrary: &[Exchange]) -> Option<Guard> {
    let (verified, contrary): (Vec<_>, Vec<_>) = (verified.iter().collect(), contrary.iter().collect());
    let mapping = derive(&verified, &skills(), &Value::Null);
    Guard::fit(Fit {
        verified: &verified,
        contrary: &contrary,
        mapping: mapping.as_ref(),
        request: &Value::Null,
        skills: &skills(),
        tight: false,
    })
}

#[test]
fn three_exchanges_give_a_mapping_that_holds_for_a_fourth() {
    type Make = fn(i64, &str) -> [Value; 4];
    let cases: [Make; 5] = [
        |n, w| {
            [
                json!({"trip": {"to": w}, "n": n}),
                json!({"city": w, "stay": {"nights": n}, "units": "metric"}),
                json!({"city": w, "eur": n * 80}),
                json!({"place": w, "cost": n * 80, "currency": "EUR"}),
            ]
        },
        |n, w| {
            let list = |a: &str, b: &str| {
                (0..n).map(|at| json!({a: format!("{w} {at}"), b: 100 + at * n})).collect::<Value>()
            };
            [json!(w), json!({"to": w}), json!({"found": list("name", "price")}), list("airline", "fare")]
        },
        |n, w| {
            [
                if n % 2 == 0 { json!({"a": w}) } else { json!({"a": w, "b": n}) },
                if n % 2 == 0 { json!({"x": w}) } else { json!({"x": w, "y": n}) },
                json!(n + 9),
                json!(n + 9),
            ]
        },
        |n, w| {
            [
                json!(format!("{{ \"town\": \"{w}\" }}")),
                json!({"city": w}),
                json!({"t": n}),
                json!(format!("{{\"temp\": {n}}}")),
            ]
        },
        |n, _| {
            [json!({"nights": n, "guests": n}), json!({"nights": n, "guests": n}), json!(n * 3), json!(n * 3)]
        },
    ];
    for make in cases {
        let all = exchanges(make);
        assert!(derived(&all[..3]).is_some_and(|mapping| mapping.reproduces(&all[3])), "{:?}", all[3]);
        assert!(guard(&all[..3], &[]).unwrap().admits_all_of(&all[3]), "{:?}", all[3]);
    }
}

#[test]
fn what_only_looks_like_a_mapping_is_not_one() {
    type Make = fn(i64, &str) -> [Value; 4];
    let cases: [(&str, Make); 8] = [
        ("a conversion", |n, w| [json!(w), json!(w), json!({"h": n}), json!({"min": n * 60})]),
        ("a pack that was always of ten", |n, w| {
            [json!(w), json!(w), json!({"each": n, "pack": 10}), json!(n * 10)]
        }),
        ("a computed field of an object that came once", |n, w| match n {
            3 => [
                json!({"to": w, "stay": {"from": 10, "nights": 2}}),
                json!({"city": w, "days": {"in": 10, "out": 12}}),
                json!(n),
                json!(n),
            ],
            _ => [json!({"to": w}), json!({"city": w}), json!(n), json!(n)],
        }),
        ("a threshold not crossed yet", |n, w| {
            [json!(w), json!(w), json!({"t": n}), json!({"t": n, "hot": false})]
        }),
        ("advice that never changed", |n, w| {
            [json!(w), json!(w), json!({"t": n}), json!({"t": n, "wear": "a coat"})]
        }),
        ("two sources that never differed", |n, _| {
            [json!({"a": n, "b": n}), json!({"x": n, "y": n}), json!(0), json!(0)]
        }),
        ("the cheapest, first by chance", |n, w| [json!(w), json!(w), json!([n, n + 1]), json!(n)]),
        ("a budget that never bit", |n, w| {
            [json!({"to": w, "most": n * 999}), json!(w), json!([n]), json!([n])]
        }),
    ];
    for (what, make) in cases {
        assert_eq!(derived(&exchanges(make)), None, "{what}");
    }
}

#[test]
fn a_guard_keeps_out_what_was_never_verified() {
    let all = exchanges(|n, w| {
        let date = format!("2027-01-0{n}");
        [
            json!({"to": w, "on": date, "n": n, "unit": "C", "seats": 1}),
            json!([]),
            json!({"status": "ok", "t": n * 2}),
            json!(n * 2),
        ]
        .map(|value| {
            if value == json!([]) { json!({"city": w, "date": date, "days": n, "k": 1}) } else { value }
        })
    });
    let guard = guard(&all, &[]).unwrap();
    let with = |key: &str, value: Value| {
        let mut request = all[0].request.clone();
        request[key] = value;
        guard.admits(&request)
    };
    assert!(with("to", json!("São Paulo")) && with("on", json!("2030-12-24")) && with("n", json!(60)));
    let outside = [
        ("on", json!("next Friday")),
        ("n", json!(-1)),
        ("n", json!(71)),
        ("n", json!(2.5)),
        ("unit", json!("F")),
        ("seats", json!(2)),
        ("to", Value::Null),
        ("more", json!(1)),
    ];
    assert_eq!(outside.into_iter().find(|(key, value)| with(key, value.clone())), None);
    assert!(
        guard.admits_result("s", &json!({"status": "ok", "t": -3.5}))
            && !guard.admits_result("s", &json!({"status": "stale", "t": 4}))
    );
}

#[test]
fn a_dispute_tightens_the_guard_and_too_many_leave_none() {
    let plain = |n: i64, _: &str| [json!(n), json!(n), json!(n + 1), json!(n + 1)];
    let odd =
        |n: i64| Exchange { outcome: Outcome::Reply(json!(0)), ..exchanges(|_, w| plain(n, w)).remove(0) };
    let all = exchanges(plain);
    let admitted = |contrary: &[Exchange]| {
        guard(&all, contrary).map(|guard| [4, 6, 20, 30].map(|n| guard.admits(&json!(n))))
    };
    assert_eq!(
        [admitted(&[]), admitted(&[odd(20)]), admitted(&[odd(4)])],
        [[true; 4], [true, true, false, false], [false, true, false, false]].map(Some)
    );
    assert_eq!(admitted(&[odd(4), odd(6)]), None);
    let tolerant = |odd: &[Exchange]| {
        derive_despite_mistakes(&all.iter().chain(odd).collect::<Vec<_>>(), &skills(), &Value::Null)
    };
    assert_eq!([tolerant(&[odd(4)]), tolerant(&[odd(4), odd(6)])], [derived(&all), None]);
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        (-2..3).prop_map(Value::from),
        "[a*1.(-]{0,2}|\\[1\\]".prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::btree_map("[ab*]", inner, 0..3).prop_map(Value::from_iter)
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_guard_admits_all_that_it_was_made_from(pairs in prop::collection::vec((any_json(), any_json()), 1..5)) {
        let wrap = |(request, output): (Value, Value)| Exchange {
            steps: vec![Step { skill: "s".into(), error: None, input: json!({"in": request}), output: output.clone() }],
            outcome: Outcome::Reply(json!({"out": output})),
            request,
        };
        let all: Vec<_> = pairs.into_iter().map(wrap).collect();
        let guard = guard(&all, &[]).unwrap();
        prop_assert!(all.iter().all(|exchange| guard.admits_all_of(exchange)));
    }
}

#[test]
fn a_guard_keeps_the_formats_of_codes_and_dates_and_admits_no_empty_text() {
    let seen = exchanges(|n, w| {
        let request = json!({"airport": w[..3].to_uppercase(), "date": format!("2027-0{n}-1{n}"), "name": w});
        [request.clone(), request, json!({"ref": n}), json!({"ref": n})]
    });
    let guard = guard(&seen, &[]).unwrap();
    let admits = |airport, date, name| guard.admits(&json!({"airport": airport, "date": date, "name": name}));
    assert!(admits("JFK", "2031-12-01", "New York"));
    assert!(!admits("JFK", "02-05-27", "New York") && !admits("JFK", "2031-12-01", ""));
    assert!(["", "jfk", "the nearest"].into_iter().all(|airport| !admits(airport, "2031-12-01", "New York")));
}

#[test]
fn an_optional_object_with_other_field_names_is_mapped_and_left_out_where_its_source_is() {
    let all = exchanges(|n, w| {
        let mut request = json!({"n": n});
        let mut input = json!({"count": n});
        if n != 3 {
            request["address"] = json!({"town": w, "zip": n * 11});
            input["ship_to"] = json!({"city": w, "code": n * 11});
        }
        let result = json!({"rows": [{"id": n * 7, "by": {"tel": w.len() as i64 * n * 13}}, {"id": n * 9}]});
        let reply = json!({"offers": [{"ref": n * 7, "seller": {"phone": result["rows"][0]["by"]["tel"]}}, {"ref": n * 9}]});
        [request, input, result, reply]
    });
    let mapping = derived(&all[..3]).unwrap();
    assert!(all.iter().all(|exchange| mapping.reproduces(exchange)));
    assert_eq!(mapping.input(&json!({"n": 1})), Some(json!({"count": 1})));
}

#[test]
fn cents_become_euros_with_every_digit() {
    let all = exchanges(|n, w| {
        [
            json!({"to": w, "km": n}),
            json!({"city": w, "m": n * 1000}),
            json!({"cents": n * 1111}),
            json!((n * 1111) as f64 / 100.0),
        ]
    });
    let mapping = derived(&all[..3]).unwrap();
    assert!(mapping.reproduces(&all[3]));
    let reply = mapping.reply(&all[3].request, &json!({"cents": 1_234_567_890_123_456_789_u64}));
    assert_eq!(reply.unwrap().to_string(), "12345678901234567.89");
}

#[test]
fn a_slip_does_not_hide_optional_fields_that_no_three_exchanges_have_between_them() {
    let mut all: Vec<_> = (0..8)
        .map(|n| {
            let request = json!({"id": n, format!("a{}", n % 4): n + 10});
            let input = json!({"key": n, format!("b{}", n % 4): n + 10});
            let steps = vec![Step { skill: "s".into(), error: None, input, output: json!(n + 50) }];
            Exchange { request, steps, outcome: Outcome::Reply(json!(n + 50)) }
        })
        .collect();
    let right = derived(&all).unwrap();
    all[6].outcome = Outcome::Reply(json!(-1));
    assert_eq!(
        derive_despite_mistakes(&all.iter().collect::<Vec<_>>(), &skills(), &Value::Null),
        Some(right)
    );
}
