//! Profiles, Targets and Inventories, from the API server to real sinks.

use purser_events::{Event, Stream, subject, watch::WatchRequested};
use purser_tests::*;

use crate::support::{
    all_messages, bus_of,
    shop::{IMAGE, INVENTORY, Shop, TARGET, kollect, parsed},
    wait_reason, wait_until_idle,
};

const PARTS: &[Part] = &[Part::Crds, Part::Nats, Part::Postgres];
const DATABASE: (&str, &str, &str) = ("KollectSink", "shop", "database");

async fn versions(stack: &TestStack) -> Vec<Value> {
    let mut versions = Vec::new();
    for (kind, namespace, name) in [INVENTORY, TARGET, DATABASE] {
        versions
            .push(stack.get(kind, namespace, name).await["metadata"]["resourceVersion"].clone());
    }
    versions
}

#[tokio::test]
async fn one_change_writes_one_row_and_no_change_writes_nothing() {
    let stack = TestStack::start(PARTS).await;
    let shop = Shop::open(&stack, &["api", "web", "worker"]).await;
    stack.create_namespace("billing").await;
    shop.deploy_in("billing", "ledger", "v1").await;
    let purser = stack.start_purser().await;
    let bus = bus_of(&stack).await;
    shop.expect(&["api|v1", "web|v1", "worker|v1"]).await;
    shop.start_audit().await;

    for n in 0..50 {
        let annotated = json!({"metadata": {"annotations": {"nobody-extracts": n.to_string()}}});
        stack.patch("Deployment", "shop", "web", annotated).await;
    }
    shop.deploy("api", "v2").await;
    shop.expect(&["api|v2", "web|v1", "worker|v1"]).await;
    shop.undeploy("worker").await;
    shop.expect(&["api|v2", "web|v1"]).await;
    wait_until_idle(&bus).await;
    assert_eq!(shop.audited_writes().await, ["DELETE worker", "UPDATE api"]);
    assert_eq!(shop.commits().await.len(), 3);
    assert_eq!(stack.get(TARGET.0, "shop", TARGET.2).await["status"]["collectedCount"], 2);

    let (before, rows) = (versions(&stack).await, bus.last_sequence(Stream::Rows).await.must());
    let marker = bus.newest_sequence(&subject::source(subject::ANY)).await.must();
    assert!(purser.terminate().await.must().success());
    purser.start().await.must();
    eventually("a new list", async || {
        ensure!(bus.newest_sequence(&subject::source(subject::ANY)).await? > marker);
        Ok(())
    })
    .await;
    wait_until_idle(&bus).await;
    assert_eq!(versions(&stack).await, before, "a restart wrote a status");
    assert_eq!(bus.last_sequence(Stream::Rows).await.must(), rows, "a restart rewrote a row");
    assert_eq!((shop.audited_writes().await.len(), shop.commits().await.len()), (2, 3));
}

#[tokio::test]
async fn a_watch_that_a_slow_planner_withdraws_is_asked_for_again() {
    let stack = TestStack::start(PARTS).await;
    let shop = Shop::open(&stack, &["api"]).await;
    let _purser = stack.start_purser().await;
    let bus = bus_of(&stack).await;
    shop.expect(&["api|v1"]).await;
    wait_until_idle(&bus).await;

    let all = subject::watch(subject::ANY);
    let right = bus.newest::<WatchRequested>(&all).await.must().unwrap().data;
    let stale = WatchRequested { kinds: [].into(), ..right.clone() };
    bus.publish(&Event::new("test", stale), None).await.must();
    eventually_eq("the request", Some(right), async || {
        Ok(bus.newest(&all).await?.map(|it| it.data))
    })
    .await;
    shop.deploy("api", "v2").await;
    shop.expect(&["api|v2"]).await;
}

#[tokio::test]
async fn rows_follow_plans_and_identities_and_go_with_their_inventory() {
    let stack = TestStack::start(PARTS).await;
    let _purser = stack.start_purser().await;
    let shop = Shop::open(&stack, &["api", "web"]).await;
    shop.expect(&["api|v1", "web|v1"]).await;

    shop.undeploy("api").await;
    shop.deploy("api", "v1").await;
    let uid = stack.get("Deployment", "shop", "api").await["metadata"]["uid"].clone();
    stack
        .wait_rows(
            "SELECT source_uid FROM inventory WHERE payload->>'name' = 'api'",
            &[uid.as_str().unwrap()],
        )
        .await;

    shop.set_image_path("cel:object.metadata.name + '!'").await;
    shop.expect(&["api|api!", "web|web!"]).await;
    stack.patch(TARGET.0, "shop", TARGET.2, json!({"spec": {"names": ["web"]}})).await;
    shop.expect(&["web|web!"]).await;
    for (mark, rows) in [("disabled", &[][..]), ("enabled", &["web|web!"])] {
        stack
            .patch(
                "Namespace",
                "",
                "shop",
                json!({"metadata": {"labels": {"kollect.dev/watch": mark}}}),
            )
            .await;
        shop.expect(rows).await;
    }
    for (suspend, rows) in [(true, &[][..]), (false, &["web|web!"])] {
        stack.patch(TARGET.0, "shop", TARGET.2, json!({"spec": {"suspend": suspend}})).await;
        shop.expect(rows).await;
    }

    stack
        .sql("UPDATE inventory SET payload = jsonb_set(payload, '{attributes,image}', '\"drift\"')")
        .await;
    let requested =
        json!({"metadata": {"annotations": {"kollect.dev/requestedAt": "2026-01-01T00:00:00Z"}}});
    stack.patch(INVENTORY.0, "shop", INVENTORY.2, requested).await;
    shop.expect(&["web|web!"]).await;

    for (kind, namespace, name) in [INVENTORY, TARGET] {
        stack.delete(kind, namespace, name).await;
        stack.wait_gone(kind, namespace, name).await;
        assert_eq!(stack.sql("SELECT count(*) FROM inventory").await, [["0"]]);
    }
    let bus = bus_of(&stack).await;
    eventually_eq("the objects to leave the bus", 0, async || {
        Ok(bus.newest_sequence(&subject::object("apps/v1/Deployment", "*", "*")).await?)
    })
    .await;
    assert_eq!(shop.rows_in_git("main").await.must(), ["web|web!"]);
}

#[tokio::test]
async fn an_expression_that_does_not_compile_is_named_keeps_its_rows_and_recovers() {
    let stack = TestStack::start(PARTS).await;
    let _purser = stack.start_purser().await;
    let shop = Shop::open(&stack, &["api", "web"]).await;
    shop.expect(&["api|v1", "web|v1"]).await;
    shop.start_audit().await;

    shop.set_image_path("cel:object.spec +").await;
    let message = wait_reason(&stack, TARGET, "Degraded=True ExtractionFailed").await;
    for part in ["KollectProfile images", "spec.attributes[0].path", "does not compile"] {
        assert!(message.contains(part), "{message}");
    }
    wait_reason(&stack, INVENTORY, "Synced=False TargetDegraded").await;

    // Even with nothing left on the bus, a mistake is no proof that the objects are gone.
    stack.nats().wipe().await.must();
    let bus = bus_of(&stack).await;
    let written = vec![subject::written("*", "*", "*")];
    eventually_eq("both sinks to be compared", 2, async || {
        Ok(bus.all::<purser_events::Data>(written.clone()).await?.len())
    })
    .await;
    assert_eq!((shop.audited_writes().await.len(), shop.commits().await.len()), (0, 1));

    shop.undeploy("web").await;
    shop.set_image_path(IMAGE).await;
    shop.expect(&["api|v1"]).await;
    wait_reason(&stack, TARGET, "Ready=True Collecting").await;
    assert_eq!(condition(&stack.get(TARGET.0, "shop", TARGET.2).await, "Degraded"), None);
    assert_eq!(shop.audited_writes().await, ["DELETE web"]);
}

#[tokio::test]
async fn rows_are_kept_only_for_as_long_as_their_target_is_broken() {
    let stack = TestStack::start(PARTS).await;
    let _purser = stack.start_purser().await;
    let shop = Shop::open(&stack, &["api", "web"]).await;
    shop.expect(&["api|v1", "web|v1"]).await;
    shop.start_audit().await;
    let bus = bus_of(&stack).await;

    let unserved = json!({"spec": {"targetGVK": {"version": "v2"}}});
    stack.patch("KollectProfile", "shop", "images", unserved).await;
    wait_reason(&stack, INVENTORY, "Synced=False TargetDegraded").await;
    shop.undeploy("web").await;
    wait_until_idle(&bus).await;
    assert_eq!((shop.audited_writes().await.len(), shop.commits().await.len()), (0, 1));

    stack.delete("KollectProfile", "shop", "images").await;
    wait_reason(&stack, TARGET, "Degraded=True ProfileNotFound").await;
    shop.set_image_path(IMAGE).await;
    shop.expect(&["api|v1"]).await;
    assert_eq!(shop.audited_writes().await, ["DELETE web"]);

    stack.delete("KollectProfile", "shop", "images").await;
    wait_reason(&stack, INVENTORY, "Synced=False TargetDegraded").await;
    stack.delete(TARGET.0, "shop", TARGET.2).await;
    shop.expect(&[]).await;
}

#[tokio::test]
async fn a_sink_that_fails_is_named_stops_no_other_and_recovers() {
    let stack = TestStack::start(PARTS).await;
    let purser = stack.purser(&[]).env("PURSER_MAX_BACKOFF", "2s");
    let shop = Shop::open(&stack, &["api", "web"]).await;
    stack.postgres().stop();
    purser.start().await.must();
    for (image, gone) in [("v2", "web"), ("v3", "extra")] {
        shop.deploy("api", image).await;
        shop.undeploy(gone).await;
        shop.deploy("extra", "v1").await;
        let message =
            wait_reason(&stack, DATABASE, "ConnectionVerified=False ConnectionTestFailed").await;
        assert!(message.contains("refused"), "{message}");
        let message = wait_reason(&stack, INVENTORY, "SinkReachable=False SinkUnreachable").await;
        assert!(message.contains("KollectSink database"), "{message}");
        wait_reason(&stack, INVENTORY, "Ready=True PartiallySynced").await;
        let rows = [&format!("api|{image}"), "extra|v1"];
        shop.expect_in_git(&rows).await;

        stack.postgres().start().await.must();
        shop.expect(&rows).await;
        wait_reason(&stack, DATABASE, "ConnectionVerified=True ConnectionOK").await;
        // The second round starts from a sink that worked.
        stack.postgres().stop();
    }

    stack.postgres().start().await.must();
    stack.sql("CREATE ROLE keeper LOGIN SUPERUSER PASSWORD 'right-password'").await;
    for (password, wanted) in
        [("wrong-password", "False ConnectionTestFailed"), ("right-password", "True ConnectionOK")]
    {
        let dsn = stack.postgres().dsn();
        let dsn = format!("postgres://keeper:{password}@{}", dsn.split_once('@').unwrap().1);
        stack.apply_secret("shop", "database", &[("dsn", &dsn)]).await;
        let message = wait_reason(&stack, DATABASE, &format!("ConnectionVerified={wanted}")).await;
        assert_eq!(
            message.contains("password authentication failed"),
            password == "wrong-password"
        );
    }
    shop.deploy("api", "v4").await;
    shop.expect(&["api|v4", "extra|v1"]).await;
    let seen = all_messages(&bus_of(&stack).await).await + &purser.log();
    assert!(seen.contains("authentication failed") && !seen.contains("-password"));
}

/// As after a power loss: the streams go back in time, and the sinks' fences do not.
#[tokio::test]
async fn a_bus_that_lost_its_last_writes_is_rebuilt_and_one_that_did_not_is_kept() {
    let stack = TestStack::start(PARTS).await;
    let (nats, purser) = (stack.nats(), stack.start_purser().await);
    let shop = Shop::open(&stack, &["api"]).await;
    shop.expect(&["api|v1"]).await;
    for purser_dies_too in [false, true] {
        let (epoch, earlier) = (bus_of(&stack).await.epoch(), stack.new_folder("earlier"));
        nats.stop();
        folders::copy(nats.store(), &earlier).must();
        nats.start().await.must();
        for image in ["v2", "v3", "v4", "v5", "v6"] {
            shop.deploy("api", image).await;
            shop.expect_in_postgres(&[&format!("api|{image}")]).await;
        }
        assert_eq!(bus_of(&stack).await.epoch(), epoch);

        if purser_dies_too {
            purser.kill();
        }
        nats.stop();
        shop.deploy("api", "v1").await;
        folders::remove(nats.store()).must();
        std::fs::rename(&earlier, nats.store()).must();
        nats.start().await.must();
        if purser_dies_too {
            purser.start().await.must();
        }
        shop.expect(&["api|v1"]).await;
        assert!(bus_of(&stack).await.epoch() > epoch);
    }
}

#[tokio::test]
async fn bad_objects_degrade_only_themselves() {
    let stack = TestStack::start(PARTS).await;
    let _purser = stack.start_purser().await;
    let shop = Shop::open(&stack, &["api"]).await;
    // Stands for objects stored under an older, looser CRD.
    let loose = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let mut crd = stack.get("CustomResourceDefinition", "", "kollecttargets.kollect.dev").await;
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = loose;
    let patch = json!({"spec": {"versions": crd["spec"]["versions"]}});
    stack.patch("CustomResourceDefinition", "", "kollecttargets.kollect.dev", patch).await;
    let undecodable = kollect("Target", "number", json!({"profileRef": 7}));
    eventually("the looser CRD", async || stack.cluster().apply_object(&undecodable).await).await;

    let profile = |name, group, version, kind| {
        kollect(
            "Profile",
            name,
            json!({"targetGVK": {"group": group, "version": version, "kind": kind}}),
        )
    };
    for object in [
        profile("secrets", "", "v1", "Secret"),
        profile("nodes", "", "v1", "Namespace"),
        profile("old", "apps", "v1beta1", "Deployment"),
        kollect("Target", "secrets", json!({"profileRef": "secrets"})),
        kollect("Target", "nodes", json!({"profileRef": "nodes"})),
        kollect("Target", "old", json!({"profileRef": "old"})),
        kollect(
            "Target",
            "nosy",
            json!({"profileRef": "images", "includedNamespaces": ["default"]}),
        ),
        parsed("ClusterTarget number profileRef: 7, includedNamespaces: [shop]"),
        parsed(
            "ClusterTarget good profileRef: {name: images, namespace: shop}, includedNamespaces: [shop]",
        ),
        kollect("Inventory", "number", json!({"sinkRefs": [7]})),
        kollect("Inventory", "served", json!({"httpEndpoint": {"enabled": true}})),
        kollect("Inventory", "lost", json!({"sinkRefs": ["absent"]})),
    ] {
        stack.apply_object(object).await;
    }
    for (kind, name, reason, cause) in [
        ("KollectTarget", "number", "InvalidSpec", "spec.profileRef: give a name"),
        ("KollectTarget", "secrets", "ProfileForbidden", "Secrets"),
        ("KollectTarget", "nodes", "ScopeGVKDenied", "--open-targets"),
        ("KollectTarget", "old", "InformerRegistrationFailed", "use apps/v1 Deployment"),
        ("KollectTarget", "nosy", "ScopeNamespaceDenied", "remove default"),
        ("KollectClusterTarget", "number", "InvalidSpec", "spec.profileRef"),
        ("KollectInventory", "number", "InvalidSpec", "spec.sinkRefs[0]"),
        ("KollectInventory", "served", "InvalidSpec", "spec.httpEndpoint"),
        ("KollectInventory", "lost", "SinkNotFound", "KollectSink absent"),
    ] {
        let message =
            wait_reason(&stack, (kind, "shop", name), &format!("Degraded=True {reason}")).await;
        assert!(message.contains(cause), "{kind} {name}: {message}");
    }
    shop.deploy("api", "v2").await;
    shop.expect_in_postgres(&["api|v2"]).await;
    shop.expect_in_git(&["api|v2"]).await;
    wait_reason(&stack, TARGET, "Ready=True Collecting").await;
    wait_reason(&stack, ("KollectClusterTarget", "", "good"), "Ready=True Collecting").await;
}

#[tokio::test]
async fn functions_in_separate_and_duplicate_processes_reach_the_same_rows() {
    let stack = TestStack::start(PARTS).await;
    let names = Vec::from_iter((0..20).map(|n| format!("app-{n:02}")));
    let shop = Shop::open(&stack, &Vec::from_iter(names.iter().map(String::as_str))).await;
    let workers = ["inventory-planner", "extractor", "exporter", "sink-writers"];
    let processes =
        [&["watcher"][..], &["watcher"], &workers, &workers].map(|parts| stack.purser(parts));
    processes.iter().for_each(|process| process.spawn().must());
    let expect = async |image: &str| {
        let rows = Vec::from_iter(names.iter().map(|name| format!("{name}|{image}")));
        shop.expect(&Vec::from_iter(rows.iter().map(String::as_str))).await;
    };
    expect("v1").await;
    let is_watching = |process: &&Purser| process.log().contains("this process is the watcher");
    let [leader] = Vec::from_iter(processes.iter().filter(is_watching))[..] else {
        panic!("not one watcher")
    };
    for image in ["v2", "v1", "v3"] {
        for name in &names {
            shop.deploy(name, image).await;
        }
        if image == "v1" {
            assert!(leader.terminate().await.must().success());
        }
    }
    expect("v3").await;
}
