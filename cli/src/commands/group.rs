//! `keryx group`.

use keryx_gateway::api::{Done, GroupChange, NewGroup};
use keryx_node::{Address, GroupInfo, GroupMember, GroupState, Result, Role};

use super::Invocation;
use crate::{
    args::groups::{GroupCommand, MemberRole, Switch},
    output::{Outcome, inline, rows},
};

pub(super) async fn run(it: &Invocation, command: GroupCommand) -> Outcome {
    let client = it.client()?;
    let name = it.namer();
    let addresses = |all: &[String]| all.iter().map(|who| it.address(who)).collect::<Result<Vec<Address>>>();
    let change = |group: &str, change| client.patch(&["agents", &it.agent, "groups", group], &change);
    let act = |group: &str, verb| client.post(&["agents", &it.agent, "groups", group, verb], &Done {});
    let request = match command {
        GroupCommand::List { all } => {
            let request = client.get(&["agents", &it.agent, "groups"]).with("all", Some(all));
            return it.print_all(request, "No groups.", |info| summarize(info, &name)).await;
        }
        GroupCommand::Create { name, members, share_history } => {
            let group = NewGroup { name, shares_history: share_history, members: addresses(&members)? };
            client.post(&["agents", &it.agent, "groups"], &group)
        }
        GroupCommand::Show { group } => client.get(&["agents", &it.agent, "groups", &group]),
        GroupCommand::Add { group, who, role } => {
            let role = role.map(|role| match role {
                MemberRole::Member => Role::Member,
                MemberRole::Reader => Role::Reader,
            });
            change(&group, GroupChange { add: addresses(&who)?, role, ..GroupChange::default() })
        }
        GroupCommand::Remove { group, who } => {
            change(&group, GroupChange { remove: addresses(&who)?, ..GroupChange::default() })
        }
        GroupCommand::Update { group, name, share_history, deputy } => {
            let no_deputy = deputy.as_deref() == Some("none");
            let deputy = if no_deputy { None } else { deputy.map(|who| it.address(&who)).transpose()? };
            let shares_history = share_history.map(|switch| switch == Switch::On);
            change(&group, GroupChange { name, shares_history, deputy, no_deputy, ..GroupChange::default() })
        }
        GroupCommand::HandOver { group, who } => {
            change(&group, GroupChange { admin: Some(it.address(&who)?), ..GroupChange::default() })
        }
        GroupCommand::Join { group } => act(&group, "join"),
        GroupCommand::Leave { group } => act(&group, "leave"),
        GroupCommand::TakeOver { group } => act(&group, "take-over"),
    };
    it.output.item(&it.timed(request).one().await?, |info| describe(info, &name))
}

fn summarize(info: &GroupInfo, name: impl Fn(String) -> String) -> String {
    let detail = match (info.state, info.members.len()) {
        (GroupState::Invited | GroupState::Joining, _) => format!("by {}", name(info.admin.to_string())),
        (_, 1) => "1 member".into(),
        (_, count) => format!("{count} members"),
    };
    format!("{}  {:<7}  \"{}\"  {detail}", info.group, info.state, inline(&info.name))
}

fn describe(info: &GroupInfo, name: impl Fn(String) -> String) -> String {
    let state = match info.state {
        GroupState::Invited => format!(
            "invited by {}; accept with `keryx group join {}`",
            name(info.admin.to_string()),
            info.group
        ),
        state => state.to_string(),
    };
    let history = if info.shares_history { "shared with newcomers" } else { "not shared with newcomers" };
    let sections = [
        rows("Group", [format!("{}  \"{}\"", info.group, inline(&info.name))]),
        rows("State", [state]),
        rows("History", (!info.roster.is_empty()).then(|| history.into())),
        rows("Members", info.roster.iter().map(|member| describe_member(info, member, &name))),
        rows("Waiting", info.waiting.iter().map(|line| inline(line))),
    ];
    sections.concat().join("\n")
}

fn describe_member(info: &GroupInfo, member: &GroupMember, name: impl Fn(String) -> String) -> String {
    let mut notes = vec![member.role.to_string()];
    notes.extend((info.deputy == Some(member.did)).then(|| "deputy".into()));
    notes.extend((member.state != GroupState::Member).then(|| member.state.to_string()));
    notes.extend(member.equivocated.then(|| "has told members different things".into()));
    notes.extend(member.problem.as_deref().map(inline));
    format!("{}  {}", name(member.did.to_string()), notes.join(", "))
}
