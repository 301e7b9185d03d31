//! `keryx statement`.

use futures::TryStreamExt;
use keryx_node::{AgentInfo, Code, Period, Receipt, Result, Statement, StatementLine, Timestamp, Trade};

use super::{Invocation, receipt};
use crate::{
    args::receipts::StatementArgs,
    output::{Outcome, inline},
};

const CSV_HEADER: &str =
    "partner,direction,unit,amount,calls,unsigned_amount,unsigned_calls,since,until,digest";

pub(super) async fn run(it: &Invocation, args: StatementArgs) -> Outcome {
    let is_csv = args.csv;
    if is_csv && it.output.json {
        return Err(Code::InvalidInput.because("give either --csv or --json").into());
    }
    let lines = sum(it, args).await?;
    if is_csv {
        let rows: String = lines.iter().map(csv_row).collect();
        return it.output.raw(&format!("{CSV_HEADER}\r\n{rows}"));
    }
    if lines.is_empty() {
        it.output.note(
            "There are no receipts in that time. --as names another agent, and --all takes all of them.",
        );
    }
    let name = it.namer();
    lines.iter().try_for_each(|line| it.output.item(line, |line| describe(line, &name)))
}

pub(super) fn describe(line: &StatementLine, name: &impl Fn(String) -> String) -> String {
    let way = if line.direction == Trade::Sold { "to" } else { "from" };
    let calls = |count: u64| format!("{count} call{}", if count == 1 { "" } else { "s" });
    let unit = inline(&line.unit);
    let partner = name(line.partner.to_string());
    let mut text =
        format!("{} {way} {partner}: {} {unit} in {}", line.direction, line.amount, calls(line.calls));
    if line.unsigned_calls > 0 {
        text += &format!(", and unsigned {} {unit} in {}", line.unsigned_amount, calls(line.unsigned_calls));
    }
    text
}

async fn sum(it: &Invocation, args: StatementArgs) -> Result<Vec<StatementLine>> {
    let period = Period::from(args.period);
    period.check()?;
    if args.files.is_empty() && !args.all {
        warn_if_partial(&it.client()?.get(&["agents", &it.agent]).one().await?);
        let request = it.client()?.get(&["agents", &it.agent, "statement"]);
        let request = request.with("since", period.since).with("until", period.until);
        return request.with("with_receipts", Some(args.with_receipts)).all().await;
    }
    let mut statement = Statement::new(period).with_receipts(args.with_receipts);
    for file in &args.files {
        receipt::read_file(file, |receipt| statement.add(receipt)).await?;
    }
    if args.all {
        for agent in it.client()?.get(&["agents"]).all::<AgentInfo>().await? {
            warn_if_partial(&agent);
            let mut receipts = receipt::list(it, &agent.card.name, period)?.lines::<Receipt>().await?;
            while let Some(receipt) = receipts.try_next().await? {
                statement.add(receipt);
            }
        }
    }
    Ok(statement.lines())
}

/// Also with --json, as an invoice from this alone would be short.
fn warn_if_partial(agent: &AgentInfo) {
    if agent.replica.is_some() || !agent.replicas.is_empty() {
        eprintln!(
            "This is only this node's part: {} has replicas. Give `statement` the files of `keryx receipt list --json` from each node.",
            inline(&agent.card.name)
        );
    }
}

fn csv_row(line: &StatementLine) -> String {
    let time = |time: Option<Timestamp>| time.map(|time| time.to_string()).unwrap_or_default();
    let fields = [
        csv_text(&line.partner.to_string()),
        line.direction.to_string(),
        csv_text(&line.unit),
        line.amount.to_string(),
        line.calls.to_string(),
        line.unsigned_amount.to_string(),
        line.unsigned_calls.to_string(),
        time(line.period.since),
        time(line.period.until),
        line.digest.to_string(),
    ];
    fields.join(",") + "\r\n"
}

/// One quoted field (RFC 4180), which no spreadsheet takes for a formula.
fn csv_text(text: &str) -> String {
    let guard = if text.starts_with(|first: char| first.is_ascii_alphabetic()) { "" } else { "'" };
    format!("\"{guard}{}\"", inline(text).replace('"', "\"\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peers_text_is_one_field_and_no_formula() {
        assert_eq!(csv_text("EUR"), r#""EUR""#);
        assert_eq!(csv_text("=1,\"2\"\n3"), r#""'=1,""2""\n3""#);
    }
}
