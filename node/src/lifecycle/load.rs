//! Making an agent of what is stored about it.

use std::{path::Path, sync::Arc};

use keryx_identity::Signed;
use keryx_io::{file::read_text, scope::Scope};
use keryx_messaging::{Code, Result, store::Read};
use keryx_meta_protocol::{Routine, Script};

use crate::{
    admission::invitation,
    agents::{AgentState, OWN_RECORDS, Parts, Profile, Settings},
    core::Core,
    discovery::DOCUMENTS,
    home::Secrets,
    mail::files,
    net::KnownRecord,
    nicknames,
    protocol::{self, Protocol},
    skill::{Skills, file},
};

pub(super) fn load(
    core: &Core,
    db: &dyn Read,
    secrets: Secrets,
    settings: Settings,
) -> Result<Arc<AgentState>> {
    files::delete_strays(&core.home, db, secrets.key.did())?;
    let mut parts = Parts::default();
    if let Some((path, last_good)) = &settings.skills_file {
        let path = Path::new(path);
        // A file that has since been broken or moved must not take the agent off the network.
        let source = read_text(path);
        // But the earlier text may lack a protection that this one asks for.
        let is_stricter = source.as_ref().is_ok_and(|source| file::differs_in_protection(source, last_good));
        parts.from_file = source
            .and_then(|source| file::parse(&core.agents.programs, &source, path))
            .unwrap_or_else(|error| {
                let (skills, outcome) = match file::parse(&core.agents.programs, last_good, path) {
                    Ok(earlier) if !is_stricter => {
                        (earlier, "serves its skills as they were when it was added or updated")
                    }
                    earlier => (Skills::none_of(earlier.unwrap_or_default()), "serves no skills"),
                };
                tracing::warn!(
                    agent = settings.name,
                    error = error.message(),
                    "the skills file cannot be used"
                );
                parts.warning = Some(format!("{outcome}: {}", error.message()));
                skills
            });
    }
    match settings
        .bridge
        .as_ref()
        .map(|bridge| core.agents.bridges.open(secrets.key.did(), bridge))
        .transpose()
    {
        Ok(bridged) => parts.bridged = bridged,
        Err(error) => parts.warning = Some(format!("does not stand for its server: {}", error.message())),
    }
    for (hash, source) in &settings.protocols {
        let text = DOCUMENTS.get(db, hash)?.ok_or_else(|| {
            Code::Internal.because(format_args!("the database has lost the document {hash}"))
        })?;
        let imports =
            settings.imports.get(hash).into_iter().flatten().map(|text| protocol::parse(text.as_bytes()));
        let routine = source.as_deref().map(|source| Routine::Script(Script::new(source)));
        parts
            .added
            .insert(*hash, Protocol::new(protocol::parse(&text)?, imports.collect::<Result<_>>()?, routine)?);
    }
    parts.settings = settings;
    invitation::upgrade_on_load(&core.store, db, secrets.key.did(), &mut parts.settings.policy)?;
    // At once, so that an edit made while the node was off holds for the first caller.
    if let Some((path, _)) = parts.settings.policy.file.clone()
        && parts.settings.following.is_none()
    {
        let policy = &mut parts.settings.policy;
        let _ = read_text(path.as_ref())
            .and_then(|source| policy.set_file(path, source, || nicknames::read(core.home.path())));
    }
    let record = OWN_RECORDS.get(db, &secrets.key.did())?.and_then(|bytes| Signed::from_trusted(bytes).ok());
    let known = record
        .and_then(|record| KnownRecord::new(record, Scope::Loopback).ok())
        .filter(|known| known.record.network == core.config.network);
    let profile = Profile::new(&core.agents, parts, &secrets.key, 0)?;
    Ok(AgentState::new(secrets, profile, known, core.tasks.child()))
}
