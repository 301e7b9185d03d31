//! The tasks of the experiment, in the callers' shape and in the services' two dialects.

use serde_json::{Value, json};

use crate::dice::Dice;

pub(crate) struct Job {
    /// Of the skill that does it.
    pub(crate) skill: &'static str,
    pub(crate) purpose: &'static str,
    pub(crate) request: &'static [Field],
    pub(crate) reply: &'static [Field],
}

/// Its name in the task and in each dialect, and what it holds.
pub(crate) struct Field([&'static str; 3], Sort);

/// Whose names and units a value has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    Task,
    /// Other names.
    Renamed,
    /// Other names again, and whole cents and tenths of a degree.
    Scaled,
}

#[derive(Clone, Copy)]
enum Sort {
    Date,
    Text(&'static [&'static str]),
    Choice(&'static [&'static str]),
    Whole(usize, usize),
    Flag,
    /// A number that the last dialect multiplies by this.
    Amount(u32),
}

use Sort::{Amount, Choice, Date, Flag, Text, Whole};

const PLACES: &[&str] = &[
    "Aosta",
    "Bergen",
    "Cortina",
    "Davos",
    "Innsbruck",
    "Kiruna",
    "Lienz",
    "Megeve",
    "Sarajevo",
    "Zakopane",
];
const STREETS: &[&str] = &[
    "2 Mill Lane",
    "14 Station Road",
    "7 Church Street",
    "31 High Street",
    "9 Bridge Way",
    "58 Park Row",
    "5 Lake View",
];
const PARTIES: &[&str] =
    &["Room 12", "Chess club", "Ski school", "Room 40", "Town choir", "Tour group 3", "Hiking club"];
const FILMS: &[&str] = &["Metropolis", "Nosferatu", "The General", "Sunrise", "The Kid", "Safety Last"];
const DATE: Field = Field(["date", "day", "on"], Date);
const PLACE: Field = Field(["place", "town", "location"], Text(PLACES));
const ADDRESS: Field = Field(["address", "street", "destination"], Text(STREETS));
const HOUR: Field = Field(["hour", "at", "start_hour"], Whole(8, 23));
const DONE: Field = Field(["confirmed", "booked", "success"], Flag);
const PRICE: Field = Field(["price", "cost", "price_cents"], Amount(100));

pub(crate) const WEATHER: usize = 0;
pub(crate) const TRAFFIC: usize = 1;
pub(crate) const ROOM: usize = 2;
pub(crate) const SUGGESTION: usize = 3;
pub(crate) const SKIS: usize = 4;
pub(crate) const TABLE: usize = 5;
pub(crate) const OPENING: usize = 6;
pub(crate) const FOOD: usize = 7;
pub(crate) const FILM_LIST: usize = 8;
pub(crate) const TICKETS: usize = 9;
pub(crate) const TAXI: usize = 10;
/// Only restaurants ask for it.
pub(crate) const DELIVERY: usize = 11;

pub(crate) static JOBS: [Job; 12] = [
    Job {
        skill: "forecast",
        purpose: "The weather in a place on a date",
        request: &[PLACE, DATE],
        reply: &[
            Field(["celsius", "temperature", "tenths_celsius"], Amount(10)),
            Field(["precipitation", "falls", "sky"], Choice(&["none", "rain", "snow"])),
        ],
    },
    Job {
        skill: "congestion",
        purpose: "The traffic at an address on a date",
        request: &[ADDRESS, DATE],
        reply: &[Field(["level", "traffic", "state"], Choice(&["light", "medium", "heavy", "accident"]))],
    },
    Job {
        skill: "reserve-room",
        purpose: "Book a room for some nights from a date",
        request: &[DATE, Field(["nights", "stay", "night_count"], Whole(1, 14))],
        reply: &[DONE, Field(["room", "number", "room_id"], Whole(1, 200))],
    },
    Job {
        skill: "recommend",
        purpose: "Suggest a restaurant that is open on a date",
        request: &[DATE],
        reply: &[Field(
            ["restaurant", "name", "venue"],
            Text(&["The Larch", "The Old Forge", "Our own kitchen"]),
        )],
    },
    Job {
        skill: "hire",
        purpose: "Rent skis of a type on a date",
        request: &[DATE, Field(["type", "kind", "category"], Choice(&["racing", "carving", "touring"]))],
        reply: &[DONE, PRICE],
    },
    Job {
        skill: "reserve-table",
        purpose: "Book a table for a party on a date at an hour",
        request: &[
            Field(["party", "name", "booked_for"], Text(PARTIES)),
            Field(["people", "seats", "covers"], Whole(1, 12)),
            DATE,
            HOUR,
        ],
        reply: &[DONE],
    },
    Job {
        skill: "hours",
        purpose: "Whether the restaurant is open on a date, and from which hour",
        request: &[DATE],
        reply: &[
            Field(["open", "is_open", "serving"], Flag),
            Field(["from", "opens", "first_hour"], Whole(8, 18)),
        ],
    },
    Job {
        skill: "take-order",
        purpose: "Order the whole menu to an address on a date",
        request: &[ADDRESS, DATE],
        reply: &[DONE, PRICE],
    },
    Job {
        skill: "programme",
        purpose: "The film that is shown on a date",
        request: &[DATE],
        reply: &[Field(["film", "title", "feature"], Text(FILMS)), HOUR],
    },
    Job {
        skill: "sell-tickets",
        purpose: "Buy tickets for a film on a date at an hour",
        request: &[
            Field(["film", "title", "feature"], Text(FILMS)),
            DATE,
            HOUR,
            Field(["tickets", "count", "quantity"], Whole(1, 8)),
        ],
        reply: &[DONE, PRICE],
    },
    Job {
        skill: "dispatch",
        purpose: "Call a taxi to an address on a date at an hour",
        request: &[ADDRESS, DATE, HOUR],
        reply: &[DONE, PRICE],
    },
    Job {
        skill: "carry",
        purpose: "Deliver an order to an address on a date",
        request: &[ADDRESS, DATE],
        reply: &[DONE],
    },
];

impl Field {
    pub(crate) fn name(&self, dialect: Dialect) -> &'static str {
        self.0[dialect as usize]
    }

    /// What a dialect multiplies it by.
    pub(crate) fn scale(&self, dialect: Dialect) -> Option<u32> {
        if let (Amount(scale), Dialect::Scaled) = (self.1, dialect) { Some(scale) } else { None }
    }

    pub(crate) fn draw(&self, dice: &mut Dice) -> Value {
        match self.1 {
            Date => format!("2031-{:02}-{:02}", 1 + dice.below(12), 1 + dice.below(28)).into(),
            Text(all) | Choice(all) => dice.pick(all).into(),
            Whole(least, most) => (least + dice.below(most - least + 1)).into(),
            Flag => (dice.unit() < 0.8).into(),
            Amount(_) => (dice.below(80) as f64 / 2.0).into(),
        }
    }

    /// Takes the texts, choices and flags in turn, so that a few values cover them.
    fn vary(&self, turn: usize, dice: &mut Dice) -> Value {
        match self.1 {
            Text(all) | Choice(all) => all[turn % all.len()].into(),
            Flag => turn.is_multiple_of(2).into(),
            _ => self.draw(dice),
        }
    }

    fn schema(&self, dialect: Dialect) -> Value {
        match self.1 {
            Date => json!({"type": "string", "format": "date"}),
            Text(_) => json!({"type": "string"}),
            Choice(all) => json!({"type": "string", "enum": all}),
            Flag => json!({"type": "boolean"}),
            Amount(_) if self.scale(dialect).is_none() => json!({"type": "number"}),
            Whole(..) | Amount(_) => json!({"type": "integer"}),
        }
    }
}

pub(crate) fn schema(fields: &[Field], dialect: Dialect) -> Value {
    let properties: Value = fields.iter().map(|field| (field.name(dialect), field.schema(dialect))).collect();
    let required: Value = fields.iter().map(|field| field.name(dialect)).collect();
    json!({"type": "object", "properties": properties, "required": required})
}

/// A value in the task's shape.
pub(crate) fn draw(fields: &[Field], dice: &mut Dice) -> Value {
    fields.iter().map(|field| (field.name(Dialect::Task), field.draw(dice))).collect()
}

/// One of several values in the task's shape that differ in every field.
pub(crate) fn vary(fields: &[Field], turn: usize, dice: &mut Dice) -> Value {
    fields.iter().map(|field| (field.name(Dialect::Task), field.vary(turn, dice))).collect()
}

pub(crate) fn translate(fields: &[Field], value: &Value, from: Dialect, to: Dialect) -> Value {
    let one = |field: &Field| {
        let given = &value[field.name(from)];
        match (given.as_f64(), field.scale(from), field.scale(to)) {
            (Some(number), Some(scale), None) => json!(number / f64::from(scale)),
            (Some(number), None, Some(scale)) => json!((number * f64::from(scale)).round() as i64),
            _ => given.clone(),
        }
    };
    fields.iter().map(|field| (field.name(to), one(field))).collect()
}

/// Whether two values in the task's shape say the same, however their numbers are written.
pub(crate) fn agree(fields: &[Field], one: &Value, other: &Value) -> bool {
    fields.iter().map(|field| field.name(Dialect::Task)).all(|name| {
        match one[name].as_f64().zip(other[name].as_f64()) {
            Some((one, other)) => (one - other).abs() < 1e-6,
            None => one[name] == other[name],
        }
    })
}
