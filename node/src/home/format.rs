//! The format of a home folder, and migrating it under a checkpoint.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use keryx_identity::Did;
use keryx_io::file::{absent_is_none, io_error, write_private};
use keryx_messaging::{Code, Result, store::Txn};

use super::Home;
use crate::{home, roster::agents_in};

/// Brings one agent's rows from one format to the next: in a home folder, a backup or an export.
pub(crate) type Step = fn(&mut Txn<'_>, Did) -> Result<()>;

/// Covers key files, database rows, and the layout of backups and exports.
pub(crate) const FORMAT: u32 = 2;
/// How the name of a checkpoint begins. The format that it has follows.
pub(crate) const CHECKPOINT: &str = "format-";
const MARK: &str = "format";
/// What an earlier build could not read once a later one has run, and so what a checkpoint holds.
const CHANGED: [&str; 2] = ["db", "keys"];

/// What a folder says of itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mark {
    Whole(u32),
    /// A migration has begun, from the first format to the second. Only a build that reads the second goes on.
    Migrating(u32, u32),
}

impl Mark {
    /// Refuses a format after `newest`.
    pub(super) fn read(home: &Path, newest: u32) -> Result<Option<Self>> {
        let path = home.join(MARK);
        let Some(bytes) = absent_is_none(fs::read(&path)).map_err(|error| io_error(&path, error))? else {
            return Ok(None);
        };
        let text = String::from_utf8_lossy(&bytes);
        let number = |text: &str| text.parse().ok().filter(|number| *number > 0);
        let mark = match text.split_whitespace().collect::<Vec<_>>()[..] {
            ["keryx", format] => number(format).map(Self::Whole),
            ["keryx", to, "from", from] => {
                number(from).zip(number(to)).map(|(from, to)| Self::Migrating(from, to))
            }
            _ => None,
        };
        let problem = match mark {
            Some(Self::Whole(format) | Self::Migrating(_, format)) if format > newest => format!(
                "{} has format {format}, and this build reads formats up to {newest}; use a newer keryx",
                home.display()
            ),
            Some(_) => return Ok(mark),
            None => format!(
                "{} does not name a format, as in `keryx {newest}`: it is damaged, or this is no home folder",
                path.display()
            ),
        };
        Err(Code::InvalidInput.because(problem))
    }

    pub(super) fn write(self, home: &Path) -> Result<()> {
        let line = match self {
            Self::Whole(format) => format!("keryx {format}\n"),
            Self::Migrating(from, to) => format!("keryx {to} from {from}\n"),
        };
        write_private(&home.join(MARK), line.as_bytes())
    }
}

/// Fails if a home folder is of a later format than this build's.
pub(crate) fn check_format(home: &Path) -> Result<()> {
    Mark::read(home, FORMAT).map(drop)
}

pub(crate) fn run_steps(steps: &[Step], txn: &mut Txn<'_>, agents: &[Did], from: u32) -> Result<()> {
    for step in steps.iter().skip(from.saturating_sub(1) as usize) {
        agents.iter().try_for_each(|agent| step(txn, *agent))?;
    }
    Ok(())
}

impl Home {
    /// The format that the folder has now.
    pub(crate) fn format(&self) -> Result<u32> {
        match Mark::read(&self.path, FORMAT)? {
            Some(Mark::Whole(format) | Mark::Migrating(format, _)) => Ok(format),
            None => Ok(FORMAT),
        }
    }

    /// Brings the folder to the format that these steps lead to, before its database is opened.
    pub(crate) fn migrate(&self, steps: &[Step]) -> Result<()> {
        let to = steps.len() as u32 + 1;
        let Some(Mark::Whole(from)) = Mark::read(&self.path, to)?.filter(|mark| *mark != Mark::Whole(to))
        else {
            return Ok(());
        };
        let checkpoint = checkpoint(&self.path, from);
        // One that is there already is from before a return to the earlier build.
        replace(&self.path, &checkpoint, &[MARK, CHANGED[0], CHANGED[1]]).map_err(|error| {
            io_error(&checkpoint, error).about("no checkpoint could be made, so nothing was migrated")
        })?;
        Mark::Migrating(from, to).write(&self.path)?;
        let migrated = self.open_database(false).and_then(|db| {
            db.write(|txn| {
                let agents = agents_in(txn)?;
                run_steps(steps, txn, &agents, from)
            })
        });
        if let Err(error) = migrated {
            roll_back(&self.path, from)?;
            return Err(error.about(format_args!("the migration to format {to} failed, and was undone")));
        }
        tracing::warn!(
            "migrated from format {from} to {to}; {} holds the earlier keys and database until you delete it",
            checkpoint.display()
        );
        Mark::Whole(to).write(&self.path)
    }
}

/// Undoes a migration that did not end.
pub(super) fn roll_back(home: &Path, from: u32) -> Result<()> {
    let checkpoint = checkpoint(home, from);
    replace(&checkpoint, home, &CHANGED).map_err(|error| io_error(&checkpoint, error))?;
    Mark::Whole(from).write(home)
}

fn checkpoint(home: &Path, format: u32) -> std::path::PathBuf {
    home.join(format!("{CHECKPOINT}{format}"))
}

/// Makes these entries of `to` synced copies of those of `from`.
fn replace(from: &Path, to: &Path, names: &[&str]) -> io::Result<()> {
    names.iter().try_for_each(|name| from.join(name).metadata().map(drop))?;
    home::private_folder(to)?;
    for name in names {
        if to.join(name).is_dir() {
            fs::remove_dir_all(to.join(name))?;
        }
        copy(&from.join(name), &to.join(name))?;
    }
    [to, to.parent().unwrap_or(to)].iter().try_for_each(|folder| File::open(folder)?.sync_all())
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_dir() {
        home::private_folder(to)?;
        fs::read_dir(from)?
            .try_for_each(|entry| entry.and_then(|entry| copy(&entry.path(), &to.join(entry.file_name()))))?;
    } else if from.extension().is_none_or(|kind| kind != "sst") || fs::hard_link(from, to).is_err() {
        // RocksDB never changes a table, so those take no more room where they can be linked.
        fs::copy(from, to)?;
    }
    File::open(to)?.sync_all()
}

#[cfg(test)]
mod tests {
    use keryx_messaging::store::Table;
    use tempfile::TempDir;

    use super::*;
    use crate::{
        agents::{AGENTS, Settings},
        store::Database,
    };

    const ROW: Table<Did, u64> = Table::of_node(1);

    /// Not idempotent, so that a step which runs twice on the same data shows.
    fn double(txn: &mut Txn<'_>, agent: Did) -> Result<()> {
        ROW.put(txn, &agent, &(2 * ROW.get(txn, &agent)?.unwrap()));
        Ok(())
    }

    fn agents() -> [Did; 2] {
        [1, 2].map(|byte| Did::from_bytes([byte; 32]))
    }

    fn state(folder: &Path) -> (String, String, [u64; 2]) {
        let text = |name| fs::read_to_string(folder.join(name)).unwrap();
        let db = Database::open(&folder.join("db"), false, None).unwrap();
        let rows = agents().map(|agent| db.read(|db| ROW.get(db, &agent)).unwrap().unwrap());
        (text(MARK), text("keys/a.key"), rows)
    }

    fn first_format() -> (TempDir, Home, (String, String, [u64; 2])) {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::open(folder.path()).unwrap();
        Mark::Whole(1).write(home.path()).unwrap();
        fs::write(home.path().join("keys/a.key"), "key").unwrap();
        let fill = |txn: &mut Txn<'_>| {
            for agent in agents() {
                AGENTS.put(txn, &agent, &Settings::default());
                ROW.put(txn, &agent, &5);
            }
            Ok(())
        };
        home.open_database(false).unwrap().write(fill).unwrap();
        // Opening it again puts the rows in a table.
        let before = state(home.path());
        (folder, home, before)
    }

    #[test]
    fn each_step_runs_once_after_a_checkpoint_that_opens_as_it_was() {
        let (_folder, home, before) = first_format();
        for _ in 0..2 {
            home.migrate(&[double, double]).unwrap();
            assert_eq!(state(home.path()), ("keryx 3\n".into(), "key".into(), [20, 20]));
        }
        assert_eq!(state(&home.path().join("format-1")), before);
        home.migrate(&[double, double, double]).unwrap();
        assert_eq!(state(home.path()).2, [40, 40]);
    }

    #[test]
    fn a_failed_migration_is_undone() {
        let (_folder, home, before) = first_format();
        let error = home.migrate(&[double, |_, _| Err(Code::StorageFull.because("full"))]);
        assert_eq!(error.unwrap_err().code(), Code::StorageFull);
        assert_eq!(state(home.path()), before);
    }

    #[test]
    fn a_migration_that_was_cut_off_is_refused_by_the_earlier_build_and_undone_by_the_later() {
        let (folder, home, before) = first_format();
        let dying = std::panic::AssertUnwindSafe(|| home.migrate(&[double, |_, _| panic!("cut off")]));
        assert!(std::panic::catch_unwind(dying).is_err());
        // As if it had been cut off after its rows were written.
        home.open_database(false).unwrap().write(|txn| double(txn, agents()[0])).unwrap();
        home.unlock();
        assert!(Home::open_as(folder.path(), 1).err().unwrap().message().contains("use a newer keryx"));
        let home = Home::open_as(folder.path(), 3).unwrap();
        assert_eq!(state(home.path()), before);
    }
}
