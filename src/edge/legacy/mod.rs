//! Clients of the revisions with a handshake: sessions, a GET stream, and questions mid-call.

mod batch;
mod notes;
mod peers;
mod replay;
mod requests;
mod session;
mod sessions;
mod standing;
mod streams;
mod wishes;

use std::sync::Arc;

use futures_util::stream;
use http::{HeaderMap, HeaderValue, StatusCode};

pub use sessions::Sessions;

use self::session::Session;
use super::Edge;
use super::exchange::Exchange;
use super::post::{Accepts, Post};
use super::response::{self, Answer, Response};
use crate::catalog::Viewer;
use crate::gateway::{Answers, Client, Trace};
use crate::mcp::{
    Capabilities, Era, IMPLEMENTATION, Message, Method, Object, Request, Revision, RpcError,
    headers,
};
use crate::upstream::Step;

/// How a POST ends. A request that was cancelled has no answer.
enum Ending {
    One(Option<Answer>),
    Batch(Vec<Answer>),
}

impl Edge {
    pub(super) async fn legacy_post(
        self: Arc<Self>,
        mut post: Post,
        message: Message,
        keys: Object,
    ) -> Result<Response, Answer> {
        if let Message::Request(request @ Request { method: Method::Initialize, .. }) = &message {
            return Ok(self.initialize(&post, request, &keys)?.respond(post.accepts.json));
        }
        let opened = self.shared.sessions.open(&mut post.viewer, &post.headers).await;
        let session = opened.map_err(|no| no.to(message.request_id()))?;
        let client = session.client(post.viewer, post.accepts, &post.headers);
        let Message::Request(request) = message else {
            Box::pin(self.take_note(&session, message)).await?;
            return Ok(response::empty(StatusCode::ACCEPTED));
        };
        let exchange = self.clone().start_request(&session, client, request, keys, Some(post.room));
        Ok(self.respond(session, exchange, post.accepts).await)
    }

    /// The gateway keeps nothing of it: all that a session is travels in its id.
    fn initialize(&self, post: &Post, request: &Request, keys: &Object) -> Result<Answer, Answer> {
        let viewer = &post.viewer;
        let asked = request.params.str("protocolVersion").ok_or_else(|| {
            let error = RpcError::invalid_params("protocolVersion is required, and is a string");
            Answer::error(StatusCode::BAD_REQUEST, Some(&request.id), error)
        })?;
        let revision = Revision::from_name(&asked)
            .filter(|revision| revision.era() == Era::Legacy)
            .unwrap_or(Revision::LATEST_LEGACY);
        let mut trace = Trace::in_headers(&post.headers);
        let span = trace.open(&viewer.party, revision, &request.id, &request.method, keys);
        let capabilities = Capabilities::parse(
            &request.params.object("capabilities").unwrap_or_default(),
            revision,
        );
        let name =
            request.params.object("clientInfo").and_then(|info| info.str("name").map(String::from));
        let id =
            self.shared.sessions.issue(viewer, revision, &capabilities, &name.unwrap_or_default());

        let result = self
            .gateway
            .describe(viewer, Era::Legacy)
            .with("protocolVersion", revision.name())
            .with("serverInfo", IMPLEMENTATION);
        let id = HeaderValue::try_from(id).expect("Base64 is a header value");
        span.end_with_status(StatusCode::OK);
        Ok(Answer::new(&request.id, &request.method, revision, Ok(result))
            .with_header(headers::SESSION_ID, id))
    }

    async fn respond(
        self: Arc<Self>,
        session: Arc<Session>,
        exchange: Exchange<Ending>,
        accepts: Accepts,
    ) -> Response {
        let mut waiting = Uncancelled(Some(exchange));
        let first = waiting.exchange().first(accepts.stream).await;
        let exchange = waiting.0.take().expect("it is taken once");
        if let Some(Step::Done(ending)) = first {
            return ending.respond(accepts);
        }
        let stream = session.open_stream(&self.shared.sessions.call_budget);
        let response = response::event_stream(stream.read(None, session.clone()));
        tokio::spawn(async move {
            let (mut exchange, mut first) = (exchange.in_background(), first);
            let ending = loop {
                match if let Some(step) = first.take() { step } else { exchange.next().await } {
                    Step::Event(event) => session.say(&stream, event).await,
                    Step::Done(ending) => break ending,
                }
            };
            for answer in ending.into_answers() {
                stream.reply(answer.message).await;
            }
            self.shared.sessions.retire(&session, &stream);
        });
        response
    }
}

impl Session {
    fn client(&self, viewer: Viewer, accepts: Accepts, sent: &HeaderMap) -> Client {
        let answers = if accepts.stream { Answers::MidCall } else { Answers::Never };
        Client {
            viewer,
            capabilities: self.capabilities.clone(),
            name: self.client_name.clone(),
            answers,
            trace: Trace::in_headers(sent),
        }
    }
}

impl Ending {
    fn into_answers(self) -> Vec<Answer> {
        match self {
            Self::One(answer) => answer.into_iter().collect(),
            Self::Batch(answers) => answers,
        }
    }

    fn respond(self, accepts: Accepts) -> Response {
        match self {
            Self::One(Some(answer)) => answer.respond(accepts.json),
            Self::Batch(answers) if !answers.is_empty() => {
                batch::join(answers).respond(accepts.json)
            }
            Self::One(None) if accepts.stream => response::event_stream(stream::empty()),
            Self::One(None) | Self::Batch(_) => response::empty(StatusCode::ACCEPTED),
        }
    }
}

/// In this era a closed connection is no cancellation, so a request that loses its own runs on.
struct Uncancelled(Option<Exchange<Ending>>);

impl Uncancelled {
    fn exchange(&mut self) -> &mut Exchange<Ending> {
        self.0.as_mut().expect("it is there until the wait is over")
    }
}

impl Drop for Uncancelled {
    fn drop(&mut self) {
        if let (Some(mut exchange), Ok(runtime)) =
            (self.0.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(async move { exchange.first(false).await.map(drop) });
        }
    }
}
