//! A receiver's scripted reply to a request: the bytes that it sends, and the pauses between them.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;

/// Holds answers back until the test opens it.
#[derive(Clone, Default)]
pub struct Gate(watch::Sender<bool>);

impl Gate {
    pub fn open(&self) {
        self.0.send_replace(true);
    }
}

#[derive(Clone)]
enum Step {
    Send(Vec<u8>),
    Repeat { bytes: Vec<u8>, times: usize, pause: Duration },
    Sleep(Duration),
    Wait(Gate),
    Hang,
    Close,
}

#[derive(Clone)]
pub struct Reply {
    pub(super) status: Option<u16>,
    steps: Vec<Step>,
}

impl Reply {
    pub fn status(status: u16) -> Self {
        Self::new(status, &[], "")
    }

    pub fn new(status: u16, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> Self {
        Self { status: Some(status), ..Self::raw(rig::http::response(status, headers, body.as_ref())) }
    }

    pub fn raw(bytes: impl Into<Vec<u8>>) -> Self {
        Self::step(Step::Send(bytes.into()))
    }

    /// Sends `bytes` again and again, with a pause after each.
    pub fn drip(bytes: impl Into<Vec<u8>>, times: usize, pause: Duration) -> Self {
        Self::step(Step::Repeat { bytes: bytes.into(), times, pause })
    }

    pub fn sleep(time: Duration) -> Self {
        Self::step(Step::Sleep(time))
    }

    pub fn wait(gate: &Gate) -> Self {
        Self::step(Step::Wait(gate.clone()))
    }

    /// Sends nothing until the client closes the connection.
    pub fn hang() -> Self {
        Self::step(Step::Hang)
    }

    pub fn close() -> Self {
        Self::step(Step::Close)
    }

    pub fn then(mut self, next: Self) -> Self {
        self.steps.extend(next.steps);
        Self { status: next.status.or(self.status), ..self }
    }

    fn step(step: Step) -> Self {
        Self { status: None, steps: vec![step] }
    }

    /// Carries out the steps. The caller must close the connection after an error.
    pub(super) async fn play(self, stream: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> io::Result<()> {
        for step in self.steps {
            match step {
                Step::Send(bytes) => stream.write_all(&bytes).await?,
                Step::Repeat { bytes, times, pause } => {
                    for _ in 0..times {
                        stream.write_all(&bytes).await?;
                        stream.flush().await?;
                        tokio::time::sleep(pause).await;
                    }
                }
                Step::Sleep(time) => tokio::time::sleep(time).await,
                Step::Wait(gate) => _ = gate.0.subscribe().wait_for(|open| *open).await,
                Step::Hang => _ = tokio::io::copy(stream, &mut tokio::io::sink()).await?,
                Step::Close => return Err(io::ErrorKind::ConnectionAborted.into()),
            }
            stream.flush().await?;
        }
        Ok(())
    }
}
