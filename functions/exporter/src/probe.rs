//! The connection test that one object has asked for.

use purser_bus::{Bus, BusError, Entry};
use purser_events::{
    ObjectKey,
    export::{ProbeFinished, ProbeRequested},
    subject::{self, key_token},
};
use purser_reconcile::Action;

#[derive(Clone, Default)]
pub struct Probe {
    pub request: Option<Entry<ProbeRequested>>,
    pub finished: Option<Entry<ProbeFinished>>,
}

impl Probe {
    pub async fn observe(asker: &ObjectKey, bus: &Bus) -> Result<Self, BusError> {
        let asker = key_token(asker);
        Ok(Self {
            request: bus.newest(&subject::probe(&asker)).await?,
            finished: bus.newest(&subject::probed(&asker)).await?,
        })
    }

    pub fn answer(&self, wanted: &ProbeRequested) -> Option<&ProbeFinished> {
        self.finished.as_ref().map(|it| &it.data).filter(|it| it.inputs == wanted.inputs)
    }

    /// The action that asks, unless that has been done.
    pub fn ask(&self, wanted: ProbeRequested) -> Option<Action> {
        let asked = self.request.as_ref();
        // An answer from before a wipe has no request that would be tried again, and it may have
        // replaced the right one.
        let has_stray_answer = |asked: &Entry<ProbeRequested>| {
            self.finished.as_ref().is_some_and(|it| {
                let is_late = it.sequence > asked.sequence && it.data.request != asked.sequence;
                is_late && (it.data.failure.is_some() || it.data.inputs != wanted.inputs)
            })
        };
        asked
            .is_none_or(|it| it.data != wanted || has_stray_answer(it))
            .then(|| Action::publish(wanted, Entry::sequence_of(asked)))
    }

    pub fn forget(&self) -> Vec<Action> {
        let request =
            self.request.iter().map(|it| (subject::probe(&key_token(&it.data.asker)), it.sequence));
        let finished = self
            .finished
            .iter()
            .map(|it| (subject::probed(&key_token(&it.data.asker)), it.sequence));
        request
            .chain(finished)
            .map(|(subject, sequence)| Action::Forget { subject, sequence })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn a_late_answer_that_is_of_no_use_is_asked_about_once_more() {
        let key =
            json!({"group": "", "version": "v1", "kind": "Sink", "namespace": "a", "name": "b"});
        let wanted: ProbeRequested =
            from_value(json!({"asker": key, "sink": key, "inputs": "1"})).unwrap();
        let asks = |inputs: &str, failure: Value| {
            [(10, 10), (10, 47), (24, 47)].map(|(asked_at, answers)| {
                let finished = json!({
                    "asker": key, "inputs": inputs, "request": answers, "latencyMs": 0,
                    "failure": failure,
                });
                let probe = Probe {
                    request: Some(Entry { sequence: asked_at, data: wanted.clone() }),
                    finished: Some(Entry { sequence: 23, data: from_value(finished).unwrap() }),
                };
                probe.ask(wanted.clone()).is_some()
            })
        };
        let failure = json!({"class": "transient", "message": "down"});
        assert_eq!(asks("1", failure), [false, true, false]);
        assert_eq!(asks("0", Value::Null), [false, true, false]);
        assert_eq!(asks("1", Value::Null), [false; 3]);
    }
}
