//! JSON-RPC batches, which only 2025-03-26 and before allow. Each member is a request like any other.

use std::sync::Arc;

use futures_util::future::join_all;
use http::StatusCode;

use super::Ending;
use crate::edge::Edge;
use crate::edge::exchange::Exchange;
use crate::edge::post::{Post, take_meta};
use crate::edge::response::{Answer, Response};
use crate::mcp::{Json, Message, Revision, headers};
use crate::upstream::{Event, Events, Flight, Step, tied_to};

impl Edge {
    pub(in crate::edge) async fn legacy_batch(
        self: Arc<Self>,
        mut post: Post,
        members: Vec<Json>,
    ) -> Result<Response, Answer> {
        let mut session = None;
        if post.headers.contains_key(headers::SESSION_ID) {
            session = Some(self.shared.sessions.open(&mut post.viewer, &post.headers).await?);
        }
        let session = session.filter(|session| session.revision <= Revision::V2025_03_26);
        let session = session.ok_or_else(|| {
            Answer::rejection(
                StatusCode::BAD_REQUEST,
                "Only a session of MCP 2025-03-26 may send a batch",
            )
        })?;
        let client = session.client(post.viewer, post.accepts, &post.headers);

        self.shared.room.widen(&mut post.room, members.len() - 1)?;

        let (mut answers, mut started) = (Vec::new(), Vec::new());
        for member in members {
            let read = Message::parse(member.bytes().clone()).map_err(Answer::from);
            match read.and_then(|mut message| Ok((take_meta(&mut message)?, message))) {
                Ok((keys, Message::Request(request))) => started.push(self.clone().start_request(
                    &session,
                    client.clone(),
                    request,
                    keys,
                    None,
                )),
                Ok((_, message)) => answers.extend(self.take_note(&session, message).await.err()),
                Err(answer) => answers.push(answer),
            }
        }
        let flight = Flight::new(|events| async move {
            let _room = post.room;
            let endings = join_all(started.into_iter().map(|member| finish(member, &events))).await;
            answers.extend(endings.into_iter().flat_map(Ending::into_answers));
            Ending::Batch(answers)
        });
        Ok(self.respond(session, Exchange { flight, wants: None }, post.accepts).await)
    }
}

async fn finish(mut member: Exchange<Ending>, events: &Events) -> Ending {
    loop {
        match member.next().await {
            Step::Event(Event::Notice(notice)) => events.send(notice).await,
            Step::Event(question) => events.offer(question),
            Step::Done(ending) => return ending,
        }
    }
}

pub(super) fn join(answers: Vec<Answer>) -> Answer {
    // Each last piece carries its answer's share of `bounds.buffered_bytes`.
    let charged: Vec<_> = answers.iter().map(|answer| answer.message.last.clone()).collect();
    let messages: Vec<_> = answers.into_iter().map(|answer| answer.message.joined()).collect();
    let message = [&b"["[..], &messages.join(&b','), b"]"].concat().into();
    Answer { status: StatusCode::OK, header: None, message: tied_to(message, charged).into() }
}
