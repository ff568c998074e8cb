//! Why a file of certificates or keys cannot be read, and how to convert it if it can be.

/// Each message follows a field's or a file's name. None quotes the file, which may hold a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("holds no certificate (expected PEM, starting with -----BEGIN CERTIFICATE-----)")]
    NoCertificate,
    #[error("holds no private key (expected PEM, starting with -----BEGIN PRIVATE KEY-----)")]
    NoKey,
    #[error("holds a damaged certificate")]
    DamagedCertificate,
    #[error("holds a damaged private key")]
    DamagedKey,
    #[error("is cut off or damaged: each -----BEGIN line needs its -----END line")]
    UnpairedMarker,
    #[error("holds no certificate, but a request for one; use what the authority returns for it")]
    Request,
    #[error("holds an SSH key; use the private key that the certificate was made for")]
    SshKey,
    #[error("is an archive; unpack it first")]
    Archive,
    #[error("is encrypted; remove its passphrase with `openssl pkey -in FILE -out new.pem`")]
    EncryptedKey,
    // Windows, and Java before 2021, encrypt these with RC2, which OpenSSL 3 reads only with `-legacy`.
    #[error("is a PKCS#12 file (.p12 or .pfx); convert it with `openssl pkcs12 -legacy -nodes -in FILE -out new.pem`")]
    Pkcs12,
    #[error(
        "is a PKCS#12 file (.p12 or .pfx) in base64; convert it with \
         `tr -d '\\r' < FILE | base64 -d | openssl pkcs12 -legacy -nodes -out new.pem`"
    )]
    Pkcs12InBase64,
    #[error(
        "is a Java keystore; convert it with `keytool -importkeystore -srckeystore FILE -destkeystore new.p12 \
         -deststoretype PKCS12 && openssl pkcs12 -nodes -in new.p12 -out new.pem`"
    )]
    JavaKeystore,
    // The settings can forbid a certificate, so dropping them is left to a person.
    #[error(
        "holds a TRUSTED CERTIFICATE, with trust settings that only OpenSSL applies; drop those with \
         `openssl storeutl -certs -out new.pem FILE`"
    )]
    TrustSettings,
}

impl Unreadable {
    /// Words it as the cause in "cannot use FILE: …".
    pub fn into_cause(self) -> anyhow::Error {
        anyhow::anyhow!("it {self}")
    }
}
