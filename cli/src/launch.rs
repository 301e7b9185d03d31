//! Starting a node as another process.

use std::{
    fs::{DirBuilder, File},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use keryx_gateway::api::{Failed, Status};
use keryx_io::file::io_error;
use keryx_node::{Code, Node, Result};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    time::{Instant, sleep},
};

use crate::{client::Client, environment};

/// For a node that another command has just started, and for the first peer.
const PATIENCE: Duration = Duration::from_secs(3);

/// Returns once the node is ready. Its log goes into its home folder.
pub(crate) async fn start(
    home: &Path,
    set_up: impl FnOnce(&mut Command) -> &mut Command,
) -> Result<(Child, Status)> {
    Node::check_format(home)?;
    let spawn = || {
        DirBuilder::new().recursive(true).mode(0o700).create(home)?;
        let log = File::options().create(true).append(true).open(home.join("node.log"))?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["run", "--json", "--home"]).arg(home);
        set_up(&mut command).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log).spawn()
    };
    let mut child = spawn().map_err(|error| io_error(home, error))?;
    let mut first = String::new();
    if let Some(stdout) = child.stdout.take() {
        BufReader::new(stdout).read_line(&mut first).await.map_err(|error| io_error(home, error))?;
    }
    let failure = |_| match serde_json::from_str::<Failed>(&first) {
        Ok(failed) => failed.error.about("a node did not start"),
        Err(_) => {
            Code::Internal.because(format_args!("a node did not start; see node.log in {}", home.display()))
        }
    };
    Ok((child, serde_json::from_str(&first).map_err(failure)?))
}

/// Keeps the settings in this process's environment from a node that is to have none but its own.
pub(crate) fn without_settings(command: &mut Command) -> &mut Command {
    for name in environment::names() {
        command.env_remove(name);
    }
    command
}

/// Where a node is found, or started if none runs.
#[derive(Clone)]
pub(crate) struct Launcher {
    pub(crate) home: PathBuf,
    pub(crate) passphrase_file: Option<PathBuf>,
}

/// The node elsewhere or the running one, or else one that is started now and outlives this command.
pub(crate) async fn ensure(at: &Launcher, join: &[String]) -> Result<Client> {
    ensure_with(at, join.iter().flat_map(|address| ["--join", address]).collect(), true).await
}

/// The same, for a node that will be told its peers.
pub(crate) async fn ensure_in(at: &Launcher, network: &str) -> Result<Client> {
    ensure_with(at, vec![&format!("--network={network}")], false).await
}

async fn ensure_with(
    Launcher { home, passphrase_file }: &Launcher,
    arguments: Vec<&str>,
    wants_peer: bool,
) -> Result<Client> {
    match Client::of_command(home) {
        Err(error) if error.code() == Code::NodeNotRunning => {}
        running => return running,
    }
    let passphrase = passphrase_file.iter().map(|file| ("KERYX_PASSPHRASE_FILE", file));
    let started =
        start(home, |command| command.arg("--on-demand").args(arguments).envs(passphrase).process_group(0))
            .await;
    if started.is_ok() {
        eprintln!("Started a node in {}. Stop it with `keryx stop`.", home.display());
    }
    let deadline = Instant::now() + PATIENCE;
    loop {
        let client = Client::connect(home);
        let late = Instant::now() > deadline;
        match client {
            Ok(client)
                if late
                    || !wants_peer
                    || client.get(&["status"]).one::<Status>().await?.node.routing_peers > 0 =>
            {
                return Ok(client);
            }
            Err(error) if late => return started.and(Err(error)),
            _ => sleep(PATIENCE / 100).await,
        }
    }
}
