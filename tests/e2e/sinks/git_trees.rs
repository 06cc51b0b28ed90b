//! The Git writer's trees: a file for each item, and whose each file is.

use FailureClass::Terminal;
use purser_events::sink::{Content, Git, Layout, TextFormat, Tree};
use purser_tests::*;

use super::git::{Repository, part_with, parts, split_at};
use super::*;

const SET: &str = "inventory/shop/apps.manifest.json";

/// With attributes alone, a file does not say whose it is.
pub(super) fn tree(git: &mut Git) {
    git.layout = Layout::Tree(Tree::of(Content::Attributes));
}

fn split(git: &mut Git) {
    let index_template = Some(git.path_template.clone());
    git.layout = Layout::Tree(Tree { index_template, ..Tree::of(Content::Attributes) });
}

fn at_path(template: &str) -> impl FnOnce(&mut Git) {
    let tree = Tree { path_template: template.into(), ..Tree::of(Content::Item) };
    |git| git.layout = Layout::Tree(tree)
}

pub(super) fn file(cluster: &str, name: &str) -> String {
    format!("{cluster}/shop/deployment/{name}.json")
}

pub(super) fn rows(count: usize) -> Vec<SinkRow> {
    (0..count).map(|n| row(&format!("o{n}"), "1", 1)).collect()
}

fn of_target(target: &str, mut row: SinkRow) -> SinkRow {
    row.items[0].target_name = target.into();
    row
}

#[tokio::test]
async fn pruning_removes_our_files_and_nobody_elses() {
    let repository = Repository::new().await;
    let [eu, us, ap] = ["eu", "us", "ap"].map(|cluster| repository.sink(cluster, tree));
    let both = [row("a", "1", 1), row("b", "1", 1)];
    for sink in [&eu, &us, &ap] {
        assert!(sink.changes(replace(1, &both)).await);
    }
    let other = |rows: &[SinkRow]| {
        replace_in(Inventory { name: "other".into(), ..inventory() }, at(1), rows, &[])
    };
    eu.changes(other(&[row("c", "1", 1)])).await;
    eu.fails(other(&both), Terminal, "belongs to the Inventory shop/apps of the cluster eu").await;
    let (readme, lookalike) = ("eu/shop/deployment/README.md", file("eu", "by-hand"));
    repository.edit_all(&[(readme, Some("ours")), (&lookalike, Some("{}"))], "main").await;

    assert!(eu.restarted().changes(replace(2, &both[..1])).await);
    assert_eq!(repository.last_changes().await, [format!("D {}", file("eu", "b"))]);
    assert!(eu.restarted().changes(replace(3, &[])).await);
    assert!(us.changes(replace(2, &both[1..])).await);
    assert_eq!(eu.restarted().invoke(replace(2, &both)).await, SinkAnswered::Again);
    let expected = [
        file("ap", "a"),
        file("ap", "b"),
        readme.into(),
        lookalike,
        file("eu", "c"),
        file("us", "b"),
    ];
    assert_eq!(repository.files().await, expected);

    // A path that we gave up is anyone's.
    repository.edit(&file("eu", "a"), Some("ours"), "main").await;
    assert!(!eu.changes(replace(4, &[])).await);
    repository.git("fsck --strict").await;
}

#[tokio::test]
async fn a_change_of_layout_leaves_no_old_file() {
    let repository = Repository::new().await;
    let export = || replace(1, &[row("a", "1", 1)]);
    let document = "inventory/shop/apps.json";
    let check = async |sink: Sink, expected: &[&str]| {
        assert!(sink.changes(export()).await);
        assert_eq!(repository.files().await, expected);
    };
    check(repository.sink("", |_| {}), &[document]).await;
    check(repository.sink("", tree), &[&file("default", "a")]).await;
    check(repository.sink("", split), &[&file("default", "a"), document]).await;
    check(repository.sink("", at_path("{sourceName}")), &["a"]).await;
    check(repository.sink("", at_path("{sourceName}/{uid}")), &["a/uid-a"]).await;
    check(repository.sink("", at_path("{sourceName}")), &["a"]).await;
    check(repository.sink("", |_| {}), &[document]).await;
}

#[tokio::test]
async fn item_paths_are_made_safe_and_may_not_collide() {
    let repository = Repository::new().await;
    let sink = repository.sink("", tree);
    let mut scoped = row("system:node//x", "1", 1);
    scoped.items[0].namespace.clear();
    let long = format!("{}.é", "x".repeat(62));
    let names = ["../../etc", ".git", "say \"é\"\n", &long];
    let odd: Vec<_> = names.iter().map(|name| row(name, "1", 1)).chain([scoped]).collect();
    sink.changes(replace(1, &odd)).await;
    let mut expected = vec!["default/deployment/system-node-x.json".to_owned()];
    expected.extend(["etc", "git", "say \"é\"", &"x".repeat(62)].map(|it| file("default", it)));
    assert_eq!(repository.files().await, expected);
    assert!(!sink.restarted().changes(replace(1, &odd)).await);

    let twins = replace(2, &[row("a:b", "1", 2), row("a/b", "1", 2)]);
    let message = sink.fails(twins, Terminal, "the same path").await;
    assert!(message.contains("shop/a:b") && message.contains("shop/a/b"), "{message}");
    repository.edit("a/README", Some("ours"), "main").await;
    for template in ["{sourceName}", "a/README/{sourceName}", ".git/{sourceName}"] {
        let sink = repository.sink("", at_path(template));
        sink.fails(replace(2, &[row("a", "1", 2)]), Terminal, "spec.layout.pathTemplate").await;
    }
    let manifests = repository.sink("", |it| it.layout = Layout::Tree(Tree::of(Content::Manifest)));
    manifests.fails(replace(2, &[row("a", "1", 2)]), Terminal, "spec.layout.content").await;
}

#[tokio::test]
async fn a_held_targets_files_stay_and_stay_listed() {
    let repository = Repository::new().await;
    let sink = repository.sink("", split);
    let [a, b] = ["a", "b"].map(|name| of_target("db", row(name, "1", 1)));
    sink.changes(replace(1, &[a, b, row("c", "1", 1)])).await;
    let held = |n, image| replace_in(inventory(), at(n), &[row("c", image, n)], &["db"]);
    assert!(!sink.restarted().changes(held(2, "1")).await);
    assert!(sink.changes(held(3, "2")).await);
    let index = repository.envelope("inventory/shop/apps.json").await;
    assert_eq!(index["paths"], json!(["a", "b", "c"].map(|name| file("default", name))));
    assert_eq!(index["itemCount"], 3);

    // Held in one namespace: a file without a row stays, and a row still decides.
    let partly = |rows: &[SinkRow]| replace_in(inventory(), at(3), rows, &["db/lab"]);
    assert!(!sink.changes(partly(&[row("c", "2", 3)])).await);
    assert!(sink.changes(partly(&[row("c", "2", 3), removed("b", 3)])).await);

    let only_a = SinkRow { held: ["db".into()].into(), ..removed("a", 4) };
    assert!(sink.restarted().changes(replace(4, &[only_a])).await);
    assert_eq!(repository.files().await, [&file("default", "a"), "inventory/shop/apps.json"]);
    assert!(sink.changes(replace(5, &[])).await);
    assert_eq!(repository.files().await, ["inventory/shop/apps.json"]);
}

#[tokio::test]
async fn indexes_and_the_set_manifest_follow_one_part() {
    let repository = Repository::new().await;
    let sink = repository.sink("", split);
    let mut rows = rows(16);
    let total = parts(&sink, split_at(1500, 1, &rows)).await.len();
    assert_eq!(repository.commits().await, total);
    let check_listings = async |count: usize| {
        let mut files = repository.files().await;
        files.retain(|path| path != SET);
        let set = repository.envelope(SET).await;
        assert_eq!((&set["paths"], &set["partTotal"]), (&json!(files), &json!(total)));
        let mut listed = Vec::new();
        for index in &files[count..] {
            listed.extend(repository.envelope(index).await["paths"].as_array().unwrap().clone());
        }
        listed.sort_by_key(Value::to_string);
        assert_eq!(listed, files[..count]);
    };
    check_listings(16).await;
    let later = Inventory { generation: 2, max_part_bytes: 1500, ..inventory() };
    assert!(!sink.changes(replace_in(later, at(2), &rows, &[])).await);

    let alone = async |name, sequence, rows: &[SinkRow]| {
        let operation = part_with(name, total, split_at(1500, sequence, rows));
        assert!(sink.restarted().changes(operation).await);
        assert!(!sink.changes(split_at(1500, sequence, rows)).await);
        repository.last_changes().await
    };
    rows[0] = row("o0", "2", 3);
    assert_eq!(alone("o0", 3, &rows).await.len(), 2);
    rows[0] = removed("o0", 4);
    assert_eq!(alone("o0", 4, &rows).await.len(), 3);
    check_listings(15).await;
    rows[0] = row("o0", "3", 5);
    assert_eq!(alone("o0", 5, &rows).await.len(), 3);
    check_listings(16).await;

    // An object of another part whose name is cut to the path of `o0`.
    let part = |name: &str| Buckets::around(purser_events::row::bucket("shop", name), total);
    let twin = (1..).map(|n| format!("o0{}", "-".repeat(n))).find(|it| part(it) != part("o0"));
    let twin = twin.unwrap();
    let alone = part_with(&twin, total, split_at(1500, 6, &[row(&twin, "1", 6)]));
    assert_eq!(sink.invoke(alone).await, SinkAnswered::Again);

    let before = repository.text(SET).await;
    repository.sink("eu", tree).changes(split_at(1500, 1, &rows)).await;
    assert_eq!(repository.text(SET).await, before);
    assert_eq!(repository.envelope("inventory/shop/apps.eu.manifest.json").await["cluster"], "eu");
}

#[tokio::test]
async fn the_automatic_layout_is_a_tree_while_every_item_embeds_its_manifest() {
    let repository = Repository::new().await;
    let sink = repository.sink("", |git| git.layout = Layout::Auto);
    let manifest = json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": {}});
    let mut rows = rows(8);
    for row in &mut rows {
        row.items[0].attributes.insert("resource".into(), manifest.clone());
    }
    sink.changes(replace(1, &[])).await;
    assert_eq!(repository.files().await, ["inventory/shop/apps.json"]);
    let total = parts(&sink, split_at(1500, 2, &rows)).await.len();
    assert_eq!(repository.files().await.len(), 9);
    assert_eq!(repository.envelope(&file("default", "o0")).await, manifest);
    let alone = |sequence, rows: &[SinkRow]| part_with("o0", total, split_at(1500, sequence, rows));
    assert_eq!(parts(&sink, alone(3, &rows)).await.len(), 1);
    let all_held = replace_in(inventory(), at(3), &[], &["web"]);
    assert!(!sink.changes(all_held).await);

    let embedding = std::mem::replace(&mut rows[0], row("o0", "1", 4));
    assert_eq!(sink.invoke(alone(4, &rows)).await, SinkAnswered::Again);
    sink.changes(split_at(1500, 4, &rows)).await;
    let files = repository.files().await;
    assert!(files.len() == total && files.iter().all(|it| it.contains(".part-")), "{files:?}");
    rows[0] = embedding;
    assert_eq!(sink.invoke(alone(5, &rows)).await, SinkAnswered::Again);
    sink.changes(split_at(1500, 5, &rows)).await;
    assert_eq!(repository.files().await.len(), 9);
    sink.changes(split_at(1500, 6, &[])).await;
    assert_eq!(repository.files().await, [SET]);
}

#[tokio::test]
async fn files_without_an_owner_are_adopted_once_and_then_pruned() {
    let repository = Repository::new().await;
    let sink = repository.sink("", tree);
    sink.changes(replace(1, &rows(2))).await;
    let squashed = repository.git("commit-tree -m squashed main^{tree}").await;
    repository.git(&format!("update-ref refs/heads/main {squashed}")).await;
    for _ in 0..2 {
        assert!(!sink.restarted().changes(replace(2, &rows(2))).await);
        assert_eq!(repository.commits().await, 2);
    }
    sink.restarted().changes(replace(3, &rows(1))).await;
    assert_eq!(repository.files().await, [file("default", "o0")]);
}

#[tokio::test]
async fn ownership_is_put_together_from_a_short_run_of_commits() {
    let repository = Repository::new().await;
    let sink = repository.sink("", tree);
    let mut rows = rows(400);
    let total = parts(&sink, split_at(8000, 1, &rows)).await.len();
    let mut names_all = Vec::new();
    for n in 0..8 {
        let name = format!("o{n}");
        rows[n] = removed(&name, 2);
        assert!(sink.changes(part_with(&name, total, split_at(8000, 2, &rows))).await);
        names_all.push(repository.git("cat-file commit main").await.contains("/o399.json"));
    }
    assert_eq!(names_all, [false, false, false, false, false, true, false, false]);
    repository.edit(&file("default", "o7"), Some("ours"), "main").await;
    sink.restarted().changes(split_at(8000, 3, &[])).await;
    assert_eq!(repository.files().await, [&file("default", "o7"), SET]);
}

#[tokio::test]
async fn of_twenty_thousand_files_one_change_rewrites_one() {
    let repository = Repository::new().await;
    let sink = repository.sink("", |git| {
        tree(git);
        git.format = TextFormat::Yaml;
    });
    let mut rows = rows(20_000);
    let total = parts(&sink, split_at(1 << 18, 1, &rows)).await.len();
    assert_eq!((repository.files().await.len(), repository.commits().await), (20_001, total));

    rows[7] = row("o7", "2", 2);
    assert!(sink.changes(part_with("o7", total, split_at(1 << 18, 2, &rows))).await);
    assert_eq!(repository.last_changes().await, ["M default/shop/deployment/o7.yaml"]);
    assert!(repository.git("cat-file -s main").await.parse::<usize>().must() < 1000);

    rows[7] = removed("o7", 3);
    assert!(sink.restarted().changes(part_with("o7", total, split_at(1 << 18, 3, &rows))).await);
    let expected = ["D default/shop/deployment/o7.yaml".to_owned(), format!("M {SET}")];
    assert_eq!(
        (repository.last_changes().await, repository.commits().await),
        (expected.into(), total + 2)
    );

    // So many changes take another way through Git, on which other people's files must stay.
    repository.edit("notes/readme.md", Some("by hand"), "main").await;
    let readme = repository.git("rev-parse main:notes/readme.md").await;
    rows.truncate(12_000);
    rows[8] = row("o8", "3", 4);
    assert!(sink.changes(split_at(1 << 18, 4, &rows)).await);
    assert_eq!(repository.files().await.len(), 12_001);
    assert_eq!(repository.git("rev-parse main:notes/readme.md").await, readme);
    assert!(!sink.restarted().changes(split_at(1 << 18, 5, &rows)).await);
    repository.git("fsck --strict").await;
}

#[tokio::test]
async fn an_automatic_tree_leaves_documents_that_are_not_its_own() {
    let repository = Repository::new().await;
    let document = "inventory/shop/apps.json";
    repository.edit(document, Some("by hand"), "main").await;
    let mut whole = row("a", "1", 1);
    let manifest = json!({"apiVersion": "apps/v1", "kind": "Deployment"});
    whole.items[0].attributes = [("resource".into(), manifest)].into();
    let sink = repository.sink("", |git| git.layout = Layout::Auto);
    assert!(sink.changes(replace(1, &[whole])).await);
    assert_eq!(repository.files().await, [&file("default", "a"), document]);
}

#[tokio::test]
async fn two_sinks_of_one_inventory_share_a_branch() {
    let repository = Repository::new().await;
    let mut other = repository.sink("", |git| git.layout = Layout::Auto);
    other.name = "other";
    let sink = repository.sink("", tree);
    for (sequence, count) in [(1, 2), (2, 1)] {
        for sink in [&sink, &other] {
            assert!(sink.changes(replace(sequence, &rows(count))).await);
        }
    }
    assert_eq!(repository.files().await, [&file("default", "o0"), "inventory/shop/apps.json"]);
    assert!(!sink.changes(replace(3, &rows(1))).await);
}
