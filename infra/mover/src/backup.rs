//! Saving exactly one complete Kopia snapshot of one source for a Snapshot.

use std::path::Path;

use purser_kopia::{ErrorClass, Kopia, Manifest, Progress};
use purser_mover_task::{Backup, Failure, Moved, Outcome, PIN, Saved, UID_TAG};

use crate::source::Survey;

pub(crate) async fn save(
    kopia: &Kopia,
    backup: &Backup,
    source: &Path,
    on_progress: &(dyn Fn(Moved) + Sync),
    warnings: &mut Vec<String>,
) -> Result<Outcome, Failure> {
    let Backup { snapshot_uid, identity, policy, tags, pin } = backup;
    let (survey, history) = tokio::join!(Survey::of(source), kopia.history(identity));
    let (survey, mut history) = (survey?, history?);
    let is_ours = |manifest: &&Manifest| manifest.tag(UID_TAG) == Some(snapshot_uid);
    let mut error = None;
    // An earlier pod may have finished the backup and died before it could say so.
    if !history.iter().filter(is_ours).any(Manifest::is_complete) {
        survey.require_distinct_names(policy)?;
        kopia.set_policy(identity, policy).await?;
        let mut tags = tags.clone();
        tags.insert(UID_TAG.to_owned(), snapshot_uid.clone());
        let tell = |Progress { bytes, files, total_bytes }| {
            on_progress(Moved { bytes, files, total_bytes });
        };
        error = kopia.snapshot(source, identity, &tags, pin.then_some(PIN), &tell).await.err();
        history = kopia.history(identity).await?;
    }
    let (mut ours, others): (Vec<_>, Vec<_>) = history.iter().partition(is_ours);

    // The first to finish, so that every pod of the run would keep the same one.
    let complete = ours.iter().copied().filter(|manifest| manifest.is_complete());
    let Some(made) = complete.min_by_key(|manifest| (manifest.end_time, &manifest.id)) else {
        kopia.delete(&ours).await?;
        return Err(survey.with_suspects(explain(error, &ours)));
    };
    // A pin promises data that outlives the earlier snapshot.
    let same = same_as_before(made, &others).filter(|_| policy.skip_identical && !pin);
    let kept = same.unwrap_or(made);
    ours.retain(|manifest| manifest.id != kept.id);
    kopia.delete(&ours).await?;

    let summary = kept.summary();
    warnings.extend(survey.warnings(made));
    if summary.num_ignored_errors > 0 {
        let count = summary.num_ignored_errors;
        warnings.push(format!("unreadable entries left out ({count}): {}", summary.errors()));
    }
    if summary.files == 0 {
        warnings.push("the snapshot holds no files".to_owned());
    }
    Ok(Outcome::Saved(Saved {
        id: kept.id.clone(),
        identity: kept.source.clone(),
        start_time: kept.start_time,
        end_time: kept.end_time,
        bytes: summary.size,
        files: summary.files,
        unchanged_files: made.unchanged_files(),
        ignored_errors: summary.num_ignored_errors,
        read_files: made.read_files(),
        reused: same.is_some(),
    }))
}

/// The newest other snapshot, if it has the same contents. An older one will not do: a restore
/// would then pick what lies between.
fn same_as_before<'a>(made: &Manifest, others: &[&'a Manifest]) -> Option<&'a Manifest> {
    let complete = others.iter().copied().filter(|manifest| manifest.is_complete());
    complete.max_by_key(|manifest| manifest.end_time).filter(|newest| newest.root() == made.root())
}

/// Why no complete snapshot came of the attempt.
fn explain(error: Option<purser_kopia::Error>, saved: &[&Manifest]) -> Failure {
    let Some(error) = error else {
        return Failure::new(ErrorClass::Unknown, "kopia stopped before the snapshot was complete");
    };
    let latest = saved.iter().max_by_key(|manifest| manifest.end_time).map(|it| it.summary());
    let Some(summary) = latest.filter(|summary| summary.num_failed > 0) else {
        return error.into();
    };
    let errors = summary.errors();
    let (class, advice) = if errors.contains("permission denied") {
        (ErrorClass::PermissionDenied, "set mover.securityContext.runAsUser to the files' owner")
    } else {
        (ErrorClass::SourceError, "leave them out with files.ignoreRules")
    };
    let message = format!(
        "entries of the volume cannot be read ({}), so no snapshot was kept; in the policy, \
         {advice}, or accept the loss with errorHandling: {errors}",
        summary.num_failed
    );
    Failure {
        // On a live volume a file may simply have gone while it was being read.
        transient: class == ErrorClass::SourceError,
        exit_code: error.exit_code,
        stderr_tail: error.stderr_tail,
        ..Failure::new(class, message)
    }
}
