//! Large texts that are sent again and again, such as a merged list.
//!
//! Nearly all of their cost is the kernel's copy into the socket. A few of them are therefore also
//! kept in a file in memory, whose pages the kernel sends as they lie. A text is known by its
//! address, so nothing between the catalog and the socket needs to know of this.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};

/// Less than this is copied.
const SMALLEST: usize = 64 << 10;
const MOST_TEXTS: usize = 16;
const MOST_BYTES: usize = 16 << 20;
/// A text never gives way to another, so that many cannot thrash. It goes when unused for this long.
const UNUSED: Duration = Duration::from_secs(30);

static KEPT: Mutex<Vec<Kept>> = Mutex::new(Vec::new());

struct Kept {
    /// While it is held, nothing else can come to lie at its address.
    text: Bytes,
    /// Written when the text is first sent without TLS. `None` if the system has no such files.
    file: OnceCell<Option<Arc<File>>>,
    last_used: Instant,
}

/// A part of a text that is kept.
pub struct Pages {
    file: Arc<File>,
    offset: u64,
    length: usize,
}

/// If there is no room, the text is sent like any other.
pub fn expect_to_send_often(text: &Bytes) {
    if text.len() < SMALLEST {
        return;
    }
    let (mut kept, now) = (KEPT.lock(), Instant::now());
    if let Some(same) = kept.iter_mut().find(|kept| kept.offset_of(text).is_some()) {
        same.last_used = now;
        return;
    }
    let bytes = kept.iter().map(|kept| kept.text.len()).sum::<usize>() + text.len();
    if kept.len() < MOST_TEXTS && bytes <= MOST_BYTES {
        if kept.is_empty() {
            tokio::spawn(forget_the_unused());
        }
        kept.push(Kept { text: text.clone(), file: OnceCell::new(), last_used: now });
    }
}

pub fn find(part: &[u8]) -> Option<Pages> {
    if part.len() < SMALLEST {
        return None;
    }
    KEPT.lock().iter().find_map(|kept| {
        let offset = kept.offset_of(part)? as u64;
        let file = kept.file.get_or_init(|| kept.write().ok().map(Arc::new));
        Some(Pages { file: file.clone()?, offset, length: part.len() })
    })
}

/// Ends when nothing is kept.
async fn forget_the_unused() {
    loop {
        sleep(UNUSED).await;
        let mut kept = KEPT.lock();
        kept.retain(|kept| kept.last_used.elapsed() < UNUSED);
        if kept.is_empty() {
            return;
        }
    }
}

impl Kept {
    fn offset_of(&self, part: &[u8]) -> Option<usize> {
        let offset = part.as_ptr().addr().checked_sub(self.text.as_ptr().addr())?;
        (offset + part.len() <= self.text.len()).then_some(offset)
    }

    fn write(&self) -> io::Result<File> {
        let mut file = system::file_in_memory()?;
        file.write_all(&self.text).map(|()| file)
    }
}

impl Pages {
    pub fn poll_send(&self, stream: &TcpStream, cx: &mut Context) -> Poll<io::Result<usize>> {
        loop {
            ready!(stream.poll_write_ready(cx))?;
            match stream.try_io(Interest::WRITABLE, || system::send(stream, self)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                sent => return Poll::Ready(sent),
            }
        }
    }
}

#[cfg(target_os = "linux")]
mod system {
    use rustix::fs::{MemfdFlags, memfd_create, sendfile};

    use super::*;

    pub fn file_in_memory() -> io::Result<File> {
        Ok(memfd_create("pages", MemfdFlags::CLOEXEC)?.into())
    }

    pub fn send(stream: &TcpStream, pages: &Pages) -> io::Result<usize> {
        Ok(sendfile(stream, &pages.file, Some(&mut { pages.offset }), pages.length)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use super::*;

    pub fn file_in_memory() -> io::Result<File> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn send(_: &TcpStream, _: &Pages) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;
    use crate::net::Socket;

    #[tokio::test]
    async fn a_kept_text_arrives_whole_among_other_parts_and_is_forgotten_when_unused() {
        let text: Bytes = (0..3_000_000_u32).map(|number| (number % 251) as u8).collect();
        expect_to_send_often(&text);
        let (part, twin) = (text.slice(7..2_900_000), text.to_vec());
        assert_eq!(find(&part).is_some(), cfg!(target_os = "linux"));
        assert!(find(&twin).is_none());

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut reader = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let mut socket = Socket(listener.accept().await.unwrap().0);
        let mut all = bytes::Buf::chain(bytes::Buf::chain(&b"head"[..], &*part), &b"tail"[..]);
        let write = async move { socket.write_all_buf(&mut all).await.unwrap() };
        let mut received = Vec::new();
        tokio::join!(write, reader.read_to_end(&mut received)).1.unwrap();
        assert!(received == [b"head", &*part, b"tail"].concat());

        tokio::time::pause();
        sleep(3 * UNUSED).await;
        assert!(find(&part).is_none());
    }
}
