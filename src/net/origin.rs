//! The client of one upstream, all of whose requests go to one origin.

use bytes::Bytes;
use http::{Request, Response, Uri};
use http_body::Body;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use tower::BoxError;
use url::Url;

use super::direct::{self, Direct};
use super::proxy::Dialer;
use super::{BodyError, Client, read_body_while};
use crate::config::UpstreamTls;

pub enum OriginClient {
    Direct(Box<Direct>),
    /// For TLS, and with it HTTP/2, and through a proxy.
    General(Box<Client>),
}

pub type ResponseBody = Either<direct::Body, Incoming>;

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    /// Nothing of the request was sent.
    #[error(transparent)]
    Unreachable(BoxError),
    #[error(transparent)]
    Broken(BoxError),
}

impl OriginClient {
    pub fn new(url: &Url, tls: &UpstreamTls) -> anyhow::Result<Self> {
        // A file that is named must be usable, whatever the scheme.
        let is_plain = url.scheme() == "http" && tls.ca.is_none() && tls.cert.is_none();
        let uri = Uri::try_from(url.as_str()).ok().filter(|_| is_plain);
        Ok(match uri.and_then(|uri| Dialer::from_environment(None).without_a_proxy_for(&uri)) {
            Some(tcp) => Self::Direct(Box::new(Direct::new(tcp))),
            None => Self::General(Box::new(Client::new(tls)?)),
        })
    }

    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<ResponseBody>, SendError> {
        match self {
            Self::Direct(direct) => Ok(direct.send(request).await?.map(Either::Left)),
            Self::General(client) => match client.send(request.map(Full::new)).await {
                Ok(response) => Ok(response.map(Either::Right)),
                Err(error) if error.is_connect() => Err(SendError::Unreachable(error.into())),
                Err(error) => Err(SendError::Broken(error.into())),
            },
        }
    }
}

/// `has_room` is asked for an announced length at once, and otherwise as the body grows.
pub async fn read_response(
    body: &mut ResponseBody,
    limit: usize,
    mut has_room: impl FnMut(usize) -> bool,
) -> Result<Bytes, BodyError> {
    let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    if announced <= limit && !has_room(announced) {
        return Err(BodyError::NoRoom);
    }
    if let Either::Left(direct) = body {
        direct.gather();
    }
    read_body_while(body, limit, |size| size <= announced || has_room(size)).await
}
