//! The operator's certificate, for the public address and for WebSocket.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use keryx_messaging::{Code, Result};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

use crate::file::read_text;

/// The paths of two PEM files.
#[derive(Clone)]
pub struct TlsFiles {
    /// The chain, with the server's own certificate first.
    pub certificates: PathBuf,
    /// That certificate's key.
    pub key: PathBuf,
}

/// A certificate that follows its files.
pub struct Tls {
    files: TlsFiles,
    modified: [Option<SystemTime>; 2],
    acceptor: TlsAcceptor,
}

impl Tls {
    /// The error names the file that is at fault.
    pub fn load(files: TlsFiles) -> Result<Self> {
        let modified = modified(&files);
        let unusable = |path: &Path, cause: &dyn std::fmt::Display| {
            Code::InvalidInput.because(format_args!("{} cannot be used for TLS: {cause}", path.display()))
        };
        let TlsFiles { certificates, key } = &files;
        let chain = CertificateDer::pem_slice_iter(read_text(certificates)?.as_bytes())
            .collect::<Result<_, _>>()
            .map_err(|error| unusable(certificates, &error))?;
        let key = PrivateKeyDer::from_pem_slice(read_text(key)?.as_bytes())
            .map_err(|error| unusable(key, &error))?;
        let builder = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions();
        let config = builder.and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
        let acceptor = Arc::new(config.map_err(|error| unusable(certificates, &error))?).into();
        Ok(Self { files, modified, acceptor })
    }

    /// Reloads the files if they have changed. Halfway through a renewal they do not match, and the last pair stays.
    /// `warn` is then told why.
    pub fn acceptor(&mut self, warn: impl FnOnce(&str)) -> TlsAcceptor {
        let now = modified(&self.files);
        if std::mem::replace(&mut self.modified, now) != now {
            match Self::load(self.files.clone()) {
                Ok(renewed) => *self = renewed,
                Err(error) => warn(error.message()),
            }
        }
        self.acceptor.clone()
    }
}

fn modified(TlsFiles { certificates, key }: &TlsFiles) -> [Option<SystemTime>; 2] {
    [certificates, key].map(|path| path.metadata().and_then(|file| file.modified()).ok())
}
