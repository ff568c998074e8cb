//! Opens a subscription's connections. The addresses that the guard checks are the very ones that are connected to, or
//! that the proxy is asked for. So a name cannot change in between.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;

use tokio::net::TcpStream;
use url::Host;

use super::keys::AccessMaterial;
use super::link::{Socket, Stage, Trace};
use super::proxy::Proxy;
use super::resolver::{Resolver, known_addresses};
use super::tls::Tls;
use super::{Fault, Network, tcp};
use crate::model::attempt::ErrorCode;
use crate::model::receiver_url::ReceiverUrl;
use crate::model::subscription::Subscription;

pub struct Route {
    pub subscription: Arc<Subscription>,
    pub network: Arc<Network>,
    resolver: Rc<Resolver>,
    tls: Tls,
}

impl Route {
    pub fn new(
        subscription: Arc<Subscription>,
        network: Arc<Network>,
        resolver: Rc<Resolver>,
        material: &AccessMaterial,
    ) -> Result<Self, Fault> {
        let tls =
            Tls::new(&network, material).map_err(|invalid| Fault::failed(ErrorCode::Secret, invalid.to_string()))?;
        Ok(Self { subscription, network, resolver, tls })
    }

    /// `url` is the receiver's or the token server's.
    pub async fn dial(&self, url: &ReceiverUrl, trace: &Trace) -> Result<Box<dyn Socket>, Fault> {
        let stream = self.connect(url, trace).await?;
        let socket: Box<dyn Socket> = match url.is_https() {
            true => {
                trace.stage.set(Stage::Handshake);
                Box::new(self.tls.connect(url.host(), stream).await?)
            }
            false => Box::new(stream),
        };
        trace.stage.set(Stage::Request);
        Ok(socket)
    }

    async fn connect(&self, url: &ReceiverUrl, trace: &Trace) -> Result<TcpStream, Fault> {
        let (host, port, endpoint) = (url.host(), url.port(), &self.subscription.endpoint);
        let proxy =
            self.network.proxy.as_ref().filter(|proxy| !matches!(host, Host::Domain(name) if proxy.exempts_name(name)));
        if let Some(proxy) =
            proxy.filter(|proxy| proxy.resolves && !endpoint.tenant_url && known_addresses(&host).is_none())
        {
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

    async fn tunnel(&self, proxy: &Proxy, targets: &[String], trace: &Trace) -> Result<TcpStream, Fault> {
        trace.stage.set(Stage::Tunnel);
        tcp::first_to_succeed(targets, trace.deadline(), |target| {
            proxy.tunnel(&self.resolver, target, trace.deadline())
        })
        .await
    }

    pub async fn explain_timeout(&self, stage: Stage) -> Fault {
        let within = format!("within {} s", self.subscription.rules.timeout.0.as_secs_f64());
        let what = match (stage, &self.network.proxy) {
            (Stage::Resolving, _) => {
                return Fault::failed(
                    ErrorCode::Network,
                    format!("the host name could not be resolved: no name server answered {within}"),
                );
            }
            (Stage::Tunnel, Some(proxy)) => match proxy.check(&self.resolver).await {
                Ok(()) => "the proxy did not reach the receiver",
                Err(down) => return down,
            },
            (Stage::Connecting | Stage::Tunnel, _) => "the receiver did not accept the connection",
            (Stage::Handshake, _) => "the receiver did not finish the TLS handshake",
            (Stage::Request, _) => "the receiver did not answer",
        };
        Fault::failed(ErrorCode::Timeout, format!("{what} {within}"))
    }

    /// The fault behind an error on a connection.
    pub fn broken(&self, error: &io::Error, doing: &str) -> Fault {
        self.tls.explain(error).unwrap_or_else(|| Fault::of_io(error, ErrorCode::Network, doing))
    }
}
