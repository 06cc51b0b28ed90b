//! Decides which call goes next, what strikes it, and when time passes.

use std::sync::{Arc, mpsc};

use jiff::{SignedDuration, Timestamp};
use purser_bus::streams::next_epoch;
use tokio::{sync::Notify, task::JoinHandle};

use crate::{
    Check, Sabotage,
    api::Change,
    bus::{self, Streams},
    faults::Fault,
    port::{Call, Fate, Nature, Port, ProcessId},
    process::Role,
    verdict::Verdict,
    world::World,
};

/// Races are lost at writes, so faults strike those this much more often than reads.
const WRITE_WEIGHT: u32 = 10;
const MAX_CALM_STEPS: usize = 100_000;
/// In milliseconds: shorter than the wait for an acknowledgement, longer, and longer than a slot.
const PAUSES: [i64; 4] = [20_000, 120_000, 300_000, 3_600_000];
/// A session notices a wipe within this many milliseconds.
const EPOCH_CHECK: i64 = 3000;

/// The people who use the cluster, and what they are owed.
pub trait Scenario {
    /// Two copies of each run.
    const FUNCTIONS: &[Role];
    /// The number of steps in each storm. A calm follows each.
    const STORMS: &[usize];
    /// In one of how many steps a user acts: while purser is busy, and while it is idle.
    const PACE: (u32, u32);
    /// How the labels of some calls begin, at which a pause is most dangerous.
    const WEAK_SPOTS: &[&str];

    fn act(&mut self, world: &mut World);

    /// Checks a step. `actor` made the changes, or else a user did.
    fn watch(&mut self, world: &mut World, actor: Option<ProcessId>, changes: &[Change])
    -> Verdict;

    /// Ends what users broke. All processes run from `awake` on. Says when all must be well.
    fn calm(&mut self, world: &mut World, awake: Timestamp) -> Timestamp;

    fn judge(&mut self, world: &mut World) -> Verdict;
}

/// The place of a process, which outlives it.
struct Seat {
    role: Role,
    id: ProcessId,
    /// `None` while it is down.
    task: Option<JoinHandle<()>>,
    /// It is paused or down until then.
    resumes: Timestamp,
    /// When it notices that the bus was wiped.
    ends: Option<Timestamp>,
}

pub struct Scheduler<'a, S> {
    scenario: S,
    world: &'a mut World,
    seats: Vec<Seat>,
    /// In an order that does not depend on that of any hash map in the product.
    calls: Vec<Call>,
    channel: (mpsc::Sender<Call>, mpsc::Receiver<Call>),
    /// Tells that every task waits.
    parked: Arc<Notify>,
    /// The weak spot of this history, and how often it has been hit. Chance alone would seldom do.
    aim: (&'static str, u32),
    /// A user often acts right after a pause, to change what the paused process has read.
    has_paused: bool,
}

impl<'a, S: Scenario> Scheduler<'a, S> {
    pub fn play(scenario: S, world: &'a mut World) -> Verdict {
        let parked = Arc::new(Notify::new());
        let on_park = parked.clone();
        // Without a driver for I/O, nothing can reach a network.
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().on_thread_park(move || on_park.notify_waiters());
        let roles = [&[Role::Kubernetes, Role::Watcher], S::FUNCTIONS, S::FUNCTIONS].concat();
        let seat = |(id, role)| Seat { role, id, task: None, resumes: world.now(), ends: None };
        let seats = roles.into_iter().enumerate().map(seat).collect();
        let spot =
            world.sabotage.and_then(Sabotage::weak_spot).unwrap_or(world.pick(S::WEAK_SPOTS));
        let (calls, channel, aim) = (Vec::new(), mpsc::channel(), (spot, 0));
        let scheduler =
            Self { scenario, world, seats, calls, channel, parked, aim, has_paused: false };
        runtime.build().expect("a runtime starts").block_on(scheduler.run())
    }

    async fn run(mut self) -> Verdict {
        for steps in S::STORMS {
            self.storm(*steps).await?;
            self.calm().await?;
            self.scenario.judge(self.world)?;
        }
        Ok(())
    }

    async fn storm(&mut self, steps: usize) -> Verdict {
        self.world.is_stormy = true;
        let (busy_pace, idle_pace) = S::PACE;
        for _ in 0..steps {
            let is_busy = self.step().await?;
            let pace = if is_busy { busy_pace } else { idle_pace };
            if self.world.one_in(if std::mem::take(&mut self.has_paused) { 2 } else { pace }) {
                self.scenario.act(self.world);
                self.review(None)?;
            } else if !is_busy && let Some(next) = self.next_deadline() {
                self.world.advance_to(next);
            }
            if self.world.strikes(Fault::WipedBus) {
                self.wipe();
            }
        }
        Ok(())
    }

    async fn calm(&mut self) -> Verdict {
        self.world.is_stormy = false;
        self.world.note(|| "CALM".into());
        let awake = self.seats.iter().map(|it| it.resumes).fold(self.world.now(), Timestamp::max);
        let end = self.scenario.calm(self.world, awake);
        self.review(None)?;
        for _ in 0..MAX_CALM_STEPS {
            if !self.step().await? {
                let Some(next) = self.next_deadline().filter(|next| *next <= end) else {
                    return Ok(());
                };
                self.world.advance_to(next);
            }
        }
        Check::WorkEnds.fails(format!("purser is still busy after {MAX_CALM_STEPS} calm steps"))
    }

    /// Lets one call go on. Says whether any could.
    async fn step(&mut self) -> Result<bool, crate::Violation> {
        bus::fire_timers(self.world);
        self.tend_processes();
        self.gather_calls().await;
        let (world, now) = (&*self.world, self.world.now());
        let is_ready = |call: &Call| {
            call.not_before <= now
                && self.seats[self.seat_of(call.process)].resumes <= now
                && call.condition.as_ref().is_none_or(|holds| holds(world))
        };
        let ready = Vec::from_iter((0..self.calls.len()).filter(|at| is_ready(&self.calls[*at])));
        if ready.is_empty() {
            return Ok(false);
        }
        let call = self.calls.remove(self.world.pick(&ready));
        let process = call.process;
        self.world.advance_to(now + SignedDuration::from_millis(1));
        self.world.count("steps");
        self.perform(call);
        self.review(Some(process))?;
        Ok(true)
    }

    async fn gather_calls(&mut self) {
        self.parked.notified().await;
        for call in self.channel.1.try_iter() {
            let place = (call.process, &call.label);
            let at = self.calls.partition_point(|it| (it.process, &it.label) <= place);
            self.calls.insert(at, call);
        }
        self.calls.retain(|call| call.caller.strong_count() > 0);
    }

    fn perform(&mut self, call: Call) {
        let seat = self.seat_of(call.process);
        let role = self.seats[seat].role;
        self.world.note(|| format!("{role:?}#{} {}", call.process, call.label));
        let weight = match call.nature {
            _ if role == Role::Kubernetes => 0,
            Nature::Write => WRITE_WEIGHT,
            Nature::Read | Nature::Sure => 1,
        };
        let may_fail = call.nature != Nature::Sure && role != Role::Watcher;
        let (spot, hits) = self.aim;
        if self.world.is_stormy && call.label.starts_with(spot) && self.world.one_in(2 + hits) {
            self.aim.1 += 1;
            self.world.count("aimed pauses");
            return self.pause(seat, call);
        }
        let mut strikes = |fault| self.world.strikes_with(fault, weight);
        if strikes(Fault::Crash) {
            self.stop(seat);
        } else if strikes(Fault::Pause) {
            self.pause(seat, call);
        } else if strikes(Fault::SlowCall) {
            let not_before = self.world.within(1..10_000);
            self.put_back(Call { not_before, ..call });
        } else if may_fail && strikes(Fault::FailedCall) {
            (call.effect)(self.world, Fate::Fail)();
        } else if may_fail && strikes(Fault::LostAnswer) {
            (call.effect)(self.world, Fate::LoseAnswer)();
        } else {
            (call.effect)(self.world, Fate::Succeed)();
        }
    }

    fn pause(&mut self, seat: usize, mut call: Call) {
        if self.world.one_in(3) {
            let answer = (call.effect)(self.world, Fate::Succeed);
            (call.label, call.nature) = (format!("hears of: {}", call.label), Nature::Sure);
            call.condition = None;
            call.effect = Box::new(|_, _| answer);
        }
        self.has_paused = true;
        let longest = self.world.pick(&PAUSES);
        let seat = &mut self.seats[seat];
        seat.resumes = self.world.within(1..longest);
        seat.ends = seat.ends.map(|_| seat.resumes);
        self.world.note(|| format!("  paused until {}", seat.resumes.strftime("%T")));
        bus::release(self.world, seat.id);
        self.put_back(call);
    }

    fn put_back(&mut self, call: Call) {
        _ = self.channel.0.send(call);
    }

    fn stop(&mut self, seat: usize) {
        let seat = &mut self.seats[seat];
        seat.task.take().inspect(|task| task.abort());
        (seat.resumes, seat.ends) = (self.world.within(200..5000), None);
        bus::release(self.world, seat.id);
    }

    /// Sessions of the old epoch go on for a moment, and their calls reach the new streams.
    fn wipe(&mut self) {
        let now = self.world.now();
        self.world.streams = Streams::new(next_epoch(Some(self.world.streams.epoch), now));
        for seat in self.seats.iter_mut().filter(|it| it.role != Role::Kubernetes) {
            let delay = SignedDuration::from_millis(self.world.random.i64(1..EPOCH_CHECK));
            seat.ends = seat.task.as_ref().map(|_| seat.resumes.max(now) + delay);
        }
    }

    fn tend_processes(&mut self) {
        let (now, count) = (self.world.now(), self.seats.len());
        let exited = std::mem::take(&mut self.world.exited);
        for index in 0..count {
            let seat = &mut self.seats[index];
            if exited.contains(&seat.id) || seat.ends.is_some_and(|ends| ends <= now) {
                self.stop(index);
            } else if seat.task.is_none() && seat.resumes <= now {
                seat.id += count;
                let port = Port { process: seat.id, calls: self.channel.0.clone() };
                let session = seat.role.run(port, self.world.streams.epoch, S::FUNCTIONS);
                seat.task = Some(tokio::spawn(session));
            } else {
                assert!(
                    !seat.task.as_ref().is_some_and(JoinHandle::is_finished),
                    "a task panicked"
                );
            }
        }
    }

    fn review(&mut self, actor: Option<ProcessId>) -> Verdict {
        let (changes, now) = (self.world.api.take_journal(), self.world.now());
        if !changes.is_empty() {
            let paused = self.seats.iter().filter(|it| it.resumes > now).map(|it| it.id);
            let slow = self.calls.iter().filter(|it| it.not_before > now).map(|it| it.process);
            self.world.held_up = paused.chain(slow).collect();
        }
        for change in &changes {
            self.world.note(|| format!("  {change}"));
        }
        if let Some(cause) = self.world.dead_letters.pop() {
            return Check::NoDeadLetter.fails(cause);
        }
        self.scenario.watch(self.world, actor, &changes)
    }

    fn next_deadline(&self) -> Option<Timestamp> {
        let seats = self.seats.iter().flat_map(|it| it.ends.into_iter().chain([it.resumes]));
        let all = seats.chain(self.calls.iter().map(|it| it.not_before));
        all.chain(self.world.streams.deadlines()).filter(|at| *at > self.world.now()).min()
    }

    fn seat_of(&self, process: ProcessId) -> usize {
        process % self.seats.len()
    }
}
