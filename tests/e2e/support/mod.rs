//! What several test modules share, beyond the stack.

pub mod chart;
pub mod proxy;
pub mod shell;
pub mod shop;
pub mod triggers;

use purser_bus::{Bus, streams};
use purser_events::Stream;
use purser_tests::*;

/// A bus whose streams the test makes itself, with no purser running.
pub async fn new_bus(stack: &TestStack) -> Bus {
    let bus = Bus::new(async_nats::connect(stack.nats().url()).await.must(), 1);
    streams::provision(bus.jetstream(), bus.epoch()).await.must();
    bus
}

/// The bus of a running purser.
pub async fn bus_of(stack: &TestStack) -> Bus {
    let client = async_nats::connect(stack.nats().url()).await.must();
    let jetstream = async_nats::jetstream::new(client.clone());
    let epoch = eventually("the streams", async || {
        streams::current_epoch(&jetstream).await?.context("they are not there")
    });
    Bus::new(client, epoch.await)
}

/// Waits until a running purser has listed every kind, and handled every event.
pub async fn wait_until_idle(bus: &Bus) {
    eventually("an idle bus", async || purser_stack::require_idle(bus.jetstream()).await).await;
}

/// The text of every message in every stream.
pub async fn all_messages(bus: &Bus) -> String {
    let mut text = String::new();
    for stream in Stream::ALL.into_iter().filter(|stream| *stream != Stream::Work) {
        let mut scan = bus.scan(stream.subjects(), 0).await.must();
        while let Some(page) = scan.next_page().await.must() {
            text.extend(
                page.iter()
                    .map(|it| format!("{} {}\n", it.subject, String::from_utf8_lossy(&it.payload))),
            );
        }
    }
    text
}

pub async fn wait_for_log(purser: &Purser, text: &str) {
    eventually(text, async || purser.log().contains(text).then_some(()).context("not in the log"))
        .await;
}

/// Waits until a condition has this status and reason, and gives its message.
pub async fn wait_reason(stack: &TestStack, object: (&str, &str, &str), wanted: &str) -> String {
    let (kind, _) = wanted.split_once('=').unwrap();
    let says = |object: &Value| {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        condition(object, kind)
            .filter(|it| {
                format!("{kind}={} {}", text(&it["status"]), text(&it["reason"])) == wanted
            })
            .map(|it| text(&it["message"]))
    };
    says(&stack.wait_for(object, wanted, |object| says(object).is_some()).await).unwrap()
}
