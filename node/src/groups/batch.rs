//! Running the rules on all that waits, and saving the files that must be on disk before their rows are.

use std::{
    collections::{BTreeMap, HashMap, hash_map::Entry},
    io::Write,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use keryx_groups::{Arrived, Command, Local, Outcome, Secrets, Shown};
use keryx_identity::{Did, Timestamp};
use keryx_io::file::io_error;
use keryx_messaging::{
    Code, GroupId, MessageId, Result,
    inbox::{self, InGroup, SenderStatus},
    outbox,
    store::{Read, Txn},
};
use keryx_policy::Principal;

use super::commit::{Audience, Sending, Writes};
use crate::{
    agents::AgentState,
    mail::{Mail, files},
};

/// When a group is next looked at after its rules have failed.
const AFTER_FAILURE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Batch {
    /// The name of each new group, and whether it shares its history.
    pub(super) creations: Vec<(String, bool)>,
    /// A group with none is only due.
    pub(super) commands: BTreeMap<GroupId, Vec<Command>>,
    pub(super) packets: Vec<(u64, inbox::Mail)>,
}

/// What holds once the batch is synced.
#[derive(Default)]
pub(super) struct Answers {
    pub(super) created: Vec<Result<GroupId>>,
    pub(super) commands: Vec<(GroupId, Vec<Result<Vec<MessageId>>>)>,
    /// A group without a time is gone.
    pub(super) wakes: Vec<(GroupId, Option<Timestamp>)>,
}

impl Batch {
    pub(super) fn is_empty(&self) -> bool {
        self.creations.is_empty() && self.commands.is_empty() && self.packets.is_empty()
    }

    /// Blocks.
    pub(super) fn decide(
        mut self,
        db: &dyn Read,
        mail: &Mail,
        agent: &AgentState,
        started: Timestamp,
        secrets: &mut HashMap<GroupId, Secrets>,
    ) -> Result<(Writes, Answers)> {
        let did = agent.did;
        let keys = agent.secrets();
        let profile = agent.profile();
        let local = Local {
            key: &keys.key,
            lineage: &profile.settings.lineage,
            now: mail.store.clock.earliest(),
            started,
            log_bytes: mail.config.limits.group_bytes,
            is_contact: &|other| profile.access().knows(&[other.into()]),
            unsettled: &|other| outbox::unsettled(db, did, other).unwrap_or(0),
            random: &rand::random,
        };
        let mut txn = Txn::new(db);
        let mut writes = Writes::default();
        let mut answers = Answers::default();
        for (name, shares_history) in self.creations {
            let created = txn.atomically(|txn| keryx_groups::create(txn, &local, &name, shares_history));
            answers.created.push(created.map(|(group, own)| {
                secrets.insert(group, own);
                self.commands.entry(group).or_default();
                group
            }));
        }
        let mut arrived: BTreeMap<GroupId, Vec<Arrived>> = BTreeMap::new();
        // A former key's groups have gone to its heir.
        let opened = if profile.settings.successor.is_none() { &self.packets[..] } else { &[] };
        for (_, packet) in opened {
            let content = &packet.message.content;
            let Some(group) = content.packet_of() else { continue };
            let packet = Arrived { from: packet.from, path: packet.path, packet: content.body.clone() };
            arrived.entry(group).or_default().push(packet);
            self.commands.entry(group).or_default();
        }

        for (group, commands) in self.commands {
            let own = match secrets.entry(group) {
                Entry::Occupied(entry) => entry.into_mut(),
                // Secrets that are damaged are as good as lost, and the admin sends new ones.
                Entry::Vacant(entry) => entry.insert(
                    mail.home
                        .group_secrets(did, group)?
                        .and_then(|bytes| Secrets::decode(&bytes))
                        .unwrap_or_default(),
                ),
            };
            let packets = arrived.remove(&group).unwrap_or_default();
            let count = commands.len();
            let outcome = match step(&mut txn, &local, group, own, packets, commands) {
                Ok(outcome) => outcome,
                // It must not hold up the agent's other groups. Its members send again what its packets held.
                Err(error) => {
                    tracing::error!(agent = agent.name, %group, %error, "a group's packets were dropped");
                    secrets.remove(&group);
                    answers.commands.push((group, vec![Err(error); count]));
                    answers.wakes.push((group, Some(local.now + AFTER_FAILURE)));
                    continue;
                }
            };
            if own.take_changed() {
                agent.ensure_serving()?;
                mail.home.save_group_secrets(did, group, own.encode().as_deref().map(Vec::as_slice))?;
            }
            for shown in outcome.shown {
                let audience = if shown.author == did {
                    Audience::History
                } else if matches!(
                    profile.access().admit(&Principal::bare(shown.author)),
                    SenderStatus::Denied(_)
                ) {
                    continue;
                } else if shown.is_earlier {
                    Audience::HistoryOrInbox
                } else {
                    Audience::Inbox
                };
                if shown.content.file.is_some() && shown.author != did {
                    save_file(&txn, mail, did, group, &shown)?;
                }
                writes.messages.push((message(group, shown), audience));
            }
            writes.sendings.push(Sending { group, packets: outcome.packets, pushed: outcome.pushed });
            answers.commands.push((group, outcome.answers));
            answers.wakes.push((group, outcome.wake));
        }
        writes.rows = txn.into_changes();
        writes.packets = self.packets;
        Ok((writes, answers))
    }
}

/// All or nothing, even if a peer's bytes trip one of OpenMLS's assertions.
fn step(
    txn: &mut Txn<'_>,
    local: &Local<'_>,
    group: GroupId,
    secrets: &mut Secrets,
    packets: Vec<Arrived>,
    commands: Vec<Command>,
) -> Result<Outcome> {
    txn.atomically(|txn| {
        catch_unwind(AssertUnwindSafe(|| keryx_groups::step(txn, local, group, secrets, packets, commands)))
            .unwrap_or_else(|_| Err(Code::Internal.because("the group's rules failed")))
    })
}

fn save_file(db: &dyn Read, mail: &Mail, agent: Did, group: GroupId, shown: &Shown) -> Result<()> {
    let path = files::received_path(&mail.home, agent, shown.place.1);
    let failed = |error| io_error(&path, error);
    let mut file = files::open_for_writing(&path).map_err(failed)?;
    for piece in &shown.pieces {
        file.write_all(&keryx_groups::file_piece(db, agent, group, *piece)?).map_err(failed)?;
    }
    file.sync_all().map_err(failed)
}

fn message(group: GroupId, shown: Shown) -> inbox::Mail {
    let Shown { place: (time, id), author, sent_at, path, content, mentions, vote, .. } = shown;
    inbox::Mail::of_group(author, path, sent_at, content, InGroup { group, id, time, mentions, vote })
}
