//! `keryx receipt`, and `keryx verify` of receipts and statements.

use std::path::Path;

use keryx_gateway::api::{Waive, Waived};
use keryx_node::{Code, Did, Error, Period, Receipt, Result, StatementLine, Trade};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Invocation, evidence, statement};
use crate::{
    args::receipts::ReceiptCommand,
    client::Request,
    input,
    output::{Outcome, inline},
};

/// One object of a file that `verify` or `statement` reads.
enum Evidence {
    Receipt(Box<Receipt>),
    Line(Box<StatementLine>),
}

struct Check<'a, N> {
    it: &'a Invocation,
    /// Gives a DID its nickname.
    name: N,
    /// Who must have signed.
    signer: Option<String>,
}

pub(super) async fn run(it: &Invocation, command: ReceiptCommand) -> Outcome {
    match command {
        ReceiptCommand::List(period) => {
            let name = it.namer();
            let none = "The agent has no receipts in that time. --as names another agent.";
            it.print_all(list(it, &it.agent, period.into())?, none, |receipt| describe(receipt, &name)).await
        }
        ReceiptCommand::Waive { who } => {
            let request =
                it.client()?.post(&["agents", &it.agent, "receipts", "waive"], &Waive { partner: who });
            it.output.item(&request.one().await?, |Waived { waived }: &Waived| {
                format!("Unsigned receipts that no longer count against the partner: {waived}")
            })
        }
    }
}

pub(super) fn list(it: &Invocation, agent: &str, period: Period) -> Result<Request> {
    Ok(it
        .client()?
        .get(&["agents", agent, "receipts"])
        .with("since", period.since)
        .with("until", period.until))
}

/// Whether a file starts as one of receipts or of a statement does. A signed reply is checked as that.
pub(super) fn is_evidence(text: &str) -> bool {
    let Some(Ok(first)) = serde_json::Deserializer::from_str(text).into_iter::<Value>().next() else {
        return false;
    };
    let has = |key: &str| first.get(key).is_some();
    has("charges") || has("unsigned_calls") || (has("receipt") && !has("proof"))
}

/// Fails at the first object that does not hold, and at a receipt that only one side has signed.
pub(super) fn verify(it: &Invocation, text: &str, file: &Path, signer: Option<String>) -> Outcome {
    let check = Check { it, name: it.namer(), signer };
    for (index, fields) in serde_json::Deserializer::from_str(text).into_iter::<Value>().enumerate() {
        check.one(Evidence::read(fields), &format!("{}, item {}", file.display(), index + 1))?;
    }
    Ok(())
}

/// The same for a file that is too large to read whole.
pub(super) async fn verify_lines(it: &Invocation, file: &Path, signer: Option<String>) -> Outcome {
    let check = Check { it, name: it.namer(), signer };
    each_line(file, |evidence, place| check.one(evidence, place)).await
}

/// Checks each receipt of a file, and hands it on.
pub(super) async fn read_file(file: &Path, mut add: impl FnMut(Receipt)) -> Result<()> {
    let mut read = |evidence: Result<Evidence>| {
        let receipts = match evidence? {
            Evidence::Receipt(receipt) => vec![*receipt],
            Evidence::Line(line) => line.receipts.ok_or_else(|| {
                Code::InvalidInput
                    .because("it is a statement without receipts; use `keryx receipt list --json`")
            })?,
        };
        receipts.into_iter().try_for_each(|receipt| receipt.verify().map(|()| add(receipt)))
    };
    each_line(file, |evidence, place| read(evidence).map_err(|error| error.about(place))).await
}

async fn each_line<E: From<Error>>(
    file: &Path,
    mut visit: impl FnMut(Result<Evidence>, &str) -> Result<(), E>,
) -> Result<(), E> {
    let mut source = input::lines(super::audit::open(file).await?, &file.to_string_lossy()).await?;
    for number in 1_u64.. {
        let Some(line) = input::line(&mut source).await? else { break };
        if !line.trim_ascii().is_empty() {
            visit(
                Evidence::read(serde_json::from_slice(&line)),
                &format!("{}, line {number}", file.display()),
            )?;
        }
    }
    Ok(())
}

impl<N: Fn(String) -> String> Check<'_, N> {
    fn one(&self, evidence: Result<Evidence>, place: &str) -> Outcome {
        let checked = evidence.and_then(|evidence| match evidence {
            Evidence::Receipt(receipt) => self.receipt(&receipt),
            Evidence::Line(line) => self.line(*line),
        });
        let (fields, text) = checked.map_err(|error| error.about(place))?;
        self.it.output.item(&fields, |_| text)
    }

    /// Returns what to print for a program, and for a person.
    fn receipt(&self, receipt: &Receipt) -> Result<(Value, String)> {
        receipt.verify()?;
        if receipt.caller_signature.is_none() {
            return Err(Code::InvalidInput.because("the receipt's caller has not signed it"));
        }
        let terms = &receipt.terms;
        self.expect(terms.caller).or_else(|_| self.expect(terms.agent))?;
        let caller = (self.name)(terms.caller.to_string());
        let agent = (self.name)(terms.agent.to_string());
        Ok((json!(terms), format!("Signed by both: {caller} owes {agent} {}", what(receipt))))
    }

    fn line(&self, mut line: StatementLine) -> Result<(Value, String)> {
        let signer = line.verify()?;
        let mut text = statement::describe(&line, &self.name);
        if let Some(signer) = signer {
            self.expect(signer)?;
            text += &format!("\n  Signed by {}.", (self.name)(signer.to_string()));
        } else if self.signer.is_some() {
            return Err(Code::InvalidInput.because("no agent has signed the line"));
        }
        let has_receipts = line.receipts.take().is_some();
        text += if has_receipts {
            "\n  Its receipts hold, and add up to it."
        } else {
            "\n  It has no receipts, so its sums are that agent's own word."
        };
        let mut fields = json!(line);
        fields["signer"] = json!(signer);
        fields["receipts_checked"] = has_receipts.into();
        Ok((fields, text))
    }

    fn expect(&self, found: Did) -> Result<()> {
        evidence::expect(self.it, self.signer.clone(), found)
    }
}

impl Evidence {
    /// A call's reply stands for its receipt.
    fn read(fields: serde_json::Result<Value>) -> Result<Self> {
        let read = fields.and_then(|fields| match fields.get("digest") {
            Some(_) => Box::deserialize(&fields).map(Self::Line),
            None => Box::deserialize(fields.get("receipt").unwrap_or(&fields)).map(Self::Receipt),
        });
        read.map_err(|error| {
            Code::InvalidInput
                .because(format_args!("it is neither a receipt nor a line of a statement: {error}"))
        })
    }
}

fn describe(receipt: &Receipt, name: &impl Fn(String) -> String) -> String {
    let terms = &receipt.terms;
    let (way, peer) = match receipt.direction {
        Trade::Sold => ("to", terms.caller),
        Trade::Bought => ("from", terms.agent),
    };
    let unsigned = if receipt.caller_signature.is_none() { "  (unsigned)" } else { "" };
    format!("{} {way} {}: {}{unsigned}", receipt.direction, name(peer.to_string()), what(receipt))
}

fn what(receipt: &Receipt) -> String {
    let terms = &receipt.terms;
    let skills: Vec<&str> = terms.charges.iter().map(|charge| charge.skill.as_str()).collect();
    format!("{} for {} at {}", terms.price, inline(&skills.join(", ")), terms.at.to_the_second())
}
