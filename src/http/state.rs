//! The state that all HTTP requests share.

use std::sync::Arc;

use actix_web::{HttpRequest, web};

use crate::config::portal::PortalSettings;
use crate::service::{Scraper, Service};

pub struct HttpState {
    pub(super) service: Arc<Service>,
    pub(super) scraper: Scraper,
}

impl HttpState {
    pub fn new(service: Service) -> web::Data<Self> {
        web::Data::new(Self { scraper: Scraper::new(service.system.clone()), service: Arc::new(service) })
    }

    pub(super) fn of(request: &HttpRequest) -> &web::Data<Self> {
        request.app_data().expect("every app is given the state")
    }

    pub(super) fn portal(&self) -> &PortalSettings {
        &self.service.system.settings.portal
    }

    /// The base URL for links to this server: `--public-url`, or else the scheme and host of the request.
    pub(super) fn origin(request: &HttpRequest) -> String {
        let connection = request.connection_info();
        match &Self::of(request).portal().public_url {
            Some(url) => url.as_str().into(),
            None => {
                format!("{}://{}", if connection.scheme() == "https" { "https" } else { "http" }, connection.host())
            }
        }
    }
}
