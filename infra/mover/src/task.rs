//! One attempt at a task that needs Kopia.

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use nix::unistd::{AccessFlags, access, geteuid};
use purser_kopia::{Access, Credentials, ErrorClass, Kopia, Setup, Storage};
use purser_mover_task::{
    CACHE_MOUNT, DATA_MOUNT, Depth, Failure, MIRROR_PREFIX, Moved, Operation, Outcome, Report,
    SCRATCH_MOUNT, Task,
};
use tokio::sync::watch;

use crate::{
    backup, find, handles, io_failure, listing, maintain, mirror, record, repository, restore,
    verify,
};

/// How long Kopia may go without progress.
pub const PATIENCE: Duration = Duration::from_secs(10 * 60);

/// A mover's surroundings.
#[derive(Clone)]
pub struct Mover {
    pub kopia: PathBuf,
    /// What mount paths are relative to: `/` in a pod, a folder on the stand-in node.
    pub mount_root: PathBuf,
    pub credentials: Credentials,
    /// Of the store that a repository is copied to.
    pub mirror_credentials: Credentials,
    pub patience: Duration,
    /// Changes while a backup or a restore runs.
    pub progress: watch::Sender<Moved>,
}

impl Mover {
    pub(crate) fn from_env(task: &Task) -> Self {
        let root = std::env::var_os("PURSER_MOUNT_ROOT").filter(|root| !root.is_empty());
        Self {
            kopia: "kopia".into(),
            mount_root: root.unwrap_or_else(|| "/".into()).into(),
            credentials: Credentials::from_env(&task.storage),
            mirror_credentials: match &task.operation {
                Operation::Mirror { storage, .. } => {
                    Credentials::from_env_with(MIRROR_PREFIX, storage)
                }
                _ => Credentials::default(),
            },
            patience: PATIENCE,
            progress: watch::Sender::default(),
        }
    }

    /// Makes one attempt at `task` and records how it went in `report`.
    pub async fn attempt(&self, task: &Task, report: &mut Report) {
        self.attempt_with(task, None, report).await;
    }

    /// [`Self::attempt`] in a pod, whose scratch volume goes with it. So what a restore has cached
    /// may stay there: deleting it would take a third as long as the restore. It is all encrypted.
    pub(crate) async fn attempt_in_pod(&self, task: &Task, report: &mut Report) {
        let scratch = self.mount(Path::new(SCRATCH_MOUNT)).ok();
        let cache = scratch.filter(|_| matches!(task.operation, Operation::Restore(_)));
        let cache = cache.and_then(|it| tempfile::tempdir_in(it).ok()).map(|it| it.keep());
        self.attempt_with(task, cache, report).await;
    }

    async fn attempt_with(&self, task: &Task, spare_cache: Option<PathBuf>, report: &mut Report) {
        let retry_since = report.started_at.filter(|_| report.attempts > 1);
        let mut warnings = Vec::new();
        let cache = self.lasting_cache(task).unwrap_or_else(|failure| {
            warnings.push(format!("the cache volume was not used: {}", failure.message));
            None
        });
        let result =
            self.perform(task, cache.clone().or(spare_cache), retry_since, &mut warnings).await;
        // Kopia blames the store for a damaged cache, and would do so at every attempt.
        if let (Some(cache), Err(Failure { class: ErrorClass::Unknown, .. })) = (cache, &result) {
            evict_all(&cache);
        }
        record(result, &warnings, report);
    }

    async fn perform(
        &self,
        task: &Task,
        lasting_cache: Option<PathBuf>,
        retry_since: Option<Timestamp>,
        warnings: &mut Vec<String>,
    ) -> Result<Outcome, Failure> {
        let scratch = self.mount(Path::new(SCRATCH_MOUNT))?;
        let scratch = tempfile::tempdir_in(&scratch).map_err(|e| io_failure(&scratch, &e))?;
        let setup = Setup {
            program: self.kopia.clone(),
            scratch: scratch.path().to_owned(),
            lasting_cache,
            storage: self.mounted(&task.storage)?,
            credentials: self.credentials.clone(),
            owner: task.owner.clone(),
            tuning: task.tuning.clone(),
            patience: self.patience,
        };
        let kopia = Kopia::new(setup.clone());
        let known_id = task.repository_id.as_deref();
        let open = |access| repository::open(&kopia, known_id, access);
        let data = || self.mount(Path::new(DATA_MOUNT));
        let tell = |moved| {
            self.progress.send_if_modified(|last| std::mem::replace(last, moved) != *last);
        };

        match &task.operation {
            Operation::Connect { create, epoch_min_seconds } => {
                let epoch_min = epoch_min_seconds.map(Duration::from_secs);
                repository::connect(&kopia, known_id, create.as_ref(), epoch_min, warnings).await
            }
            Operation::Backup(backup) => {
                open(Access::ReadWrite).await?;
                backup::save(&kopia, backup, &data()?, &tell, warnings).await
            }
            Operation::Delete(delete) => {
                open(Access::ReadWrite).await?;
                handles::delete(&kopia, delete, warnings).await
            }
            Operation::Pin { snapshots, pinned } => {
                open(Access::ReadWrite).await?;
                handles::pin(&kopia, snapshots, *pinned).await
            }
            Operation::List { after } => {
                open(Access::ReadOnly).await?;
                Ok(Outcome::Listed(listing::page(&kopia.list().await?, after.as_ref())))
            }
            Operation::Find(find) => {
                open(Access::ReadOnly).await?;
                find::choose(find, &kopia.list().await?)
            }
            Operation::Restore(restore) => {
                open(Access::ReadOnly).await?;
                restore::write(&kopia, restore, &data()?, retry_since, &tell, warnings).await
            }
            Operation::Verify(verify) => {
                open(Access::ReadOnly).await?;
                let volume = (verify.depth == Depth::Restore).then(data).transpose()?;
                verify::run(&kopia, verify, volume.as_deref(), scratch.path()).await
            }
            Operation::Maintain(maintain) => {
                open(Access::ReadWrite).await?;
                maintain::run(&kopia, &task.owner, maintain).await
            }
            Operation::Mirror { storage, known } => {
                let id = open(Access::ReadOnly).await?;
                let mirror = Kopia::new(Setup {
                    scratch: scratch.path().join("mirror"),
                    storage: self.mounted(storage)?,
                    credentials: self.mirror_credentials.clone(),
                    ..setup
                });
                mirror::copy(&kopia, &id, &mirror, known).await
            }
        }
    }

    fn mounted(&self, storage: &Storage) -> Result<Storage, Failure> {
        Ok(match storage {
            Storage::Filesystem { path } => Storage::Filesystem { path: self.mount(path)? },
            other => other.clone(),
        })
    }

    /// A warm cache hides damage in the store, so only work that moves data has one. What judges
    /// the repository reads the store itself.
    fn lasting_cache(&self, task: &Task) -> Result<Option<PathBuf>, Failure> {
        let moves_data = matches!(task.operation, Operation::Backup(_) | Operation::Restore(_));
        let is_hex = |id: &&String| id.bytes().all(|byte| byte.is_ascii_hexdigit());
        let id = task.repository_id.as_ref().filter(is_hex);
        let Some(id) = id.filter(|_| task.has_cache_volume && moves_data) else { return Ok(None) };
        // Kopia's cache files are private to the user that wrote them.
        let folder = self.mount(Path::new(CACHE_MOUNT))?.join(format!("{id}-{}", geteuid()));
        std::fs::create_dir_all(&folder)
            .and_then(|()| Ok(access(&folder, AccessFlags::W_OK)?))
            .map_err(|error| io_failure(&folder, &error))?;
        Ok(Some(folder))
    }

    /// The real path of a mount point. Kopia would back up a link rather than what it leads to.
    fn mount(&self, path: &Path) -> Result<PathBuf, Failure> {
        let path = self.mount_root.join(path.strip_prefix("/").unwrap_or(path));
        path.canonicalize().map_err(|error| io_failure(&path, &error))
    }
}

/// Removes only entries, as Kopia's own sweep does, so a mover that shares the cache goes on.
fn evict_all(cache: &Path) {
    for entry in walkdir::WalkDir::new(cache).into_iter().flatten() {
        if entry.file_type().is_file() && entry.path().extension().is_some_and(|it| it == "f") {
            std::fs::remove_file(entry.path()).ok();
        }
    }
}
