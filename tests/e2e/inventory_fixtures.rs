//! Kollect's sample manifests, and what it wrote for recorded objects, through a real cluster.

mod recorded;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use purser_admission::Surroundings;
use purser_inventory_api::Install;
use purser_tests::*;
use regex::Regex;

use crate::sinks::git_merge_requests::project_with_a_private_ca;
use crate::sinks::{
    git_formats::unindented,
    object_store_server::{Bucket, STORAGE_CLASS, Tap},
};
use crate::support::{bus_of, shop::parsed, wait_reason, wait_until_idle};

/// A cluster, a server for each type of sink, and purser with `--open-targets`.
struct Bench {
    _purser: Purser,
    stack: TestStack,
    events: TestStack,
    gitea_token: String,
    s3: Tap,
}

fn objects_in(file: &Path) -> Vec<Value> {
    let found = purser_manifests::File::read(file).unwrap().objects(&[]).unwrap();
    found
        .into_iter()
        .map(|it| it.value)
        .filter(|it| it["apiVersion"] == "kollect.dev/v1alpha1")
        .collect()
}

fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    purser_manifests::text_at(object, pointer)
}

fn key(object: &Value) -> (&str, &str, &str) {
    (text(object, "/kind"), text(object, "/metadata/namespace"), text(object, "/metadata/name"))
}

impl Bench {
    async fn start() -> Self {
        let parts = [Part::Crds, Part::Nats, Part::Postgres, Part::Minio, Part::Kafka, Part::Gitea];
        let (stack, events) =
            tokio::join!(TestStack::start(&parts), TestStack::start(&[Part::Nats]));
        let purser = (stack
            .purser(&[])
            .env("PURSER_OPEN_TARGETS", "true")
            .env("PURSER_ALLOW_SECRETS", "true"))
        .env("PURSER_AMBIENT_IDENTITY_NAMESPACES", "default")
        // With these the SDK asks no other source, and every sink has a loopback endpoint.
        .env("AWS_ACCESS_KEY_ID", stack.minio().access_key())
        .env("AWS_SECRET_ACCESS_KEY", stack.minio().secret_key());
        purser.start().await.must();
        let gitea_token = stack.gitea().create_token("write:repository").await.must();
        let s3 = Tap::before(stack.minio()).await;
        Self { _purser: purser, stack, events, gitea_token, s3 }
    }

    /// Points a sink at our servers and makes its Secrets. Returns the folder of a local repository.
    async fn localise(&self, object: &mut Value, unique: &str) -> Option<PathBuf> {
        let (stack, namespace) = (&self.stack, text(object, "/metadata/namespace").to_owned());
        let (spec, mut folder) = (&mut object["spec"], None);
        let dsn = stack.postgres().dsn();
        let keys = [
            ("dsn", dsn.as_str()),
            ("accessKeyID", stack.minio().access_key()),
            ("secretAccessKey", stack.minio().secret_key()),
            ("token", &self.gitea_token),
        ];
        for pointer in ["/secretRef", "/postgres/databaseRef", "/nats/secretRef"] {
            let Some(reference) = spec.pointer_mut(pointer) else { continue };
            reference["namespace"] = json!(namespace);
            stack.apply_secret(&namespace, text(reference, "/name"), &keys).await;
        }
        match text(spec, "/type") {
            "git" if spec["secretRef"].is_null() => {
                let made = folder.insert(stack.bare_repository().await);
                spec["endpoint"] = json!(format!("file://{}", made.display()));
            }
            "git" => spec["endpoint"] = json!(stack.gitea().create_repository(unique).await.must()),
            "s3" => {
                let prefix = text(spec, "/endpoint").rsplit('/').next().unwrap();
                spec["endpoint"] = json!(format!("{}/{}/{prefix}", self.s3.url, Minio::BUCKET));
            }
            "gitlab" => {
                let (url, ca, made) = project_with_a_private_ca(stack).await;
                stack
                    .apply_secret(
                        &namespace,
                        text(spec, "/tls/caSecretRef/name"),
                        &[("ca.crt", &ca)],
                    )
                    .await;
                (spec["endpoint"], folder) = (json!(url), Some(made));
            }
            "kafka" if spec["kafka"]["secretRef"].is_object() => {
                let login = [("username", Kafka::USER), ("password", stack.kafka().password())];
                stack.apply_secret(&namespace, text(spec, "/kafka/secretRef/name"), &login).await;
                spec["kafka"]["brokers"] = json!([stack.kafka().login_broker()]);
            }
            "kafka" => spec["kafka"]["brokers"] = json!([stack.kafka().broker()]),
            "nats" => spec["nats"]["url"] = json!(self.events.nats().url()),
            _ => {}
        }
        folder
    }
}

/// The object with its Secrets in its own namespace.
fn with_own_secrets(object: &Value) -> Value {
    let (mut object, own) = (object.clone(), text(object, "/metadata/namespace"));
    for pointer in [
        "secretRef",
        "postgres/databaseRef",
        "kafka/secretRef",
        "nats/secretRef",
        "tls/caSecretRef",
    ] {
        object
            .pointer_mut(&format!("/spec/{pointer}/namespace"))
            .into_iter()
            .for_each(|it| *it = json!(own));
    }
    object
}

#[tokio::test]
#[ignore = "needs PURSER_FIXTURES"]
async fn fixtures_samples_get_their_verdicts_and_the_accepted_ones_export() {
    let bench = Bench::start().await;
    let (stack, install) = (&bench.stack, Install::default());
    let root = fixtures().join("inventory/manifests");
    let (mut refused, mut versions) = (BTreeSet::new(), BTreeMap::<_, Vec<Value>>::new());
    for file in purser_manifests::files_in(&root).map(Result::unwrap) {
        let name = file.strip_prefix(&root).must().display().to_string();
        let mut around = Surroundings::default();
        for mut object in objects_in(&file) {
            if !text(&object, "/kind").starts_with("KollectCluster")
                && object["metadata"]["namespace"].is_null()
            {
                object["metadata"]["namespace"] = json!("team-a");
            }
            if name.ends_with("team-operator/inventory.yaml") {
                let mut scoped = Surroundings::default();
                let scope = objects_in(&file.with_file_name("kollectscope.yaml")).remove(0);
                scoped.add(&merged(scope, json!({"metadata": {"namespace": "team-a"}})));
                assert_eq!(
                    scoped.judge(&object, &install).unwrap_err().field,
                    "spec.exportMinInterval"
                );
            }
            around.add(&object);
            if let Err(refusal) = around.judge(&object, &install) {
                let has_foreign_secret =
                    refusal.problem.contains("move the Secret to default, or use a cluster sink");
                if !has_foreign_secret {
                    refused.insert(format!(
                        "{} {}",
                        name.rsplit('/').next().unwrap(),
                        refusal.field
                    ));
                    continue;
                }
            }
            let object = with_own_secrets(&object);
            assert_eq!(around.judge(&object, &install), Ok(()), "{name}");
            let known = versions.entry(format!("{:?}", key(&object))).or_default();
            if known.iter().all(|it| it["spec"] != object["spec"]) {
                known.push(object);
            }
        }
    }
    let expected = [
        "kollectdatabasesink_bigquery.yaml spec.type",
        "kollectdatabasesink_mongodb.yaml spec.type",
        "kollecttarget_trivy-high.yaml spec.attributes[0].path",
        "snapshot-sink.yaml spec",
    ];
    assert_eq!(Vec::from_iter(refused), expected);

    prepare_for_samples(&bench).await;
    let inventories = versions.values().flatten().filter(|it| it["kind"] == "KollectInventory");
    let listed = String::from_iter(inventories.map(|it| it["spec"].to_string()));
    // Samples of several generations share names, so each round applies the next of each.
    for round in 0..versions.values().map(Vec::len).max().unwrap() {
        let objects = Vec::from_iter(versions.values().filter_map(|it| it.get(round)).cloned());
        export_samples(&bench, objects, round, &listed).await;
    }
    for topic in ["inventory.changes", "kollect-inventory-events"] {
        assert!(stack.kafka().count(topic).await.must() > 0, "{topic}");
    }
    assert!(bench.s3.requests().iter().any(|it| it.headers.contains_key(STORAGE_CLASS)));
    assert_ne!(stack.sql("SELECT count(*) FROM inventory_items").await, [["0"]]);
    assert!(Bucket::of(stack.minio()).keys("").await.iter().any(|key| key.ends_with(".parquet")));
}

/// What the samples name and do not bring.
async fn prepare_for_samples(bench: &Bench) {
    let stack = &bench.stack;
    for namespace in ["team-a", "team-b", "sec-ops", "kollect-system", "demo"] {
        stack.create_namespace(namespace).await;
    }
    for kind in [
        "argoproj.io v1alpha1 Application",
        "cert-manager.io v1 Certificate",
        "helm.toolkit.fluxcd.io v2 HelmRelease",
        "aquasecurity.github.io v1alpha1 VulnerabilityReport",
    ] {
        let [group, version, kind] = Vec::from_iter(kind.split(' '))[..] else { panic!() };
        let (plural, schema) = (
            kind.to_lowercase() + "s",
            json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}),
        );
        let versions = json!([{"name": version, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}]);
        let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions});
        let metadata = json!({"name": format!("{plural}.{group}")});
        stack.apply_object(json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec})).await;
    }
    let labels = json!({"app.kubernetes.io/name": "nginx"});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "nginx:1"}]}});
    let metadata = json!({"namespace": "default", "name": "web", "labels": labels});
    let spec = json!({"selector": {"matchLabels": labels}, "template": pod});
    stack.apply_object(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})).await;

    let database = "type: postgres, postgres: {databaseRef: {name: db}, table: others}";
    let mut lines = vec![
        "Profile sec-ops/trivy-vulnerability-summary targetGVK: {group: aquasecurity.github.io, version: v1alpha1, kind: VulnerabilityReport}".into(),
        format!("DatabaseSink kollect-system/postgres {database}"),
        format!("Sink kollect-system/postgres {database}"),
    ];
    lines.extend(
        ["team-a", "team-b"]
            .map(|team| format!("DatabaseSink {team}/postgres-inventory-demo {database}")),
    );
    let repositories = [
        "team-a/team-git",
        "team-a/team-a-snapshot",
        "team-a/git-inventory-demo",
        "team-b/git-inventory-demo",
    ];
    lines.extend(repositories.map(|name| format!("SnapshotSink {name} type: git")));
    for mut object in lines.iter().map(|line| parsed(line)) {
        bench.localise(&mut object, "").await;
        stack.apply_object(object).await;
    }
}

/// `listed` is the text of the sample Inventories. A sink that none of them names gets one of its own.
async fn export_samples(bench: &Bench, mut objects: Vec<Value>, round: usize, listed: &str) {
    let stack = &bench.stack;
    // The Scopes of `team-a` forbid each other's samples, so they are only stored.
    let is_scope = |it: &mut Value| key(it) == ("KollectScope", "team-a", "team-a-scope");
    for scope in Vec::from_iter(objects.extract_if(.., is_scope)) {
        stack.apply_object(merged(scope, json!({"metadata": {"namespace": "demo"}}))).await;
    }
    let (mut users, mut projects) = (Vec::new(), Vec::new());
    for (n, sink) in objects.iter_mut().filter(|it| text(it, "/kind").ends_with("Sink")).enumerate()
    {
        let folder = bench.localise(sink, &format!("r{round}-{n}")).await;
        projects.extend(folder.filter(|_| sink["spec"]["type"] == "gitlab"));
        let (kind, namespace, name) = key(sink);
        let family = kind.trim_start_matches("Kollect").trim_end_matches("Sink").to_lowercase();
        let list = if family.is_empty() { "sinkRefs".into() } else { format!("{family}SinkRefs") };
        if family.is_empty() || !listed.contains(&format!("{name:?}")) {
            users
                .push(parsed(&format!("Inventory {namespace}/of-{name}{family} {list}: [{name}]")));
        }
    }
    objects.sort_by_key(|it| it["kind"] == "KollectConnectionTest");
    objects.extend(users);
    for object in &objects {
        stack.apply_object(object.clone()).await;
    }
    for object in &objects {
        let wanted = match text(object, "/kind") {
            "KollectTarget" | "KollectClusterTarget" => "Collecting",
            "KollectConnectionTest" => "ProbeSucceeded",
            "KollectInventory" if object["spec"]["sinkRefs"] == json!([]) => "NoExport",
            "KollectInventory" | "KollectClusterInventory" => "Exported",
            _ => continue,
        };
        wait_reason(stack, key(object), &format!("Ready=True {wanted}")).await;
    }
    for project in projects {
        assert!(
            stack.git(&project, &["ls-tree", "-r", "main"]).await.contains("inventory/default/")
        );
    }
}

fn sorted(list: &str) -> BTreeSet<String> {
    serde_json::from_str(list).must()
}
