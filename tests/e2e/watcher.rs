//! The watcher against a real API server, judged by what is on the bus.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::AsyncReadExt;
use purser_bus::Bus;
use purser_events::{
    Event, Gvk,
    subject::{self, ANY, kind_token},
    watch::{ListResult, ObjectChanged, SourceListed, WatchRequested},
};
use purser_tests::*;

use crate::support::{
    all_messages, bus_of,
    proxy::Proxy,
    shop::{Shop, kollect},
    wait_for_log, wait_reason,
};

/// Its plural cannot be guessed.
const CRD: &str = "geese.farm.example";
const GEESE: &str = "/apis/farm.example/v1/namespaces/default/geese";

fn goose() -> Gvk {
    Gvk::new("farm.example", "v1", "Goose")
}

async fn apply_crd(stack: &TestStack, description: &str) {
    let schema = json!({"type": "object", "description": description, "x-kubernetes-preserve-unknown-fields": true});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
    let names = json!({"kind": "Goose", "plural": "geese"});
    let spec = json!({"group": "farm.example", "scope": "Namespaced", "names": names, "versions": [version]});
    let kind = "CustomResourceDefinition";
    stack.apply_object(json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": kind, "metadata": {"name": CRD}, "spec": spec})).await;
    stack.wait_condition(kind, "", CRD, "Established", "True").await;
}

/// As text, because the harness could not parse some of these objects.
async fn create_goose(stack: &TestStack, namespace: &str, name: &str, spec: &str) {
    let body = format!(
        r#"{{"apiVersion": "farm.example/v1", "kind": "Goose", "metadata": {{"name": "{name}"}}, "spec": {spec}}}"#
    );
    eventually("the API server to take a Goose", async || {
        let request = kube::core::Request::new(GEESE.replace("default", namespace));
        let request = request.create(&Default::default(), body.clone().into())?;
        Ok(stack.cluster().client().request_text(request).await?)
    })
    .await;
}

async fn collect(stack: &TestStack, kinds: impl Into<BTreeSet<Gvk>>) -> Bus {
    let bus = bus_of(stack).await;
    let request =
        WatchRequested { requester: "test".into(), kinds: kinds.into(), namespaces: [].into() };
    bus.publish(&Event::new("test", request), None).await.must();
    bus
}

async fn objects(bus: &Bus, kind: &Gvk) -> anyhow::Result<Vec<ObjectChanged>> {
    let all = bus.all(vec![subject::object(&kind_token(kind), "default", ANY)]).await?;
    Ok(all.into_values().map(|entry| entry.data).collect())
}

/// A deleted object is written `-name`.
async fn expect_geese(bus: &Bus, expected: &[&str]) {
    eventually_eq("the geese on the bus", expected, async || {
        let named = |it: &ObjectChanged| {
            format!("{}{}", if it.deleted { "-" } else { "" }, it.object.key.name)
        };
        Ok(Vec::from_iter(objects(bus, &goose()).await?.iter().map(named)))
    })
    .await;
}

async fn expect_marker(bus: &Bus, kind: &Gvk, wanted: impl Fn(&ListResult) -> bool) -> u64 {
    eventually("a list marker", async || {
        let marker = bus.newest::<SourceListed>(&subject::source(&kind_token(kind))).await?;
        let marker = marker.context("there is none")?;
        ensure!(wanted(&marker.data.result), "{marker:?}");
        Ok(marker.sequence)
    })
    .await
}

async fn expect_list_after(bus: &Bus, marker: u64) {
    eventually("another list", async || {
        ensure!(expect_marker(bus, &goose(), is_complete).await > marker);
        Ok(())
    })
    .await;
}

fn is_complete(result: &ListResult) -> bool {
    matches!(result, ListResult::Complete { .. })
}

/// A watcher behind a proxy, with the geese `a` and `b` on the bus.
async fn proxied(stack: &TestStack, silence: &str) -> (Proxy, Purser, Bus) {
    let (proxy, kubeconfig) = Proxy::to_api_server(stack).await;
    apply_crd(stack, "first").await;
    let purser = stack
        .purser(&["watcher"])
        .env("KUBECONFIG", kubeconfig)
        .env("PURSER_WATCH_SILENCE", silence);
    purser.start().await.must();
    let bus = collect(stack, [goose()]).await;
    expect_marker(&bus, &goose(), is_complete).await;
    create_goose(stack, "default", "a", "{}").await;
    create_goose(stack, "default", "b", "{}").await;
    expect_geese(&bus, &["a", "b"]).await;
    (proxy, purser, bus)
}

/// Changing a CRD ends the watches on it, and empties the API server's history of its objects.
async fn drop_watch_history(stack: &TestStack, description: &str) {
    let open = async || {
        let watch = kube::core::Request::new(GEESE).watch(&Default::default(), "0")?;
        Ok(Box::pin(stack.cluster().client().request_stream(watch).await?))
    };
    let mut changes = eventually("a watch", open).await;
    apply_crd(stack, description).await;
    changes.read_to_end(&mut Vec::new()).await.must();
    // Until its cache is filled again the server answers 429, and not 410.
    drop(eventually("a new watch", open).await);
}

#[tokio::test]
async fn after_410_gone_it_publishes_what_changed() {
    let stack = TestStack::start(&[Part::Crds, Part::Nats]).await;
    let (proxy, purser, bus) = proxied(&stack, "60s").await;
    proxy.hold_requests(true);
    drop_watch_history(&stack, "second").await;
    stack.delete("Goose", "default", "a").await;
    create_goose(&stack, "default", "c", "{}").await;
    drop_watch_history(&stack, "third").await;
    stack.api_server().etcd().compact().await.must();
    proxy.hold_requests(false);
    expect_geese(&bus, &["-a", "b", "c"]).await;
    wait_for_log(&purser, "the watch is too old").await;
}

#[tokio::test]
async fn after_a_silent_connection_or_a_dead_api_server_it_publishes_what_changed() {
    let stack = TestStack::start(&[Part::Crds, Part::Nats]).await;
    let (proxy, purser, bus) = proxied(&stack, "3s").await;
    proxy.freeze_connections();
    stack.delete("Goose", "default", "a").await;
    create_goose(&stack, "default", "c", "{}").await;
    expect_geese(&bus, &["-a", "b", "c"]).await;
    wait_for_log(&purser, "the connection went silent").await;

    stack.api_server().stop();
    stack.api_server().start().await.must();
    create_goose(&stack, "default", "d", "{}").await;
    expect_geese(&bus, &["-a", "b", "c", "d"]).await;
}

#[tokio::test]
async fn after_its_own_downtime_it_publishes_only_the_differences() {
    let stack = TestStack::start(&[Part::Crds, Part::Nats]).await;
    let purser = stack.purser(&["watcher"]);
    apply_crd(&stack, "first").await;
    // More than one page of a list.
    let names = Vec::from_iter((0..520).map(|n| format!("g{n:03}")));
    for some in names.chunks(20) {
        futures::future::join_all(
            some.iter().map(|name| create_goose(&stack, "default", name, "{}")),
        )
        .await;
    }
    purser.start().await.must();
    let bus = collect(&stack, [goose()]).await;
    let first_list = expect_marker(&bus, &goose(), is_complete).await;
    assert_eq!(objects(&bus, &goose()).await.must().len(), 520);
    let before = bus.last_sequence(purser_events::Stream::Objects).await.must();

    purser.kill();
    for name in ["g000", "g001", "g519"] {
        stack.delete("Goose", "default", name).await;
    }
    create_goose(&stack, "default", "g001", "{}").await;
    stack.patch("Goose", "default", "g510", json!({"spec": {"honks": 1}})).await;
    let stranger = subject::object(&kind_token(&goose()), "default", "stranger");
    bus.jetstream().publish(stranger, "not an event".into()).await.must().await.must();
    purser.start().await.must();
    expect_list_after(&bus, first_list).await;
    let all = bus.all::<ObjectChanged>(vec![subject::object(ANY, ANY, ANY)]).await.must();
    let news = all.values().filter(|entry| entry.sequence > before);
    let news = Vec::from_iter(news.map(|it| (it.data.object.key.name.as_str(), it.data.deleted)));
    assert_eq!(news, [("g000", true), ("g001", false), ("g510", false), ("g519", true)]);

    // With no news on the first page, the second comes as metadata, which must never be published.
    for honks in [Some(2), None] {
        let listed = expect_marker(&bus, &goose(), is_complete).await;
        let before = bus.last_sequence(purser_events::Stream::Objects).await.must();
        purser.kill();
        if let Some(honks) = honks {
            stack.patch("Goose", "default", "g515", json!({"spec": {"honks": honks}})).await;
        }
        purser.start().await.must();
        expect_list_after(&bus, listed).await;
        let all = bus.all::<ObjectChanged>(vec![subject::object(ANY, ANY, ANY)]).await.must();
        let news = all.values().filter(|entry| entry.sequence > before);
        let news = news.map(|it| json!(it.data.body)["spec"]["honks"].as_u64());
        assert_eq!(Vec::from_iter(news), Vec::from_iter(honks.map(Some)));
    }
}

#[tokio::test]
async fn history_gets_every_change_once_and_only_the_start_of_a_long_list() {
    let stack = TestStack::start(&[Part::Crds, Part::Nats]).await;
    let purser = stack.purser(&["watcher"]);
    apply_crd(&stack, "first").await;
    for some in Vec::from_iter((0..1020).map(|n| format!("g{n:04}"))).chunks(20) {
        let creations = some.iter().map(|name| create_goose(&stack, "default", name, "{}"));
        futures::future::join_all(creations).await;
    }
    purser.start().await.must();
    let bus = bus_of(&stack).await;
    purser.terminate().await.must();
    // As earlier releases made the stream.
    let stream = bus.jetstream().get_stream("OBJECTS").await.must();
    let mut config = stream.cached_info().config.clone();
    let copies = json!({"src": "purser.obj.>", "dest": "purser.history.obj.>"});
    config.republish = serde_json::from_value(copies).must();
    bus.jetstream().update_stream(config).await.must();

    purser.start().await.must();
    assert_eq!(collect(&stack, [goose()]).await.epoch(), bus.epoch());
    expect_marker(&bus, &goose(), is_complete).await;
    assert_eq!(objects(&bus, &goose()).await.must().len(), 1020);
    create_goose(&stack, "default", "late", "{}").await;
    eventually_eq("the copies", (1001, true), async || {
        let (mut scan, mut subjects) =
            (bus.scan(vec!["purser.history.obj.*.*.*".into()], 0).await?, Vec::new());
        while let Some(page) = scan.next_page().await? {
            subjects.extend(page.into_iter().map(|it| it.subject));
        }
        Ok((subjects.len(), subjects.last().is_some_and(|it| it.ends_with(".late"))))
    })
    .await;
}

#[tokio::test]
async fn secrets_and_oversize_objects_go_by_reference_and_odd_names_arrive() {
    let stack = TestStack::start(&[Part::Crds, Part::Nats, Part::Postgres]).await;
    let purser = stack.start_purser().await;
    let (secrets, roles) =
        (Gvk::new("", "v1", "Secret"), Gvk::new("rbac.authorization.k8s.io", "v1", "Role"));
    let metadata = json!({"namespace": "default", "name": "key", "labels": {"a": "hunter2"}, "annotations": {"applied": "hunter2"}});
    stack.apply_object(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"a": "hunter2"}})).await;
    let odd_names = BTreeSet::from(
        ["a.b", "a_b", "*", ">", "a b", "système:1", &"x.".repeat(200)].map(String::from),
    );
    for name in &odd_names {
        let role = json!({"metadata": {"name": name}}).to_string();
        let request =
            kube::core::Request::new("/apis/rbac.authorization.k8s.io/v1/namespaces/default/roles");
        stack
            .cluster()
            .client()
            .request_text(request.create(&Default::default(), role.into()).must())
            .await
            .must();
    }
    let bus = collect(&stack, [secrets.clone(), roles.clone()]).await;
    expect_marker(&bus, &secrets, is_complete).await;
    expect_marker(&bus, &roles, is_complete).await;
    let names = objects(&bus, &roles).await.must().into_iter().map(|role| role.object.key.name);
    assert_eq!(BTreeSet::from_iter(names), odd_names);
    let secret = objects(&bus, &secrets).await.must().remove(0);
    assert_eq!(
        (secret.body, secret.path.unwrap().as_str()),
        (None, "/api/v1/namespaces/default/secrets/key")
    );

    let shop = Shop::open(&stack, &[]).await;
    apply_crd(&stack, "first").await;
    let large = json!({"image": "large", "padding": "x".repeat(bus.max_data_bytes())}).to_string();
    create_goose(&stack, "shop", "large", &large).await;
    create_goose(&stack, "shop", "deep", &format!("{}{}", "[".repeat(300), "]".repeat(300))).await;
    create_goose(&stack, "shop", "plain", r#"{"image": "plain"}"#).await;
    collect_geese_into_sinks(&stack).await;
    shop.expect(&["large|large", "plain|plain"]).await;
    let message =
        wait_reason(&stack, ("KollectTarget", "shop", "geese"), "Degraded=True ExtractionFailed")
            .await;
    assert!(message.contains("Goose shop/deep"), "{message}");

    let seen = all_messages(&bus).await + &purser.log();
    assert!(
        seen.contains("purser.ctl.=/v1/Secret.default.key") && seen.contains("shop/geese/large")
    );
    for hidden in ["hunter2", &BASE64_STANDARD.encode("hunter2"), "managedFields", "padding"] {
        assert!(!seen.contains(hidden), "{hidden} is on the bus or in the log");
    }
}

async fn collect_geese_into_sinks(stack: &TestStack) {
    let profile =
        json!({"targetGVK": goose(), "attributes": [{"name": "image", "path": "$.spec.image"}]});
    stack.apply_object(kollect("Profile", "geese", profile)).await;
    stack.apply_object(kollect("Target", "geese", json!({"profileRef": "geese"}))).await;
}

#[tokio::test]
async fn a_crd_that_comes_and_goes_needs_no_restart() {
    const TARGET: (&str, &str, &str) = ("KollectTarget", "shop", "geese");
    let stack = TestStack::start(&[Part::Crds, Part::Nats, Part::Postgres]).await;
    let purser = stack.start_purser().await;
    let shop = Shop::open(&stack, &["api"]).await;
    collect_geese_into_sinks(&stack).await;
    for round in 0..5 {
        let message = wait_reason(&stack, TARGET, "Degraded=True InformerRegistrationFailed").await;
        assert!(message.contains("farm.example/v1 Goose"), "{message}");
        apply_crd(&stack, "first").await;
        create_goose(&stack, "shop", "goose", &format!(r#"{{"image": "{round}"}}"#)).await;
        wait_reason(&stack, TARGET, "Ready=True Collecting").await;
        shop.expect(&["api|v1", &format!("goose|{round}")]).await;
        if round == 3 {
            // Its objects still exist, so they keep their rows.
            let mut versions =
                stack.get("CustomResourceDefinition", "", CRD).await["spec"]["versions"].take();
            versions[0]["served"] = false.into();
            stack
                .patch("CustomResourceDefinition", "", CRD, json!({"spec": {"versions": versions}}))
                .await;
            wait_reason(&stack, crate::support::shop::INVENTORY, "Synced=False TargetDegraded")
                .await;
            assert_eq!(shop.rows_in_git("main").await.must(), ["api|v1", "goose|3"]);
            assert_eq!(stack.sql("SELECT count(*) FROM inventory").await, [["2"]]);
            purser.kill();
        }
        stack.delete("CustomResourceDefinition", "", CRD).await;
        stack.wait_gone("CustomResourceDefinition", "", CRD).await;
        if round == 3 {
            purser.start().await.must();
        }
        shop.expect(&["api|v1"]).await;
    }
}

#[tokio::test]
async fn a_kind_that_cannot_be_listed_keeps_its_rows_and_holds_back_no_other() {
    let stack = TestStack::start(&[Part::Crds, Part::Nats, Part::Postgres]).await;
    let rbac = |kind: &str, mut object: Value| {
        object["apiVersion"] = "rbac.authorization.k8s.io/v1".into();
        (object["kind"], object["metadata"]) = (kind.into(), json!({"name": "purser"}));
        stack.apply_object(object)
    };
    let allow = |mut groups: Vec<&str>| {
        groups.extend([
            "",
            "apps",
            "batch",
            "coordination.k8s.io",
            "kollect.dev",
            "kopiur.home-operations.com",
        ]);
        rbac(
            "ClusterRole",
            json!({"rules": [{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}]}),
        )
    };
    allow(vec!["farm.example"]).await;
    let role =
        json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "purser"});
    rbac(
        "ClusterRoleBinding",
        json!({"roleRef": role, "subjects": [{"kind": "User", "name": "purser"}]}),
    )
    .await;
    let mut config: Value =
        serde_json::from_slice(&std::fs::read(stack.api_server().kubeconfig()).must()).must();
    config["users"][0]["user"]["as"] = "purser".into();
    let kubeconfig = stack.new_folder("restricted").join("kubeconfig");
    std::fs::write(&kubeconfig, config.to_string()).must();
    let purser = stack.purser(&[]).env("KUBECONFIG", kubeconfig);
    purser.start().await.must();
    let shop = Shop::open(&stack, &["api"]).await;
    apply_crd(&stack, "first").await;
    create_goose(&stack, "shop", "goose", r#"{"image": "v1"}"#).await;
    collect_geese_into_sinks(&stack).await;
    shop.expect(&["api|v1", "goose|v1"]).await;

    allow(Vec::new()).await;
    stack.nats().wipe().await.must();
    shop.deploy("api", "v2").await;
    let target = ("KollectTarget", "shop", "geese");
    let message = wait_reason(&stack, target, "Degraded=True AccessCheckFailed").await;
    assert!(message.contains("geese.farm.example is forbidden"), "{message}");
    shop.expect_in_postgres(&["api|v2", "goose|v1"]).await;
    shop.expect_in_git(&["api|v2", "goose|v1"]).await;

    stack.delete("Goose", "shop", "goose").await;
    allow(vec!["farm.example"]).await;
    shop.expect(&["api|v2"]).await;
}
