//! Reads certificates and private keys from the files that authorities and tools hand out: PEM, DER, bare base64 and
//! PKCS#7. A container that needs a password is only recognized, so that the error can say how to convert it.

use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_parser::asn1_rs::{Any, Class, FromBer, Tag};
use x509_parser::prelude::{FromDer, X509Certificate};

use super::{Unreadable, pem};

/// The object identifier 1.2.840.113549.1.7.2, of PKCS#7's signed data.
const SIGNED_DATA: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x07\x02";
const PKCS12_VERSION: u8 = 3;

enum Contents {
    Pem(Vec<pem::Block>),
    Der(Vec<u8>),
}

fn open(bytes: &[u8]) -> Result<Contents, Unreadable> {
    match bytes {
        [0xfe, 0xed, 0xfe, 0xed, ..] | [0xce, 0xce, 0xce, 0xce, ..] => return Err(Unreadable::JavaKeystore),
        [b'P', b'K', 3, 4, ..] | [0x1f, 0x8b, ..] => return Err(Unreadable::Archive),
        _ if is_pkcs12(bytes) => return Err(Unreadable::Pkcs12),
        // A certificate's own fields may hold text that looks like PEM.
        _ if certificates_in(bytes).is_some() => return Ok(Contents::Der(bytes.into())),
        _ => {}
    }
    // PEM is ASCII, so the encoding of any comments around its blocks does not matter.
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let blocks = pem::blocks(&text)?;
    if !blocks.is_empty() {
        return Ok(Contents::Pem(blocks));
    }
    match pem::decode(&text) {
        Some(der) if is_pkcs12(&der) => Err(Unreadable::Pkcs12InBase64),
        Some(der) => Ok(Contents::Der(der)),
        None => Ok(Contents::Der(bytes.into())),
    }
}

/// Returns every certificate of a file in its order, and at least one.
pub fn read_certificates(bytes: &[u8]) -> Result<Vec<CertificateDer<'static>>, Unreadable> {
    let blocks = match open(bytes)? {
        Contents::Der(der) => return certificates_in(&der).ok_or(Unreadable::NoCertificate),
        Contents::Pem(blocks) => blocks,
    };
    let mut all = Vec::new();
    for block in &blocks {
        match block.label.as_str() {
            // Windows labels PKCS#7 as a certificate, so the content decides which of the two it is.
            "CERTIFICATE" | "X509 CERTIFICATE" | "X.509 CERTIFICATE" | "PKCS7" | "PKCS #7 SIGNED DATA" | "CMS" => {
                let found = pem::decode(&block.body).and_then(|der| certificates_in(&der));
                all.extend(found.ok_or(Unreadable::DamagedCertificate)?);
            }
            "TRUSTED CERTIFICATE" => return Err(Unreadable::TrustSettings),
            _ => {}
        }
    }
    if !all.is_empty() {
        return Ok(all);
    }
    let has_request = blocks.iter().any(|block| block.label.ends_with("CERTIFICATE REQUEST"));
    Err(if has_request { Unreadable::Request } else { Unreadable::NoCertificate })
}

/// Like [`read_certificates`], and also checks that each certificate can be used as a trust anchor.
pub fn read_roots(bytes: &[u8]) -> Result<Vec<CertificateDer<'static>>, Unreadable> {
    let all = read_certificates(bytes)?;
    let are_usable = all.iter().all(|der| webpki::anchor_from_trusted_cert(der).is_ok());
    if are_usable { Ok(all) } else { Err(Unreadable::DamagedCertificate) }
}

/// Returns the first private key of a file.
pub fn read_private_key(bytes: &[u8]) -> Result<PrivateKeyDer<'static>, Unreadable> {
    let blocks = match open(bytes)? {
        Contents::Der(der) if is_encrypted_key(&der) => return Err(Unreadable::EncryptedKey),
        Contents::Der(der) => return PrivateKeyDer::try_from(der).map_err(|_| Unreadable::NoKey),
        Contents::Pem(blocks) => blocks,
    };
    let block = blocks.iter().find(|block| block.label.ends_with("PRIVATE KEY")).ok_or(Unreadable::NoKey)?;
    if block.label == "ENCRYPTED PRIVATE KEY" || block.body.contains("4,ENCRYPTED") {
        return Err(Unreadable::EncryptedKey);
    }
    if block.label == "OPENSSH PRIVATE KEY" {
        return Err(Unreadable::SshKey);
    }
    pem::decode(&block.body).and_then(|der| PrivateKeyDer::try_from(der).ok()).ok_or(Unreadable::DamagedKey)
}

/// Returns the certificates of a PKCS#7 bundle, or of one or more DER certificates in a row.
fn certificates_in(der: &[u8]) -> Option<Vec<CertificateDer<'static>>> {
    let mut rest = pkcs7_certificates(der).unwrap_or(der);
    let mut all = Vec::new();
    while !rest.is_empty() {
        let (after, _) = X509Certificate::from_der(rest).ok()?;
        all.push(rest[..rest.len() - after.len()].to_vec().into());
        rest = after;
    }
    Some(all).filter(|all| !all.is_empty())
}

/// Returns the content of the field `certificates` of a PKCS#7 bundle (RFC 2315, section 9.1).
fn pkcs7_certificates(der: &[u8]) -> Option<&[u8]> {
    let [kind, content] = first_fields(der)?;
    if kind.data != SIGNED_DATA {
        return None;
    }
    let [_version, _algorithms, _content, certificates] = first_fields(content.data)?;
    (certificates.class() == Class::ContextSpecific && certificates.tag() == Tag(0)).then_some(certificates.data)
}

/// RFC 7292, section 4.
fn is_pkcs12(der: &[u8]) -> bool {
    first_fields(der).is_some_and(|[version, content]| {
        version.tag() == Tag::Integer && version.data == [PKCS12_VERSION] && content.tag() == Tag::Sequence
    })
}

/// RFC 5958, section 3.
fn is_encrypted_key(der: &[u8]) -> bool {
    first_fields(der).is_some_and(|[algorithm, key]| algorithm.tag() == Tag::Sequence && key.tag() == Tag::OctetString)
}

/// Returns the first `N` fields of an ASN.1 sequence. It takes BER, in which Java's libraries write containers.
fn first_fields<const N: usize>(bytes: &[u8]) -> Option<[Any<'_>; N]> {
    let (_, sequence) = Any::from_ber(bytes).ok().filter(|(_, any)| any.tag() == Tag::Sequence)?;
    let mut rest = sequence.data;
    let mut fields = Vec::new();
    for _ in 0..N {
        let (after, field) = Any::from_ber(rest).ok()?;
        fields.push(field);
        rest = after;
    }
    fields.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_certificates() -> [rcgen::CertifiedKey<rcgen::KeyPair>; 2] {
        ["a.example", "b.example"].map(|name| rcgen::generate_simple_self_signed([name.into()]).unwrap())
    }

    #[test]
    fn files_lose_nothing_however_they_were_joined_or_pasted() {
        let [a, b] = two_certificates();
        let files = [a.cert.pem(), a.signing_key.serialize_pem(), b.cert.pem()];
        let bare = files.clone().map(|file| file.trim().to_owned());
        let texts = [
            bare.concat(),
            bare.join("\u{feff}"),
            bare.join("Bag Attributes\n    friendlyName: a\n"),
            files.join("\u{feff}"),
            files.join("# -----BEGIN CERTIFICATE-----\n# AAAA\n# -----END CERTIFICATE-----\n"),
        ];
        let breaks = ["\r\n", "\r", " ", "", "\\n", "\\r\\n", " \n\n\t"];
        let texts = texts.into_iter().chain(breaks.map(|instead| files.concat().replace('\n', instead)));
        for text in texts {
            let utf_16 = Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes));
            for bytes in [text.as_bytes(), &utf_16] {
                assert_eq!(read_roots(bytes), Ok(vec![a.cert.der().clone(), b.cert.der().clone()]), "{text}");
                assert_eq!(read_private_key(bytes).unwrap().secret_der(), a.signing_key.serialize_der(), "{text}");
            }
        }
        assert_eq!(read_roots(&[&a.cert.der()[..], b.cert.der()].concat()).unwrap().len(), 2);
    }

    #[test]
    fn a_damaged_certificate_is_never_skipped() {
        let [a, b] = two_certificates().map(|made| made.cert.pem());
        for (damaged, problem) in [
            (a[1..].to_owned(), Unreadable::UnpairedMarker),
            (a[..200].to_owned(), Unreadable::UnpairedMarker),
            (format!("# {a}"), Unreadable::UnpairedMarker),
            (a.replacen("MII", "MI", 1), Unreadable::DamagedCertificate),
        ] {
            for text in [format!("{damaged}{b}"), format!("{b}{damaged}")] {
                assert_eq!(read_certificates(text.as_bytes()), Err(problem), "{text}");
            }
        }
    }

    #[test]
    fn deep_nesting_is_refused_without_exhausting_the_stack() {
        assert_eq!(read_certificates(&[0x30, 0x80].repeat(1 << 18)), Err(Unreadable::NoCertificate));
    }
}
