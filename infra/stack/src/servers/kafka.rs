use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tokio::net::TcpStream;

use super::{Daemon, Site};
use crate::authority::{Authority, KeyPair};
use crate::process::Program;
use crate::{Frozen, Port, random_secret, wait};

/// What Kafka's tools print and read in place of a missing key or value.
const NULL: &str = "<null>";

/// Apache Kafka as one process, with the listeners `PLAINTEXT`, `SASL_SSL` and `SASL_PLAINTEXT`.
/// A topic has three partitions by default.
#[derive(Debug)]
pub struct Kafka {
    daemon: Daemon,
    java: Program,
    home: PathBuf,
    authority: Authority,
    password: String,
    plain: Port,
    secure: Port,
    login: Port,
    _controller: Port,
}

/// A record as Kafka's console consumer shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KafkaMessage {
    pub partition: u32,
    pub key: String,
    /// Absent in a tombstone.
    pub value: Option<String>,
    pub headers: BTreeMap<String, String>,
}

impl Kafka {
    /// May do anything, with PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512.
    pub const USER: &str = "purser";
    /// May log in with PLAIN and the same password, and do nothing else.
    pub const STRANGER: &str = "stranger";

    pub(crate) async fn launch(site: &Site) -> Result<Self> {
        let (plain, secure, controller) = (Port::claim()?, Port::claim()?, Port::claim()?);
        let (login, home, password) = (Port::claim()?, site.folder("kafka")?, random_secret()?);
        let (authority, pair) =
            (Authority::new(site, &home).await?, KeyPair::at(&home.join("tls")));
        authority.issue("kafka", &pair).await?;
        let pem = [fs::read(&pair.key)?, fs::read(&pair.certificate)?].concat();
        fs::write(home.join("server.pem"), pem)?;
        let config = include_str!("kafka.properties")
            .replace("$PLAIN", &plain.address().to_string())
            .replace("$SECURE", &secure.address().to_string())
            .replace("$LOGIN", &login.address().to_string())
            .replace("$CONTROLLER", &controller.address().to_string())
            .replace("$USER", Self::USER)
            .replace("$STRANGER", Self::STRANGER)
            .replace("$PASSWORD", &password);
        fs::write(home.join("server.properties"), config)?;

        let java = Program::new(site.tools.program("java")?, &home)
            .args(["-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"])
            .args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dfile.encoding=UTF-8"])
            .arg("-Djava.net.preferIPv4Stack=true")
            .flag("-Djava.io.tmpdir", &home)
            .env("CLASSPATH", site.tools.cache().join("tools/kafka/libs/*"));
        let scram = |bits| {
            format!("--add-scram=SCRAM-SHA-{bits}=[name={},password={password}]", Self::USER)
        };
        let format = java.clone().args(["kafka.tools.StorageTool", "format"]);
        let format = format.args(["--config=server.properties", "--cluster-id=purser-stack"]);
        format.args([256, 512].map(scram)).output().await?;

        let server = java.clone().args(["kafka.Kafka", "server.properties"]);
        let daemon = Daemon::new(site, "kafka", server)?;
        let this = Self {
            daemon,
            java,
            home,
            authority,
            password,
            plain,
            secure,
            login,
            _controller: controller,
        };
        this.start().await?;
        Ok(this)
    }

    /// Starts it again, on the same ports and with the same topics.
    pub async fn start(&self) -> Result<()> {
        // A broker opens its ports last.
        let connect = |port: &Port| TcpStream::connect(port.address());
        let all = async || {
            Ok(tokio::try_join!(connect(&self.plain), connect(&self.secure), connect(&self.login))?)
        };
        self.daemon.start(all).await
    }

    /// SIGKILL.
    pub fn stop(&self) {
        self.daemon.stop();
    }

    pub fn freeze(&self) -> Result<Frozen> {
        self.daemon.freeze()
    }

    /// The plain listener, as `host:port`.
    pub fn broker(&self) -> String {
        self.plain.address().to_string()
    }

    /// The `SASL_SSL` listener, as `host:port`.
    pub fn secure_broker(&self) -> String {
        self.secure.address().to_string()
    }

    /// The `SASL_PLAINTEXT` listener, as `host:port`. It takes SCRAM-SHA-256.
    pub fn login_broker(&self) -> String {
        self.login.address().to_string()
    }

    /// The PEM file of the private authority.
    pub fn ca_file(&self) -> &Path {
        self.authority.certificate()
    }

    pub fn password(&self) -> &str {
        &self.password
    }

    /// Runs a class below `org.apache.kafka.tools`, such as `TopicCommand`, against this broker.
    /// Each call starts a JVM, which takes a second or two of processor time.
    pub async fn tool(&self, class: &str, args: &[&str]) -> Result<String> {
        let tool = self.java.clone().arg(format!("org.apache.kafka.tools.{class}"));
        tool.flag("--bootstrap-server", self.broker()).args(args).output().await
    }

    /// How many messages were ever written to the topics that match a regular expression.
    pub async fn count(&self, topics: &str) -> Result<u64> {
        let ends = self.tool("GetOffsetShell", &["--topic", topics]).await?;
        let end = |line: &str| line.rsplit(':').next()?.parse::<u64>().ok();
        ends.lines().map(|line| end(line).with_context(|| format!("no offset in {line:?}"))).sum()
    }

    /// All messages of a topic, by Kafka's console consumer. Those of one partition are in order.
    pub async fn messages(&self, topic: &str) -> Result<Vec<KafkaMessage>> {
        let count = self.count(topic).await?;
        if count == 0 {
            return Ok(Vec::new());
        }
        let options = format!(
            "--topic={topic} --from-beginning --max-messages={count} --timeout-ms={} \
             --formatter-property=print.partition=true --formatter-property=print.headers=true \
             --formatter-property=print.key=true --formatter-property=null.literal={NULL}",
            wait::patience().as_millis()
        );
        let options: Vec<_> = options.split(' ').collect();
        self.tool("consumer.ConsoleConsumer", &options).await?.lines().map(parse).collect()
    }

    /// Writes keys and values with Kafka's console producer. `codec` is `none`, `gzip`, `snappy`,
    /// `lz4` or `zstd`.
    pub async fn produce(
        &self,
        topic: &str,
        codec: &str,
        messages: &[(&str, Option<&str>)],
    ) -> Result<()> {
        let line =
            |(key, value): &(&str, Option<&str>)| format!("{key}\t{}\n", value.unwrap_or(NULL));
        let input = tempfile::NamedTempFile::new_in(&self.home)?;
        fs::write(&input, messages.iter().map(line).collect::<String>())?;
        let producer = self.java.clone().arg("org.apache.kafka.tools.ConsoleProducer");
        let producer = producer.flag("--bootstrap-server", self.broker()).flag("--topic", topic);
        let producer = producer.args(["--compression-codec", codec, "--sync"]);
        let producer = producer.flag("--reader-property", "parse.key=true");
        let producer = producer.flag("--reader-property", format!("null.marker={NULL}"));
        producer.input(input.path()).output().await.map(drop)
    }
}

fn parse(line: &str) -> Result<KafkaMessage> {
    let [partition, headers, key, value] = line.splitn(4, '\t').collect::<Vec<_>>()[..] else {
        bail!("the console consumer printed {line:?}");
    };
    let headers = headers.split(',').filter_map(|header| header.split_once(':'));
    Ok(KafkaMessage {
        partition: partition.trim_start_matches("Partition:").parse()?,
        key: key.into(),
        value: (value != NULL).then(|| value.into()),
        headers: headers.map(|(name, value)| (name.into(), value.into())).collect(),
    })
}
