//! Sending the operator to a page.

use std::{
    io::{self, Write},
    path::Path,
};

use keryx_gateway::{
    api::Login,
    oauth::{self, LoginOptions},
};
use keryx_node::Result;

use crate::{args::LoginArgs, backend, environment};

/// Returns whether a browser was started.
pub(crate) fn open(url: &str) -> bool {
    // Without a desktop, a browser for the terminal would take the link and be unable to use it.
    let has_desktop = cfg!(target_os = "macos")
        || ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| std::env::var_os(name).is_some());
    has_desktop && open::that_detached(url).is_ok()
}

/// Logs in to an MCP server. With `--json`, a program follows the link, so no browser is started.
pub(crate) async fn log_in(
    home: &Path,
    server: &str,
    args: LoginArgs,
    is_for_program: bool,
) -> Result<Login> {
    let options = LoginOptions {
        client_id: args.client_id,
        client_secret: args.client_secret.as_deref().map(backend::expand).transpose()?,
        scopes: args.scopes,
        port: args.login_port.unwrap_or(0),
        ..environment::settings()?.login_options(home)?
    };
    let show = |link: &str, port| {
        let advice = format!("From another machine, first: ssh -L {port}:127.0.0.1:{port} THIS_HOST");
        let _ = writeln!(io::stderr(), "Log in at this link. {advice}\n{link}");
        if !is_for_program {
            open(link);
        }
    };
    oauth::log_in(server, options, show).await
}
