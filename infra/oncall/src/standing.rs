//! How each function and sink stands, as the bus alone tells.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use async_nats::jetstream::consumer::Info;
use futures::TryStreamExt;
use jiff::Timestamp;
use purser_bus::Bus;
use purser_events::{
    Stream,
    export::{Intent, ProbeFinished, RouteDeclared, RouteWritten},
    oncall::Named,
    subject::{self, ANY},
};
use purser_host::ROUTE_CONSUMER_PREFIX;
use purser_inventory_api::kinds::CONNECTION_TEST;
use serde::Serialize;

const STALLED_AFTER_SECONDS: i64 = 60;
const WATCHER: &str = "watcher";

#[derive(Serialize)]
pub struct Status {
    pub epoch: u64,
    pub functions: Vec<Function>,
    pub sinks: Vec<Sink>,
}

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Load {
    /// Events that are not yet done.
    pub lag: u64,
    /// Those of them that have come more than once.
    pub retrying: usize,
    pub last_activity: Option<Timestamp>,
    /// A worker is asking for events.
    #[serde(skip)]
    is_asking: bool,
    /// Events are being retried, and none of their lane has been done for a while.
    pub stalled: bool,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Function {
    pub name: String,
    pub running: bool,
    #[serde(flatten)]
    pub load: Load,
    pub dead_letters: usize,
    /// It must run, whatever its lag, which without a consumer is not known.
    #[serde(skip)]
    pub(crate) is_missed: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Sink {
    pub sink: Named,
    /// Empty for a sink that fails its connection test, to which nothing is exported.
    pub inventory: String,
    #[serde(flatten)]
    pub load: Load,
    pub last_write: Option<Timestamp>,
    pub failure: Option<String>,
    /// Its changes wait out a Scope's minExportInterval.
    #[serde(skip)]
    pub is_paused: bool,
}

impl Load {
    fn add(&mut self, consumer: &Info) {
        let active = consumer
            .delivered
            .last_active
            .and_then(|it| Timestamp::from_second(it.unix_timestamp()).ok());
        self.lag += consumer.num_pending + consumer.num_ack_pending as u64;
        self.retrying += consumer.num_redelivered;
        self.last_activity = self.last_activity.max(active);
        self.is_asking |= consumer.num_waiting > 0;
        let progress = consumer.ack_floor.last_active.unwrap_or(consumer.created).unix_timestamp();
        self.stalled |= consumer.num_redelivered > 0
            && Timestamp::now().as_second() - progress > STALLED_AFTER_SECONDS;
    }
}

impl Sink {
    /// Their routes are closed until a test passes, so no report speaks for them.
    async fn failing_their_tests(bus: &Bus) -> Result<Vec<Self>> {
        let tests = bus.all::<ProbeFinished>(vec![subject::probed(ANY)]).await?;
        let own = tests.into_values().map(|it| it.data);
        let own = own.filter(|it| it.asker.gvk.kind != CONNECTION_TEST.kind);
        let failing = own.filter_map(|test| {
            Some(Self {
                sink: (&test.asker).into(),
                inventory: String::new(),
                load: Load::default(),
                last_write: None,
                failure: Some(test.failure?.message),
                is_paused: false,
            })
        });
        Ok(failing.collect())
    }
}

impl Status {
    pub async fn read(bus: &Bus) -> Result<Self> {
        let (mut functions, mut routes) =
            (BTreeMap::<String, Function>::new(), BTreeMap::<String, Load>::new());
        let mut is_watching = false;
        for stream in Stream::STATE {
            let mut consumers =
                bus.jetstream().get_stream_no_info(stream.name()).await?.consumers();
            while let Some(consumer) = consumers.try_next().await? {
                // The watcher that holds the Lease follows the requests for watches.
                is_watching |= consumer.num_waiting > 0
                    && consumer.config.filter_subjects == [subject::watch(ANY)];
                let Some(name) = &consumer.config.durable_name else { continue };
                if let Some(declaration) = name.strip_prefix(ROUTE_CONSUMER_PREFIX) {
                    routes.entry(declaration.into()).or_default().add(&consumer);
                    functions.entry("sink-writers".into()).or_default().load.add(&consumer);
                } else if let Some((function, _lane)) = name.rsplit_once('-') {
                    functions.entry(function.into()).or_default().load.add(&consumer);
                }
            }
        }
        let begun =
            crate::JOBS.into_iter().filter(|job| job.iter().any(|it| functions.contains_key(*it)));
        for name in Vec::from_iter(begun.flatten().chain([&WATCHER])) {
            let load = Load { is_asking: *name == WATCHER && is_watching, ..Load::default() };
            functions.entry((*name).into()).or_insert(Function {
                is_missed: true,
                load,
                ..Function::default()
            });
        }
        let mut letters = bus.scan_stamps(vec![subject::dead(ANY)]).await?;
        while let Some(page) = letters.next_page().await? {
            for function in page.iter().filter_map(|it| it.subject.rsplit('.').next()) {
                functions.entry(function.into()).or_default().dead_letters += 1;
            }
        }
        let reports = bus.all::<RouteWritten>(vec![subject::written(ANY, ANY, ANY)]).await?;
        let declared = bus.all::<RouteDeclared>(vec![subject::route(ANY, ANY, ANY)]).await?;
        let sinks = declared.into_values().filter(|it| it.data.intent != Intent::Close).map(|it| {
            let route = &it.data.route;
            let report = reports.get(&route.written_subject()).map(|it| &it.data);
            Sink {
                sink: (&route.sink.key).into(),
                inventory: purser_events::plan::cluster_inventory_of(&route.namespace)
                    .map_or_else(|| format!("{}/{}", route.namespace, route.inventory), Into::into),
                // Until a worker has made its consumer, the declaration itself waits.
                load: routes
                    .get(&it.sequence.to_string())
                    .copied()
                    .unwrap_or(Load { lag: 1, ..Load::default() }),
                last_write: report.and_then(|it| it.changed_at),
                failure: report.and_then(|it| Some(it.failure.clone()?.message)),
                is_paused: report.is_some_and(|it| it.debounced),
            }
        });
        let mut sinks = Vec::from_iter(sinks);
        let open = BTreeSet::from_iter(sinks.iter().map(|it| it.sink.to_string()));
        let unreachable = Sink::failing_their_tests(bus).await?.into_iter();
        sinks.extend(unreachable.filter(|it| !open.contains(&it.sink.to_string())));
        let functions = functions.into_iter().map(|(name, it)| Function {
            name,
            running: it.load.is_asking,
            ..it
        });
        Ok(Self { epoch: bus.epoch(), functions: functions.collect(), sinks })
    }
}
