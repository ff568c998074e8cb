//! Wraps the socket that awc uses, after any TLS, to work around two limits of awc.
//!
//! awc treats a 1xx response as final, so the wrapper removes those. awc also writes the whole request before it reads,
//! and reads nothing after a failed write, so it would miss an early response such as a 401 or a 413. The wrapper
//! therefore discards the rest of a request that cannot be sent, and lets awc go on to read the response.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use actix_rt::net::{ActixStream, Ready};
use rustls::ProtocolVersion;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_rustls::client::TlsStream;

use super::SendError;
use super::interim::InterimFilter;
use crate::model::failure::Stage;

pub trait Socket: AsyncRead + AsyncWrite + Unpin {
    /// Whether this is TLS 1.2, with a record that waits to be written.
    fn has_queued_tls12_record(&self) -> bool {
        false
    }
}

impl Socket for TcpStream {}

impl Socket for TlsStream<TcpStream> {
    fn has_queued_tls12_record(&self) -> bool {
        let (_, tls) = self.get_ref();
        tls.protocol_version() == Some(ProtocolVersion::TLSv1_2) && tls.wants_write()
    }
}

/// What the dialer and the [`WatchedStream`] saw during the current request, which awc does not report.
#[derive(Default)]
pub struct RequestTrace {
    deadline: Cell<Option<Instant>>,
    pub stage: Cell<Stage>,
    /// Whether the request opened a new connection instead of reusing one.
    pub is_new_connection: Cell<bool>,
    /// Whether the connection goes through the proxy. [`Self::reset`] keeps this, since the connection may be reused.
    pub is_tunnelled: Cell<bool>,
    pub dial_fault: RefCell<Option<SendError>>,
    /// Whether the receiver has sent any bytes.
    pub has_received_bytes: Cell<bool>,
    /// Whether the receiver asked for a second TLS handshake, which rustls declines.
    pub was_asked_to_renegotiate: Cell<bool>,
    pub status: Cell<Option<u16>>,
    /// Whether the rest of the request was discarded instead of sent.
    pub is_request_truncated: Cell<bool>,
    /// When the receiver last accepted request bytes. It is set only after a 2xx that arrived before the request was
    /// fully sent.
    pub last_write_after_response: Cell<Option<Instant>>,
}

impl RequestTrace {
    pub fn reset(&self, deadline: Instant) {
        self.deadline.set(Some(deadline));
        self.stage.set(Stage::default());
        self.is_new_connection.set(false);
        self.has_received_bytes.set(false);
        self.was_asked_to_renegotiate.set(false);
        self.status.set(None);
        self.is_request_truncated.set(false);
        self.last_write_after_response.set(None);
    }

    pub fn deadline(&self) -> Instant {
        self.deadline.get().unwrap_or_else(Instant::now)
    }
}

pub struct WatchedStream {
    socket: Box<dyn Socket>,
    interim: InterimFilter,
    trace: Rc<RequestTrace>,
    /// A read error that occurred while the request was being written. awc's next read returns it.
    read_error: Option<io::Error>,
    /// Whether awc has not read anything since the current request began.
    is_writing: bool,
}

impl WatchedStream {
    pub fn new(socket: Box<dyn Socket>, trace: Rc<RequestTrace>) -> Self {
        Self { socket, interim: InterimFilter::default(), trace, read_error: None, is_writing: false }
    }

    /// Reads until the final status has arrived. Returns `false` if the connection ends first.
    fn poll_status(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        while self.interim.awaits_status() {
            let mut space = [std::mem::MaybeUninit::uninit(); 4096];
            let mut read = ReadBuf::uninit(&mut space);
            let had_queued_record = self.socket.has_queued_tls12_record();
            let polled = Pin::new(&mut self.socket).poll_read(cx, &mut read)?;
            // rustls does not report a request to renegotiate. But its refusal is the only record that a read can queue
            // without failing.
            if !had_queued_record && self.socket.has_queued_tls12_record() {
                self.trace.was_asked_to_renegotiate.set(true);
            }
            ready!(polled);
            if read.filled().is_empty() {
                return Poll::Ready(Ok(false));
            }
            self.trace.has_received_bytes.set(true);
            self.trace.status.set(self.interim.push(read.filled())?);
        }
        Poll::Ready(Ok(true))
    }

    /// Runs `write`, and watches for an early response while the write is blocked (RFC 9112, section 9.5).
    ///
    /// After a failed write or an early response other than 2xx, it stops writing and returns `skipped`, as if the
    /// write had succeeded. After an early 2xx it keeps writing, because that receiver may still read the event.
    fn poll_send<T>(
        &mut self,
        cx: &mut Context<'_>,
        skipped: T,
        write: impl FnOnce(Pin<&mut Box<dyn Socket>>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if self.trace.is_request_truncated.get() {
            return Poll::Ready(Ok(skipped));
        }
        match write(Pin::new(&mut self.socket), cx) {
            Poll::Ready(Ok(written)) => {
                self.trace.last_write_after_response.update(|earlier| earlier.map(|_| Instant::now()));
                return Poll::Ready(Ok(written));
            }
            Poll::Ready(Err(_)) => {}
            Poll::Pending => match ready!(self.poll_status(cx)) {
                Ok(true) if matches!(self.trace.status.get(), Some(200..300)) => {
                    self.trace.last_write_after_response.update(|earlier| earlier.or(Some(Instant::now())));
                    return Poll::Pending;
                }
                ended => self.read_error = ended.err(),
            },
        }
        self.trace.is_request_truncated.set(true);
        Poll::Ready(Ok(skipped))
    }
}

impl AsyncRead for WatchedStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.is_writing = false;
        if let Some(error) = self.read_error.take() {
            return Poll::Ready(Err(error));
        }
        if !ready!(self.poll_status(cx))? {
            return Poll::Ready(Ok(()));
        }
        match self.interim.pop(out.remaining()) {
            Some(bytes) => {
                out.put_slice(&bytes);
                Poll::Ready(Ok(()))
            }
            None => Pin::new(&mut self.socket).poll_read(cx, out),
        }
    }
}

impl AsyncWrite for WatchedStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if !self.is_writing {
            self.is_writing = true;
            self.interim.expect_response();
        }
        self.poll_send(cx, bytes.len(), |socket, cx| socket.poll_write(cx, bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_send(cx, (), AsyncWrite::poll_flush)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

/// Only actix's own TLS wrappers ask for readiness, and this connection goes through none.
impl ActixStream for WatchedStream {
    fn poll_read_ready(&self, _: &mut Context<'_>) -> Poll<io::Result<Ready>> {
        Poll::Ready(Ok(Ready::READABLE))
    }

    fn poll_write_ready(&self, _: &mut Context<'_>) -> Poll<io::Result<Ready>> {
        Poll::Ready(Ok(Ready::WRITABLE))
    }
}

impl fmt::Debug for WatchedStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("WatchedStream")
    }
}
