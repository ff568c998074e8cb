//! The connection as awc sees it: plain text, with no 1xx heads, and watched. awc writes the whole request before it
//! reads, and reads nothing after a failed write. So a request that cannot go on is dropped here, and the answer counts.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use actix_rt::net::{ActixStream, Ready};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;

use super::Fault;
use super::interim::Interim;

pub trait Socket: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Socket for T {}

/// How far a request has come.
#[derive(Clone, Copy, Default)]
pub enum Stage {
    Resolving,
    Connecting,
    Tunnel,
    Handshake,
    #[default]
    Request,
}

/// What happened below awc during the current request.
#[derive(Default)]
pub struct Trace {
    deadline: Cell<Option<Instant>>,
    pub stage: Cell<Stage>,
    /// It did not go over a kept connection.
    pub dialled: Cell<bool>,
    /// Its connection goes through the proxy. This outlasts the request, as the connection does.
    pub is_tunnelled: Cell<bool>,
    pub dial_fault: RefCell<Option<Fault>>,
    /// The receiver sent something.
    pub heard: Cell<bool>,
    pub status: Cell<Option<u16>>,
    /// Not all of the request was sent.
    pub is_cut_short: Cell<bool>,
    /// With an answer that came before the request's end: when the receiver last took some of that.
    pub taken_after_answer: Cell<Option<Instant>>,
}

impl Trace {
    pub fn reset(&self, deadline: Instant) {
        self.deadline.set(Some(deadline));
        self.stage.take();
        self.dialled.take();
        self.heard.take();
        self.status.take();
        self.is_cut_short.take();
        self.taken_after_answer.take();
    }

    pub fn deadline(&self) -> Instant {
        self.deadline.get().unwrap_or_else(Instant::now)
    }
}

pub struct Link {
    socket: Box<dyn Socket>,
    interim: Interim,
    trace: Rc<Trace>,
    /// Met while the request was still being written, and kept for awc's read.
    read_error: Option<io::Error>,
    /// Since the request began, awc has only written.
    is_writing: bool,
}

impl Link {
    pub fn new(socket: Box<dyn Socket>, trace: Rc<Trace>) -> Self {
        Self { socket, interim: Interim::default(), trace, read_error: None, is_writing: false }
    }

    /// Reads up to the final status. Returns false if the connection has ended before.
    fn poll_status(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        while self.interim.is_seeking() {
            let mut space = [std::mem::MaybeUninit::uninit(); 4096];
            let mut read = ReadBuf::uninit(&mut space);
            ready!(Pin::new(&mut self.socket).poll_read(cx, &mut read))?;
            if read.filled().is_empty() {
                return Poll::Ready(Ok(false));
            }
            self.trace.heard.set(true);
            self.trace.status.set(self.interim.push(read.filled())?);
        }
        Poll::Ready(Ok(true))
    }

    /// Does a write, or pretends to with `skipped` once the rest of the request is of no use. As RFC 9112 asks in section
    /// 9.5, it watches for an answer meanwhile. After a 2xx it goes on: that receiver may still read the event.
    fn poll_send<T>(
        &mut self,
        cx: &mut Context<'_>,
        skipped: T,
        write: impl FnOnce(Pin<&mut Box<dyn Socket>>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if self.trace.is_cut_short.get() {
            return Poll::Ready(Ok(skipped));
        }
        match write(Pin::new(&mut self.socket), cx) {
            Poll::Ready(Ok(written)) => {
                self.trace.taken_after_answer.update(|earlier| earlier.map(|_| Instant::now()));
                return Poll::Ready(Ok(written));
            }
            Poll::Ready(Err(_)) => {}
            Poll::Pending => match ready!(self.poll_status(cx)) {
                Ok(true) if matches!(self.trace.status.get(), Some(200..300)) => {
                    self.trace.taken_after_answer.update(|earlier| earlier.or(Some(Instant::now())));
                    return Poll::Pending;
                }
                ended => self.read_error = ended.err(),
            },
        }
        self.trace.is_cut_short.set(true);
        Poll::Ready(Ok(skipped))
    }
}

impl AsyncRead for Link {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.is_writing = false;
        self.read_error.take().map_or(Ok(()), Err)?;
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

impl AsyncWrite for Link {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if !std::mem::replace(&mut self.is_writing, true) {
            self.interim.expect_answer();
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
impl ActixStream for Link {
    fn poll_read_ready(&self, _: &mut Context<'_>) -> Poll<io::Result<Ready>> {
        Poll::Ready(Ok(Ready::READABLE))
    }

    fn poll_write_ready(&self, _: &mut Context<'_>) -> Poll<io::Result<Ready>> {
        Poll::Ready(Ok(Ready::WRITABLE))
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Link")
    }
}
