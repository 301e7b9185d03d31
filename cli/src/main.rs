//! The `keryx` command: arguments in, text or JSON out.

mod args;
mod backend;
mod browser;
mod client;
mod commands;
mod demo;
mod environment;
mod input;
mod launch;
mod logs;
mod output;
mod passphrase;
mod search_model;
mod settings;
mod signals;
mod variables;

use std::{os::unix::process::CommandExt, process::ExitCode};

use args::{Cli, Command};
use keryx_node::Code;
use output::{Exit, Output};
use tokio::runtime::Builder;

fn main() -> ExitCode {
    let cli = match Cli::read() {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() && std::env::args_os().any(|argument| argument == "--json") => {
            let text = error.to_string();
            let cause: Vec<_> = text
                .lines()
                .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"))
                .flat_map(str::split_whitespace)
                .collect();
            Output::new(true)
                .error(&Code::InvalidInput.because(cause.join(" ").trim_start_matches("error: ")));
            return ExitCode::from(2);
        }
        Err(error) => error.exit(),
    };
    if matches!(cli.command, Command::Run(_) | Command::Testnet(_) | Command::Demo { .. }) {
        restart_without_key_log();
    }
    let output = Output::new(cli.global.json);
    let mut runtime = match cli.command {
        Command::RoutineWorker => return ExitCode::from(u8::from(keryx_node::serve_routines().is_err())),
        Command::Run(_) => runtime_of_a_node(),
        Command::Testnet(_) => Builder::new_multi_thread(),
        _ if client::remote::is_named() => Builder::new_multi_thread(),
        _ => Builder::new_current_thread(),
    };
    let result = match runtime.enable_all().build() {
        Ok(runtime) => {
            let result = runtime.block_on(commands::run(cli, output));
            runtime.block_on(client::tunnel::close());
            // A read of standard input cannot be cancelled, and would hold up a plain drop.
            runtime.shutdown_background();
            result
        }
        Err(error) => Err(Code::Internal.because(format_args!("cannot start: {error}")).into()),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(Exit::Error(error)) => {
            output.error(&error);
            ExitCode::FAILURE
        }
        Err(Exit::Reported) => ExitCode::FAILURE,
        // What a shell reports for a program that SIGPIPE ended.
        Err(Exit::PipeClosed) => ExitCode::from(141),
    }
}

/// Has a thread for every two cores. The others are for the node's database and the programs that it serves:
/// threads that compete with those spend their time waking each other.
fn runtime_of_a_node() -> Builder {
    let mut runtime = Builder::new_multi_thread();
    if std::env::var_os("TOKIO_WORKER_THREADS").is_none() {
        runtime
            .worker_threads(std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2)));
    }
    runtime
}

/// With this variable set, libp2p would write QUIC's session keys to a file, so a node turns QUIC off.
/// Starting again is the only safe way to unset it. If that fails, the node goes on with TCP.
fn restart_without_key_log() {
    const KEY_LOG: &str = "SSLKEYLOGFILE";
    if std::env::var_os(KEY_LOG).is_some()
        && let Ok(program) = std::env::current_exe()
    {
        let _ =
            std::process::Command::new(program).args(std::env::args_os().skip(1)).env_remove(KEY_LOG).exec();
    }
}
