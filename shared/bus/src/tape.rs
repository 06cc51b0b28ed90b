//! A record of what was read, from which the same reads can be answered again.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{Bus, BusError};

/// Whatever reads through a tape can write nothing.
pub struct Tape {
    now: Timestamp,
    is_recording: bool,
    answers: Mutex<BTreeMap<String, Value>>,
}

impl Tape {
    /// It asks each question once, so all that reads through it sees one state.
    pub fn recording() -> Self {
        Self { now: Timestamp::now(), is_recording: true, answers: Mutex::default() }
    }

    pub fn playing(now: Timestamp, answers: BTreeMap<String, Value>) -> Self {
        Self { now, is_recording: false, answers: answers.into() }
    }

    /// When the recording began.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// By question.
    pub fn answers(&self) -> MutexGuard<'_, BTreeMap<String, Value>> {
        self.answers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The answer on the tape, or else that of `ask`. `lacking` makes the error of a tape that has none.
    pub async fn answer<T: Serialize + DeserializeOwned, E>(
        &self,
        question: String,
        ask: impl Future<Output = Result<T, E>>,
        lacking: fn(String) -> E,
    ) -> Result<T, E> {
        let known = self.answers().get(&question).map(T::deserialize);
        match known {
            Some(Ok(answer)) => Ok(answer),
            None if self.is_recording => {
                let answer = ask.await?;
                self.answers().insert(question, serde_json::to_value(&answer).unwrap_or_default());
                Ok(answer)
            }
            _ => Err(lacking(format!("the saved file has no answer to `{question}`"))),
        }
    }
}

impl Bus {
    /// A view that reads through a tape.
    #[must_use]
    pub fn taped(&self, tape: std::sync::Arc<Tape>) -> Self {
        Self { tape: Some(tape), ..self.clone() }
    }

    /// A bus of which there is only a tape.
    pub async fn from_tape(
        tape: std::sync::Arc<Tape>,
        epoch: u64,
        max_data_bytes: usize,
    ) -> Result<Self, BusError> {
        Ok(Self::offline(epoch, max_data_bytes).await?.taped(tape))
    }

    pub(crate) async fn read<T: Serialize + DeserializeOwned>(
        &self,
        question: impl FnOnce() -> String,
        ask: impl Future<Output = Result<T, BusError>>,
    ) -> Result<T, BusError> {
        match &self.tape {
            None => ask.await,
            Some(tape) => tape.answer(question(), ask, BusError::Invalid).await,
        }
    }

    pub(crate) fn check_writable(&self) -> Result<(), BusError> {
        self.tape
            .as_ref()
            .map_or(Ok(()), |_| Err(BusError::Invalid("a preview writes nothing".into())))
    }
}
