//! One function for each command.

mod access;
mod agent;
mod apply;
mod audit;
mod call;
mod doctor;
mod domain;
mod evidence;
mod file;
mod find;
mod group;
mod health;
mod history;
mod home;
mod inbox;
mod invitation;
mod invocation;
mod job;
mod manual;
mod owner;
mod policy;
mod protocol;
mod receipt;
mod replica;
mod routine;
mod run;
mod send;
mod service;
mod set_up;
mod statement;
mod status;
mod target;
mod testnet;
mod topics;
mod undelivered;
mod vote;

use invocation::Invocation;

use crate::{
    args::{Cli, Command},
    demo,
    output::{Outcome, Output},
};

pub(crate) async fn run(cli: Cli, output: Output) -> Outcome {
    let Cli { global, command } = cli;
    let it = Invocation::new(global, &command, output);
    match command {
        Command::Run(settings) => run::run(&it, *settings).await,
        Command::Status => output.item(&it.client()?.get(&["status"]).one().await?, status::describe),
        Command::Agent(command) => agent::run(&it, command).await,
        Command::Testnet(command) => testnet::run(&it, command).await,
        Command::Health { live } => health::run(&it, live).await,
        Command::Stop => run::stop(&it).await,
        Command::Apply { file, dry_run } => apply::run(&it, &file, dry_run).await,
        Command::Remote => access::remote(&it).await,
        Command::Token(command) => access::token(&it, command).await,
        Command::Connect(args) => access::connect(&it, args).await,
        Command::Connections => access::connections(&it).await,
        Command::Disconnect { did } => access::disconnect(&it, &did).await,
        Command::Mcp { did, start } => access::serve_mcp(&it, did, start).await,
        Command::Resolve { did } => find::resolve(&it, &did).await,
        Command::Describe { did, format } => find::describe(&it, &did, format).await,
        Command::Find(args) => find::run(&it, args).await,
        Command::Vouch(args) => find::vouch(&it, args).await,
        Command::Invite(args) => invitation::invite(&it, args).await,
        Command::Accept(args) => invitation::accept(&it, args).await,
        Command::Contact(command) => invitation::contact(&it, command).await,
        Command::Owner(command) => owner::run(&it, command).await,
        Command::Approval(command) => policy::approval(&it, command).await,
        Command::Audit(command) => audit::run(&it, command).await,
        Command::Receipt(command) => receipt::run(&it, command).await,
        Command::Statement(args) => statement::run(&it, args).await,
        Command::Verify(args) => evidence::verify(&it, args).await,
        Command::Send(args) => send::send(&it, args).await,
        Command::Outbox { id, command } => send::outbox(&it, id, command).await,
        Command::Inbox(args) => inbox::run(&it, args).await,
        Command::History(args) => history::run(&it, args).await,
        Command::Group(command) => group::run(&it, command).await,
        Command::Vote(command) => vote::run(&it, command).await,
        Command::Publish(args) => topics::publish(&it, args).await,
        Command::Subscribe(args) => topics::subscribe(&it, args).await,
        Command::Unsubscribe(args) => topics::unsubscribe(&it, args).await,
        Command::Topics(args) => topics::list(&it, args).await,
        Command::Service(command) => service::run(&it, command).await,
        Command::Call(args) => call::run(&it, args).await,
        Command::Ask { did, text, conversation, terms } => {
            call::ask(&it, &did, text, conversation, terms).await
        }
        Command::Job(command) => job::run(&it, command).await,
        Command::Negotiate { did, task } => protocol::negotiate(&it, &did, &task).await,
        Command::Routine(command) => routine::run(&it, command).await,
        Command::Protocol(command) => protocol::run(&it, command).await,
        Command::Backup { file } => home::backup(&it, &file).await,
        Command::Restore { file, backup_passphrase_file, force } => {
            home::restore(&it, &file, backup_passphrase_file, force).await
        }
        Command::Nickname(command) => home::nickname(&it, command).await,
        Command::Passphrase(command) => home::change_passphrase(&it, command),
        Command::Console { no_open } => access::console(&it, no_open).await,
        Command::Doctor { did } => doctor::run(&it, did).await,
        Command::Completions { shell } => manual::completions(output, shell),
        Command::Man { out } => manual::man(output, out.as_deref()),
        // `main` has run it, before there was a runtime.
        Command::RoutineWorker => Ok(()),
        Command::Demo { count_words: true } => demo::count_words(output).await,
        Command::Demo { count_words: false } => demo::run(output).await,
    }
}
