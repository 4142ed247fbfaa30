//! Mutual TLS between two self-signed certificates, each made for one launch.

use std::sync::Arc;

use anyhow::Context;
use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme};
use tokio_rustls::TlsAcceptor;

pub struct Tls {
    pub acceptor: TlsAcceptor,
    /// Our certificate, as the handshake line carries it.
    pub certificate: String,
}

impl Tls {
    /// Admits only the holder of `client_pem`.
    pub fn pinned_to(client_pem: &str) -> anyhow::Result<Self> {
        let client = CertificateDer::from_pem_slice(client_pem.as_bytes()).context("PLUGIN_CLIENT_CERT is not PEM")?;
        let crypto = aws_lc_rs::default_provider();
        let verifier = Pinned { client, algorithms: crypto.signature_verification_algorithms };
        let ours = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
        let mut config = ServerConfig::builder_with_provider(Arc::new(crypto))
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(Arc::new(verifier))
            .with_single_cert(vec![ours.cert.der().clone()], ours.signing_key.into())?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Self { acceptor: Arc::new(config).into(), certificate: BASE64_STANDARD_NO_PAD.encode(ours.cert.der()) })
    }
}

/// Terraform's certificate is marked as a CA, which the stock verifier refuses for a client.
#[derive(Debug)]
struct Pinned {
    client: CertificateDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ClientCertVerifier for Pinned {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if end_entity.as_ref() == self.client.as_ref() {
            Ok(ClientCertVerified::assertion())
        } else {
            Err(CertificateError::UnknownIssuer.into())
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_STANDARD;
    use rcgen::{CertifiedKey, KeyPair};
    use rustls::sign::SingleCertAndKey;
    use rustls::{ClientConfig, RootCertStore};
    use tokio_rustls::TlsConnector;

    use super::*;

    fn identity() -> CertifiedKey<KeyPair> {
        rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap()
    }

    async fn admits(pinned: &CertifiedKey<KeyPair>, shown: Option<(&CertifiedKey<KeyPair>, &KeyPair)>) -> bool {
        let body = BASE64_STANDARD.encode(pinned.cert.der());
        let tls = Tls::pinned_to(&format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n")).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(BASE64_STANDARD_NO_PAD.decode(&tls.certificate).unwrap().into()).unwrap();
        let crypto = Arc::new(aws_lc_rs::default_provider());
        let builder = ClientConfig::builder_with_provider(crypto.clone()).with_safe_default_protocol_versions();
        let builder = builder.unwrap().with_root_certificates(roots);
        let config = match shown {
            Some((holder, key)) => {
                let key = crypto.key_provider.load_private_key(key.serialize_der().try_into().unwrap()).unwrap();
                let pair = rustls::sign::CertifiedKey::new(vec![holder.cert.der().clone()], key);
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(pair)))
            }
            None => builder.with_no_client_auth(),
        };
        let (near, far) = tokio::io::duplex(1 << 16);
        let client = TlsConnector::from(Arc::new(config)).connect("localhost".try_into().unwrap(), far);
        let (accepted, _client) = tokio::join!(tls.acceptor.accept(near), client);
        accepted.is_ok()
    }

    #[tokio::test]
    async fn only_the_pinned_certificate_with_its_own_key_is_admitted() {
        let (pinned, other) = (identity(), identity());
        assert!(admits(&pinned, Some((&pinned, &pinned.signing_key))).await);
        assert!(!admits(&pinned, Some((&other, &other.signing_key))).await);
        assert!(!admits(&pinned, Some((&pinned, &other.signing_key))).await);
        assert!(!admits(&pinned, None).await);
    }
}
