//! Closed loops: each worker starts its next operation when its last has ended.

use std::time::{Duration, Instant};

use futures::future::try_join_all;
use tokio::runtime::Builder;

use crate::{error::Result, report::median};

pub(crate) const PAYLOAD: usize = 1024;

/// How long a round lasts. `ROUND=10` makes it ten seconds, which is long enough to profile.
pub(crate) fn round() -> Duration {
    let given = std::env::var("ROUND").ok().and_then(|seconds| seconds.parse().ok());
    Duration::from_secs(given.unwrap_or(1))
}

/// What a round came to.
#[derive(Clone, Copy)]
pub(crate) struct Round {
    pub(crate) per_second: f64,
    pub(crate) median_us: f64,
}

impl Round {
    pub(crate) fn new(latencies: Vec<f64>, started: Instant) -> Self {
        Self {
            per_second: latencies.len() as f64 / started.elapsed().as_secs_f64(),
            median_us: median(latencies),
        }
    }

    pub(crate) fn median(rounds: &[Self]) -> Self {
        let of = |figure: fn(&Self) -> f64| median(rounds.iter().map(figure).collect());
        Self { per_second: of(|round| round.per_second), median_us: of(|round| round.median_us) }
    }
}

/// Each operation is given a number of its own, to put in its request.
pub(crate) async fn repeat<F: Future<Output = Result<()>> + Send>(
    in_flight: usize,
    time: Duration,
    operation: impl Fn(usize) -> F + Clone + Send + 'static,
) -> Result<Round> {
    let started = Instant::now();
    let workers = (0..in_flight).map(|worker| {
        let operation = operation.clone();
        tokio::spawn(async move {
            let mut latencies = Vec::new();
            let mut last = Instant::now();
            while last < started + time {
                operation(latencies.len() * in_flight + worker).await?;
                latencies.push(micros(std::mem::replace(&mut last, Instant::now())));
            }
            Result::Ok(latencies)
        })
    });
    let latencies = try_join_all(workers).await?.into_iter().collect::<Result<Vec<_>>>()?;
    Ok(Round::new(latencies.concat(), started))
}

pub(crate) fn micros(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e6
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Runs a floor with so many threads for tasks. Keryx itself is measured only as it ships.
pub(crate) async fn on_threads<T: Send + 'static>(
    threads: usize,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let runtime = move || Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    tokio::task::spawn_blocking(move || runtime()?.block_on(work)).await?
}
