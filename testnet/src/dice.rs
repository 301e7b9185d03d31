//! Seeded choices. They come from SHA-256, so no new version of a library changes a scenario.

use keryx_node::Hash;

pub(crate) struct Dice(Hash);

impl Dice {
    /// Each `purpose` has choices of its own, so that adding a step leaves the others as they were.
    pub(crate) fn new(seed: u64, purpose: &str, number: usize) -> Self {
        let numbers = [seed, number as u64].map(u64::to_be_bytes);
        Self(Hash::tagged("keryx/dice", &[&numbers[0], purpose.as_bytes(), &numbers[1]]))
    }

    pub(crate) fn hash(&mut self) -> Hash {
        self.0 = Hash::of(self.0.as_bytes());
        self.0
    }

    /// In 0..1.
    pub(crate) fn unit(&mut self) -> f64 {
        (u128::from_be_bytes(self.hash().short()) >> 75) as f64 / (1u64 << 53) as f64
    }

    pub(crate) fn below(&mut self, end: usize) -> usize {
        (self.unit() * end as f64) as usize
    }

    pub(crate) fn pick<T: Clone>(&mut self, all: &[T]) -> Option<T> {
        all.get(self.below(all.len())).cloned()
    }

    pub(crate) fn shuffled<T>(&mut self, mut all: Vec<T>) -> Vec<T> {
        (1..all.len()).rev().for_each(|last| all.swap(last, self.below(last + 1)));
        all
    }

    pub(crate) fn pareto(&mut self, shape: f64) -> f64 {
        (1.0 - self.unit()).powf(-1.0 / shape)
    }
}
