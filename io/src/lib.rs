//! Files, programs and HTTP requests, as the node, the gateway and the command line all use them. It is internal to Keryx.

pub mod confine;
pub mod fetch;
pub mod file;
pub mod http;
pub mod new_file;
pub mod passphrase;
pub mod pinning;
pub mod program;
pub mod proxy;
pub mod range;
pub mod scope;
pub mod socket;
pub mod tls;
