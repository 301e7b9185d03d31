//! Signs that a model's reply, which fits its schema, does not follow from the request and the results.
//! None is a proof, so each earns the model a second look and no more.

use serde_json::Value;

use super::tolerance::leaves;
use crate::exchange::{Step, same};

/// A skill may give cents where a reply has whole units.
const SCALES: [f64; 3] = [1.0, 100.0, 0.01];

/// What to have the model check, if anything. `schema` is the reply's.
pub fn doubt(request: &Value, steps: &[Step], reply: &Value, schema: &Value) -> Option<String> {
    let results: Vec<&Value> = steps.iter().flat_map(|step| leaves(&step.output)).collect();
    other_choice(request, &results, reply, schema).or_else(|| unused_number(request, steps, &results, reply))
}

/// The reply picks one choice where a result names another: "sunny", although the skill said "rain".
fn other_choice(request: &Value, results: &[&Value], reply: &Value, schema: &Value) -> Option<String> {
    reply.as_object()?.iter().find_map(|(key, chosen)| {
        let choices = schema["properties"][key]["enum"].as_array()?;
        let given = results.iter().find(|leaf| leaf.is_string() && choices.contains(leaf))?;
        let is_given = results.contains(&chosen) || leaves(request).contains(&chosen);
        (!is_given).then(|| format!("{key:?} is {chosen}, but a tool's result has {given}"))
    })
}

/// A number of the request went to no skill, and the reply only copies numbers: one night's price for three.
fn unused_number(request: &Value, steps: &[Step], results: &[&Value], reply: &Value) -> Option<String> {
    let asked = leaves(request);
    let inputs: Vec<&Value> = steps.iter().flat_map(|step| leaves(&step.input)).collect();
    let replied = leaves(reply);
    let is_among = |value: &Value, all: &[&Value]| all.iter().any(|other| same(value, other));
    let is_from_a_result = |value: &Value| results.iter().any(|result| is_scaled(value, result));

    // Any of these could be where the number had its effect.
    let has_digits = |value: &Value| value.to_string().contains(|c: char| c.is_ascii_digit());
    let computes_input =
        inputs.iter().any(|input| has_digits(input) && !is_among(input, &asked) && !is_among(input, results));
    let computes_reply = replied.iter().any(|value| {
        value.is_boolean() || (value.is_number() && !is_from_a_result(value) && !is_among(value, &asked))
    });
    let selects = steps.iter().any(|step| has_a_list(&step.output));
    if computes_input || computes_reply || selects {
        return None;
    }
    let copied = replied.iter().find(|value| is_from_a_result(value) && !is_among(value, &asked))?;
    let (key, number) = request.as_object()?.iter().find(|(_, value)| {
        value.as_f64().is_some_and(|number| number != 0.0 && number != 1.0) && !is_among(value, &inputs)
    })?;
    Some(format!(
        "the request's {key:?} is {number}, but no tool was given that, and {copied} is as a tool gave it"
    ))
}

fn is_scaled(value: &Value, source: &Value) -> bool {
    let (Some(value), Some(source)) = (value.as_f64(), source.as_f64()) else { return false };
    SCALES.iter().any(|scale| (value - source * scale).abs() <= 1e-9 * value.abs())
}

fn has_a_list(value: &Value) -> bool {
    value.is_array() || value.as_object().is_some_and(|fields| fields.values().any(has_a_list))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn one_nights_price_for_a_longer_stay_is_doubted() {
        let doubted = |nights: u32, input: Value, total: f64| {
            let step = Step { skill: "hotel".into(), input, output: json!({"cents": 9950}), error: None };
            doubt(&json!({"town": "Ulm", "nights": nights}), &[step], &json!({"total": total}), &json!({}))
        };
        let town = json!({"city": "Ulm"});
        assert!(doubted(3, town.clone(), 99.5).unwrap().contains(r#""nights" is 3"#));
        assert!(doubted(3, town.clone(), 9950.0).is_some());
        assert_eq!(doubted(3, town.clone(), 298.5), None);
        assert_eq!(doubted(1, town, 99.5), None);
        assert_eq!(doubted(3, json!({"city": "Ulm", "stay": 3}), 99.5), None);
        assert_eq!(doubted(3, json!({"city": "Ulm", "until": "2027-01-04"}), 99.5), None);
    }

    #[test]
    fn a_choice_that_the_result_contradicts_is_doubted() {
        let schema = json!({"properties": {"sky": {"enum": ["sunny", "rain"]}}});
        let doubted = |said: &str, replied: &str| {
            let step =
                Step { skill: "sky".into(), input: json!({}), output: json!({"is": said}), error: None };
            doubt(&json!({}), &[step], &json!({"sky": replied}), &schema).is_some()
        };
        assert_eq!(
            [doubted("rain", "sunny"), doubted("rain", "rain"), doubted("drizzle", "rain")],
            [true, false, false]
        );
    }
}
