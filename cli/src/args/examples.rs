//! The examples at the end of each `--help`. A command gets the first few lines that start with its name.

use clap::Command;

const EXAMPLES: &str = include_str!("examples.txt");
const MOST: usize = 4;

pub(super) fn add(command: Command) -> Command {
    below("", command)
}

fn below(parent: &str, command: Command) -> Command {
    let path = format!("{parent}{} ", command.get_name());
    let own = EXAMPLES.lines().filter(|line| line.starts_with(&path) || *line == path.trim_end());
    let lines: String = own.take(MOST).map(|line| format!("\n  {line}")).collect();
    let notes = command.get_after_help().map_or_else(String::new, |notes| format!("{notes}\n\n"));
    command.after_help(format!("{notes}Examples:{lines}")).mut_subcommands(|command| below(&path, command))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::args::Cli;

    #[test]
    fn every_command_has_an_example_and_every_example_parses() {
        let mut commands = vec![Cli::described()];
        while let Some(command) = commands.pop() {
            let help = command.get_after_help().unwrap().to_string();
            assert!(help.contains("Examples:\n  keryx"), "{}", command.get_name());
            commands.extend(command.get_subcommands().filter(|command| !command.is_hide_set()).cloned());
        }
        for line in EXAMPLES.lines() {
            let words = shlex::split(line)
                .unwrap()
                .into_iter()
                .take_while(|word| !["<", ">", "|"].contains(&&**word));
            Cli::described().try_get_matches_from(words).unwrap_or_else(|error| panic!("{line}: {error}"));
        }
    }
}
