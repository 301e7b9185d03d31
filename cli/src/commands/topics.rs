//! `keryx topics`.

use super::Invocation;
use crate::{args::topics::*, output::Outcome};

pub(super) async fn publish(_: &Invocation, _: PublishArgs) -> Outcome {
    Ok(())
}

pub(super) async fn subscribe(_: &Invocation, _: SubscriptionArgs) -> Outcome {
    Ok(())
}

pub(super) async fn unsubscribe(_: &Invocation, _: SubscriptionArgs) -> Outcome {
    Ok(())
}

pub(super) async fn list(_: &Invocation, _: TopicsArgs) -> Outcome {
    Ok(())
}
