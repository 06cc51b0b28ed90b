//! Answers requests on `purser.trigger.<verb>[.<namespace>]`, which need only the `nats` CLI.

mod plan;
mod rate;
mod request;

use async_nats::Message;
use futures::StreamExt;
use jiff::Timestamp;
use purser_bus::{BusError, Entry, within_span};
use purser_events::{
    Event, TraceParent,
    oncall::{Named, TriggerAccepted},
    subject::{self, TRIGGERS},
};
use purser_function::Failure;
use purser_host::Host;
use purser_install::Job;
use purser_inventory_api::Install;
use purser_reconcile::{Action, Executor, World};
use serde_json::{Value, json};

use crate::{
    plan::Observed,
    rate::Rate,
    request::{Request, Wish},
};

const NAME: &str = "triggers";
/// A status write may come between the read of an object and its annotation.
const RACES: usize = 5;
const ID_REUSED: &str = "Nats-Msg-Id: it came before with another body; give a new one";

pub struct Triggers {
    pub world: World,
    pub install: Install,
    pub migrations: purser_migration_validator::Settings,
    pub without: Vec<Job>,
}

impl Triggers {
    /// Until the host stops. Any number of processes may serve them, and one answers each.
    pub async fn serve(&self, host: &Host) -> Result<(), BusError> {
        let nats = self.world.bus.jetstream().client();
        let requests = nats.queue_subscribe(format!("{TRIGGERS}.>"), "purser".into()).await;
        let mut requests = requests.map_err(BusError::unavailable)?;
        let mut rate = Rate::default();
        while let Some(message) = host.stop.run_until_cancelled(requests.next()).await {
            let message =
                message.ok_or_else(|| BusError::unavailable("the triggers' subscription ended"))?;
            if let Some(inbox) = message.reply.as_ref().filter(|it| !is_inbox(it)) {
                tracing::warn!(%inbox, "ignored a trigger, as its reply address is no inbox");
                continue;
            }
            let answer = self.answer(&message, host, &mut rate).await.unwrap_or_else(|failure| {
                tracing::warn!(subject = %message.subject, %failure, "refused a trigger");
                json!({ "error": failure.to_string() })
            });
            if let Some(inbox) = message.reply
                && let Err(error) = nats.publish(inbox, answer.to_string().into()).await
            {
                tracing::warn!(%error, "a trigger got no answer");
            }
        }
        Ok(())
    }

    async fn answer(
        &self,
        message: &Message,
        host: &Host,
        rate: &mut Rate,
    ) -> Result<Value, Failure> {
        let request =
            Request::read(&message.subject, &message.payload).map_err(Failure::permanent)?;
        self.check(&request).map_err(Failure::permanent)?;
        let header = |wanted: &str| {
            let mut all = message.headers.iter().flat_map(|it| it.iter());
            let (_, values) =
                all.find(|(name, _)| name.to_string().eq_ignore_ascii_case(wanted))?;
            values.first().map(ToString::to_string).filter(|it| !it.is_empty())
        };
        let given = header("Nats-Msg-Id").unwrap_or_else(|| fastrand::u128(..).to_string());
        // With the namespace in it, one team cannot use up another's ids.
        let id = digest(&format!("{} {} {given}", request.verb, request.namespace));
        let parent = header("traceparent").and_then(|it| it.parse().ok());
        let mut races = 1..RACES;
        loop {
            match Box::pin(self.attempt(&request, &id, parent, host, rate)).await {
                Err(Failure::Retry { after: Some(_), .. }) if races.next().is_some() => {}
                answer => return answer,
            }
        }
    }

    fn check(&self, request: &Request) -> Result<(), String> {
        let job = match request.wish {
            Wish::Export | Wish::TestSink(_) => Job::Inventory,
            Wish::Migrate(_) => Job::Migration,
            _ => Job::Backup,
        };
        match &request.wish {
            _ if self.without.contains(&job) => {
                Err(format!("{}: this install runs without that job", request.verb))
            }
            Wish::Export | Wish::TestSink(_) if self.install.serves(&request.namespace) => Ok(()),
            Wish::Export | Wish::TestSink(_) => Err(format!(
                "namespace: this install does not keep the inventories of {:?}",
                request.namespace
            )),
            _ if self.install.is_for_a_team() => {
                Err("this is a team's install, which keeps only inventories".into())
            }
            Wish::Migrate(migration) => self.migrations.check(migration).map_err(Into::into),
            _ => Ok(()),
        }
    }

    async fn attempt(
        &self,
        request: &Request,
        id: &str,
        parent: Option<TraceParent>,
        host: &Host,
        rate: &mut Rate,
    ) -> Result<Value, Failure> {
        let (bus, subject) = (&self.world.bus, subject::accepted_trigger(id));
        let event_of = |record: &TriggerAccepted| Event {
            id: id.into(),
            time: record.at,
            traceparent: parent,
            ..Event::new(NAME, record.clone())
        };
        let earlier = bus.newest::<TriggerAccepted>(&subject).await?;
        let is_same = |it: &TriggerAccepted| it.body_digest == request.digest();
        let mut record = match earlier.as_ref().map(|it| &it.data) {
            Some(record) if is_same(record) => record.clone(),
            Some(record) if record.done => return Err(Failure::permanent(ID_REUSED)),
            // One that was refused may be mended and sent again.
            _ => TriggerAccepted {
                id: id.into(),
                verb: request.verb.clone(),
                body: None,
                body_digest: request.digest(),
                at: Timestamp::now(),
                object: None,
                done: false,
            },
        };
        let span = event_of(&record).span_in(NAME);
        if record.done {
            return Ok(accepted(&record, true, None));
        }
        let action = if let Wish::Migrate(migration) = &request.wish {
            Some(Action::Publish { data: migration.clone().into(), replaces: None })
        } else {
            let observed = Observed::read(&self.world.cluster, request, id).await?;
            record.object = Some(observed.object());
            observed.plan(request, record.at, span).map_err(Failure::permanent)?
        };
        let is_repeat = action.is_none();
        rate.take(&request.namespace, Timestamp::now()).map_err(Failure::permanent)?;
        // Whoever dies after this leaves the time, with which a repeat writes the same annotation.
        let claim =
            bus.publish(&event_of(&record), Some(Entry::sequence_of(earlier.as_ref()))).await?;
        let event = event_of(&TriggerAccepted {
            body: Some(request.body.clone()),
            done: true,
            ..record.clone()
        });
        let mut executor = Executor::new(&self.world, NAME);
        if let Some(object) = &record.object {
            executor = executor.because_of(&event, object);
        }
        within_span(span, executor.run(Vec::from_iter(action))).await?;
        record.done = true;
        bus.publish(&event_of(&record), Some(claim)).await?;
        bus.archive(&subject, event.encode().map_err(Failure::permanent)?.into()).await;
        host.metrics.record_span(NAME, &event, record.at, None);
        tracing::info!(event_id = id, verb = record.verb, "accepted a trigger");
        Ok(accepted(&record, is_repeat, Some(span)))
    }
}

/// NATS does not hold a reply address against its sender's permissions, and the reply has ours. It
/// could replace another tenant's state, or call JetStream's API.
fn is_inbox(subject: &str) -> bool {
    subject.starts_with("_INBOX") || subject.starts_with("_R_.")
}

fn digest(text: &str) -> String {
    purser_events::short_digest(text, 32)
}

fn accepted(record: &TriggerAccepted, is_repeat: bool, span: Option<TraceParent>) -> Value {
    json!({
        "accepted": record.at,
        "duplicate": is_repeat,
        "object": record.object.as_ref().map(Named::from),
        "traceparent": span.map(|it| it.to_string()),
    })
}
