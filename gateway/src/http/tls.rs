//! TLS for the public address.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use keryx_io::file::read_text;
use keryx_node::{Code, Result};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

pub(crate) struct Tls {
    files: (PathBuf, PathBuf),
    changed: [Option<SystemTime>; 2],
    acceptor: TlsAcceptor,
}

impl Tls {
    pub(crate) fn load(files: (PathBuf, PathBuf)) -> Result<Self> {
        let changed = changed(&files);
        let unusable = |path: &Path, cause: &dyn std::fmt::Display| {
            Code::InvalidInput.because(format_args!("{} cannot be used for TLS: {cause}", path.display()))
        };
        let (certificates, key) = &files;
        let chain = CertificateDer::pem_slice_iter(read_text(certificates)?.as_bytes())
            .collect::<Result<_, _>>()
            .map_err(|error| unusable(certificates, &error))?;
        let key = PrivateKeyDer::from_pem_slice(read_text(key)?.as_bytes())
            .map_err(|error| unusable(key, &error))?;
        let builder = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions();
        let config = builder.and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
        let acceptor = Arc::new(config.map_err(|error| unusable(certificates, &error))?).into();
        Ok(Self { files, changed, acceptor })
    }

    /// With the files as they are now, or as they were when they last fitted together.
    pub(crate) fn acceptor(&mut self) -> TlsAcceptor {
        let now = changed(&self.files);
        if std::mem::replace(&mut self.changed, now) != now {
            match Self::load(self.files.clone()) {
                Ok(renewed) => *self = renewed,
                Err(error) => tracing::warn!(error = error.message(), "keeping the last certificate"),
            }
        }
        self.acceptor.clone()
    }
}

fn changed((certificates, key): &(PathBuf, PathBuf)) -> [Option<SystemTime>; 2] {
    [certificates, key].map(|path| path.metadata().and_then(|file| file.modified()).ok())
}
