//! The NATS host against a real server, with a function that does what its events say.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{FutureExt, StreamExt};
use jiff::{SignedDuration, Timestamp};
use purser_bus::{Bus, BusError};
use purser_events::{
    Data, DeadLettered, Event, Gvk, ObjectKey, ObjectRef, Stream, TimerDue,
    subject::{self, ANY},
    watch::{ResourceChanged, WatchRequested},
};
use purser_function::{Delivery, Failure, Function, Handled, Manifest, Watch, async_trait};
use purser_host::{Host, Settings};
use purser_tests::*;
use tokio::{sync::Semaphore, task::JoinHandle};

use crate::support::{bus_of, new_bus, wait_for_log, wait_until_idle};

const NAME: &str = "scripted";
const ACK_WAIT: Duration = Duration::from_secs(3);

/// An event's object name is its script.
struct Scripted {
    batches: Mutex<Vec<Vec<String>>>,
    /// `slow` waits for a permit.
    gate: Semaphore,
}

fn key(name: &str) -> ObjectKey {
    ObjectKey::new(Gvk::new("", "v1", "ConfigMap"), "shop", name)
}

impl Scripted {
    fn times_seen(&self, name: &str) -> usize {
        self.batches.lock().unwrap().concat().iter().filter(|seen| *seen == name).count()
    }

    async fn wait_until_seen(&self, name: &str, times: usize) {
        eventually_eq(name, times, async || Ok(self.times_seen(name))).await;
    }
}

#[async_trait]
impl Function for Scripted {
    fn manifest(&self) -> Manifest {
        Manifest::watching(NAME, vec![Watch::related(key("").gvk)])
    }

    async fn handle(&self, batch: &[Delivery]) -> Vec<Handled> {
        let name_of = |delivery: &Delivery| match &delivery.event.data {
            Data::ResourceChanged(changed) => changed.object.key.name.clone(),
            Data::TimerDue(timer) if timer.at <= Timestamp::now() => {
                format!("due {}", timer.object.name)
            }
            other => format!("unexpected {other:?}"),
        };
        let names = Vec::from_iter(batch.iter().map(name_of));
        self.batches.lock().unwrap().push(names.clone());
        let mut results = Vec::new();
        for name in names {
            results.push(match name.as_str() {
                "panic" => panic!("boom"),
                "hopeless" => Failure::permanent("it cannot work").into(),
                "flaky" if self.times_seen("flaky") < 4 => Failure::retry("not yet").into(),
                "reply" => Handled::done().with_reply(WatchRequested {
                    requester: name,
                    kinds: [key("").gvk].into(),
                    namespaces: [].into(),
                }),
                "slow" => self.gate.acquire().await.map(drop).map_err(Failure::retry).into(),
                _ => Handled::done(),
            });
        }
        results
    }
}

struct Bench {
    stack: TestStack,
    host: Host,
    function: Arc<Scripted>,
}

impl Bench {
    async fn new() -> Self {
        let stack = TestStack::start(&[Part::Nats]).await;
        let bus = new_bus(&stack).await;
        let settings = Settings { ack_wait: ACK_WAIT, max_backoff: Duration::from_secs(1) };
        let host = Host { bus, settings, metrics: Arc::default(), stop: Default::default() };
        Self {
            stack,
            host,
            function: Arc::new(Scripted { batches: Mutex::default(), gate: Semaphore::new(0) }),
        }
    }

    fn serve(&self) -> JoinHandle<Result<(), BusError>> {
        let (host, function) = (self.host.clone(), self.function.clone());
        tokio::spawn(async move { host.serve(function).await })
    }

    async fn send(&self, name: &str) -> Event {
        let object = ObjectRef { key: key(name), uid: "u".into(), resource_version: "1".into() };
        let event = Event::new("test", ResourceChanged::bare(object, false));
        self.host.bus.publish(&event, None).await.must();
        event
    }

    async fn set_timer(&self, name: &str, after: Duration) {
        let at = Timestamp::now() + SignedDuration::try_from(after).must();
        let timer = TimerDue { function: NAME.into(), object: key(name), at };
        self.host.bus.publish(&Event::new(NAME, timer), None).await.must();
    }
}

async fn dead_letters(bus: &Bus) -> Vec<DeadLettered> {
    let mut scan = bus.scan(vec![subject::dead(ANY)], 0).await.must();
    let page = scan.next_page().await.must().unwrap_or_default();
    let mut letters = Vec::from_iter(page.iter().map(|it| it.decode::<DeadLettered>().must().data));
    letters.sort_by_key(|letter| letter.sequence);
    letters
}

/// The server has this state for a moment while another worker makes the same consumer.
#[tokio::test]
async fn a_new_consumer_that_takes_no_pull_yet_is_waited_for_and_a_missing_one_is_not() {
    const PULLS: &str = "$JS.API.CONSUMER.MSG.NEXT";
    let bench = Bench::new().await;
    let (nats, jetstream) = (bench.stack.nats(), bench.host.bus.jetstream());
    bench.send("early").await;
    // A reload changes a mapping, but removes none.
    let send_pulls_to =
        |to| nats.reconfigure(&format!(r#"mappings: {{"{PULLS}.>": "{to}.>"}}"#)).must();
    send_pulls_to("nowhere");
    let client = jetstream.client();
    let mut nowhere = client.subscribe("nowhere.probe").await.must();
    eventually("the mapping", async || {
        client.publish(format!("{PULLS}.probe"), "".into()).await?;
        nowhere.next().now_or_never().context("not yet")
    })
    .await;
    let outlasts_refusals = async |serving: &JoinHandle<_>| {
        let calls = async || anyhow::Ok(jetstream.query_account().await?.requests.total);
        // Each look is a call too.
        let mut enough = calls().await.must() + 10;
        eventually("refused pulls", async || {
            enough += 1;
            ensure!(serving.is_finished() || calls().await? > enough);
            Ok(())
        })
        .await;
        !serving.is_finished()
    };

    let serving = bench.serve();
    assert!(outlasts_refusals(&serving).await, "{:?}", serving.await);
    let control = jetstream.get_stream(Stream::Control.name()).await.must();
    let consumer = control.consumer_names().next().await.unwrap().must();
    control.delete_consumer(&consumer).await.must();
    let error = serving.await.must().unwrap_err().to_string();
    assert!(error.contains("consumer not found"), "{error}");

    let serving = bench.serve();
    assert!(outlasts_refusals(&serving).await, "{:?}", serving.await);
    assert_eq!(bench.function.times_seen("early"), 0);
    send_pulls_to(PULLS);
    bench.function.wait_until_seen("early", 1).await;
    assert!(!serving.is_finished());
}

#[tokio::test]
async fn failures_cost_only_their_own_events() {
    let bench = Bench::new().await;
    let bus = &bench.host.bus;
    let mut sent = Vec::new();
    for name in ["first", "panic", "hopeless", "flaky", "reply", "last"] {
        sent.push(bench.send(name).await);
    }
    bus.jetstream()
        .publish(key("garbage").control_subject(), "\"half".into())
        .await
        .must()
        .await
        .must();
    bench.serve();
    bench.function.wait_until_seen("flaky", 4).await;
    wait_until_idle(bus).await;

    assert_eq!(bench.function.batches.lock().unwrap()[0].len(), 6, "waiting events make one batch");
    assert_eq!(bench.function.times_seen("last"), 2, "once in the batch that panicked, once alone");
    assert!(bus.newest_sequence(&subject::watch("reply")).await.must() > 0);
    let [panicked, hopeless, garbage] = &dead_letters(bus).await[..] else {
        panic!("not three dead letters")
    };
    for (letter, event, error) in [
        (panicked, &sent[1], "the function panicked: boom"),
        (hopeless, &sent[2], "it cannot work"),
    ] {
        assert_eq!((letter.function.as_str(), letter.error.as_str()), (NAME, error));
        assert_eq!(&Event::decode(letter.event.text().as_bytes()).must(), event);
    }
    assert!(garbage.error.contains("not a CloudEvent"), "{}", garbage.error);
    assert_eq!(
        (garbage.event.text(), &garbage.subject),
        (r#""\"half""#, &key("garbage").control_subject())
    );
}

#[tokio::test]
async fn a_slow_event_is_not_given_to_another_worker_and_is_finished_on_shutdown() {
    let bench = Bench::new().await;
    let workers = [bench.serve(), bench.serve()];
    bench.send("slow").await;
    bench.function.wait_until_seen("slow", 1).await;
    // The server's own clock shows that the deadline has passed twice.
    bench.set_timer("deadline", 2 * ACK_WAIT).await;
    bench.function.wait_until_seen("due deadline", 1).await;
    assert_eq!(bench.function.times_seen("slow"), 1);

    bench.host.stop.cancel();
    eventually_eq("the idle worker to end", 1, async || {
        Ok(workers.iter().filter(|it| it.is_finished()).count())
    })
    .await;
    bench.function.gate.add_permits(1);
    for worker in workers {
        worker.await.must().must();
    }
    wait_until_idle(&bench.host.bus).await;
}

#[tokio::test]
async fn the_event_of_a_killed_worker_comes_again() {
    let bench = Bench::new().await;
    let doomed = bench.serve();
    bench.send("slow").await;
    bench.function.wait_until_seen("slow", 1).await;
    doomed.abort();
    bench.serve();
    bench.function.wait_until_seen("slow", 2).await;
}

#[tokio::test]
async fn timers_survive_a_restart_and_the_newest_for_an_object_wins() {
    let bench = Bench::new().await;
    bench.set_timer("postponed", Duration::from_secs(3)).await;
    bench.set_timer("postponed", Duration::from_secs(3600)).await;
    bench.set_timer("hastened", Duration::from_secs(3600)).await;
    bench.set_timer("hastened", Duration::from_secs(4)).await;
    bench.stack.nats().restart().await.must();
    eventually("the client to reconnect", async || Ok(bench.host.bus.confirm_epoch().await?)).await;
    bench.serve();
    bench.function.wait_until_seen("due hastened", 1).await;
    assert_eq!(bench.function.batches.lock().unwrap().concat(), ["due hastened"]);
}

#[tokio::test]
async fn the_process_reports_its_health_metrics_and_events() {
    let stack = TestStack::start(&[Part::Crds, Part::Nats]).await;
    stack.nats().stop();
    let purser = stack.purser(&[]).env("PURSER_LOG", "info,purser_host=debug");
    purser.spawn().must();
    eventually("liveness without NATS", async || purser.get("/healthz").await).await;
    assert!(purser.get("/readyz").await.is_err());
    stack.nats().start().await.must();
    purser.ready().await.must();

    let bus = bus_of(&stack).await;
    let misplaced = Event::new(
        "test",
        WatchRequested { requester: "x".into(), kinds: [].into(), namespaces: [].into() },
    );
    bus.jetstream()
        .publish(key("x").object_subject(), misplaced.encode().must().into())
        .await
        .must()
        .await
        .must();
    wait_for_log(&purser, "sent to DEAD").await;
    let dead = [("function", "extractor"), ("outcome", "dead")];
    eventually_eq("the metric", Some(1.0), async || {
        purser.metric("purser_events_total", &dead).await
    })
    .await;
    assert_eq!(bus.last_sequence(Stream::Dead).await.must(), 1);

    assert!(purser.terminate().await.must().success());
    let log = purser.log();
    let lines = Vec::from_iter(log.lines().map(|line| serde_json::from_str::<Value>(line).must()));
    assert!(lines.iter().any(|line| line["level"] == "ERROR" && line["event_id"] == *misplaced.id));
    assert_eq!(lines.last().unwrap()["message"], "stopped");
}
