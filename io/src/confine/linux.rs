//! Landlock limits a program's files and TCP ports, and seccomp closes the ways around that.

use std::{collections::BTreeMap, os::fd::OwnedFd, path::Path};

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, NetPort, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreatedAttr, Scope, path_beneath_rules,
};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, openat2};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen,
    SeccompCmpOp::{self, MaskedEq, Ne},
    SeccompCondition, SeccompFilter, SeccompRule,
};

use super::{Confinement, Network, SYSTEM};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Before it, any file could be truncated.
const FILES: ABI = ABI::V3;
/// The bits of a socket's type that are not flags.
const TYPE: u64 = 0xf;
/// Marks the system calls of x86-64's second table, which has these under other numbers.
#[cfg(target_arch = "x86_64")]
const X32: i64 = 0x4000_0000;

/// Confines this thread for good.
pub(super) fn restrict(confinement: &Confinement) -> Result<()> {
    limit_access(confinement)?;
    filter_calls(&confinement.network)
}

fn limit_access(confinement: &Confinement) -> Result<()> {
    let (read, all) = (AccessFs::from_read(FILES), AccessFs::from_all(FILES));
    let write = all & !(AccessFs::MakeChar | AccessFs::MakeBlock);
    let mut rules = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(all)
        .map_err(|_| "that needs Linux 6.2 or later, with Landlock turned on")?;
    let mut ports = [].as_slice();
    if let Network::Ports(listed) = &confinement.network {
        rules = rules
            .handle_access(AccessNet::from_all(ABI::V4))
            .map_err(|_| "a list of ports needs Linux 6.7 or later")?;
        ports = listed;
    }
    let mut rules = rules
        .set_compatibility(CompatLevel::BestEffort)
        .scope(Scope::Signal)?
        .set_compatibility(CompatLevel::HardRequirement)
        .create()?
        .add_rules(path_beneath_rules(SYSTEM, read))?
        .add_rules(path_beneath_rules(["/dev/null"], write))?;
    for (paths, access) in [(&confinement.read, read), (&confinement.write, write)] {
        for path in paths {
            let rule = beneath(path, access).map_err(|error| format!("{}: {error}", path.display()))?;
            rules = rules.add_rule(rule)?;
        }
    }
    for port in ports {
        rules = rules.add_rule(NetPort::new(*port, AccessNet::ConnectTcp))?;
    }
    rules.restrict_self()?;
    Ok(())
}

/// Follows no link, since an earlier run may have put one in the path's place.
fn beneath(path: &Path, access: BitFlags<AccessFs>) -> rustix::io::Result<PathBeneath<OwnedFd>> {
    let opened =
        openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
    let is_folder = FileType::from_raw_mode(fstat(&opened)?.st_mode).is_dir();
    Ok(PathBeneath::new(opened, if is_folder { access } else { access & AccessFs::from_file(FILES) }))
}

/// A call is refused if any of its rules matches, or if it has none.
fn filter_calls(network: &Network) -> Result<()> {
    let of_type = |kind| when(&[(1, MaskedEq(TYPE), kind)]);
    let mut refused = BTreeMap::from([
        // It makes sockets without a system call.
        (libc::SYS_io_uring_setup, vec![]),
        // For a moment, a thread of the node is as confined as the program, and so within its reach.
        (libc::SYS_ptrace, vec![]),
        (libc::SYS_process_vm_readv, vec![]),
        (libc::SYS_process_vm_writev, vec![]),
        (libc::SYS_pidfd_getfd, vec![]),
        // One of such a pair can send to any Unix socket.
        (libc::SYS_socketpair, vec![of_type(libc::SOCK_DGRAM)?, of_type(libc::SOCK_RAW)?]),
    ]);
    // Never a Unix socket, behind which Docker or systemd would run anything.
    let not_ip = [(0, Ne, libc::AF_INET), (0, Ne, libc::AF_INET6)];
    let sockets = match network {
        Network::All(false) => vec![],
        Network::All(true) => vec![when(&[not_ip.as_slice(), &[(0, Ne, libc::AF_NETLINK)]].concat())?],
        Network::Ports(_) => {
            // Landlock sees neither of these ways to a connection, and no protocol but TCP.
            refused.insert(libc::SYS_listen, vec![]);
            for (call, flags) in [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)] {
                let fast_open = (flags, MaskedEq(libc::MSG_FASTOPEN as u64), libc::MSG_FASTOPEN);
                refused.insert(call, vec![when(&[fast_open])?]);
            }
            let not_tcp = [when(&not_ip), when(&[(2, Ne, 0), (2, Ne, libc::IPPROTO_TCP)])];
            (libc::SOCK_DGRAM..=TYPE as i32).map(of_type).chain(not_tcp).collect::<Result<_>>()?
        }
    };
    refused.insert(libc::SYS_socket, sockets);
    #[cfg(target_arch = "x86_64")]
    {
        let calls: Vec<_> = refused.keys().copied().chain(512..=547).collect();
        refused.extend(calls.into_iter().map(|call| (X32 | call, vec![])));
    }
    let denied = SeccompAction::Errno(libc::EACCES as u32);
    let filter =
        SeccompFilter::new(refused, SeccompAction::Allow, denied, std::env::consts::ARCH.try_into()?)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

/// Matches if each numbered argument compares so to its value.
fn when(conditions: &[(u8, SeccompCmpOp, i32)]) -> Result<SeccompRule> {
    let conditions = conditions.iter().cloned().map(|(argument, comparison, value)| {
        SeccompCondition::new(argument, SeccompCmpArgLen::Dword, comparison, value as u64)
    });
    Ok(SeccompRule::new(conditions.collect::<std::result::Result<_, _>>()?)?)
}
