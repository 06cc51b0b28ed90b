//! `purser run`: the watcher and the functions in one process.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use purser_bus::{Bus, BusError};
use purser_extractor::RowMetrics;
use purser_host::{Connection, Host, NatsUrl, Readiness, all_succeed, serve_endpoints};
use purser_inventory_api::Install;
use purser_reconcile::{Cluster, World};
use purser_remote::{Endpoint, Remote, Target};
use purser_triggers::Triggers;
use purser_watcher::{Lease, Watcher};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::sync::CancellationToken;

use crate::{
    functions::{self, Part},
    process,
    tracing_export::Otlp,
};

#[derive(clap::Args)]
pub struct Args {
    /// What to run. Without any, everything.
    #[arg(value_enum, value_name = "FUNCTION", env = "PURSER_FUNCTIONS", value_delimiter = ',')]
    parts: Vec<Part>,
    /// Where a function runs, if not here: an http(s):// URL of `purser serve`, or lambda:NAME.
    #[arg(long = "host", env = "PURSER_HOSTS", value_name = "FUNCTION=HOST", value_delimiter = ',', value_parser = placement)]
    hosts: Vec<(Part, Target)>,
    #[command(flatten)]
    nats: NatsUrl,
    #[command(flatten)]
    streams: purser_host::Streams,
    /// Where /healthz, /readyz and /metrics are served.
    #[arg(long, env = "PURSER_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// How long after a worker's death its events go to another.
    #[arg(long, env = "PURSER_ACK_WAIT", value_name = "DURATION", default_value = "10s", value_parser = at_least::<1>)]
    ack_wait: Duration,
    /// The longest wait between two attempts at an event.
    #[arg(long, env = "PURSER_MAX_BACKOFF", value_name = "DURATION", default_value = "15s", value_parser = at_least::<1>)]
    max_backoff: Duration,
    /// How long a watch may be silent before it counts as dead.
    #[arg(long, env = "PURSER_WATCH_SILENCE", value_name = "DURATION", default_value = "60s", value_parser = at_least::<3>)]
    watch_silence: Duration,
    /// How often every watched kind is listed again.
    #[arg(long, env = "PURSER_RELIST_EVERY", value_name = "DURATION", default_value = "1h", value_parser = at_least::<1>)]
    relist_every: Duration,
    #[command(flatten)]
    otlp: Otlp,
    #[command(flatten)]
    webhook: purser_webhook::Settings,
    #[command(flatten)]
    functions: functions::Settings,
}

fn placement(text: &str) -> Result<(Part, Target), String> {
    let (function, host) = text.trim().split_once('=').ok_or("give FUNCTION=HOST")?;
    Ok((Part::function_named(function)?, host.parse()?))
}

fn at_least<const SECONDS: u64>(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_secs(SECONDS)..=Duration::from_secs(24 * 60 * 60);
    let duration = text.parse::<jiff::SignedDuration>().ok().and_then(|it| it.try_into().ok());
    duration
        .filter(|duration| allowed.contains(duration))
        .ok_or_else(|| format!("give a duration from {SECONDS}s to 24h, such as 90s or 1h30m"))
}

/// What outlives a session on the bus.
struct Process {
    args: Args,
    install: Install,
    /// What the install runs, here or in other processes.
    possible: Vec<Part>,
    parts: BTreeSet<Part>,
    /// Of those that run on other hosts.
    endpoints: BTreeMap<Part, Arc<Endpoint>>,
    client: kube::Client,
    /// For the functions, which must not wait when they open a connection.
    prompt_client: kube::Client,
    lease: Arc<Lease>,
    host_metrics: Arc<purser_host::Metrics>,
    watcher_metrics: Arc<purser_watcher::Metrics>,
    row_metrics: Arc<RowMetrics>,
    state_metrics: Arc<purser_monitor::Metrics>,
    volume_metrics: Arc<purser_coverage::Metrics>,
    stop: CancellationToken,
}

/// `purser run` for the functions that have a host, and the triggers.
pub async fn relay(mut args: Args) -> anyhow::Result<()> {
    anyhow::ensure!(!args.hosts.is_empty(), "give --host FUNCTION=HOST for each function to feed");
    if args.parts.is_empty() {
        args.parts = args.hosts.iter().map(|(part, _)| *part).chain([Part::Triggers]).collect();
    }
    run(args).await
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let stop = process::stop_on_signals()?;
    let planning = &args.functions.planning;
    let (install, possible) = (planning.install(), planning.parts());
    let mut named = args.parts.iter().chain(args.hosts.iter().map(|(part, _)| part));
    if let Some(part) = named.find(|part| !possible.contains(part)) {
        anyhow::ensure!(
            !install.is_for_a_team(),
            "--watch-namespaces: a team's install keeps only inventories; name no function of backups, and not admission"
        );
        anyhow::bail!("--without: {} is of a job that is left out; do not name it", part.name());
    }
    let (servers, client) = (args.nats.servers()?, process::cluster().await?);
    let parts = BTreeSet::from_iter(
        if args.parts.is_empty() { &possible } else { &args.parts }.iter().copied(),
    );
    let mut endpoints = BTreeMap::new();
    for (part, target) in args.hosts.iter().filter(|(part, _)| parts.contains(part)) {
        let endpoint = Endpoint::new(&part.name(), target)
            .await
            .with_context(|| format!("--host {}", part.name()))?;
        anyhow::ensure!(
            endpoints.insert(*part, Arc::new(endpoint)).is_none(),
            "--host: {} has two; give one",
            part.name()
        );
    }
    let listener = TcpListener::bind(args.listen).await;
    let listener = listener.with_context(|| format!("--listen: cannot use {}", args.listen))?;
    // No two live processes share a host and a port, and a restarted one gets its own back.
    let address = listener.local_addr()?;
    let identity = format!("{}/{address}", nix::unistd::gethostname()?.display());

    let process = Process {
        parts,
        endpoints,
        lease: Arc::new(Lease::new(client.clone(), &install.namespace, identity)),
        host_metrics: Arc::new(purser_host::Metrics::with_spans(args.otlp.start()?)),
        watcher_metrics: Arc::default(),
        row_metrics: Arc::default(),
        state_metrics: Arc::default(),
        volume_metrics: Arc::default(),
        args,
        install,
        possible,
        client,
        prompt_client: process::prompt_cluster().await?,
        stop,
    };
    let mut registry = process::registry();
    let own = registry.sub_registry_with_prefix("purser");
    process.host_metrics.register(own);
    process.watcher_metrics.register(own);
    process.row_metrics.register(registry.sub_registry_with_prefix("kollect"));
    process.state_metrics.register(&mut registry);
    process.volume_metrics.register(&mut registry);
    let readiness = Readiness::default();
    tokio::spawn(serve_endpoints(listener, readiness.clone(), registry));

    tracing::info!(version = env!("CARGO_PKG_VERSION"), %address, "started");
    if process.start_admission(&readiness).await? {
        process.stop.cancelled().await;
        return Ok(());
    }
    Connection::open(&servers, process.client.clone(), &process.install.namespace)
        .await?
        .with_streams(process.args.streams.clone())
        .run(&process.stop, &readiness, &process.host_metrics, |bus| process.session(bus))
        .await;
    if process.parts.contains(&Part::Watcher) {
        process.lease.release().await;
    }
    tracing::info!("stopped");
    Ok(())
}

impl Process {
    /// Returns whether that is all this process does, so that it needs no bus.
    async fn start_admission(&self, readiness: &Readiness) -> anyhow::Result<bool> {
        if !self.parts.contains(&Part::Admission) {
            return Ok(false);
        }
        let Args { webhook, parts: named, .. } = &self.args;
        let mut webhook = webhook.clone();
        webhook.without_backups = !self.possible.contains(&Part::MoverLauncher);
        webhook.without_inventories = !self.possible.contains(&Part::Extractor);
        let Some(mut is_serving) =
            purser_webhook::start(&webhook, self.client.clone(), &self.install).await?
        else {
            anyhow::ensure!(named.is_empty(), "admission needs --webhook-service or --webhook-url");
            return Ok(false);
        };
        let is_alone = self.parts.len() == 1;
        if is_alone
            && let Some(Ok(_)) = self.stop.run_until_cancelled(is_serving.wait_for(|it| *it)).await
        {
            readiness.set(Ok(()));
        }
        Ok(is_alone)
    }

    async fn session(&self, bus: Bus) -> Result<(), BusError> {
        let Args { ack_wait, max_backoff, watch_silence, relist_every, .. } = self.args;
        let world = World { cluster: Cluster::new(self.prompt_client.clone()), bus: bus.clone() };
        let host = Host {
            bus: bus.clone(),
            settings: purser_host::Settings { ack_wait, max_backoff },
            metrics: self.host_metrics.clone(),
            stop: self.stop.clone(),
        };
        let mut tasks = JoinSet::new();
        // The watcher also serves the functions that run in other processes.
        let mut watches = Vec::new();
        for part in &self.possible {
            let Some(mut function) = self.args.functions.build(*part, &world) else { continue };
            if let Some(endpoint) = self.endpoints.get(part).cloned() {
                function = Arc::new(Remote {
                    manifest: function.manifest(),
                    epoch: bus.epoch(),
                    endpoint,
                });
            }
            watches.extend(function.manifest().watches);
            let (host, cluster, install) =
                (host.clone(), world.cluster.clone(), self.install.clone());
            match part {
                _ if !self.parts.contains(part) => continue,
                Part::SinkWriters => {
                    tasks.spawn(async move { host.serve_sinks(function, cluster, install).await })
                }
                _ => tasks.spawn(async move { host.serve(function).await }),
            };
        }
        if self.parts.contains(&Part::Triggers) {
            let (install, migrations) =
                (self.install.clone(), self.args.functions.migration.clone());
            let without = self.args.functions.planning.without.clone();
            let (triggers, host) =
                (Triggers { world: world.clone(), install, migrations, without }, host.clone());
            tasks.spawn(async move { triggers.serve(&host).await });
        }
        if self.parts.contains(&Part::Extractor) {
            let counting = count_rows(self.row_metrics.clone(), bus.clone());
            let stop = self.stop.clone();
            tasks.spawn(async move { stop.run_until_cancelled(counting).await.unwrap_or(Ok(())) });
        }
        if self.parts.contains(&Part::Watcher) {
            let namespaces = self.install.watch_namespaces.iter().cloned().collect();
            let settings =
                purser_watcher::Settings { namespaces, silence: watch_silence, relist_every };
            let watcher =
                Watcher::new(self.client.clone(), bus, settings, self.watcher_metrics.clone());
            let lease = self.lease.clone();
            let (state, volumes) = (self.state_metrics.clone(), self.volume_metrics.clone());
            let left_out = self.args.functions.planning.left_out();
            let has_backups = self.possible.contains(&Part::MoverLauncher);
            tasks.spawn(async move {
                // The metrics of the whole cluster go with the Lease, so that one process has them.
                let watching = lease.while_held(|| async {
                    tokio::select! {
                        ended = watcher.run(&watches) => ended,
                        never = state.keep(&world, has_backups) => match never {},
                        never = volumes.keep(&world), if has_backups => match never {},
                        Err(error) = crate::left_out::clear_away(&world.bus, &left_out), if !left_out.is_empty() => error,
                    }
                });
                host.stop.run_until_cancelled(watching).await.map_or(Ok(()), Err)
            });
        }
        all_succeed(&mut tasks).await
    }
}

async fn count_rows(metrics: Arc<RowMetrics>, bus: Bus) -> Result<(), BusError> {
    loop {
        if let Err(error) = metrics.refresh(&bus).await {
            tracing::warn!(%error, "the metrics of the rows are out of date");
        }
        tokio::time::sleep(Duration::from_secs(10)).await;
    }
}
