//! The object that the benchmarks collect: a Deployment of 5 KB, without `managedFields`.

use serde_json::{Value, json};

pub const ATTRIBUTES: [(&str, &str); 10] = [
    ("image", "$.spec.template.spec.containers[0].image"),
    ("images", "$.spec.template.spec.containers[*].image"),
    ("replicas", "$.spec.replicas"),
    ("ready", "$.status.readyReplicas"),
    ("team", "$.metadata.labels.team"),
    ("release", "$.metadata.labels.release"),
    ("strategy", "$.spec.strategy.type"),
    ("account", "$.spec.template.spec.serviceAccountName"),
    ("limits", "$.spec.template.spec.containers[0].resources.limits"),
    ("available", "$.status.conditions[?(@.type==\"Available\")].status"),
];

pub fn name(number: usize) -> String {
    format!("app-{number:07}")
}

/// What differs from one Deployment to the next: name, UID, release, image digest and checksum.
/// Each has a fixed length, so that a copy can be made by replacing bytes.
pub fn marks(number: usize) -> [String; 5] {
    let mut random = fastrand::Rng::with_seed(number as u64);
    let mut hex = |length| String::from_iter((0..length).map(|_| random.digit(16)));
    let uid = [8, 4, 4, 4, 12].map(&mut hex).join("-");
    [name(number), uid, format!("r{}", hex(15)), hex(64), hex(64)]
}

pub fn json(namespace: &str, number: usize) -> Value {
    let [name, uid, release, digest, checksum] = marks(number);
    let labels = json!({
        "app.kubernetes.io/name": name, "app.kubernetes.io/component": "backend",
        "app.kubernetes.io/part-of": "storefront", "app.kubernetes.io/managed-by": "Helm",
        "helm.sh/chart": "service-4.12.1", "team": "payments", "release": release,
    });
    let condition = |type_, reason, message: String| {
        let time = "2026-03-02T09:14:27Z";
        json!({"type": type_, "status": "True", "reason": reason, "message": message,
            "lastUpdateTime": time, "lastTransitionTime": time})
    };
    let mut service =
        container("service", &format!("registry.example.com/shop/{name}@sha256:{digest}"), 8080);
    service["env"] = json!([
        {"name": "POD_NAME", "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.name"}}},
        {"name": "DATABASE_URL", "valueFrom": {"secretKeyRef": {"name": name, "key": "database-url"}}},
        {"name": "LOG_LEVEL", "value": "info"},
        {"name": "JAVA_TOOL_OPTIONS", "value": "-XX:MaxRAMPercentage=75 -XX:+ExitOnOutOfMemoryError"},
        {"name": "OTEL_EXPORTER_OTLP_ENDPOINT", "value": "http://collector.observability.svc:4317"},
        {"name": "OTEL_SERVICE_NAME", "value": name},
        {"name": "QUEUE_BROKERS", "value": "broker-0.queue.svc:9092,broker-1.queue.svc:9092"},
    ]);
    let mut proxy = container("proxy", "registry.example.com/platform/proxy:1.31.2", 15001);
    proxy["args"] = json!(["--config-path=/etc/app/proxy.yaml", "--drain-time=20s"]);
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {
            "name": name, "namespace": namespace, "uid": uid, "generation": 1,
            "creationTimestamp": "2026-03-02T09:13:55Z", "labels": labels,
            "annotations": {
                "deployment.kubernetes.io/revision": "14", "meta.helm.sh/release-name": name,
                "meta.helm.sh/release-namespace": namespace,
                "example.com/runbook": "https://wiki.example.com/payments/runbooks/backend",
            },
        },
        "spec": {
            "replicas": 3, "revisionHistoryLimit": 10, "progressDeadlineSeconds": 600,
            "selector": {"matchLabels": {"app.kubernetes.io/name": name}},
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": 0}},
            "template": {
                "metadata": {"labels": labels, "annotations": {
                    "checksum/config": checksum, "prometheus.io/scrape": "true", "prometheus.io/port": "9090",
                }},
                "spec": {
                    "containers": [service, proxy],
                    "serviceAccountName": name, "serviceAccount": name, "restartPolicy": "Always",
                    "dnsPolicy": "ClusterFirst", "schedulerName": "default-scheduler",
                    "terminationGracePeriodSeconds": 30,
                    "securityContext": {"runAsNonRoot": true, "fsGroup": 10001, "seccompProfile": {"type": "RuntimeDefault"}},
                    "tolerations": [{"key": "workload", "operator": "Equal", "value": "services", "effect": "NoSchedule"}],
                    "topologySpreadConstraints": [{
                        "maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "ScheduleAnyway",
                        "labelSelector": {"matchLabels": {"app.kubernetes.io/name": name}},
                    }],
                    "volumes": [
                        {"name": "config", "configMap": {"name": name, "defaultMode": 420}},
                        {"name": "scratch", "emptyDir": {"sizeLimit": "256Mi"}},
                    ],
                },
            },
        },
        "status": {
            "observedGeneration": 1, "replicas": 3, "updatedReplicas": 3, "readyReplicas": 3, "availableReplicas": 3,
            "conditions": [
                condition("Available", "MinimumReplicasAvailable", "Deployment has minimum availability.".into()),
                condition("Progressing", "NewReplicaSetAvailable", format!("ReplicaSet \"{name}-6f7c9d\" has successfully progressed.")),
            ],
        },
    })
}

fn container(name: &str, image: &str, port: u16) -> Value {
    let probe = |path| {
        json!({"httpGet": {"path": path, "port": port, "scheme": "HTTP"},
            "timeoutSeconds": 2, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3})
    };
    json!({
        "name": name, "image": image, "imagePullPolicy": "IfNotPresent",
        "ports": [{"name": name, "containerPort": port, "protocol": "TCP"}],
        "resources": {"limits": {"cpu": "1", "memory": "768Mi"}, "requests": {"cpu": "100m", "memory": "512Mi"}},
        "livenessProbe": probe("/healthz"), "readinessProbe": probe("/readyz"),
        "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": "config", "mountPath": "/etc/app", "readOnly": true}, {"name": "scratch", "mountPath": "/tmp"}],
        "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
    })
}
