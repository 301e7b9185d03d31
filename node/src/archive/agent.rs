//! Moving an agent, with its keys, rules and mail, from one node to another.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use keryx_identity::{Blob, Delegation, Did, Hash, cbor};
use keryx_messaging::{
    Code, Result, inbox, outbox,
    store::{Changes, Read, Txn, belongs_to},
};
use keryx_text::check_name;
use minicbor::Decode;

use super::{
    Passphrase, add_files, check_place,
    format::{Item, Kind, Reader, Writer, check_replaceable},
    limits::void_invitations,
    migration::upgrade,
    rows_with_documents, sealing_for, write_piece,
};
use crate::{
    agents::{AGENTS, AgentState, Settings},
    core::Core,
    discovery::{DOCUMENTS, offers::lend_queued},
    home::Secrets,
    lifecycle::{GIVEN_UP, moving},
    mail::holds_mail,
    store::Bulk,
    trust::PUBLISHED,
};

/// What an export says of its agent.
struct Summary {
    secrets: Secrets,
    name: String,
    /// The rows of which an agent has one: its settings, and the totals of its inbox and its outbox.
    single_rows: BTreeMap<Vec<u8>, Vec<u8>>,
}

/// What the settings of every format have.
#[derive(Decode)]
#[cbor(map)]
struct Named {
    #[n(0)]
    name: String,
}

/// Stops serving the agent before its state is copied, or mail that came later would be stranded here.
pub(crate) async fn export(
    core: &Arc<Core>,
    name: &str,
    path: PathBuf,
    passphrase: Passphrase,
) -> Result<Did> {
    check_place(&core.home, &path)?;
    let sealing = sealing_for(core, passphrase).await?;
    let _changing = core.agents.changing.lock().await;
    let agent = core.agents.named(name)?;
    let did = agent.did;
    let key = core.home.secrets_path(did);
    let target = path.clone();
    let create = core.tasks.blocking(move || {
        let owner = Hash::of(did.as_bytes());
        check_replaceable(&target, Kind::Agent, owner, |name, _| key.ends_with(name))?;
        Writer::create(&target, Kind::Agent, owner, sealing)
    });
    let mut writer = create.await?;
    agent.begin_export(&core.agents, &path).await?;
    // A change of its prekeys may be under way.
    let _editing = agent.editing.lock().await;
    // Files are looked up in the index.
    crate::history::tidy(&core.store, &core.config.limits, Some(did)).await?;
    let secrets = agent.secrets();
    let shared = core.clone();
    let copy = core.store.read(move |db| {
        writer.bytes(shared.home.path(), &shared.home.secrets_path(did), &secrets.encode())?;
        add_files(&mut writer, &shared.home, db, did)?;
        rows_with_documents(db, did, |key, value| writer.row(key, value))?;
        writer.finish()
    });
    copy.await.map_err(|error| error.about("the agent is stopped but not exported; export it again"))?;
    agent.finish_export(&core.agents, &path).await.map(|()| did)
}

pub(crate) async fn import(
    core: &Arc<Core>,
    path: PathBuf,
    name: Option<String>,
    passphrase: Passphrase,
) -> Result<Arc<AgentState>> {
    let (summary, reader) = open(core, path, passphrase).await?;
    install(core, summary, reader, name).await
}

/// An export of anything else is refused: taken at each start of a new node, it would claim the agent from its home.
pub(crate) async fn import_replica(core: &Arc<Core>, path: PathBuf, passphrase: Passphrase) -> Result<()> {
    let (summary, reader) = open(core, path.clone(), passphrase).await?;
    let did = summary.secrets.key.did();
    let settings = AGENTS.get(&summary.single_rows, &did).ok().flatten();
    if settings.is_none_or(|settings| settings.following.is_none()) {
        return Err(Code::InvalidInput.because(format_args!(
            "{} is an exported agent, and not from `keryx agent replicate`; use `keryx agent import`",
            path.display()
        )));
    }
    // A promoted replica may have been removed since.
    let was_given_up = core.store.read(move |db| GIVEN_UP.contains(db, &did)).await?;
    if was_given_up || core.agents.get(&did).is_some() {
        return Ok(());
    }
    install(core, summary, reader, None).await.map(drop)
}

async fn open(core: &Arc<Core>, path: PathBuf, passphrase: Passphrase) -> Result<(Summary, Reader)> {
    let shared = core.clone();
    let read = core.tasks.blocking(move || {
        let mut reader = Reader::open(&path, Kind::Agent)?;
        reader.unlock(shared.home.sealing(), passphrase.as_deref().map(String::as_str))?;
        Ok((inspect(&mut reader)?, reader.rewind()?))
    });
    read.await
}

async fn install(
    core: &Arc<Core>,
    summary: Summary,
    reader: Reader,
    name: Option<String>,
) -> Result<Arc<AgentState>> {
    let did = summary.secrets.key.did();
    let name = name.unwrap_or(summary.name);
    check_name("an agent", &name)?;

    let following =
        AGENTS.get(&summary.single_rows, &did).ok().flatten().and_then(|settings| settings.following);
    let delegation = following.and_then(|following| Delegation::read(&following.delegation, did).ok());

    let _changing = core.agents.changing.lock().await;
    moving::ensure_unserved(core, did, delegation.map_or(did, |delegation| delegation.agent))?;
    if core.agents.get(&did).is_some_and(|same| !same.is_serving()) {
        core.store.read(move |db| check_nothing_is_lost(db, &summary.single_rows, did)).await?;
    }
    moving::make_way(core, did, &name).await?;
    let shared = core.clone();
    let settings = core.tasks.blocking(move || unpack(&shared, reader, &summary.secrets)).await?;
    core.documents.announce();
    moving::claim(core, did, Settings { name, moved: None, ..settings }).await
}

/// Reads the whole file before anything is changed, and checks that it touches only its own agent.
fn inspect(reader: &mut Reader) -> Result<Summary> {
    let secrets = match reader.next()? {
        Some(Item::Piece(_, 0, bytes)) => Secrets::decode(&bytes),
        _ => None,
    };
    let secrets = secrets.ok_or_else(|| reader.damaged())?;
    let did = secrets.key.did();
    let mut name = None;
    let mut single_rows = BTreeMap::new();
    while let Some(item) = reader.next()? {
        let Item::Row(key, value) = item else { continue };
        if !is_exported(&key, &value, did) {
            return Err(reader.damaged());
        }
        if AGENTS.key_of(&key).is_some() {
            name = cbor::from_slice::<Named>(&value).ok().map(|named| named.name);
        }
        if key[1..] == did.as_bytes()[..] {
            single_rows.insert(key.to_vec(), value.to_vec());
        }
    }
    let name = name.ok_or_else(|| Code::InvalidInput.because("the file holds no agent"))?;
    Ok(Summary { secrets, name, single_rows })
}

/// Whether an export of the agent may have this row.
fn is_exported(key: &[u8], value: &[u8], did: Did) -> bool {
    let is_document = |hash: Hash| cbor::from_slice::<Blob>(value).is_ok_and(|text| Hash::of(&text) == hash);
    belongs_to(key, did) || DOCUMENTS.key_of(key).is_some_and(is_document)
}

/// An import replaces this node's stopped copy of the agent. That may hold mail only if the mail left in an
/// export, and `file` is that export or one from later in the agent's life.
pub(super) fn check_nothing_is_lost(db: &dyn Read, file: &dyn Read, did: Did) -> Result<()> {
    let settings = AGENTS.get(db, &did)?.unwrap_or_default();
    let is_later = inbox::count(file, did)? >= inbox::count(db, did)?
        && outbox::count(file, did)? >= outbox::count(db, did)?;
    if !holds_mail(db, did)? || (settings.is_in_export() && is_later) {
        return Ok(());
    }
    Err(Code::InvalidInput.because(format_args!(
        "this node's stopped copy of that agent has unacknowledged or undelivered messages that the file may lack; \
         read them with `keryx inbox --as {0}` or export {0}, and then discard it with `keryx agent remove {0} --force`",
        settings.name
    )))
}

/// Stores all but the agent's settings, which it returns. Until those are written, a crash leaves no agent.
/// Of a backup it takes only this agent, the documents, and the revocations that the node was spreading.
pub(super) fn unpack(core: &Core, mut reader: Reader, secrets: &Secrets) -> Result<Settings> {
    let home = &core.home;
    let did = secrets.key.did();
    let mut rows = Bulk::new(|changes: Changes| {
        futures::executor::block_on(core.store.write(move |txn| {
            changes.into_iter().for_each(|(key, value)| txn.set(key, value));
            Ok(())
        }))
    });
    let mut own_row = None;
    while let Some(item) = reader.next()? {
        match item {
            Item::Row(key, value) if AGENTS.key_of(&key) == Some(did) => own_row = Some((key, value)),
            Item::Row(key, value) if is_exported(&key, &value, did) || PUBLISHED.key_of(&key).is_some() => {
                rows.push(&key, &value)?;
            }
            Item::Piece(name, offset, bytes) if home.path().join(&name).starts_with(home.files(did)) => {
                write_piece(&home.path().join(name), offset, &bytes)?;
            }
            Item::Row(..) | Item::Piece(..) | Item::End(_) => {}
        }
    }
    rows.finish()?;
    let (key, value) = own_row.ok_or_else(|| reader.damaged())?;
    let format = reader.format;
    let migrate = move |txn: &mut Txn<'_>| {
        txn.set(key.to_vec(), Some(value.to_vec()));
        upgrade(txn, did, format)?;
        if format > 1 {
            // Loans are the node's, so no export has them. The step from format 1 makes them itself.
            lend_queued(txn, did)?;
        }
        void_invitations(txn, did)?;
        let settings = AGENTS.get(txn, &did)?;
        AGENTS.delete(txn, &did);
        Ok(settings)
    };
    let settings = futures::executor::block_on(core.store.write(migrate))?.ok_or_else(|| reader.damaged())?;
    home.save_secrets(secrets).map(|()| settings)
}
