//! Names under a domain: `did:web`, `did:wba` and ANP's handles.

pub(crate) mod document;
pub(crate) mod name;
pub(crate) mod proof;
