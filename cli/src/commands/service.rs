//! `keryx service`.

use super::Invocation;
use crate::{args::service::*, output::Outcome};

pub(super) async fn run(_: &Invocation, _: ServiceCommand) -> Outcome {
    Ok(())
}
