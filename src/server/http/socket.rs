//! A client's socket, which the network's threads watch only while its [attendant](super::attendant) does not.

use std::io::{self, IoSlice, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsRawFd, RawFd};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use mio::unix::SourceFd;
use parking_lot::Mutex;
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// The most that is read at once, since the room for it must be zeroed first.
const READ_BYTES: [usize; 2] = [4 << 10, 256 << 10];

#[derive(Clone)]
pub struct Socket(Arc<Shared>);

struct Shared {
    /// It comes first, so that it is dropped before the descriptor is closed.
    watch: Mutex<Watch>,
    stream: TcpStream,
}

#[derive(Default)]
struct Watch {
    registration: Option<AsyncFd<RawFd>>,
    /// The attendant is polling, and will wait for input itself.
    is_attended: bool,
    lacks_input: bool,
    /// The last read filled its room.
    is_streaming: bool,
}

/// Waits for one socket's input, on the caller's thread.
pub struct InputWait(mio::Poll, mio::Events);

impl Socket {
    pub fn new(stream: tokio::net::TcpStream) -> io::Result<Self> {
        Ok(Self(Arc::new(Shared { watch: Mutex::default(), stream: stream.into_std()? })))
    }

    /// Runs `poll`, whose reads arrange no wake-up. Says too whether one of them found nothing.
    pub fn unwatched<T>(&self, poll: impl FnOnce() -> T) -> (T, bool) {
        let mut watch = self.0.watch.lock();
        (watch.registration, watch.is_attended, watch.lacks_input) = (None, true, false);
        drop(watch);
        let polled = poll();
        let mut watch = self.0.watch.lock();
        watch.is_attended = false;
        (polled, watch.lacks_input)
    }

    pub fn input_wait(&self) -> io::Result<InputWait> {
        let (poll, descriptor) = (mio::Poll::new()?, self.0.stream.as_raw_fd());
        let source = &mut SourceFd(&descriptor);
        poll.registry().register(source, mio::Token(0), mio::Interest::READABLE)?;
        Ok(InputWait(poll, mio::Events::with_capacity(1)))
    }

    fn attempt(
        &self,
        context: &mut Context,
        is_read: bool,
        mut transfer: impl FnMut(&TcpStream) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        let (stream, mut watch) = (&self.0.stream, self.0.watch.lock());
        if watch.registration.is_none() || watch.is_attended && is_read {
            match transfer(stream) {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                outcome => return Poll::Ready(outcome),
            }
            if watch.is_attended && is_read {
                watch.lacks_input = true;
                return Poll::Pending;
            }
        }
        let registration = match &watch.registration {
            Some(registration) => registration,
            // SAFETY: the stream is open for as long as the registration lasts.
            #[allow(unsafe_code)]
            None => watch.registration.insert(unsafe { AsyncFd::register(stream.as_raw_fd()) }?),
        };
        loop {
            let mut readiness = ready!(match is_read {
                true => registration.poll_read_ready(context),
                false => registration.poll_write_ready(context),
            })?;
            if let Ok(outcome) = readiness.try_io(|_| transfer(stream)) {
                return Poll::Ready(outcome);
            }
        }
    }
}

impl InputWait {
    /// Says whether any came in time.
    pub fn wait(&mut self, most: Duration) -> bool {
        self.0.poll(&mut self.1, Some(most)).is_ok() && !self.1.is_empty()
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let most = READ_BYTES[usize::from(self.0.watch.lock().is_streaming)];
        let room = buffer.initialize_unfilled_to(most.min(buffer.remaining()));
        let count = ready!(self.attempt(context, true, |mut stream| stream.read(room)))?;
        self.0.watch.lock().is_streaming = count == room.len();
        buffer.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.attempt(context, false, |mut stream| stream.write(bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context,
        pieces: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.attempt(context, false, |mut stream| stream.write_vectored(pieces))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(self.0.stream.shutdown(Shutdown::Write))
    }
}
