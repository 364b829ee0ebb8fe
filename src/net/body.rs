//! Reads HTTP bodies within a limit.

use bytes::Bytes;
use http_body::Body;
use http_body_util::BodyExt;
use tower::BoxError;

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the body is too large")]
    TooLarge,
    #[error("there is no room for the body")]
    NoRoom,
    #[error(transparent)]
    Broken(#[from] BoxError),
}

/// A body as it is received.
pub trait Chunks: Body<Data = Bytes, Error: Into<BoxError>> + Unpin {}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Chunks for B {}

/// A body that arrives in one piece is not copied.
pub async fn read_body(body: &mut impl Chunks, limit: usize) -> Result<Bytes, BodyError> {
    read_body_while(body, limit, |_| true).await
}

/// `has_room` is asked each time that the body grows.
pub async fn read_body_while(
    body: &mut impl Chunks,
    limit: usize,
    mut has_room: impl FnMut(usize) -> bool,
) -> Result<Bytes, BodyError> {
    if body.size_hint().lower() > limit as u64 {
        return Err(BodyError::TooLarge);
    }
    let first = next_chunk(body).await?.unwrap_or_default();
    let mut whole = Vec::new();
    while let Some(chunk) = next_chunk(body).await? {
        if whole.is_empty() {
            // The announced length is trusted only so far: a sender need not deliver it.
            whole.reserve(
                first.len() + chunk.len() + body.size_hint().lower().min(1 << 20) as usize,
            );
            whole.extend_from_slice(&first);
        }
        if whole.len() + chunk.len() > limit {
            return Err(BodyError::TooLarge);
        }
        if !has_room(whole.len() + chunk.len()) {
            return Err(BodyError::NoRoom);
        }
        whole.extend_from_slice(&chunk);
    }
    let whole = if whole.is_empty() { first } else { whole.into() };
    if whole.len() > limit {
        return Err(BodyError::TooLarge);
    }
    if has_room(whole.len()) { Ok(whole) } else { Err(BodyError::NoRoom) }
}

pub async fn next_chunk(body: &mut impl Chunks) -> Result<Option<Bytes>, BodyError> {
    while !body.is_end_stream() {
        let Some(frame) = body.frame().await else { break };
        if let Ok(chunk) = frame.map_err(Into::into)?.into_data() {
            return Ok(Some(chunk));
        }
    }
    Ok(None)
}
