//! What the listener may hold at once: requests in flight, and the bytes of large messages.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::response::Answer;
use crate::mcp::Pieces;
use crate::upstream::{ByteCount, Charge, Host, SMALL, tied_to};

/// POSTs that may be read past `bounds.requests`, to see whether they are requests at all.
const SPARE: usize = 64;

pub struct Room {
    requests: Arc<Semaphore>,
    most_requests: usize,
    /// For answers and cancellations when there is no room, since they are what makes room.
    spare: Arc<Semaphore>,
    streams: Arc<Semaphore>,
    most_streams: usize,
    bytes: ByteCount,
    /// Of what is read before anyone has signed in. It is apart, so that it keeps no request out.
    strangers_bytes: ByteCount,
    most_bytes: usize,
}

/// Held for as long as a request is in flight.
pub struct Place {
    permit: OwnedSemaphorePermit,
    /// Why the message must not be a request.
    is_spare: Option<&'static str>,
    charge: Option<Charge>,
}

impl Room {
    pub fn new(host: &Host) -> Self {
        let bounds = &host.bounds;
        let most_requests = bounds.requests.get().min(Semaphore::MAX_PERMITS);
        let most_streams = bounds.listen_streams.get().min(Semaphore::MAX_PERMITS);
        Self {
            requests: Arc::new(Semaphore::new(most_requests)),
            most_requests,
            spare: Arc::new(Semaphore::new(SPARE)),
            streams: Arc::new(Semaphore::new(most_streams)),
            most_streams,
            bytes: host.buffered.clone(),
            strangers_bytes: ByteCount::default(),
            most_bytes: bounds.buffered_bytes.0,
        }
    }

    pub fn enter(&self, may_be_no_request: bool) -> Result<Place, Answer> {
        let permit = if self.buffered_bytes() > self.most_bytes {
            Err("bounds.buffered_bytes")
        } else {
            self.requests.clone().try_acquire_owned().map_err(|_| "bounds.requests")
        };
        let (permit, is_spare) = match permit {
            Ok(permit) => (permit, None),
            Err(bound) => {
                let spare = may_be_no_request
                    .then(|| self.spare.clone().try_acquire_owned().ok())
                    .flatten();
                (spare.ok_or_else(|| Answer::overloaded(bound))?, Some(bound))
            }
        };
        Ok(Place { permit, is_spare, charge: None })
    }

    /// A place for a modern stream that only listens. Legacy ones are bounded by their sessions.
    pub fn listen(&self) -> Result<OwnedSemaphorePermit, Answer> {
        self.streams
            .clone()
            .try_acquire_owned()
            .map_err(|_| Answer::overloaded("bounds.listen_streams"))
    }

    /// Each member of a batch is a request.
    pub fn widen(&self, place: &mut Place, others: usize) -> Result<(), Answer> {
        place.check_for_a_request()?;
        let more =
            self.requests.clone().try_acquire_many_owned(u32::try_from(others).unwrap_or(u32::MAX));
        place.permit.merge(more.map_err(|_| Answer::overloaded("bounds.requests"))?);
        Ok(())
    }

    /// Says whether there is room for a body that has grown to `size`.
    pub fn grow(&self, place: &mut Place, size: usize) -> bool {
        if size <= SMALL {
            return true;
        }
        place.release_bytes();
        place.charge = Some(self.bytes.charge(size));
        self.buffered_bytes() <= self.most_bytes
    }

    /// The same for headers, or for a body that needs no credential.
    pub fn grow_for_a_stranger(&self, charge: &mut Option<Charge>, size: usize) -> bool {
        if size <= SMALL {
            return true;
        }
        *charge = Some(self.strangers_bytes.charge(size - SMALL));
        self.strangers_bytes.get() <= self.most_bytes
    }

    /// Counts an answer until its client has taken it. It is never refused, since its call has
    /// run; new requests are.
    pub fn hold(&self, answer: Answer) -> Answer {
        Answer { message: self.hold_text(answer.message), ..answer }
    }

    pub fn hold_text(&self, text: Pieces) -> Pieces {
        match text.len() {
            ..=SMALL => text,
            size => Pieces { last: tied_to(text.last, self.bytes.charge(size)), ..text },
        }
    }

    pub fn requests_in_flight(&self) -> usize {
        self.most_requests - self.requests.available_permits()
    }

    pub fn listen_streams(&self) -> usize {
        self.most_streams - self.streams.available_permits()
    }

    pub fn buffered_bytes(&self) -> usize {
        self.bytes.get()
    }
}

impl Place {
    pub fn release_bytes(&mut self) {
        self.charge = None;
    }

    pub fn check_for_a_request(&self) -> Result<(), Answer> {
        self.is_spare.map_or(Ok(()), |bound| Err(Answer::overloaded(bound)))
    }
}
