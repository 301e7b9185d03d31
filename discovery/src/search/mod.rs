//! Ranking, done by the searcher from what each agent has signed.
//!
//! An agent scores as its best text does: BM25 over stems, and with a model also the similarity to the query.

mod candidate;
mod catalogue;
mod found;
mod meaning;
mod terms;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc};

pub use candidate::Candidate;
use candidate::Text;
pub use catalogue::Catalogue;
pub use found::{Found, Outcomes};
use keryx_identity::{Did, Hash};
pub use meaning::{Scale, Vector};
pub use terms::Query;

/// BM25's `k1`. Its `b` is 1, so that a word earns only its share of a text.
const SATURATION: f32 = 1.2;
/// A text counts as at least this share of the usual length, so that a card of single words gains little.
const SHORTEST: f32 = 0.7;
/// The usual length is taken to be within these, whatever strangers list.
const USUAL_LENGTH: (f32, f32) = (8.0, 32.0);
/// What a word that only one agent has adds to a similarity.
const WORTH_OF_A_WORD: f32 = 0.064;
/// A text matches by its meaning alone if it has this share of the best similarity, kept within the bounds below.
const NEAR_THE_BEST: f32 = 0.7;
const SIMILAR: (f32, f32) = (0.05, 0.15);
/// In a result, unless the agent is a partner.
const MOST_SKILLS_SHOWN: usize = 8;

/// One query over some agents.
pub struct Ranking {
    query: Query,
    candidates: Vec<Arc<Candidate>>,
    /// For each of the query's terms.
    worth: Vec<f32>,
    usual_length: f32,
    similarities: HashMap<Hash, f32>,
    similar: f32,
    /// What the searcher knows of agents at first hand, as a factor on their scores.
    pub standing: HashMap<Did, f32>,
}

/// An agent that matches.
pub struct Ranked {
    /// The agent.
    pub candidate: Arc<Candidate>,
    /// Whether one of its texts has every word of the query.
    pub has_all_words: bool,
    score: f32,
}

impl Ranking {
    /// `candidates` has each agent once.
    pub fn new(query: Query, mut candidates: Vec<Arc<Candidate>>) -> Self {
        candidates.retain(|candidate| !candidate.texts.is_empty());
        // For each term, the agents that have it, and the last of them.
        let mut holders = vec![(0.0_f32, usize::MAX); query.terms.len()];
        let mut lengths = 0.0;
        for (number, candidate) in candidates.iter().enumerate() {
            for (index, _) in candidate.texts.iter().flat_map(|text| text.terms.shared(&query)) {
                if holders[index].1 != number {
                    holders[index] = (holders[index].0 + 1.0, number);
                }
            }
            let words: f32 = candidate.texts.iter().map(|text| f32::from(text.terms.distinct)).sum();
            lengths += words / candidate.texts.len() as f32;
        }
        let agents = candidates.len().max(1) as f32;
        let rarity =
            |holders: f32| ((agents - holders + 0.5) / (holders + 0.5)).ln_1p() / (agents + 8.0).ln();
        Self {
            worth: query
                .terms
                .iter()
                .zip(holders)
                .map(|(term, (holders, _))| term.weight * rarity(holders))
                .collect(),
            usual_length: (lengths / agents).clamp(USUAL_LENGTH.0, USUAL_LENGTH.1),
            similarities: HashMap::new(),
            similar: SIMILAR.1,
            standing: HashMap::new(),
            query,
            candidates,
        }
    }

    /// Adds the query's similarity to each sentence that a model has read, by the sentence's hash.
    pub fn add_meaning(&mut self, similarity: impl Fn(&Hash) -> Option<f32>) {
        let hashes = self.candidates.iter().flat_map(|candidate| candidate.sentence_hashes());
        self.similarities = hashes.filter_map(|hash| Some((hash, similarity(&hash)?))).collect();
        let best = self.similarities.values().copied().fold(0.0, f32::max);
        self.similar = (NEAR_THE_BEST * best).clamp(SIMILAR.0, SIMILAR.1);
    }

    /// All that it ranks.
    pub fn candidates(&self) -> &[Arc<Candidate>] {
        &self.candidates
    }

    /// The agents that match, best first. Without words, all do.
    pub fn rank(&self) -> Vec<Ranked> {
        let rank = |candidate: &Arc<Candidate>| {
            let best = candidate.texts.iter().filter_map(|text| self.score(text)).reduce(f32::max)?;
            let has_all = |text: &Text| text.terms.shared(&self.query).count() == self.query.terms.len();
            Some(Ranked {
                score: best * self.standing.get(&candidate.did).unwrap_or(&1.0),
                has_all_words: candidate.texts.iter().any(has_all),
                candidate: candidate.clone(),
            })
        };
        let mut all: Vec<_> = self.candidates.iter().filter_map(rank).collect();
        all.sort_unstable_by(|a, b| {
            b.score.total_cmp(&a.score).then_with(|| a.candidate.did.cmp(&b.candidate.did))
        });
        all
    }

    /// An agent as a result, with why it matches.
    pub fn explain(&self, candidate: &Candidate) -> Option<Found> {
        let summary = candidate.summary()?;
        let mut texts: Vec<_> = candidate.texts.iter().map(|text| (self.score(text), text)).collect();
        texts.sort_by(|a, b| b.0.unwrap_or(-1.0).total_cmp(&a.0.unwrap_or(-1.0)));
        let best = texts.first()?.1;
        let skill_of = |text: &Text| summary.skills.get(usize::from(text.skill?));
        let mut descriptions = texts
            .iter()
            .map(|(_, text)| skill_of(text).map_or(&summary.description, |skill| &skill.description));
        let matching = texts.iter().filter(|(score, _)| score.is_some() && !self.query.is_empty());
        let skills = texts.iter().filter_map(|(_, text)| Some(skill_of(text)?.name.clone()));
        let mut matched: Vec<_> =
            best.terms.shared(&self.query).map(|(index, _)| &self.query.terms[index].written).collect();
        matched.sort();
        Some(Found {
            skills: skills
                .take(if candidate.is_partner() { usize::MAX } else { MOST_SKILLS_SHOWN })
                .collect(),
            skill: matching.filter_map(|(_, text)| Some(skill_of(text)?.name.clone())).next(),
            description: descriptions.find(|text| !text.is_empty()).cloned().unwrap_or_default(),
            matched: matched.into_iter().map(|(_, word)| word.clone()).collect(),
            by_meaning: self.similarity(best) >= self.similar,
            partner: candidate.is_partner(),
            ..Found::new(candidate.did, summary.name.clone(), summary.presentation.clone())
        })
    }

    /// `None` if it does not match.
    fn score(&self, text: &Text) -> Option<f32> {
        let [distinct, total] = [text.terms.distinct, text.terms.total].map(|count| f32::from(count.max(1)));
        // Saying everything twice changes nothing but the last term, which breaks the tie.
        let length =
            SATURATION * (distinct / self.usual_length).max(SHORTEST) * total / distinct + 0.002 * total;
        let earned =
            |(index, count): (usize, f32)| self.worth[index] * count * (SATURATION + 1.0) / (count + length);
        let by_words: f32 = text.terms.shared(&self.query).map(earned).sum();
        let similarity = self.similarity(text);
        let matches = by_words > 0.0 || similarity >= self.similar || self.query.is_empty();
        matches.then(|| text.focus * (similarity.max(0.0) + WORTH_OF_A_WORD * by_words))
    }

    fn similarity(&self, text: &Text) -> f32 {
        self.similarities.get(&text.hash).copied().unwrap_or(0.0)
    }
}
