//! The report as gauges.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use purser_backup_api::Snapshot;
use purser_reconcile::{Cluster, Quiet, World};

use crate::judge;
use crate::observe::Observed;
use crate::report::{Limits, Volume};

const LEAST_PAUSE: Duration = Duration::from_secs(30);
/// Refreshing takes at most a twentieth of the time, however large the cluster is.
const PAUSES_PER_REFRESH: u32 = 19;

type Figure = fn(&Volume) -> i64;

const GAUGES: [(&str, &str, Figure); 5] = [
    (
        "purser_volume_last_backup_timestamp_seconds",
        "When the claim's newest backup ended, or 0.",
        |it| seconds(it.backup.as_ref().map(|backup| backup.at)),
    ),
    (
        "purser_volume_last_verified_timestamp_seconds",
        "When a check of the claim's backups last passed, or 0.",
        |it| seconds(it.verification.at),
    ),
    (
        "purser_volume_last_offsite_timestamp_seconds",
        "When the claim's newest backup that is in a second store ended, or 0.",
        |it| seconds(it.offsite.at),
    ),
    ("purser_volume_created_timestamp_seconds", "When the claim was created.", |it| {
        it.created.as_second()
    }),
    ("purser_volume_exempt", "1 if the claim is unprotected on purpose.", |it| {
        it.exempt.is_some().into()
    }),
];

#[derive(Default)]
pub struct Metrics(Arc<Gauges>);

/// Replaced as a whole, so that no scrape sees half a refresh.
#[derive(Debug, Default)]
struct Gauges(Mutex<Option<Reading>>);

#[derive(Debug, Default)]
pub(crate) struct Reading {
    /// `None` until a refresh has succeeded.
    pub time: Option<Timestamp>,
    pub volumes: Vec<Volume>,
}

/// The series are there for as long as this is.
pub(crate) struct Showing<'a>(&'a Gauges);

impl Metrics {
    pub fn register(&self, root: &mut Registry) {
        root.register_collector(Box::new(self.0.clone()));
    }

    /// Refreshes the gauges until it is dropped, and then removes them.
    pub async fn keep(&self, world: &World) -> Infallible {
        let (showing, mut quiet) = (self.show(), Quiet::default());
        loop {
            let (began, mut pause) = (Instant::now(), LEAST_PAUSE);
            match quiet.unless_unchanged::<Snapshot, _, _>(world, read(&world.cluster)).await {
                None => {}
                Some(Ok(reading)) => {
                    showing.replace(reading);
                    pause = pause.max(began.elapsed().saturating_mul(PAUSES_PER_REFRESH));
                }
                // The old figures stay, and their time says how old they are.
                Some(Err(error)) => {
                    tracing::warn!("cannot refresh the coverage of volumes: {error:#}")
                }
            }
            tokio::time::sleep(pause).await;
        }
    }

    pub(crate) fn show(&self) -> Showing<'_> {
        self.0.set(Some(Reading::default()));
        Showing(&self.0)
    }
}

async fn read(cluster: &Cluster) -> Result<Reading> {
    let (time, observed) = (Timestamp::now(), Observed::for_metrics(cluster).await?);
    // The caller's task also renews the Lease.
    let judging = move || judge::volumes(&observed, "", Limits::default(), Timestamp::now());
    Ok(Reading { time: Some(time), volumes: tokio::task::spawn_blocking(judging).await? })
}

fn seconds(time: Option<Timestamp>) -> i64 {
    time.map_or(0, Timestamp::as_second)
}

impl Gauges {
    fn set(&self, reading: Option<Reading>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = reading;
    }
}

impl Showing<'_> {
    pub(crate) fn replace(&self, reading: Reading) {
        self.0.set(Some(reading));
    }
}

impl Drop for Showing<'_> {
    fn drop(&mut self) {
        self.0.set(None);
    }
}

impl Collector for Gauges {
    fn encode(&self, mut page: DescriptorEncoder) -> std::fmt::Result {
        let reading = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(Reading { time, volumes }) = reading.as_ref() else { return Ok(()) };
        for (name, help, figure) in GAUGES {
            let mut family = page.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for volume in volumes {
                let labels = [("namespace", &*volume.namespace), ("claim", &*volume.claim)];
                family.encode_family(&labels)?.encode_gauge(&figure(volume))?;
            }
        }
        let name = "purser_coverage_refreshed_timestamp_seconds";
        let help = "When the figures of the volumes were read, or 0.";
        page.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&seconds(*time))
    }
}
