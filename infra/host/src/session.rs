//! The connection to NATS, and the sessions of work on it.
//!
//! A session lasts while the connection and the epoch do. After either breaks, all work is dropped
//! and begins again from what the bus and the cluster hold, exactly as after a restart.

use std::time::Duration;

use async_nats::{ConnectOptions, connection::State, jetstream};
use purser_bus::{Bus, BusError, streams};
use tokio::{sync::watch, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::{Metrics, Readiness, Servers, epoch};

const EPOCH_CHECK: Duration = Duration::from_secs(3);
/// Below the 30 seconds after which Kubernetes kills a pod.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(20);

fn options_for(servers: &Servers) -> Result<ConnectOptions, BusError> {
    let options = servers.options()?.name("purser").ping_interval(Duration::from_secs(10));
    Ok(options.reconnect_delay_callback(|attempt| {
        Duration::from_millis(100 * attempt.saturating_sub(1).min(20) as u64)
    }))
}

/// For a command or one invocation, which must not wait for a server.
pub async fn connect(servers: &Servers) -> Result<async_nats::Client, BusError> {
    options_for(servers)?.connect(&servers.addresses).await.map_err(BusError::unavailable)
}

/// The bus that another process keeps.
pub async fn join(nats: async_nats::Client) -> Result<Bus, BusError> {
    let epoch = streams::current_epoch(&jetstream::new(nats.clone())).await?;
    let absent = || BusError::unavailable("it has no streams of purser's; start `purser run`");
    Ok(Bus::new(nats, epoch.ok_or_else(absent)?))
}

/// What a process does about the streams.
#[derive(Clone, Default, clap::Args)]
pub struct Streams {
    /// On how many servers of a NATS cluster each stream is kept. Without this, new ones get 1.
    #[arg(long, env = "PURSER_STREAM_REPLICAS", value_name = "N", value_parser = clap::value_parser!(u8).range(1..=5))]
    stream_replicas: Option<u8>,
    /// Wait for another process to make the streams, so that this one needs no right to.
    #[arg(long, env = "PURSER_AWAIT_STREAMS", conflicts_with = "stream_replicas")]
    await_streams: bool,
}

pub struct Connection {
    streams: Streams,
    nats: async_nats::Client,
    disconnects: watch::Receiver<()>,
    cluster: kube::Client,
    namespace: String,
}

impl Connection {
    /// Does not wait for a server. `namespace` is where purser keeps its own objects.
    pub async fn open(
        servers: impl Into<Servers>,
        cluster: kube::Client,
        namespace: &str,
    ) -> Result<Self, BusError> {
        let servers = servers.into();
        let (disconnected, disconnects) = watch::channel(());
        let options =
            options_for(&servers)?.retry_on_initial_connect().event_callback(move |event| {
                match event {
                    async_nats::Event::Disconnected => _ = disconnected.send(()),
                    async_nats::Event::Connected => tracing::info!("connected to NATS"),
                    other => tracing::warn!(error = %other, "trouble with NATS"),
                }
                async {}
            });
        let nats = options.connect(&servers.addresses).await.map_err(BusError::unavailable)?;
        let streams = Streams::default();
        Ok(Self { streams, nats, disconnects, cluster, namespace: namespace.into() })
    }

    #[must_use]
    pub fn with_streams(self, streams: Streams) -> Self {
        Self { streams, ..self }
    }

    /// Runs `work` once for each session, until `stop`. `work` must end soon after `stop`.
    pub async fn run<F: Future<Output = Result<(), BusError>>>(
        mut self,
        stop: &CancellationToken,
        readiness: &Readiness,
        metrics: &Metrics,
        work: impl Fn(Bus) -> F,
    ) {
        let mut earlier = None;
        while !stop.is_cancelled() {
            self.disconnects.mark_unchanged();
            let ended = match stop.run_until_cancelled(self.begin(earlier.as_ref())).await {
                None => break,
                Some(Err(error)) => Err(error),
                Some(Ok(bus)) => {
                    tracing::info!(epoch = bus.epoch(), "working");
                    metrics.sessions.inc();
                    readiness.set(Ok(()));
                    let bus = earlier.insert(bus);
                    self.guard(bus, work(bus.clone()), stop, readiness).await
                }
            };
            if let Err(error) = ended {
                if readiness.set(Err(error.to_string())) {
                    tracing::warn!(%error, "work is interrupted");
                }
                // Processes that race to make the streams must fall out of step.
                let pause = sleep(Duration::from_millis(fastrand::u64(200..800)));
                stop.run_until_cancelled(pause).await;
            }
        }
        // The last acknowledgements are still in the client's buffer.
        _ = tokio::time::timeout(Duration::from_secs(2), self.nats.flush()).await;
    }

    async fn begin(&self, earlier: Option<&Bus>) -> Result<Bus, BusError> {
        if self.nats.connection_state() != State::Connected {
            return Err(BusError::unavailable("not connected"));
        }
        if !self.nats.is_server_compatible(2, 12, 0) {
            let version = self.nats.server_info().version;
            return Err(BusError::Invalid(format!(
                "timers need NATS 2.12 or later, not {version}"
            )));
        }
        let jetstream = jetstream::new(self.nats.clone());
        if !self.streams.await_streams && streams::current_epoch(&jetstream).await?.is_none() {
            let claim = async {
                let epoch = epoch::claim_next(self.cluster.clone(), &self.namespace).await?;
                tracing::info!(epoch, "making the streams");
                Ok(epoch)
            };
            streams::provision_claiming(&jetstream, claim).await?;
        }
        let epoch = streams::current_epoch(&jetstream).await?;
        let epoch = epoch.ok_or_else(|| BusError::unavailable("its streams are being made"))?;
        if !self.streams.await_streams
            && let Err(error) = streams::upgrade(&jetstream).await
        {
            tracing::warn!(%error, "HISTORY will get each object twice; let purser update OBJECTS");
        }
        if let Some(replicas) = self.streams.stream_replicas {
            streams::replicate(&jetstream, replicas.into()).await?;
        }
        let bus = Bus::new(self.nats.clone(), epoch);
        if bus.vouch(earlier).await? {
            Ok(bus)
        } else {
            Err(BusError::Invalid("NATS may have lost writes; the streams will be rebuilt".into()))
        }
    }

    async fn guard(
        &mut self,
        bus: &Bus,
        work: impl Future<Output = Result<(), BusError>>,
        stop: &CancellationToken,
        readiness: &Readiness,
    ) -> Result<(), BusError> {
        let wiped = async {
            loop {
                sleep(EPOCH_CHECK).await;
                bus.check_in().await?;
            }
        };
        let overdue = async {
            stop.cancelled().await;
            readiness.set(Err("stopping".into()));
            sleep(SHUTDOWN_GRACE).await;
        };
        tokio::select! {
            ended = work => ended,
            error = wiped => error,
            _ = self.disconnects.changed() => Err(BusError::unavailable("the connection broke")),
            () = overdue => Err(BusError::Invalid("stopped with events in hand; they will come again".into())),
        }
    }
}
