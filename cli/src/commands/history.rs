//! `keryx history`.

use super::Invocation;
use crate::{args::history::*, output::Outcome};

pub(super) async fn run(_: &Invocation, _: HistoryArgs) -> Outcome {
    Ok(())
}
