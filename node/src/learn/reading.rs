//! What a routine has read of labelled values, and so what it may write where.

use keryx_labels::{Labels, Marks, Source, Taint};
use keryx_messaging::Result;
use keryx_meta_protocol::{
    Watched,
    learn::{Mapping, Transfer},
};

use super::scope::RequestScope;

#[derive(Clone, Default)]
pub(super) struct Reading {
    /// By the number under which a script reports a read.
    parts: Vec<(Source, Labels)>,
    pub(super) taint: Taint,
}

impl Reading {
    /// For a routine that has yet to read its request, whose own labels it cannot avoid.
    pub(super) fn new(scope: &RequestScope) -> Self {
        let mut reading = Self::default();
        reading.taint.add(&Source::Request, &scope.carried());
        reading
    }

    /// The parts of a value that a script is to report the reading of.
    pub(super) fn watch(&mut self, source: &Source, marks: &Marks) -> Watched {
        let watch = |(path, labels)| {
            self.parts.push((source.clone(), labels));
            (self.parts.len() - 1, path)
        };
        marks.paths().into_iter().map(watch).collect()
    }

    pub(super) fn note(&mut self, read: Vec<usize>) {
        for (source, labels) in read.into_iter().filter_map(|number| self.parts.get(number)) {
            self.taint.add(source, labels);
        }
    }

    /// Notes what a mapping's reply copies from a value.
    pub(super) fn note_reply(&mut self, mapping: &Mapping, source: &Source, marks: &Marks) {
        if !marks.is_empty() {
            for path in mapping.reply_paths(*source != Source::Request) {
                self.taint.add(source, &marks.labels_at(&path));
            }
        }
    }

    /// Of all that the routine could have read.
    pub(super) fn offered(&self) -> Labels {
        self.parts.iter().map(|(_, labels)| labels).collect::<Labels>().and(&self.taint.labels())
    }
}

/// Checks each labelled part of a request that a mapping gives its skill, and adds its labels to `given`.
pub(super) fn check_transfers(
    scope: &RequestScope,
    mapping: &Mapping,
    marks: &Marks,
    given: &mut Taint,
) -> Result<()> {
    if marks.is_empty() {
        return Ok(());
    }
    let skill = mapping.skill();
    let transfers = mapping.transfers();
    for (path, labels) in marks.paths() {
        for Transfer { from, to } in &transfers {
            if !from.iter().zip(&path).all(|(step, key)| step == "*" || step == key) {
                continue;
            }
            let below =
                path.iter().skip(from.len()).map(|key| if key.parse::<usize>().is_ok() { "*" } else { key });
            let target =
                to.as_ref().map(|to| to.iter().cloned().chain(below.map(Into::into)).collect::<Vec<_>>());
            given.add(&Source::Request, &labels);
            if let Some(handling) = scope.sink(skill) {
                handling.labels.check_value(skill, target.as_deref(), &Source::Request, &labels)?;
            }
        }
    }
    Ok(())
}
