//! The node that `KERYX_URL` and `KERYX_TOKEN` name, in place of a home folder's.
//!
//! A process has one environment and one command, so the choice is the process's. That lets every path that
//! is handed to the node be checked, in any command.

use std::{
    net::IpAddr,
    path::Path,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use keryx_gateway::Endpoint;
use keryx_identity::pasted;
use keryx_io::{http::parse_url, proxy::Proxy};
use keryx_node::{Code, RemoteAddress, Result};
use percent_encoding::percent_decode_str;
use reqwest::Url;

use super::{Client, IDLE, tunnel};
use crate::variables;

const URL: &str = "KERYX_URL";
const TOKEN: &str = "KERYX_TOKEN";

static IS_CHOSEN: AtomicBool = AtomicBool::new(false);
static CLIENT: OnceLock<Result<Client>> = OnceLock::new();

/// Whether the environment has either variable. A half-made setting must not fall back to the home folder.
pub(crate) fn is_named() -> bool {
    [URL, TOKEN].into_iter().any(|name| !matches!(variables::read(name), Ok(None)))
}

/// Has this command use the named node, unless the variables only repeat what is in `home`.
pub(crate) fn choose_if_named(home: &Path) {
    let is_in_home = || match (Endpoint::find(home), settings()) {
        (Ok(local), Ok((url, token))) => local.url == url.trim_end_matches('/') && local.token == token,
        _ => false,
    };
    // A node gives each skill's program such a token, also one that has chosen a home folder.
    let is_unwanted = std::env::var_os("KERYX_HOME").is_some_and(|home| !home.is_empty())
        && settings().is_ok_and(|(_, token)| token.contains(".run-"));
    IS_CHOSEN.store(is_named() && !is_in_home() && !is_unwanted, Ordering::Relaxed);
}

/// The agent of a skill's program, whose token starts with that agent's name.
pub(crate) fn agent() -> Option<String> {
    let (_, token) = settings().ok().filter(|_| is_chosen())?;
    let (name, secret) = token.split_once('.')?;
    secret.starts_with("run-").then(|| percent_decode_str(name).decode_utf8_lossy().into())
}

pub(crate) fn is_chosen() -> bool {
    IS_CHOSEN.load(Ordering::Relaxed)
}

/// It contacts nobody until its first request.
pub(crate) fn client() -> Result<Client> {
    CLIENT.get_or_init(connect).clone()
}

fn settings() -> Result<(String, String)> {
    let (Some(url), Some(token)) = (variables::read(URL)?, variables::read(TOKEN)?) else {
        return Err(Code::InvalidInput.because(format_args!(
            "{URL} and {TOKEN} go together; set both, or name a node of this machine with --home"
        )));
    };
    if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Code::InvalidInput.because("a token is ASCII, with no space").about(TOKEN));
    }
    Ok((url, token))
}

fn connect() -> Result<Client> {
    let (url, token) = settings()?;
    let (http, base) = if pasted::bare(&url).starts_with(RemoteAddress::PREFIX) {
        let address = url.parse::<RemoteAddress>().map_err(|error| error.about(URL))?;
        let base = parse_url(URL, "http://localhost")?;
        (Proxy::default().client(&base)?.unix_socket(tunnel::open(address, token.clone())?), base)
    } else {
        let base = web_url(&url)?;
        (Proxy::from_env().client(&base)?, base)
    };
    let http = http.pool_idle_timeout(IDLE).build().map_err(|error| {
        Code::InvalidInput.because(keryx_io::http::failure(error).message()).about("cannot set up TLS")
    })?;
    Ok(Client { http, base, token, is_remote: true })
}

/// No error repeats the text, which may be a token in the wrong variable.
fn web_url(text: &str) -> Result<Url> {
    let invalid = |cause: &str| Code::InvalidInput.because(format_args!("{URL} {cause}"));
    let url = parse_url(URL, text).map_err(|_| {
        invalid("must be an https URL, or the address that `keryx remote` prints on the node's machine")
    })?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
        return Err(invalid("must have no user, password or query"));
    }
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    if url.scheme() == "http" && !is_loopback {
        return Err(invalid("is plain http to another machine, which would expose the token; use https"));
    }
    Ok(url)
}
