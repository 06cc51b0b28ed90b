//! The NATS writer against real servers, read back with NATS's own client.

use std::process::Stdio;

use async_nats::jetstream::{self, stream::Config};
use purser_events::sink::{Backend, Connection, Delivery, Nats, Operation, Sensitive, Tls};
use purser_events::sink::{FailureClass::*, SinkAnswered};
use purser_stack::Port;
use purser_tests::*;
use sha2::{Digest, Sha256};
use tokio::process::{Child, Command};

use super::kafka_and_nats::*;
use super::{Certificates, Sink, replace, row};

fn settings(url: &str, stream: &str, subject: &str, delivery: Delivery) -> Nats {
    let (urls, stream, subject) = (vec![url.into()], stream.into(), subject.into());
    Nats { urls, subject, stream, token: None, login: None, delivery }
}

fn key(name: &str) -> String {
    format!("rows.eu.shop.apps.web.apps.v1.Deployment.shop.{name}")
}

/// The stack's server, which asks for no login.
struct Server {
    stack: TestStack,
    jetstream: jetstream::Context,
}

impl Server {
    async fn start() -> Self {
        let stack = TestStack::start(&[Part::Nats]).await;
        let mut jetstream = jetstream::new(async_nats::connect(stack.nats().url()).await.must());
        jetstream.set_timeout(purser_stack::wait::patience());
        Self { stack, jetstream }
    }

    fn sink(&self, stream: &str, subject: &str, delivery: Delivery) -> Sink {
        let backend = Backend::Nats(settings(&self.stack.nats().url(), stream, subject, delivery));
        Sink::with(connection(backend), true)
    }

    async fn create(&self, stream: &str, subject: &str) {
        let (name, subjects) = (stream.into(), vec![subject.into()]);
        let config = Config { name, subjects, max_messages: 5000, ..Config::default() };
        self.jetstream.create_stream(config).await.must();
    }

    async fn config(&self, stream: &str) -> Config {
        self.jetstream.get_stream(stream).await.must().cached_info().config.clone()
    }

    async fn read(&self, stream: &str) -> Vec<Seen> {
        let stream = self.jetstream.get_stream(stream).await.must();
        let (state, mut seen) = (&stream.cached_info().state, Vec::new());
        for sequence in state.first_sequence..=state.last_sequence {
            let Ok(message) = stream.get_raw_message(sequence).await else { continue };
            let headers = message.headers.iter();
            let value = String::from_utf8(message.payload.to_vec()).must();
            seen.push(Seen {
                key: message.subject.to_string(),
                value: Some(value).filter(|value| !value.is_empty()),
                headers: headers.map(|(name, it)| (name.to_string(), it[0].to_string())).collect(),
            });
        }
        assert_eq!((seen.len() as u64, state.consumer_count), (state.messages, 0));
        seen
    }
}

#[tokio::test]
async fn changes_join_a_stream_that_others_use() {
    let server = Server::start().await;
    server.create("shared", "orders.*").await;
    let before = server.config("shared").await;
    changes_follow_the_rows(
        &server.sink("shared", "rows", Delivery::Changes),
        key,
        async |messages| {
            for (subject, body) in messages {
                let body = body.unwrap_or_default().to_owned().into();
                server.jetstream.publish(subject.to_string(), body).await.must().await.must();
            }
        },
        async || server.read("shared").await,
    )
    .await;
    let subjects = vec!["orders.*".into(), "rows.>".into()];
    assert_eq!(server.config("shared").await, Config { subjects, ..before });
}

#[tokio::test]
async fn a_stream_made_for_changes_keeps_the_newest_of_each_row_and_is_refilled_after_a_wipe() {
    let server = Server::start().await;
    let sink = server.sink("new", "rows", Delivery::Changes);
    // More than one batch of the reader, and than one window of the writer.
    let mut rows = Vec::from_iter((0..300).map(|n| row(&format!("w{n}"), "1", 1)));
    assert!(sink.changes(replace(1, &rows)).await);
    rows[0] = row("w0", "2", 2);
    rows[1] = dropped("w1", 3);
    assert!(sink.changes(apply(&rows[..2])).await);
    assert!(!sink.restarted().changes(replace(3, &rows)).await);
    let seen = server.read("new").await;
    assert_eq!(seen.len(), 300);
    let last = |name| seen.iter().find(|it| it.key == key(name)).unwrap();
    assert_eq!(last("w0").json()["item"]["attributes"]["image"], "2");
    assert_eq!((&last("w1").value, last("w1").headers["Nats-TTL"].as_str()), (&None, "24h"));

    server.stack.nats().wipe().await.must();
    eventually_eq("the loss to be noticed", SinkAnswered::Again, async || {
        Ok(sink.invoke(apply(&rows[..1])).await)
    })
    .await;
    assert!(sink.changes(replace(3, &rows)).await && !sink.changes(replace(3, &rows)).await);
}

#[tokio::test]
async fn an_older_row_never_replaces_a_newer_one() {
    let server = Server::start().await;
    let sink = server.sink("new", "rows", Delivery::Changes);
    assert!(sink.changes(replace(1, &[row("late", "1", 1), row("gone", "1", 1)])).await);
    assert!(sink.changes(apply(&[row("late", "3", 3), dropped("gone", 3)])).await);
    sink.restarted().changes(apply(&[row("late", "2", 2), row("gone", "2", 2)])).await;
    // Copies of the writer, each with another state of one row.
    let copy = async |sequence: u64| {
        sink.restarted().changes(apply(&[row("raced", &sequence.to_string(), sequence)])).await
    };
    futures::future::join_all([8, 4, 7, 5, 6].map(copy)).await;
    let seen = server.read("new").await;
    let image = |name| {
        let last = seen.iter().find(|it| it.key == key(name)).unwrap();
        last.json()["item"]["attributes"]["image"].clone()
    };
    assert_eq!(["late", "gone", "raced"].map(image), [json!("3"), Value::Null, json!("8")]);
}

#[tokio::test]
async fn envelopes_are_sent_for_the_parts_that_changed() {
    let server = Server::start().await;
    let sink = server.sink("events", "inventory.events", Delivery::Envelopes);
    envelopes_follow_the_parts(&sink, async || server.read("events").await).await;
    parts_fit_the_server(&server.sink("events", "inventory.wide", Delivery::Envelopes)).await;
    assert_eq!(server.config("events").await.subjects, ["inventory.events", "inventory.wide"]);
    let rival = server.sink("second", "inventory.events", Delivery::Envelopes);
    rival.fails(replace(1, &[]), Terminal, "spec.nats.stream").await;
}

#[tokio::test]
async fn a_sink_keeps_off_pursers_bus_and_makes_only_what_it_may() {
    let server = Server::start().await;
    server.create("ROWS", "purser.row.>").await;
    server.create("theirs", "orders").await;
    for (stream, subject, cause) in [
        ("mine", "purser.work.x", "reserved"),
        ("mine", "purser", "reserved"),
        ("mine", "$JS.API.STREAM.DELETE.ROWS", "reserved"),
        ("mine", "_INBOX.x", "reserved"),
        ("mine", "*.row", "spec.nats.subject"),
        ("mine", "a b", "spec.nats.subject"),
        ("a b", "mine", "spec.nats.stream"),
        ("ROWS", "mine", "reserved for purser"),
        ("WORK", "mine", "purser's own bus"),
    ] {
        for delivery in [Delivery::Envelopes, Delivery::Changes] {
            let sink = server.sink(stream, subject, delivery);
            sink.fails(replace(1, &[row("a", "1", 1)]), Terminal, cause).await;
        }
    }
    let existing = |stream, subject| {
        let connection = server.sink(stream, subject, Delivery::Envelopes).connection;
        Sink::with(Connection { may_create: false, ..connection }, true)
    };
    existing("mine", "mine").fails(replace(1, &[]), Terminal, "no stream").await;
    existing("theirs", "mine").fails(replace(1, &[]), Terminal, "lacks the subject mine").await;
    assert!(existing("theirs", "orders").changes(replace(1, &[])).await);

    let probed = server.sink("mine", "mine", Delivery::Changes);
    assert_eq!(probed.invoke(Operation::Probe).await, SinkAnswered::UNCHANGED);
    let local = Sink::with(probed.connection, false);
    local.fails(Operation::Probe, Terminal, "--allow-local-sinks").await;
    let account = server.jetstream.query_account().await.must();
    assert_eq!(account.streams, 2);
    assert_eq!(server.config("ROWS").await.subjects, ["purser.row.>"]);
}

/// A server with TLS for `localhost`, and this `authorization` block.
async fn secure_server(stack: &TestStack, certificates: &Certificates, who: &str) -> (Child, Port) {
    let (port, folder) = (Port::claim().must(), stack.new_folder("nats"));
    let config = format!(
        "listen: {}\njetstream {{ store_dir: {folder:?} }}\nauthorization {{ timeout: 60, {who} }}\n\
         tls {{ cert_file: server.crt, key_file: server.key, timeout: 60 }}\n",
        port.address()
    );
    std::fs::write(folder.join("config"), config).must();
    let mut command = Command::new(stack.inner().tools().program("nats-server").must());
    command.arg("--config").arg(folder.join("config")).current_dir(&certificates.0);
    let child = command.stderr(Stdio::null()).kill_on_drop(true).spawn().must();
    eventually("NATS to listen", async || Ok(std::net::TcpStream::connect(port.address())?)).await;
    (child, port)
}

#[tokio::test]
async fn logins_and_certificates_are_checked() {
    let open = Server::start().await;
    let certificates = Certificates::new(&open.stack);
    let users = r#"users: [
        {user: ann, password: right},
        {user: bob, password: right, permissions: {publish: ["$JS.API.>"]}}
    ]"#;
    let (_server, with_users) = secure_server(&open.stack, &certificates, users).await;
    let (_server, with_token) = secure_server(&open.stack, &certificates, "token: right").await;

    let trusted = Tls { ca_pem: Some(certificates.read("ca.crt")), ..Tls::default() };
    let at = |host, port: &Port| {
        settings(&format!("tls://{host}:{}", port.number()), "s", "rows", Delivery::Changes)
    };
    let sink = |tls: &Tls, nats| {
        Sink::with(Connection { tls: tls.clone(), ..connection(Backend::Nats(nats)) }, true)
    };
    let user =
        |name, password| Nats { login: login(name, password), ..at("localhost", &with_users) };
    let token =
        |host, token: &str| Nats { token: Some(Sensitive(token.into())), ..at(host, &with_token) };
    let export = || replace(1, &[row("a", "1", 1)]);
    for right in [user("ann", "right"), token("localhost", "right")] {
        let sink = sink(&trusted, right);
        assert!(sink.changes(export()).await && !sink.changes(export()).await);
    }
    for wrong in [user("ann", "hunter2"), token("localhost", "hunter2")] {
        let message = sink(&trusted, wrong).fails(Operation::Probe, Forbidden, "login").await;
        assert!(!message.contains("hunter2"), "{message}");
    }
    sink(&trusted, user("bob", "right")).fails(replace(2, &[]), Forbidden, "rows.eu").await;

    sink(&Tls::default(), user("ann", "right")).fails(export(), Transient, "certificate").await;
    sink(&trusted, token("127.0.0.1", "right")).fails(export(), Transient, "not valid for").await;
    let insecure = Tls { insecure_skip_verify: true, ca_pem: None };
    assert!(!sink(&insecure, token("127.0.0.1", "right")).changes(export()).await);
    // With a CA, a server that offers no TLS is not spoken to in the clear.
    let clear = settings(&open.stack.nats().url(), "s", "rows", Delivery::Changes);
    sink(&trusted, clear.clone()).fails(Operation::Probe, Transient, "TLS").await;

    let down = Port::claim().must();
    let urls = vec![format!("nats://{}", down.address()), open.stack.nats().url()];
    assert!(sink(&Tls::default(), Nats { urls, ..clear }).changes(export()).await);
}

#[tokio::test]
#[ignore = "needs PURSER_FIXTURES"]
async fn fixtures_messages_match_the_recorded_ones() {
    let server = Server::start().await;
    for (case, stream) in [("attributes", "kollect_events"), ("cluster", "fleet.v1")] {
        let case = recorded(case, "nats.json");
        let text = |field: &str| case[field].as_str().unwrap();
        let nats =
            settings(&server.stack.nats().url(), stream, text("subject"), Delivery::Envelopes);
        export_as_in(text("body"), Backend::Nats(nats)).await;
        let [ours] = server.read(text("stream")).await.try_into().unwrap();
        let body = ours.value.as_ref().unwrap();
        assert_eq!(ours.key, text("subject"));
        assert_eq!(without_times(body), without_times(text("body")));

        let namespace = ours.json()["namespace"].as_str().unwrap().to_owned();
        let headers = |body: &str| {
            let envelope = body.split_once(r#""payload":"#).unwrap().1.strip_suffix('}').unwrap();
            let id = Sha256::digest(format!("prod-eu/{namespace}/{envelope}"));
            json!({"Nats-Msg-Id": hex::encode(id)})
        };
        assert_eq!(headers(text("body")), case["headers"]);
        assert_eq!(headers(body), json!(ours.headers));
    }
}
