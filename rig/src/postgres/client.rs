//! Connecting to the rig's servers.

use std::sync::LazyLock;

use tokio_postgres::{Client, Error, NoTls};

/// The password of every role. It is random in each run, because any local user can reach the port.
pub static PASSWORD: LazyLock<String> = LazyLock::new(|| hex::encode(rand::random::<[u8; 12]>()));

pub fn url(port: u16, role: &str, database: &str) -> String {
    format!("postgres://{role}:{}@127.0.0.1:{port}/{database}", *PASSWORD)
}

pub async fn connect(url: &str) -> Result<Client, Error> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

pub(super) async fn superuser(port: u16) -> Result<Client, Error> {
    connect(&url(port, "postgres", "postgres")).await
}

/// Creates a role that may log in and has no other rights.
pub async fn create_role(port: u16, name: &str) -> Result<(), Error> {
    superuser(port).await?.batch_execute(&format!("CREATE ROLE {name} LOGIN PASSWORD '{}'", *PASSWORD)).await
}
