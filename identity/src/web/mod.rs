//! Names under a domain: `did:web`, `did:wba` and ANP's handles.

pub(crate) mod device;
pub(crate) mod document;
pub(crate) mod key;
pub(crate) mod name;
pub(crate) mod proof;
