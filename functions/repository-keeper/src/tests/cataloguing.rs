use purser_backup_api::names::SNAPSHOT_ID_LABEL;
use purser_backup_api::repository::RepositoryPhase;
use purser_mover_task::{History, Identity, Listed};

use super::*;

fn hours_ago(hours: i64) -> Timestamp {
    START - SignedDuration::from_hours(hours)
}

/// A snapshot for each age in hours, with an id that shows its age.
fn history(hostname: &str, ages: &[i64]) -> History {
    let listed = |age: &i64| Listed {
        id: format!("{age:a<32}"),
        start_time: hours_ago(*age),
        end_time: hours_ago(*age),
        bytes: 5,
        files: 2,
        pinned: false,
        snapshot_uid: None,
        cluster: None,
    };
    let identity =
        Identity { username: "app".into(), hostname: hostname.into(), path: "/pvc/data".into() };
    History { identity, snapshots: ages.iter().map(listed).collect(), is_cut: false }
}

fn listing(histories: impl Into<Vec<History>>) -> Listing {
    Listing { histories: histories.into(), has_more: false, snapshot_count: 1, latest_bytes: 5 }
}

impl Scene {
    #[track_caller]
    fn rescan(&mut self, listing: Listing) -> Vec<String> {
        self.pass(3600);
        self.scan(listing);
        let found = self.snapshots.iter().filter_map(|it| {
            let id = it.meta.labels.as_ref()?.get(SNAPSHOT_ID_LABEL)?;
            Some(format!("{} {}", it.namespace(), id.trim_end_matches('a')))
        });
        let mut found: Vec<_> = found.collect();
        found.sort();
        found
    }
}

#[test]
fn what_no_snapshot_owns_is_discovered_and_dropped_when_its_data_goes() {
    let mut scene = Scene::ready(|_| {});
    // One is known by its start although a pin changed its id, one by its tag while it runs.
    scene.backup("pinned", hours_ago(2));
    scene.backup("running", START).status.snapshots.clear();
    let mut all = history("shop", &[1, 2, 3, 4]);
    all.snapshots[0].snapshot_uid = Some("running".into());
    (all.snapshots[2].pinned, all.snapshots[2].cluster) = (true, Some("west".into()));
    assert_eq!(scene.rescan(listing([all.clone()])), ["shop 3", "shop 4"]);
    let found = scene.snapshot("main-disc-3aaaaaaaaaaaaaaa").clone();
    assert_eq!((found.spec.unwrap().pin, found.status.pinned), (Some(true), Some(true)));
    assert_eq!(found.status.resolved.unwrap().cluster.unwrap(), "west");
    assert_eq!(scene.status().catalog.as_ref().unwrap().discovered_backup_count, Some(2));
    assert_eq!(scene.step(), NOTHING);
    all.snapshots.pop();
    assert_eq!(scene.rescan(listing([all])), ["shop 3"]);
}

#[test]
fn an_entry_gets_its_status_only_while_its_scan_is_open() {
    let mut scene = Scene::ready(|_| {});
    scene.pass(3600);
    scene.launch();
    pretend::end_jobs(&mut scene.kept.runs, "Complete");
    scene.report(Ok(Outcome::Listed(listing([history("shop", &[1])]))));
    let planned = |scene: &Scene| {
        let plan = pretend::flattened(&scene.kept.plan(&MoverSettings::default(), scene.now));
        Vec::from_iter(plan.iter().filter_map(|action| match action {
            Action::Confirm { object, .. } if object.name.starts_with("kopiur-scan-") => {
                Some("confirm")
            }
            Action::Create { object, .. } if object.kind == "Snapshot" => Some("create"),
            Action::WriteStatus { object, .. } if object.kind == "Snapshot" => Some("status"),
            _ => None,
        }))
    };
    assert_eq!(planned(&scene), ["create", "confirm", "status"]);
    scene.step();
    scene.snapshots[0].status = Default::default();
    scene.kept.records.snapshots = scene.snapshots.clone();
    assert_eq!(planned(&scene), ["confirm", "status"]);
}

#[test]
fn an_entry_without_a_status_is_finished_if_it_is_listed_and_else_dropped() {
    let mut scene = Scene::ready(|_| {});
    scene.rescan(listing([history("shop", &[1, 2])]));
    let uid = scene.snapshots[0].uid().to_owned();
    scene.snapshots.iter_mut().for_each(|it| it.status = Default::default());
    assert_eq!(scene.rescan(listing([history("shop", &[1])])), ["shop 1"]);
    assert_eq!((scene.snapshots[0].uid(), scene.snapshots[0].status.snapshots.len()), (&*uid, 1));
}

#[test]
fn the_limits_count_only_unowned_snapshots() {
    for (retain, expected) in [
        (json!({ "perIdentity": 1 }), &["shop 2"][..]),
        (json!({ "perIdentity": 0 }), &[]),
        (json!({ "maxAgeDays": 1 }), &["shop 2", "shop 3"]),
    ] {
        let mut scene = Scene::ready(|spec| spec["catalog"] = json!({ "retain": retain }));
        scene.backup("own", hours_ago(1));
        assert_eq!(scene.rescan(listing([history("shop", &[1, 2, 3, 24])])), expected);
    }
}

#[test]
fn neither_an_error_nor_a_doubtful_listing_drops_anything() {
    let mut scene = Scene::ready(|_| {});
    scene.backup("own", hours_ago(1));
    scene.rescan(listing([history("shop", &[1, 2])]));
    assert_eq!(scene.rescan(Listing::default()), ["shop 2"]);
    assert_eq!(scene.condition("CatalogRefreshed").0, "ListingInDoubt");
    scene.pass(3600);
    scene.launch();
    scene.finish(Err(ErrorClass::RepositoryUnavailable));
    assert_eq!((scene.snapshots.len(), scene.status().phase), (2, Some(RepositoryPhase::Degraded)));
    assert_eq!(scene.condition("Ready").0, "Connected");
    assert_eq!(scene.rescan(listing([history("shop", &[1])])), NOTHING);
    assert_eq!(scene.status().phase, Some(RepositoryPhase::Ready));
}

#[test]
fn a_page_speaks_only_for_its_own_identities() {
    let mut scene = Scene::ready(|_| {});
    scene.rescan(listing([history("a", &[1]), history("b", &[2]), history("c", &[3])]));
    let first = Listing { has_more: true, ..listing([history("b", &[2])]) };
    assert_eq!(scene.rescan(first), ["shop 2", "shop 3"]);
    assert_eq!(scene.rescan(listing([history("d", &[4])])), ["shop 2", "shop 4"]);
    let Operation::List { after } = pretend::task(&scene.kept.runs).unwrap().operation else {
        panic!()
    };
    assert_eq!(after.unwrap().hostname, "b");
    assert_eq!(scene.status().catalog.as_ref().unwrap().discovered_backup_count, Some(2));
}

#[test]
fn the_timed_scan_follows_the_spec() {
    let next = |catalog: Value| {
        let mut scene = Scene::ready(|spec| spec["catalog"] = catalog);
        scene.step();
        scene.timer.map(|at| at.duration_since(scene.now).as_secs())
    };
    let specs =
        [json!({}), json!({ "refreshInterval": "45s" }), json!({ "periodicRefresh": false })];
    assert_eq!(specs.map(next), [Some(3600), Some(45), None]);
}

#[test]
fn a_cluster_repository_places_by_hostname_and_looks_again_for_a_new_namespace() {
    let all = || {
        listing([
            history("bank", &[1]),
            history("new", &[2]),
            history("shop.east", &[3]),
            history("shop.west", &[4]),
        ])
    };
    let shared = |fallback: Value| {
        Scene::ready(|spec| {
            spec["allowedNamespaces"] = json!({ "list": ["shop", "new"] });
            spec["identityDefaults"] = json!({ "cluster": "east" });
            spec["catalog"] = json!({ "fallbackNamespace": fallback });
        })
    };
    assert_eq!(shared("bank".into()).rescan(all()), ["bank 1", "bank 2", "bank 4", "shop 3"]);
    let mut scene = shared(Value::Null);
    assert_eq!(scene.rescan(all()), ["shop 3"]);
    assert!(scene.events.contains(&"Warning DiscoveredSnapshotUnplaced".into()));
    assert_eq!(scene.step(), NOTHING);
    scene.kept.namespaces.push(namespace("new"));
    scene.scan(all());
    assert_eq!((scene.snapshots.len(), scene.status().allowed_namespace_count), (2, Some(2)));
}

#[test]
fn a_namespace_that_refuses_its_entries_holds_up_no_other_and_no_later_page() {
    let mut scene = Scene::ready(|spec| spec["allowedNamespaces"] = json!({ "all": true }));
    scene.pass(3600);
    scene.launch();
    let many = history("bank", &Vec::from_iter(2..300));
    let page = Listing { has_more: true, ..listing([many, history("shop", &[1])]) };
    scene.finish(Ok(Outcome::Listed(page)));
    scene.snapshots.retain(|it| it.namespace() == "shop");
    assert_eq!(scene.snapshots.len(), 1);
    scene.pass(300);
    assert_eq!(scene.step(), ["write status", "delete ConfigMap"]);
    scene.scan(Listing::default());
    assert_eq!(scene.condition("CatalogRefreshed").0, "CatalogIncomplete");
    assert_eq!(scene.step(), NOTHING);
    assert_eq!(scene.timer, Some(scene.now + SignedDuration::from_mins(15)));
}

impl Scene {
    /// A Succeeded Snapshot as kopiur leaves it, of the data with this age.
    fn left_by_kopiur(&mut self, name: &str, repository: &str, age: i64) {
        let identity = json!({ "username": "app", "hostname": "shop", "sourcePath": "/pvc/data" });
        self.snapshots.push(stored(json!({
            "metadata": { "name": name, "namespace": "shop", "uid": name, "finalizers": [FINALIZER] },
            "spec": { "policyRef": { "name": "app" }, "deletionPolicy": "Retain" },
            "status": {
                "phase": "Succeeded", "resolved": { "repository": { "name": repository } },
                "snapshot": { "kopiaSnapshotID": format!("{age:a<32}"), "identity": identity },
            },
        })));
    }
}

#[test]
fn data_of_kopiurs_is_not_offered_for_adoption_and_keeps_a_strangers_pin() {
    let mut scene = Scene::ready(|_| {});
    scene.left_by_kopiur("renamed", "earlier", 1);
    scene.left_by_kopiur("pinned", "main", 2);
    let mut all = history("shop", &[1, 2, 3]);
    all.snapshots[1].pinned = true;
    assert_eq!(scene.rescan(listing([all])), ["shop 3"]);
    assert!(scene.snapshot("renamed").status.awaits_takeover());
    let status = &scene.snapshot("pinned").status;
    assert_eq!((status.pinned, status.pinned_outside), (Some(false), Some(true)));
}

#[test]
fn a_whole_history_of_kopiurs_that_is_not_listed_is_a_doubt_which_no_failed_scan_ends() {
    let mut scene = Scene::ready(|_| {});
    scene.left_by_kopiur("old", "main", 1);
    scene.rescan(listing([history("shop", &[2])]));
    assert_eq!(scene.condition("CatalogRefreshed").0, "Scanned");
    scene.rescan(listing([history("bank", &[2])]));
    assert_eq!(scene.condition("CatalogRefreshed").0, "ListingInDoubt");
    scene.pass(3600);
    scene.launch();
    scene.finish(Err(ErrorClass::Unknown));
    assert_eq!(scene.condition("CatalogRefreshed").0, "ListingInDoubt");
}

#[test]
fn an_entry_that_lost_its_finalizer_is_made_again() {
    let mut scene = Scene::ready(|_| {});
    scene.rescan(listing([history("shop", &[1])]));
    scene.snapshots[0].meta.finalizers = None;
    assert_eq!(scene.rescan(listing([history("shop", &[1])])), ["shop 1"]);
    assert!(scene.snapshots[0].has_finalizer(FINALIZER));
}
