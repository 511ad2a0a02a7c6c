//! HTTP clients, listeners and certificates, set up alike in every program.

use std::{path::Path, sync::Arc};

use cdc_program::{Fault, Result};
use reqwest::{Certificate, ClientBuilder, redirect};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        self, ServerConfig,
        crypto::CryptoProvider,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

/// Call it before any use of TLS.
pub fn use_ring() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "mysql_async uses ring too, and it builds without cmake")]
    let _is_installed_already = tokio_rustls::rustls::crypto::ring::default_provider().install_default();
    CryptoProvider::get_default().expect("one is installed").clone()
}

/// At least one, from a PEM file.
pub fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let unfit =
        |why: String| Fault::reconfigure(format!("{}: {why}", file.display()), "name a PEM file of certificates");
    let read: Result<Vec<_>, _> = CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
    let read = read.map_err(|error| unfit(error.to_string()))?;
    if read.is_empty() { Err(unfit("it holds no certificate".to_owned())) } else { Ok(read) }
}

/// For a listener. It asks clients for no certificate.
pub fn tls_acceptor(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<TlsAcceptor, rustls::Error> {
    let builder = ServerConfig::builder_with_provider(use_ring()).with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.with_no_client_auth().with_single_cert(chain, key)?).into())
}

/// It uses no proxy and follows no redirect, so rows and tokens go only where the user has said.
/// It trusts the certificates in `ca`, or else the system's.
pub fn http_client(is_encrypted: bool, ca: Option<&Path>) -> Result<ClientBuilder> {
    use_ring();
    let builder = reqwest::Client::builder().no_proxy().redirect(redirect::Policy::none());
    Ok(match ca {
        _ if !is_encrypted => builder.tls_certs_only([]),
        Some(file) => builder.tls_certs_only(certificates(file)?.iter().flat_map(|der| Certificate::from_der(der))),
        None => builder,
    })
}

/// The root of an error's chain. The layers above it repeat the URL, which may hold a secret.
pub fn cause(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
