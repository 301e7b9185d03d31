//! Adding receipts up.

use std::collections::{BTreeMap, HashMap};

use keryx_identity::{AgentKey, Amount, Did, Hash, Timestamp, WebDid, verify_jws};
use keryx_messaging::{Code, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    receipt::{Receipt, Trade},
    who::{Owner, Who},
};

const KIND: &str = "keryx-statement+json";

/// A span of time. An end that is absent is open.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Period {
    /// Its first moment (RFC 3339).
    pub since: Option<Timestamp>,
    /// Its last moment.
    pub until: Option<Timestamp>,
}

/// One line of a statement: the calls with one partner, in one direction and one unit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct StatementLine {
    /// An owner, a domain or an agent, as a rule would name it.
    pub partner: Who,
    /// Whether the partner made the calls, or answered them.
    pub direction: Trade,
    /// The unit of the amounts.
    pub unit: String,
    /// The sum of the receipts that both sides have signed.
    pub amount: Amount,
    /// How many those are.
    pub calls: u64,
    /// The sum of the receipts that the caller has not signed. It is not part of `amount`.
    pub unsigned_amount: Amount,
    /// How many those are.
    pub unsigned_calls: u64,
    /// A hash of the signed receipts. Both sides have the same one if they have the same receipts.
    pub digest: Hash,
    /// The time that it covers.
    #[serde(flatten)]
    pub period: Period,
    /// A compact JWS over the fields above, by the agent whose statement it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
    /// The receipts themselves, if they were asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receipts: Option<Vec<Receipt>>,
}

/// Sums receipts. A call counts once, however many copies or tries of it are added.
#[derive(Debug, Default)]
pub struct Statement {
    period: Period,
    keeps_receipts: bool,
    /// By direction, caller and id.
    calls: BTreeMap<(Trade, Did, Hash), Entry>,
    owner_names: HashMap<Who, WebDid>,
}

#[derive(Debug)]
struct Entry {
    partner: Who,
    unit: String,
    amount: Amount,
    is_signed: bool,
    hash: Hash,
    receipt: Option<Box<Receipt>>,
}

impl Period {
    /// Whether a moment is in it.
    pub fn contains(&self, at: Timestamp) -> bool {
        self.since.is_none_or(|since| since <= at) && self.until.is_none_or(|until| at <= until)
    }

    /// Fails if it ends before it begins.
    pub fn check(&self) -> Result<()> {
        if self.since.zip(self.until).is_some_and(|(since, until)| until < since) {
            return Err(Code::InvalidInput.because("the period ends before it begins"));
        }
        Ok(())
    }
}

impl Statement {
    /// An empty one.
    pub fn new(period: Period) -> Self {
        Self { period, ..Self::default() }
    }

    /// Says whether each line is to carry its receipts.
    #[must_use]
    pub fn with_receipts(self, keeps_receipts: bool) -> Self {
        Self { keeps_receipts, ..self }
    }

    /// Adds a receipt, if it is in the period. [Verify](Receipt::verify) one that comes from a file first.
    pub fn add(&mut self, receipt: Receipt) {
        let terms = &receipt.terms;
        let key = (receipt.direction, terms.caller, terms.id);
        let is_signed = receipt.caller_signature.is_some();
        let is_known = self.calls.get(&key).is_some_and(|held| held.is_signed || !is_signed);
        if is_known || !self.period.contains(terms.at) {
            return;
        }
        if let Some(name) = &receipt.owner_name {
            self.owner_names.insert(receipt.partner.clone(), name.clone());
        }
        let entry = Entry {
            partner: receipt.partner.clone(),
            unit: terms.price.unit().into(),
            amount: terms.price.amount(),
            is_signed,
            hash: Hash::of(receipt.signature.as_bytes()),
            receipt: self.keeps_receipts.then(|| Box::new(receipt)),
        };
        self.calls.insert(key, entry);
    }

    /// By partner, direction and unit.
    pub fn lines(self) -> Vec<StatementLine> {
        let mut lines = BTreeMap::new();
        for ((direction, ..), entry) in self.calls {
            // An owner whose domain was down for some calls still has one line.
            let named = self.owner_names.get(&entry.partner).map(|name| Who::Owner(Owner::Web(name.clone())));
            let partner = named.unwrap_or(entry.partner);
            let line =
                lines.entry((partner.clone(), direction, entry.unit.clone())).or_insert(StatementLine {
                    partner,
                    direction,
                    unit: entry.unit,
                    amount: Amount::default(),
                    calls: 0,
                    unsigned_amount: Amount::default(),
                    unsigned_calls: 0,
                    digest: Hash::from_bytes([0; 32]),
                    period: self.period,
                    signature: None,
                    receipts: None,
                });
            if entry.is_signed {
                line.amount = line.amount.plus(entry.amount);
                line.calls += 1;
                line.digest = Hash::of(&[*line.digest.as_bytes(), *entry.hash.as_bytes()].concat());
            } else {
                line.unsigned_amount = line.unsigned_amount.plus(entry.amount);
                line.unsigned_calls += 1;
            }
            if let Some(receipt) = entry.receipt {
                line.receipts.get_or_insert_default().push(*receipt);
            }
        }
        lines.into_values().collect()
    }
}

impl StatementLine {
    #[doc(hidden)]
    pub fn sign(&mut self, key: &AgentKey) {
        self.signature = Some(key.sign_jws(KIND, json!(self.sums()).to_string().as_bytes()));
    }

    /// Checks its signature, and its sums against its receipts, of which it must have at least one of the two.
    /// Returns who signed it. It needs no node.
    pub fn verify(&self) -> Result<Option<Did>> {
        if let Some(receipts) = &self.receipts {
            self.check_sums(receipts)?;
        }
        let Some(signature) = &self.signature else {
            let nothing = "the line has neither a signature nor receipts; make it with --with-receipts";
            return self.receipts.as_ref().map(|_| None).ok_or_else(|| Code::InvalidInput.because(nothing));
        };
        let (signer, payload) = verify_jws(KIND, signature)?;
        if serde_json::from_slice::<Self>(&payload).ok() != Some(self.sums()) {
            return Err(Code::InvalidInput.because("the line's fields are not those that were signed"));
        }
        Ok(Some(signer))
    }

    fn check_sums(&self, receipts: &[Receipt]) -> Result<()> {
        let mut statement = Statement::new(self.period);
        for receipt in receipts {
            receipt.verify()?;
            statement.add(receipt.clone());
        }
        match &statement.lines()[..] {
            [line] if Self { partner: self.partner.clone(), ..line.clone() } == self.sums() => Ok(()),
            _ => Err(Code::InvalidInput.because("the line's sums are not those of its receipts")),
        }
    }

    fn sums(&self) -> Self {
        Self {
            partner: self.partner.clone(),
            unit: self.unit.clone(),
            signature: None,
            receipts: None,
            ..*self
        }
    }
}
