//! How the streams are made, and what processes of different epochs see of each other's state.

use async_nats::jetstream::{self, Context};
use purser_bus::{Bus, BusError, streams};
use purser_events::{
    Event, Gvk, ObjectKey, Stream,
    export::ProbeFinished,
    subject::{self, ANY, key_token},
    watch::WatchRequested,
};
use purser_tests::*;

const EPOCH: u64 = 5;

async fn empty_server() -> (TestStack, Context) {
    let stack = TestStack::start(&[Part::Nats]).await;
    let client = async_nats::connect(stack.nats().url()).await.must();
    (stack, jetstream::new(client))
}

/// The bus of the streams' epoch, and that of a process that believes in `other`.
async fn buses(other: u64) -> (TestStack, Bus, Bus) {
    let (stack, jetstream) = empty_server().await;
    streams::provision(&jetstream, EPOCH).await.must();
    (stack, Bus::new(jetstream.client(), EPOCH), Bus::new(jetstream.client(), other))
}

fn wish(requester: &str, namespace: &str) -> WatchRequested {
    let namespaces = [namespace.into()].into();
    WatchRequested { requester: requester.into(), kinds: [].into(), namespaces }
}

async fn write_first(bus: &Bus, requester: &str, namespace: &str) -> Result<u64, BusError> {
    bus.publish(&Event::new("test", wish(requester, namespace)), Some(0)).await
}

#[tokio::test]
async fn state_that_was_written_for_another_epoch_counts_as_absent() {
    for epoch in [EPOCH - 1, EPOCH + 1] {
        let (_stack, bus, other) = buses(epoch).await;
        let (a, all) = (subject::watch("a"), subject::watch(ANY));
        let mut follow = bus.follow::<WatchRequested>(all.clone()).await.must();
        assert!(follow.next().await.must().is_empty());

        let stray = write_first(&other, "a", "stray").await.must();
        assert_eq!(other.newest_sequence(&a).await.must(), stray);
        assert_eq!(bus.newest::<WatchRequested>(&a).await.must(), None);
        assert_eq!(bus.newest_sequence(&a).await.must(), 0);
        assert_eq!(bus.newest_sequence(&all).await.must(), stray);
        assert!(bus.all::<WatchRequested>(vec![all.clone()]).await.must().is_empty());
        assert!(bus.scan_stamps(vec![all]).await.must().next_page().await.must().is_none());

        // As a release wrote it that stamps no state.
        let plain = Event::new("test", wish("b", "plain")).encode().must();
        bus.jetstream().publish(subject::watch("b"), plain.into()).await.must().await.must();
        assert_eq!(Vec::from_iter(follow.next().await.must().keys()), [&subject::watch("b")]);

        write_first(&bus, "a", "true").await.must();
        for requester in ["a", "b"] {
            let late = write_first(&bus, requester, "late").await;
            assert!(matches!(late, Err(BusError::Conflict(_))), "{late:?}");
        }
        assert_eq!(bus.newest(&a).await.must().map(|it| it.data), Some(wish("a", "true")));
    }
}

#[tokio::test]
async fn a_process_from_before_a_wipe_can_neither_read_nor_replace_the_new_state() {
    let (_stack, bus, old) = buses(EPOCH - 1).await;
    let (a, all) = (subject::watch("a"), subject::watch(ANY));
    let mut follow = old.follow::<WatchRequested>(all.clone()).await.must();
    assert!(follow.next().await.must().is_empty());
    write_first(&bus, "a", "true").await.must();

    let errors = [
        old.newest_sequence(&a).await.err(),
        old.newest_sequence(&all).await.err(),
        old.all::<WatchRequested>(vec![all]).await.err(),
        follow.next().await.err(),
        write_first(&old, "a", "late").await.err(),
    ];
    let wiped = Some("NATS is unavailable: its streams were wiped".to_owned());
    assert_eq!(errors.map(|it| it.map(|it| it.to_string())).to_vec(), vec![wiped; 5]);
    assert_eq!(bus.newest(&a).await.must().map(|it| it.data), Some(wish("a", "true")));
}

#[tokio::test]
async fn a_write_that_was_prepared_before_a_wipe_replaces_and_purges_nothing() {
    let (_stack, jetstream) = empty_server().await;
    let first_wish_of = async |epoch| {
        streams::provision(&jetstream, epoch).await.must();
        let bus = Bus::new(jetstream.client(), epoch);
        (write_first(&bus, "a", "true").await.must(), bus)
    };
    let (seen, old) = first_wish_of(1_800_000_000_000).await;
    jetstream.delete_stream(Stream::Control.name()).await.must();
    let (_, bus) = first_wish_of(1_800_000_001_000).await;

    let late = old.publish(&Event::new("test", wish("a", "late")), Some(seen)).await;
    assert!(matches!(late, Err(BusError::Conflict(_))), "{late:?}");
    let a = subject::watch("a");
    old.forget(&a, seen).await.must();
    assert_eq!(bus.newest(&a).await.must().map(|it| it.data), Some(wish("a", "true")));
}

#[tokio::test]
async fn the_answer_of_a_probe_holds_in_a_later_epoch() {
    let (_stack, bus, old) = buses(EPOCH - 1).await;
    let asker = ObjectKey::new(Gvk::new("", "v1", "Sink"), "shop", "database");
    let subject = subject::probed(&key_token(&asker));
    let answer =
        ProbeFinished { asker, latency_ms: 1, inputs: "1".into(), request: 9, failure: None };
    old.publish(&Event::new("test", answer.clone()), Some(0)).await.must();
    assert_eq!(bus.newest(&subject).await.must().map(|it| it.data), Some(answer));
}

#[tokio::test]
async fn an_epoch_is_claimed_only_once_the_streams_that_it_replaces_are_gone() {
    let (_stack, jetstream) = empty_server().await;
    streams::provision(&jetstream, EPOCH).await.must();
    jetstream.delete_stream(Stream::Rows.name()).await.must();
    let claim = async {
        for stream in Stream::STATE {
            assert!(jetstream.get_stream(stream.name()).await.is_err(), "{}", stream.name());
        }
        // A rival claims later, and is faster.
        streams::provision(&jetstream, EPOCH + 2).await?;
        Ok(EPOCH + 1)
    };
    streams::provision_claiming(&jetstream, claim).await.must();
    assert_eq!(streams::current_epoch(&jetstream).await.must(), Some(EPOCH + 2));
}

#[tokio::test]
async fn a_stream_of_someone_else_is_never_replaced() {
    let (_stack, jetstream) = empty_server().await;
    jetstream.create_stream("ROWS").await.must();
    let error = streams::provision(&jetstream, EPOCH).await.unwrap_err().to_string();
    assert!(error.contains("ROWS was not made by purser"), "{error}");
    jetstream.get_stream("ROWS").await.must();
}
