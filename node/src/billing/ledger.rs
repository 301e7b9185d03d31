//! The receipts that an agent keeps, and how many of them each partner has yet to sign.

use std::time::Duration;

use keryx_identity::{Did, Hash, Timestamp};
use keryx_messaging::{
    Result,
    store::{Read, Table, Txn},
};
use keryx_policy::{Period, Receipt, Trade, Who};
use serde::{Deserialize, Serialize};

use crate::{limits::Limits, store::Json};

/// By agent, time and call.
const ROWS: Table<(Did, Timestamp, Hash), Json<Row>> = Table::inherited(0xa8);
/// By agent, [`Number`], and what that is about.
const NUMBERS: Table<(Did, u64, Hash), u64> = Table::inherited(0xa9);
/// What a receipt is counted as besides the answering side's signature, which is in it twice: once as fields.
const ROW_BYTES: u64 = 768;
/// As often as a caller tries an idempotent call. Any further answer under its id counts as unsigned for good.
const TRIES: u32 = 3;
/// Rows in one read or transaction, so that a long ledger holds up nothing else.
const PAGE: usize = 256;
/// The subject of a number that is about the whole ledger.
const WHOLE: Hash = Hash::from_bytes([0; 32]);

#[derive(Clone, Copy)]
enum Number {
    /// For a call, the time of its row.
    Time = 0,
    /// For a partner, the answers that it has not signed for.
    Unsigned = 1,
    /// The size of the ledger.
    Bytes = 2,
    /// For an agent's own call, the time of its row, until the other side has the signature.
    Undelivered = 3,
}

#[derive(Serialize, Deserialize)]
struct Row {
    receipt: Receipt,
    /// How many answers it has been issued for.
    answers: u32,
}

/// One agent's receipts.
#[derive(Clone, Copy)]
pub(crate) struct Ledger(pub(crate) Did);

/// Where a page of receipts starts.
pub(crate) type Cursor = (Timestamp, Hash);

impl Ledger {
    pub(crate) fn bytes(self, db: &dyn Read) -> Result<u64> {
        self.number(db, Number::Bytes, WHOLE)
    }

    pub(crate) fn unsigned(self, db: &dyn Read, partner: &Who) -> Result<u64> {
        self.number(db, Number::Unsigned, account(partner))
    }

    pub(crate) fn receipt(self, db: &dyn Read, caller: Did, id: Hash) -> Result<Option<Receipt>> {
        Ok(self.row(db, call_key(caller, id))?.map(|row| row.receipt))
    }

    /// Keeps the receipt for an answer that is about to leave. With `is_retry`, an earlier try may have one.
    pub(crate) fn issue(self, txn: &mut Txn<'_>, receipt: Receipt, is_retry: bool) -> Result<()> {
        let earlier = self.row(txn, key_of(&receipt))?;
        let is_same_call = |earlier: &Row| {
            let terms = &earlier.receipt.terms;
            earlier.answers < TRIES
                && terms.request_sha256 == receipt.terms.request_sha256
                && terms.charges.iter().map(|one| &one.skill).eq(receipt
                    .terms
                    .charges
                    .iter()
                    .map(|one| &one.skill))
        };
        if !(is_retry && earlier.as_ref().is_some_and(is_same_call)) {
            self.change(txn, Number::Unsigned, account(&receipt.partner), 1)?;
        }
        let Some(earlier) = earlier else { return self.put(txn, receipt, 1) };
        self.delete(txn, &earlier.receipt)?;
        let kept = if is_signed(&earlier.receipt) { earlier.receipt } else { receipt };
        self.put(txn, kept, earlier.answers.saturating_add(1))
    }

    /// Puts the receipt for a whole stream in the place of that for its beginning, unless the caller has signed that.
    pub(crate) fn replace(self, txn: &mut Txn<'_>, first: &Receipt, whole: Receipt) -> Result<()> {
        let Some(row) = self.row(txn, key_of(first))?.filter(|row| row.receipt == *first) else {
            return Ok(());
        };
        self.delete(txn, first)?;
        self.put(txn, whole, row.answers)
    }

    /// Drops the receipt for the beginning of a stream that has then failed.
    pub(crate) fn void(self, txn: &mut Txn<'_>, first: &Receipt) -> Result<()> {
        if self.row(txn, key_of(first))?.is_some_and(|row| row.receipt == *first && row.answers == 1) {
            self.delete(txn, first)?;
            self.change(txn, Number::Unsigned, account(&first.partner), -1)?;
        }
        Ok(())
    }

    /// Keeps a receipt that its caller has signed, in the place of whichever was issued for that call.
    pub(crate) fn settle(self, txn: &mut Txn<'_>, mut signed: Receipt) -> Result<()> {
        let Some(Row { receipt: issued, answers }) = self.row(txn, key_of(&signed))? else {
            return self.put(txn, signed, 1);
        };
        if is_signed(&issued) {
            return Ok(());
        }
        self.delete(txn, &issued)?;
        self.change(txn, Number::Unsigned, account(&issued.partner), -1)?;
        signed.partner = issued.partner;
        signed.owner_name = issued.owner_name;
        self.put(txn, signed, answers)
    }

    /// Keeps a receipt that this agent has signed as the caller. Returns false if the call has one already.
    pub(crate) fn accept(self, txn: &mut Txn<'_>, receipt: Receipt) -> Result<bool> {
        let key = key_of(&receipt);
        if NUMBERS.contains(txn, &self.key(Number::Time, key))? {
            return Ok(false);
        }
        NUMBERS.put(txn, &self.key(Number::Undelivered, key), &receipt.terms.at.as_millis());
        self.put(txn, receipt, 1).map(|()| true)
    }

    /// Some of the receipts whose signature the other side lacks, and where to go on.
    pub(crate) fn undelivered(
        self,
        db: &dyn Read,
        from: Option<Hash>,
    ) -> Result<(Vec<Receipt>, Option<Hash>)> {
        let within = (self.0, Number::Undelivered as u64);
        let mut marks = NUMBERS.list(db, &within, &from.unwrap_or(WHOLE), PAGE + 1)?;
        let next = marks.get(PAGE).map(|((.., key), _)| *key);
        marks.truncate(PAGE);
        let mut receipts = Vec::new();
        for ((.., key), _) in marks {
            receipts.extend(self.row(db, key)?.map(|row| row.receipt));
        }
        Ok((receipts, next))
    }

    pub(crate) fn delivered(self, txn: &mut Txn<'_>, receipt: &Receipt) {
        NUMBERS.delete(txn, &self.key(Number::Undelivered, key_of(receipt)));
    }

    /// Stops counting what a partner has left unsigned, and returns how much that was.
    pub(crate) fn waive(self, txn: &mut Txn<'_>, partner: &Who) -> Result<u64> {
        let unsigned = self.unsigned(txn, partner)?;
        NUMBERS.delete(txn, &self.key(Number::Unsigned, account(partner)));
        Ok(unsigned)
    }

    /// The next receipts of a period, oldest first, and where to go on.
    pub(crate) fn page(
        self,
        db: &dyn Read,
        period: Period,
        from: Option<Cursor>,
    ) -> Result<(Vec<Receipt>, Option<Cursor>)> {
        let from = from.unwrap_or((period.since.unwrap_or_default(), WHOLE));
        let mut rows = ROWS.list(db, &self.0, &from, PAGE + 1)?;
        rows.retain(|((_, at, _), _)| period.contains(*at));
        let next = rows.get(PAGE).map(|((_, at, key), _)| (*at, *key));
        Ok((rows.into_iter().take(PAGE).map(|(_, Json(row))| row.receipt).collect(), next))
    }

    pub(crate) fn has_older(self, db: &dyn Read, oldest: Timestamp) -> Result<bool> {
        Ok(ROWS.first_key(db, &self.0, &())?.is_some_and(|(_, at, _)| at < oldest))
    }

    /// Deletes a page of the receipts from before `oldest`.
    pub(crate) fn forget(self, txn: &mut Txn<'_>, oldest: Timestamp) -> Result<()> {
        for ((_, at, _), Json(Row { receipt, .. })) in ROWS.list(txn, &self.0, &(), PAGE)? {
            if at >= oldest {
                break;
            }
            if receipt.direction == Trade::Sold && !is_signed(&receipt) {
                self.change(txn, Number::Unsigned, account(&receipt.partner), -1)?;
            }
            self.delivered(txn, &receipt);
            self.delete(txn, &receipt)?;
        }
        Ok(())
    }

    fn row(self, db: &dyn Read, key: Hash) -> Result<Option<Row>> {
        let Some(at) = NUMBERS.get(db, &self.key(Number::Time, key))? else { return Ok(None) };
        Ok(ROWS.get(db, &(self.0, Timestamp::from_millis(at), key))?.map(|Json(row)| row))
    }

    fn put(self, txn: &mut Txn<'_>, receipt: Receipt, answers: u32) -> Result<()> {
        let key = key_of(&receipt);
        let at = receipt.terms.at;
        self.change(txn, Number::Bytes, WHOLE, weight(&receipt))?;
        NUMBERS.put(txn, &self.key(Number::Time, key), &at.as_millis());
        ROWS.put(txn, &(self.0, at, key), &Json(Row { receipt, answers }));
        Ok(())
    }

    fn delete(self, txn: &mut Txn<'_>, receipt: &Receipt) -> Result<()> {
        let key = key_of(receipt);
        NUMBERS.delete(txn, &self.key(Number::Time, key));
        ROWS.delete(txn, &(self.0, receipt.terms.at, key));
        self.change(txn, Number::Bytes, WHOLE, -weight(receipt))
    }

    fn number(self, db: &dyn Read, number: Number, subject: Hash) -> Result<u64> {
        Ok(NUMBERS.get(db, &self.key(number, subject))?.unwrap_or(0))
    }

    fn change(self, txn: &mut Txn<'_>, number: Number, subject: Hash, by: i64) -> Result<()> {
        match self.number(txn, number, subject)?.saturating_add_signed(by) {
            0 => NUMBERS.delete(txn, &self.key(number, subject)),
            value => NUMBERS.put(txn, &self.key(number, subject), &value),
        }
        Ok(())
    }

    fn key(self, number: Number, subject: Hash) -> (Did, u64, Hash) {
        (self.0, number as u64, subject)
    }
}

/// The time of the oldest receipt that is still kept.
pub(crate) fn oldest_kept(limits: &Limits, now: Timestamp) -> Timestamp {
    now - Duration::from_hours(24 * limits.receipt_days)
}

fn is_signed(receipt: &Receipt) -> bool {
    receipt.caller_signature.is_some()
}

fn weight(receipt: &Receipt) -> i64 {
    (2 * receipt.signature.len() as u64 + ROW_BYTES) as i64
}

fn key_of(receipt: &Receipt) -> Hash {
    call_key(receipt.terms.caller, receipt.terms.id)
}

fn call_key(caller: Did, id: Hash) -> Hash {
    Hash::tagged("keryx/receipt", &[caller.as_bytes(), id.as_bytes()])
}

fn account(partner: &Who) -> Hash {
    Hash::of(partner.to_string().as_bytes())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use keryx_identity::{Charge, Price, Terms};
    use keryx_policy::Principal;

    use super::*;

    const AGENT: Did = Did::from_bytes([1; 32]);

    fn receipt(at: u64) -> Receipt {
        let price: Price = "1 EUR".parse().unwrap();
        let key = |seed| keryx_identity::AgentKey::from_seed(&[seed; 32]).did();
        let terms = Terms {
            id: WHOLE,
            caller: key(1),
            agent: key(2),
            signer: key(2),
            delegation: None,
            charges: vec![Charge { skill: "quote".into(), price: price.clone() }],
            price: price.clone(),
            limit: price,
            at: Timestamp::from_millis(at),
            request_sha256: WHOLE,
            reply_sha256: WHOLE,
            replies: None,
        };
        Receipt::new(terms, at.to_string(), Trade::Sold, &Principal::bare(key(1)))
    }

    #[test]
    fn retries_are_one_receipt_and_a_reused_id_stays_unsigned() {
        let ledger = Ledger(AGENT);
        let partner = receipt(0).partner;
        for (is_retry, answers, left_unsigned) in [(true, 3, 0), (true, 5, 2), (false, 3, 2)] {
            let base: BTreeMap<Vec<u8>, Vec<u8>> = BTreeMap::new();
            let txn = &mut Txn::new(&base);
            (1..=answers).for_each(|at| ledger.issue(txn, receipt(at), is_retry).unwrap());
            let mut signed = receipt(2);
            signed.caller_signature = Some(String::new());
            ledger.settle(txn, signed.clone()).unwrap();
            ledger.settle(txn, signed.clone()).unwrap();
            assert_eq!(ledger.page(txn, Period::default(), None).unwrap().0, [signed]);
            assert_eq!(ledger.unsigned(txn, &partner), Ok(left_unsigned));
            ledger.forget(txn, Timestamp::from_millis(2)).unwrap();
            assert!(ledger.bytes(txn).unwrap() > 0);
            ledger.forget(txn, Timestamp::from_millis(3)).unwrap();
            assert_eq!(ledger.bytes(txn), Ok(0));
        }
    }
}
