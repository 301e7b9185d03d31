//! The error that travels end to end: between nodes, through the API, and to the command line.

use std::fmt;

use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

/// A peer's sentence is cut here, as it is stored and shown.
const LONGEST_MESSAGE: usize = 2048;
/// As for a skill's own name.
const LONGEST_NAME: usize = 128;

/// A result with [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! codes {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, retry: $retry:literal;)*) => {
        /// The kind of an [`Error`].
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
        #[non_exhaustive]
        pub enum Code {
            $($(#[$doc])* #[serde(rename = $name)] $variant,)*
        }

        impl Code {
            /// The name on the wire and in JSON.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// Whether the same request may succeed later, and is safe to repeat.
            pub fn retry(self) -> bool {
                match self { $(Self::$variant => $retry,)* }
            }

            fn from_name(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)* _ => None }
            }

            /// An error of this kind.
            pub fn because(self, message: impl fmt::Display) -> Error {
                Error { code: self, message: message.to_string(), retry: self.retry(), name: None }
            }
        }
    };
}

codes! {
    /// The request, a file or a setting is malformed.
    InvalidInput = "invalid_input", retry: false;
    /// There is no such agent, skill, message or document.
    NotFound = "not_found", retry: false;
    /// No path to the agent works now. Nothing ran.
    Unreachable = "unreachable", retry: true;
    /// The deadline passed. A skill that had started may have had its effect.
    Timeout = "timeout", retry: false;
    /// The caller gave up.
    Cancelled = "cancelled", retry: false;
    /// The connection broke after the call was sent, so it may or may not have run.
    OutcomeUnknown = "outcome_unknown", retry: false;
    /// The other side's policy does not let the caller in.
    Refused = "refused", retry: false;
    /// The identity was revoked.
    Revoked = "revoked", retry: false;
    /// The message's time ran out before it was delivered.
    Expired = "expired", retry: false;
    /// The caller is over its rate.
    RateLimited = "rate_limited", retry: true;
    /// The node has too much to do. Nothing ran.
    Overloaded = "overloaded", retry: true;
    /// Something is over a size limit.
    TooLarge = "too_large", retry: false;
    /// The mailbox has no room.
    MailboxFull = "mailbox_full", retry: true;
    /// A disk or a quota on it is full.
    StorageFull = "storage_full", retry: true;
    /// The agent has no way to answer this request. Nothing ran.
    NotUnderstood = "not_understood", retry: false;
    /// The request breaks the protocol's schema. Nothing ran.
    SchemaViolation = "schema_violation", retry: false;
    /// A skill or routine failed, or its reply breaks the schema.
    SkillFailed = "skill_failed", retry: false;
    /// A budget is spent.
    BudgetExhausted = "budget_exhausted", retry: false;
    /// The node is not running, or is stopping.
    NodeNotRunning = "node_not_running", retry: true;
    /// A disk failed, a peer broke the protocol, or a peer sent a code that this build does not know.
    Internal = "internal", retry: false;
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// A code to match on and a sentence to show. The sentence may be a peer's text.
#[derive(Clone, PartialEq, Eq, thiserror::Error, Serialize, JsonSchema)]
#[error("{code}: {message}")]
#[serde(into = "Json")]
pub struct Error {
    code: Code,
    message: String,
    #[schemars(skip)]
    retry: bool,
    /// The name of the error, if a skill has failed with one that it declares.
    name: Option<Box<str>>,
}

impl Error {
    /// A skill's failure with an error that it declares.
    pub fn declared(name: &str, message: impl fmt::Display) -> Self {
        Self { name: Some(name.into()), ..Code::SkillFailed.because(message) }
    }

    /// The name of the error, such as `sold_out`, if a skill has failed with one that it declares.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    fn named(self, name: Option<&str>) -> Self {
        match name {
            Some(name) if self.code == Code::SkillFailed && name.len() <= LONGEST_NAME => {
                Self::declared(name, self.message)
            }
            _ => self,
        }
    }

    /// Its kind.
    pub fn code(&self) -> Code {
        self.code
    }

    /// The cause, and what to do where that is known.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Whether the same request may succeed later, and is safe to repeat.
    pub fn retry(&self) -> bool {
        self.retry
    }

    /// The same error, saying what it is about.
    pub fn about(self, subject: impl fmt::Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }
}

#[derive(Serialize, JsonSchema)]
struct Json {
    code: Code,
    message: String,
    retry: bool,
    /// The name of the error, if a skill has failed with one that it declares.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<Box<str>>,
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Error");
        fields.field("code", &self.code).field("message", &self.message).field("retry", &self.retry);
        if let Some(name) = &self.name {
            fields.field("name", name);
        }
        fields.finish()
    }
}

impl From<Error> for Json {
    fn from(Error { code, message, retry, name }: Error) -> Self {
        Self { code, message, retry, name }
    }
}

/// A later release's code is read as `internal`, and keeps its word on retrying.
impl<'de> Deserialize<'de> for Error {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Read {
            code: String,
            message: String,
            #[serde(default)]
            retry: bool,
            name: Option<String>,
        }
        let Read { code, message, retry, name } = Read::deserialize(deserializer)?;
        Ok(match Code::from_name(&code) {
            Some(code) => code.because(message).named(name.as_deref()),
            None => Self { code: Code::Internal, message, retry, name: None },
        })
    }
}

#[derive(Encode, Decode)]
#[cbor(map)]
struct Wire<'a> {
    #[b(0)]
    code: &'a str,
    #[b(1)]
    message: &'a str,
    #[b(2)]
    name: Option<&'a str>,
}

fn cut(message: &str) -> &str {
    &message[..message.floor_char_boundary(LONGEST_MESSAGE)]
}

impl<C> Encode<C> for Error {
    fn encode<W: encode::Write>(
        &self,
        e: &mut Encoder<W>,
        ctx: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        Wire { code: self.code.as_str(), message: cut(&self.message), name: self.name() }.encode(e, ctx)
    }
}

impl<C> Decode<'_, C> for Error {
    fn decode(d: &mut Decoder<'_>, ctx: &mut C) -> Result<Self, decode::Error> {
        let wire = Wire::decode(d, ctx)?;
        Ok(Code::from_name(wire.code).unwrap_or(Code::Internal).because(cut(wire.message)).named(wire.name))
    }
}

macro_rules! invalid_input {
    ($($source:ty),*) => {$(
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                Code::InvalidInput.because(error)
            }
        }
    )*};
}

invalid_input!(
    keryx_identity::DidError,
    keryx_identity::Invalid,
    keryx_identity::IdError,
    keryx_identity::cbor::Malformed
);

#[cfg(test)]
mod tests {
    use keryx_identity::cbor;

    use super::*;

    #[test]
    fn a_later_builds_code_and_a_long_sentence_still_decode() {
        let bytes = cbor::to_vec(&Wire { code: "brand_new", name: None, message: &"é".repeat(5000) });
        let error: Error = cbor::from_slice(&bytes).unwrap();
        assert_eq!((error.code(), error.message().len()), (Code::Internal, LONGEST_MESSAGE));
    }
}
