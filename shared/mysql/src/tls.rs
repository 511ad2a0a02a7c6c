//! TLS for a bare connection, with the checks that `ssl-mode` asks for.

use std::{io, sync::Arc};

use cdc_config::{MysqlUrl, TlsMode};
use tokio_rustls::{
    TlsConnector,
    client::TlsStream,
    rustls::{
        CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
        client::{
            WebPkiServerVerifier,
            danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        },
        pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    },
};

use super::login::Socket;

pub async fn connect<S: Socket>(url: &MysqlUrl, socket: S) -> io::Result<TlsStream<S>> {
    let invalid = |error: &dyn std::fmt::Display| io::Error::new(io::ErrorKind::InvalidData, error.to_string());
    let mut roots = RootCertStore::empty();
    match &url.tls_ca {
        Some(file) => {
            let certificates = CertificateDer::pem_file_iter(file).map_err(|error| invalid(&error))?;
            roots.add_parsable_certificates(certificates.flatten());
        }
        None => roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned()),
    }
    #[expect(deprecated, reason = "mysql_async uses ring too, and it builds without cmake")]
    let provider = Arc::new(tokio_rustls::rustls::crypto::ring::default_provider());
    let full = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
        .build()
        .map_err(|error| invalid(&error))?;
    let checks = Arc::new(Checks { full, mode: url.tls });
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| invalid(&error))?;
    let config = config.dangerous().with_custom_certificate_verifier(checks).with_no_client_auth();
    let name = ServerName::try_from(url.host.clone()).map_err(|error| invalid(&error))?;
    TlsConnector::from(Arc::new(config)).connect(name, socket).await
}

#[derive(Debug)]
struct Checks {
    full: Arc<WebPkiServerVerifier>,
    mode: TlsMode,
}

impl ServerCertVerifier for Checks {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext};
        match (self.mode, self.full.verify_server_cert(certificate, chain, name, ocsp, now)) {
            // The name is checked last, so that error means that the chain is good.
            (TlsMode::Required, _)
            | (TlsMode::VerifyCa, Err(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }))) => {
                Ok(ServerCertVerified::assertion())
            }
            (_, verdict) => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.full.verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.full.verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.full.supported_verify_schemes()
    }
}
