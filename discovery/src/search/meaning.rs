//! Comparing sentences by a model's vectors, on a scale that is the same for every model.

use keryx_identity::Blob;
use minicbor::{Decode, Encode};

/// Unrelated requests, one on each line. They show what a model makes of texts that only sound alike.
const EVERYDAY: &str = include_str!("everyday.txt");
/// A text that is near all everyday requests loses more than it gains by that.
const BLANDNESS_COST: f32 = 1.5;

/// One model's scale.
pub struct Scale {
    everyday: Vec<Vec<f32>>,
    /// The cosine of unrelated texts: about 0 for some models, and 0.8 for others.
    unrelated: f32,
}

/// A sentence's vector, with a byte for each dimension.
#[derive(Debug, Clone, Encode, Decode)]
pub struct Vector {
    #[n(0)]
    steps: Blob,
    /// What one step is worth.
    #[n(1)]
    step: f32,
    /// How much nearer it is to everyday requests than they are to each other.
    #[n(2)]
    blandness: f32,
}

impl Scale {
    /// The texts whose vectors [`Scale::new`] needs.
    pub fn texts() -> Vec<String> {
        EVERYDAY.lines().map(Into::into).collect()
    }

    /// From the vectors of [`Scale::texts`].
    pub fn new(everyday: &[Vec<f32>]) -> Self {
        let everyday: Vec<_> = everyday.iter().map(|vector| unit(vector)).collect();
        let pairs = everyday.iter().flat_map(|a| everyday.iter().map(|b| dot(a, b)));
        Self { unrelated: median(pairs.collect()).min(0.99), everyday }
    }

    /// A sentence's vector as it is kept.
    pub fn keep(&self, vector: &[f32]) -> Vector {
        let vector = unit(vector);
        let step = vector.iter().fold(f32::MIN_POSITIVE, |most, x| x.abs().max(most)) / 127.0;
        let steps: Vec<u8> = vector.iter().map(|x| ((x / step).round() as i8).cast_unsigned()).collect();
        let usual = median(self.everyday.iter().map(|other| dot(other, &vector)).collect());
        Vector { steps: steps.into(), step, blandness: self.stretch(usual).max(0.0) }
    }

    /// About 0 for an unrelated sentence, and 1 for the query itself.
    pub fn similarity(&self, query: &Vector, sentence: &Vector) -> f32 {
        let product = |(a, b): (&u8, &u8)| i32::from(a.cast_signed()) * i32::from(b.cast_signed());
        let sum = query.steps.iter().zip(sentence.steps.iter()).map(product).fold(0, i32::wrapping_add);
        self.stretch(sum as f32 * query.step * sentence.step) - BLANDNESS_COST * sentence.blandness
    }

    fn stretch(&self, cosine: f32) -> f32 {
        (cosine - self.unrelated) / (1.0 - self.unrelated)
    }
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn unit(vector: &[f32]) -> Vec<f32> {
    let length = dot(vector, vector).sqrt();
    vector.iter().map(|x| if length.is_normal() { x / length } else { 0.0 }).collect()
}

fn median(mut values: Vec<f32>) -> f32 {
    values.sort_by(f32::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(0.0)
}
