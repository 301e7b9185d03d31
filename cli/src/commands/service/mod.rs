//! `keryx service`.

mod definition;
mod flags;
mod manager;

use std::{
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::Path,
    time::{Duration, Instant},
};

use clap::Parser;
use keryx_gateway::{Endpoint, api::Status};
use keryx_io::file::io_error;
use keryx_node::{Code, Error, Node, Result};
use serde_json::json;

pub(super) use self::flags::Flags;
use self::{definition::Definition, manager::Service};
use super::{Invocation, run::stop_node};
use crate::{
    args::{Cli, Command, service::ServiceCommand},
    client::Client,
    environment,
    input::absolute,
    launch,
    output::{Outcome, inline},
    passphrase,
    settings::Settings,
};

/// A node that takes longer is opening a large database, and is left to it.
const STARTING: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(100);

pub(super) async fn run(it: &Invocation, command: ServiceCommand) -> Outcome {
    it.ensure_local("service", "it sets up that machine's service manager")?;
    match command {
        ServiceCommand::Install(settings) => install(it, &settings).await,
        ServiceCommand::Uninstall => uninstall(it),
    }
}

async fn install(it: &Invocation, settings: &Settings) -> Outcome {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(&it.home);
    created.map_err(|error| io_error(&it.home, error))?;
    let home = whole_path(&it.home)?;
    let last = Flags::last(&it.home)?;
    let mut flags = last.clone().overlaid_with(Flags::of(settings, it.passphrase_file.as_deref())?);
    if Node::has_passphrase(&it.home) {
        check_passphrase(&it.home, &flags)?;
    } else {
        flags.forget_passphrase_file();
    }
    let definition = define(&home, &flags)?;
    let command =
        shlex::try_join([&definition.program].into_iter().chain(&definition.arguments).map(String::as_str));
    let command = command.unwrap_or_default();
    let service = Service::of(&home)?;
    let text = service.text(&definition)?;
    Service::check_manager().map_err(|error| no_manager(&error, &command))?;

    let earlier = service.installed()?;
    let was_running = Endpoint::find(&it.home).is_ok();
    let is_running = match take_over(it, &service, &text).await {
        Ok(is_running) => is_running,
        Err(error) => {
            let state = match roll_back(it, &service, earlier, was_running.then_some(&last)).await {
                Ok(()) => "All is as it was before".into(),
                Err(error) => format!("The node may now be stopped: {}", error.message()),
            };
            return Err(error.code().because(format_args!("{}. {state}", error.message())).into());
        }
    };
    let lingers = Service::linger();
    let installed = json!({
        "service": service.name, "file": service.file.to_string_lossy(), "command": command,
        "running": is_running, "linger": lingers,
    });
    it.output.item(&installed, |_| {
        let state = if is_running { "It is running" } else { "It is still starting" };
        format!(
            "Installed {}. {state}:\n  {}\nIts log: {}",
            service.file.display(),
            inline(&command),
            service.log()
        )
    })?;
    if !lingers && !cfg!(target_os = "macos") {
        it.output
            .note("It runs only while you are logged in, until you run: sudo loginctl enable-linger $USER");
    }
    advise(it, &service).await;
    Ok(())
}

fn uninstall(it: &Invocation) -> Outcome {
    let service = Service::of(&whole_path(&it.home)?)?;
    let is_installed = service.installed()?.is_some();
    if is_installed {
        if let Err(error) = service.stop()
            && service.is_active()
        {
            return Err(error.into());
        }
        service.remove()?;
    }
    it.output.item(&json!({"service": service.name, "removed": is_installed}), |_| match is_installed {
        true => format!("Stopped and removed {}. The home folder is as it was.", service.name),
        false => format!("{} has no service.", it.home.display()),
    })
}

/// Also reads the options and `keryx.toml` as the service will, while a mistake costs nothing.
fn define(home: &str, flags: &Flags) -> Result<Definition> {
    let program = std::env::current_exe().map_err(|error| Code::Internal.because(error))?;
    let program = absolute(&program)?;
    let mut arguments = vec!["run".to_owned(), "--home".to_owned(), home.to_owned()];
    let all = flags.all_arguments();
    let parsed = Cli::try_parse_from([&program].into_iter().chain(&arguments).chain(&all));
    arguments.extend(flags.arguments());
    let parsed = parsed
        .map_err(|error| Code::InvalidInput.because(error.to_string().lines().next().unwrap_or_default()))?;
    if let Command::Run(settings) = parsed.command {
        drop(settings.resolve(Path::new(home)).map_err(environment::attribute)?);
    }
    let mut variables = flags.variables();
    variables.insert(
        "PATH".into(),
        std::env::var("PATH").unwrap_or_else(|_| "/usr/local/bin:/usr/bin:/bin".into()),
    );
    Ok(Definition { program, arguments, home: home.into(), variables })
}

fn check_passphrase(home: &Path, flags: &Flags) -> Result<()> {
    // A pipe or a descriptor is there for one command only.
    let is_lasting =
        |file: &Path| file.is_file() && !file.starts_with("/dev/fd") && file != Path::new("/dev/stdin");
    let file = flags.passphrase_file().filter(|file| is_lasting(file)).ok_or_else(|| {
        Code::InvalidInput.because(
            "the keys have a passphrase, and a service has nobody to ask: put it in a file that only you \
             can read, and name that with --passphrase-file",
        )
    })?;
    let given = passphrase::existing(Some(&file), true)?;
    let problems = Node::inspect(home, passphrase::text(&given));
    problems.into_iter().find(|problem| problem.code() == Code::Refused).map_or(Ok(()), Err)
}

/// Returns whether the service's node answers yet.
async fn take_over(it: &Invocation, service: &Service, text: &str) -> Result<bool> {
    service.enable(text)?;
    if Endpoint::find(&it.home).is_ok() {
        stop_node(it).await?;
    }
    service.restart()?;
    let started = Instant::now();
    while started.elapsed() < STARTING {
        tokio::time::sleep(POLL).await;
        if !service.is_active() {
            let cause = format!("the service's node did not start; see {}", service.log());
            return Err(Code::NodeNotRunning.because(cause));
        }
        if Endpoint::find(&it.home).is_ok() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Puts back the `earlier` service, and the node that was `running` with those options.
async fn roll_back(
    it: &Invocation,
    service: &Service,
    earlier: Option<String>,
    running: Option<&Flags>,
) -> Result<()> {
    let _ = service.stop();
    match &earlier {
        Some(text) => service.enable(text)?,
        None => service.remove()?,
    }
    let Some(flags) = running else { return Ok(()) };
    if Endpoint::find(&it.home).is_ok() {
        return Ok(());
    }
    if earlier.is_some() {
        return service.restart();
    }
    let started = launch::start(&it.home, |command| {
        launch::without_settings(command).args(flags.arguments()).envs(flags.variables()).process_group(0)
    });
    started.await.map(drop)
}

/// Says what the service may lack.
async fn advise(it: &Invocation, service: &Service) {
    let Ok(client) = Client::connect(&it.home) else { return };
    let Ok(Status { node, .. }) = client.get(&["status"]).one::<Status>().await else { return };
    if node.hosts.is_empty() && node.serves.is_empty() {
        it.output.note("It has no host. Accept an invitation, or run `keryx service install --join ADDR`.");
    }
    if node.model.is_some() {
        it.output.note(&format!(
            "A service has none of your shell's variables but PATH and the settings. If the model needs a key, set KERYX_MODEL_KEY in {}.",
            service.environment()
        ));
    }
}

fn no_manager(error: &Error, command: &str) -> Error {
    Code::NotFound.because(format_args!(
        "your user has no systemd or launchd that can be reached, so nothing was installed ({}). After su or sudo, \
         log in as this user and try again. Otherwise have your system run this at boot, as by an @reboot line in \
         `crontab -e`: {command}",
        error.message()
    ))
}

/// One folder has one service, by whatever path it is named.
fn whole_path(home: &Path) -> Result<String> {
    absolute(&home.canonicalize().unwrap_or_else(|_| home.into()))
}
