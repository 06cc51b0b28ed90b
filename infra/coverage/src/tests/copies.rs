//! What checks, mirrors and second repositories add to a backup.

use super::*;

#[test]
fn a_check_counts_by_its_sort_and_only_for_backups_that_it_saw() {
    let passed = |hours| json!({ "lastRunAt": ago(hours) });
    let judged = |results| {
        let it = Cluster::new().backup(20).backup(5).checked(results).volume("data").verification;
        (it.level, it.at, it.covers_latest)
    };
    let never = (Level::Never, None, false);
    assert_eq!(judged(json!({ "quick": {} })), never);
    assert_eq!(judged(json!({ "quick": passed(3) })), (Level::BlobChecked, Some(ago(3)), true));
    assert_eq!(judged(json!({ "deep": passed(9) })), (Level::TestRestored, Some(ago(9)), false));
    let both = |deep| judged(json!({ "quick": passed(3), "deep": passed(deep) }));
    assert_eq!(both(9), (Level::TestRestored, Some(ago(3)), true));
    assert_eq!(both(21), (Level::BlobChecked, Some(ago(3)), true));
    assert_eq!(judged(json!({ "deep": passed(3), "volumes": ["/pvc/logs"] })), never);
    assert_eq!(judged(json!({ "deep": passed(3), "subject": "of another identity" })), never);
    let kopiurs = Cluster::new().backup(5).status(POLICY, "app", json!({ "lastVerified": ago(1) }));
    assert_eq!(kopiurs.volume("data").verification.at, None);
}

#[test]
fn a_failed_restore_outweighs_quick_checks_that_pass() {
    let deep = json!({ "lastRunAt": ago(10), "lastFailure": "the files differ" });
    let cluster =
        (Cluster::new().backup(20).status(POLICY, "app", json!({ "lastVerified": ago(10) })))
            .checked(json!({ "quick": { "lastRunAt": ago(1) }, "deep": deep }));
    let it = cluster.expect(State::CheckFailed, "the files differ").verification;
    assert_eq!((it.level, it.at, it.covers_latest), (Level::Failed, Some(ago(10)), false));
    assert_eq!(cluster.report(None, Some(100)).exit_code(), 1);
}

#[test]
fn a_mirror_is_as_new_as_the_backup_that_it_holds() {
    let mirrored = |hours| Cluster::new().backup(20).backup(5).mirrored(bucket("far"), hours);
    let at = |cluster: Cluster| cluster.volume("data").offsite.at;
    assert_eq!([1, 9, 21].map(mirrored).map(at), [Some(ago(5)), Some(ago(20)), None]);
    assert_eq!(at(mirrored(1).spec(MIRROR, "far", json!({ "destination": bucket("new") }))), None);
    let other = mirrored(1).repository("other", bucket("other"));
    assert_eq!(at(other.spec(MIRROR, "far", json!({ "sourceRef": { "name": "other" } }))), None);
    let near = Cluster::new().backup(5).mirrored(on_claim("spare"), 1);
    assert_eq!(near.expect(State::BackedUp, "not off-site").offsite.at, None);

    mirrored(1).spec(MIRROR, "far", json!({ "suspend": true })).expect(State::AtRisk, "suspended");
    let failed = mirrored(9).status(MIRROR, "far", json!({ "lastFailure": "a pack is short" }));
    let offsite = failed.expect(State::AtRisk, "a pack is short").offsite;
    assert_eq!((offsite.at, offsite.failing), (Some(ago(20)), true));
}

#[test]
fn a_check_of_the_mirror_speaks_for_the_mirror_alone() {
    let pin = json!({
        "repository": { "name": "mirror" }, "repositoryId": "id-main", "username": "app",
        "hostname": "shop",
    });
    let status = json!({
        "resolved": { "identity": saved("data", 0)["identity"], "repositories": [pin], "sources": [source("data")] },
        "verification": [{
            "repository": { "name": "mirror" }, "volumes": ["/pvc/data"],
            "subject": digest("Repository shop/mirror id-main app@shop:"),
            "deep": { "lastRunAt": ago(2), "lastFailure": "a bit flipped" },
        }],
    });
    let cluster = Cluster::new().backup(5).mirrored(bucket("far"), 4).status(POLICY, "far", status);
    let volume = cluster.expect(State::AtRisk, "shop/mirror failed: a bit flipped");
    assert_eq!((volume.verification.level, volume.offsite.failing), (Level::Never, true));
}

#[test]
fn a_second_repository_is_off_site_if_it_is_another_store_and_no_claim() {
    let offsite = |first, second| {
        let cluster = Cluster::new().without("Repository").repository("main", first).backup(2);
        let volume = cluster.repository("two", second).backup_of("data", "two", 30).volume("data");
        assert_eq!(volume.backup.unwrap().at, ago(2));
        volume.offsite.at
    };
    assert_eq!(offsite(bucket("a"), bucket("b")), Some(ago(30)));
    assert_eq!(offsite(on_claim("a"), bucket("b")), Some(ago(30)));
    assert_eq!(offsite(bucket("a"), on_claim("b")), Some(ago(2)));
    assert_eq!(offsite(bucket("a"), bucket("a")), None);
    assert_eq!(offsite(on_claim("a"), on_claim("b")), None);
}

#[test]
fn a_known_loss_hides_neither_a_failed_check_nor_behind_an_earlier_copy() {
    let lost = json!({ "conditions": [condition("Bootstrapped", "False", "RepositoryMissing")] });
    let cluster =
        Cluster::new().backup(5).mirrored(bucket("far"), 4).repository("copy", bucket("far"));
    let offsite = cluster
        .status("Repository", "copy", lost.clone())
        .expect(State::AtRisk, "RepositoryMissing")
        .offsite;
    assert_eq!((offsite.at, offsite.failing), (None, true));

    let cluster =
        Cluster::new().backup(5).repository("two", bucket("two")).backup_of("data", "two", 5);
    let cluster =
        cluster.checked(json!({ "deep": { "lastRunAt": ago(4), "lastFailure": "gone" } }));
    cluster.status("Repository", "main", lost).expect(State::CheckFailed, "failed: gone");
}
