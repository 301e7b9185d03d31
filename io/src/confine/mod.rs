//! Starting a program with only the folders and the network that it needs.

#[cfg(target_os = "linux")]
mod linux;

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
};

use keryx_messaging::{Code, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::{
    process::{Child, Command},
    runtime::Handle,
};

#[cfg(target_os = "linux")]
use self::linux::restrict;
use crate::{
    file::io_error,
    program::{locate, own_keryx},
};

/// What nearly every program reads. Not all of `/etc`, which has services' secrets.
const SYSTEM: [&str; 20] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
    "/dev/random",
    "/dev/urandom",
    "/dev/zero",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/passwd",
    "/etc/group",
    "/etc/hosts",
    "/etc/nsswitch.conf",
    "/etc/resolv.conf",
    "/etc/mime.types",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
];

/// What a program needs, as its operator writes it.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Needs {
    /// The files and folders that it may read and run.
    #[serde(default)]
    pub read: Vec<PathBuf>,
    /// Those that it may also change.
    #[serde(default)]
    pub write: Vec<PathBuf>,
    /// The default is none.
    pub network: Option<Network>,
    /// Whether a skill's program may run `keryx`, as its own agent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keryx: bool,
}

/// The network that a confined program has.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected true, false or a list of TCP ports, such as [53, 443]")]
pub enum Network {
    /// All of it, or none.
    All(bool),
    /// TCP connections to these ports.
    Ports(Vec<u16>),
}

/// Checked [`Needs`], whose paths have no symbolic links.
#[derive(Clone)]
pub struct Confinement {
    read: Vec<PathBuf>,
    write: Vec<PathBuf>,
    network: Network,
}

impl Confinement {
    /// For `program`, which runs in `folder`. `source` is the file that its needs are read from, if they are.
    /// Fails unless this system can enforce them.
    pub fn new(
        needs: Needs,
        program: &Path,
        folder: &Path,
        source: Option<&Path>,
        home: &Path,
    ) -> Result<Self> {
        let resolve = |path: &Path| path.canonicalize().map_err(|error| io_error(path, error));
        let resolve_all = |paths: &[PathBuf]| -> Result<Vec<_>> {
            paths.iter().map(|path| resolve(&folder.join(path))).collect()
        };
        let mut read = resolve_all(&needs.read)?;
        let write = resolve_all(&needs.write)?;
        // An upgrade of the system may replace it.
        read.extend(Some(resolve(program)?).filter(|program| !program.starts_with("/usr")));
        if needs.keryx {
            read.extend(keryx_files(folder));
        }

        let home = resolve(home)?;
        let system: Vec<_> = SYSTEM.iter().map(PathBuf::from).collect();
        let overlaps = |path: &&PathBuf| home.starts_with(path) || path.starts_with(&home);
        if let Some(path) = read.iter().chain(&write).chain(&system).find(overlaps) {
            return Err(Code::InvalidInput.because(format_args!(
                "{} would open the node's home folder, which has its keys; keep the two apart",
                path.display()
            )));
        }
        // Its folder too, where a link to it could be replaced. The file may be gone since it was read.
        let places: Vec<_> = source
            .into_iter()
            .flat_map(|file| [file, folder])
            .filter_map(|path| path.canonicalize().ok())
            .collect();
        if let Some(path) = write.iter().find(|path| places.iter().any(|place| place.starts_with(path))) {
            return Err(Code::InvalidInput.because(format_args!(
                "with {} writable, the program could lift its own confinement; name a folder below this file's",
                path.display()
            )));
        }
        let confinement = Self { read, write, network: needs.network.unwrap_or(Network::All(false)) };
        confinement.inside(|| Ok(())).map_err(|error| Code::InvalidInput.because(error))?;
        Ok(confinement)
    }

    /// The same, with TCP connections to one more port.
    #[must_use]
    pub fn with_port(&self, port: u16) -> Self {
        let network = match &self.network {
            Network::All(true) => Network::All(true),
            Network::All(false) => Network::Ports(vec![port]),
            Network::Ports(ports) => Network::Ports([ports, &[port][..]].concat()),
        };
        Self { network, ..self.clone() }
    }

    /// Starts the command, or fails if it cannot be confined.
    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        if matches!(self.network, Network::Ports(_)) {
            // It has no UDP, so glibc must look names up by TCP.
            command.env("RES_OPTIONS", "use-vc");
        }
        let runtime = Handle::current();
        self.inside(|| {
            let _entered = runtime.enter();
            command.spawn()
        })
    }

    /// The restrictions hold for one thread and whatever it starts, so that thread is made for them.
    fn inside<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        let confined = || {
            restrict(self).map_err(|cause| io::Error::other(format!("it cannot be confined: {cause}")))?;
            work()
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, confined)?;
            thread.join().map_err(|_| io::Error::other("its thread has failed"))?
        })
    }
}

/// The `keryx` on the `PATH`, the one that is running, and the libraries which that has loaded from outside `/usr`.
fn keryx_files(folder: &Path) -> Vec<PathBuf> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let mapped = maps.lines().filter_map(|line| line.find('/').map(|start| &line[start..]));
    let libraries = mapped.filter(|path| path.ends_with(".so") || path.contains(".so.")).map(PathBuf::from);
    let all = libraries
        .chain(own_keryx())
        .chain(locate("keryx", folder))
        .filter_map(|path| path.canonicalize().ok());
    all.filter(|path| !path.starts_with("/usr")).collect::<BTreeSet<_>>().into_iter().collect()
}

#[cfg(not(target_os = "linux"))]
fn restrict(_: &Confinement) -> Result<(), &'static str> {
    Err("that needs Linux")
}
