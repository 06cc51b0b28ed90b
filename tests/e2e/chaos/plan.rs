//! The faults of a run, from its seed alone.

use std::time::Duration;

use fastrand::Rng;

use super::sinks::Sink;

/// The faults of a round begin within this time.
const WINDOW: Duration = Duration::from_secs(10);

pub struct Form {
    pub sinks: &'static [Sink],
    /// How many names the objects have among them.
    pub names: usize,
    pub rounds: usize,
    pub count_of: fn(Kind) -> usize,
    pub longest_hold: Duration,
    /// One sink is down for at least this long, and for this many rounds.
    pub outage: Duration,
    pub outage_rounds: usize,
    pub least_changes: usize,
    pub least_backups: usize,
    /// Its slots are a minute apart.
    pub has_schedule: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Victim {
    Purser,
    /// The purser that holds the Lease.
    Watcher,
    NatsNode,
    ApiServer,
    Etcd,
    Controllers,
    Sink,
    Mover,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Sigkill(Victim),
    Sigstop(Victim),
    NatsLeaderLoss,
    /// The API server is down while etcd forgets its history.
    Compaction,
    SinkOutage,
    FullDisk,
    StorageLimit,
    EtcdRestore,
}

impl Kind {
    pub fn all() -> Vec<Self> {
        use {Kind::*, Victim::*};
        let victims = [Purser, Watcher, NatsNode, ApiServer, Etcd, Controllers, Sink, Mover];
        let others = [NatsLeaderLoss, Compaction, SinkOutage, FullDisk, StorageLimit, EtcdRestore];
        [&victims.map(Sigkill)[..], &victims.map(Sigstop), &others].concat()
    }

    /// What stops everything for long is rare, so that work gets done between the faults.
    pub fn usual_count(self) -> usize {
        use {Kind::*, Victim::*};
        match self {
            Sigkill(Purser) | Sigstop(Purser) => 30,
            Sigkill(Sink) | Sigstop(Sink) => 20,
            Sigkill(NatsNode | Watcher) | Sigstop(NatsNode) | NatsLeaderLoss => 12,
            Sigkill(Mover | Etcd) | Sigstop(Mover | Etcd | ApiServer) => 7,
            Sigkill(ApiServer | Controllers) | Sigstop(Controllers | Watcher) => 4,
            Compaction | FullDisk | StorageLimit | EtcdRestore => 3,
            SinkOutage => 1,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub kind: Kind,
    /// After the start of the round, or later if another fault has the victim.
    pub delay: Duration,
    /// How long it lasts, once it has taken effect.
    pub hold: Duration,
    /// Picks among the victims of the kind.
    pub pick: usize,
    pub sink: Sink,
}

#[derive(Clone, Debug, Default)]
pub struct Round {
    pub faults: Vec<Fault>,
    /// Through the whole round, and its judging.
    pub sink_down: Option<Sink>,
}

pub fn rounds(form: &Form, kinds: &[Kind], seed: u64) -> Vec<Round> {
    let mut rng = Rng::with_seed(seed);
    let mut rounds = vec![Round::default(); form.rounds];
    // MinIO holds the backups too, and they are to go on.
    let down = rng.choice(Vec::from_iter(form.sinks.iter().filter(|it| **it != Sink::S3)));
    let first = rng.usize(..form.rounds - form.outage_rounds);
    for round in &mut rounds[first..first + form.outage_rounds] {
        round.sink_down = down.copied();
    }
    let kinds = kinds.iter().filter(|kind| **kind != Kind::SinkOutage);
    let mut deck = Vec::from_iter(kinds.flat_map(|kind| vec![*kind; (form.count_of)(*kind)]));
    rng.shuffle(&mut deck);
    for (number, kind) in deck.into_iter().enumerate() {
        let round = &mut rounds[number % form.rounds];
        let up = Vec::from_iter(form.sinks.iter().filter(|it| Some(**it) != round.sink_down));
        round.faults.push(Fault {
            kind,
            delay: WINDOW.mul_f32(rng.f32()),
            hold: form.longest_hold.mul_f32(rng.f32().max(0.1)),
            pick: rng.usize(..1 << 16),
            sink: *rng.choice(up).unwrap(),
        });
    }
    rounds
}
