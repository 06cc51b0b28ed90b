//! A volume that never stops changing, its backups, and the proof that they restore.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use purser_mover_task::UID_TAG;
use purser_tests::*;
use tokio::time::{Instant, sleep, timeout};

use crate::backup_fixture::{Backups, Store};

const NAMESPACE: &str = "vault";
const FILES: usize = 4;
/// Between the starts of two backups, unless a fault waits for a mover.
const SPACING: Duration = Duration::from_secs(15);
const AT_ONCE: usize = 2;

/// One content of one file, and the times between which it may have been read.
struct Version {
    file: usize,
    seed: u64,
    from: Timestamp,
    until: Timestamp,
}

impl Version {
    fn bytes(&self) -> Vec<u8> {
        let mut rng = Rng::with_seed(self.seed);
        let mut bytes = vec![0; rng.usize(16..64 * 1024)];
        rng.fill(&mut bytes);
        bytes
    }
}

/// A Snapshot that was seen Succeeded. It read the volume between these times.
#[derive(Clone)]
struct Success {
    name: String,
    uid: String,
    created: Timestamp,
    seen: Timestamp,
}

#[derive(Debug)]
pub struct Outcomes {
    pub succeeded: usize,
    pub failed: usize,
}

pub struct Volume<'a> {
    backups: Backups<'a>,
    /// What the volume holds besides the files that change.
    constant: PathBuf,
    has_schedule: bool,
    versions: RefCell<Vec<Version>>,
    /// By Kopia's id. It keeps those that an etcd restore takes out of the cluster.
    successes: RefCell<BTreeMap<String, Success>>,
    failures: RefCell<BTreeSet<String>>,
    pub mover_wanted: Cell<bool>,
}

impl<'a> Volume<'a> {
    pub async fn create(stack: &'a TestStack, has_schedule: bool) -> Self {
        let backups = Backups::create(stack, NAMESPACE, Store::S3).await;
        if has_schedule {
            let spec = json!({"policyRef": {"name": "app"}, "schedule": {"cron": "* * * * *"}});
            backups.apply("SnapshotSchedule", "minutely", spec).await;
        }
        let constant = stack.new_folder("constant");
        folders::copy(&backups.source, &constant).must();
        let (versions, successes, failures, mover_wanted) = Default::default();
        let this =
            Self { backups, constant, has_schedule, versions, successes, failures, mover_wanted };
        (0..FILES).for_each(|file| this.replace(file, file as u64));
        this
    }

    pub async fn wait_for_repository(&self) {
        self.backups.wait_phase("Repository", "main", "Ready").await;
    }

    pub async fn keep_changing(&self, seed: u64) -> ! {
        let mut rng = Rng::with_seed(seed);
        loop {
            self.replace(rng.usize(..FILES), rng.u64(..));
            sleep(Duration::from_millis(250)).await;
        }
    }

    /// By a rename, so that a mover reads one version or another.
    fn replace(&self, file: usize, seed: u64) {
        let version = Version { file, seed, from: Timestamp::now(), until: Timestamp::MAX };
        let draft = self.constant.with_file_name("draft");
        fs::write(&draft, version.bytes()).must();
        fs::rename(draft, changing_file(&self.backups.source, file)).must();
        let mut versions = self.versions.borrow_mut();
        if let Some(last) = versions.iter_mut().rfind(|it| it.file == file) {
            last.until = Timestamp::now();
        }
        versions.push(version);
    }

    pub async fn keep_backing_up(&self) -> ! {
        let (mut due, mut number) = (Instant::now(), 0);
        loop {
            let step = async {
                let has_room = self.look().await?.len() < AT_ONCE;
                if has_room && (self.mover_wanted.get() || Instant::now() >= due) {
                    number += 1;
                    let snapshot = json!({
                        "apiVersion": "kopiur.home-operations.com/v1alpha1",
                        "kind": "Snapshot",
                        "metadata": {"namespace": NAMESPACE, "name": format!("backup-{number}")},
                        "spec": {"policyRef": {"name": "app"}},
                    });
                    self.backups.stack.cluster().create(&snapshot).await?;
                    due = Instant::now() + SPACING;
                }
                anyhow::Ok(())
            };
            _ = timeout(Duration::from_secs(5), step).await;
            sleep(Duration::from_secs(1)).await;
        }
    }

    /// Notes how Snapshots have ended, and gives those that have not.
    async fn look(&self) -> anyhow::Result<Vec<Value>> {
        let mut open = Vec::new();
        for snapshot in self.backups.stack.cluster().list("Snapshot", NAMESPACE).await? {
            let of_metadata = |field: &str| text(&snapshot["metadata"][field]);
            match snapshot["status"]["phase"].as_str() {
                Some("Succeeded") => {
                    let success = Success {
                        name: of_metadata("name"),
                        uid: of_metadata("uid"),
                        created: of_metadata("creationTimestamp").parse()?,
                        seen: Timestamp::now(),
                    };
                    self.successes.borrow_mut().entry(kopia_id(&snapshot)).or_insert(success);
                }
                Some("Failed") => {
                    if self.failures.borrow_mut().insert(of_metadata("uid")) {
                        println!("{}: {}", of_metadata("name"), snapshot["status"]["failure"]);
                    }
                }
                Some("Discovered") => {}
                _ => open.push(snapshot),
            }
        }
        Ok(open)
    }

    /// After the last fault: every Snapshot ends, new ones work, and all that Succeeded restore.
    pub async fn finish(&self) -> Outcomes {
        if self.has_schedule {
            self.wait_for_a_slot().await;
        }
        eventually("every Snapshot to end", async || {
            let open = self.look().await?;
            ensure!(open.is_empty(), "{:#}", json!(open));
            Ok(())
        })
        .await;
        let (succeeded, failed) = (self.successes.borrow().len(), self.failures.borrow().len());
        self.backups.back_up("after-all").await;
        self.look().await.must();
        self.restore_all().await;
        Outcomes { succeeded, failed }
    }

    /// Its timer is on the bus, and must have outlived all that happened there.
    async fn wait_for_a_slot(&self) {
        let since = Timestamp::now();
        eventually("the schedule's next backup", async || {
            self.look().await?;
            let is_next = |it: &Success| it.name.starts_with("minutely") && it.created >= since;
            self.successes.borrow().values().any(is_next).then_some(()).context("there is none")
        })
        .await;
        let suspended = json!({"spec": {"schedule": {"suspend": true}}});
        self.backups.patch("SnapshotSchedule", "minutely", suspended).await;
    }

    /// By a Restore where the Snapshot still exists, and otherwise by plain Kopia.
    async fn restore_all(&self) {
        let (stack, kopia) = (self.backups.stack, self.backups.kopia().await);
        let (saved, successes) = (kopia.snapshots().await.must(), self.successes.take());
        let snapshots = stack.list("Snapshot", NAMESPACE).await;
        let restore = async |(id, success): (&String, &Success)| {
            let tag = format!("tag:{UID_TAG}");
            let own = saved.iter().filter(|it| it["tags"][&tag] == success.uid.as_str());
            assert_eq!(Vec::from_iter(own.map(|it| text(&it["id"]))), [id.as_str()]);
            let is_it = |it: &Value| {
                it["metadata"]["uid"] == success.uid.as_str()
                    && it["status"]["phase"] == "Succeeded"
            };
            let folder = if snapshots.iter().any(is_it) {
                let source = json!({"snapshotRef": {"name": success.name}});
                self.backups.start_restore(&success.name, source).await;
                self.backups.wait_restored(&success.name).await
            } else {
                let folder = stack.new_folder("restored");
                kopia.restore(id, &folder).await.must();
                folder
            };
            self.assert_right_bytes(success, &folder);
        };
        run_some_at_once(3, successes.iter().map(restore)).await;
    }

    /// Each file is as it was at some time while the Snapshot ran.
    fn assert_right_bytes(&self, success: &Success, folder: &Path) {
        for file in 0..FILES {
            let restored = fs::read(changing_file(folder, file)).must();
            let fits = |it: &Version| {
                it.file == file
                    && it.from <= success.seen
                    && it.until >= success.created
                    && it.bytes() == restored
            };
            assert!(self.versions.borrow().iter().any(fits), "file {file} of {}", success.name);
            fs::remove_file(changing_file(folder, file)).must();
        }
        assert_same_folders(&self.constant, folder);
    }
}

fn changing_file(folder: &Path, file: usize) -> PathBuf {
    folder.join(format!("changing-{file}"))
}

fn kopia_id(snapshot: &Value) -> String {
    text(&snapshot["status"]["snapshot"]["kopiaSnapshotID"])
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().into()
}
