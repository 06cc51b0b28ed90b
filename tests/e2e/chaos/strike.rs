//! Causes each fault, makes sure that it took effect, and ends it as an administrator would.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use purser_stack::{Frozen, NatsCluster, NatsNode, wait};
use purser_tests::*;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::backups::Volume;
use super::plan::{Fault, Kind, Victim};
use super::sinks::{Sink, Sinks};

const COPIES: usize = 3;
/// `None` is the cluster's own leader.
const LEADERS: [Option<&str>; 4] = [None, Some("CONTROL"), Some("OBJECTS"), Some("ROWS")];

/// All that can be struck.
pub struct Arena<'a> {
    /// Each runs every function and the watcher.
    pub pursers: Vec<Purser>,
    pub bus: NatsCluster,
    pub sinks: &'a Sinks<'a>,
    stack: &'a TestStack,
    volume: &'a Volume<'a>,
    turns: Turns,
    /// Oldest first.
    etcd_snapshots: RefCell<Vec<PathBuf>>,
    outage: Cell<Option<(Sink, Instant)>>,
    struck: RefCell<BTreeMap<Kind, usize>>,
}

/// Faults overlap, but each victim has one at a time.
#[derive(Default)]
struct Turns {
    pursers: [Mutex<()>; COPIES],
    nats_nodes: [Mutex<()>; NatsCluster::SIZE],
    /// Its programs exit if they start without each other.
    control_plane: Mutex<()>,
    sinks: [Mutex<()>; 5],
    movers: Mutex<()>,
}

impl<'a> Arena<'a> {
    pub async fn start(stack: &'a TestStack, sinks: &'a Sinks<'a>, volume: &'a Volume<'a>) -> Self {
        let bus = stack.inner().start_nats_cluster().await.must();
        let pursers = Vec::from_iter((0..COPIES).map(|_| {
            let purser =
                stack.purser(&["--stream-replicas=3", "--ack-wait=3s", "--max-backoff=2s"]);
            purser.env("PURSER_NATS_URL", bus.urls())
        }));
        try_join_all(pursers.iter().map(Purser::start)).await.must();
        let (turns, etcd_snapshots, outage, struck) = Default::default();
        Self { pursers, bus, sinks, stack, volume, turns, etcd_snapshots, outage, struck }
    }

    pub fn struck(&self) -> BTreeMap<Kind, usize> {
        self.struck.borrow().clone()
    }

    fn count(&self, kind: Kind) {
        *self.struck.borrow_mut().entry(kind).or_default() += 1;
    }

    /// Nothing restarts a purser here, so that no fault may end one but the signal meant for it.
    pub async fn watch_for_crashes(&self) -> ! {
        loop {
            for (purser, turn) in self.pursers.iter().zip(&self.turns.pursers) {
                if turn.try_lock().is_ok() {
                    assert_eq!(purser.exit_status(), None, "a purser ended by itself");
                }
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    pub async fn save_etcd(&self) {
        let file = self.stack.new_folder("etcd").join("snapshot");
        self.stack.api_server().etcd().save(&file).await.must();
        self.etcd_snapshots.borrow_mut().push(file);
    }

    /// Begins, keeps or ends the outage of a sink, which lasts for at least `length`.
    pub async fn keep_down(&self, wanted: Option<Sink>, length: Duration) {
        match (self.outage.get(), wanted) {
            (None, Some(sink)) => {
                self.sinks.freeze(sink).kill();
                self.outage.set(Some((sink, Instant::now())));
            }
            (Some((sink, since)), None) => {
                let _turn = self.turns.sinks[sink as usize].lock().await;
                sleep_until(since + length).await;
                println!("        {sink:?} was down for {} s", since.elapsed().as_secs());
                self.sinks.revive(sink).await;
                self.outage.set(None);
                self.count(Kind::SinkOutage);
            }
            _ => {}
        }
    }

    pub async fn strike(&self, fault: &Fault) {
        sleep(fault.delay).await;
        match fault.kind {
            Kind::Sigkill(victim) | Kind::Sigstop(victim) => self.signal(fault, victim).await,
            Kind::NatsLeaderLoss | Kind::FullDisk | Kind::StorageLimit => {
                let mut turns = Vec::new();
                for node in &self.turns.nats_nodes {
                    turns.push(node.lock().await);
                }
                let leader = self.bus.leader(LEADERS[fault.pick % LEADERS.len()]).await.must();
                match fault.kind {
                    Kind::NatsLeaderLoss => hit_node(fault, leader).await,
                    Kind::FullDisk => self.fill_disks(fault).await,
                    _ => self.limit_storage(fault).await,
                }
            }
            Kind::Compaction | Kind::EtcdRestore => {
                let _turn = self.turns.control_plane.lock().await;
                announce(fault, "");
                match fault.kind {
                    Kind::Compaction => self.compact(fault).await,
                    _ => self.restore_etcd().await,
                }
            }
            Kind::SinkOutage => panic!("an outage spans rounds"),
        }
        self.count(fault.kind);
    }

    async fn signal(&self, fault: &Fault, victim: Victim) {
        let (turns, api_server) = (&self.turns, self.stack.api_server());
        match victim {
            Victim::Purser => {
                let _turn = turns.pursers[fault.pick % COPIES].lock().await;
                hit_purser(fault, &self.pursers[fault.pick % COPIES]).await;
            }
            Victim::Watcher => self.hit_watcher(fault).await,
            Victim::NatsNode => {
                let _turn = turns.nats_nodes[fault.pick % NatsCluster::SIZE].lock().await;
                hit_node(fault, &self.bus.nodes()[fault.pick % NatsCluster::SIZE]).await;
            }
            Victim::ApiServer => {
                let _turn = turns.control_plane.lock().await;
                if hit(fault, "", [api_server.freeze().must()]).await {
                    api_server.stop();
                    api_server.start().await.must();
                }
            }
            Victim::Etcd => {
                let _turn = turns.control_plane.lock().await;
                if hit(fault, "", [api_server.etcd().freeze().must()]).await {
                    api_server.etcd().stop();
                    api_server.etcd().start().await.must();
                }
            }
            Victim::Controllers => {
                let _turn = turns.control_plane.lock().await;
                if hit(fault, "", [self.stack.inner().controllers().must().freeze().must()]).await {
                    self.restart_controllers().await;
                }
            }
            Victim::Sink => {
                let _turn = turns.sinks[fault.sink as usize].lock().await;
                if hit(fault, &format!("{:?}", fault.sink), [self.sinks.freeze(fault.sink)]).await {
                    self.sinks.revive(fault.sink).await;
                }
            }
            Victim::Mover => {
                let _turn = turns.movers.lock().await;
                hit(fault, "", self.catch_movers(fault).await).await;
            }
        }
    }

    async fn watcher(&self) -> anyhow::Result<usize> {
        let lease = self.stack.cluster().get("Lease", PURSER_NAMESPACE, "purser-watcher").await?;
        let holder = lease["spec"]["holderIdentity"].as_str().unwrap_or_default();
        let holds = |purser: &Purser| holder.ends_with(&purser.address().to_string());
        self.pursers.iter().position(holds).context("nobody holds the Lease")
    }

    /// A stopped watcher wakes only once it has a successor.
    async fn hit_watcher(&self, fault: &Fault) {
        let number = eventually("a watcher", async || self.watcher().await).await;
        let _turn = self.turns.pursers[number].lock().await;
        if fault.kind == Kind::Sigkill(Victim::Watcher) {
            return hit_purser(fault, &self.pursers[number]).await;
        }
        announce(fault, &self.pursers[number].address().to_string());
        let _frozen = self.pursers[number].freeze().must();
        eventually("another watcher", async || {
            ensure!(self.watcher().await? != number, "the stopped one has the Lease");
            Ok(())
        })
        .await;
        sleep(fault.hold).await;
    }

    /// All that run, at some point in the first second of a backup.
    async fn catch_movers(&self, fault: &Fault) -> Vec<Frozen> {
        let node = self.stack.node();
        // No backup starts before the round's other faults let it.
        wait::within(wait::patience() * 3, "a mover", async || {
            self.volume
                .mover_wanted
                .set(!node.running_pods().iter().any(|pod| pod.contains("backup")));
            ensure!(!self.volume.mover_wanted.get(), "none runs");
            sleep(Duration::from_millis(fault.pick as u64 % 800)).await;
            Some(node.freeze_pods()?).filter(|it| !it.is_empty()).context("it has finished")
        })
        .await
        .must()
    }

    /// nats-server stops writing for good after such an error, so it is restarted too.
    async fn fill_disks(&self, fault: &Fault) {
        announce(fault, "");
        let nodes = self.bus.nodes();
        let errors = || -> usize {
            nodes.iter().map(|node| node.log().matches("no space left on device").count()).sum()
        };
        let before = errors();
        eventually("a write that finds the disk full", async || {
            nodes.iter().try_for_each(|node| node.disk().unwrap().fill())?;
            ensure!(errors() > before, "none has failed");
            Ok(())
        })
        .await;
        sleep(fault.hold).await;
        for node in nodes {
            node.stop();
            node.disk().unwrap().make_room().must();
        }
        join_all(nodes.iter().map(async |node| node.start().await.must())).await;
    }

    async fn limit_storage(&self, fault: &Fault) {
        announce(fault, "");
        let refusals = || -> usize {
            self.pursers.iter().map(|it| it.log().matches("limits exceeded").count()).sum()
        };
        let before = refusals();
        self.bus.nodes().iter().for_each(|node| node.limit_storage(Some(1)).must());
        eventually("a write that JetStream refuses", async || {
            ensure!(refusals() > before, "there is none");
            Ok(())
        })
        .await;
        sleep(fault.hold).await;
        self.bus.nodes().iter().for_each(|node| node.limit_storage(None).must());
    }

    async fn compact(&self, fault: &Fault) {
        let api_server = self.stack.api_server();
        api_server.stop();
        api_server.etcd().compact().await.must();
        sleep(fault.hold).await;
        api_server.start().await.must();
    }

    /// To the start of the round before. purser is told nothing, and is not restarted.
    async fn restore_etcd(&self) {
        let (api_server, cluster) = (self.stack.api_server(), self.stack.cluster());
        let marker = async || cluster.apply_secret("default", "since-the-snapshot", &[]).await;
        eventually("a write to lose", marker).await;
        let snapshot = self.etcd_snapshots.borrow().iter().rev().take(2).next_back().cloned();
        self.stack.inner().controllers().must().stop();
        api_server.stop();
        api_server.etcd().restore(&snapshot.unwrap()).await.must();
        api_server.start().await.must();
        self.restart_controllers().await;
        assert_eq!(self.stack.find("Secret", "default", "since-the-snapshot").await, None);
    }

    /// Returns once they work, as the next fault may take the API server away.
    async fn restart_controllers(&self) {
        let (controllers, cluster) =
            (self.stack.inner().controllers().must(), self.stack.cluster());
        controllers.stop();
        let account = async || cluster.delete("ServiceAccount", "default", "default").await;
        eventually("the removal of what they make", account).await;
        controllers.spawn().must();
        self.stack.wait_for(("ServiceAccount", "default", "default"), "its return", |_| true).await;
    }
}

fn announce(fault: &Fault, victim: &str) {
    let now = jiff::Timestamp::now().strftime("%T%.3f");
    println!("        {now} {:?} {victim}", fault.kind);
}

/// Keeps the victims stopped, or dead, for as long as the fault lasts. Says whether they are dead.
async fn hit(fault: &Fault, name: &str, victims: impl IntoIterator<Item = Frozen>) -> bool {
    announce(fault, name);
    let (mut victims, kills) = (Vec::from_iter(victims), !matches!(fault.kind, Kind::Sigstop(_)));
    if kills {
        victims.drain(..).for_each(Frozen::kill);
    }
    sleep(fault.hold).await;
    kills
}

async fn hit_purser(fault: &Fault, purser: &Purser) {
    if hit(fault, &purser.address().to_string(), [purser.freeze().must()]).await {
        purser.kill();
        purser.spawn().must();
    }
}

async fn hit_node(fault: &Fault, node: &NatsNode) {
    if hit(fault, &node.url(), [node.freeze().must()]).await {
        node.stop();
        node.start().await.must();
    }
}
