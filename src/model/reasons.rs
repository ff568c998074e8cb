//! The phrases by which the reason of a failure is recognised.
//!
//! A failure is stored as an error code and a sentence. Its advice, and the reason that a tenant is shown, are chosen
//! from those two when it is read. So a sentence that should be recognised must contain its phrase from this file.
//! Stored reasons keep their wording, so after a phrase is changed they get only the general advice for their code.

/// Begins the reason when a test fails because the operator's proxy is down or refuses our credentials.
pub const PROXY_TROUBLE: &str = "the proxy cannot be used";
/// Replaces a reason that begins with [`PROXY_TROUBLE`] for tenants, who must not learn about the operator's network.
pub const SENDER_OFFLINE: &str = "the sender cannot reach the network just now";
/// Begins the reason when the OAuth2 token server could not be reached.
pub const TOKEN_NOT_FETCHED: &str = "no token could be fetched";
/// Begins the reason of a `blocked` failure when the refused address is the token server's.
pub const TOKEN_SERVER: &str = "the token server";
/// Occurs in the reason when the receiver demands or refuses a client certificate.
pub const CLIENT_CERTIFICATE: &str = "client certificate";
/// Occurs in the reason when the receiver renegotiates TLS 1.2, or wants TLS 1.3's post-handshake authentication.
pub const CERTIFICATE_ASKED_FOR_LATE: &str = "asks for a client certificate only after the TLS handshake";
/// Occurs in the reason of a 403 when the subscription's client certificate was never sent.
pub const CERTIFICATE_NOT_ASKED_FOR: &str = "did not ask for the client certificate in the TLS handshake";
/// Occurs in the reason when the subscription's client certificate has expired, and is followed by the date.
pub const EXPIRED_ON: &str = "expired on";
/// Occurs in the reason when a DNS lookup failed.
pub const HOST_NAME: &str = "host name";
/// Occurs in the reason when the proxy could not or would not reach the receiver.
pub const PROXY: &str = "proxy";
