//! Writing one snapshot, or a part of it, into a folder, and checking that all of it arrived.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use purser_kopia::{EntryKind, ErrorClass, Kopia, Node, Progress, RestoreFlags};
use purser_mover_task::{Failure, Moved, Outcome, Restore};

use crate::handles::Index;
use crate::selection::Selection;
use crate::target::{PLACEHOLDER, Target};
use crate::{io_failure, target};

/// An atomic write adds up to ten digits to a name, and a name has at most 255 bytes.
const LONGEST_ATOMIC_NAME: usize = 245;
const FLUSH_PAUSE: Duration = Duration::from_secs(1);

/// `root` is absolute and holds no link. `retry_since` is when the first attempt began, if this is
/// a later one.
pub async fn write(
    kopia: &Kopia,
    restore: &Restore,
    root: &Path,
    retry_since: Option<Timestamp>,
    on_progress: &(dyn Fn(Moved) + Sync),
    warnings: &mut Vec<String>,
) -> Result<Outcome, Failure> {
    let id = &restore.snapshot.id;
    let history = kopia.history(&restore.snapshot.identity).await?;
    let Some(manifest) = Index::of(&history).copies(&restore.snapshot)?.pop() else {
        let message = format!("the repository has no complete snapshot {id}; nothing was written");
        return Err(Failure::new(ErrorClass::NotFound, message));
    };
    let selection = Selection::of(kopia, manifest, restore.path.as_deref().unwrap_or("")).await?;
    let (path, summary) = (selection.path(), selection.summary());
    let wanted = wanted(kopia, &selection).await?;
    let atomic = restore.atomic && !restore.is_new_volume && can_rename(&wanted, warnings);

    if restore.is_new_volume && retry_since.is_some() {
        target::clear(root)?;
    }
    let delete_extra_in = restore.delete_extra.then_some(Path::new(&path));
    let target = Target { root, wanted, delete_extra_in, atomic, retry_since };
    let parents = Parents::of(root, &selection);
    let flags = RestoreFlags {
        atomic,
        ignore_permission_errors: restore.ignore_permission_errors && !restore.keep_owners,
    };
    let tell = |Progress { bytes, files, .. }| {
        let (bytes, files) = (bytes.min(summary.size), files.min(summary.files));
        on_progress(Moved { bytes, files, total_bytes: Some(summary.size) });
    };
    let written = async {
        target.prepare()?;
        parents.make()?;
        // Opened first, because the restore sets the root's mode.
        let volume = fs::File::open(root).map_err(|error| io_failure(root, &error))?;
        let into = root.join(&path);
        let restored = tokio::select! {
            restored = kopia.restore(manifest, &path, &into, flags, &tell) => restored,
            never = keep_flushing(root) => match never {},
        };
        match restored {
            Err(error) if !restore.keep_owners && is_about_root(&error, root) => {
                warnings.push("the volume's top folder keeps its own owner and mode".to_owned());
            }
            Err(error) if is_beside_root(&error, root) => {}
            result => result?,
        }
        Ok::<_, Failure>((volume, target.count_files()?))
    }
    .await;
    let finished = parents.finish(flags.ignore_permission_errors);
    let (volume, files) = written?;
    finished?;
    nix::unistd::syncfs(&volume).map_err(|errno| io_failure(root, &errno.into()))?;

    if files != summary.files {
        let message = format!(
            "snapshot {id} has {} files but {files} were restored; names that were not UTF-8 may \
             have been stored as one",
            summary.files
        );
        return Err(Failure::new(ErrorClass::SourceError, message));
    }
    if summary.num_ignored_errors > 0 {
        let count = summary.num_ignored_errors;
        warnings.push(format!("the backup could not read {count} entries: {}", summary.errors()));
    }
    Ok(Outcome::Restored { files, bytes: summary.size })
}

/// Has the disk work while Kopia does, so that little is left for the last flush. That one still
/// hears of every error, as each open file is told apart.
async fn keep_flushing(root: &Path) -> Infallible {
    loop {
        tokio::time::sleep(FLUSH_PAUSE).await;
        let root = root.to_owned();
        _ = tokio::task::spawn_blocking(|| fs::File::open(root).map(nix::unistd::syncfs)).await;
    }
}

/// What the target will hold, by its path from the root.
async fn wanted(
    kopia: &Kopia,
    selection: &Selection<'_>,
) -> Result<HashMap<PathBuf, EntryKind>, Failure> {
    let mut wanted: HashMap<_, _> = selection.steps().map(|(path, it)| (path, it.kind)).collect();
    if let Some(directory) = selection.directory() {
        let base = PathBuf::from(selection.path());
        let entries = kopia.entries(directory, &selection.summary()).await?;
        wanted.extend(entries.into_iter().map(|entry| (base.join(entry.path), entry.kind)));
    }
    Ok(wanted)
}

fn can_rename(wanted: &HashMap<PathBuf, EntryKind>, warnings: &mut Vec<String>) -> bool {
    let files = wanted.iter().filter(|(_, kind)| **kind == EntryKind::File);
    let mut names = files.filter_map(|(path, _)| path.file_name());
    let Some(name) = names.find(|name| name.len() > LONGEST_ATOMIC_NAME) else { return true };
    warnings.push(format!("files were written in place: {name:?} is too long a name to rename"));
    false
}

/// A mount point belongs to root. Kopia turns to it last, after all else has succeeded.
fn is_about_root(error: &purser_kopia::Error, root: &Path) -> bool {
    let calls = ["chown", "chmod", "chtimes"];
    let refused = |call| format!("{call} {}: operation not permitted", root.display());
    calls.into_iter().any(|call| error.message.ends_with(&refused(call)))
}

/// Kopia's very last step is to remove a placeholder beside the root. None is there, but a pod's
/// read-only file system refuses before it looks.
fn is_beside_root(error: &purser_kopia::Error, root: &Path) -> bool {
    let refusal = format!(" {}{PLACEHOLDER}: read-only file system", root.display());
    error.message.contains("finish directory") && error.message.ends_with(&refusal)
}

/// The folders above a restored part, the top one first. Kopia does not see to them.
struct Parents<'a>(Vec<(PathBuf, Parent<'a>)>);

enum Parent<'a> {
    /// It keeps this mode, although it is opened up for the restore.
    Existing(Permissions),
    New(&'a Node),
}

impl<'a> Parents<'a> {
    fn of(root: &Path, selection: &'a Selection<'_>) -> Self {
        let steps = selection.steps().map(|(path, node)| (root.join(path), Some(node)));
        let folders = [(root.to_owned(), None)].into_iter().chain(steps);
        let mut parents = Vec::new();
        // Below a link, nothing counts as existing.
        let mut exists = true;
        for (path, node) in folders.take(selection.trail.len()) {
            let found = path.symlink_metadata().ok().filter(|found| exists && found.is_dir());
            exists = found.is_some();
            let existing = found.map(|found| Parent::Existing(found.permissions()));
            parents.extend(existing.or(node.map(Parent::New)).map(|parent| (path, parent)));
        }
        Self(parents)
    }

    fn make(&self) -> Result<(), Failure> {
        let Some((deepest, _)) = self.0.last() else { return Ok(()) };
        fs::create_dir_all(deepest).map_err(|error| io_failure(deepest, &error))
    }

    fn finish(&self, ignore_permission_errors: bool) -> Result<(), Failure> {
        // After a failure, a link may still stand where a folder was to be made.
        let is_folder = |path: &Path| path.symlink_metadata().is_ok_and(|found| found.is_dir());
        let real: Vec<_> = self.0.iter().take_while(|(path, _)| is_folder(path)).collect();
        for (path, parent) in real.into_iter().rev() {
            let set_mode = |mode: Permissions| match path.symlink_metadata() {
                Ok(found) if found.permissions() == mode => Ok(()),
                _ => fs::set_permissions(path, mode),
            };
            let results = match parent {
                Parent::Existing(mode) => vec![set_mode(mode.clone())],
                Parent::New(node) => vec![
                    lchown(path, Some(node.uid), Some(node.gid)),
                    set_mode(Permissions::from_mode(node.mode)),
                ],
            };
            for error in results.into_iter().filter_map(Result::err) {
                let failure = io_failure(path, &error);
                if !(ignore_permission_errors && failure.class == ErrorClass::PermissionDenied) {
                    return Err(failure);
                }
            }
        }
        Ok(())
    }
}
