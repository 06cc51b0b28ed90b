//! `helm install`, `upgrade` and `uninstall` of the real images, under the chart's own permissions,
//! webhook and NATS. The stack supplies Services and their names, and enforces no NetworkPolicy.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use purser_tests::*;

use super::bench::{Tenant, give_to};
use super::exec_hook;
use crate::backup_fixture::PASSWORD;
use crate::support::chart::{assert_nothing_was_forbidden, helm, password, tool};
use crate::support::shop::{MAPS, config_map, declare};
use crate::support::wait_reason;
use crate::upkeep::run_now;

const NAMES: &str = "SELECT payload->>'name' FROM inventory ORDER BY 1";

#[tokio::test]
#[ignore = "needs root, and is slow"]
async fn slow_on_a_real_node_helm_installs_upgrades_and_uninstalls_without_loss() {
    Box::pin(story(json!({}))).await;
}

#[tokio::test]
#[ignore = "needs root, and is slow"]
async fn slow_on_a_real_node_helm_does_the_same_with_three_of_each() {
    Box::pin(story(json!({"replicas": 3, "nats": {"replicas": 3}}))).await;
}

async fn story(values: Value) {
    let parts = [Part::Crds, Part::RealNode, Part::Minio, Part::Postgres, Part::Gitea];
    let stack = &TestStack::start(&parts).await;
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    stack.patch("Namespace", "", PURSER_NAMESPACE, json!({"metadata": {"labels": labels}})).await;
    let collect =
        json!({"inventory": {"collect": [{"apiGroups": [""], "resources": ["configmaps"]}]}});
    let values = merged(merged(load_images(stack).await, collect), values);
    deploy(stack, "install", &values).await;
    only_users_are_let_onto_the_bus(stack, &values).await;

    let shop = Tenant { stack, namespace: "shop" };
    stack.create_namespace("shop").await;
    the_webhook_refuses_a_bad_cron(stack).await;
    let live = declare_backups(&shop).await;
    tokio::join!(Box::pin(inventories_are_exported(stack)), async {
        shop.snapshot("first", "Succeeded").await;
        run_now(stack, ("SnapshotPolicy", "shop", "app"), None, "Succeeded").await;
    });
    assert_nothing_was_forbidden(&logs(stack));

    // The hook holds the backup until both purser and NATS have been replaced.
    let before = "touch /data/frozen; until rm /data/go; do sleep 1; done";
    let hooks =
        json!({"beforeSnapshot": exec_hook(before), "afterSnapshot": exec_hook("rm /data/frozen")});
    stack.patch("SnapshotPolicy", "shop", "app", json!({"spec": {"hooks": hooks}})).await;
    fs::write(live.join("newer"), "12 crates").must();
    shop.apply("Snapshot", "second", json!({"policyRef": {"name": "app"}})).await;
    eventually("the freeze", async || Ok(fs::metadata(live.join("frozen"))?)).await;
    let check = crate::support::shell::Shell {
        purser: stack.inner().tools().purser().must(),
        ..tool(stack, "kubectl")
    };
    check.fails("uninstall --check --wait 0", 1, "shop/second").await;
    let (secret, old) = (password(stack, "purser-nats-core").await, pod_ids(stack).await);
    deploy(stack, "upgrade", &merged(values.clone(), json!({"nats": {"teams": ["shop"]}}))).await;
    let remaining = async || Ok(pod_ids(stack).await.iter().filter(|it| old.contains(it)).count());
    eventually_eq("the old pods to go", 0, remaining).await;
    assert_eq!(password(stack, "purser-nats-core").await, secret);
    config_map(stack, "shop", "later", "a").await;
    fs::write(live.join("go"), "").must();
    shop.ends("Snapshot", "second", "Succeeded").await;
    assert!(!live.join("frozen").exists(), "the after-hook did not run");
    let restored = shop.restore("back", as_the_workload()).await;
    fs::remove_file(restored.join("frozen")).must();
    assert_same_folders(&live, &restored);
    stack.wait_rows(NAMES, &["kept", "later"]).await;
    let kopia = stack.kopia_s3("shop/", PASSWORD).await;
    let saved = kopia.snapshots().await.must();
    assert_eq!(saved.len(), 2);
    let logs = logs(stack);
    assert_nothing_was_forbidden(&logs);
    assert!(!logs.contains(&secret));

    tool(stack, "helm")
        .text(&format!("uninstall purser -n {PURSER_NAMESPACE} --timeout 280s"))
        .await;
    assert!(stack.find("ValidatingWebhookConfiguration", "", "purser").await.is_none());
    assert_eq!(stack.list("Snapshot", "shop").await.len(), 2);
    for namespace in ["shop", PURSER_NAMESPACE] {
        stack.delete("Namespace", "", namespace).await;
    }
    for namespace in ["shop", PURSER_NAMESPACE] {
        stack.wait_gone("Namespace", "", namespace).await;
    }
    assert_eq!(kopia.snapshots().await.must(), saved);
    stack.wait_rows(NAMES, &["kept", "later"]).await;
    let roles = stack.list("ClusterRole", "").await;
    assert!(!json!(roles).to_string().contains("\"purser"), "a role is left");
}

async fn deploy(stack: &TestStack, verb: &str, values: &Value) {
    let (code, _, said) =
        helm(stack, &format!("{verb} purser --wait --timeout 280s"), values).await;
    assert_eq!(code, 0, "{said}\n{:#}", json!(stack.list("Pod", PURSER_NAMESPACE).await));
}

async fn pod_ids(stack: &TestStack) -> Vec<Value> {
    let pods = stack.list("Pod", PURSER_NAMESPACE).await;
    pods.into_iter().map(|mut it| it["metadata"]["uid"].take()).collect()
}

fn logs(stack: &TestStack) -> String {
    let logs = stack.real_node().pod_logs().into_iter();
    let text =
        String::from_iter(logs.filter(|it| it.0.starts_with(PURSER_NAMESPACE)).map(|it| it.1));
    assert!(text.contains("this process is the watcher"), "{text}");
    text
}

/// Gives the values that name them. NATS's own image cannot be pulled here, so this one has the same
/// server, and like that one nothing else.
async fn load_images(stack: &TestStack) -> Value {
    let (folder, tools) = (stack.new_folder("images"), stack.inner().tools());
    let script = r#"
        "$0/image-root.sh" purser "$1" purser
        "$0/image-archive.sh" purser localhost/purser:test purser.tar
        install -D "$(command -v nats-server)" nats/nats-server
        "$0/image-archive.sh" nats localhost/nats:test nats.tar '"Entrypoint": ["/nats-server"]'
        rm -r purser nats"#;
    let mut bash = tokio::process::Command::new("bash");
    bash.args(["-ec", script]).arg(checkout().join("infra/deploy")).arg(tools.purser().must());
    let output = bash
        .current_dir(&folder)
        .env("PATH", crate::migrate::search_path(stack))
        .output()
        .await
        .must();
    assert!(output.status.success(), "{output:?}");
    for file in ["purser.tar", "nats.tar"] {
        stack.real_node().import(&folder.join(file)).await.must();
    }
    json!({"image": {"tag": "test"}, "moverImage": {"tag": "test"}, "nats": {"image": {"repository": "localhost/nats", "tag": "test"}}})
}

async fn only_users_are_let_onto_the_bus(stack: &TestStack, values: &Value) {
    let service = stack.get("v1/Service", PURSER_NAMESPACE, "purser-nats").await;
    let inside =
        SocketAddr::new(service["spec"]["clusterIP"].as_str().unwrap().parse().must(), 4222);
    let url = format!("nats://{}", stack.real_node().reach(inside).must());
    let nats = tool(stack, "nats").with("NATS_URL", &url);
    let wrong = nats.with("NATS_USER", "core").with("NATS_PASSWORD", "guess");
    for shell in [&nats, &wrong] {
        for line in
            ["pub purser.work.extractor.again {}", "sub purser.> --count 1", "stream get CONTROL 1"]
        {
            let (code, _, said) = shell.run(line).await;
            assert!(code != 0 && said.contains("Authorization Violation"), "{line}: {said}");
        }
    }
    let secret = password(stack, "purser-nats-on-call").await;
    let options = async_nats::ConnectOptions::with_user_and_password("on-call".into(), secret);
    let jetstream =
        async_nats::jetstream::new(options.ignore_discovered_servers().connect(&url).await.must());
    let replicas = async || {
        Ok(jetstream.get_stream("CONTROL").await?.cached_info().config.num_replicas as u64)
    };
    eventually_eq("the replicas", values["nats"]["replicas"].as_u64().unwrap_or(1), replicas).await;
}

async fn the_webhook_refuses_a_bad_cron(stack: &TestStack) {
    let spec = json!({"policyRef": {"name": "app"}, "schedule": {"cron": "0 99 * * *"}});
    let (version, metadata) =
        ("kopiur.home-operations.com/v1alpha1", json!({"namespace": "shop", "name": "bad"}));
    let schedule = json!({"apiVersion": version, "kind": "SnapshotSchedule", "metadata": metadata, "spec": spec});
    let kubectl =
        crate::support::shell::Shell { stdin: schedule.to_string(), ..tool(stack, "kubectl") };
    eventually("the webhook's refusal", async || {
        let said = kubectl.run("create --dry-run=server -f -").await.2;
        ensure!(said.contains("denied the request") && said.contains("cron"), "{said}");
        Ok(())
    })
    .await;
}

fn as_the_workload() -> Value {
    json!({"securityContext": {"runAsUser": 1000, "runAsGroup": 1000}, "podSecurityContext": {"fsGroup": 1000}})
}

/// Gives the folder of the workload's volume.
async fn declare_backups(shop: &Tenant<'_>) -> std::path::PathBuf {
    let (stack, minio) = (shop.stack, shop.stack.minio());
    let keys = [
        ("KOPIA_PASSWORD", PASSWORD),
        ("AWS_ACCESS_KEY_ID", minio.access_key()),
        ("AWS_SECRET_ACCESS_KEY", minio.secret_key()),
    ];
    stack.apply_secret("shop", "keys", &keys).await;
    let endpoint = stack.real_node().expose(minio.address()).must().to_string();
    let s3 = json!({"bucket": Minio::BUCKET, "prefix": "shop/", "endpoint": endpoint, "tls": {"disableTls": true}});
    let encryption = json!({"passwordSecretRef": {"name": "keys"}});
    shop.apply(
        "Repository",
        "main",
        json!({"backend": {"s3": s3}, "encryption": encryption, "create": {"enabled": true}}),
    )
    .await;
    let live = stack.create_volume("shop", "data").await;
    shop.run_workload().await;
    folders::write_sample(&live).must();
    give_to(&live, 1000);
    let verification = json!({"deep": {"schedule": {"cron": "0 0 29 2 *"}}});
    shop.policy(
        json!({"copyMethod": "Direct", "mover": as_the_workload(), "verification": verification}),
    )
    .await;
    live
}

/// Over HTTP and SSH, which shows that the image has all that git needs.
async fn inventories_are_exported(stack: &TestStack) {
    let (gitea, node) = (stack.gitea(), stack.real_node());
    let expose = |text: &str| {
        let address = regex::Regex::new(r"127\.0\.0\.1:\d+").must().find(text).unwrap().as_str();
        text.replace(address, &node.expose(address.parse().must()).must().to_string())
    };
    let (http, _) = (
        expose(&gitea.create_repository("http").await.must()),
        gitea.create_repository("ssh").await.must(),
    );
    let (ssh, dsn) = (expose(&gitea.ssh_url("ssh")), expose(&stack.postgres().dsn()));
    let (key, public) = crate::sinks::git_server::ssh_key(stack);
    gitea.api("POST", "/user/keys", json!({"title": "writer", "key": public})).await.must();
    let (known, token) = (
        gitea.known_hosts().replace("127.0.0.1", "10.244.0.1"),
        gitea.create_token("all").await.must(),
    );
    stack.apply_secret("shop", "sinks", &[("dsn", &dsn), ("token", &token)]).await;
    stack.apply_secret("shop", "ssh", &[("ssh-privatekey", &key), ("known_hosts", &known)]).await;
    config_map(stack, "shop", "kept", "first-value").await;
    let lines = format!(
        "Profile maps {MAPS}
        Target maps profileRef: maps, names: [kept, later]
        DatabaseSink database type: postgres, postgres: {{databaseRef: {{name: sinks}}, table: inventory}}
        SnapshotSink http type: git, endpoint: '{http}', secretRef: {{name: sinks}}
        SnapshotSink ssh type: git, endpoint: '{ssh}', secretRef: {{name: ssh}}
        Inventory all databaseSinkRefs: [database], snapshotSinkRefs: [http, ssh]"
    );
    declare(stack, &lines).await;
    wait_reason(stack, ("KollectInventory", "shop", "all"), "Synced=True Exported").await;
    stack.wait_rows(NAMES, &["kept"]).await;
    for name in ["http", "ssh"] {
        let path = Path::new("/repos")
            .join(Gitea::USER)
            .join(name)
            .join("contents/inventory/shop/all.yaml");
        eventually(name, async || gitea.api("GET", &path.to_string_lossy(), Value::Null).await)
            .await;
    }
    let line = format!("exec -n {PURSER_NAMESPACE} deployment/purser -c purser -- helm version");
    assert!(tool(stack, "kubectl").text(&line).await.contains("v4."));
}
