//! The arguments of `keryx service`.

use clap::Subcommand;

use crate::settings::Settings;

#[derive(Subcommand)]
pub(crate) enum ServiceCommand {
    /// Run this home folder's node as your own service, now and after each reboot
    #[command(
        after_help = "The service keeps the options that the node last ran with. Those given here replace them, one by one."
    )]
    Install(Box<Settings>),
    /// Stop that service and remove it; the home folder stays
    Uninstall,
}
