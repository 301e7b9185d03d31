//! Talk in an encrypted group, and the wait for all of it to reach every member.

use std::{
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use futures::future::{join_all, try_join_all};
use keryx_node::{Code, GroupId, Result};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};

use super::{
    group_account::{Account, Authors},
    load::nobody,
    timeline::Run,
};
use crate::{
    dice::Dice,
    member::{
        Order,
        group::{GroupOrder, Holdings},
    },
    report::Event,
    scenario::Step,
    stats,
};

const RETRY: Duration = Duration::from_millis(250);

impl Run<'_> {
    pub(super) async fn group(&self, step: &Step) -> Result<()> {
        let members = self.net.layout().members(&step.of);
        let id = self.group_of(step, &members).await?;
        let authors = self.talk(step, id, &members).await;
        let started = Instant::now();
        self.await_all(step, id, &members, &authors).await;
        let seconds = started.elapsed().as_secs_f64();

        self.net.begin("reading the members' inboxes", members.len());
        let read = async |node: &usize| {
            let holdings = self.holdings(*node, id, started + step.length()).await?;
            self.net.advance();
            Result::<_>::Ok(holdings.map(|holdings| (*node, holdings)))
        };
        // All at once, or each that is down would hold up those behind it.
        let present: Vec<_> = try_join_all(members.iter().map(read)).await?.into_iter().flatten().collect();
        let account = Account::of(&authors, &present);
        if account.owed == 0 {
            self.mark(step, Event::SKIPPED, None);
        }
        let counts = [
            ("sent", authors.len()),
            ("absent", members.len() - present.len()),
            ("owed", account.owed),
            ("lost", account.lost),
            ("repeated", account.repeated),
            ("disagreeing", account.disagreeing),
            ("overtaken", account.overtaken),
        ];
        self.report(&step.name(), counts.map(|(name, count)| (name, Some(count as f64))));
        self.report(&step.name(), [("seconds", Some(seconds))]);
        Ok(())
    }

    /// The group of these members. The first step that names them makes it.
    async fn group_of(&self, step: &Step, members: &[usize]) -> Result<GroupId> {
        let mut groups = self.groups.lock().await;
        if let Some(id) = groups.get(members) {
            return Ok(*id);
        }
        self.net.begin("forming a group", members.len());
        let started = Instant::now();
        let (admin, others) = members.split_first().ok_or_else(nobody)?;
        let form = async {
            let dids = others.iter().map(|node| self.net.plan().nodes[*node].did).collect();
            let id: GroupId = self.ask_once_up(*admin, GroupOrder::Create(dids)).await?;
            let join = async |node: &usize| {
                let joined = self.ask_once_up::<()>(*node, GroupOrder::Join(id, members.len())).await;
                joined.inspect(|()| self.net.advance())
            };
            try_join_all(members.iter().map(join)).await.map(|_| id)
        };
        let late = |_| Code::Timeout.because("not all the members joined the group within `secs`");
        let id = timeout(step.length(), form).await.map_err(late)??;
        self.report(&step.name(), [("forming_seconds", Some(started.elapsed().as_secs_f64()))]);
        groups.insert(members.to_vec(), id);
        Ok(id)
    }

    /// Gives the messages that their authors' nodes accepted.
    async fn talk(&self, step: &Step, id: GroupId, members: &[usize]) -> Authors {
        let senders =
            if step.from.is_empty() { members.to_vec() } else { self.net.layout().members(&step.from) };
        let burst = step.burst.unwrap_or(1);
        let authors = Mutex::new(Authors::new());
        let shares_down = Mutex::new(Vec::new());
        let post = async |dice: &mut Dice, event: &mut Event| {
            let from = self.pick_up(&senders, dice).ok_or_else(nobody)?;
            event.from = Some(from);
            // A retry is a message of its own, and must not be taken for a repeat of the first.
            let first = self.posts.fetch_add(burst, Ordering::Relaxed);
            let numbers = first..first + burst;
            match self.ask_member::<usize>(from, GroupOrder::Post(id, numbers.clone())).await {
                Err(_) if !self.net.is_up(from) => return Err(Code::NodeNotRunning.because("")),
                posted => posted?,
            };
            event.ok = true;
            authors.lock().extend(numbers.map(|number| (number, from)));
            shares_down.lock().extend(stats::share(members.iter().map(|node| !self.net.is_up(*node))));
            Ok(())
        };
        self.drive(step, 0, post).await;
        self.report(&step.name(), [("down", stats::mean(shares_down.into_inner()))]);
        authors.into_inner()
    }

    /// One event for each member, as one for each delivery could be a million.
    async fn await_all(&self, step: &Step, id: GroupId, members: &[usize], authors: &Authors) {
        self.net.begin("waiting for the members to have every message", members.len());
        let wait = async |node: &usize| {
            let owed = authors.iter().filter(|(_, author)| *author != node).map(|(number, _)| *number);
            let arrival = self.ask_once_up::<()>(*node, GroupOrder::Await(id, owed.collect()));
            let ok = matches!(timeout(step.length(), arrival).await, Ok(Ok(())));
            self.net.advance();
            self.record([Event {
                at: self.now(),
                step: step.name(),
                kind: "arrival".into(),
                to: Some(*node),
                ok,
                ..Event::default()
            }]);
        };
        join_all(members.iter().map(wait)).await;
    }

    /// `None` if the member is down at the deadline. It may have crashed since it had everything.
    async fn holdings(&self, node: usize, id: GroupId, deadline: Instant) -> Result<Option<Holdings>> {
        loop {
            match self.ask_member(node, GroupOrder::Holdings(id)).await {
                Err(_) if !self.net.is_up(node) && Instant::now() < deadline => sleep(RETRY).await,
                Err(_) if !self.net.is_up(node) => return Ok(None),
                holdings => return holdings.map(Some),
            }
        }
    }

    async fn ask_member<T: DeserializeOwned>(&self, node: usize, order: GroupOrder) -> Result<T> {
        self.net.ask(node, Order::Group(order)).await
    }

    /// Waits for a node that is down, and asks again if it crashes meanwhile.
    async fn ask_once_up<T: DeserializeOwned>(&self, node: usize, order: GroupOrder) -> Result<T> {
        loop {
            match self.ask_member(node, order.clone()).await {
                Err(error) if error.retry() || !self.net.is_up(node) => sleep(RETRY).await,
                answer => return answer,
            }
        }
    }
}
