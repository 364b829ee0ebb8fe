//! The life of a request that goes to an upstream.

use http::HeaderMap;

use super::authorise::arguments_of;
use super::input::Round;
use super::record::Record;
use super::{Client, Gateway, Listening, Outcome, Stop};
use crate::mcp::{Method, Object};
use crate::upstream::{Call, Events};

impl Gateway {
    /// `mirror` holds the headers of a client that must repeat arguments in them.
    pub async fn call(
        &self,
        client: &Client,
        mut call: Call,
        mirror: Option<&HeaderMap>,
        events: &Events,
    ) -> Outcome {
        let mut record = Record::new(self, client, &call.method, &call.params, &call.meta);
        let path = async {
            let subject = self.resolve(client, &call.method, &call.params).await?;
            record.about(&subject.entry);

            let arguments = arguments_of(&call.method, &call.params);
            self.authorise(client, &subject, &call.method, arguments.as_ref(), &mut record)?;
            self.check_switch(&subject.entry)?;
            subject.check_mirror(&call, mirror)?;
            let round = self.open_round(client, &subject.entry, &mut call)?;
            if !matches!(round, Round::First) {
                record.later_round();
            }

            let permit = self.limit(client, &subject, arguments.as_ref(), &round).await?;
            record.write().await.inspect_err(|_| permit.refund())?;

            let method = call.method.clone();
            subject.address(&mut call);
            record.wait.begin();
            let outcome = self.forward(client, &subject.entry, call, round, &permit, events).await;
            record.wait.end();
            self.settle(permit, &outcome).await;
            self.expose(client, &subject, &method, outcome)
        };
        let outcome = path.await;
        record.end(outcome.as_ref());
        outcome
    }

    /// From now on the listener hears of updates to a resource or task. `method` and `params` are
    /// those of a request about it.
    pub async fn subscribe(
        &self,
        client: &Client,
        listening: &Listening,
        method: &Method,
        params: &Object,
    ) -> Result<(), Stop> {
        let nothing = Object::default();
        let mut record = Record::new(self, client, &Method::Subscribe, params, &nothing);
        let path = async {
            let subject = self.resolve(client, method, params).await?;
            record.about(&subject.entry);
            self.authorise(client, &subject, method, None, &mut record)?;
            self.check_switch(&subject.entry)?;
            listening.check_room(self, &subject.asked)?;
            let permit = self.limit(client, &subject, None, &Round::First).await?;
            record.write().await.inspect_err(|_| permit.refund())?;

            let (upstream, asked) = (subject.entry.upstream.clone(), subject.asked.clone());
            let failed = |failure| Stop::failed(&upstream, &failure);
            let subscription = self.watch(client, subject, listening.events()).map_err(failed)?;
            record.wait.begin();
            subscription.granted().await.map_err(failed)??;
            record.wait.end();
            listening.hold(self, method, &asked, subscription)
        };
        let outcome = path.await;
        record.end(outcome.as_ref().map(|()| &nothing));
        outcome
    }
}
