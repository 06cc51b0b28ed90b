//! Every sink against what Kollect wrote for the same objects.

use super::*;

/// Makes a recorded text and one of ours alike where they may differ.
struct Mask {
    /// From recorded UIDs to those of this cluster.
    uids: Vec<(String, String)>,
    varying: Regex,
}

impl Mask {
    fn of(&self, text: &str) -> String {
        // Kollect rounded one integer, and raised each Inventory's generation by rewriting its spec.
        let text = text
            .replace("9007199254740992", "9007199254740993")
            .replace(r#""generation":2"#, r#""generation":1"#);
        let text = self.uids.iter().fold(text, |text, (old, new)| text.replace(old, new));
        self.varying.replace_all(&text, "X").into()
    }

    /// YAML is compared once parsed, and all else byte for byte.
    fn file(&self, path: &str, content: &str) -> (String, String) {
        let parsed = path
            .ends_with(".yaml")
            .then(|| serde_saphyr::from_str::<Value>(&unindented(content)).must().to_string());
        (self.of(path), self.of(parsed.as_deref().unwrap_or(content)))
    }

    fn folder(&self, folder: &Path) -> BTreeMap<String, String> {
        let files = crate::mover_bench::files_in(folder)
            .into_iter()
            .filter(|it| it.extension().is_none_or(|it| it != "parquet"));
        let read = |file: PathBuf| {
            self.file(
                file.strip_prefix(folder).must().to_str().unwrap(),
                &std::fs::read_to_string(&file).must(),
            )
        };
        files.map(read).collect()
    }
}

async fn create_recorded_objects(stack: &TestStack, recorded: &Path) -> Mask {
    let mut uids = Vec::new();
    for mut object in
        serde_json::from_slice::<Vec<Value>>(&std::fs::read(recorded.join("objects.json")).must())
            .must()
    {
        let old = text(&object, "/metadata/uid").to_owned();
        let metadata = object["metadata"].as_object_mut().unwrap();
        metadata.retain(|field, _| {
            ["name", "namespace", "labels", "annotations"].contains(&field.as_str())
        });
        if object["kind"] == "Service" && object["spec"]["clusterIP"] != "None" {
            object["spec"]
                .as_object_mut()
                .unwrap()
                .retain(|field, _| !field.starts_with("clusterIP"));
        }
        let new = text(&stack.cluster().create(&object).await.must(), "/metadata/uid").to_owned();
        uids.extend([(old.clone(), new.clone()), (format!("_{old:.8}."), format!("_{new:.8}."))]);
    }
    Mask { uids, varying: Regex::new(r"20\d\d-\d\d-\d\dT[\d:.]+(Z|\+00:00)|[0-9a-f]{64}").must() }
}

#[tokio::test]
#[ignore = "needs PURSER_FIXTURES"]
async fn fixtures_every_sink_holds_what_kollect_recorded() {
    let (bench, recorded) = (Bench::start().await, fixtures().join("inventory/golden/recorded"));
    let stack = &bench.stack;
    let mask = create_recorded_objects(stack, &recorded).await;
    let read = |file: PathBuf| {
        serde_json::from_slice::<Value>(&std::fs::read(file).unwrap_or(b"[]".into())).must()
    };
    for case in ["attributes", "resource", "cluster", "changes"].map(|it| recorded.join(it)) {
        let (mut objects, mut repositories) =
            (objects_in(&case.join("manifests.yaml")), Vec::new());
        let inventory = objects.pop().unwrap();
        for object in &mut objects {
            let folder = bench.localise(object, "").await;
            repositories.extend(folder.map(|folder| (key(object).2.to_owned(), folder)));
            stack.apply_object(object.clone()).await;
        }
        for target in objects.iter().filter(|it| text(it, "/kind").ends_with("Target")) {
            wait_reason(stack, key(target), "Ready=True Collecting").await;
        }
        stack.apply_object(inventory.clone()).await;
        wait_reason(stack, key(&inventory), "Synced=True Exported").await;
        for step in read(case.join("steps.json")).as_array().unwrap() {
            let named = if step["delete"].is_null() { &step["patch"] } else { &step["delete"] };
            let [kind, namespace, name] =
                ["/kind", "/namespace", "/name"].map(|it| text(named, it));
            match step.get("mergePatch") {
                Some(patch) => drop(stack.patch(kind, namespace, name, patch.clone()).await),
                None => stack.delete(kind, namespace, name).await,
            }
        }
        let rows = read(case.join("postgres.json"));
        let count = rows.as_array().unwrap().len();
        stack.wait_for(key(&inventory), "its rows", |it| it["status"]["itemCount"] == count).await;
        wait_until_idle(&bus_of(stack).await).await;

        for (sink, folder) in &repositories {
            let (mut theirs, mut ours) =
                (mask.folder(&case.join("git").join(sink)), BTreeMap::new());
            // Kollect left the deleted Service's file.
            theirs.retain(|path, _| sink != "changes-tree" || !path.contains("/service/"));
            let branch = text(&read(case.join("git-commits.json"))[sink][0], "/branch").to_owned();
            for path in stack.git(folder, &["ls-tree", "-r", "--name-only", &branch]).await.lines()
            {
                ours.extend([mask
                    .file(path, &stack.git(folder, &["show", &format!("{branch}:{path}")]).await)]);
            }
            assert_eq!(ours, theirs, "{sink}");
        }
        let bucket = Some(case.join("s3")).filter(|it| it.is_dir());
        for (path, theirs) in bucket.iter().flat_map(|it| mask.folder(it)) {
            assert_eq!(
                mask.of(&String::from_utf8(Bucket::of(stack.minio()).get(&path).await.body).must()),
                theirs
            );
        }
        let table = objects.iter().map(|it| text(it, "/spec/postgres/table")).max().unwrap();
        let comparable = "to_jsonb(r) - 'exported_at'";
        let theirs = format!(
            "SELECT {comparable} FROM jsonb_array_elements($json${}$json$) r",
            mask.of(&rows.to_string())
        );
        let ours = format!("SELECT {comparable} FROM {table} r");
        let ours = mask.of(&json!(stack.sql(&ours).await.concat()).to_string());
        assert_eq!(sorted(&ours), sorted(&json!(stack.sql(&theirs).await.concat()).to_string()));
        for theirs in read(case.join("kafka.json")).as_array().unwrap() {
            let ours = stack.kafka().messages(text(theirs, "/topic")).await.must();
            let ours =
                Vec::from_iter(ours.into_iter().map(|it| (it.key, mask.of(&it.value.unwrap()))));
            assert_eq!(ours, [(text(theirs, "/key").to_owned(), mask.of(text(theirs, "/value")))]);
        }
        let jetstream =
            async_nats::jetstream::new(async_nats::connect(bench.events.nats().url()).await.must());
        for theirs in read(case.join("nats.json")).as_array().unwrap() {
            let stream = jetstream.get_stream(text(theirs, "/stream")).await.must();
            let ours =
                stream.get_last_raw_message_by_subject(text(theirs, "/subject")).await.must();
            assert_eq!(
                (ours.sequence, mask.of(str::from_utf8(&ours.payload).must())),
                (1, mask.of(text(theirs, "/body")))
            );
        }
        let (kind, namespace, name) = key(&inventory);
        stack.delete(kind, namespace, name).await;
        stack.wait_gone(kind, namespace, name).await;
    }
}
