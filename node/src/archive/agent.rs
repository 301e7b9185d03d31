//! Moving an agent, with its keys, rules and mail, from one node to another.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use keryx_identity::{Did, Hash};
use keryx_messaging::{
    Code, Result,
    store::{Changes, Txn, belongs_to, rows_of},
};

use super::{
    Rows, add_files, check_place,
    format::{Item, Kind, Reader, Writer},
    write_piece,
};
use crate::{
    agent::{self, AgentState, Settings},
    config::check_name,
    core::Core,
    home::Secrets,
    store::tables::{AGENT_TABLES, AGENTS, DOCUMENTS},
};

/// Stops serving the agent before its state is copied, or mail that came later would be stranded here.
pub(crate) async fn export(core: &Arc<Core>, name: &str, path: PathBuf) -> Result<Did> {
    check_place(&core.home, &path)?;
    let _changing = core.agents.changing.lock().await;
    let (agent, for_file) = (core.agents.named(name)?, path.clone());
    let key = core.home.secrets_path(agent.did);
    let mut writer = core
        .tasks
        .blocking(move || Writer::create(&for_file, Kind::Agent, |name, _| key.ends_with(name)))
        .await?;
    let reason = format!(
        "{} to {}; import that file on the node that should serve it",
        agent::EXPORTED,
        path.display()
    );
    agent::give_up(core, &agent, reason).await?;
    let (shared, did) = (core.clone(), agent.did);
    let copy = core.store.read(move |db| {
        // In the clear, since the next node has its own passphrase or none.
        writer.bytes(
            shared.home.path(),
            &shared.home.secrets_path(did),
            &shared.home.secrets(did)?.encode(),
        )?;
        add_files(&mut writer, &shared.home, db, did)?;
        rows_of(db, did, &AGENT_TABLES, |key, value| writer.row(key, value))?;
        let mut documents = Txn::new(db);
        for hash in agent.profile().added.keys() {
            DOCUMENTS.get(db, hash)?.iter().for_each(|text| DOCUMENTS.put(&mut documents, hash, text));
        }
        let documents: Changes = documents.into_changes();
        documents
            .iter()
            .try_for_each(|(key, value)| writer.row(key, value.as_deref().unwrap_or_default()))?;
        writer.finish()
    });
    copy.await
        .map(|()| did)
        .map_err(|error| error.about("the agent is stopped but not exported; export it again"))
}

pub(crate) async fn import(core: &Arc<Core>, path: PathBuf, name: Option<String>) -> Result<Arc<AgentState>> {
    let _changing = core.agents.changing.lock().await;
    let reading = path.clone();
    let (secrets, mut settings) = core.tasks.blocking(move || inspect(&reading)).await?;
    let did = secrets.key.did();
    (settings.name, settings.moved) = (name.unwrap_or(settings.name), None);
    check_name("an agent", &settings.name)?;
    agent::make_way(core, did, &settings.name).await?;

    let shared = core.clone();
    let unpack = core.tasks.blocking(move || {
        let (mut reader, mut rows, home) =
            (Reader::open(&path, Kind::Agent)?, Rows::new(&shared.store), &shared.home);
        while let Some(item) = reader.next()? {
            match item {
                // The agent's own row is written last: until then, a crash leaves no agent.
                Item::Row(key, _) if AGENTS.key_of(&key).is_some() => {}
                Item::Row(key, value) => rows.push(key, value)?,
                Item::Piece(name, offset, bytes) if home.path().join(&name).starts_with(home.files(did)) => {
                    write_piece(&home.path().join(name), offset, &bytes)?;
                }
                Item::Piece(..) | Item::End(_) => {}
            }
        }
        rows.flush()?;
        home.save_secrets(&secrets)
    });
    unpack.await?;
    core.documents.announce();
    agent::claim(core, did, settings).await
}

/// Reads the whole file before anything is changed, and checks that it touches only its own agent.
fn inspect(path: &Path) -> Result<(Secrets, Settings)> {
    let mut reader = Reader::open(path, Kind::Agent)?;
    let secrets = match reader.next()? {
        Some(Item::Piece(_, 0, bytes)) => Secrets::decode(&bytes),
        _ => None,
    };
    let (secrets, mut settings) = (secrets.ok_or_else(|| reader.damaged())?, None);
    while let Some(item) = reader.next()? {
        let Item::Row(key, value) = item else { continue };
        let is_document = |hash: Hash| {
            keryx_identity::cbor::from_slice::<keryx_identity::Blob>(&value)
                .is_ok_and(|text| Hash::of(&text) == hash)
        };
        if !belongs_to(&key, secrets.key.did(), &AGENT_TABLES)
            && !DOCUMENTS.key_of(&key).is_some_and(is_document)
        {
            return Err(reader.damaged());
        }
        if AGENTS.key_of(&key).is_some() {
            settings = keryx_identity::cbor::from_slice(&value).ok();
        }
    }
    Ok((secrets, settings.ok_or_else(|| Code::InvalidInput.because("the file holds no agent"))?))
}
