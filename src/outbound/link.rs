//! The connection as awc sees it: plain text, with no 1xx heads, and watched.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use actix_rt::net::{ActixStream, Ready};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Fault;
use super::interim::Interim;

pub trait Socket: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Socket for T {}

/// What happened below awc during the current request.
#[derive(Default)]
pub struct Trace {
    /// It did not go over a kept connection.
    pub dialled: Cell<bool>,
    pub dial_fault: RefCell<Option<Fault>>,
    /// The receiver sent something.
    pub heard: Cell<bool>,
    pub status: Cell<Option<u16>>,
}

impl Trace {
    pub fn reset(&self) {
        self.dialled.set(false);
        self.heard.set(false);
        self.status.set(None);
    }
}

pub struct Link {
    socket: Box<dyn Socket>,
    interim: Interim,
    trace: Rc<Trace>,
}

impl Link {
    pub fn new(socket: Box<dyn Socket>, trace: Rc<Trace>) -> Self {
        Self { socket, interim: Interim::default(), trace }
    }
}

impl AsyncRead for Link {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        while self.interim.is_seeking() {
            let mut space = [std::mem::MaybeUninit::uninit(); 4096];
            let mut read = ReadBuf::uninit(&mut space);
            ready!(Pin::new(&mut self.socket).poll_read(cx, &mut read))?;
            if read.filled().is_empty() {
                return Poll::Ready(Ok(()));
            }
            self.trace.heard.set(true);
            let status = self.interim.push(read.filled())?;
            self.trace.status.set(status);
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
        // awc writes the whole request before it reads.
        self.interim.expect_answer();
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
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
