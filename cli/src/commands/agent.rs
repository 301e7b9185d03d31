//! `keryx agent`.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use keryx_gateway::api::{AgentSettings, Import, Removed, Status};
use keryx_node::{
    AccessRule, AgentInfo, Audit, Card, Code, Result, RuleSource, SkillInfo, SkillSet, Who,
    bridge::TUNNEL_PREFIX,
};

use super::{Invocation, domain, home, owner, policy, replica};
use crate::{
    args::{AgentArgs, AgentCommand},
    backend, browser,
    client::transfer::Direction,
    input::{absolute, carried, whole},
    output::{Outcome, block, inline, rows},
    passphrase,
};

/// Publishing takes a few round trips. With a slow peer, it goes on after the command has ended.
const PUBLISHING: Duration = Duration::from_secs(3);

pub(super) async fn run(it: &Invocation, command: AgentCommand) -> Outcome {
    let (name, settings) = match command {
        AgentCommand::Add(args) => {
            let settings = settings(it, *args).await?;
            let spinner = it.output.spinner("adding the agent".into());
            let added = it.timed(it.client()?.post(&["agents"], &settings)).one().await;
            drop(spinner);
            return show_changed(it, &added?).await;
        }
        AgentCommand::List => {
            let line = |agent: &AgentInfo| {
                let about = match &agent.stopped {
                    Some(reason) => format!("not served: {}", inline(reason)),
                    None if agent.replica.is_some() => format!("replica: {}", skill_names(&agent.card)),
                    None => skill_names(&agent.card),
                };
                format!("{}  {}  ({about})", agent.card.did, agent.card.name)
            };
            return it.print_all(it.client()?.get(&["agents"]), "", line).await;
        }
        AgentCommand::Show { name } => {
            return show(it, &it.client()?.get(&["agents", name.as_ref().unwrap_or(&it.agent)]).one().await?);
        }
        AgentCommand::Remove { name, force } => {
            let removed: Removed =
                it.client()?.delete(&["agents", &name]).with("force", Some(force)).one().await?;
            return it
                .output
                .item(&removed, |removed| format!("Removed {} ({}).", removed.name, removed.did));
        }
        AgentCommand::Rekey { name } => {
            let agent: AgentInfo = it
                .timed(it.client()?.post(&["agents", name.as_ref().unwrap_or(&it.agent), "rekey"], &()))
                .one()
                .await?;
            return it.output.item(&agent, |agent| {
                format!("{} has new prekeys. Its DID is still {}.", agent.card.name, agent.card.did)
            });
        }
        AgentCommand::Explain { name, caller, skill, credential } => {
            return policy::explain(it, &name, &caller, skill, credential).await;
        }
        AgentCommand::Preview(args) => return policy::preview(it, args).await,
        AgentCommand::Domain(args) => return domain::run(it, args).await,
        AgentCommand::Rotate { name } => {
            let agent: AgentInfo =
                it.timed(it.client()?.post(&["agents", &name, "rotate"], &())).one().await?;
            it.output.item(&agent, |agent| card(&agent.card))?;
            it.output.note("The old key stays as a former agent, to take the mail that is on its way. Remove it in some weeks; see `keryx agent list`.");
            if agent.card.web_did.is_some() {
                it.output.note(&format!(
                    "If a web server has its documents, write them again: keryx agent domain {name} --out DIR"
                ));
            }
            return Ok(());
        }
        AgentCommand::Revoke { name } => {
            return it
                .output
                .item(&it.client()?.post(&["agents", &name, "revoke"], &()).one().await?, owner::revoked);
        }
        AgentCommand::Export { name, file } => {
            let archive = home::archive(it, &file)?;
            let gone: Removed = it.client()?.post(&["agents", &name, "export"], &archive).one().await?;
            let advice = format!(
                "It holds the agent's secret keys, {}. This node has stopped serving the agent: import the file where it should live.",
                home::protection(it)
            );
            return it.output.item(&gone, |gone| {
                format!("Wrote {} ({}) to {}.\n{advice}", gone.name, gone.did, archive.file)
            });
        }
        AgentCommand::Import { file, name, skills } => {
            let agent = import(it, &file, name, skills.as_deref()).await?;
            show(it, &agent)?;
            warn_about(it, &[&agent.card.name]).await;
            return Ok(());
        }
        AgentCommand::Replicate { name, file } => return replica::replicate(it, &name, &file).await,
        AgentCommand::Replicas { name, revoke } => return replica::replicas(it, &name, revoke).await,
        AgentCommand::Promote { name, file, force } => {
            return show_changed(it, &replica::promote(it, &name, &file, force).await?).await;
        }
        AgentCommand::Update(args) => {
            let mut settings = settings(it, *args).await?;
            if settings.skills_file.is_none() {
                settings.skills_file =
                    it.client()?.get(&["agents", &settings.name]).one::<AgentInfo>().await?.skills_file;
            }
            (settings.name.clone(), settings)
        }
        AgentCommand::Allow { rule, skills } => {
            (rule.name, AgentSettings { allow: rule.who, allow_skills: skills, ..AgentSettings::default() })
        }
        AgentCommand::Deny(args) => (args.name, AgentSettings { deny: args.who, ..AgentSettings::default() }),
        AgentCommand::Forget(args) => {
            (args.name, AgentSettings { forget: args.who, ..AgentSettings::default() })
        }
    };
    show_changed(it, &it.timed(it.client()?.patch(&["agents", &name], &settings)).one().await?).await
}

/// Asks for a passphrase only once the node has found that it needs one.
async fn import(
    it: &Invocation,
    file: &Path,
    name: Option<String>,
    skills: Option<&Path>,
) -> Result<AgentInfo> {
    let attempt = async |is_needed| {
        let passphrase = passphrase::text(&it.passphrase(is_needed)?).map(Into::into);
        let skills_file = skills.map(absolute).transpose()?;
        let import =
            Import { file: carried(file, Direction::ToNode)?, name: name.clone(), passphrase, skills_file };
        it.timed(it.client()?.post(&["import"], &import)).one().await
    };
    match attempt(false).await {
        Err(error) if error.code() == Code::Refused && it.passphrase_file.is_none() => attempt(true).await,
        imported => imported,
    }
}

/// Tells a person now what `keryx status` says of these agents, such as that a policy misspells a skill.
/// The change has been made, so nothing here fails the command.
pub(super) async fn warn_about(it: &Invocation, names: &[&str]) {
    if it.output.json {
        return;
    }
    let status = async { it.client()?.get(&["status"]).one::<Status>().await };
    for warning in status.await.map(|status| status.node.warnings).unwrap_or_default() {
        let about = warning.strip_prefix("the agent ").and_then(|rest| rest.split(' ').next());
        if about.is_some_and(|name| names.contains(&name)) {
            it.output.note(&format!("Warning: {}", inline(&warning)));
        }
    }
}

async fn show_changed(it: &Invocation, agent: &AgentInfo) -> Outcome {
    let published = tokio::time::timeout(PUBLISHING, once_published(it, agent)).await;
    show(it, published.ok().flatten().as_ref().unwrap_or(agent))?;
    warn_about(it, &[&agent.card.name]).await;
    Ok(())
}

/// Waits until search finds an open agent, so that the next command in a script can. It does not wait on
/// a node that has no peer to publish to.
async fn once_published(it: &Invocation, agent: &AgentInfo) -> Option<AgentInfo> {
    if agent.published || !agent.access.iter().any(|rule| rule.allow && rule.who == Who::Anyone) {
        return None;
    }
    let client = it.client().ok()?;
    while client.get(&["status"]).one::<Status>().await.ok()?.node.routing_peers > 0 {
        let latest: AgentInfo = client.get(&["agents", &agent.card.name]).one().await.ok()?;
        if latest.published {
            return Some(latest);
        }
        tokio::time::sleep(PUBLISHING / 100).await;
    }
    None
}

pub(super) fn card(card: &Card) -> String {
    let skill = |skill: &SkillInfo| {
        let traits = [
            (skill.idempotent, "  (idempotent)"),
            (skill.stream, "  (streams)"),
            (skill.approval, "  (needs approval)"),
        ]
        .map(|(has, text)| if has { text } else { "" });
        let mut schemas = format!("input  {}\noutput {}", skill.input, skill.output);
        if !skill.errors.is_empty() {
            schemas += &format!("\nerrors {}", skill.errors.join(", "));
        }
        let details = block(format!("{}\n{schemas}", skill.description).trim_start(), "             ");
        let price = skill.price.as_ref().map(|price| format!("  ({price} a call)")).unwrap_or_default();
        format!("{}{}{price}\n{details}", inline(&skill.name), traits.concat())
    };
    let tunnels = card.skills.iter().filter_map(|skill| skill.name.strip_prefix(TUNNEL_PREFIX));
    let sections = [
        rows("Agent", [inline(&card.name)]),
        rows("DID", [card.did.to_string()]),
        rows("Name", card.web_did.as_ref().map(ToString::to_string)),
        rows("Owner", card.credential.as_ref().map(owner::owner_of)),
        rows("About", card.description.lines().map(inline)),
        rows(
            "Takes",
            card.understands.then(|| "natural language (`keryx ask`) and tasks (`keryx call --task`)".into()),
        ),
        rows("Speaks", tunnels.map(|name| format!("{0} (`keryx connect DID --{0}`)", inline(name)))),
        rows("Skills", own_skills(card).map(skill)),
        rows(
            "Protocols",
            card.protocols.iter().map(|protocol| format!("{}  {}", protocol.sha256, inline(&protocol.name))),
        ),
    ];
    sections.concat().join("\n")
}

fn show(it: &Invocation, agent: &AgentInfo) -> Outcome {
    let name = &agent.card.name;
    it.output.item(agent, |agent| {
        let rules = |allow: bool, sources: &[RuleSource]| -> Vec<String> {
            let chosen =
                agent.access.iter().filter(|rule| rule.allow == allow && sources.contains(&rule.source));
            chosen.map(rule).collect()
        };
        let published = match &agent.stopped {
            Some(reason) => format!("no, as it is not served: {}", inline(reason)),
            None if agent.published => "yes".into(),
            None => "not yet".into(),
        };
        [
            vec![card(&agent.card)],
            rows("Rules", agent.rules.iter().flat_map(|rules| rules.lines()).map(inline)),
            rows("Bridge", agent.bridge.clone()),
            rows("Programs", agent.programs.map(|count| format!("{count} attached"))),
            rows("Wakes", agent.on_message.as_deref().map(inline)),
            rows("Problems", agent.wake_problems.iter().map(|problem| format!("It {}.", inline(problem)))),
            rows("Allows", rules(true, &[RuleSource::Operator, RuleSource::Program])),
            rows("Denies", rules(false, &[RuleSource::Operator, RuleSource::Contact])),
            rows("Contacts", rules(true, &[RuleSource::Contact])),
            rows("Policy", agent.policy_file.as_deref().map(inline)),
            rows("Audit", (agent.audit != Audit::Off).then(|| format!("{:?}", agent.audit).to_lowercase())),
            rows("Replica", agent.replica.map(|key| format!("here, with the key {key}"))),
            rows("Replicas", agent.replicas.iter().map(ToString::to_string)),
            rows("Formerly", agent.former_dids.iter().map(ToString::to_string)),
            rows("Successor", agent.successor.map(|did| did.to_string())),
            rows("Published", [published]),
        ]
        .concat()
        .join("\n")
    })?;
    if agent.deny.contains(&Who::Anyone) {
        it.output.note(&format!(
            "It denies anyone, and deny beats allow. Undo that with `keryx agent forget {name} anyone`."
        ));
    } else if agent.allow.is_empty()
        && agent.contacts.is_empty()
        && agent.policy_file.is_none()
        && agent.successor.is_none()
    {
        it.output.note(&format!(
            "Nobody can call it yet. Let someone in with `keryx agent allow {name} DID`, or `anyone`."
        ));
    }
    Ok(())
}

fn rule(rule: &AccessRule) -> String {
    let who = &rule.who;
    let shown = match &rule.skills {
        SkillSet::All if rule.source == RuleSource::Program => format!("{who}  (by its program)"),
        SkillSet::All => who.to_string(),
        SkillSet::Only(names) if names.is_empty() => format!("{who}  (messages)"),
        some => format!("{who}  (only {some})"),
    };
    if rule.clearance.is_empty() {
        shown
    } else {
        format!("{shown}  (cleared for {})", rule.clearance.join(", "))
    }
}

fn own_skills(card: &Card) -> impl Iterator<Item = &SkillInfo> {
    card.skills.iter().filter(|skill| !skill.is_tunnel())
}

fn skill_names(card: &Card) -> String {
    let names: Vec<_> = own_skills(card).map(|skill| skill.name.as_str()).collect();
    if names.is_empty() { "no skills".into() } else { names.join(", ") }
}

async fn settings(it: &Invocation, args: AgentArgs) -> Result<AgentSettings> {
    let login = match &args.mcp {
        Some(server) if args.login.login => {
            // So that nobody logs in for a node that is not running.
            it.client()?;
            Some(browser::log_in(&it.home, server, args.login, it.output.json).await?)
        }
        _ => None,
    };
    let variable = |given: &String| match given.split_once('=') {
        Some((name, value)) => Ok((name.into(), value.into())),
        None => backend::variable(given).map(|value| (given.clone(), value)),
    };
    let header = |given: &String| {
        let (name, value) = given
            .split_once(':')
            .ok_or_else(|| Code::InvalidInput.because("write a header as 'Name: value'"))?;
        Ok((name.trim().into(), backend::expand(value.trim())?))
    };
    let folder = whole(Path::new("."))?;
    Ok(AgentSettings {
        skills_file: args.skills.as_deref().map(absolute).transpose()?,
        policy_file: unless_none(args.policy, absolute)?,
        credential: unless_none(args.credential, owner::credential)?,
        audit: args.audit,
        anp: args.anp,
        allow: args.allow,
        mcp: args.mcp.map(|source| backend::source(&source, Path::new(&folder))).transpose()?,
        openapi: args.openapi.map(|given| backend::document(&given, Path::new(&folder))).transpose()?,
        server: args.server.as_deref().map(backend::expand).transpose()?,
        on_message: args.on_message.map(|given| hook(&given, Path::new(&folder))).transpose()?,
        on_message_timeout: args.on_message_timeout,
        on_message_env: args.on_message_env.iter().map(variable).collect::<Result<_>>()?,
        on_message_headers: args.on_message_header.iter().map(header).collect::<Result<_>>()?,
        folder: backend::working_folder(folder),
        env: args.env.iter().map(variable).collect::<Result<_>>()?,
        confine: backend::confinement(args.confine)?,
        headers: args.header.iter().map(header).collect::<Result<_>>()?,
        tools: args.tools.map(trimmed),
        resources: args.resources.map(trimmed),
        prompts: args.prompts.map(trimmed),
        roots: args.roots.map(|given| backend::roots(trimmed(given), Path::new("."))).transpose()?,
        login,
        share_session: args.share_session,
        file_bytes: args.file_bytes,
        name: args.name,
        description: args.description,
        rules: args.rules,
        a2a: args.a2a,
        agora: args.agora,
        backend_timeout: args.backend_timeout,
        rerun_repeats: args.rerun_repeats,
        accept: args.accept,
        detach: args.detach,
        ..AgentSettings::default()
    })
}

/// The API turns off a hook that is given as empty.
pub(super) fn hook(given: &str, folder: &Path) -> Result<String> {
    if ["none", "off"].contains(&given) { Ok(String::new()) } else { backend::source(given, folder) }
}

fn trimmed(names: Vec<String>) -> Vec<String> {
    names.iter().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()).collect()
}

/// The API drops a setting that is given as empty.
fn unless_none(file: Option<PathBuf>, read: fn(&Path) -> Result<String>) -> Result<Option<String>> {
    file.map(|file| if file == Path::new("none") { Ok(String::new()) } else { read(&file) }).transpose()
}
