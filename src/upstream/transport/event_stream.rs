//! The events of an upstream's response.

use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::time::timeout;

use super::request::{read, too_large, unreadable};
use crate::mcp::sse::{Decoder, Event};
use crate::net::{ResponseBody, next_chunk};
use crate::upstream::buffers::Arrival;
use crate::upstream::{Failure, Upstream};

/// How long a stream may stay open after its reply before its connection is given up.
const DRAIN: Duration = Duration::from_secs(1);

pub struct EventStream<'a> {
    upstream: &'a Upstream,
    body: ResponseBody,
    pub decoder: Decoder,
    has_started: bool,
}

impl<'a> EventStream<'a> {
    pub fn new(upstream: &'a Upstream, body: ResponseBody) -> Self {
        let decoder = Decoder::new(upstream.host.bounds.message_size.0);
        Self { upstream, body, decoder, has_started: false }
    }

    /// Goes on in another response.
    pub fn resume(&mut self, body: ResponseBody) {
        self.body = body;
        self.decoder.restart();
    }

    pub async fn next(&mut self) -> Result<Option<Event>, Failure> {
        let mut arrival = Arrival::new(self.upstream);
        loop {
            if let Some(event) = self.decoder.next_event().map_err(|_| too_large(self.upstream))? {
                return Ok(Some(event));
            }
            if !arrival.grow(self.decoder.unfinished()) {
                return Err(Arrival::no_room());
            }
            let chunk = next_chunk(&mut self.body)
                .await
                .map_err(|error| unreadable(self.upstream, error))?;
            let Some(chunk) = chunk else { return Ok(None) };
            let start = chunk.trim_ascii_start().first();
            // Some servers label a plain JSON body as a stream.
            if !self.has_started && start == Some(&b'{') {
                self.has_started = true;
                let data = [chunk, read(self.upstream, &mut self.body).await?].concat().into();
                return Ok(Some(Event { name: Bytes::new(), data }));
            }
            self.has_started |= start.is_some();
            self.decoder.push(&chunk);
        }
    }

    /// The data of the next event that carries a message.
    pub async fn next_message(&mut self) -> Result<Option<Bytes>, Failure> {
        while let Some(Event { name, data }) = self.next().await? {
            if matches!(&name[..], b"" | b"message") && !data.trim_ascii().is_empty() {
                return Ok(Some(data));
            }
        }
        Ok(None)
    }

    /// Reads to the end, so that the connection can carry another call.
    pub fn release(self) {
        let mut body = self.body;
        if !matches!(next_chunk(&mut body).now_or_never(), Some(Ok(None))) {
            let drain = async move { while let Ok(Some(_)) = next_chunk(&mut body).await {} };
            tokio::spawn(timeout(DRAIN, drain));
        }
    }
}
