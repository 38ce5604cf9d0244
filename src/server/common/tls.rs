//! One certificate for both protocols.

use std::path::Path;
use std::sync::Arc;

use tidewell_types::{Code, Error, Result};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

#[derive(Clone)]
pub struct Tls {
    config: ServerConfig,
    pub certificates_pem: Arc<[u8]>,
}

impl Tls {
    pub fn read(certificates: &Path, key: &Path) -> Result<Self> {
        let unusable = |path: &Path, cause: &dyn std::fmt::Display| {
            Error::new(
                Code::InvalidOption,
                format!("{} is of no use for TLS: {cause}", path.display()),
            )
        };
        let pem = std::fs::read(certificates).map_err(|cause| Error::io(certificates, cause))?;
        let chain = CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>();
        let chain = chain.map_err(|cause| unusable(certificates, &cause))?;
        let key = PrivateKeyDer::from_pem_file(key).map_err(|cause| unusable(key, &cause))?;
        let config =
            ServerConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()
                .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
                .map_err(|cause| unusable(certificates, &cause))?;
        Ok(Self { config, certificates_pem: pem.into() })
    }

    pub fn acceptor(&self, protocol: &str) -> TlsAcceptor {
        let mut config = self.config.clone();
        config.alpn_protocols = vec![protocol.into()];
        Arc::new(config).into()
    }
}
