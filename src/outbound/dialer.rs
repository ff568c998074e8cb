//! Opens a subscription's connections. The addresses that the guard checks are exactly those that are connected to, or
//! sent to the proxy, so DNS rebinding cannot bypass the guard.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;

use tokio::net::TcpStream;

use super::keys::AccessMaterial;
use super::proxy::Proxy;
use super::resolver::Resolver;
use super::tls::SubscriptionTls;
use super::watched_stream::{RequestTrace, Socket};
use super::{Network, SendError, tcp};
use crate::clock;
use crate::model::attempt::{ErrorCode, Failure};
use crate::model::failure::{CredentialFailure, IoStep, RequestFailure, Stage};
use crate::model::input::Invalid;
use crate::model::receiver_url::ReceiverUrl;
use crate::model::subscription::Subscription;

pub struct Dialer {
    pub subscription: Arc<Subscription>,
    pub network: Arc<Network>,
    resolver: Rc<Resolver>,
    tls: SubscriptionTls,
}

fn unusable(Invalid { field, problem, .. }: Invalid) -> SendError {
    SendError::failed(CredentialFailure::InvalidCertificate { field, problem })
}

impl Dialer {
    pub fn new(
        subscription: Arc<Subscription>,
        network: Arc<Network>,
        resolver: Rc<Resolver>,
        material: &AccessMaterial,
    ) -> Result<Self, SendError> {
        Ok(Self { tls: SubscriptionTls::new(&network, material).map_err(unusable)?, subscription, network, resolver })
    }

    /// Fails if the client certificate has expired. It is checked before every request, so that an open connection does
    /// not outlive it either.
    pub fn check_certificate(&self) -> Result<(), SendError> {
        match self.tls.certificates.expired_at(clock::local()) {
            Some(at) => Err(SendError::failed(CredentialFailure::CertificateExpired { at })),
            None => Ok(()),
        }
    }

    /// Whether the subscription has a client certificate that no server has asked for in a TLS handshake.
    pub fn has_unused_certificate(&self) -> bool {
        self.subscription.endpoint.url.is_https() && self.tls.has_unused_certificate()
    }

    /// Connects to `url`, which is the receiver's or the token server's, and does the TLS handshake if it is `https`.
    pub async fn dial(&self, url: &ReceiverUrl, trace: &RequestTrace) -> Result<Box<dyn Socket>, SendError> {
        trace.is_tunnelled.set(false);
        let stream = self.connect(url, trace).await?;
        let socket: Box<dyn Socket> = if url.is_https() {
            trace.stage.set(Stage::Handshake);
            Box::new(self.tls.connect(url.host(), stream).await?)
        } else {
            Box::new(stream)
        };
        trace.stage.set(Stage::HttpRequest);
        Ok(socket)
    }

    async fn connect(&self, url: &ReceiverUrl, trace: &RequestTrace) -> Result<TcpStream, SendError> {
        let host = url.host();
        let port = url.port();
        let endpoint = &self.subscription.endpoint;
        let proxy = self.network.proxy_for(&host);
        if let Some(proxy) = self.network.proxy_that_resolves(endpoint, &host) {
            return self.tunnel(proxy, &[format!("{host}:{port}")], trace).await;
        }
        trace.stage.set(Stage::Resolving);
        let addresses = self.resolver.addresses(host, trace.deadline()).await?;
        self.network.check(endpoint, &addresses)?;
        match proxy.filter(|proxy| !proxy.exempts_addresses(&addresses)) {
            Some(proxy) => {
                let target = |address: &IpAddr| SocketAddr::new(address.to_canonical(), port).to_string();
                self.tunnel(proxy, &Vec::from_iter(addresses.iter().map(target)), trace).await
            }
            None => {
                trace.stage.set(Stage::Connecting);
                tcp::connect(&addresses, port, trace.deadline()).await
            }
        }
    }

    async fn tunnel(&self, proxy: &Proxy, targets: &[String], trace: &RequestTrace) -> Result<TcpStream, SendError> {
        trace.stage.set(Stage::Tunnel);
        trace.is_tunnelled.set(true);
        let open = |target| proxy.tunnel(&self.resolver, target, trace.deadline());
        let opened = tcp::first_to_succeed(targets, trace.deadline(), |target| open(target.as_str())).await;
        if opened.is_err() {
            // `Proxy::tunnel` has checked whose fault this is, so `attribute_fault` need not probe the proxy again.
            trace.is_tunnelled.set(false);
        }
        opened
    }

    /// Blames a broken or timed-out tunnel on the proxy if that is down, and otherwise returns `error` unchanged.
    pub async fn attribute_fault(&self, error: SendError, trace: &RequestTrace) -> SendError {
        match (&error, &self.network.proxy) {
            (SendError::Failed(Failure { code: ErrorCode::Network | ErrorCode::Timeout, .. }), Some(proxy))
                if trace.is_tunnelled.get() =>
            {
                proxy.probe(&self.resolver).await.err().unwrap_or(error)
            }
            _ => error,
        }
    }

    pub fn explain_timeout(&self, stage: Stage) -> SendError {
        SendError::failed(RequestFailure::TimedOut { stage, timeout: self.subscription.rules.timeout })
    }

    /// Converts an I/O error on an open connection, recognizing TLS errors.
    pub fn explain_io_error(&self, error: &io::Error, step: IoStep) -> SendError {
        self.tls.explain(error).unwrap_or_else(|| SendError::from_socket(error, step))
    }
}
