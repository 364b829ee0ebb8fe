//! One TCP connection, which carries one exchange at a time.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use http::{Request, Response, StatusCode};
use http_body::{Frame, SizeHint};
use tokio::io::AsyncWrite;
use tokio::net::TcpStream;
use tokio_util::io::poll_read_buf;

use super::framing::{Framing, Piece};
use super::{Pool, head};

/// The buffer for what is read. Most responses fit, and an idle stream holds one.
const BUFFER: usize = 4 << 10;
/// What is read at once of a body that keeps filling its buffer.
const LARGEST_READ: usize = 64 << 10;
/// An announced length is trusted only so far, since a sender need not deliver it.
const LARGEST_RESERVE: usize = 1 << 20;

pub struct Connection {
    stream: TcpStream,
    unsent_head: BytesMut,
    unsent_body: Bytes,
    /// A server that refuses a request may close early, and its answer can still be read.
    has_write_failed: bool,
    received: BytesMut,
    /// The room that the next read gets.
    read_size: usize,
}

/// The body of a response. At its end, its connection goes back to the pool.
pub struct Body {
    /// `None` once it has ended.
    connection: Option<Box<Connection>>,
    framing: Framing,
    is_gathered: bool,
    pool: Arc<Pool>,
}

impl Connection {
    pub fn new(stream: TcpStream) -> Self {
        let (unsent_head, unsent_body, received) = Default::default();
        Self { stream, unsent_head, unsent_body, has_write_failed: false, received, read_size: 0 }
    }

    /// Whether it was still open, and had sent nothing unasked, when the runtime last looked.
    /// Against what comes later still, a reply must bear the id of its call.
    pub fn is_silent(&self) -> bool {
        self.stream.try_read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    /// The request is sent while its response is awaited, since that may begin at any time.
    pub fn queue(&mut self, request: Request<Bytes>) {
        head::write(&request, &mut self.unsent_head);
        match request.into_body() {
            small if small.len() <= BUFFER => self.unsent_head.extend_from_slice(&small),
            large => self.unsent_body = large,
        }
        self.read_size = BUFFER;
    }

    pub async fn head(&mut self) -> io::Result<Response<Framing>> {
        let head = loop {
            if let Some(head) = head::take(&mut self.received)? {
                break head;
            }
            if !poll_fn(|cx| self.poll_receive(cx)).await? {
                return Err(cut_off());
            }
        };
        // A server may accept a message before it has read all of it.
        let has_no_reply = head.status() != StatusCode::OK || head.body().has_ended();
        if head.status().is_success() && has_no_reply && !poll_fn(|cx| self.poll_send(cx)).await {
            return Err(cut_off());
        }
        Ok(head)
    }

    /// Says whether there was more.
    fn poll_receive(&mut self, cx: &mut Context) -> Poll<io::Result<bool>> {
        _ = self.poll_send(cx);
        if self.received.capacity() - self.received.len() < self.read_size / 2 {
            self.received.reserve(self.read_size);
        }
        let count = ready!(poll_read_buf(Pin::new(&mut self.stream), cx, &mut self.received))?;
        if count >= self.read_size {
            self.read_size = LARGEST_READ.min(self.read_size * 4);
        }
        Poll::Ready(Ok(count > 0))
    }

    /// Says whether all of the request went out.
    fn poll_send(&mut self, cx: &mut Context) -> Poll<bool> {
        let mut unsent = (&mut self.unsent_head).chain(&mut self.unsent_body);
        while unsent.has_remaining() && !self.has_write_failed {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, unsent.chunk())) {
                Ok(count @ 1..) => unsent.advance(count),
                _ => self.has_write_failed = true,
            }
        }
        Poll::Ready(!self.has_write_failed)
    }

    /// Whether the exchange has left nothing behind in either direction.
    fn is_clean(&self) -> bool {
        self.unsent_head.is_empty() && self.unsent_body.is_empty() && self.received.is_empty()
    }
}

impl Body {
    pub(super) fn new(connection: Box<Connection>, framing: Framing, pool: &Arc<Pool>) -> Self {
        let mut body =
            Self { connection: Some(connection), framing, is_gathered: false, pool: pool.clone() };
        body.release_if_ended();
        body
    }

    /// If its length is known, it will come as one chunk, which need not be joined.
    pub fn gather(&mut self) {
        self.is_gathered = true;
    }

    fn poll_chunk(&mut self, cx: &mut Context) -> Poll<io::Result<Option<Bytes>>> {
        ready!(self.poll_gather(cx))?;
        while let Some(connection) = &mut self.connection {
            let piece = self.framing.take(&mut connection.received)?;
            if matches!(piece, Piece::Incomplete) && !ready!(connection.poll_receive(cx))? {
                self.framing.close().ok_or_else(cut_off)?;
            }
            self.release_if_ended();
            if let Piece::Data(chunk) = piece {
                return Poll::Ready(Ok(Some(chunk)));
            }
        }
        Poll::Ready(Ok(None))
    }

    fn poll_gather(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        let length = self.framing.remaining().filter(|_| self.is_gathered);
        let length = length.and_then(|length| usize::try_from(length).ok());
        let Some((connection, length)) = self.connection.as_mut().zip(length) else {
            return Poll::Ready(Ok(()));
        };
        while let missing @ 1.. = length.saturating_sub(connection.received.len()) {
            let received = &mut connection.received;
            if received.capacity() - received.len() < missing.min(LARGEST_READ) {
                // With a little to spare, the last read does not fill it, and is known to be the last.
                received.reserve(missing.min(LARGEST_RESERVE.max(received.len())) + 1);
            }
            connection.read_size = 0;
            if !ready!(connection.poll_receive(cx))? {
                return Poll::Ready(Err(cut_off()));
            }
        }
        Poll::Ready(Ok(()))
    }

    fn release_if_ended(&mut self) {
        let ended = self.connection.take_if(|_| self.framing.has_ended());
        let reusable = ended.filter(|it| self.framing.keeps_connection() && it.is_clean());
        if let Some(mut connection) = reusable {
            // An idle connection must not hold on to the memory of a large message.
            if connection.read_size != BUFFER {
                connection.received = BytesMut::new();
            }
            connection.unsent_body = Bytes::new();
            self.pool.put(connection);
        }
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.poll_chunk(cx).map(|chunk| chunk.map(|chunk| chunk.map(Frame::data)).transpose())
    }

    fn is_end_stream(&self) -> bool {
        self.framing.has_ended()
    }

    fn size_hint(&self) -> SizeHint {
        self.framing.remaining().map(SizeHint::with_exact).unwrap_or_default()
    }
}

fn cut_off() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, "connection closed before message completed")
}
