//! An X.509 certificate of any version. webpki parses only v3, but the commands in the PostgreSQL manual create v1.

use std::ops::Deref;

use rustls::pki_types::{SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer};
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};
use webpki::RawPublicKeyEntity;
use x509_parser::asn1_rs::Any;
use x509_parser::prelude::{FromDer, GeneralName, ParsedExtension, X509Certificate, X509Name};
use x509_parser::signature_algorithm::SignatureAlgorithm;

use super::error::TlsError;

pub type Algorithm = &'static dyn SignatureVerificationAlgorithm;

pub struct Certificate<'a> {
    pub der: &'a [u8],
    parsed: X509Certificate<'a>,
}

impl<'a> Deref for Certificate<'a> {
    type Target = X509Certificate<'a>;

    fn deref(&self) -> &Self::Target {
        &self.parsed
    }
}

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a [u8]) -> Result<Self, TlsError> {
        match X509Certificate::from_der(der) {
            Ok(([], parsed)) => Ok(Self { der, parsed }),
            _ => Err(TlsError::Unusable("a certificate cannot be read".into())),
        }
    }

    /// Describes the certificate for an error message.
    pub fn label(&self) -> String {
        format!("the certificate {:?}", self.subject().to_string())
    }

    /// Like OpenSSL, this goes by the name and key identifier. A root's own signature proves nothing.
    pub fn is_self_signed(&self) -> bool {
        self.names_as_issuer(self)
    }

    /// Whether this certificate claims to come from `issuer`.
    pub fn names_as_issuer(&self, issuer: &Certificate) -> bool {
        let wanted = self.extensions().iter().find_map(|extension| match extension.parsed_extension() {
            ParsedExtension::AuthorityKeyIdentifier(authority) => authority.key_identifier.as_ref(),
            _ => None,
        });
        let offered = issuer.extensions().iter().find_map(|extension| match extension.parsed_extension() {
            ParsedExtension::SubjectKeyIdentifier(identifier) => Some(identifier),
            _ => None,
        });
        is_same_name(self.issuer(), issuer.subject()) && wanted.zip(offered).is_none_or(|(one, other)| one.0 == other.0)
    }

    pub fn check_signed_by(&self, issuer: &Certificate, algorithms: &[Algorithm]) -> Result<(), TlsError> {
        let encoded = self.encoded_signature_algorithm();
        let fitting = algorithms.iter().filter(|algorithm| Some(&*algorithm.signature_alg_id()) == encoded).copied();
        let message = self.tbs_certificate.as_ref();
        let signature = &self.signature_value.data;
        if self.signature == self.signature_algorithm && issuer.has_signed(message, signature, fitting) {
            return Ok(());
        }
        // An invalid signature cannot be told apart from one made with a key that is too short, which OpenSSL may
        // accept.
        Err(TlsError::Unusable(format!(
            "the signature on {} is false, or uses an unsupported algorithm such as SHA-1 or RSA below 2048 bits",
            self.label()
        )))
    }

    /// Whether this certificate's key made `signature`, with one of `algorithms`.
    pub fn has_signed(
        &self,
        message: &[u8],
        signature: &[u8],
        mut algorithms: impl Iterator<Item = Algorithm>,
    ) -> bool {
        let key = SubjectPublicKeyInfoDer::from(self.public_key().raw);
        RawPublicKeyEntity::try_from(&key)
            .is_ok_and(|key| algorithms.any(|algorithm| key.verify_signature(algorithm, message, signature).is_ok()))
    }

    /// Returns the contents of the certificate's second field, which is how rustls identifies an algorithm.
    fn encoded_signature_algorithm(&self) -> Option<&'a [u8]> {
        let (_, whole) = Any::from_der(self.der).ok()?;
        let (after_first, _) = Any::from_der(whole.data).ok()?;
        Any::from_der(after_first).ok().map(|(_, algorithm)| algorithm.data)
    }

    /// Returns no names if the extension is damaged. The chain check has already rejected such a certificate.
    pub fn alternative_names(&self) -> &[GeneralName<'_>] {
        self.subject_alternative_name().ok().flatten().map_or(&[], |names| &names.value.general_names)
    }

    pub fn common_name(&self) -> Option<&str> {
        str::from_utf8(self.subject().iter_common_name().next()?.as_slice()).ok()
    }

    /// Returns `tls-server-end-point` of RFC 5929: the certificate's hash by the function of its
    /// signature, with SHA-256 in the place of MD5 and SHA-1. Ed25519 has no such function.
    pub fn end_point_hash(&self) -> Option<Vec<u8>> {
        let identifier = match SignatureAlgorithm::try_from(&self.signature_algorithm) {
            Ok(SignatureAlgorithm::RSASSA_PSS(parameters)) => parameters.hash_algorithm_oid().to_id_string(),
            _ => self.signature_algorithm.algorithm.to_id_string(),
        };
        // Each row has the function's identifiers with RSA, with ECDSA, and alone.
        Some(match &*identifier {
            "1.2.840.113549.1.1.4" => Sha256::digest(self.der).to_vec(),
            "1.2.840.113549.1.1.5" | "1.2.840.10045.4.1" | "1.3.14.3.2.26" => Sha256::digest(self.der).to_vec(),
            "1.2.840.113549.1.1.14" | "1.2.840.10045.4.3.1" | "2.16.840.1.101.3.4.2.4" => {
                Sha224::digest(self.der).to_vec()
            }
            "1.2.840.113549.1.1.11" | "1.2.840.10045.4.3.2" | "2.16.840.1.101.3.4.2.1" => {
                Sha256::digest(self.der).to_vec()
            }
            "1.2.840.113549.1.1.12" | "1.2.840.10045.4.3.3" | "2.16.840.1.101.3.4.2.2" => {
                Sha384::digest(self.der).to_vec()
            }
            "1.2.840.113549.1.1.13" | "1.2.840.10045.4.3.4" | "2.16.840.1.101.3.4.2.3" => {
                Sha512::digest(self.der).to_vec()
            }
            _ => return None,
        })
    }
}

/// Like OpenSSL, this disregards the string type, ASCII case and runs of spaces.
fn is_same_name(one: &X509Name, other: &X509Name) -> bool {
    let canonical = |name: &X509Name| -> Vec<_> {
        let words = |text: &[u8]| {
            let words = text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
            words.map(<[u8]>::to_ascii_lowercase).collect::<Vec<_>>()
        };
        name.iter_attributes().map(|part| (part.attr_type().as_bytes().to_vec(), words(part.as_slice()))).collect()
    };
    one.as_raw() == other.as_raw() || canonical(one) == canonical(other)
}
