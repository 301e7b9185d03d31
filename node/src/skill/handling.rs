//! How a skill's data is handled, and what one run of it holds.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock, Weak},
};

use keryx_labels::{Chained, Clearance, Labels, Patterns, Place, Places, Sink, SkillLabels, Source};
use keryx_messaging::{Code, Result};
use keryx_meta_protocol::Interface;
use parking_lot::Mutex;

use super::Skill;

/// The runs whose chain another process has been given as text.
static SHARED: Mutex<BTreeMap<u64, Weak<Holding>>> = Mutex::new(BTreeMap::new());

/// A skill's labels, and what a model may do with it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Handling {
    pub(crate) labels: SkillLabels,
    /// Of its labelled fields.
    pub(crate) formats: Patterns,
    pub(crate) is_untrusted: bool,
    pub(crate) is_read_only: bool,
    /// Whether it is kept from the model.
    pub(crate) is_hidden: bool,
}

/// The labelled data that one run of a skill has.
#[derive(Debug)]
pub(crate) struct Holding {
    pub(crate) skill: String,
    pub(crate) handling: Arc<Handling>,
    /// Of its request, besides those of the schema.
    pub(crate) given: Labels,
    /// Whether its result goes straight to the caller.
    pub(crate) is_named: bool,
    /// Why a person must approve this run, if the model has given cause.
    pub(crate) approval: Option<String>,
    /// Of the replies to its own calls.
    fetched: Mutex<Labels>,
    id: OnceLock<u64>,
}

impl Handling {
    /// What a skill says of itself.
    pub(super) fn of(skill: &Skill) -> Result<Self> {
        let mut handling = Self {
            is_untrusted: skill.is_untrusted,
            is_read_only: skill.is_read_only,
            is_hidden: skill.is_hidden,
            ..Self::of_schemas(&skill.interface, skill.streams)?
        };
        handling.formats = Patterns::of_schema(&skill.interface.input)?;
        handling.formats.add(&Patterns::of_schema(&skill.interface.output)?);
        handling.labels.clearance = Labels::new(&skill.clearance)?;
        handling.label_whole(&Labels::new(&skill.labels)?);
        Ok(handling)
    }

    /// What the schemas alone say, as on another agent's card.
    pub(crate) fn of_schemas(interface: &Interface, streams: bool) -> Result<Self> {
        let result = Places::of_schema(&interface.output, &[])?;
        let labels = SkillLabels {
            request: Places::of_schema(&interface.input, &[])?,
            result: if streams { result.in_each_item() } else { result },
            clearance: Labels::NONE,
        };
        Ok(Self { labels, ..Self::default() })
    }

    /// Labels all that the skill is given and returns, and clears it for the same.
    pub(crate) fn label_whole(&mut self, labels: &Labels) {
        let whole = [Place::whole(labels.clone())];
        self.labels.request.add(&whole);
        self.labels.result.add(&whole);
        self.labels.clearance.add(labels);
    }

    /// Whether it matters to a request that uses the skill.
    pub(crate) fn is_in_use(&self) -> bool {
        !self.labels.is_empty() || self.is_untrusted || self.is_hidden
    }
}

impl Holding {
    pub(crate) fn new(
        skill: &str,
        handling: Arc<Handling>,
        given: Labels,
        is_named: bool,
        approval: Option<String>,
    ) -> Arc<Self> {
        let fetched = Mutex::default();
        Arc::new(Self {
            skill: skill.into(),
            handling,
            given,
            is_named,
            approval,
            fetched,
            id: OnceLock::new(),
        })
    }

    pub(crate) fn source(&self) -> Source {
        Source::Skill(self.skill.clone())
    }

    pub(crate) fn fetched(&self) -> Labels {
        self.fetched.lock().clone()
    }

    /// Of all that its program may write anywhere.
    pub(crate) fn labels(&self) -> Labels {
        self.received().and(&self.handling.labels.result.labels())
    }

    /// What it has fetched is all over its result, unless it labels the result's fields with that itself.
    pub(crate) fn places_of_fetched(&self) -> Option<Place> {
        let undeclared = self.fetched.lock().without(&self.handling.labels.result.labels());
        (!undeclared.is_empty()).then(|| Place::whole(undeclared))
    }

    /// What a live call within a run says. A run with no holding has no labels, and takes none.
    pub(crate) fn chained(holding: Option<&Self>) -> Chained {
        Chained {
            carries: holding.map(Self::received).unwrap_or_default(),
            takes: Some(Self::takes(holding)),
        }
    }

    /// The same for a durable call. Nothing tells when its reply is read, so that may have only labels
    /// which the skill's result has anyway.
    pub(crate) fn chained_durably(holding: Option<&Self>) -> (Vec<String>, Vec<String>) {
        let names =
            |holding: &Self| (holding.received().names(), holding.handling.labels.result.labels().names());
        holding.map(names).unwrap_or_default()
    }

    /// Notes the labels of a reply to a call within a run, unless the skill is not cleared for them.
    pub(crate) fn fetch(holding: Option<&Self>, labels: &Labels) -> Result<()> {
        let cleared = Source::Reply.check(labels, Sink::CallingSkill, &Clearance::Only(Self::takes(holding)));
        cleared.map_err(|error| {
            Code::SkillFailed.because(format_args!("the call has run, but {}", error.message()))
        })?;
        holding.inspect(|holding| holding.fetched.lock().add(labels));
        Ok(())
    }

    /// The number by which [`Holding::find`] finds it while it lasts.
    pub(super) fn share(self: &Arc<Self>) -> u64 {
        *self.id.get_or_init(|| {
            let id = rand::random();
            SHARED.lock().insert(id, Arc::downgrade(self));
            id
        })
    }

    pub(super) fn find(id: u64) -> Result<Arc<Self>> {
        let found = SHARED.lock().get(&id).cloned();
        found.and_then(|holding| holding.upgrade()).ok_or_else(|| {
            Code::Refused
                .because("the call that this one serves has labels, and has ended or is at another node")
        })
    }

    /// Of all that it has been given.
    pub(crate) fn received(&self) -> Labels {
        self.given.and(&self.handling.labels.request.labels()).and(&self.fetched.lock())
    }

    fn takes(holding: Option<&Self>) -> Labels {
        let labels = holding.map(|holding| &holding.handling.labels);
        labels.map(|labels| labels.takes().and(&labels.result.labels())).unwrap_or_default()
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        if let Some(id) = self.id.get() {
            SHARED.lock().remove(id);
        }
    }
}
