//! The troublemaker's receivers. Unlike the victim's, they run in the lab's own process.

use std::io;

use rig::http::Connection;
use rig::tcp::Listener;

use crate::common::REFUSED;

/// A receiver that never accepts an event. Dropping it closes its connections.
pub struct BadReceiver(Listener);

impl BadReceiver {
    /// Accepts connections, and never reads or answers.
    pub async fn stalling() -> io::Result<Self> {
        Listener::start_local(async |_stream| std::future::pending::<()>().await).await.map(Self)
    }

    /// Refuses every event.
    pub async fn refusing() -> io::Result<Self> {
        Listener::start_local(async |stream| -> Option<()> {
            let mut connection = Connection::new(stream);
            loop {
                connection.next(|_| ()).await?;
                connection.answer(REFUSED).await?;
            }
        })
        .await
        .map(Self)
    }

    pub fn url(&self) -> String {
        format!("http://{}/noisy", self.0.address)
    }

    pub fn was_called(&self) -> bool {
        self.0.connections() > 0
    }
}
