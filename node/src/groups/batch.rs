//! Running the rules on all that waits, and saving the files that must be on disk before their rows are.

use std::{
    collections::{BTreeMap, HashMap, hash_map::Entry},
    io::Write,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
    time::Duration,
};

use keryx_groups::{Arrived, Command, Local, Outcome, Revocation, Secrets, Shown};
use keryx_identity::{Blob, Did, Timestamp};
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
    mail::{DeniedMembers, Mail, files},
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
    pub(super) revocations: Vec<Revocation>,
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
        writes.heir = profile.settings.successor.and_then(|heir| mail.agents.serving(&heir));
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
            let has_revocation = commands.iter().any(|command| matches!(command, Command::Revoked { .. }));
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
            let has_new_keys = own.take_changed();
            if has_new_keys {
                agent.ensure_serving()?;
                mail.home.save_group_secrets(did, group, own.encode().as_deref().map(Vec::as_slice))?;
            }
            for shown in outcome.shown {
                let audience = if shown.author == did {
                    Audience::History
                } else if is_shut_out(mail, agent, shown.author) {
                    continue;
                } else if shown.is_earlier {
                    Audience::HistoryOrInbox
                } else {
                    Audience::Inbox
                };
                if shown.content.file.is_some() && shown.author != did {
                    let pieces =
                        shown.pieces.iter().map(|piece| keryx_groups::file_piece(&txn, did, group, *piece));
                    let Ok(pieces) = pieces.collect::<Result<Vec<_>>>() else {
                        tracing::error!(agent = agent.name, %group, "a piece of a group's file is lost");
                        continue;
                    };
                    save_file(&files::received_path(&mail.home, did, shown.place.1), &pieces)?;
                }
                writes.messages.push((message(group, shown), audience));
            }
            writes.sendings.push(Sending {
                group,
                packets: outcome.packets,
                pushed: outcome.pushed,
                is_urgent: has_new_keys || has_revocation,
            });
            answers.commands.push((group, outcome.answers));
            answers.wakes.push((group, outcome.wake));
            answers.revocations.extend(outcome.revocations);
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

/// Other members pass on what an author writes, whether or not this agent takes its packets.
fn is_shut_out(mail: &Mail, agent: &AgentState, author: Did) -> bool {
    matches!(agent.profile().access().admit(&Principal::bare(author)), SenderStatus::Denied(_))
        || mail.trust.statuses.known(author).is_err()
        || agent.extension::<DeniedMembers>().has(author)
}

fn save_file(path: &Path, pieces: &[Blob]) -> Result<()> {
    let save = || {
        let mut file = files::open_for_writing(path)?;
        pieces.iter().try_for_each(|piece| file.write_all(piece))?;
        file.sync_all()
    };
    save().map_err(|error| io_error(path, error))
}

fn message(group: GroupId, shown: Shown) -> inbox::Mail {
    let Shown { place: (time, id), author, sent_at, path, content, mentions, vote, .. } = shown;
    inbox::Mail::of_group(author, path, sent_at, content, InGroup { group, id, time, mentions, vote })
}
