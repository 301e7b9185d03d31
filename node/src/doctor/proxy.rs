//! Trying the HTTP proxy, its credentials and the file of a company's CA.

use std::path::PathBuf;

use futures::future::join_all;
use keryx_io::{
    file::io_error,
    proxy::{Proxy, Refusal, Server},
};
use keryx_messaging::Result;

use super::{Finding, Verdict, in_time};

const CHECK: &str = "proxy";
/// A reserved name, so that nobody beyond the proxy is contacted. A proxy checks credentials before it resolves.
const NOWHERE: &str = "keryx-doctor.invalid:443";

pub(super) async fn try_all(proxy: &Proxy) -> Vec<Finding> {
    join_all(proxy.servers().into_iter().map(try_one)).await
}

/// TLS libraries pass over a file that they cannot read.
pub(super) fn certificates() -> Option<Finding> {
    let path = PathBuf::from(std::env::var_os("SSL_CERT_FILE")?);
    let error = std::fs::File::open(&path).err()?;
    let detail = format!("SSL_CERT_FILE: {}", io_error(&path, error).message());
    Some(
        Finding::new("certificates", Verdict::Failed, detail)
            .advise("Give its whole path, and restart the node."),
    )
}

async fn try_one(server: Result<Server>) -> Finding {
    let server = match server {
        Ok(server) => server,
        Err(error) => {
            return Finding::new(CHECK, Verdict::Failed, error.message()).advise(
                "HTTP requests and WebSockets that need this proxy fail until the node is restarted with a usable one.",
            );
        }
    };
    let found = |verdict, what: &str| Finding::new(CHECK, verdict, format_args!("{server}{what}"));
    match in_time(async { Ok(server.tunnel(NOWHERE).await) }).await {
        Ok(Ok(_) | Err(Refusal::Host(_))) => {
            found(Verdict::Ok, " answers, and asks for no other credentials")
        }
        Ok(Err(Refusal::Credentials)) => {
            let what =
                if server.has_credentials() { " refuses the credentials" } else { " wants credentials" };
            found(Verdict::Failed, what).advise(
                "Write its URL as http://USER:PASSWORD@HOST:PORT, with any / ? # % in the password \
                 percent-encoded. The proxy must take Basic authentication.",
            )
        }
        Ok(Err(Refusal::Unreachable(error))) | Err(error) => {
            found(Verdict::Failed, &format!(": {}", error.message()))
                .advise("Check its host and port, in --proxy, keryx.toml, HTTPS_PROXY or HTTP_PROXY.")
        }
    }
}
