//! The extractor's work on one object, against `serde_json` parsing it into a `Value`.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use purser_bus::Entry;
use purser_events::{Gvk, ObjectKey};
use purser_extractor::{Extracted, Plan, extract};
use serde_json::{Value, json};

use crate::{deployment, figures};

const NAMESPACE: &str = "shop";
const OBJECTS: usize = 500;
const ROUNDS: usize = 41;
/// The default `max_payload` of NATS.
const MESSAGE_BYTES: usize = 1 << 20;

/// These give what the JSONPaths of the same names give.
const IN_CEL: [(&str, &str); 3] = [
    ("images", "cel:object.spec.template.spec.containers.map(c, c.image)"),
    ("ready", "cel:has(object.status.readyReplicas) ? object.status.readyReplicas : 0"),
    ("available", "cel:object.status.conditions.filter(c, c.type == 'Available')[0].status"),
];

pub async fn run() -> Result<()> {
    figures::heading();
    // On such a thread as the extractor's: the size of its stack matters to CEL.
    tokio::task::spawn_blocking(|| {
        compare("Extraction of 10 attributes, JSONPath alone", &[], 1.25)?;
        compare("Extraction of 10 attributes, three of them CEL", &IN_CEL, 4.0)
    })
    .await?
}

fn compare(work: &str, replaced: &[(&str, &str)], most: f64) -> Result<()> {
    let (plan, mut objects) = (plan(replaced)?, Vec::new());
    for number in 0..OBJECTS {
        let object = deployment::json(NAMESPACE, number);
        let (key, text) =
            (ObjectKey::new(kind(), NAMESPACE, &deployment::name(number)), object.to_string());
        ensure!((5000..5500).contains(&text.len()), "a Deployment has {} bytes", text.len());
        check(&extract(&plan, &key, &text, MESSAGE_BYTES), &object)?;
        objects.push((key, text));
    }
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        ours.push(time_of_one(&objects, |key, text| extract(&plan, key, text, MESSAGE_BYTES)));
        theirs.push(time_of_one(&objects, |_, text| serde_json::from_str::<Value>(text)));
    }
    figures::ratio(work, figures::percentile(&ours, 50), figures::percentile(&theirs, 50), most);
    Ok(())
}

fn time_of_one<T>(
    objects: &[(ObjectKey, String)],
    work: impl Fn(&ObjectKey, &str) -> T,
) -> Duration {
    let start = Instant::now();
    objects.iter().for_each(|(key, text)| drop(black_box(work(key, black_box(text)))));
    start.elapsed().div_f64(objects.len() as f64)
}

fn kind() -> Gvk {
    Gvk::new("apps", "v1", "Deployment")
}

fn plan(replaced: &[(&str, &str)]) -> Result<Plan> {
    let attributes = deployment::ATTRIBUTES.map(|(name, path)| {
        let path = replaced.iter().find(|it| it.0 == name).map_or(path, |it| it.1);
        json!({"name": name, "path": path, "optional": false})
    });
    let in_cel =
        attributes.iter().filter(|it| replaced.iter().any(|(_, path)| it["path"] == *path));
    ensure!(in_cel.count() == replaced.len(), "a CEL expression replaces no attribute");
    let target = json!({
        "name": "workloads", "profile": "workloads", "kind": kind(), "attributes": attributes,
        "namespaces": {NAMESPACE: true}, "clusterScoped": false, "rules": [{}],
    });
    let plan = json!({"namespace": NAMESPACE, "targets": [target], "held": []});
    Ok(Plan::compile(Entry { sequence: 1, data: serde_json::from_value(plan)? }))
}

fn check(extracted: &Extracted, object: &Value) -> Result<()> {
    let item = extracted.items.first().with_context(|| format!("no item: {extracted:?}"))?;
    let (metadata, pod) = (&object["metadata"], &object["spec"]["template"]["spec"]);
    let [service, proxy] = [0, 1].map(|n| &pod["containers"][n]["image"]);
    let expected = json!({
        "image": service, "images": [service, proxy], "replicas": 3, "ready": 3, "team": "payments",
        "release": metadata["labels"]["release"], "strategy": "RollingUpdate", "account": metadata["name"],
        "limits": {"cpu": "1", "memory": "768Mi"}, "available": "True",
    });
    ensure!(json!(item.attributes) == expected && metadata["uid"] == item.uid, "wrong: {item:?}");
    Ok(())
}
