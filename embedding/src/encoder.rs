//! The transformer encoder that BERT, RoBERTa and MPNet share.
//!
//! `candle-transformers` has it too, among a hundred other models that would all have to be compiled.

use std::num::NonZeroUsize;

use candle_core::{Device, Module, Result, Tensor};
use candle_nn::{
    Embedding, LayerNorm, Linear, VarBuilder, embedding, layer_norm, linear, ops::softmax_last_dim,
};
use serde::Deserialize;

/// MPNet sorts the distance between two tokens into so many buckets, half of them for each direction.
const BUCKETS: usize = 32;
const FURTHEST: f32 = 128.0;

/// A model's `config.json`.
#[derive(Deserialize)]
pub(crate) struct Config {
    model_type: Family,
    vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: NonZeroUsize,
    max_position_embeddings: usize,
    #[serde(default)]
    type_vocab_size: usize,
    layer_norm_eps: f64,
    #[serde(rename = "hidden_act")]
    _activation: Activation,
}

#[derive(Deserialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "kebab-case")]
enum Family {
    Bert,
    #[serde(alias = "xlm-roberta")]
    Roberta,
    Mpnet,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Activation {
    Gelu,
}

pub(crate) struct Encoder {
    words: Embedding,
    /// With the first token type added, which every token has.
    positions: Tensor,
    norm: LayerNorm,
    layers: Vec<Layer>,
    heads: usize,
    /// MPNet's, by bucket and head.
    distances: Option<Embedding>,
}

struct Layer {
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
    after_attention: LayerNorm,
    widen: Linear,
    narrow: Linear,
    last: LayerNorm,
}

impl Config {
    pub(crate) fn most_tokens(&self) -> usize {
        self.max_position_embeddings.saturating_sub(self.first_position()).max(8)
    }

    fn first_position(&self) -> usize {
        if self.model_type == Family::Bert { 0 } else { 2 }
    }
}

impl Encoder {
    pub(crate) fn load(config: &Config, weights: &VarBuilder<'_>) -> Result<Self> {
        let width = config.hidden_size;
        let heads = config.num_attention_heads.get();
        let of_embeddings = weights.pp("embeddings");
        let positions =
            of_embeddings.get((config.max_position_embeddings, width), "position_embeddings.weight")?;
        let mut positions = positions.narrow(0, config.first_position(), config.most_tokens())?;
        let mut distances = None;
        if config.model_type == Family::Mpnet {
            distances = Some(embedding(BUCKETS, heads, weights.pp("encoder.relative_attention_bias"))?);
        } else {
            let types = of_embeddings.get((config.type_vocab_size, width), "token_type_embeddings.weight")?;
            positions = positions.broadcast_add(&types.get(0)?)?;
        }
        let layers = (0..config.num_hidden_layers)
            .map(|number| Layer::load(config, &weights.pp("encoder.layer").pp(number)));
        Ok(Self {
            words: embedding(config.vocab_size, width, of_embeddings.pp("word_embeddings"))?,
            positions,
            norm: layer_norm(width, config.layer_norm_eps, of_embeddings.pp("LayerNorm"))?,
            layers: layers.collect::<Result<_>>()?,
            heads,
            distances,
        })
    }

    /// For each text, the last state of each of its tokens. The texts are laid end to end, so none is padded.
    pub(crate) fn run(&self, texts: &[Vec<u32>]) -> Result<Vec<Tensor>> {
        let embed = |tokens: &Vec<u32>| {
            self.words.forward(&Tensor::new(&tokens[..], &Device::Cpu)?)?
                + self.positions.narrow(0, 0, tokens.len())?
        };
        let embedded = texts.iter().map(embed).collect::<Result<Vec<_>>>()?;
        let mut states = self.norm.forward(&Tensor::cat(&embedded, 0)?)?;
        let mut spans = Vec::new();
        let mut start = 0;
        for tokens in texts {
            spans.push(Span { start, length: tokens.len(), bias: self.bias(tokens.len())? });
            start += tokens.len();
        }
        for layer in &self.layers {
            states = layer.run(&states, &spans, self.heads)?;
        }
        spans.iter().map(|span| states.narrow(0, span.start, span.length)).collect()
    }

    fn bias(&self, length: usize) -> Result<Option<Tensor>> {
        let Some(distances) = &self.distances else { return Ok(None) };
        let buckets = (0..length).flat_map(|from| (0..length).map(move |to| bucket(from, to))).collect();
        let bias = distances.forward(&Tensor::from_vec(buckets, (length, length), &Device::Cpu)?)?;
        bias.permute((2, 0, 1))?.contiguous().map(Some)
    }
}

/// Where one text is among the states.
struct Span {
    start: usize,
    length: usize,
    bias: Option<Tensor>,
}

impl Layer {
    fn load(config: &Config, weights: &VarBuilder<'_>) -> Result<Self> {
        let width = config.hidden_size;
        let [query, key, value, output, norm] = match config.model_type {
            Family::Mpnet => ["attn.q", "attn.k", "attn.v", "attn.o", "LayerNorm"],
            _ => ["self.query", "self.key", "self.value", "output.dense", "output.LayerNorm"],
        }
        .map(|name| weights.pp("attention").pp(name));
        Ok(Self {
            query: linear(width, width, query)?,
            key: linear(width, width, key)?,
            value: linear(width, width, value)?,
            output: linear(width, width, output)?,
            after_attention: layer_norm(width, config.layer_norm_eps, norm)?,
            widen: linear(width, config.intermediate_size, weights.pp("intermediate.dense"))?,
            narrow: linear(config.intermediate_size, width, weights.pp("output.dense"))?,
            last: layer_norm(width, config.layer_norm_eps, weights.pp("output.LayerNorm"))?,
        })
    }

    fn run(&self, states: &Tensor, spans: &[Span], heads: usize) -> Result<Tensor> {
        let width = states.dim(1)?;
        let queries = (self.query.forward(states)? / ((width / heads) as f64).sqrt())?;
        let keys = self.key.forward(states)?;
        let values = self.value.forward(states)?;
        let attend = |span: &Span| {
            let by_head = |all: &Tensor| {
                let own = all.narrow(0, span.start, span.length)?;
                own.reshape((span.length, heads, width / heads))?.transpose(0, 1)?.contiguous()
            };
            let mut scores = by_head(&queries)?.matmul(&by_head(&keys)?.t()?)?;
            if let Some(bias) = &span.bias {
                scores = (scores + bias)?;
            }
            softmax_last_dim(&scores)?
                .matmul(&by_head(&values)?)?
                .transpose(0, 1)?
                .reshape((span.length, width))
        };
        let attended = Tensor::cat(&spans.iter().map(attend).collect::<Result<Vec<_>>>()?, 0)?;
        let states = self.after_attention.forward(&(self.output.forward(&attended)? + states)?)?;
        let wide = self.widen.forward(&states)?.gelu_erf()?;
        self.last.forward(&(self.narrow.forward(&wide)? + states)?)
    }
}

/// Short distances have a bucket each, and longer ones share them on a logarithmic scale.
fn bucket(from: usize, to: usize) -> u32 {
    let half = BUCKETS / 2;
    let exact = half / 2;
    let distance = from.abs_diff(to);
    let scaled = (distance as f32 / exact as f32).ln() / (FURTHEST / exact as f32).ln() * exact as f32;
    let within = if distance < exact { distance } else { (exact + scaled as usize).min(half - 1) };
    (within + if to > from { half } else { 0 }) as u32
}
