//! One home folder's service, at the user's own systemd or launchd.

use std::{
    fs,
    path::PathBuf,
    process::{Command, Stdio},
};

use keryx_io::file::{absent_is_none, io_error, write_private};
use keryx_node::{Code, Hash, Result};

use super::definition::Definition;

const IS_LAUNCHD: bool = cfg!(target_os = "macos");
/// Of the hash of the home folder's path. One user's few folders will not share that many.
const NAME_DIGITS: usize = 10;

pub(super) struct Service {
    pub(super) name: String,
    pub(super) file: PathBuf,
}

impl Service {
    pub(super) fn of(home: &str) -> Result<Self> {
        let digits: String = Hash::of(home.as_bytes()).to_string().chars().take(NAME_DIGITS).collect();
        let unknown = || Code::InvalidInput.because("your user has no home directory to keep a service in");
        if IS_LAUNCHD {
            let name = format!("keryx.{digits}");
            let file =
                dirs::home_dir().ok_or_else(unknown)?.join(format!("Library/LaunchAgents/{name}.plist"));
            return Ok(Self { name, file });
        }
        let name = format!("keryx-{digits}.service");
        Ok(Self { file: dirs::config_dir().ok_or_else(unknown)?.join("systemd/user").join(&name), name })
    }

    /// Fails if the user has no service manager that can be reached.
    pub(super) fn check_manager() -> Result<()> {
        if IS_LAUNCHD { run("launchctl", &["print", &domain()]) } else { systemctl(&["show-environment"]) }
    }

    /// Has the user's services start at boot, and go on after a logout. With launchd they start at login.
    pub(super) fn linger() -> bool {
        !IS_LAUNCHD && run("loginctl", &["--no-ask-password", "enable-linger"]).is_ok()
    }

    pub(super) fn text(&self, definition: &Definition) -> Result<String> {
        if IS_LAUNCHD { definition.launchd_list(&self.name) } else { definition.systemd_unit() }
    }

    pub(super) fn installed(&self) -> Result<Option<String>> {
        absent_is_none(fs::read_to_string(&self.file)).map_err(|error| io_error(&self.file, error))
    }

    /// Installs it, and starts nothing. The file is private, as a model's URL may hold a secret.
    pub(super) fn enable(&self, text: &str) -> Result<()> {
        if let Some(folder) = self.file.parent() {
            fs::create_dir_all(folder).map_err(|error| io_error(folder, error))?;
        }
        write_private(&self.file, text.as_bytes())?;
        if IS_LAUNCHD {
            return Ok(());
        }
        systemctl(&["daemon-reload"])?;
        systemctl(&["enable", &self.name])
    }

    pub(super) fn restart(&self) -> Result<()> {
        if !IS_LAUNCHD {
            return systemctl(&["restart", &self.name]);
        }
        // That fails if it is not loaded.
        let _ = self.stop();
        run("launchctl", &["bootstrap", &domain(), &self.file.to_string_lossy()])
    }

    pub(super) fn stop(&self) -> Result<()> {
        if IS_LAUNCHD {
            run("launchctl", &["bootout", &self.target()])
        } else {
            systemctl(&["stop", &self.name])
        }
    }

    pub(super) fn is_active(&self) -> bool {
        if IS_LAUNCHD {
            return output("launchctl", &["print", &self.target()]).is_ok_and(|text| text.contains("pid = "));
        }
        systemctl(&["is-active", "--quiet", &self.name]).is_ok()
    }

    /// Takes it away, also where the manager cannot be reached.
    pub(super) fn remove(&self) -> Result<()> {
        let link = self.file.with_file_name("default.target.wants").join(&self.name);
        if !IS_LAUNCHD {
            let _ = systemctl(&["disable", &self.name]);
        }
        for file in [&link, &self.file] {
            absent_is_none(fs::remove_file(file)).map_err(|error| io_error(file, error))?;
        }
        if !IS_LAUNCHD {
            let _ = systemctl(&["daemon-reload"]);
        }
        Ok(())
    }

    pub(super) fn log(&self) -> String {
        if IS_LAUNCHD {
            "node.log in the home folder".into()
        } else {
            format!("`journalctl --user -u {}`", self.name)
        }
    }

    /// Where the user gives it a variable.
    pub(super) fn environment(&self) -> String {
        if IS_LAUNCHD {
            self.file.display().to_string()
        } else {
            format!("`systemctl --user edit {}`", self.name)
        }
    }

    fn target(&self) -> String {
        format!("{}/{}", domain(), self.name)
    }
}

fn domain() -> String {
    format!("gui/{}", rustix::process::getuid().as_raw())
}

fn systemctl(arguments: &[&str]) -> Result<()> {
    run("systemctl", &[&["--user"], arguments].concat())
}

fn run(program: &str, arguments: &[&str]) -> Result<()> {
    output(program, arguments).map(drop)
}

fn output(program: &str, arguments: &[&str]) -> Result<String> {
    let failed = |cause: &str| {
        Code::Internal.because(format_args!("`{program} {}` failed: {cause}", arguments.join(" ")))
    };
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).output();
    let output = output.map_err(|error| failed(&error.to_string()))?;
    if !output.status.success() {
        return Err(failed(
            String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or("it gave no reason"),
        ));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
