//! A blocking way to start the rig's TCP proxy.

use std::ops::Deref;
use std::sync::Arc;

use super::runtime::block_on;

pub struct Proxy(rig::proxy::Proxy);

impl Proxy {
    pub fn to(port: u16) -> Self {
        Self(block_on(rig::proxy::Proxy::start(Arc::new(port.into()))))
    }
}

impl Deref for Proxy {
    type Target = rig::proxy::Proxy;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
