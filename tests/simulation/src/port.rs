//! How a process reaches the world: by calls, each of which waits for the scheduler.

use std::sync::{Arc, Weak, mpsc};

use jiff::Timestamp;
use tokio::sync::oneshot;

use crate::world::World;

/// A process that starts again has a new one.
pub type ProcessId = usize;

/// Wakes the caller.
pub type Answer = Box<dyn FnOnce() + Send>;
type Condition = Box<dyn Fn(&World) -> bool + Send>;
type Effect = Box<dyn FnOnce(&mut World, Fate) -> Answer + Send>;

pub struct Call {
    pub process: ProcessId,
    pub label: String,
    pub nature: Nature,
    pub not_before: Timestamp,
    pub condition: Option<Condition>,
    pub effect: Effect,
    /// It dangles once nobody waits for the answer.
    pub caller: Weak<()>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Nature {
    Read,
    Write,
    /// It cannot fail.
    Sure,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Succeed,
    Fail,
    LoseAnswer,
}

/// The call may or may not have taken effect.
pub struct NoAnswer;

#[derive(Clone)]
pub struct Port {
    pub process: ProcessId,
    pub calls: mpsc::Sender<Call>,
}

impl Port {
    pub async fn call<T: Send + 'static>(
        &self,
        label: String,
        nature: Nature,
        effect: impl FnOnce(&mut World) -> T + Send + 'static,
    ) -> Result<T, NoAnswer> {
        self.send(label, nature, Timestamp::MIN, None, effect).await
    }

    /// A call that cannot fail.
    pub async fn act<T: Send + 'static>(
        &self,
        label: String,
        effect: impl FnOnce(&mut World) -> T + Send + 'static,
    ) -> T {
        self.act_at(Timestamp::MIN, label, effect).await
    }

    pub async fn act_at<T: Send + 'static>(
        &self,
        time: Timestamp,
        label: String,
        effect: impl FnOnce(&mut World) -> T + Send + 'static,
    ) -> T {
        let answer = self.send(label, Nature::Sure, time, None, effect).await;
        answer.ok().expect("a sure call has an answer")
    }

    pub async fn act_when<T: Send + 'static>(
        &self,
        condition: impl Fn(&World) -> bool + Send + 'static,
        label: String,
        effect: impl FnOnce(&mut World) -> T + Send + 'static,
    ) -> T {
        let condition: Condition = Box::new(condition);
        let answer = self.send(label, Nature::Sure, Timestamp::MIN, Some(condition), effect).await;
        answer.ok().expect("a sure call has an answer")
    }

    /// Ends the session, so that the process starts again.
    pub async fn exit<T>(&self) -> T {
        let process = self.process;
        self.act("ends its session".into(), move |world| world.exited.push(process)).await;
        std::future::pending().await
    }

    async fn send<T: Send + 'static>(
        &self,
        label: String,
        nature: Nature,
        not_before: Timestamp,
        condition: Option<Condition>,
        effect: impl FnOnce(&mut World) -> T + Send + 'static,
    ) -> Result<T, NoAnswer> {
        let ((sender, receiver), waiting) = (oneshot::channel(), Arc::new(()));
        let effect: Effect = Box::new(move |world, fate| {
            let result = (fate != Fate::Fail).then(|| effect(world));
            let result = result.filter(|_| fate == Fate::Succeed).ok_or(NoAnswer);
            Box::new(move || _ = sender.send(result))
        });
        let (process, caller) = (self.process, Arc::downgrade(&waiting));
        _ = self.calls.send(Call { process, label, nature, not_before, condition, effect, caller });
        match receiver.await {
            Ok(result) => result,
            // The process has been killed.
            Err(_) => std::future::pending().await,
        }
    }
}
