//! `keryx audit`.

use std::path::{Path, PathBuf};

use futures::TryStreamExt;
use keryx_io::file::io_error;
use keryx_node::{AuditCheck, AuditReport, Code, Result};
use serde_json::Value;
use tokio::io::AsyncRead;

use super::{Invocation, evidence::expect};
use crate::{
    args::AuditCommand,
    input,
    output::{Outcome, Output},
};

pub(super) async fn run(it: &Invocation, command: AuditCommand) -> Outcome {
    let AuditCommand::Verify { files, signer } = command else {
        let mut lines = it.client()?.get(&["agents", &it.agent, "audit"]).lines::<Value>().await?;
        while let Some(line) = lines.try_next().await? {
            Output::new(true).item(&line, |_| String::new())?;
        }
        return Ok(());
    };
    let mut reports = Vec::new();
    for file in &files {
        let report = check(file).await?;
        expect(it, signer.clone(), report.signer).map_err(|error| error.about(file.display()))?;
        reports.push(report);
    }
    check_together(&files, &reports)?;
    reports.iter().try_for_each(|report| it.output.item(report, describe))?;
    for key in reports.iter().flat_map(|report| &report.replicas) {
        if reports.iter().all(|report| report.replica != Some(*key)) {
            it.output.note(&format!("The replica {key} keeps a log of its own, which is not among these."));
        }
    }
    if reports.iter().all(|report| report.replica.is_some()) {
        it.output.note("The log of the agent's home is not among these.");
    }
    Ok(())
}

async fn check(file: &Path) -> Result<AuditReport> {
    let mut source = input::lines(open(file).await?, &file.to_string_lossy()).await?;
    let mut check = AuditCheck::default();
    for number in 1.. {
        let Some(line) = input::line(&mut source).await? else { break };
        let place = format!("{}, line {number}", file.display());
        match keryx_text::decode(line, &place)?.trim_ascii() {
            "" => {}
            line => check.line(line.as_bytes()).map_err(|error| error.about(place))?,
        }
    }
    check.finish().map_err(|error| error.about(file.display()))
}

/// Several logs must be of one agent, and each of another of its nodes.
fn check_together(files: &[PathBuf], reports: &[AuditReport]) -> Result<()> {
    for (at, report) in reports.iter().enumerate() {
        for (file, earlier) in files.iter().zip(&reports[..at]) {
            let problem = if earlier.signer != report.signer {
                "are the logs of two agents"
            } else if earlier.replica == report.replica {
                "are two exports of one log"
            } else {
                continue;
            };
            return Err(Code::InvalidInput.because(format_args!(
                "{} and {} {problem}; verify them one at a time",
                file.display(),
                files[at].display()
            )));
        }
    }
    Ok(())
}

fn describe(report: &AuditReport) -> String {
    let dropped = if report.first > 0 {
        format!(" The {} before them had made room, or are an earlier key's.", report.first)
    } else {
        String::new()
    };
    let replica = report.replica.map(|key| format!("the replica {key} of ")).unwrap_or_default();
    format!(
        "Whole: {} entries, signed by {replica}{} at {}.{dropped}",
        report.entries,
        report.signer,
        report.exported_at.to_the_second()
    )
}

pub(super) async fn open(file: &Path) -> Result<Box<dyn AsyncRead + Unpin>> {
    Ok(match file == Path::new("-") {
        true => Box::new(tokio::io::stdin()),
        false => Box::new(tokio::fs::File::open(file).await.map_err(|error| io_error(file, error))?),
    })
}
