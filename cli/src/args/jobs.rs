//! The arguments for jobs.

use clap::Subcommand;

#[derive(Subcommand)]
pub(crate) enum JobCommand {
    /// List the durable calls that the --as agent has made or serves, oldest first
    List,
    /// Show a job's state and progress
    Show {
        /// The id that `call --durable` printed
        id: String,
    },
    /// Cancel a job from either side, and stop its skill if that is running
    Cancel {
        /// The id that `call --durable` printed
        id: String,
    },
}
