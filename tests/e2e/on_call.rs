//! Triggers, traces, and the commands for the person on call.

use base64::prelude::{BASE64_STANDARD, Engine};
use purser_events::{Body, Data, DeadLettered, Event, Stream, migration::MigrationRequested};
use purser_tests::*;

use crate::backup_fixture::{Backups, PASSWORD, Store};
use crate::migrate::Server;
use crate::support::triggers::{accepted, documented, send};
use crate::support::{
    bus_of,
    shell::Shell,
    shop::{Shop, declare, parsed},
    wait_until_idle,
};

const PARTS: [Part; 4] = [Part::Crds, Part::Nats, Part::Node, Part::Postgres];
const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";

fn shell(stack: &TestStack) -> Shell {
    Shell::new(stack)
        .with("PURSER_NATS_URL", &stack.nats().url())
        .with("KUBECONFIG", &stack.api_server().kubeconfig().display().to_string())
        .with("PURSER_MOVER_IMAGE", RealNode::MOVER_IMAGE)
}

fn all(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[tokio::test]
async fn a_trigger_acts_once_or_says_why_not_and_its_trace_goes_through_every_hop() {
    let stack = &TestStack::start(&PARTS).await;
    let collector = Server::start(async |_| (200, b"{}".to_vec())).await;
    let purser = stack
        .purser(&[])
        .env("PURSER_OTLP_ENDPOINT", &collector.url)
        .env("PURSER_OTLP_HEADERS", "x-key=k");
    purser.start().await.must();
    let (shop, inventory) = (
        Backups::create(stack, "shop", Store::Filesystem).await,
        Shop::open(stack, &["api"]).await,
    );
    let refused = async |line: &str, cause: &str| {
        let reply = send(stack, line).await;
        assert!(reply["error"].as_str().is_some_and(|it| it.contains(cause)), "{line}: {reply}");
    };
    for (subject, body, cause) in [
        ("snapshot", "app", "not JSON"),
        ("snapshot", r#"{"namespace":"shop"}"#, "missing field `name`"),
        ("snapshot.shop", r#"{"name":"db"}"#, "SnapshotPolicy shop/db does not exist"),
        ("snapshot.bank", r#"{"namespace":"shop","name":"app"}"#, "the subject has bank"),
        ("verify.shop", r#"{"name":"app"}"#, "set spec.verification"),
        ("restore.shop", r#"{"name":"app","claim":"data","capacity":"1Gi"}"#, "overwrites nothing"),
        ("test-sink.shop", r#"{"name":"lake"}"#, "the sink shop/lake does not exist"),
    ] {
        refused(&format!("nats req purser.trigger.{subject} '{body}'"), cause).await;
    }
    let (nats, victim) = (bus_of(stack).await.jetstream().client(), "purser.state.plan.bank");
    nats.publish_with_reply("purser.trigger.snapshot.shop", victim, r#"{"name":"app"}"#.into())
        .await
        .must();
    crate::support::wait_for_log(&purser, "its reply address is no inbox").await;
    assert_eq!(bus_of(stack).await.newest_sequence(victim).await.must(), 0);
    refused(&documented("migrate"), "--migration-repositories").await;
    assert!(
        stack.list("Snapshot", "shop").await.is_empty()
            && stack.list("Restore", "shop").await.is_empty()
    );

    let line =
        format!("{} -H traceparent:00-{TRACE}-b7ad6b7169203331-01", documented("snapshot.shop"));
    let name = accepted(stack, &line).await;
    shop.wait_saved(&name).await;
    let mut spans = Vec::new();
    eventually("the spans from the trigger to the Job", async || {
        for request in collector.requests() {
            assert!(
                request.head.starts_with("POST /v1/traces ") && request.head.contains("x-key: k")
            );
            let body: Value = serde_json::from_str(&request.body)?;
            spans.extend(
                all(&body["resourceSpans"][0]["scopeSpans"][0]["spans"])
                    .filter(|it| it["traceId"] == TRACE)
                    .cloned(),
            );
        }
        let of_job = spans.iter().find(|it| it["attributes"].to_string().contains("Job shop/"));
        let chain = std::iter::successors(of_job, |child| {
            spans.iter().find(|it| it["spanId"] == child["parentSpanId"])
        });
        let root = chain.last().context("no span of a Job")?;
        ensure!(root["name"] == "triggers" && root["parentSpanId"] == "b7ad6b7169203331", "{root}");
        Ok(())
    })
    .await;

    inventory.expect(&["api|v1"]).await;
    let export = format!("{} -H Nats-Msg-Id:1", documented("export"));
    let asked = async || {
        stack.get("KollectInventory", "shop", "workloads").await["metadata"]["annotations"].take()
    };
    accepted(stack, &export).await;
    let first = asked().await;
    assert!(send(stack, &export).await["duplicate"] == true && asked().await == first);
    for _ in 0..2 {
        refused(&line.replace("before-upgrade", "other"), "another body").await;
        let repeat = send(stack, &line).await;
        assert_eq!(json!([repeat["duplicate"], repeat["object"]["name"]]), json!([true, name]));
        // The second repeat meets a bus that has forgotten the id.
        purser.kill();
        stack.nats().wipe().await.must();
        purser.start().await.must();
    }
    assert_eq!((stack.list("Snapshot", "shop").await.len(), shop.kopia_ids().await.len()), (1, 1));
}

#[tokio::test]
async fn history_explains_a_backup_and_can_be_replayed() {
    let stack = &TestStack::start(&PARTS).await;
    let purser = stack.start_purser().await;
    let (shop, inventory) = (
        Backups::create(stack, "shop", Store::Filesystem).await,
        Shop::open(stack, &["api"]).await,
    );
    let (bus, shell) = (bus_of(stack).await, shell(stack));
    shop.wait_saved(&accepted(stack, &documented("snapshot")).await).await;
    wait_until_idle(&bus).await;
    // Far enough ahead that nothing but the timer wakes the schedule.
    let slot = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(70);
    let cron = slot.strftime("%M %H * * *").to_string();
    shop.apply(
        "SnapshotSchedule",
        "nightly",
        json!({"policyRef": {"name": "app"}, "schedule": {"cron": cron}}),
    )
    .await;
    inventory.expect(&["api|v1"]).await;
    inventory.deploy("api", "v2").await;
    inventory.expect(&["api|v2"]).await;
    let name = format!("nightly-{}", slot.strftime("%Y%m%d%H%M00"));
    stack.wait_for(("Snapshot", "shop", &name), "its slot", |_| true).await;
    shop.wait_saved(&name).await;
    wait_until_idle(&bus).await;

    let timeline = shell.text(&format!("explain snapshot/{name}")).await;
    let mut lines = timeline.lines();
    for step in [
        "the timer of SnapshotSchedule shop/nightly fired",
        "created Snapshot shop/nightly",
        "created Job shop/",
        "Succeeded",
    ] {
        assert!(lines.any(|line| line.contains(step)), "{step} is not in its place:\n{timeline}");
    }
    assert_eq!(
        shell.json(&format!("explain snapshots/{name} -n shop")).await["object"]["kind"],
        "Snapshot"
    );
    shell.fails(&format!("explain snapshot/{name} -n bank"), 1, "nothing on that object").await;

    inventory.start_audit().await;
    let state = async || {
        wait_until_idle(&bus).await;
        let launches = purser.log().matches(r#""action":"create","kind":"Job""#).count();
        assert!(launches >= 2, "the log has another form");
        (
            shop.kopia_ids().await,
            inventory.commits().await,
            inventory.audited_writes().await,
            launches,
        )
    };
    let before = state().await;
    let applied = shell.json("replay --apply").await;
    let given = all(&applied).flat_map(|it| all(&it["functions"])).count();
    assert!(
        all(&applied).any(
            |it| it["type"] == "dev.purser.trigger.accepted.v1" && it["functions"] == json!([])
        )
    );
    let handled = async || {
        purser.metric("purser_events_total", &[("lane", "again"), ("outcome", "done")]).await
    };
    eventually_eq("the replayed events", Some(given as f64), handled).await;
    assert!(given > 50 && state().await == before, "{given}");

    // With only the watcher at work, a preview has something to show.
    purser.terminate().await.must();
    let watcher = stack.purser(&["watcher"]);
    watcher.start().await.must();
    shop.start_snapshot("waiting").await;
    inventory.deploy("api", "v3").await;
    let steps = async |flags: &str| shell.text(&format!("replay --since 1h {flags}")).await;
    eventually("both changes", async || {
        ensure!(
            steps("--object deployment/api --function extractor")
                .await
                .contains("extractor would write the row of Deployment shop/api")
        );
        ensure!(
            steps("--object snapshot/shop/waiting")
                .await
                .contains("mover-launcher would create ConfigMap")
        );
        Ok(())
    })
    .await;
    watcher.kill();
    let untouched = async || {
        (
            bus.last_sequence(Stream::Control).await.must(),
            bus.last_sequence(Stream::Rows).await.must(),
            shop.get("Snapshot", "waiting").await,
        )
    };
    let before = untouched().await;
    let live = shell.json("replay --save fault.json").await;
    assert_eq!(untouched().await, before);
    assert_eq!(shell.text("replay --until 1h").await, "No event matches.\n");
    let one = shell.json(&format!("replay --sequence {}", live[3]["sequence"])).await;
    assert_eq!(Vec::from_iter(all(&one).map(|it| &it["summary"])), [&live[3]["summary"]]);

    stack.api_server().stop();
    stack.nats().stop();
    let file = std::fs::read_to_string(shell.home.join("fault.json")).must();
    assert!(file.contains("KOPIA_PASSWORD"), "no Secret was read");
    for secret in [PASSWORD, &stack.postgres().dsn()] {
        assert!(!file.contains(secret) && !file.contains(&BASE64_STANDARD.encode(secret)));
    }
    let laptop = Shell { stdin: file, ..Shell::new(stack) };
    let offline = laptop.json("replay --from -").await;
    assert_eq!(all(&live).zip(all(&offline)).find(|(live, offline)| live != offline), None);
    assert_eq!(all(&live).count(), all(&offline).count());
    Shell { stdin: "{}".into(), ..laptop }.fails("replay --from -", 2, "no file that").await;
}

#[tokio::test]
async fn status_shows_trouble_and_dead_letters_can_be_dealt_with() {
    let stack = &TestStack::start(&[Part::Crds, Part::Nats, Part::Postgres]).await;
    let shell = shell(stack);
    shell.fails("status", 2, "no streams").await;
    let (purser, shop) = tokio::join!(stack.start_purser(), Shop::open(stack, &["api"]));
    let bus = bus_of(stack).await;
    shop.expect(&["api|v1"]).await;
    wait_until_idle(&bus).await;
    let status = shell.json("status").await;
    assert_eq!(
        (all(&status["functions"]).count(), all(&status["sinks"]).count()),
        (11, 2),
        "{status:#}"
    );
    assert!(
        all(&status["sinks"]).all(|it| it["lag"] == 0 && it["lastWrite"].is_string()),
        "{status:#}"
    );
    let finding = async |line: &str| {
        let line = regex::Regex::new(line).must();
        eventually(line.as_str(), async || {
            let (code, out, _) = shell.run("status").await;
            ensure!(code == 1 && line.is_match(&out), "{out}");
            Ok(())
        })
        .await;
    };

    bus.jetstream()
        .publish("purser.work.extractor.sweep.shop", "hello".into())
        .await
        .must()
        .await
        .must();
    finding(r"extractor +yes +0 +0 +1 ").await;
    let sample = include_bytes!("../../events/samples/dev.purser.migration.requested.v1.json");
    let request = MigrationRequested::try_from(Event::decode(sample).must().data).unwrap();
    bus.publish(&Event::new("test", request), None).await.must();
    let ids = async || {
        Ok(json!(Vec::from_iter(all(&shell.json("dead-letters list").await).map(|it| &it["id"]))))
    };
    eventually_eq("two letters", json!([1, 2]), ids).await;
    assert_eq!(shell.json("dead-letters show 1").await["event"], "hello");
    shell.fails("dead-letters drop 1 9", 2, "no dead letter 9").await;
    let (code, out, _) = shell.run("dead-letters retry --all").await;
    assert!(
        code == 1
            && out.contains("1 stays: its event is unreadable")
            && out.contains("2 is sent again"),
        "{out}"
    );
    // Its cause is not mended, so it comes back.
    eventually_eq("the letter to come back", json!([1, 3]), ids).await;
    shell.text("dead-letters drop --all --function extractor").await;
    shell.fails("dead-letters list --function extracter", 2, "extractor").await;
    shell.text("dead-letters drop 3").await;

    // What a letter says of an object does not reach a row.
    let newest = bus.newest::<Data>("purser.obj.apps/v1/Deployment.shop.api").await.must().unwrap();
    let stale = String::from_utf8(Event::new("test", newest.data).encode().must())
        .must()
        .replace(r#""image":"v1""#, r#""image":"v0""#);
    assert!(stale.contains("v0"));
    let event = Body(serde_json::from_str(&stale).must());
    let letter = DeadLettered {
        function: "extractor".into(),
        error: "a bug".into(),
        subject: String::new(),
        sequence: u64::MAX,
        attempts: 1,
        event,
    };
    bus.publish(&Event::new("test", letter), None).await.must();
    shell.text("dead-letters retry 4").await;
    let handled = async || {
        purser
            .metric(
                "purser_events_total",
                &[("function", "extractor"), ("lane", "again"), ("outcome", "done")],
            )
            .await
    };
    eventually_eq("the retried event", Some(1.0), handled).await;
    wait_until_idle(&bus).await;
    shop.expect(&["api|v1"]).await;
    assert_eq!(shell.text("dead-letters list").await, "There are no dead letters.\n");

    stack.postgres().stop();
    shop.deploy("api", "v2").await;
    finding(r"KollectSink shop/database +shop/workloads +[1-9]\d* +\w+ ago +\w").await;
    stack.postgres().start().await.must();
    shop.expect(&["api|v2"]).await;
    purser.kill();
    finding(r"watcher +NO ").await;
    stack.nats().wipe().await.must();
    let partial = stack.purser(&["watcher", "extractor"]);
    partial.start().await.must();
    finding(r"exporter +NO (?s:.*)watcher +yes ").await;
}

#[tokio::test]
async fn a_saved_replay_holds_nothing_that_was_extracted_from_a_secret() {
    let stack = &TestStack::start(&[Part::Crds, Part::Nats]).await;
    let purser = stack.purser(&[]).env("PURSER_ALLOW_SECRETS", "true");
    purser.start().await.must();
    stack.create_namespace("shop").await;
    stack.apply_secret("shop", "keys", &[("key", PASSWORD)]).await;
    let profile = parsed(
        "ClusterProfile keys targetGVK: {version: v1, kind: Secret}, attributes: [{name: held, path: $.data.key}]",
    );
    let leave =
        json!({"metadata": {"annotations": {"kollect.dev/allow-secret-extraction": "true"}}});
    stack.apply_object(merged(profile, leave)).await;
    let selector = "namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: shop}}";
    declare(
        stack,
        &format!(
            "ClusterTarget keys profileRef: keys, {selector}\nClusterInventory all {selector}"
        ),
    )
    .await;
    stack
        .wait_for(("KollectClusterInventory", "", "all"), "its row", |it| {
            it["status"]["itemCount"] == 1
        })
        .await;
    let (value, shell) =
        (BASE64_STANDARD.encode(PASSWORD), shell(stack).with("PURSER_ALLOW_SECRETS", "true"));
    assert!(crate::support::all_messages(&bus_of(stack).await).await.contains(&value));
    let shown = shell.json("replay --save fault.json").await.to_string();
    let file = std::fs::read_to_string(shell.home.join("fault.json")).must();
    assert!(
        file.contains("dev.purser.row.changed.v1")
            && !file.contains(&value)
            && !shown.contains(&value)
    );
}
