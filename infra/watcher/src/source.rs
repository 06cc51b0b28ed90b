//! Keeps the bus in step with one kind.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use futures::future::try_join_all;
use purser_bus::BusError;
use purser_events::{
    Data, Event, Gvk, ObjectKey, ObjectRef,
    subject::{self, ANY, kind_token, token},
    watch::{ListResult, ObjectChanged, ResourceChanged, SourceListed},
};
use serde_json::value::RawValue;
use tokio::{sync::watch, time::Instant};

use crate::{
    NAME, Watcher,
    api::{ChangeKind, Error, Query},
    discovery::{self, Served},
    object::Listed,
    relist::relist,
};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// An API server that is starting refuses a few requests. That is not worth reporting.
const REPORTED_AFTER_FAILURES: u32 = 4;
/// More would push what explains a backup out of HISTORY.
const LISTED_CHANGES_IN_HISTORY: u32 = 1000;

pub enum Mode {
    /// References, on CONTROL.
    Announce { labels: Option<String>, resync: bool },
    /// Whole objects, on OBJECTS, and a marker after each list. It holds the namespaces that are wanted.
    Collect(watch::Receiver<BTreeSet<String>>),
}

pub struct Source {
    pub watcher: Watcher,
    pub kind: Gvk,
    pub mode: Mode,
    /// What was last said about the kind, so that a lasting problem is reported once.
    reported: Option<ListResult>,
    /// In a row.
    failures: AtomicU32,
    /// Since the last list began.
    listed_changes: AtomicU32,
}

impl Source {
    pub fn new(watcher: Watcher, kind: Gvk, mode: Mode) -> Self {
        let (failures, listed_changes) = Default::default();
        Self { watcher, kind, mode, reported: None, failures, listed_changes }
    }

    pub async fn run(mut self) {
        loop {
            if let Err(error) = self.list_and_watch().await {
                self.note_failure(error).await;
            }
            let delay =
                FIRST_RETRY.saturating_mul(2_u32.saturating_pow(self.failures.load(Relaxed)));
            tokio::time::sleep(delay.min(LONGEST_RETRY)).await;
        }
    }

    async fn list_and_watch(&mut self) -> Result<(), Error> {
        self.listed_changes.store(0, Relaxed);
        let Some(served) = discovery::find(&self.watcher.api, &self.kind).await? else {
            if self.reported != Some(ListResult::Absent) {
                discovery::prove_absent(&self.watcher.api, &self.kind).await?;
                relist(self, None, None).await?;
                self.report(ListResult::Absent).await?;
                // Its last contact would look like a stall.
                self.watcher.metrics.forget(&self.kind);
                tracing::warn!(kind = %self.kind, "the cluster has no such kind; waiting for it");
            }
            self.failures.fetch_add(1, Relaxed);
            return Ok(());
        };
        if self.reported == Some(ListResult::Absent) {
            // Objects may be published from here on, and must be withdrawn if the kind goes again.
            (self.reported, self.failures) = (None, AtomicU32::new(0));
        }
        let was_partial = matches!(self.reported, Some(ListResult::Complete { only: Some(_), .. }));
        let only = self.reach(&served, was_partial || self.failures.load(Relaxed) > 0).await?;
        let places: Vec<Option<&str>> = match &only {
            None => vec![None],
            Some(only) => only
                .iter()
                .filter(|(_, is_allowed)| **is_allowed)
                .map(|(name, _)| Some(name.as_str()))
                .collect(),
        };
        let mut listed = Vec::new();
        for namespace in places {
            listed.push((
                self.query(&served, namespace),
                relist(self, Some(&served), namespace).await?,
            ));
        }
        self.report(ListResult::Complete { namespaced: served.namespaced, only: only.clone() })
            .await?;
        let watches =
            listed.into_iter().map(|(query, version)| self.follow(&served, query, version));
        tokio::select! {
            ended = try_join_all(Vec::from_iter(watches)) => ended.map(drop),
            () = self.reach_grows(&served, &only) => Ok(()),
        }
    }

    /// Until it is time to list again.
    async fn follow(
        &self,
        served: &Served,
        query: Query,
        mut version: String,
    ) -> Result<(), Error> {
        let listed_at = Instant::now();
        while listed_at.elapsed() < self.watcher.settings.relist_every {
            self.watcher.metrics.note_contact(&self.kind);
            self.watch(served, &query, &mut version).await?;
        }
        Ok(())
    }

    /// Follows one watch to its end. An error is never resumed from: after an etcd restore, a
    /// watch from a version in the future would be quiet and look healthy.
    async fn watch(
        &self,
        served: &Served,
        query: &Query,
        version: &mut String,
    ) -> Result<(), Error> {
        let opened_at = Instant::now();
        let mut changes = self.watcher.api.watch(query, version).await?;
        while let Some(change) = changes.next().await? {
            self.failures.store(0, Relaxed);
            if change.kind == ChangeKind::Bookmark {
                let bookmark = Listed::read(&change.object);
                *version = bookmark.map_or(version.clone(), |it| it.resource_version());
            } else if let Some(listed) = self.read(&change.object) {
                let object = listed.reference(&self.kind);
                version.clone_from(&object.resource_version);
                let deleted = change.kind == ChangeKind::Deleted;
                // Only news goes on a trace: a list would add to every old one.
                let event = Event::new(NAME, self.event(&listed, object, deleted, served));
                self.send(&Event { traceparent: listed.span(), ..event }, true).await?;
            }
        }
        self.failures.store(0, Relaxed);
        // A proxy that ends every watch at once must not make us spin.
        tokio::time::sleep_until(opened_at + FIRST_RETRY).await;
        Ok(())
    }

    async fn note_failure(&mut self, error: Error) {
        self.failures.fetch_add(1, Relaxed);
        self.watcher.metrics.count_failure(&self.kind);
        if error.code() == Some(410) {
            return tracing::info!(kind = %self.kind, "the watch is too old; listing again");
        }
        // An outage says nothing new about a kind that has a marker. One that has none must get
        // it, or it would hold back all that is collected along with it.
        if matches!(error, Error::Unreachable(_) | Error::Bus(_)) || error.code() == Some(429) {
            tracing::warn!(kind = %self.kind, %error, "will list again");
            let marker = subject::source(&kind_token(&self.kind));
            if !matches!(self.watcher.bus.newest_sequence(&marker).await, Ok(0)) {
                return;
            }
        }
        if self.failures.load(Relaxed) < REPORTED_AFTER_FAILURES {
            return;
        }
        let result =
            ListResult::Failed { forbidden: error.code() == Some(403), message: error.to_string() };
        if self.reported.as_ref() != Some(&result) {
            tracing::warn!(kind = %self.kind, %error, "cannot list this kind");
            // If this fails too, the next failure reports it.
            _ = self.report(result).await;
        }
    }

    async fn report(&mut self, result: ListResult) -> Result<(), Error> {
        let (bus, subject) = (&self.watcher.bus, subject::source(&kind_token(&self.kind)));
        let replaces = match self.mode {
            Mode::Collect(_) => Some(bus.newest_sequence(&subject).await?),
            Mode::Announce { .. } => None,
        };
        // The list was compared with what the bus held. After a wipe, the marker would be a lie.
        // One that is written all the same is hidden, and must not replace a successor's.
        bus.confirm_epoch().await?;
        if replaces.is_some() {
            let marker = SourceListed { kind: self.kind.clone(), result: result.clone() };
            bus.publish(&Event::new(NAME, marker), replaces).await?;
        }
        self.reported = Some(result);
        Ok(())
    }

    pub fn has_just_failed(&self) -> bool {
        self.failures.load(Relaxed) > 0
    }

    pub fn query(&self, served: &Served, namespace: Option<&str>) -> Query {
        let (labels, metadata_only) = match &self.mode {
            Mode::Announce { labels, .. } => (labels.clone(), true),
            Mode::Collect(_) => (None, self.kind.is_secret()),
        };
        Query { path: served.path(namespace), labels, metadata_only }
    }

    /// An object without a name was never published, so skipping it removes nothing.
    pub fn read<'a>(&self, raw: &'a RawValue) -> Option<Listed<'a>> {
        let listed = Listed::read(raw).filter(|listed| !listed.name().is_empty());
        if listed.is_none() {
            self.watcher.metrics.count_undecodable(&self.kind);
            tracing::warn!(kind = %self.kind, "skipped an object that has no readable name");
        }
        listed
    }

    pub fn event(
        &self,
        listed: &Listed,
        object: ObjectRef,
        deleted: bool,
        served: &Served,
    ) -> Data {
        let max_bytes = self.watcher.bus.max_data_bytes();
        match self.mode {
            Mode::Announce { .. } => listed.announced(object, deleted).into(),
            Mode::Collect(_) if deleted => ObjectChanged::deletion(object).into(),
            Mode::Collect(_) => listed.collected(object, served, max_bytes).into(),
        }
    }

    /// Publishes what a list has shown.
    pub async fn publish(&self, data: Data) -> Result<(), Error> {
        let is_early = self.listed_changes.fetch_add(1, Relaxed) < LISTED_CHANGES_IN_HISTORY;
        self.send(&Event::new(NAME, data), is_early).await
    }

    async fn send(&self, event: &Event, is_for_history: bool) -> Result<(), Error> {
        match self.mode {
            Mode::Collect(_) if is_for_history => self.watcher.bus.publish_and_archive(event).await,
            // CONTROL copies its own.
            _ => self.watcher.bus.publish(event, None).await,
        }?;
        self.watcher.metrics.count_event(&self.kind);
        Ok(())
    }

    /// Publishes the deletion of whatever the bus holds on `subject`.
    pub async fn publish_deletion(&self, subject: &str) -> Result<(), Error> {
        let bus = &self.watcher.bus;
        let deletion = match bus.newest::<Data>(subject).await.map(|last| last.map(|it| it.data)) {
            Ok(Some(Data::ObjectChanged(last))) => ObjectChanged::deletion(last.object).into(),
            Ok(Some(Data::ResourceChanged(last))) => {
                ResourceChanged { deleted: true, ..last }.into()
            }
            Ok(_) | Err(BusError::Unreadable(_)) => return Ok(bus.purge(subject).await?),
            Err(error) => return Err(error.into()),
        };
        self.publish(deletion).await
    }

    pub fn subject_of(&self, key: &ObjectKey) -> String {
        match self.mode {
            Mode::Announce { .. } => key.control_subject(),
            Mode::Collect(_) => key.object_subject(),
        }
    }

    /// Matches the subjects of all objects of the kind, in one namespace or in all.
    pub fn filter(&self, namespace: Option<&str>) -> String {
        let namespace = namespace.map_or(ANY.into(), token);
        match self.mode {
            Mode::Announce { .. } => subject::control(&kind_token(&self.kind), &namespace, ANY),
            Mode::Collect(_) => subject::object(&kind_token(&self.kind), &namespace, ANY),
        }
    }
}
