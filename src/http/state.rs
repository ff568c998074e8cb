//! What every request shares: the service, and the memory that bodies may take.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use actix_web::{HttpRequest, web};

use super::input::Budget;
use crate::config::portal::PortalSettings;
use crate::model::event::MAX_REQUEST_BYTES;
use crate::model::names::Repository;
use crate::model::token::{Caller, Role};
use crate::service::Service;

pub struct HttpState {
    pub(super) service: Arc<Service>,
    /// Each kind has its own, so that a flood of one does not shut out the others.
    pub(super) publishes: Budget,
    admins_calls: Budget,
    others_calls: Mutex<HashMap<(Role, Option<Repository>), Budget>>,
    /// The forms of those who are not signed in.
    pub(super) strangers: Budget,
}

impl HttpState {
    pub fn new(service: Service) -> web::Data<Self> {
        web::Data::new(Self {
            service: Arc::new(service),
            publishes: Budget::new(3 * MAX_REQUEST_BYTES, MAX_REQUEST_BYTES),
            admins_calls: Budget::new(16 << 20, 1 << 20),
            others_calls: Mutex::default(),
            strangers: Budget::new(16 << 20, 64 << 10),
        })
    }

    pub(super) fn of(request: &HttpRequest) -> &web::Data<Self> {
        request.app_data().expect("every app is given the state")
    }

    pub(super) fn portal(&self) -> &PortalSettings {
        &self.service.system.settings.portal
    }

    /// Where links lead: `--public-url`, or else where the caller reached us.
    pub(super) fn origin(request: &HttpRequest) -> String {
        let connection = request.connection_info();
        match &Self::of(request).portal().public_url {
            Some(url) => url.as_str().into(),
            None => {
                format!("{}://{}", if connection.scheme() == "https" { "https" } else { "http" }, connection.host())
            }
        }
    }

    /// For the body of any call but a publish. Each tenant has its own.
    pub(super) fn budget_of(&self, caller: &Caller) -> Budget {
        if caller.role == Role::Admin {
            return self.admins_calls.clone();
        }
        let mut budgets = self.others_calls.lock().unwrap_or_else(PoisonError::into_inner);
        budgets.retain(|_, budget| budget.is_in_use());
        budgets
            .entry((caller.role, caller.repository.clone()))
            .or_insert_with(|| Budget::new(1 << 20, 64 << 10))
            .clone()
    }
}
