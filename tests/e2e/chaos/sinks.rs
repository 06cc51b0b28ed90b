//! One inventory in several sinks, each read back with none of purser's code.

use std::collections::BTreeMap;
use std::fs;

use async_nats::jetstream::{self, consumer::pull::OrderedConfig};
use futures::{StreamExt, TryStreamExt};
use purser_stack::Frozen;
use purser_tests::*;

use super::objects::NAMESPACE;
use crate::sinks::object_store_server::Bucket;
use crate::support::shop::{IMAGE, INVENTORY, TARGET, kollect};
use crate::support::wait_reason;

/// Of the table, the repository, the prefix, the stream and the topic.
const NAME: &str = "inventory";

const RECORD_REMOVALS: &str = "
    CREATE TABLE removed (name text);
    CREATE FUNCTION record() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO removed VALUES (OLD.payload->>'name');
        RETURN NULL;
    END $$;
    CREATE TRIGGER record AFTER DELETE ON inventory FOR EACH ROW EXECUTE FUNCTION record()";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sink {
    Postgres,
    S3,
    Git,
    /// The stack's lone server.
    Nats,
    Kafka,
}

impl Sink {
    pub fn part(self) -> Part {
        match self {
            Self::Postgres => Part::Postgres,
            Self::S3 => Part::Minio,
            Self::Git => Part::Gitea,
            Self::Nats => Part::Nats,
            Self::Kafka => Part::Kafka,
        }
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub name: String,
    pub image: String,
    uid: String,
}

impl Row {
    fn at(value: &Value, pointers: [&str; 3]) -> anyhow::Result<Self> {
        let text = |pointer| {
            let found = value.pointer(pointer).and_then(Value::as_str);
            found.map(String::from).with_context(|| format!("no {pointer} in {value}"))
        };
        Ok(Self { name: text(pointers[0])?, image: text(pointers[1])?, uid: text(pointers[2])? })
    }
}

pub struct Sinks<'a> {
    stack: &'a TestStack,
    all: &'a [Sink],
}

impl<'a> Sinks<'a> {
    pub async fn create(stack: &'a TestStack, all: &'a [Sink]) -> Self {
        let this = Self { stack, all };
        let name = |sink: &Sink| format!("{sink:?}").to_lowercase();
        for sink in all {
            stack.apply_object(kollect("Sink", &name(sink), this.prepare(*sink).await)).await;
        }
        let kind = json!({"group": "apps", "version": "v1", "kind": "Deployment"});
        let profile = json!({"targetGVK": kind, "attributes": [{"name": "image", "path": IMAGE}]});
        let inventory = json!({
            "sinkRefs": Vec::from_iter(all.iter().map(name)),
            "exportMinInterval": "0s",
            // Files are then in several parts.
            "maxExportBytes": 8192,
        });
        stack.apply_object(kollect("Profile", "images", profile)).await;
        stack.apply_object(kollect("Target", TARGET.2, json!({"profileRef": "images"}))).await;
        stack.apply_object(kollect("Inventory", INVENTORY.2, inventory)).await;
        this
    }

    /// Gives the sink's spec.
    async fn prepare(&self, sink: Sink) -> Value {
        let stack = self.stack;
        let secret = async |name: &str, keys: &[(&str, &str)]| {
            stack.apply_secret(NAMESPACE, name, keys).await;
            json!({"name": name})
        };
        match sink {
            Sink::Postgres => {
                let login = secret("postgres", &[("dsn", &stack.postgres().dsn())]).await;
                json!({"type": "postgres", "postgres": {"databaseRef": login, "table": NAME}})
            }
            Sink::S3 => {
                let minio = stack.minio();
                let keys =
                    [("accessKeyID", minio.access_key()), ("secretAccessKey", minio.secret_key())];
                let endpoint = format!("{}/{}", minio.url(), Minio::BUCKET);
                json!({"type": "s3", "endpoint": endpoint, "secretRef": secret("s3", &keys).await})
            }
            Sink::Git => {
                let gitea = stack.gitea();
                let endpoint = gitea.create_repository(NAME).await.must();
                // They would start Gitea three times for each push, which costs more than all else.
                folders::remove(&gitea.folder_of(NAME).join("hooks")).must();
                let token = gitea.create_token("write:repository").await.must();
                let login = secret("git", &[("token", &token)]).await;
                json!({"type": "git", "endpoint": endpoint, "secretRef": login})
            }
            Sink::Nats => {
                let nats = json!({"url": stack.nats().url(), "subject": NAME, "stream": NAME});
                json!({"type": "nats", "delivery": "Changes", "nats": nats})
            }
            Sink::Kafka => {
                let kafka = json!({"brokers": [stack.kafka().broker()], "topic": NAME});
                json!({"type": "kafka", "delivery": "Changes", "kafka": kafka})
            }
        }
    }

    pub fn freeze(&self, sink: Sink) -> Frozen {
        match sink {
            Sink::Postgres => self.stack.postgres().freeze(),
            Sink::S3 => self.stack.minio().freeze(),
            Sink::Git => self.stack.gitea().freeze(),
            Sink::Nats => self.stack.nats().freeze(),
            Sink::Kafka => self.stack.kafka().freeze(),
        }
        .must()
    }

    /// Starts a server that was killed.
    pub async fn revive(&self, sink: Sink) {
        macro_rules! restart {
            ($server:expr) => {{
                $server.stop();
                $server.start().await.must()
            }};
        }
        match sink {
            Sink::Postgres => restart!(self.stack.postgres()),
            Sink::S3 => restart!(self.stack.minio()),
            Sink::Nats => restart!(self.stack.nats()),
            Sink::Kafka => restart!(self.stack.kafka()),
            Sink::Git => {
                // A git that is killed leaves its locks, which only the server's keeper can remove.
                for lock in ["HEAD.lock", "refs/heads/main.lock"] {
                    _ = fs::remove_file(self.stack.gitea().folder_of(NAME).join(lock));
                }
                restart!(self.stack.gitea());
            }
        }
    }

    pub async fn in_cluster(&self) -> anyhow::Result<Vec<Row>> {
        let fields = ["/metadata/name", "/spec/template/spec/containers/0/image", "/metadata/uid"];
        let objects = self.stack.cluster().list("Deployment", NAMESPACE).await?;
        sorted(objects.iter().map(|object| Row::at(object, fields)))
    }

    pub async fn rows(&self, sink: Sink) -> anyhow::Result<Vec<Row>> {
        let items = match sink {
            Sink::Postgres => {
                let rows = self.stack.postgres().query("SELECT payload FROM inventory").await?;
                found_in(rows.concat(), "")?
            }
            Sink::S3 => found_in(Bucket::of(self.stack.minio()).bodies(NAME).await?, "/items")?,
            Sink::Git => found_in(self.git(&["grep", "-h", "", "main"]).await?.lines(), "/items")?,
            Sink::Nats => found_in(self.newest_on_nats().await?, "/item")?,
            Sink::Kafka => found_in(self.newest_on_kafka().await?, "/item")?,
        };
        sorted(items.iter().map(|item| Row::at(item, ["/name", "/attributes/image", "/uid"])))
    }

    async fn git(&self, args: &[&str]) -> anyhow::Result<String> {
        // Named like this, git does not mind who owns it.
        let folder = self.stack.gitea().folder_of(NAME);
        self.stack.inner().git(&folder, &[&["--git-dir=."], args].concat()).await
    }

    async fn newest_on_nats(&self) -> anyhow::Result<Vec<bytes::Bytes>> {
        let jetstream = jetstream::new(async_nats::connect(self.stack.nats().url()).await?);
        let reader = jetstream.create_consumer_on_stream(OrderedConfig::default(), NAME).await?;
        let count = usize::try_from(reader.cached_info().num_pending)?;
        let messages = reader.messages().await?.take(count);
        let newest = messages.map_ok(|it| (it.message.subject, it.message.payload)).try_collect();
        let newest: BTreeMap<_, _> =
            tokio::time::timeout(std::time::Duration::from_secs(10), newest).await??;
        Ok(newest.into_values().filter(|body| !body.is_empty()).collect())
    }

    /// As docs/sinks-events.md tells a reader: by the highest fence of each key.
    async fn newest_on_kafka(&self) -> anyhow::Result<Vec<String>> {
        let mut messages = self.stack.kafka().messages(NAME).await?;
        messages.sort_by_key(|message| {
            ["purser-epoch", "purser-sequence"].map(|it| message.headers[it].parse::<u64>().must())
        });
        let newest = BTreeMap::from_iter(messages.into_iter().map(|it| (it.key, it.value)));
        Ok(newest.into_values().flatten().collect())
    }

    pub async fn wait_equal_to_cluster(&self, sinks: &[Sink]) {
        for sink in sinks {
            eventually(&format!("{sink:?} to equal the cluster"), async || {
                let (live, kept) = (self.in_cluster().await?, self.rows(*sink).await?);
                let missing = Vec::from_iter(live.iter().filter(|row| !kept.contains(row)));
                let wrong = Vec::from_iter(kept.iter().filter(|row| !live.contains(row)));
                let counts = (kept.len(), live.len());
                ensure!(kept == live, "rows {counts:?}; missing {missing:?}; wrong {wrong:?}");
                Ok(())
            })
            .await;
        }
    }

    pub async fn wait_for_status(&self) {
        let count = self.in_cluster().await.must().len();
        wait_reason(self.stack, TARGET, "Ready=True Collecting").await;
        wait_reason(self.stack, INVENTORY, "Synced=True Exported").await;
        self.stack.wait_for(INVENTORY, "its count", |it| it["status"]["itemCount"] == count).await;
    }

    pub async fn record_removals(&self) {
        self.stack.sql(RECORD_REMOVALS).await;
    }

    /// For the sinks that keep a history. `word` is in the names of objects that were never deleted.
    pub async fn assert_never_removed(&self, word: &str) {
        let mut histories = vec![self.stack.sql("SELECT name FROM removed").await.concat()];
        if self.all.contains(&Sink::Kafka) {
            let messages = self.stack.kafka().messages(NAME).await.must().into_iter();
            histories.push(messages.filter(|it| it.value.is_none()).map(|it| it.key).collect());
        }
        for mut removed in histories {
            assert!(!removed.is_empty(), "no removal was recorded");
            removed.retain(|name| name.contains(word));
            assert!(removed.is_empty(), "live rows were removed: {removed:?}");
        }
    }
}

/// The item or the items that each JSON text has at `pointer`.
fn found_in(
    texts: impl IntoIterator<Item = impl AsRef<[u8]>>,
    pointer: &str,
) -> anyhow::Result<Vec<Value>> {
    let mut items = Vec::new();
    for text in texts {
        let mut value: Value = serde_json::from_slice(text.as_ref())?;
        match value.pointer_mut(pointer).with_context(|| format!("no {pointer}"))?.take() {
            Value::Array(several) => items.extend(several),
            one => items.push(one),
        }
    }
    Ok(items)
}

/// A row that is there twice stays twice.
fn sorted(rows: impl Iterator<Item = anyhow::Result<Row>>) -> anyhow::Result<Vec<Row>> {
    let mut rows = rows.collect::<anyhow::Result<Vec<_>>>()?;
    rows.sort();
    Ok(rows)
}
