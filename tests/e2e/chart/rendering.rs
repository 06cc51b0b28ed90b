//! What the chart renders, before a real API server.

use purser_tests::*;

use crate::support::chart::{helm, of_kind, render, tool};
use crate::support::shell::Shell;

fn variants() -> Vec<Value> {
    let off = json!({"enabled": false});
    let external = json!({"url": "tls://nats.example.com:4222", "caSecret": "ca", "certificateSecret": "own", "credsSecret": "creds", "streamReplicas": 3});
    let peers = json!([{"namespaceSelector": {"matchLabels": {"team": "platform"}}}]);
    vec![
        json!({}),
        json!({"layout": "split", "replicas": 3, "nats": {"replicas": 3, "teams": ["shop"]}, "monitoring": {"dashboard": true}}),
        json!({"nats": {"external": external}, "migration": {"secretName": "forge", "repositories": ["https://git.example.com/$(A)"]}}),
        json!({"team": {"namespaces": ["default", PURSER_NAMESPACE]}, "backup": off, "migration": off, "webhook": off}),
        json!({"backup": off, "inventory": {"allowSecrets": true, "exceptNamespaces": ["1", "true"], "collect": []}}),
        json!({"inventory": off, "networkPolicy": {"natsClients": peers, "metricsClients": peers}}),
        json!({"backup": off, "inventory": off, "podLabels": {"a": "b"}, "podSecurityContext": {"runAsUser": null}, "env": [{"name": "PURSER_LOG", "value": "debug"}]}),
    ]
}

async fn restricted_cluster(parts: &[Part]) -> TestStack {
    let stack = TestStack::start(parts).await;
    let labels = json!({"pod-security.kubernetes.io/warn": "restricted"});
    stack.patch("Namespace", "", PURSER_NAMESPACE, json!({"metadata": {"labels": labels}})).await;
    stack
}

async fn assert_accepted(stack: &TestStack, objects: &[Value]) {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    let kubectl = Shell { stdin: list.to_string(), ..tool(stack, "kubectl") };
    kubectl
        .text("apply --server-side --dry-run=server --validate=strict --warnings-as-errors -f -")
        .await;
}

#[tokio::test]
async fn every_variant_is_restricted_stable_and_taken_by_an_api_server() {
    let stack = &restricted_cluster(&[Part::Kubernetes]).await;
    for values in variants() {
        let objects = render(stack, &values).await;
        assert_eq!(objects, render(stack, &values).await, "Argo CD would see a change");
        assert_eq!(of_kind(&objects, "Secret").count(), 0);
        assert_accepted(stack, &objects).await;
        let rules = ["Role", "ClusterRole"].map(|kind| Vec::from_iter(of_kind(&objects, kind)));
        let rules = json!(rules).to_string();
        assert!(!rules.contains('*'), "{rules}");
        for (job, group) in [("backup", "kopiur.home-operations.com"), ("inventory", "kollect.dev")]
        {
            assert_eq!(rules.contains(group), values[job]["enabled"] != false, "{values}");
        }
        assert!(values["team"].is_null() || !rules.contains("kollectcluster"), "{rules}");
        assert_eq!(rules.contains("ClusterRole"), values["team"].is_null(), "{values}");
    }

    let (off, url) = (json!({"enabled": false}), "nats://nats:4222");
    for (values, cause) in [
        (json!({"replica": 3}), "replica"),
        (json!({"nats": {"replicas": 2}}), "replicas"),
        (json!({"nats": {"teams": ["shop.>"]}}), "teams"),
        // Go refuses to start with Kubernetes' spelling.
        (json!({"nats": {"softMemoryLimit": "2Gi"}}), "softMemoryLimit"),
        (json!({"nats": {"external": {"url": url}}}), "must not be open"),
        (json!({"nats": {"external": {"url": "nats://a:b@nats", "caSecret": "a"}}}), "url"),
        (json!({"nats": {"external": {"caSecret": "ca"}}}), "set nats.external.url too"),
        (
            json!({"nats": {"teams": ["a"], "external": {"url": url, "loginSecret": "a"}}}),
            "only the bundled",
        ),
        (json!({"team": {"namespaces": ["shop"]}}), "set backup.enabled to false"),
        (json!({"backup": off, "inventory": off, "migration": off}), "turn one on"),
    ] {
        let (code, _, said) = helm(stack, "template purser", &values).await;
        assert!(code != 0 && said.contains(cause), "{values}: {said}");
    }
}

#[tokio::test]
#[ignore = "needs PURSER_FIXTURES"]
async fn fixtures_of_knative_take_the_charts_services() {
    let stack = &restricted_cluster(&[Part::Kubernetes]).await;
    let crd = "services.serving.knative.dev";
    tool(stack, "kubectl")
        .text(&format!("create -f {}/peer-crds/{crd}.yaml", fixtures().display()))
        .await;
    stack.wait_condition("CustomResourceDefinition", "", crd, "Established", "True").await;
    let objects = render(stack, &json!({"layout": "knative"})).await;
    assert_accepted(stack, &objects).await;
    let served =
        Vec::from_iter(objects.iter().filter(|it| it["apiVersion"] == "serving.knative.dev/v1"));
    assert_eq!(served.len(), 10);
    let writer = served.iter().find(|it| it["metadata"]["name"] == "purser-sink-writers").unwrap();
    assert_eq!(writer["spec"]["template"]["spec"]["automountServiceAccountToken"], false);
    assert!(!writer.to_string().contains("NATS"), "{writer:#}");
}

#[tokio::test]
async fn alerts_are_those_of_the_jobs_that_run() {
    let stack = &TestStack::start(&[Part::Kubernetes]).await;
    let monitoring = json!({"podMonitor": true, "alerts": true, "dashboard": true});
    let objects =
        render(stack, &json!({"monitoring": monitoring, "inventory": {"enabled": false}})).await;
    let file = |name: &str| {
        std::fs::read_to_string(checkout().join("infra/deploy/chart/files").join(name)).must()
    };
    let mut expected: Value = serde_saphyr::from_str(&file("alerts.yaml")).must();
    expected["groups"].as_array_mut().unwrap().retain(|it| it["name"] != "purser-inventory");
    assert_eq!(of_kind(&objects, "PrometheusRule").next().unwrap()["spec"], expected);
    assert!(
        of_kind(&objects, "ConfigMap")
            .any(|it| it["data"]["purser.json"] == file("dashboard.json"))
    );
    assert_eq!(of_kind(&objects, "PodMonitor").count(), 1);
}

#[tokio::test]
async fn a_namespaces_editor_may_write_neither_scopes_nor_cluster_kinds_nor_a_status() {
    let stack = &TestStack::start(&[Part::Crds, Part::Controllers]).await;
    for role in of_kind(&render(stack, &json!({})).await, "ClusterRole") {
        stack.apply_object(role.clone()).await;
    }
    let kubectl = tool(stack, "kubectl");
    // Even across the cluster.
    for role in ["view", "admin"] {
        kubectl
            .text(&format!("create clusterrolebinding {role} --clusterrole {role} --user {role}"))
            .await;
    }
    let may = async |what: &str| kubectl.run(&format!("auth can-i {what}")).await.1.trim() == "yes";
    for what in
        ["create snapshots --as admin", "list snapshots --as admin", "list snapshots --as view"]
    {
        eventually_eq(what, true, async || Ok(may(what).await)).await;
    }
    let crds = stack.list("CustomResourceDefinition", "").await;
    assert_eq!(crds.len(), 24);
    for crd in crds {
        let (name, is_namespaced) =
            (crd["metadata"]["name"].as_str().unwrap(), crd["spec"]["scope"] == "Namespaced");
        let is_theirs = is_namespaced && !name.starts_with("kollectscopes");
        assert_eq!(may(&format!("patch {name} --as admin")).await, is_theirs, "{name}");
        assert_eq!(may(&format!("list {name} --as view")).await, is_namespaced, "{name}");
    }
    assert!(!may("patch snapshots --subresource status --as admin").await);
    assert!(!may("create snapshots --as view").await);
}

#[tokio::test]
async fn generated_files_are_current() {
    let stack = &TestStack::start(&[Part::Kubernetes]).await;
    let objects =
        render(stack, &json!({"releaseOnUninstall": false, "aggregateRoles": false})).await;
    let mut text =
        String::from("# What the chart grants by default. `infra/run generate` writes this.\n");
    for kind in ["ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"] {
        for mut object in of_kind(&objects, kind).cloned() {
            object["metadata"].as_object_mut().unwrap().remove("labels");
            text += "---\n";
            for (key, value) in object.as_object().unwrap() {
                text += &match value {
                    Value::Array(all) => {
                        all.iter().fold(format!("{key}:\n"), |text, it| format!("{text}  - {it}\n"))
                    }
                    Value::String(word) => format!("{key}: {word}\n"),
                    other => format!("{key}: {other}\n"),
                };
            }
        }
    }
    let file = checkout().join("infra/deploy/permissions.yaml");
    if std::env::var_os("PURSER_GENERATE").is_some() {
        std::fs::write(&file, &text).must();
    }
    assert!(
        std::fs::read_to_string(file).must() == text,
        "permissions.yaml is stale: run `infra/run generate`"
    );
    let version = &of_kind(&objects, "Deployment").next().unwrap()["metadata"]["labels"]["app.kubernetes.io/version"];
    assert_eq!(version, env!("CARGO_PKG_VERSION"), "Chart.yaml");
}

#[tokio::test]
async fn a_release_has_charts_that_name_its_images_and_the_crds_and_schemas() {
    let stack = &TestStack::start(&[Part::Kubernetes]).await;
    let (helm, version) = (tool(stack, "helm"), env!("CARGO_PKG_VERSION"));
    let script =
        Shell { purser: checkout().join("infra/deploy/package-manifests.sh"), ..helm.clone() };
    let script = script.with("PATH", &crate::migrate::search_path(stack));
    script.fails("registry.example.com/a 0.0.0 out", 1, "does not have the version 0.0.0").await;
    script.text(&format!("registry.example.com/a {version} out")).await;
    let text = helm.text(&format!("template out/charts/purser-{version}.tgz")).await;
    for image in ["purser", "purser-mover"] {
        assert!(text.contains(&format!("\"registry.example.com/a/{image}:{version}\"")), "{image}");
    }
    helm.text(&format!("show chart out/charts/purser-crds-{version}.tgz")).await;
    let kubectl = Shell { home: helm.home.clone(), ..tool(stack, "kubectl") };
    assert_eq!(kubectl.text("create --dry-run=server -f out/crds").await.lines().count(), 24);
    for folder in ["", version] {
        let schemas = helm.home.join("out/site/schemas").join(folder);
        assert!(schemas.join("kopiur.home-operations.com/snapshotpolicy_v1alpha1.json").exists());
    }
}

#[tokio::test]
async fn nats_gets_a_soft_limit_on_its_memory_only_if_one_is_set() {
    let stack = &TestStack::start(&[Part::Kubernetes]).await;
    for (limit, expected) in [("", None), ("1750MiB", Some("1750MiB"))] {
        let objects = render(stack, &json!({"nats": {"softMemoryLimit": limit}})).await;
        let pod = &of_kind(&objects, "StatefulSet").next().unwrap()["spec"]["template"]["spec"];
        let mut variables = pod["containers"][0]["env"].as_array().unwrap().iter();
        let found = variables.find(|it| it["name"] == "GOMEMLIMIT");
        assert_eq!(found.and_then(|it| it["value"].as_str()), expected);
    }
}
