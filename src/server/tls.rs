//! One certificate for both protocols.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};
use tokio_rustls::server::TlsStream;

use crate::error::{Code, Error, Result};

const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Tls {
    config: ServerConfig,
    pub certificates_pem: Arc<[u8]>,
}

/// Handshakes go on side by side, so that a silent client holds up no other.
pub struct TlsListener {
    plain: TcpListener,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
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

impl TlsListener {
    pub fn new(plain: TcpListener, tls: &Tls) -> Self {
        Self { plain, acceptor: tls.acceptor("http/1.1"), handshakes: JoinSet::new() }
    }
}

impl axum::serve::Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (socket, address) = axum::serve::Listener::accept(&mut self.plain) => {
                    let _ = socket.set_nodelay(true);
                    let handshake = tokio::time::timeout(HANDSHAKE_PATIENCE, self.acceptor.accept(socket));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, address)) });
                }
                Some(ended) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = ended {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.plain.local_addr()
    }
}
