//! Confining a routine worker, so that a flaw in the JavaScript engine opens nothing.

use std::io;

/// Whether [`confine`] does anything on this system.
pub(super) const IS_AVAILABLE: bool = cfg!(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "riscv64")
));

/// From here on, this thread can compute and use the descriptors that it has. Any other system call fails.
#[cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "riscv64")
))]
pub(super) fn confine() -> io::Result<()> {
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

    let allowed = [
        [libc::SYS_read, libc::SYS_write, libc::SYS_exit, libc::SYS_exit_group].as_slice(),
        &[
            libc::SYS_brk,
            libc::SYS_mmap,
            libc::SYS_mremap,
            libc::SYS_munmap,
            libc::SYS_madvise,
            libc::SYS_mprotect,
        ],
        &[
            libc::SYS_clock_gettime,
            libc::SYS_gettimeofday,
            libc::SYS_getrandom,
            libc::SYS_futex,
            libc::SYS_sched_yield,
        ],
        &[libc::SYS_rt_sigreturn, libc::SYS_rt_sigprocmask, libc::SYS_sigaltstack, libc::SYS_restart_syscall],
    ];
    let rules = allowed.concat().into_iter().map(|call| (call, Vec::new())).collect();
    let architecture = std::env::consts::ARCH.try_into().map_err(io::Error::other)?;
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Errno(libc::EPERM as u32),
        SeccompAction::Allow,
        architecture,
    );
    let program = filter.and_then(BpfProgram::try_from).map_err(io::Error::other)?;
    seccompiler::apply_filter(&program).map_err(io::Error::other)
}

#[cfg(not(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "riscv64")
)))]
pub(super) fn confine() -> io::Result<()> {
    Ok(())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::{fs::File, io::ErrorKind, net::TcpListener, process::Command};

    #[test]
    fn a_confined_thread_opens_no_file_socket_or_process() {
        let attempts = || {
            [
                File::open("Cargo.toml").map(drop),
                TcpListener::bind("127.0.0.1:0").map(drop),
                Command::new("true").status().map(drop),
            ]
            .map(|attempt| attempt.map_err(|error| error.kind()))
        };
        assert_eq!(attempts(), [Ok(()); 3]);
        let confined = std::thread::spawn(move || super::confine().map(|()| attempts()));
        assert_eq!(confined.join().unwrap().unwrap(), [Err(ErrorKind::PermissionDenied); 3]);
    }
}
