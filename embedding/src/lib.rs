//! A sentence embedding model on the processor, read from a folder as sentence-transformers saves one.

mod encoder;

use std::path::Path;

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use keryx_identity::Hash;
use keryx_io::file::{io_error, read_text};
use keryx_messaging::{Code, Error, Result};
use serde::{Deserialize, de::DeserializeOwned};
use tokenizers::{Tokenizer, TruncationParams};

use self::encoder::{Config, Encoder};

const CONFIG: &str = "config.json";
const TOKENIZER: &str = "tokenizer.json";
const WEIGHTS: &str = "model.safetensors";
const POOLING: &str = "1_Pooling/config.json";
const MODULES: &str = "modules.json";
/// The files that a model's folder must have, the largest last.
pub const REQUIRED_FILES: [&str; 3] = [CONFIG, TOKENIZER, WEIGHTS];
/// Those that it may have.
pub const OPTIONAL_FILES: [&str; 2] = [POOLING, MODULES];
/// The start of a description says what it is about, and the work grows faster than the length.
const MOST_TOKENS: usize = 128;

/// A model that has been read into memory.
pub struct Model {
    tokenizer: Tokenizer,
    encoder: Encoder,
    pooling: Pooling,
    digest: Hash,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pooling {
    /// Otherwise it is the mean of all tokens.
    pooling_mode_cls_token: bool,
}

#[derive(Deserialize)]
struct Module {
    #[serde(rename = "type")]
    kind: String,
}

impl Model {
    /// Refuses a model of a kind that cannot be run, before its weights are at hand.
    pub fn check(folder: &Path) -> Result<()> {
        read_json::<Config>(&folder.join(CONFIG)).map(drop)
    }

    /// Reads a model of the BERT, RoBERTa or MPNet family.
    pub fn load(folder: &Path) -> Result<Self> {
        let config: Config = read_json(&folder.join(CONFIG))?;
        let modules: Vec<Module> = read_optional(&folder.join(MODULES))?;
        let is_known =
            |kind: &str| ["Transformer", "Pooling", "Normalize"].iter().any(|end| kind.ends_with(end));
        if let Some(module) = modules.iter().find(|module| !is_known(&module.kind)) {
            return Err(unusable(&folder.join(MODULES), format_args!("{:?} cannot be run", module.kind)));
        }
        let path = folder.join(TOKENIZER);
        let mut tokenizer = Tokenizer::from_file(&path).map_err(|error| unusable(&path, error))?;
        let truncation =
            TruncationParams { max_length: MOST_TOKENS.min(config.most_tokens()), ..Default::default() };
        tokenizer
            .with_padding(None)
            .with_truncation(Some(truncation))
            .map_err(|error| unusable(&path, error))?;

        let path = folder.join(WEIGHTS);
        let weights = std::fs::read(&path).map_err(|error| io_error(&path, error))?;
        let digest = Hash::of(&weights);
        let encoder = VarBuilder::from_slice_safetensors(&weights, DType::F32, &Device::Cpu)
            .and_then(|weights| Encoder::load(&config, &weights))
            .map_err(|error| unusable(&path, error))?;
        Ok(Self { tokenizer, encoder, pooling: read_optional(&folder.join(POOLING))?, digest })
    }

    /// Of its weights.
    pub fn digest(&self) -> Hash {
        self.digest
    }

    /// A vector for each text, of any length.
    pub fn embed(&self, texts: &[String]) -> Result<Vec<Vec<f32>>> {
        let failed = |error: &dyn std::fmt::Display| {
            Code::Internal.because(format_args!("the search model failed: {error}"))
        };
        let tokens =
            texts.iter().map(|text| Ok(self.tokenizer.encode_fast(text.as_str(), true)?.get_ids().to_vec()));
        let tokens = tokens.collect::<tokenizers::Result<Vec<_>>>().map_err(|error| failed(&error))?;
        let pool = |states: Tensor| {
            if self.pooling.pooling_mode_cls_token {
                states.get(0)?.to_vec1()
            } else {
                states.mean(0)?.to_vec1()
            }
        };
        let vectors = self.encoder.run(&tokens).and_then(|all| all.into_iter().map(pool).collect());
        vectors.map_err(|error| failed(&error))
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&read_text(path)?).map_err(|error| unusable(path, error))
}

fn read_optional<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    if path.exists() { read_json(path) } else { Ok(T::default()) }
}

fn unusable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Code::InvalidInput.because(format_args!("{} is not usable for a search model: {cause}", path.display()))
}
