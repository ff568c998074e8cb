//! How to connect to the database that a run uses.

use rig::postgres;
use tokio_postgres::{Client, Error};

#[derive(Clone, Copy)]
pub struct Database {
    pub port: u16,
    role: &'static str,
}

impl Database {
    /// The database `postgres`, as the superuser. `port` is that of a server, or of a proxy in front of one.
    pub fn at(port: u16) -> Self {
        Self { port, role: "postgres" }
    }

    pub fn url(self) -> String {
        postgres::url(self.port, self.role, "postgres") + "?sslmode=disable"
    }

    /// Creates a role that may log in and has no other rights, and returns how to connect as that role.
    pub async fn create_role(self, role: &'static str) -> Result<Self, Error> {
        postgres::create_role(self.port, role).await.map(|()| Self { role, ..self })
    }

    pub async fn connect(self) -> Result<Client, Error> {
        postgres::connect(&self.url()).await
    }
}
