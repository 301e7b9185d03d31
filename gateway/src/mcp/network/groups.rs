//! Groups, and who is in them.

use keryx_node::{Address, Code, Did, GroupEdit, GroupInfo, GroupState, Result, Role, nicknames};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Assistant,
    contacts::Names,
    tool::{Effect, Tool},
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Groups {
    /// A group's id or name, to show its members. Without it, all groups are listed.
    group: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Create {
    /// What to call it.
    name: String,
    /// The nicknames or DIDs of the agents to invite.
    #[serde(default)]
    members: Vec<Address>,
    /// "on" lets those who are added later read what came before them. The default is "off".
    share_history: Option<Switch>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Change {
    /// The group's id or name.
    group: String,
    /// The nicknames or DIDs of agents to invite as members, or of readers who may now write.
    #[serde(default)]
    add: Vec<Address>,
    /// The same for agents that may only read.
    #[serde(default)]
    add_readers: Vec<Address>,
    /// The members to take out. They read nothing new.
    #[serde(default)]
    remove: Vec<Address>,
    /// Its new name.
    name: Option<String>,
    /// "on" or "off": whether those who are added from now on may read what came before.
    share_history: Option<Switch>,
    /// The member that becomes the admin. This agent can then change the group no more.
    hand_over_to: Option<Address>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OneGroup {
    /// The group's id or name.
    group: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Switch {
    On,
    Off,
}

pub(super) fn tools() -> Vec<Tool> {
    let listing = "Lists this agent's encrypted groups and its invitations to groups (`state` is `invited`), or \
        shows one group's members and roles.";
    let creating = "Makes an encrypted group with this agent as its admin, and invites its members. Write to it \
        with `send`.";
    let changing = "As a group's admin: adds or removes members, renames it, or hands it over. All changes hold, or none.";
    vec![
        Tool::new("groups", Effect::Reads, groups, listing),
        Tool::new("create_group", Effect::Adds, create, creating),
        Tool::new("change_group", Effect::Destroys, change, changing),
        Tool::new(
            "join_group",
            Effect::Ensures,
            join,
            "Accepts an invitation to a group. A contact's is accepted already.",
        ),
        Tool::new(
            "leave_group",
            Effect::Destroys,
            leave,
            "Leaves a group, or declines the invitation to it.",
        ),
    ]
}

/// A key on the roster stands for itself, even if it has been revoked or replaced.
pub(super) async fn member(it: &Assistant, info: &GroupInfo, who: &Address) -> Result<Did> {
    match nicknames::spell_out(it.node.home(), who.clone())? {
        Address::Key(did) if info.roster.iter().any(|member| member.did == did) => Ok(did),
        address => it.key_of(&address).await,
    }
}

async fn groups(it: Assistant, input: Groups) -> Result<Value> {
    if let Some(group) = &input.group {
        let info = it.agent.group(group).await?.info().await?;
        return show(&it, info).await;
    }
    let mut all = it.agent.groups().await?;
    all.retain(|info| info.state.is_active() || info.state == GroupState::Invited);
    let names = Names::of(&it).await?;
    let summary = |info: GroupInfo| {
        let GroupInfo { group, name, state, admin, members, .. } = info;
        names.label(json!({"group": group, "name": name, "state": state, "admin": admin, "member_count": members.len()}))
    };
    Ok(all.into_iter().map(summary).collect())
}

async fn create(it: Assistant, input: Create) -> Result<Value> {
    // First, so that a mistaken name leaves no empty group behind.
    let mut members = Vec::new();
    for who in &input.members {
        members.push(it.key_of(who).await?);
    }
    members.retain(|did| *did != it.agent.did());
    let group = it.agent.create_group(&input.name, input.share_history == Some(Switch::On)).await?;
    let info = group.add(members).await?;
    show(&it, info).await
}

async fn change(it: Assistant, input: Change) -> Result<Value> {
    let group = it.agent.group(&input.group).await?;
    let info = group.info().await?;
    // In an order in which each can hold: history is shared before anyone is added, and a handover comes last.
    let mut edits = Vec::from_iter(input.name.map(GroupEdit::Rename));
    edits.extend(input.share_history.map(|switch| GroupEdit::ShareHistory(switch == Switch::On)));
    for who in &input.remove {
        edits.push(GroupEdit::Remove(member(&it, &info, who).await?));
    }
    for who in &input.add {
        edits.push(GroupEdit::Add(member(&it, &info, who).await?, Role::Member));
    }
    for who in &input.add_readers {
        edits.push(GroupEdit::Add(member(&it, &info, who).await?, Role::Reader));
    }
    if let Some(who) = &input.hand_over_to {
        edits.push(GroupEdit::HandOver(member(&it, &info, who).await?));
    }
    if edits.is_empty() {
        return Err(Code::InvalidInput.because("say what to change; `groups` shows a group"));
    }
    let info = group.edit(edits).await?;
    show(&it, info).await
}

async fn join(it: Assistant, input: OneGroup) -> Result<Value> {
    let info = it.agent.group(&input.group).await?.join().await?;
    show(&it, info).await
}

async fn leave(it: Assistant, input: OneGroup) -> Result<Value> {
    let info = it.agent.group(&input.group).await?.leave().await?;
    show(&it, info).await
}

async fn show(it: &Assistant, info: GroupInfo) -> Result<Value> {
    Ok(Names::of(it).await?.label(info))
}
