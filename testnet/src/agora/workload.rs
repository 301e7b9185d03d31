//! Who asks whom for what.

use serde::Deserialize;

use super::{
    Query, SERVICES,
    tasks::{self, DELIVERY, JOBS},
};
use crate::dice::Dice;

/// How queries are spread over users and tasks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Skew {
    /// As in the paper's appendix D.2: a few users ask most, each for three tasks.
    #[default]
    Paper,
    /// Any user, task and service, with equal chance.
    Flat,
}

/// `count` queries, each with the number of its user.
pub(crate) fn queries(skew: Skew, users: usize, count: usize, dice: &mut Dice) -> Vec<(usize, Query)> {
    let wish = |task, dice: &mut Dice| {
        let able: Vec<_> =
            (0..SERVICES.len()).filter(|service| SERVICES[*service].1.contains(&task)).collect();
        (task, dice.pick(&able).unwrap_or(0))
    };
    let mut wishes = Vec::new();
    if skew == Skew::Flat {
        wishes.extend((0..count).map(|_| (dice.below(users), wish(dice.below(DELIVERY), dice))));
    } else {
        let users = users.min(count);
        for (user, more) in shares(count - users, users, 0.5, dice).into_iter().enumerate() {
            let tasks = dice.shuffled((0..DELIVERY).collect());
            for (task, times) in tasks.into_iter().zip(shares(1 + more, 3, 1.0, dice)) {
                wishes.extend(std::iter::repeat_n((user, wish(task, dice)), times));
            }
        }
    }
    let wishes = dice.shuffled(wishes);
    let query = |(user, (task, service)): (_, (usize, _))| {
        (user, Query { service, task, request: tasks::draw(JOBS[task].request, dice) })
    };
    wishes.into_iter().map(query).collect()
}

/// Splits a total in proportion to draws from a Pareto distribution.
fn shares(total: usize, parts: usize, shape: f64, dice: &mut Dice) -> Vec<usize> {
    let weights: Vec<_> = (0..parts).map(|_| dice.pareto(shape)).collect();
    let sum = weights.iter().sum::<f64>();
    let mut before = 0.0;
    let mut given = 0;
    let share = |weight| {
        before += weight;
        let upto = (total as f64 * before / sum).round() as usize;
        upto - std::mem::replace(&mut given, upto)
    };
    weights.iter().map(share).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_user_asks_and_the_papers_skew_gives_a_few_of_them_most() {
        for seed in 0..20 {
            let top_ten = |skew| {
                let all = queries(skew, 85, 1000, &mut Dice::new(seed, "", 0));
                let mut asked = [0; 85];
                all.iter().for_each(|(user, _)| asked[*user] += 1);
                asked.sort();
                assert!(all.len() == 1000 && asked[0] > 0);
                assert!(all.iter().all(|(_, query)| SERVICES[query.service].1.contains(&query.task)));
                asked[75..].iter().sum::<usize>()
            };
            assert!(top_ten(Skew::Paper) > 600 && top_ten(Skew::Flat) < 250);
        }
    }
}
